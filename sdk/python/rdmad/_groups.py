"""Listing a group, waiting for it, watching it, and staying in it."""

from __future__ import annotations

import contextlib
import copy
import logging
import secrets
import threading
import time
import weakref
from collections import deque
from concurrent.futures import Future
from typing import TYPE_CHECKING, Any, Iterable, Iterator, Literal, NamedTuple

from . import _process, errors
from ._connection import Connection
from ._native import Deadline

if TYPE_CHECKING:
    from ._link import Link
    from .v1.directory_pb2 import Member

_MAX_UNREAD_EVENTS = 65536
_RETRY_SECONDS = 0.1
_SNAPSHOT_SECONDS = 1.0
_GLANCE_SECONDS = 0.25  # For a wait with a time-out of 0, which only the daemon can answer.


class Event(NamedTuple):
    """A member that restarts leaves, and then joins. One whose address changes only joins."""

    kind: Literal["joined", "left"]
    name: str
    member: Member
    lapsed: bool = False  # It did not ask to leave: its daemon is dead, or cut off.


def list_members(connection: Connection, group: str) -> list[Member]:
    link, members, token = connection.link(), [], ""
    while True:
        page = link.call("Directory", "ListMembers", group=group, page_size=1000, page_token=token)
        members += page.members
        if not (token := page.next_page_token):
            return members


@contextlib.contextmanager
def waiting_for(connection: Connection, group: str, members: int | None, names: Iterable[str],
                timeout: float | None) -> Iterator[tuple[Future[list[Member]], float | None]]:
    """Gives the future of the members and how long to wait for it, and explains a time-out."""
    wanted = [names] if isinstance(names, str) else list(names)
    count = (0 if wanted else 1) if members is None else members
    unwanted: Future[None] = Future()
    _process.load("_link")  # Once only, and longer than a short time-out.

    def ask() -> list[Member]:
        connection.link().call("Directory", "Wait", None, unwanted, timeout=None, group=group,
                               members=count, names=wanted)
        return list_members(connection, group)

    try:
        yield _process.start(ask), Deadline(_GLANCE_SECONDS if timeout == 0 else timeout).left()
    except TimeoutError:
        goals = [f"{count} members"] * bool(count) + [repr(name) for name in wanted[:8]]
        raise errors.TimedOutError(f"group {group!r} did not have {' and '.join(goals)} in time; "
                                   "see who is there with members()") from None
    finally:
        unwanted.set_result(None)


class _Watcher:
    """A thread turns snapshots and changes into events, across restarts of the daemon."""

    def __init__(self, connection: Connection, group: str) -> None:
        self.connection, self.group = connection, group
        self.changed = threading.Condition()
        self.events: deque[Event] = deque()
        self.failure: errors.Error | None = None
        self._known: dict[str, Member] = {}
        self._synced = False
        self._stream = connection.link().call("Directory", "Watch", group=group)
        connection.adopt(self.close)
        _process.in_background(self._run)
        with self.changed:  # So that even next(timeout=0) gives those that are there.
            self.changed.wait_for(lambda: self._synced or self.failure, _SNAPSHOT_SECONDS)
            if self.failure is not None:
                raise copy.copy(self.failure)

    def ready(self, seconds: float | None) -> bool:
        with self.changed:
            return bool(self.changed.wait_for(lambda: self.events or self.failure, seconds))

    def close(self, cause: errors.Error | None = None) -> None:
        if self.connection.inherited():
            return
        with self.changed:
            self.failure = self.failure or cause or errors.ClosedError(
                "the watch is closed; start another")
            self.changed.notify_all()
            self._stream.cancel()
        self.connection.release(self.close)

    def _run(self) -> None:
        away = contextlib.suppress(errors.UnavailableError, errors.TimedOutError)
        try:
            while self.failure is None:
                with away:
                    self._follow()
                time.sleep(_RETRY_SECONDS)
                with away:
                    link = self.connection.link()
                    with self.changed:
                        if self.failure is None:
                            self._stream = link.call("Directory", "Watch", group=self.group)
        except errors.Error as error:
            self.close(copy.copy(error))

    def _follow(self) -> None:
        snapshot: dict[str, Any] | None = None
        for response in self._stream:
            with self.changed:
                snapshot = {} if response.snapshot_begin else snapshot
                for change in response.changes:
                    member = change.member if change.kind == change.KIND_JOINED else None
                    if snapshot is None:
                        self._set(change.member.name, member, change.lapsed)
                    else:
                        snapshot[change.member.name] = member
                if response.snapshot_end and snapshot is not None:
                    for name in sorted(self._known.keys() | snapshot.keys()):
                        self._set(name, snapshot.get(name), False)
                    snapshot, self._synced = None, True
                self.changed.notify_all()
                # The daemon sends a watcher that has fallen behind a new snapshot.
                while len(self.events) > _MAX_UNREAD_EVENTS and self.failure is None:
                    self.changed.wait(_RETRY_SECONDS)

    def _set(self, name: str, member: Member | None, lapsed: bool) -> None:
        before = self._known.pop(name, None)
        if before is not None and (
                member is None or before.address.incarnation != member.address.incarnation):
            self.events.append(Event("left", name, before, lapsed))
        if member is not None:
            self._known[name] = member
            if before != member:
                self.events.append(Event("joined", name, member))


