"""An endpoint's life across carriers, and what its blocking and asyncio fronts have in common."""

from __future__ import annotations

import threading
from typing import Any

from . import _process, errors
from ._carrier import Arrival, Carrier
from ._link import Connection
from ._local import SLOT_BYTES, open_local
from ._message import MAX_MESSAGE_BYTES, Message, Received, split_path
from ._monitor import Bell, Deadline, wait
from ._remote import open_remote
from .errors import Error
from .v1.common_pb2 import Address
from .v1.endpoints_pb2 import SERVICE_DATAGRAMS, SERVICE_MESSAGES, OpenEndpointRequest

_MAX_DEPTH = 16384
_HURRIED_LINGER = 1.0
_new_tuple: Any = tuple.__new__  # A third of the cost of a named tuple's own constructor.


def _depth(what: str, asked: int) -> int:
    if not 1 <= asked <= _MAX_DEPTH:
        raise errors.InvalidArgumentError(f"{what} is {asked}; give 1 to {_MAX_DEPTH}")
    return max(2, 1 << (asked - 1).bit_length())


def _closed_error() -> Error:
    return errors.ClosedError("the endpoint is closed; open another")


class Core:
    def __init__(self, connection: Connection, path: str, *, datagrams: bool, device: str,
                 blob: bytes, send_depth: int, receive_depth: int, max_message_size: int,
                 qkey: int | None, linger: float) -> None:
        self.group, self.name = split_path(path) if path else ("", "")
        if max_message_size < 0:
            raise errors.InvalidArgumentError("max_message_size is negative; give 0 or more bytes")
        if connection.target.server and (datagrams or max_message_size < MAX_MESSAGE_BYTES):
            raise errors.FailedPreconditionError(
                f"{'a datagram endpoint' if datagrams else 'max_message_size'} needs shared memory "
                "with the daemon, which TCP cannot give; run this on the daemon's host")
        sends, receives = _depth("send_depth", send_depth), _depth("receive_depth", receive_depth)
        self._request = OpenEndpointRequest(
            group=self.group, name=self.name, device=device, blob=bytes(blob), qkey=qkey,
            service=SERVICE_DATAGRAMS if datagrams else SERVICE_MESSAGES, join_later=True,
            send_depth=sends, receive_depth=receives, memory_size=SLOT_BYTES * (sends + receives))
        self._connection = connection
        self._max_size = min(max_message_size, MAX_MESSAGE_BYTES)
        self._linger = linger
        self._life = threading.RLock()  # Held while a carrier opens or closes.
        self._retired = False  # The carrier has been closed.
        self.closed = False
        self.hurried = False  # It is closing because of Ctrl-C.
        self.carrier = self._open()
        connection.adopt(self.close)

    def _open(self) -> Carrier:
        link = self._connection.link()
        if link.session is None:
            return open_remote(link, self._request)
        return open_local(link, link.session, self._request, self._max_size)

    def _retire(self, cause: Error) -> None:
        with self.carrier.lock:
            self.carrier.fail(cause)
        if not self._retired:
            self.carrier.close()
            self._retired = True

    def close(self) -> None:
        if _process.forked:
            return
        with self._life:
            if self.closed:
                return
            carrier = self.carrier
            last = carrier.posted
            try:
                hurried = self.hurried or self._connection.hurried or _process.ended_by_ctrl_c()
                linger = min(self._linger, _HURRIED_LINGER) if hurried else self._linger
                if carrier.sends:
                    wait(carrier, lambda: carrier.drained(last), Deadline(linger))
            finally:
                self.closed = True
                with carrier.lock:
                    carrier.advance()
                    carrier.fail(_closed_error())
                    carrier.failure = _closed_error()
                    carrier.arrived.clear()
                self._retire(_closed_error())
                self._connection.release(self.close)
            with carrier.lock:
                carrier.arrived.clear()
                carrier.readable = None
                carrier.report_failures()

    def check_open(self) -> None:
        _process.check_not_forked()
        if self.closed:
            raise _closed_error()

    def try_reopen(self) -> Error | None:
        """Returns the reason why it must be tried again later, if there is one."""
        self.check_open()
        with self._life:
            self.check_open()
            old = self.carrier
            with old.lock:
                while not old.arm():
                    pass
            if old.failure is None and old.link.answers():
                return None
            self._retire(old.link.gone_error())
            try:
                new = self._open()
            except (errors.UnavailableError, errors.NameTakenError) as error:
                return error
            with old.lock, new.lock:
                # Their senders have been told that these arrived.
                new.arrived.extendleft(Arrival(kept.data, kept.peer)
                                       for kept in reversed(old.arrived))
                earlier = [old.failures[number] for number in sorted(old.failures)]
                new.failures.update(enumerate(earlier, -len(earlier)))
                new.readable, old.readable = old.readable, None
                self.carrier, self._retired = new, False
                old.arrived.clear()
                new.show_readiness()
        return None


