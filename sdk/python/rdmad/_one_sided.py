"""Grants, and the reads and writes that use them."""

from __future__ import annotations

import math
import weakref
from ctypes import byref, c_int64, c_uint32, c_uint64, create_string_buffer
from typing import TYPE_CHECKING, Any, Self

from . import _native
from ._handle import Handle
from ._message import buffer_arguments, memory_arguments, peer_argument, tag_argument
from ._native import FOREVER, INTERRUPTED, NO_WAIT, TIMED_OUT, Deadline, check
from ._ranges import pack_ranges
from .errors import BadTokenError, InvalidArgumentError

if TYPE_CHECKING:
    from ._endpoint import Endpoint

_LONGEST_SECONDS = 1e9  # The library refuses it, and in nanoseconds it still fits 63 bits.


def _lifetime_argument(seconds: float | None) -> c_int64:
    """The library refuses 0, but would take a negative number for no limit."""
    if seconds is None:
        return FOREVER
    return c_int64(math.ceil(min(seconds, _LONGEST_SECONDS) * 1e9) if seconds > 0 else 0)


def _token_argument(token: Any) -> bytes:
    try:
        return token if type(token) is bytes else memoryview(token).tobytes()
    except TypeError:
        raise BadTokenError(f"a token is bytes, not {type(token).__name__}; give the "
                            "`grant.token` that the peer has sent") from None


class Grant:
    """Lets peers that have `token` use some memory. Dropping it does not revoke it."""

    def __init__(self, endpoint: Endpoint, buffer: Any, read: bool, write: bool, peer: str | None,
                 lifetime: float | None, deadline: Deadline) -> None:
        self._endpoint = endpoint  # A dropped endpoint would close.
        token = create_string_buffer(_native.TOKEN_BYTES)
        access = c_uint32(_native.READ * bool(read) | _native.WRITE * bool(write))
        endpoint._handle.wait(
            deadline, "rdmad_share", *memory_arguments(buffer, bool(write)), access,
            None if peer is None else peer_argument(peer), _lifetime_argument(lifetime), token)
        self._token = token.raw

    @property
    def token(self) -> bytes:
        return self._token

    def revoke(self, timeout: float | None = None) -> None:
        """Once it has returned, no peer reads or writes a byte through this grant."""
        self._endpoint._handle.wait(Deadline(timeout), "rdmad_revoke", self._token)

    def close(self) -> None:
        self.revoke()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.revoke()


class _Progress:
    """The part of a transfer that outlives its handle."""

    def __init__(self, handle: Handle, memory: Any) -> None:
        self.handle, self.number = handle, c_uint64()
        self.memory = memory  # The library may use it until the transfer has ended.
        self.reported = False

    def drop(self) -> None:
        handle = self.handle
        if self.reported:
            handle.library.rdmad_transfer_await(handle.pointer, self.number, NO_WAIT)
        elif self.number:
            handle.library.rdmad_transfer_forget(handle.pointer, self.number)
            handle.orphans.add(self.number.value, self.memory)


class Transfer:
    """A read or write, for any number of threads. Dropped, it goes on: flush() has its outcome."""

    def __init__(self, endpoint: Endpoint, function: str, peer: str, token: Any, buffer: Any,
                 ranges: Any, notify: Any, tag: int) -> None:
        self._endpoint, handle = endpoint, endpoint._handle  # A dropped endpoint would close.
        memory, size = memory_arguments(buffer, function == "rdmad_read")
        token, target = _token_argument(token), peer_argument(peer)
        request = _native.TransferRequest(_native.PeerPointer(target._obj), token, len(token),
                                          memory.value, size, *pack_ranges(ranges))
        if notify is not None:
            notice, request.notice_size = buffer_arguments(notify)
            request.notice = notice if type(notice) is bytes else notice.value or b""
            request.notice_tag = tag_argument(tag)
        elif tag:
            raise InvalidArgumentError("the tag is that of a notice; give `notify` too")
        # Before the start, so that no exception can leave a transfer without its memory.
        progress = self._progress = _Progress(handle, memory)
        weakref.finalize(self, progress.drop).atexit = False
        check(getattr(handle.library, function)(
            handle.pointer, byref(request), byref(progress.number)))

    def done(self) -> bool:
        """Whether it has ended, well or not. wait() then returns or raises at once."""
        progress, handle = self._progress, self._progress.handle
        if handle.library.rdmad_transfer_peek(handle.pointer, progress.number,
                                              NO_WAIT) == TIMED_OUT:
            return False
        progress.memory = None
        return True

    def wait(self, timeout: float | None = None) -> None:
        """Returns once the data, and then the notice, have arrived. A time-out does not stop it."""
        progress, deadline, status = self._progress, Deadline(timeout), INTERRUPTED
        while status == INTERRUPTED:
            status = _native.waiting.rdmad_transfer_peek(
                progress.handle.pointer, progress.number, deadline.nanoseconds())
        if status != TIMED_OUT:
            progress.memory, progress.reported = None, True
        check(status)

    def cancel(self) -> None:
        """It does not wait. wait() soon raises CancelledError, unless it had ended already."""
        handle = self._progress.handle
        check(handle.library.rdmad_transfer_cancel(handle.pointer, self._progress.number))