class Watch(_process.Source[Event]):
    """An iterator of Events: first one for each member that is there, and then the changes."""

    def __init__(self, connection: Connection, group: str) -> None:
        self._watcher = _Watcher(connection, group)
        weakref.finalize(self, _process.in_background, self._watcher.close).atexit = False

    def next(self, timeout: float | None = None) -> Event:
        watcher = self._watcher
        watcher.connection.check()
        with watcher.changed:
            if not watcher.ready(Deadline(timeout).left()):
                raise errors.TimedOutError(f"group {watcher.group!r} did not change in time")
            if watcher.failure is not None:
                raise copy.copy(watcher.failure)
            return watcher.events.popleft()

    _take = next

    def close(self) -> None:
        self._watcher.close()


class Membership(_process.Closable):
    """Lasts until it or its client is closed, and returns by itself after the daemon restarts."""

    def __init__(self, connection: Connection, group: str, member: Member) -> None:
        self.member = member  # As the directory has it.
        self.problem: errors.Error | None = None  # Why the last attempt to return failed.
        # The same after each restart, since the queue pair behind it is the same.
        member.address.incarnation = member.address.incarnation or secrets.randbits(63) + 1
        self._connection, self._group = connection, group
        self._lock, self._stopped = threading.Lock(), threading.Event()
        self._link = self._join()
        connection.adopt(self.close)
        _process.in_background(self._run)

    @property
    def joined(self) -> bool:
        """False while the daemon is away or the name is not ours, and after close()."""
        if self._connection.inherited() or self._stopped.is_set() or not self._link.alive():
            return False
        try:
            holder = self._link.call("Directory", "Resolve", group=self._group,
                                     name=self.member.name)
        except errors.UnavailableError:  # Without the directory, nobody can take the name.
            return self._link.alive()
        except errors.Error:
            return False
        return bool(holder.address.incarnation == self.member.address.incarnation)

    def _join(self) -> Link:
        link = self._connection.link()
        result = link.call("Directory", "Join", group=self._group, members=[self.member]).results[0]
        if result.status.code:
            raise link.error_of(result.status.code, result.status.message)
        self.member = result.member
        return link

    def _run(self) -> None:
        while not self._stopped.wait(2 * _RETRY_SECONDS):
            with self._lock:
                try:
                    if not (self._stopped.is_set() or self._link.alive()):
                        self._link, self.problem = self._join(), None
                except errors.Error as error:
                    if not isinstance(self.problem, type(error)):
                        logging.getLogger("rdmad").warning(
                            "%s/%s is out of its group, and keeps trying to return: %s",
                            self._group, self.member.name, error)
                    self.problem = copy.copy(error)

    def close(self) -> None:
        if self._connection.inherited() or self._stopped.is_set():
            return
        self._stopped.set()
        self._connection.release(self.close)
        with self._lock, contextlib.suppress(errors.DaemonGoneError):  # Then it has left already.
            self._link.call("Directory", "Leave", group=self._group, members=[
                {"name": self.member.name, "incarnation": self.member.address.incarnation}])
