"""Every failure of this package is an Error, whose text names the cause and the remedy."""


class Error(Exception):
    """After a send, `maybe_delivered` is False only if the message certainly did not arrive."""

    maybe_delivered = False
    unread = 0  # So many messages were delivered to peers that closed and never read them.


class TimedOutError(Error, TimeoutError):
    """The call's time-out has passed."""


class ClosedError(Error):
    """The object, or its client, has been closed."""


class ForkedError(Error):
    """The object came through fork(), or the call needs gRPC and the parent had used it."""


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


class BadBufferError(InvalidArgumentError, TypeError):
    """The object holds no bytes that can be sent, or cannot be received into."""


class BadTokenError(InvalidArgumentError):
    """The token is damaged, or never was one."""


class OutOfRangeError(InvalidArgumentError):
    """A range reaches outside the grant or the buffer, or a number does not fit 64 bits."""


class StaleTokenError(Error):
    """The token is from an earlier start of that peer, or from another peer."""


class ExpiredError(Error):
    """The grant's lifetime is over."""


class RevokedError(Error):
    """The grant has been revoked."""


class AccessDeniedError(PermissionDeniedError):
    """The grant is only for reading, or only for writing."""


class CancelledError(Error):
    """The transfer's cancel() has ended it. Some of its bytes may have moved."""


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


class AbandonedError(Error):
    """Another thread or task has called abandon() for that peer."""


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
