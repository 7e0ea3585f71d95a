"""Messages between named peers, through rdmad. rdmad.aio has the same for asyncio.

    with rdmad.connect() as client, client.open("shop/front") as endpoint:
        endpoint.send("cache", b"hello")
        message = endpoint.recv(timeout=1)
"""

import importlib
import typing

from . import _native
from ._client import Client, Stub, connect  # noqa: F401
from ._endpoint import Endpoint  # noqa: F401
from ._groups import Event, Membership, Watch  # noqa: F401
from ._message import Message, Peer, Received  # noqa: F401
from .errors import *  # noqa: F401, F403

__version__: str = _native.quick.rdmad_version().decode()
__all__ = ["Address", "Client", "Endpoint", "Event", "Member", "Membership", "Message", "Peer",
           "Received", "Stub", "Watch", "aio", "connect"]

if typing.TYPE_CHECKING:
    from . import aio
    from .v1.common_pb2 import Address
    from .v1.directory_pb2 import Member
else:
    __all__ += [name for name in dir() if name.endswith("Error")]

    def __getattr__(name: str) -> typing.Any:
        """These take longer to import than all the rest, and many programs need none."""
        if name == "aio":
            return importlib.import_module(".aio", __name__)
        if home := {"Address": ".v1.common_pb2", "Member": ".v1.directory_pb2"}.get(name):
            return getattr(importlib.import_module(home, __name__), name)
        raise AttributeError(f"module 'rdmad' has no attribute {name!r}")