class Receipt:
    """One recv or recv_into. If an exception keeps its result from the caller, undo() it."""

    __slots__ = ("carrier", "buffer", "arrival", "data")

    def __init__(self, carrier: Carrier, buffer: memoryview | None) -> None:
        self.carrier = carrier
        self.buffer = buffer
        self.arrival: Arrival | None = None

    def message(self) -> Message | None:
        arrival = self.arrival = self.carrier.peek()
        if arrival is None:
            return None
        self.data: bytes | memoryview = bytes(arrival.data)
        self.carrier.take(arrival)
        message: Message = _new_tuple(Message, (self.data, arrival.peer))
        return message

    def fill(self) -> Received | None:
        arrival = self.arrival = self.carrier.peek()
        if arrival is None or self.buffer is None:
            return None
        size = len(arrival.data)
        if size > len(self.buffer):
            raise errors.TooLongError(
                f"the next message has {size} bytes, and the buffer {len(self.buffer)}; it is "
                "still there, so give a larger buffer or call recv()")
        self.data = self.buffer[:size]
        self.data[:] = arrival.data
        self.carrier.take(arrival)
        received: Received = _new_tuple(Received, (size, arrival.peer))
        return received

    def undo(self) -> None:
        if self.arrival is not None and self.arrival.taken:
            with self.carrier.lock:
                self.carrier.arrived.appendleft(Arrival(bytes(self.data), self.arrival.peer))
                self.carrier.changed()


def no_room_error(carrier: Carrier, timeout: float | None) -> Error:
    if not carrier.sends:
        return errors._of_send(carrier.link.no_answer_error(), False)
    kind = errors.RingFullError if timeout == 0 else errors.TimedOutError
    return errors._of_send(kind(
        f"there is no room behind {len(carrier.sends)} unfinished sends; check that the receiver "
        "is reading, allow more time, or open the endpoint with a greater send_depth"), False)


def unfinished_error(carrier: Carrier) -> Error:
    return errors._of_send(errors.TimedOutError(
        f"{len(carrier.sends)} sends did not finish in time, and go on; check that the receiver is "
        "reading, or allow more time"), True)


def nothing_arrived_error(timeout: float | None) -> Error:
    return errors.TimedOutError(f"no message arrived in {timeout} s")


def not_reopened_error(reason: Error) -> Error:
    return errors.TimedOutError(f"the endpoint could not be reopened in time: {reason}")


class EndpointBase:
    def __init__(self, core: Core) -> None:
        self._core = core
        _process.close_when_dropped(self, core.close)

    def __repr__(self) -> str:
        path = "/".join(filter(None, (self.group, self.name)))
        return f"<rdmad endpoint {path!r}{', closed' if self.closed else ''}>"

    @property
    def group(self) -> str:
        return self._core.group

    @property
    def name(self) -> str:
        return self._core.name

    @property
    def address(self) -> Address:
        """Others can send to rdmad.Peer(address=...). It changes with reopen()."""
        return self._core.carrier.description.queue_pair.address

    @property
    def closed(self) -> bool:
        return self._core.closed

    def fileno(self) -> int:
        """For select and the like: readable while recv would not wait. Never read or close it."""
        self._core.check_open()
        carrier = self._core.carrier
        with carrier.lock:
            if carrier.readable is None:
                carrier.readable = Bell()
                carrier.show_readiness()
            return carrier.readable.descriptor
