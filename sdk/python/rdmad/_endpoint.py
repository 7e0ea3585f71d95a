"""The blocking endpoint, and what the one for asyncio shares with it."""

from __future__ import annotations

import operator
import weakref
from ctypes import byref, c_char, c_int, c_uint64, string_at
from typing import TYPE_CHECKING, Any

from . import _native, errors
from ._handle import Handle
from ._message import (Message, Received, buffer_arguments, match_arguments, peer_argument, peer_of,
                       reply_arguments, tag_argument, unpack_address)
from ._native import WILL_RETRY, Deadline, check
from ._one_sided import Grant, Transfer
from ._process import Source

if TYPE_CHECKING:
    from .v1.common_pb2 import Address

NO_TAG = 0  # Any other object, even if it is equal, takes the path that checks it.
ANY_MESSAGE: tuple[Any, Any] = None, None
_new_tuple = tuple.__new__  # Twice as fast as the constructor of a named tuple.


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

    def _submit(self, peer: str, tag: int, data: Any, ticket: Any, deadline: Deadline) -> None:
        submit: tuple[Any, ...]
        if tag is NO_TAG:  # Each argument costs time.
            submit = "rdmad_submit", peer_argument(peer), *buffer_arguments(data), ticket
        else:
            submit = ("rdmad_submit_tagged", peer_argument(peer), tag_argument(tag),
                      *buffer_arguments(data), ticket)
        if not self._handle.attempt(*submit, WILL_RETRY):
            self._handle.wait(deadline, *submit, 0)

    def send(self, peer: str, data: Any, timeout: float | None = None, *, tag: int = 0) -> None:
        """Sends a buffer to a name or to `message.peer`, and waits until it has arrived."""
        ticket, deadline = c_uint64(), Deadline(timeout)
        try:
            self._submit(peer, tag, data, byref(ticket), deadline)
            self._handle.wait(deadline, "rdmad_await", ticket)
        except BaseException:
            self._handle.library.rdmad_forget(self._handle.pointer, ticket)  # It is flush's now.
            raise

    def post(self, peer: str, data: Any, timeout: float | None = None, *, tag: int = 0) -> None:
        """Copies the data and starts to send it. It waits only for room; flush() has the outcome.

        An error means that this message was not sent. With timeout=0, no room is a RingFullError.
        """
        self._submit(peer, tag, data, None, Deadline(timeout))

    def allocate(self, size: int, timeout: float | None = 30) -> memoryview:
        """Memory that needs no copy. Leave a message's bytes alone until it has its outcome."""
        wanted = c_uint64(max(0, min(operator.index(size), 1 << 63)))
        return self._get_buffer("rdmad_allocate", wanted, Deadline(timeout))

    def adopt(self, fd: int, timeout: float | None = 30) -> memoryview:
        """As allocate, with all of a memfd that has F_SEAL_SHRINK. The descriptor stays yours."""
        descriptor = c_int(fd if 0 <= operator.index(fd) < 1 << 31 else -1)
        return self._get_buffer("rdmad_adopt", descriptor, Deadline(timeout))

    def _get_buffer(self, function: str, argument: Any, deadline: Deadline) -> memoryview:
        buffer = _native.Buffer()
        self._handle.wait(deadline, function, argument, byref(buffer))
        memory = (c_char * buffer.size).from_address(buffer.data)
        weakref.finalize(memory, _native.quick.rdmad_buffer_free, byref(buffer)).atexit = False
        return memoryview(memory).cast("B")

    def share(self, buffer: Any, *, read: bool = False, write: bool = False,
              peer: str | None = None, lifetime: float | None = None,
              timeout: float | None = 30) -> Grant:
        """Lets peers, or one, use a buffer from allocate or adopt, or any contiguous part of it."""
        return Grant(self, buffer, read, write, peer, lifetime, Deadline(timeout))

    def write(self, peer: str, token: Any, buffer: Any, ranges: Any, *, notify: Any = None,
              tag: int = 0) -> Transfer:
        """Starts to copy from `buffer` into a peer's grant, and never waits.

        Each range is (local offset, remote offset, length), in bytes. After the data, the peer gets
        `notify` as a message with `tag`.
        """
        return Transfer(self, "rdmad_write", peer, token, buffer, ranges, notify, tag)

    def read(self, peer: str, token: Any, buffer: Any, ranges: Any, *, notify: Any = None,
             tag: int = 0) -> Transfer:
        """As write, from the grant into `buffer`."""
        return Transfer(self, "rdmad_read", peer, token, buffer, ranges, notify, tag)

    def flush(self, timeout: float | None = None) -> None:
        """Waits for messages and transfers, and raises the first failure not yet reported."""
        posted = c_uint64(self._handle.info().posted)
        self._handle.wait(Deadline(timeout), "rdmad_flush_first", posted)
        self._handle.orphans.sweep()

    def recv(self, timeout: float | None = None, *, peer: str | None = None,
             tag: int | None = None) -> Message:
        """The oldest message, or the oldest of that peer and tag. The others keep their order."""
        match = ANY_MESSAGE if peer is None and tag is None else match_arguments(peer, tag)
        # No cast(), which would let signals in.
        return self._receive(match, None, Deadline(timeout))  # type: ignore

    _take = recv

    def recv_into(self, buffer: Any, timeout: float | None = None, *, peer: str | None = None,
                  tag: int | None = None) -> Received:
        """Puts the next message into `buffer`. One that does not fit stays: TooLongError."""
        match = ANY_MESSAGE if peer is None and tag is None else match_arguments(peer, tag)
        into = buffer_arguments(buffer, True)
        return self._receive(match, into, Deadline(timeout))  # type: ignore

    def _receive(self, match: tuple[Any, Any], into: tuple[Any, ...] | None,
                 deadline: Deadline | None) -> Any:
        """With no deadline it gives None in place of waiting."""
        handle, message = self._handle, _native.Message()
        place = byref(message)
        receive: tuple[Any, ...]
        if match is ANY_MESSAGE:  # Each argument costs time.
            receive = ("rdmad_recv_into", *into, place) if into else ("rdmad_recv", place)
        else:
            receive = (("rdmad_recv_matching_into", *match, *into, place) if into else
                       ("rdmad_recv_matching", *match, place))
        try:
            if not handle.attempt(*receive):
                if deadline is None:
                    return None
                handle.wait(deadline, *receive)
            peer = peer_of(message.peer_name, bytes(message.peer.address))
            result: Any = (_new_tuple(Received, (message.size, peer)) if into else
                           _new_tuple(Message, (string_at(message.data, message.size), peer)))
            if message.tag or message.call:
                result.tag, result.call = message.tag, message.call
            # Python runs signal handlers after a call, but not after unpacking. So no exception
            # comes between the release and the return, where it would lose the message.
            _, = map(handle.library.rdmad_message_release, (handle.pointer,), (place,))
            return result
        except BaseException:
            if message.token:
                handle.library.rdmad_message_put_back(handle.pointer, place)
            raise

    def call(self, peer: str, data: Any, timeout: float | None = None) -> bytes:
        """Sends a request, and returns the peer's reply. One that comes too late is dropped."""
        handle, number, deadline = self._handle, c_uint64(), Deadline(timeout)
        start = "rdmad_call_start", peer_argument(peer), *buffer_arguments(data), byref(number)
        try:
            if not handle.attempt(*start):
                handle.wait(deadline, *start)
            return self._take_answer(number, deadline)[0]
        except BaseException:
            handle.library.rdmad_call_forget(handle.pointer, number)
            raise

    def _take_answer(self, number: c_uint64, deadline: Deadline | None) -> tuple[bytes, ...]:
        """With no deadline the tuple is empty in place of waiting."""
        handle, answer = self._handle, _native.Message()
        try:
            if deadline is not None:
                handle.wait(deadline, "rdmad_call_await", number, byref(answer))
            elif not handle.attempt("rdmad_call_await", number, byref(answer)):
                return ()
            return string_at(answer.data, answer.size),
        finally:
            if answer.token:
                handle.library.rdmad_message_release(handle.pointer, byref(answer))

    def reply(self, message: Message | Received, data: Any, timeout: float | None = None) -> None:
        """Answers a call. It waits only for room, and a caller that has gone is no error."""
        reply, deadline = reply_arguments(message, data), Deadline(timeout)
        if not self._handle.attempt("rdmad_reply", *reply):
            self._handle.wait(deadline, "rdmad_reply", *reply)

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
