"""Peers, messages, and the checks of what callers pass."""

from __future__ import annotations

import re
from typing import Any, NamedTuple

from .errors import InvalidArgumentError, TooLongError
from .v1.common_pb2 import Address

MAX_MESSAGE_BYTES = 1 << 30
_NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9._:@-]{0,127}")


class Peer(str):
    """A sender. As a string it is its name, or its address if it has none.

    A message to it goes only to the incarnation at `address`. One to its `name` goes to whoever has
    that name.
    """

    name: str
    address: Address
    _key: str | bytes

    def __new__(cls, name: str = "", address: Address | None = None) -> Peer:
        at = Address() if address is None else address
        peer = super().__new__(cls, name or f"[{at.gid}]:{at.qpn}#{at.incarnation:x}")
        peer.name = name
        peer.address = at
        peer._key = name if address is None else address.SerializeToString()
        return peer

    def __reduce__(self) -> tuple[Any, ...]:
        return Peer, (self.name, None if isinstance(self._key, str) else self.address)


class Message(NamedTuple):
    data: bytes
    peer: Peer


class Received(NamedTuple):
    """What recv_into wrote: the first `size` bytes of the buffer."""

    size: int
    peer: Peer


def check_name(what: str, name: str) -> str:
    if not isinstance(name, str):
        raise TypeError(f"a {what} is a str, not {type(name).__name__}")
    if not _NAME.fullmatch(name):
        raise InvalidArgumentError(
            f"{what} {name[:200]!r} is not valid; use 1 to 128 ASCII letters, digits and "
            ". _ - : @, starting with a letter or digit")
    return name


def split_path(path: str) -> tuple[str, str]:
    group, slash, name = path.partition("/")
    return check_name("group name", group), check_name("member name", name) if slash else ""


def too_long(size: int) -> TooLongError:
    return TooLongError(f"a message of {size} bytes is above the limit of {MAX_MESSAGE_BYTES} "
                        "bytes; send it in smaller pieces")


def _view(data: Any) -> memoryview:
    if isinstance(data, str):
        raise TypeError("a message is bytes, not str; encode it first, as with text.encode()")
    try:
        view = memoryview(data)
    except ValueError:  # NumPy exports no buffer of dates or durations.
        view = memoryview(data.view(f"V{data.itemsize}"))
    if "O" in view.format and "O" in re.sub(":[^:]*:", "", view.format):
        raise TypeError("an array of Python objects holds only pointers; serialize it first")
    return view


def readable_bytes(data: Any) -> bytes | memoryview:
    """The elements in C order, copied only if they are not laid out so."""
    view = _view(data)
    if view.nbytes > MAX_MESSAGE_BYTES:
        raise too_long(view.nbytes)
    return view.cast("B") if view.c_contiguous and view.nbytes else view.tobytes()


def writable_bytes(buffer: Any) -> memoryview:
    view = _view(buffer)
    if view.readonly or not view.c_contiguous:
        raise TypeError("recv_into needs a writable buffer in C order, such as a bytearray")
    return view.cast("B") if view.nbytes else memoryview(bytearray())
