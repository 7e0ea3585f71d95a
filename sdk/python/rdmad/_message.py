"""Peers, messages, and what callers pass as the C library takes it."""

from __future__ import annotations

import ctypes
import functools
import operator
import re
import socket
import struct
from typing import TYPE_CHECKING, Any, NamedTuple

from . import _native, _process
from .errors import BadBufferError, InvalidArgumentError, OutOfRangeError, TooLongError

if TYPE_CHECKING:
    from .v1.common_pb2 import Address

MAX_MESSAGE_BYTES = 1 << 30
_ADDRESS = struct.Struct("=16sQIIIHHBB6x")
_FIELDS = "incarnation", "qpn", "qkey", "mtu", "lid", "pkey", "sl", "protocol"
_NO_TAG = ctypes.c_uint64(0)
_DEFAULT_QKEY, _NOWHERE = 0x11111111, bytes(_ADDRESS.size)


def pack_address(address: Address) -> Any:
    gid = address.gid if ":" in address.gid else f"::ffff:{address.gid}" if address.gid else "::"
    fields = [getattr(address, name) for name in _FIELDS]
    fields[_FIELDS.index("qkey")] = address.qkey if address.HasField("qkey") else _DEFAULT_QKEY
    try:
        packed = _ADDRESS.pack(socket.inet_pton(socket.AF_INET6, gid), *fields)
    except (OSError, ValueError, struct.error) as error:
        raise InvalidArgumentError(f"the address with GID {address.gid[:200]!r} is not valid: "
                                   f"{error}; give the one that its owner got") from None
    return _native.PackedAddress.from_buffer_copy(packed)


def unpack_address(packed: Any) -> Address:
    make: type[Address] = _process.load("v1").common_pb2.Address
    gid, *fields = _ADDRESS.unpack(packed)
    named = dict(zip(_FIELDS, fields), gid=socket.inet_ntop(socket.AF_INET6, gid))
    return make(**named) if any(packed) else make()


class Peer(str):
    """A sender. As a string it is its name, or its address if it has none.

    A message to it goes only to the incarnation at `address`. One to its `name` goes to whoever has
    that name.
    """

    name: str
    _native: _native.Peer

    def __new__(cls, name: str = "", address: Address | None = None) -> Peer:
        return cls._of(_native.text(name), _NOWHERE if address is None else pack_address(address))

    @classmethod
    def _of(cls, name: bytes, address: Any = _NOWHERE) -> Peer:
        gid, incarnation, qpn, *_ = _ADDRESS.unpack(address)
        where = f"[{socket.inet_ntop(socket.AF_INET6, gid)}]:{qpn}#{incarnation:x}"
        peer = str.__new__(cls, name.decode() or where)
        peer.name = name.decode()
        peer._native = _native.Peer(name, _native.PackedAddress.from_buffer_copy(address))
        return peer

    @property
    def address(self) -> Address:
        return unpack_address(self._native.address)

    def __reduce__(self) -> tuple[Any, ...]:
        return Peer, (self.name, self.address if any(self._native.address) else None)


class _Message(NamedTuple):
    data: bytes
    peer: Peer


class _Received(NamedTuple):
    size: int  # recv_into has written so many bytes, from the buffer's start.
    peer: Peer


class Message(_Message):
    """It unpacks and compares as (data, peer)."""

    tag = 0
    call = 0  # It is 0 unless the sender waits for reply().


class Received(_Received):
    """It unpacks and compares as (size, peer). The rest is as in a Message."""

    tag = 0
    call = 0


peer_of = functools.lru_cache(1024)(Peer._of)  # A new one costs more than a small message does.


def peer_argument(peer: str) -> Any:
    if not isinstance(peer, str):
        raise TypeError(f"a peer name is a str, not {type(peer).__name__}")
    return ctypes.byref((peer if type(peer) is Peer else peer_of(_native.text(peer)))._native)


def tag_argument(tag: int) -> ctypes.c_uint64:
    if type(tag) is int and not tag:
        return _NO_TAG
    if not 0 <= (number := operator.index(tag)) < 1 << 64:  # ctypes would cut it short.
        raise OutOfRangeError("the tag is negative or too large; give 0 to 2**64 - 1")
    return ctypes.c_uint64(number)


def match_arguments(peer: str | None, tag: int | None) -> tuple[Any, Any]:
    """For rdmad_recv_matching."""
    return (None if peer is None else peer_argument(peer),
            None if tag is None else ctypes.byref(tag_argument(tag)))


def reply_arguments(message: Message | Received, data: Any) -> tuple[Any, ...]:
    if not isinstance(message, (Message, Received)):
        raise TypeError(f"reply takes what recv has returned, not {type(message).__name__}")
    return peer_argument(message.peer), ctypes.c_uint64(message.call), *buffer_arguments(data)


def buffer_arguments(data: Any, writable: bool = False) -> tuple[Any, ctypes.c_size_t]:
    """A pointer to the elements in C order, copied only if they are not laid out so; their size."""
    if type(data) is bytes and not writable:
        return data, ctypes.c_size_t(len(data))
    view = _view_of(data)
    if writable and (view.readonly or not view.c_contiguous):
        raise BadBufferError(f"the buffer is {'read-only' if view.readonly else 'strided'}; "
                             "recv_into needs a writable one in C order, such as a bytearray")
    if not view.c_contiguous:
        if view.nbytes > MAX_MESSAGE_BYTES:
            raise TooLongError(f"a message of {view.nbytes} bytes is above the limit of "
                               f"{MAX_MESSAGE_BYTES} bytes; send it in smaller pieces")
        return buffer_arguments(view.tobytes())
    return _place_of(view)


def memory_arguments(buffer: Any, writable: bool) -> tuple[Any, ctypes.c_size_t]:
    """The same for a grant or a transfer, whose offsets would mean nothing in a copy."""
    view = _view_of(buffer)
    if not view.c_contiguous:
        raise BadBufferError("the buffer is strided; give memory that is contiguous in C order, "
                             "and choose its parts with ranges")
    if writable and view.readonly:
        raise BadBufferError("the buffer is read-only, and would be written to; give a writable "
                             "one, such as that of allocate()")
    return _place_of(view)


def _view_of(data: Any) -> memoryview:
    if isinstance(data, str):
        raise BadBufferError("a message is bytes, not str; encode it first, as with text.encode()")
    try:
        view = memoryview(data)
    except ValueError:  # NumPy exports no buffer of dates or durations.
        if isinstance(data, memoryview):
            raise BadBufferError("the memoryview has been released; give a live one") from None
        view = memoryview(data.view(f"V{data.itemsize}"))
    if "O" in view.format and "O" in re.sub(":[^:]*:", "", view.format):
        raise BadBufferError("an array of Python objects holds only pointers; serialize it first")
    return view


def _place_of(view: memoryview) -> tuple[Any, ctypes.c_size_t]:
    exported = (ctypes.c_void_p * 10)()  # A Py_buffer. from_buffer refuses read-only memory.
    ctypes.pythonapi.PyObject_GetBuffer(ctypes.py_object(view), exported, 0)
    pointer: Any = ctypes.c_void_p(exported[0])
    ctypes.pythonapi.PyBuffer_Release(exported)
    pointer.view = view  # It keeps the memory in place.
    return pointer, ctypes.c_size_t(view.nbytes)
