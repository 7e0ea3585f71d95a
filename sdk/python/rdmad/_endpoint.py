"""The blocking endpoint, and what the one for asyncio shares with it."""

from __future__ import annotations

import weakref
from ctypes import byref, c_char, c_uint64, string_at
from typing import TYPE_CHECKING, Any

from . import _native, errors
from ._handle import Handle
from ._message import Message, Received, buffer_arguments, peer_argument, peer_of, unpack_address
from ._native import WILL_RETRY, Deadline, check
from ._process import Source

if TYPE_CHECKING:
    from .v1.common_pb2 import Address


class EndpointBase:
    _handle: Handle
    group: str
    name: str

    def __repr__(self) -> str:
        path = "/".join(filter(None, (self.group, self.name)))
        return f"<rdmad endpoint {path!r}{', closed' if self.closed else ''}>"

    @property
    def address(self) -> Address:
        """Others can send to rdmad.Peer(address=...). It changes with reopen()."""
        return unpack_address(self._handle.info().address)

    @property
    def closed(self) -> bool:
        return self._handle.closed

    def fileno(self) -> int:
        """For select and the like: readable while recv would not wait. Never read or close it."""
        if self.closed:
            raise errors.ClosedError("the endpoint is closed; open another")
        return check(self._handle.library.rdmad_descriptor(self._handle.pointer))

    def abandon(self, peer: str) -> int:
        """Gives up on the unfinished messages to one peer, and returns their number."""
        handle, count = self._handle, c_uint64()
        check(handle.library.rdmad_abandon(handle.pointer, peer_argument(peer), byref(count)))
        return count.value


class Endpoint(EndpointBase, Source[Message]):
    """Sends and receives. Any number of threads may use it. Time-outs are in seconds."""

    def __init__(self, handle: Handle) -> None:
        self._handle, self.group, self.name = handle, handle.group, handle.name
        weakref.finalize(self, handle.drop).atexit = False

    def _submit(self, peer: str, data: Any, ticket: Any, deadline: Deadline) -> None:
        submit = "rdmad_submit", peer_argument(peer), *buffer_arguments(data), ticket
        if not self._handle.attempt(*submit, WILL_RETRY):
            self._handle.wait(deadline, *submit, 0)

    def send(self, peer: str, data: Any, timeout: float | None = None) -> None:
        """Sends a buffer to a name or to `message.peer`, and waits until it has arrived."""
        ticket, deadline = c_uint64(), Deadline(timeout)
        try:
            self._submit(peer, data, byref(ticket), deadline)
            self._handle.wait(deadline, "rdmad_await", ticket)
        except BaseException:
            self._handle.library.rdmad_forget(self._handle.pointer, ticket)  # It is flush's now.
            raise

    def post(self, peer: str, data: Any, timeout: float | None = None) -> None:
        """Copies the data and starts to send it. It waits only for room; flush() has the outcome.

        An error means that this message was not sent. With timeout=0, no room is a RingFullError.
        """
        self._submit(peer, data, None, Deadline(timeout))

    def allocate(self, size: int, timeout: float | None = 30) -> memoryview:
        """Memory that needs no copy. Leave a message's bytes alone until it has its outcome."""
        buffer, wanted = (c_uint64 * 3)(), c_uint64(max(0, min(size, 1 << 63)))  # An rdmad_buffer.
        self._handle.wait(Deadline(timeout), "rdmad_allocate", wanted, buffer)
        memory = (c_char * size).from_address(buffer[0])
        weakref.finalize(memory, _native.quick.rdmad_buffer_free, buffer).atexit = False
        return memoryview(memory).cast("B")

    def flush(self, timeout: float | None = None) -> None:
        """Waits for all that has been posted, and raises the first failure not yet reported."""
        posted = c_uint64(self._handle.info().posted)
        self._handle.wait(Deadline(timeout), "rdmad_flush_first", posted)

    def recv(self, timeout: float | None = None) -> Message:
        return self._receive(None, Deadline(timeout))  # type: ignore  # cast() lets signals in.

    _take = recv

    def recv_into(self, buffer: Any, timeout: float | None = None) -> Received:
        """Puts the next message into `buffer`. One that does not fit stays: TooLongError."""
        return self._receive(buffer_arguments(buffer, True), Deadline(timeout))  # type: ignore

    def _receive(self, into: tuple[Any, ...] | None, deadline: Deadline | None) -> Any:
        """With no deadline it gives None in place of waiting."""
        handle, message = self._handle, _native.Message()
        place = byref(message)
        receive = ("rdmad_recv_into", *into, place) if into else ("rdmad_recv", place)
        try:
            if not handle.attempt(*receive):
                if deadline is None:
                    return None
                handle.wait(deadline, *receive)
            peer = peer_of(message.peer_name, bytes(message.peer.address))
            result = (Received(message.size, peer) if into else
                      Message(string_at(message.data, message.size), peer))
            # Python runs signal handlers after a call, but not after unpacking. So no exception
            # comes between the release and the return, where it would lose the message.
            _, = map(handle.library.rdmad_message_release, (handle.pointer,), (place,))
            return result
        except BaseException:
            if message.token:
                handle.library.rdmad_message_put_back(handle.pointer, place)
            raise

    def confirm(self, timeout: float | None = None) -> None:
        """With confirm_receives: lets the senders of all that has been received hear of success."""
        self._handle.wait(Deadline(timeout), "rdmad_confirm")

    def reopen(self, timeout: float | None = None) -> None:
        """After a DaemonGoneError: waits for the daemon, and takes the same name again."""
        try:
            self._handle.wait(Deadline(timeout), "rdmad_reopen")
        except (errors.UnavailableError, errors.NameTakenError, errors.TimedOutError) as reason:
            raise errors.TimedOutError(
                f"the endpoint could not be reopened in time: {reason}") from None

    def close(self) -> None:
        """Waits for posted messages, and raises an unseen failure. What had arrived can be read."""
        self._handle.close()

    def _hurry(self) -> None:
        self._handle.hurried = True
