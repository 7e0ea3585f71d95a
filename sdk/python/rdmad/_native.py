"""rdmad/rings.h through ctypes. C objects are freed only once Python has no reference to them."""

from __future__ import annotations

import ctypes
import os
import struct
import weakref
from ctypes import byref, c_char_p, c_int64, c_size_t, c_uint64, c_void_p
from typing import Any

from . import _process, errors

OP_SEND = 1
SIGNALLED = 1
ANNOUNCE, CLAIM = 1, 2
ANNOUNCEMENT, MAYBE_DELIVERED, STRANGER = 4, 8, 16
TIMED_OUT = -1
SPIN_NS = c_int64(200_000)
NO_WAIT = c_int64(0)
ONE = c_size_t(1)

# user_data, region, offset, peer, length, opcode, flags
SEND = struct.Struct("=QQQQI4xBB22x")
# user_data, region, offset, length, flags
RECEIVE = struct.Struct("=QQQIB3x")
# user_data, peer, length, opcode, status, flags
COMPLETION = struct.Struct("=QQ20xI19xBBxBx")
# Other views of a completion: gid, qpn, lid, service level; and detail, status, cause, flags.
SOURCE = struct.Struct("=16x16sI20xHB5x")
FAILURE = struct.Struct("=44xI12xBBBx")
OPCODE_OFFSET = 59

_ERRORS: dict[int, type[errors.Error]] = {
    -1: errors.TimedOutError,
    -3: errors.DaemonNotRunningError,
    -4: errors.PermissionDeniedError,
    -5: errors.VersionMismatchError,
    -6: errors.DaemonGoneError,
    -7: errors.ClosedError,
    -9: errors.RingFullError,
    -10: errors.DaemonGoneError,
    -11: errors.InvalidArgumentError,
    -12: errors.NotFoundError,
    -13: errors.ResourceExhaustedError,
}

# No argtypes, which double a call's cost: arguments are given as ctypes objects of the right width.
_PATH = os.path.join(os.path.dirname(__file__), "librdmad_c.so")
waiting = ctypes.CDLL(_PATH)  # Releases the GIL.
quick = ctypes.PyDLL(_PATH)  # Keeps it, since getting it back from a busy thread takes 5 ms.
quick.rdmad_last_error.restype = c_char_p
quick.rdmad_session_token.restype = c_char_p
waiting.rdmad_default_run_directory.restype = c_char_p


def error_of(status: int) -> errors.Error:
    _process.check_not_forked()
    return _ERRORS.get(status, errors.Error)(quick.rdmad_last_error().decode(errors="replace"))


def check(status: int) -> int:
    if status < 0:
        raise error_of(status)
    return status


def default_run_directory() -> str:
    return os.fsdecode(waiting.rdmad_default_run_directory())


def pointer_to(memory: bytearray) -> Any:
    return (ctypes.c_char * len(memory)).from_buffer(memory)


class Session:
    def __init__(self, run_dir: str) -> None:
        self.handle = c_void_p()
        weakref.finalize(self, quick.rdmad_session_free, self.handle).atexit = False
        check(waiting.rdmad_session_open(os.fsencode(run_dir), byref(self.handle)))
        self.token: str = quick.rdmad_session_token(self.handle).decode()

    def alive(self) -> bool:
        return bool(quick.rdmad_session_check(self.handle) == 0)

    def close(self) -> None:
        quick.rdmad_session_close(self.handle)

    def map(self, region: int) -> memoryview:
        """The mapping lasts as long as any view of it."""
        address, size = c_void_p(), c_size_t()
        check(waiting.rdmad_region_map(self.handle, c_uint64(region), byref(address), byref(size)))
        memory = (ctypes.c_char * size.value).from_address(address.value or 0)
        weakref.finalize(memory, waiting.rdmad_region_unmap, address, size).atexit = False
        return memoryview(memory).cast("B")


class Rings:
    def __init__(self, session: Session, queue_pair: int, completion_queue: int) -> None:
        self.handle = c_void_p()
        weakref.finalize(self, quick.rdmad_rings_free, self.handle).atexit = False
        check(waiting.rdmad_rings_open(session.handle, c_uint64(queue_pair),
                                       c_uint64(completion_queue), SPIN_NS, byref(self.handle)))
        self.descriptor = check(quick.rdmad_rings_descriptor(self.handle))
        self.send_depth: int = quick.rdmad_send_depth(self.handle)
        self.receive_depth: int = quick.rdmad_receive_depth(self.handle)

    def close(self) -> None:
        quick.rdmad_rings_close(self.handle)
