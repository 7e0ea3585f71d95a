"""The blocking client, and its stubs."""

from __future__ import annotations

from concurrent import futures
from typing import TYPE_CHECKING, Any, Callable, Iterable

from . import _process
from ._connection import Connection
from ._endpoint import Endpoint
from ._groups import Membership, Watch, list_members, waiting_for
from ._handle import Handle
from ._message import MAX_MESSAGE_BYTES
from ._native import Deadline
from ._target import Path, Target
from .errors import InvalidArgumentError, TimedOutError

if TYPE_CHECKING:
    from .v1 import endpoints_pb2
    from .v1.common_pb2 import Address, RouteOptions
    from .v1.directory_pb2 import Member


class Stub:
    """One gRPC service. Each method takes its request, or that one's fields, and `timeout`."""

    def __init__(self, connection: Connection, service: str) -> None:
        self._connection, self._service = connection, service

    def __dir__(self) -> list[str]:
        return list(_process.load("_link").methods(self._service))

    def __getattr__(self, name: str) -> Callable[..., Any]:
        if name.startswith("_") or name not in dir(self):
            raise AttributeError(f"the service has no method {name!r}; dir() lists those it has")
        return lambda request=None, /, **fields: self._call(name, request, fields)

    def _call(self, name: str, request: Any, fields: dict[str, Any]) -> Any:
        if (timeout := fields.get("timeout")) is not None:  # Connecting again counts against it.
            deadline, linking = Deadline(timeout), _process.start(self._connection.link)
            if not futures.wait([linking], timeout).done:
                raise TimedOutError(f"{self._connection.target} did not answer in time")
            fields["timeout"] = deadline.left()
        return self._connection.link().call(self._service, name, request, **fields)


class Client(_process.Closable):
    """A session with a daemon, for any number of threads. After a restart it connects again."""

    def __init__(self, connection: Connection) -> None:
        self._connection = connection
        self.remote = bool(connection.target.server)  # Messages go through gRPC.
        self.admin, self.directory, self.endpoints, self.resources, self.work = (
            Stub(connection, name)
            for name in ("Admin", "Directory", "Endpoints", "Resources", "Work"))

    def open(self, path: str = "", *, datagrams: bool = False, device: str = "", blob: bytes = b"",
             send_depth: int = 256, receive_depth: int = 256,
             max_message_size: int = MAX_MESSAGE_BYTES, qkey: int | None = None,
             linger: float = 15.0, confirm_receives: bool = False,
             reconnect: bool = False) -> Endpoint:
        """The path GROUP/NAME joins the group; GROUP reaches its members, and does not join."""
        return _process.start(lambda: Endpoint(Handle(
            self._connection, path, datagrams=datagrams, device=device, blob=bytes(blob),
            send_depth=send_depth, receive_depth=receive_depth, max_message_size=max_message_size,
            qkey=qkey, linger=linger, confirm_receives=confirm_receives,
            reconnect=reconnect))).result()

    def members(self, group: str) -> list[Member]:
        """In name order."""
        return list_members(self._connection, group)

    def wait(self, group: str, members: int | None = None, *, names: Iterable[str] = (),
             timeout: float | None = None) -> list[Member]:
        """Waits until the group has at least so many members, and those names. Returns them all."""
        with waiting_for(self._connection, group, members, names, timeout) as (found, left):
            return found.result(left)

    def watch(self, group: str) -> Watch:
        return Watch(self._connection, group)

    def join(self, path: str, address: Address, *, blob: bytes = b"",
             ports: Iterable[Member.Port] = ()) -> Membership:
        """Direct mode: publishes the address of a queue pair of your own as "GROUP/NAME"."""
        group, _, name = path.partition("/")
        if not name:
            raise InvalidArgumentError(f'{path!r} names no member; write "GROUP/NAME"')
        return Membership(self._connection, group, _process.load("v1").directory_pb2.Member(
            name=name, address=address, blob=bytes(blob), ports=ports))

    def select_path(self, peer: Member | Address | None = None, *, device: str = "",
                    options: RouteOptions | None = None) -> endpoints_pb2.Path:
        """Direct mode: the port and GID to use, and with a peer, the route to it."""
        path: endpoints_pb2.Path = self.endpoints.SelectPath(
            device=device, options=options, **{"member" if hasattr(peer, "name") else "peer": peer})
        return path

    def close(self) -> None:
        """Closes its endpoints, watches and memberships too."""
        self._connection.close()

    def _hurry(self) -> None:
        self._connection.hurried = True


def connect(run_dir: Path | None = None, *, server: str | None = None,
            tls_dir: Path | None = None) -> Client:
    """With no arguments, finds the daemon as rdmactl does. `server` is "HOST:PORT"."""
    return Client(Connection(Target(run_dir, server, tls_dir)))
