"""The C library's layouts, statuses and time-outs, for ctypes."""

import ctypes
import os
import time
from ctypes import c_char_p, c_int32, c_int64, c_size_t, c_uint32, c_uint64, c_void_p

from . import errors

TIMED_OUT, INTERRUPTED, RING_FULL = -1, -2, -9
DATAGRAMS, CONFIRM_RECEIVES, RETURN_FOR_SIGNALS, RECONNECT = 1, 2, 8, 16
WILL_RETRY = 1
READ, WRITE = 1, 2
TOKEN_BYTES = 40
NO_WAIT, FOREVER = c_int64(0), c_int64(-1)
_ERRORS: dict[int, type[errors.Error]] = {
    -1: errors.TimedOutError, -3: errors.DaemonNotRunningError, -4: errors.PermissionDeniedError,
    -5: errors.VersionMismatchError, -6: errors.DaemonGoneError, -7: errors.ClosedError,
    -8: errors.ForkedError, -9: errors.RingFullError, -10: errors.DaemonGoneError,
    -11: errors.InvalidArgumentError, -12: errors.NotFoundError, -13: errors.ResourceExhaustedError,
    -14: errors.NameTakenError, -15: errors.UnavailableError, -16: errors.FailedPreconditionError,
    -17: errors.TooLongError, -18: errors.UnknownPeerError, -19: errors.PeerClosedError,
    -20: errors.PeerRestartedError, -21: errors.PeerUnreachableError, -22: errors.RefusedError,
    -23: errors.RefusedError, -24: errors.AbandonedError, -26: errors.UnavailableError,
    -27: errors.BadTokenError, -28: errors.StaleTokenError, -29: errors.ExpiredError,
    -30: errors.RevokedError, -31: errors.OutOfRangeError, -32: errors.AccessDeniedError,
    -33: errors.CancelledError}

# No argtypes, which double a call's cost: arguments are given as ctypes objects of the right width.
_PATH = os.path.join(os.path.dirname(__file__), "librdmad_c.so")
waiting = ctypes.CDLL(_PATH)  # Releases the GIL.
quick = ctypes.PyDLL(_PATH)  # Keeps it, since getting it back from a busy thread takes 5 ms.
quick.rdmad_version.restype = quick.rdmad_last_error.restype = c_char_p
quick.rdmad_session_token.restype = waiting.rdmad_default_run_directory.restype = c_char_p
quick.rdmad_last_unread.restype = c_uint64

StartRelay = ctypes.CFUNCTYPE(None, c_void_p, c_void_p)
PackedAddress = c_uint64 * 6


class Peer(ctypes.Structure):
    _fields_ = [("name", c_char_p), ("address", PackedAddress)]


class Message(ctypes.Structure):
    _fields_ = [("data", c_void_p), ("size", c_size_t), ("peer_name", c_char_p), ("peer", Peer),
                ("token", c_uint64), ("tag", c_uint64), ("call", c_uint64),
                ("reserved", c_uint64 * 2)]


class Buffer(ctypes.Structure):
    _fields_ = [("data", c_void_p), ("size", c_size_t), ("owner", c_void_p)]


PeerPointer = ctypes.POINTER(Peer)


class TransferRequest(ctypes.Structure):
    _fields_ = [("peer", PeerPointer), ("token", c_char_p), ("token_size", c_size_t),
                ("memory", c_void_p), ("memory_size", c_size_t), ("ranges", c_char_p),
                ("range_count", c_size_t), ("notice", c_char_p), ("notice_size", c_size_t),
                ("notice_tag", c_uint64)]


class Info(ctypes.Structure):
    _fields_ = [("address", PackedAddress), ("posted", c_uint64), ("rest", c_uint64 * 14)]


class Options(ctypes.Structure):
    _fields_ = [
        ("size", c_uint32), ("flags", c_uint32), ("send_depth", c_uint32),
        ("receive_depth", c_uint32), ("max_message_size", c_uint64), ("open_timeout_ns", c_int64),
        ("linger_ns", c_int64), ("spin_ns", c_int64), ("device", c_char_p), ("blob", c_char_p),
        ("blob_size", c_size_t), ("session", c_void_p), ("on_refusal", c_void_p),
        ("start_relay", StartRelay), ("context", c_void_p), ("completion_vector", c_int64),
        ("qkey", c_int64), ("rest", c_uint64 * 5)]


class RelayItem(ctypes.Structure):
    _fields_ = [("kind", c_int32), ("status", c_int32), ("maybe_delivered", c_uint32),
                ("unread", c_uint32), ("version", c_uint64), ("number", c_uint64), ("peer", Peer),
                ("data", c_void_p), ("size", c_size_t)]


class Deadline:
    _end: float | None = None

    def __init__(self, timeout: float | None) -> None:
        if timeout != timeout:
            raise errors.InvalidArgumentError("the time-out is NaN; give seconds, or None")
        if timeout is not None and timeout <= 1e9:
            self._timeout, self._end = timeout, time.monotonic() + timeout

    def left(self) -> float | None:
        return None if self._end is None else max(self._end - time.monotonic(), 0)

    def nanoseconds(self) -> c_int64:
        """Only a time-out of 0 gives 0, for which the library has errors of its own."""
        left = self.left()
        return FOREVER if left is None else c_int64(int(left * 1e9) + (self._timeout > 0))


def text(value: str) -> bytes:
    """A NUL would end it early, and so make it another name."""
    return value.replace("\0", "\\0").encode(errors="backslashreplace")


def check(status: int) -> int:
    if status >= 0:
        return status
    error = _ERRORS.get(status, errors.Error)(quick.rdmad_last_error().decode())
    error.maybe_delivered = bool(quick.rdmad_last_maybe_delivered())
    error.unread = quick.rdmad_last_unread()
    try:
        raise error
    finally:
        del error  # A cycle through this frame would keep the caller's endpoint from being dropped.
