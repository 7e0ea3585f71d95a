"""Messages between named peers, through rdmad. rdmad.aio has the same for asyncio."""

import typing

from . import _native, _process
from ._client import Client, Stub, connect  # noqa: F401
from ._endpoint import Endpoint  # noqa: F401
from ._groups import Event, Membership, Watch  # noqa: F401
from ._message import Message, Peer, Received  # noqa: F401
from ._one_sided import Grant, Transfer  # noqa: F401
from .errors import *  # noqa: F401, F403

__version__: str = _native.quick.rdmad_version().decode()
__all__ = ["Address", "Client", "Endpoint", "Event", "Grant", "Member", "Membership", "Message",
           "Peer", "Received", "Stub", "Transfer", "Watch", "aio", "connect"]

if typing.TYPE_CHECKING:
    from . import aio, v1  # noqa: F401
    from .v1.common_pb2 import Address
    from .v1.directory_pb2 import Member
else:
    __all__ += [name for name in dir() if name.endswith("Error")]

    def __getattr__(name: str) -> typing.Any:
        """These take longer to import than all the rest, and many programs need none."""
        if name in ("aio", "v1"):
            return _process.load(name)
        if home := {"Address": "v1.common_pb2", "Member": "v1.directory_pb2"}.get(name):
            return getattr(_process.load(home), name)
        raise AttributeError(f"module 'rdmad' has no attribute {name!r}")
