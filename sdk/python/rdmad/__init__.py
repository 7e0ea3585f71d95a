"""Messages between named peers, through rdmad. rdmad.aio has the same for asyncio.

    with rdmad.connect() as client, client.open("shop/front") as endpoint:
        endpoint.send("cache", b"hello")
        message = endpoint.recv(timeout=1)
"""

from . import aio
from ._client import Client, Membership, Stub, Watch, connect
from ._endpoint import Endpoint
from ._groups import Event
from ._message import Message, Peer, Received
from .errors import (
    ClosedError, DaemonGoneError, DaemonNotRunningError, Error, FailedPreconditionError,
    ForkedError, InvalidArgumentError, NameTakenError, NotFoundError, PeerClosedError,
    PeerLostError, PeerRestartedError, PeerUnreachableError, PermissionDeniedError, RefusedError,
    ResourceExhaustedError, RingFullError, TimedOutError, TooLongError, UnavailableError,
    UnknownPeerError, VersionMismatchError,
)
from .v1.common_pb2 import Address
from .v1.directory_pb2 import Member

__all__ = [
    "Address", "Client", "ClosedError", "DaemonGoneError", "DaemonNotRunningError", "Endpoint",
    "Error", "Event", "FailedPreconditionError", "ForkedError", "InvalidArgumentError", "Member",
    "Membership", "Message", "NameTakenError", "NotFoundError", "Peer", "PeerClosedError",
    "PeerLostError", "PeerRestartedError", "PeerUnreachableError", "PermissionDeniedError",
    "Received", "RefusedError", "ResourceExhaustedError", "RingFullError", "Stub", "TimedOutError",
    "TooLongError", "UnavailableError", "UnknownPeerError", "VersionMismatchError", "Watch",
    "aio", "connect",
]
