"""The half of a local carrier that turns peers into the ids which the rings carry, and back."""

from __future__ import annotations

import contextlib
import socket
import time
import weakref
from collections import deque

from . import _native, errors
from ._carrier import MAX_CACHED_PEERS, Arrival, Carrier, Route
from ._link import Link
from ._message import Peer
from ._monitor import Bell, pauses
from ._vector import Cause, Vector, datagram_too_long, explain
from .errors import Error
from .v1.common_pb2 import Address
from .v1.endpoints_pb2 import Endpoint
from .v1.resources_pb2 import Entry

_MAX_INSERTED_PEERS = 4096
_CATCH_UP_SECONDS = 10.0

# The endpoints of this process, by incarnation.
neighbours: weakref.WeakValueDictionary[int, PeerBook] = weakref.WeakValueDictionary()


class PeerBook(Carrier):
    def __init__(self, link: Link, description: Endpoint, datagrams: bool) -> None:
        super().__init__(link)
        self.description = description
        self.caretaker = Bell()
        self.expecting = False  # A neighbour has sent a message that needs a claim.
        self._datagrams = datagrams
        self._vector = Vector(link, description.address_vector.handle)
        self._by_id: weakref.WeakValueDictionary[int, Route] = weakref.WeakValueDictionary()
        self._inserted: deque[Route] = deque()
        self._senders: dict[int, Peer] = {}
        self._unnamed: dict[int, tuple[Peer, list[Arrival]]] = {}
        neighbours[description.queue_pair.address.incarnation] = self

    def _find(self, name: str) -> Entry:
        for pause in pauses(_CATCH_UP_SECONDS):
            # The vector comes first, because it still answers while the directory is away.
            if (entry := self._vector.find(name=name)) is not None:
                return entry
            self._resolve(name)
            time.sleep(pause)
        raise errors.UnavailableError(
            f"{name!r} is in the directory but has not reached this endpoint's vector; see the "
            "daemon's log")

    def _entry_for(self, peer: Peer) -> Entry:
        by_name = isinstance(peer._key, str) or (self._datagrams and peer.name)
        return self._find(peer.name) if by_name else self._vector.insert(peer.address)

    def _route_for(self, entry: Entry, name: str = "") -> Route:
        route = self._by_id.get(entry.peer_id)
        if route is None:
            route = Route(Peer(entry.name or name, entry.address), entry.peer_id)
            self._by_id[route.id] = route
            if self._datagrams:
                ours = self.description.queue_pair.address.mtu
                route.limit = min(ours, entry.address.mtu or ours)
            if not entry.followed:
                self._inserted.append(route)
        if len(self._senders) >= MAX_CACHED_PEERS:
            self._senders.clear()
        self._senders[route.id] = route.peer
        return route

    def _locate(self, peer: Peer) -> None:
        entry = self._entry_for(peer)
        with self.lock:
            route = self._route_for(entry, peer.name)
            self._remember(peer._key, route)
            # Anybody can send to us, so answering must not fill the daemon's vector.
            if len(self._inserted) <= _MAX_INSERTED_PEERS:
                return
            oldest = self._inserted.popleft()
            if oldest.outstanding:
                self._inserted.append(oldest)
                return
            self._forget(oldest)
            if oldest.id in self._by_id:  # A newer route has the same entry.
                return
        self._vector.remove(oldest.id)

    def _forget(self, route: Route) -> None:
        super()._forget(route)
        if self._by_id.get(route.id) is route:
            del self._by_id[route.id]

    def _too_long(self, size: int, route: Route) -> Error:
        if self._datagrams:
            return datagram_too_long(size, route.limit)
        return super()._too_long(size, route)

    def _identify(self, arrival: Arrival, peer_id: int, flags: int, batch: bytearray,
                  at: int) -> None:
        """Gives an arrival its sender, now or through an errand."""
        gid, qpn, lid, level = _native.SOURCE.unpack_from(batch, at)
        stranger = flags & _native.STRANGER
        nameless = Peer("", Address(
            gid=socket.inet_ntop(socket.AF_INET6, gid), qpn=qpn, lid=lid, sl=level,
            qkey=self.description.queue_pair.address.qkey, incarnation=peer_id if stranger else 0))
        if stranger or not peer_id or self.failure is not None:
            arrival.peer = nameless
            return
        self._unnamed.setdefault(peer_id, (nameless, []))[1].append(arrival)
        self.ask(peer_id, lambda: self._describe(peer_id))

    def _describe(self, peer_id: int) -> None:
        entry = None
        with contextlib.suppress(Error):
            entry = self._vector.find(sender=peer_id)
        with self.lock:
            if peer_id not in self._unnamed:
                return
            peer, arrivals = self._unnamed.pop(peer_id)
            if entry is not None:
                route = self._route_for(entry)
                peer = route.peer
                if peer._key not in self._routes:
                    self._remember(peer._key, route)
            peer = self._senders.setdefault(peer_id, peer)
            for arrival in arrivals:
                arrival.peer = peer

    def fail(self, cause: Error) -> None:
        for peer, arrivals in self._unnamed.values():
            for arrival in arrivals:
                arrival.peer = peer
        self._unnamed.clear()
        super().fail(cause)
        self.caretaker.ring()

    def _diagnose(self, route: Route, size: int, status: int, cause: int, detail: int) -> Error:
        peer = route.peer
        if cause == Cause.UNREACHABLE:
            return errors.PeerUnreachableError(
                f"peer {peer!r} is unreachable: {self._vector.problem(route.id)}")
        gone = cause in (Cause.UNKNOWN_PEER, Cause.PEER_CLOSED, Cause.TIMED_OUT)
        restart = self._restart_of(peer) if gone else None
        if restart is None:
            return explain(peer, size, status, cause, detail)
        with contextlib.suppress(Error):
            for pause in pauses(_CATCH_UP_SECONDS):  # The vector can be behind the directory.
                if self._find(peer.name).address.incarnation != peer.address.incarnation:
                    break
                time.sleep(pause)
        return restart
