"""An endpoint's bookkeeping, the same for shared memory and for the gRPC stream.

Nothing here waits. What needs the daemon's answer is an errand for a background thread.

From 3.11, Python raises KeyboardInterrupt only at a call or at the end of a loop's turn. So where a
message changes hands, the statements that record it have no call between them.
"""

from __future__ import annotations

import abc
import time
from collections import deque
from typing import Any, Callable, Hashable

from . import _process, errors
from ._link import Link
from ._message import MAX_MESSAGE_BYTES, Peer, check_name, too_long
from ._monitor import Bell, Monitor
from .errors import Error, _again, _of_send
from .v1.directory_pb2 import Member
from .v1.endpoints_pb2 import Endpoint

WINDOW_BYTES = 64 << 20
MAX_CACHED_PEERS = 65536
_MAX_KEPT_FAILURES = 16384
_MAX_ERRAND_THREADS = 8
_ERRAND_FAILURE_LIFE = 1.0  # After that, whoever asked has gone.


class Route:
    """One incarnation of a peer. A name keeps a lost route until the loss has been reported."""

    def __init__(self, peer: Peer, peer_id: int = 0) -> None:
        self.peer = peer
        self.id = peer_id
        self.limit = MAX_MESSAGE_BYTES
        self.keys: set[str | bytes] = set()
        self.outstanding = 0
        self.bytes = 0
        self.failed: list[tuple[Send, bool]] = []  # They wait for the diagnosis.
        self.lost = False
        self.loss: Error | None = None


class Send:
    __slots__ = ("number", "route", "size", "place", "home", "done", "error")

    def __init__(self, number: int, route: Route, size: int, place: Any = None,
                 home: list[Any] | None = None) -> None:
        self.number = number
        self.route = route
        self.size = size
        self.place = place
        self.home = home  # The list that `place` returns to, if it needs no _release.
        self.done = False
        self.error: Error | None = None


class Arrival:
    __slots__ = ("data", "peer", "place", "taken")

    def __init__(self, data: bytes | memoryview, peer: Peer | None, place: Any = None) -> None:
        self.data = data
        self.peer = peer  # None until the daemon has said who it is.
        self.place = place  # None if it takes none of the carrier's room.
        self.taken = False


