"""Carries messages through Messages.Exchange, for a daemon on another host."""

from __future__ import annotations

import threading
from collections import deque
from typing import Iterator

from . import _process, errors
from ._carrier import WINDOW_BYTES, Arrival, Carrier, Route, Send
from ._link import CALL_SECONDS, Link
from ._message import Peer
from ._monitor import Deadline, wait
from ._vector import closed_error
from .errors import Error, _of_send
from .v1.endpoints_pb2 import OpenEndpointRequest
from .v1.messages_pb2 import ExchangeRequest, ExchangeResponse, Piece

_PIECE_BYTES = 1 << 20
_CLOSE_SECONDS = 5.0
_DEADLINE_EXCEEDED, _NOT_FOUND, _RESOURCE_EXHAUSTED, _OUT_OF_RANGE, _UNAVAILABLE = 4, 5, 8, 11, 14


def open_remote(link: Link, request: OpenEndpointRequest) -> RemoteCarrier:
    carrier = RemoteCarrier(link, request)
    try:
        if not wait(carrier, carrier.opened, Deadline(CALL_SECONDS)):
            raise link.no_answer_error()
    except BaseException:
        carrier.stream.cancel()
        raise
    return carrier


class RemoteCarrier(Carrier):
    """It resolves a name once and then sends to that address, so never to a successor."""

    def __init__(self, link: Link, request: OpenEndpointRequest) -> None:
        super().__init__(link)
        self._for_threads = threading.Condition(self.lock)
        self._send_credit = 0
        self._unsettled_bytes = 0
        self._unwritten: deque[tuple[Peer, bytes]] = deque()
        self._credits = request.receive_depth
        self._confirms = 0
        self._abandoned = False
        self._arrived_bytes = 0
        self._ended = threading.Event()
        self._pieces: list[bytes] = []
        self._missing_bytes = 0
        self._sender = Peer()
        self.stream = link.stream("Messages", "Exchange", self._requests(request))
        _process.in_background(self._read)

    def opened(self) -> bool | None:
        self.check()
        return self._send_credit > 0 or None

    def _locate(self, peer: Peer) -> None:
        key = peer._key
        if isinstance(key, str):
            member = self._resolve(key)
            if member.problem:
                raise errors.PeerUnreachableError(f"peer {key!r} is unreachable: {member.problem}")
            peer = Peer(key, member.address)
        with self.lock:
            route = self._routes.get(peer._key) or Route(peer)
            self._remember(peer._key, route)
            self._remember(key, route)

    def _transmit(self, route: Route, data: bytes | memoryview) -> Send | None:
        size = len(data)
        if self.sends and (len(self.sends) >= self._send_credit
                           or self._unsettled_bytes + size > WINDOW_BYTES):
            return None
        send = Send(self.posted + 1, route, size)
        queued = route.peer, bytes(data)
        self._for_threads.notify_all()
        self.posted = send.number
        self.sends[send.number] = send
        route.outstanding += 1
        route.bytes += size
        self._unsettled_bytes += size
        self._unwritten += (queued,)
        return send

    def _release(self, send: Send) -> None:
        self._unsettled_bytes -= send.size

    def take(self, arrival: Arrival) -> None:
        self._for_threads.notify_all()
        del self.arrived[0]
        arrival.taken = True
        if arrival.place is not None:
            self._arrived_bytes -= arrival.place
            self._credits += 1
        self.show_readiness()

    def fail(self, cause: Error) -> None:
        self._abandoned |= bool(self.sends)
        super().fail(cause)
        self._unwritten.clear()
        self._for_threads.notify_all()

    def close(self) -> None:
        self._ended.wait(_CLOSE_SECONDS)  # Then the daemon has had every confirm.
        self.stream.cancel()

    def _requests(self, opening: OpenEndpointRequest) -> Iterator[ExchangeRequest]:
        """gRPC runs it in a thread of its own."""
        yield ExchangeRequest(open=opening)
        pieces: Iterator[Piece] = iter(())
        while True:
            piece = next(pieces, None)
            with self.lock:
                self._for_threads.wait_for(lambda: piece is not None or self._unwritten
                                           or self._confirms or self._credits or self.failure)
                confirms, credits, self._confirms, self._credits = (
                    self._confirms, self._credits, 0, 0)
                ending, abandoned = self.failure is not None, self._abandoned
                if piece is None and self._unwritten:
                    pieces = _pieces_of(*self._unwritten.popleft())
            if confirms:
                yield ExchangeRequest(confirm=confirms)
            if ending:
                if abandoned:  # The daemon would wait for their outcomes.
                    self.stream.cancel()
                return
            if credits:
                yield ExchangeRequest(credit=credits)
            if piece is not None:
                yield ExchangeRequest(piece=piece)

    def _read(self) -> None:
        cause = self.link.gone_error()
        try:
            for response in self.stream:
                with self.lock:
                    self._accept(response)
                    self.changed()
                    # Not to read holds senders back, but outcomes come by the same stream.
                    self._for_threads.wait_for(
                        lambda: self._arrived_bytes < WINDOW_BYTES or self.sends or self.failure)
        except errors.UnavailableError as error:
            cause = errors.DaemonGoneError(str(error))
        except Error as error:
            cause = errors._again(error)
        with self.lock:
            self.fail(cause)
        self._ended.set()

    def _accept(self, response: ExchangeResponse) -> None:
        kind = response.WhichOneof("kind")
        if kind == "opened":
            self.description = response.opened.endpoint
            self._send_credit = response.opened.send_credit
        elif kind == "outcome":
            self._conclude(response.outcome)
        elif kind == "piece" and self.failure is None:  # Unconfirmed, it fails at its sender.
            self._add(response.piece)

    def _add(self, piece: Piece) -> None:
        if piece.HasField("peer"):
            address = type(piece.peer.address)()
            address.CopyFrom(piece.peer.address)  # A part would keep the whole piece alive.
            self._sender = Peer(piece.peer.name, address)
            self._missing_bytes = piece.size
        self._pieces.append(piece.data)
        self._missing_bytes -= len(self._pieces[-1])
        if self._missing_bytes > 0:
            return
        data = b"".join(self._pieces)
        self._pieces.clear()
        self.arrived.append(Arrival(data, self._sender, len(data)))
        self._arrived_bytes += len(data)
        self._confirms += 1
        self._for_threads.notify_all()

    def _conclude(self, outcome: ExchangeResponse.Outcome) -> None:
        send = self.sends.get(outcome.number)
        if send is None:
            return
        code, text, peer = outcome.status.code, outcome.status.message, send.route.peer

        def diagnose() -> Error:
            if code == _DEADLINE_EXCEEDED or (code == _UNAVAILABLE and "unreachable" in text):
                return self._restart_of(peer) or errors.PeerUnreachableError(text)
            if code in (_NOT_FOUND, _UNAVAILABLE):
                return self._restart_of(peer) or closed_error(peer)
            return errors.from_status(code, text)

        if not code:
            self._settle(send, None)
        elif code in (_OUT_OF_RANGE, _RESOURCE_EXHAUSTED):
            kind = errors.RefusedError if code == _OUT_OF_RANGE else errors.ResourceExhaustedError
            self._settle(send, _of_send(kind(text), outcome.maybe_delivered))
        else:
            self._lose(send, outcome.maybe_delivered, diagnose)


def _pieces_of(peer: Peer, data: bytes) -> Iterator[Piece]:
    first = Piece(size=len(data), data=data[:_PIECE_BYTES])
    first.peer.address.CopyFrom(peer.address)
    yield first
    for at in range(_PIECE_BYTES, len(data), _PIECE_BYTES):
        yield Piece(data=data[at:at + _PIECE_BYTES])
