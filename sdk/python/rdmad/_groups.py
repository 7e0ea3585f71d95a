"""Waiting for a group, watching it, and staying in it. Both fronts wait on these monitors."""

from __future__ import annotations

import contextlib
import logging
import secrets
import threading
from collections import deque
from typing import Iterable, Iterator, Literal, NamedTuple

from . import _process, errors
from ._link import Connection, Link, Stream
from ._message import check_name
from ._monitor import Monitor, pauses
from .errors import Error
from .v1.directory_pb2 import Member, WatchResponse

_MAX_UNREAD_EVENTS = 65536
_SESSION_CHECK_SECONDS = 0.25
_log = logging.getLogger("rdmad")


class Event(NamedTuple):
    """A member that restarts leaves, and then joins."""

    kind: Literal["joined", "left"]
    name: str
    member: Member
    lapsed: bool = False  # It did not ask to leave: its daemon is dead, or cut off.


def list_members(connection: Connection, group: str) -> list[Member]:
    pages = connection.link().pages("Directory", "ListMembers",
                                    group=check_name("group name", group))
    return [member for page in pages for member in page.members]


class GroupWait(Monitor):
    def __init__(self, link: Link, group: str, members: int | None, names: Iterable[str],
                 timeout: float | None) -> None:
        super().__init__()
        self._at_once = timeout == 0  # The daemon must still be heard.
        wanted = [names] if isinstance(names, str) else list(names)
        count = (0 if wanted else 1) if members is None else members
        self._goal = f"group {group!r} did not have " + " and ".join(
            [f"{count} members"] * bool(count) + [repr(name) for name in wanted[:8]])
        self._met = False
        self._cancel = link.begin("Directory", "Wait", self._finish, members=count, names=wanted,
                                  group=check_name("group name", group))

    def cancel(self) -> None:
        self._cancel()

    def _finish(self, error: Error | None) -> None:
        with self.lock:
            self._met = error is None
            self.failure = error
            self.changed()

    def met(self) -> bool | None:
        self.check()
        self.asking = self._at_once
        return self._met or None

    def timed_out_error(self) -> Error:
        return errors.TimedOutError(f"{self._goal} in time; see who is there with members()")


class Watcher(Monitor):
    """A thread turns snapshots and changes into events, across restarts of the daemon."""

    def __init__(self, connection: Connection, group: str) -> None:
        super().__init__()
        self.group = check_name("group name", group)
        self.events: deque[Event] = deque()
        self._connection = connection
        self._known: dict[str, Member] = {}
        self._synced = False
        self._stopped = threading.Event()
        self._stream: Stream = connection.link().stream("Directory", "Watch", group=group)
        connection.adopt(self.close)
        _process.in_background(self._run)

    def peek(self) -> Event | None:
        self.check()
        self.asking = not self._synced
        return self.events[0] if self.events else None

    def take(self) -> Event | None:
        event = self.peek()
        if event is not None:
            del self.events[0]
        return event

    def timed_out_error(self, timeout: float | None) -> Error:
        return errors.TimedOutError(f"group {self.group!r} did not change in {timeout} s")

    def close(self) -> None:
        if _process.forked:
            return
        with self.lock:
            self.fail(errors.ClosedError("the watch is closed; start another"))
            self._stopped.set()
            self._stream.cancel()
        self._connection.release(self.close)

    def _run(self) -> None:
        try:
            while True:
                with contextlib.suppress(errors.UnavailableError):
                    self._follow()
                self._resume()
        except Error as error:
            with self.lock:
                self.fail(errors._again(error))

    def _resume(self) -> None:
        for pause in pauses(None):
            self._stopped.wait(max(pause, 0.05))
            self.check()
            with contextlib.suppress(errors.UnavailableError, errors.TimedOutError):
                link = self._connection.link()
                with self.lock:
                    self.check()
                    self._stream = link.stream("Directory", "Watch", group=self.group)
                return

    def _follow(self) -> None:
        snapshot: dict[str, Member] | None = None
        for response in self._stream:
            with self.lock:
                if response.snapshot_begin:
                    snapshot = {}
                for change in response.changes:
                    name = change.member.name
                    joined = change.kind == WatchResponse.Change.KIND_JOINED
                    if snapshot is None:
                        self.events += self._set(name, change.member if joined else None,
                                                 change.lapsed)
                    elif joined:
                        snapshot[name] = change.member
                    else:
                        snapshot.pop(name, None)
                if response.snapshot_end and snapshot is not None:
                    for name in sorted(self._known.keys() | snapshot.keys()):
                        self.events += self._set(name, snapshot.get(name), False)
                    snapshot, self._synced = None, True
                self.changed()
            # The daemon sends a watcher that has fallen behind a new snapshot.
            while len(self.events) > _MAX_UNREAD_EVENTS and not self._stopped.wait(0.25):
                pass

    def _set(self, name: str, member: Member | None, lapsed: bool) -> Iterator[Event]:
        before = self._known.pop(name, None)
        if member is not None:
            self._known[name] = member
        if before != member:
            if before is not None:
                yield Event("left", name, before, lapsed)
            if member is not None:
                yield Event("joined", name, member)


class Keeper:
    """A thread joins a member again whenever its session has ended."""

    def __init__(self, connection: Connection, group: str, member: Member) -> None:
        self.group = group
        self.member = member
        self.problem: Error | None = None
        # The same after each restart, since the queue pair behind it is the same.
        member.address.incarnation = member.address.incarnation or secrets.randbits(63) + 1
        self._connection = connection
        self._lock = threading.Lock()
        self._stopped = threading.Event()
        self._link = self._join()
        connection.adopt(self.close)
        _process.in_background(self._run)

    def joined(self) -> bool:
        return not (_process.forked or self._stopped.is_set()) and self._link.alive()

    def _join(self) -> Link:
        link = self._connection.link()
        result = link.call("Directory", "Join", group=self.group, members=[self.member]).results[0]
        if result.status.code:
            raise errors.from_status(result.status.code, result.status.message)
        self.member = result.member
        return link

    def _run(self) -> None:
        while not self._stopped.wait(_SESSION_CHECK_SECONDS):
            with self._lock:
                if self._stopped.is_set() or self._link.alive():
                    continue
                try:
                    self._link, self.problem = self._join(), None
                except Error as error:
                    if not isinstance(self.problem, type(error)):
                        _log.warning("%s/%s is out of its group, and keeps trying to return: %s",
                                     self.group, self.member.name, error)
                    self.problem = errors._again(error)

    def close(self) -> None:
        if _process.forked:
            return
        with self._lock:
            if self._stopped.is_set():
                return
            self._stopped.set()
            self._connection.release(self.close)
            with contextlib.suppress(errors.DaemonGoneError):  # Then it has left already.
                self._link.call("Directory", "Leave", group=self.group, members=[
                    {"name": self.member.name, "incarnation": self.member.address.incarnation}])


class MembershipBase:
    def __init__(self, keeper: Keeper) -> None:
        self._keeper = keeper

    @property
    def member(self) -> Member:
        """As the directory has it."""
        return self._keeper.member

    @property
    def joined(self) -> bool:
        """False while the daemon is away, and after close()."""
        return self._keeper.joined()

    @property
    def problem(self) -> Error | None:
        """Why the last attempt to return to the group failed."""
        return self._keeper.problem
