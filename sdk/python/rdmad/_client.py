"""The blocking client, with its watches, memberships and stubs."""

from __future__ import annotations

from types import TracebackType
from typing import Any, Callable, Iterable

from . import _process
from ._core import Core
from ._endpoint import Endpoint
from ._groups import Event, GroupWait, Keeper, MembershipBase, Watcher, list_members
from ._link import Connection, methods
from ._message import MAX_MESSAGE_BYTES, split_path
from ._monitor import Deadline, wait
from ._target import Path, Target
from .errors import ClosedError, InvalidArgumentError
from .v1 import endpoints_pb2
from .v1.common_pb2 import Address, RouteOptions
from .v1.directory_pb2 import Member


class Stub:
    """One gRPC service. Each method takes its request, or that one's fields, and `timeout`."""

    def __init__(self, connection: Connection, service: str) -> None:
        self._connection = connection
        self._service = service

    def __dir__(self) -> list[str]:
        return list(methods(self._service))

    def __getattr__(self, name: str) -> Callable[..., Any]:
        if name.startswith("_") or name not in methods(self._service):
            raise AttributeError(f"the service has no method {name!r}; dir() lists those it has")

        def call(request: Any = None, /, **fields: Any) -> Any:
            link = self._connection.link()
            if methods(self._service)[name].kind == "unary_unary":
                return link.call(self._service, name, request, **fields)
            return link.stream(self._service, name, request, **fields)

        return call


class Watch:
    """An iterator of Events: first one for each member that is there, and then the changes."""

    def __init__(self, watcher: Watcher) -> None:
        self._watcher = watcher
        _process.close_when_dropped(self, watcher.close)

    def next(self, timeout: float | None = None) -> Event:
        event = wait(self._watcher, self._watcher.take, Deadline(timeout))
        if event is None:
            raise self._watcher.timed_out_error(timeout)
        return event

    def close(self) -> None:
        self._watcher.close()

    def __iter__(self) -> Watch:
        return self

    def __next__(self) -> Event:
        try:
            return self.next()
        except ClosedError:
            raise StopIteration from None

    def __enter__(self) -> Watch:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()


class Membership(MembershipBase):
    """Lasts until it or its client is closed, and returns by itself after the daemon restarts."""

    def close(self) -> None:
        self._keeper.close()

    def __enter__(self) -> Membership:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()


class Client:
    """A session with a daemon, for any number of threads. After a restart it connects again."""

    def __init__(self, connection: Connection) -> None:
        self._connection = connection
        self.admin = Stub(connection, "Admin")
        self.directory = Stub(connection, "Directory")
        self.endpoints = Stub(connection, "Endpoints")
        self.resources = Stub(connection, "Resources")

    @property
    def remote(self) -> bool:
        """Whether messages go through gRPC, and not shared memory."""
        return bool(self._connection.target.server)

    def open(self, path: str = "", *, datagrams: bool = False, device: str = "", blob: bytes = b"",
             send_depth: int = 256, receive_depth: int = 256,
             max_message_size: int = MAX_MESSAGE_BYTES, qkey: int | None = None,
             linger: float = 15.0) -> Endpoint:
        """The path GROUP/NAME joins the group; GROUP reaches its members, and does not join."""
        return Endpoint(Core(
            self._connection, path, datagrams=datagrams, device=device, blob=blob,
            send_depth=send_depth, receive_depth=receive_depth, max_message_size=max_message_size,
            qkey=qkey, linger=linger))

    def members(self, group: str) -> list[Member]:
        """In name order."""
        return list_members(self._connection, group)

    def wait(self, group: str, members: int | None = None, *, names: Iterable[str] = (),
             timeout: float | None = None) -> list[Member]:
        """Waits until the group has at least so many members, and those names. Returns them all."""
        deadline = Deadline(timeout)
        waiting = GroupWait(self._connection.link(), group, members, names, timeout)
        try:
            if wait(waiting, waiting.met, deadline) is None:
                raise waiting.timed_out_error()
        finally:
            waiting.cancel()
        return self.members(group)

    def watch(self, group: str) -> Watch:
        return Watch(Watcher(self._connection, group))

    def join(self, path: str, address: Address, *, blob: bytes = b"",
             ports: Iterable[Member.Port] = ()) -> Membership:
        """Direct mode: publishes the address of a queue pair of your own as "GROUP/NAME"."""
        group, name = split_path(path)
        if not name:
            raise InvalidArgumentError(f'{path!r} names no member; write "GROUP/NAME"')
        member = Member(name=name, address=address, blob=bytes(blob), ports=ports)
        return Membership(Keeper(self._connection, group, member))

    def select_path(self, peer: Member | Address | None = None, *, device: str = "",
                    options: RouteOptions | None = None) -> endpoints_pb2.Path:
        """Direct mode: the port and GID to use, and with a peer, the route to it."""
        towards = {"member" if isinstance(peer, Member) else "peer": peer}
        path: endpoints_pb2.Path = self.endpoints.SelectPath(device=device, options=options,
                                                             **towards)
        return path

    def close(self) -> None:
        """Closes its endpoints, watches and memberships too."""
        self._connection.close()

    def __enter__(self) -> Client:
        return self

    def __exit__(self, kind: type[BaseException] | None, error: BaseException | None,
                 traceback: TracebackType | None) -> None:
        if error is None:
            self.close()
        else:
            self._connection.hurried = isinstance(error, KeyboardInterrupt)
            _process.close_unattended(self.close)


def connect(run_dir: Path | None = None, *, server: str | None = None,
            tls_dir: Path | None = None) -> Client:
    """With no arguments, finds the daemon as rdmactl does. `server` is "HOST:PORT"."""
    return Client(Connection(Target(run_dir, server, tls_dir)))
