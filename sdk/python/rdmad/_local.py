"""Carries messages or datagrams through the rings that a local daemon shares."""

from __future__ import annotations

import contextlib
from _thread import get_ident
from ctypes import c_size_t

from . import _native, _process
from ._carrier import WINDOW_BYTES, Arrival, Route, Send
from ._inbox import Inbox, post_receives
from ._link import Link
from ._native import COMPLETION, ONE, OP_SEND, OPCODE_OFFSET, SEND, SIGNALLED, Session
from ._peers import PeerBook, neighbours
from ._pool import REST_SECONDS, Place, Pool
from ._vector import Cause, explain
from .errors import ClosedError, Error, ResourceExhaustedError, _of_send
from .v1.endpoints_pb2 import SERVICE_DATAGRAMS, Endpoint, OpenEndpointRequest

SLOT_BYTES = 4096
_BATCH = c_size_t(64)
_CARETAKER_PAUSE = 0.02
_CLOSE_SECONDS = 5.0  # The session's end cleans up in any case.

_post_sends = _native.quick.rdmad_post_sends
_poll = _native.quick.rdmad_poll
_arm = _native.quick.rdmad_wait
_spin = _native.waiting.rdmad_wait
_pack_send = SEND.pack
_unpack = COMPLETION.unpack_from


def _delete(link: Link, description: Endpoint) -> None:
    with contextlib.suppress(Error):
        link.call("Endpoints", "CloseEndpoint", timeout=_CLOSE_SECONDS, handle=description.handle)


def open_local(link: Link, session: Session, request: OpenEndpointRequest,
               max_size: int) -> LocalCarrier:
    description = link.call("Endpoints", "OpenEndpoint", request)
    try:
        carrier = LocalCarrier(link, session, description,
                               None if request.service == SERVICE_DATAGRAMS else max_size)
        if request.name:  # Only now, with receives posted: a peer may send once it sees the name.
            link.call("Endpoints", "JoinEndpoint", handle=description.handle)
    except BaseException:
        _delete(link, description)
        raise
    _process.in_background(carrier.take_care)
    return carrier


