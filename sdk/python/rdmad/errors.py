"""Every failure of this package is an Error, whose text names the cause and the remedy."""

from __future__ import annotations


class Error(Exception):
    """After a send, `maybe_delivered` is False only if the message certainly did not arrive."""

    maybe_delivered = False


class TimedOutError(Error, TimeoutError):
    """The call's time-out has passed."""


class ClosedError(Error):
    """The object, or its client, has been closed."""


class ForkedError(Error):
    """This process was forked from one that had connected."""


class VersionMismatchError(Error):
    """The daemon has another ring version than this package."""


class RingFullError(Error, BlockingIOError):
    """A post with a time-out of 0 found no room."""


class PermissionDeniedError(Error, PermissionError):
    """A socket, a certificate or a group's rules forbid it."""


class InvalidArgumentError(Error, ValueError):
    """The call can never succeed as it is."""


class TooLongError(InvalidArgumentError):
    """The message is above 1 GiB, the datagram above the MTU, or the buffer too small."""


class NotFoundError(Error, LookupError):
    """There is no such object."""


class UnknownPeerError(NotFoundError):
    """The group has no member of that name."""


class NameTakenError(Error):
    """Another member or object has that name."""


class FailedPreconditionError(Error):
    """The call does not fit the state of things, or this kind of client."""


class ResourceExhaustedError(Error):
    """The daemon or this process has reached a limit."""


class RefusedError(Error):
    """The receiver would not take a message of that size. Other messages are not affected."""


class UnavailableError(Error, ConnectionError):
    """Something is away, such as the directory. The same call may succeed later."""


class DaemonGoneError(UnavailableError):
    """The daemon has stopped, or has deleted the endpoint. Call reopen()."""


class DaemonNotRunningError(DaemonGoneError):
    """No daemon answers there."""


class PeerLostError(Error, ConnectionError):
    """The next send by name looks the peer up again."""


class PeerClosedError(PeerLostError):
    """The peer has closed its endpoint, or has died."""


class PeerRestartedError(PeerLostError):
    """Another endpoint has the peer's name now."""


class PeerUnreachableError(PeerLostError):
    """There is no route to the peer, or its daemon does not answer."""


_BY_GRPC_CODE: dict[int, type[Error]] = {
    3: InvalidArgumentError,
    4: TimedOutError,
    5: NotFoundError,
    6: NameTakenError,
    7: PermissionDeniedError,
    8: ResourceExhaustedError,
    9: FailedPreconditionError,
    11: InvalidArgumentError,
    14: UnavailableError,
    16: PermissionDeniedError,
}


def from_status(code: int, message: str) -> Error:
    """The error for a gRPC status code, such as that of one item of a batch."""
    return _BY_GRPC_CODE.get(code, Error)(message)


def _again(error: Error) -> Error:
    """A copy to raise, since an exception that is kept would keep its callers' frames."""
    copy = type(error)(str(error))
    copy.maybe_delivered = error.maybe_delivered
    return copy


def _of_send(cause: Error, maybe_delivered: bool) -> Error:
    fate = "unknown whether it was delivered" if maybe_delivered else "not delivered"
    error = type(cause)(f"{cause} ({fate})")
    error.maybe_delivered = maybe_delivered
    return error