class Carrier(Monitor, abc.ABC):
    """Methods need `lock`, apart from close() and those that errands run."""

    description: Endpoint

    def __init__(self, link: Link) -> None:
        self.link = link
        self.arrived: deque[Arrival] = deque()
        self.sends: dict[int, Send] = {}  # Those with no outcome, by number.
        self.posted = 0
        self.failures: dict[int, Error] = {}  # Those that nobody has been told of.
        self.readable: Bell | None = None
        self._further_failures = 0
        self._routes: dict[str | bytes, Route] = {}
        self._lost: set[Route] = set()
        self._errands: dict[Hashable, Callable[[], None]] = {}
        self._unstarted: deque[Hashable] = deque()
        self._errand_failures: dict[Hashable, tuple[float, Error]] = {}
        self._errand_threads = 0
        super().__init__()

    @abc.abstractmethod
    def _transmit(self, route: Route, data: bytes | memoryview) -> Send | None:
        """None if there is no room yet."""

    @abc.abstractmethod
    def _locate(self, peer: Peer) -> None:
        """An errand, which ends in _remember."""

    @abc.abstractmethod
    def _release(self, send: Send) -> None:
        """Frees what a send held."""

    @abc.abstractmethod
    def take(self, arrival: Arrival) -> None:
        """Removes what peek() gave."""

    @abc.abstractmethod
    def close(self) -> None:
        """After fail(). Leaves the group, and waits for the daemon."""

    def advance(self) -> bool:
        """Takes in what has happened. False if nothing has."""
        return False

    def post(self, peer: str, data: bytes | memoryview) -> Send | None:
        try:
            if self.failure is not None:
                raise self.failure
            key = peer._key if type(peer) is Peer else peer
            route = self._routes.get(key) if isinstance(peer, str) else None
            if route is None:
                self._look_up(peer)
                return None
            if self.sends:
                self.advance()  # A loss that the engine has reported must stop this message.
            if route.lost:
                if route.outstanding or route.loss is None:
                    return None
                self._forget(route)
                raise route.loss
            if len(data) > route.limit:
                raise self._too_long(len(data), route)
            return self._transmit(route, data)
        except Error as error:
            raise _of_send(error, False) from None

    def outcome(self, send: Send) -> bool | None:
        if not send.done:
            return None
        if send.error is None:
            return True
        self.failures.pop(send.number, None)
        if send.route.lost and not send.route.outstanding:
            self._forget(send.route)
        raise _again(send.error)

    def drained(self, last: int) -> bool | None:
        """Whether the messages up to number `last` have had their outcomes."""
        _process.check_not_forked()
        return next(iter(self.sends), last + 1) > last or None

    def report_failures(self) -> None:
        for route in [route for route in self._lost if not route.outstanding]:
            self._forget(route)
        if not self.failures:
            return
        error = _again(self.failures[min(self.failures)])
        count = len(self.failures) + self._further_failures
        if count > 1:
            unsure = self._further_failures + sum(e.maybe_delivered for e in self.failures.values())
            error = type(error)(f"{error} ({count} sends failed, of which {unsure} may have "
                                "arrived)")
            error.maybe_delivered = unsure != 0
        self.failures, self._further_failures = {}, 0
        raise error

    def peek(self) -> Arrival | None:
        """What arrived before a failure comes first."""
        if not self.arrived:
            if self.failure is not None:
                raise _again(self.failure)
            return None
        arrival = self.arrived[0]
        if arrival.peer is None:
            self.asking = True
            return None
        return arrival

    def show_readiness(self) -> None:
        if self.readable is not None:
            if self.arrived[0].peer is not None if self.arrived else self.failure is not None:
                self.readable.ring()
            else:
                self.readable.clear()

    def changed(self) -> None:
        super().changed()
        self.show_readiness()

    def fail(self, cause: Error) -> None:
        self.failure = self.failure or cause
        for send in list(self.sends.values()):
            self._settle(send, _of_send(cause, True))
        self.changed()

    def disown(self) -> None:
        super().disown()
        self.arrived = deque()
        self.readable = None

    def ask(self, key: Hashable, errand: Callable[[], None]) -> None:
        """Starts an errand unless it is under way. The next to ask after a failure gets it."""
        when, error = self._errand_failures.pop(key, (0.0, None))
        if error is not None and time.monotonic() < when + _ERRAND_FAILURE_LIFE:
            raise error
        self.asking = True
        if key in self._errands:
            return
        if self._errand_threads < _MAX_ERRAND_THREADS:
            _process.in_background(self._run_errands)
        self._errands[key] = errand
        self._unstarted += (key,)

    def _run_errands(self) -> None:
        with self.lock:
            self._errand_threads += 1
        while True:
            with self.lock:
                if not self._unstarted:
                    self._errand_threads -= 1
                    return
                key = self._unstarted.popleft()
                errand = self._errands[key]
            failure = None
            try:
                errand()
            except Error as error:
                failure = _again(error)
            with self.lock:
                del self._errands[key]
                if failure is not None:
                    if len(self._errand_failures) >= MAX_CACHED_PEERS:
                        self._errand_failures.clear()
                    self._errand_failures[key] = time.monotonic(), failure
                self.advance()
                self.changed()

    def _look_up(self, peer: str) -> None:
        wanted = peer if isinstance(peer, Peer) else Peer(check_name("peer name", peer))
        if isinstance(wanted._key, str):
            check_name("peer name", wanted.name)
            if not self.description.group:
                raise errors.UnknownPeerError(
                    f"this endpoint is in no group, so it knows no {wanted.name!r}; open it as "
                    '"GROUP" or "GROUP/NAME"')
        self.ask(wanted._key, lambda: self._locate(wanted))

    def _resolve(self, name: str) -> Member:
        try:
            member: Member = self.link.call("Directory", "Resolve", group=self.description.group,
                                            name=name)
        except errors.NotFoundError as error:
            raise errors.UnknownPeerError(str(error)) from None
        return member

    def _remember(self, key: str | bytes, route: Route) -> None:
        if len(self._routes) >= MAX_CACHED_PEERS:
            for idle in [old for old in self._routes.values() if not (old.outstanding or old.lost)]:
                self._forget(idle)
        route.keys.add(key)
        self._routes[key] = route

    def _forget(self, route: Route) -> None:
        for key in route.keys:
            if self._routes.get(key) is route:
                del self._routes[key]
        self._lost.discard(route)

    def _too_long(self, size: int, route: Route) -> Error:
        return too_long(size)

    def _settle(self, send: Send, error: Error | None) -> None:
        if send.done:
            return
        if error is not None:
            if len(self.failures) < _MAX_KEPT_FAILURES:
                self.failures[send.number] = error
            else:
                self._further_failures += 1
        route = send.route
        send.done = True
        send.error = error
        route.outstanding -= 1
        route.bytes -= send.size
        del self.sends[send.number]
        if send.home is None:
            self._release(send)
        else:
            send.home += (send.place,)

    def _lose(self, send: Send, maybe_delivered: bool, diagnose: Callable[[], Error]) -> None:
        """Fails a send, and stops its route. `diagnose` may ask the daemon."""
        route = send.route
        if route.loss is not None:
            self._settle(send, _of_send(route.loss, maybe_delivered))
            return

        def conclude() -> None:
            loss = diagnose()
            with self.lock:
                route.loss = loss
                for failed, maybe in route.failed:
                    self._settle(failed, _of_send(loss, maybe))
                route.failed.clear()

        route.lost = True
        route.failed.append((send, maybe_delivered))
        self._lost.add(route)
        self.ask(route, conclude)

    def _restart_of(self, peer: Peer) -> Error | None:
        """For errands."""
        try:
            if not peer.name or (
                    self._resolve(peer.name).address.incarnation == peer.address.incarnation):
                return None
        except Error:
            return None
        return errors.PeerRestartedError(
            f"peer {peer.name!r} has restarted; send again, by name, to reach the new one")