class LocalCarrier(PeerBook):
    def __init__(self, link: Link, session: Session, description: Endpoint,
                 max_size: int | None) -> None:
        super().__init__(link, description, datagrams=max_size is None)
        region = description.memory_region.handle
        memory = session.map(region)
        self._rings = rings = _native.Rings(session, description.queue_pair.handle,
                                            description.completion_queue.handle)
        self._handle = rings.handle
        self.descriptor = rings.descriptor
        slots = [Place(region, at, memory[at:at + SLOT_BYTES], None) for at in
                 range(0, SLOT_BYTES * (rings.send_depth + rings.receive_depth), SLOT_BYTES)]
        self._depth = rings.send_depth
        self._free_slots = slots[:self._depth]
        self._pool = Pool(self, session, self.caretaker.ring)
        self._inbox = Inbox(rings, self._pool, slots[self._depth:], max_size)
        # A completion stays here until it has been dealt with, and then its opcode is zeroed. So
        # an exception loses none. The last entry is always zero.
        self._batch = bytearray(COMPLETION.size * (_BATCH.value + 1))
        self._batch_pointer = _native.pointer_to(self._batch)
        self._at = 0
        self._sending_thread = 0
        self._redirections = 0

    def _transmit(self, route: Route, data: bytes | memoryview) -> Send | None:
        if len(self.sends) >= self._depth:
            return None
        size = len(data)
        small = size <= SLOT_BYTES
        place = self._free_slots[-1] if small else self._place_for(route, size)
        if place is None:
            return None
        place.memory[:size] = data
        self._sending_thread = get_ident()
        number = self.posted + 1
        send = Send(number, route, size, place, self._free_slots if small else None)
        entry = _pack_send(number, place.region, place.offset, route.id, size, OP_SEND, SIGNALLED)
        if small:
            del self._free_slots[-1]
        self.posted = number
        self.sends[number] = send
        route.outstanding += 1
        route.bytes += size
        status = _post_sends(self._handle, entry, ONE, 0)
        if status:
            error = _native.error_of(status)
            self._settle(send, None)
            self._die(error)
            raise error
        return send

    def _place_for(self, route: Route, size: int) -> Place | None:
        if route.bytes >= WINDOW_BYTES:
            return None
        neighbour = neighbours.get(route.peer.address.incarnation)
        if neighbour is not None:
            neighbour.expecting = True
            neighbour.caretaker.ring()
        try:
            return self._pool.acquire(size)
        except ResourceExhaustedError:
            if not route.outstanding:
                raise
            return None  # The earlier messages may hold the memory that is missing.

    def _release(self, send: Send) -> None:
        self._pool.release(send.place)
        send.place = None

    def take(self, arrival: Arrival) -> None:
        place = arrival.place
        slot = type(place) is int
        del self.arrived[0]
        arrival.taken = True
        if slot:
            post_receives(self._handle, self._inbox.entries[place], ONE, 0)
        elif place is not None:
            self._inbox.spent += (place,)
            self.advance()
        if self.readable is not None:
            self.show_readiness()

    def advance(self) -> bool:
        found = True
        if not self._batch[self._at + OPCODE_OFFSET]:
            self._at = 0
            found = _poll(self._handle, self._batch_pointer, _BATCH) > 0
        if found:
            self._digest()
        elif (self._inbox.announced or self._inbox.spent) and self.failure is None:
            self._inbox.restock()
        return found

    def spin(self) -> bool:
        # The lock is held meanwhile, so it would keep other threads waiting.
        if self.asking or (self._sending_thread and self._sending_thread != get_ident()):
            return False
        if not self._batch[self._at + OPCODE_OFFSET]:
            self._at = 0
            if _spin(self._handle, self._batch_pointer, _BATCH, _native.SPIN_NS) <= 0:
                return False
        self._digest()
        return True

    def arm(self) -> bool:
        if self.failure is not None:
            return True
        if self.advance():
            return False
        status = _arm(self._handle, self._batch_pointer, _BATCH, _native.NO_WAIT)
        if status == _native.TIMED_OUT:
            return True
        if status < 0:
            self._die(_native.error_of(status))
        else:
            self._digest()
        return False

    def _die(self, cause: Error) -> None:
        while self.advance():
            pass
        self.fail(cause)

    def _digest(self) -> None:
        batch, inbox, at = self._batch, self._inbox, self._at
        while batch[at + OPCODE_OFFSET]:
            ticket, peer_id, length, opcode, status, flags = _unpack(batch, at)
            spent_slot = False
            if opcode == OP_SEND:
                send = self.sends.get(ticket)
                if send is not None and status:
                    self._send_failed(send, *_native.FAILURE.unpack_from(batch, at))
                elif send is not None:
                    self._settle(send, None)
            else:
                claim = inbox.claims.get(ticket)
                if status or flags & _native.ANNOUNCEMENT:  # Of a failure, the sender is told.
                    spent_slot = claim is None
                    if claim is not None:
                        inbox.spent += (claim,)
                    if not status:
                        inbox.announced += (length,)
                else:
                    place = inbox.slots[ticket] if claim is None else claim.place
                    peer = None if flags & _native.STRANGER else self._senders.get(peer_id)
                    arrival = Arrival(place.memory[:length], peer, claim or ticket)
                    if peer is None:
                        self._identify(arrival, peer_id, flags, batch, at)
                    self.arrived += (arrival,)
                if claim is not None:
                    del inbox.claims[ticket]
            batch[at + OPCODE_OFFSET] = 0
            at = self._at = at + 64
            if spent_slot:
                post_receives(self._handle, inbox.entries[ticket], ONE, 0)
        if (inbox.announced or inbox.spent) and self.failure is None:
            inbox.restock()
        if self.listeners or self.readable is not None:
            self.changed()

    def _send_failed(self, send: Send, detail: int, status: int, cause: int, flags: int) -> None:
        route, size = send.route, send.size
        maybe_delivered = bool(flags & _native.MAYBE_DELIVERED)
        if self._datagrams and cause == Cause.UNKNOWN_PEER:
            self._forget(route)
            self.ask((send, self._redirections), lambda: self._redirect(send))
        elif cause in (Cause.REFUSED, Cause.TOO_LONG):
            self._settle(send, _of_send(explain(route.peer, size, status, cause, detail), False))
        else:
            self._lose(send, maybe_delivered,
                       lambda: self._diagnose(route, size, status, cause, detail))

    def _redirect(self, send: Send) -> None:
        """An errand: a datagram that never left goes to whoever has its peer's name now."""
        try:
            peer_id = self._entry_for(send.route.peer).peer_id
        except Error as error:
            with self.lock:
                self._settle(send, _of_send(error, False))
            return
        with self.lock:
            if not send.done:
                self._redirections += 1
                _post_sends(self._handle, _pack_send(
                    send.number, send.place.region, send.place.offset, peer_id, send.size, OP_SEND,
                    SIGNALLED), ONE, 0)

    def take_care(self) -> None:
        """A thread that serves the rings while no caller does, so that large messages arrive.

        It stands back while callers come, since waking it for each message would slow them.
        """
        bell = self.caretaker
        while True:
            with self.lock:
                self.listeners.discard(bell.ring)
                on_duty = not self.attended or self.expecting or self.readable is not None
                self.expecting = self.expecting and not self.attended
                self.attended = False
                while on_duty and not self.arm():
                    pass
                if self.failure is not None:
                    return
                pause = REST_SECONDS if self._pool.rest() else None
                if on_duty:
                    self.listeners.add(bell.ring)
            bell.sleep(*((self.descriptor, pause) if on_duty else (-1, _CARETAKER_PAUSE)))

    def close(self) -> None:
        _delete(self.link, self.description)
        with self.lock:
            self._die(ClosedError())  # The senders of these last arrivals have heard of success.
            self._rings.close()
            self._pool.clear()
            self._free_slots.clear()
            self._inbox.release()
