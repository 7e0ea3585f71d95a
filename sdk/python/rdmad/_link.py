"""One session with a daemon: its gRPC channel, its calls, and their errors as ours."""

from __future__ import annotations

import functools
import os
import queue
import threading
import urllib.parse
import weakref
from typing import Any, Callable, Iterator, NamedTuple

import grpc  # type: ignore
from google.protobuf import descriptor_pb2, symbol_database  # type: ignore

from . import _native, _process, errors
from ._target import Target
from .errors import Error
from .v1 import admin_pb2, directory_pb2, endpoints_pb2, messages_pb2, resources_pb2

CALL_SECONDS = 30.0
_CONNECT_SECONDS = 10.0
_OPTIONS = [
    ("grpc.enable_http_proxy", 0),
    # A new link must not inherit the back-off of one that lost an earlier daemon.
    ("grpc.use_local_subchannel_pool", 1),
]
_REMOTE_OPTIONS = [
    ("grpc.keepalive_time_ms", 10_000),  # A daemon allows a ping every 5 s.
    ("grpc.keepalive_timeout_ms", 10_000),
    ("grpc.http2.max_pings_without_data", 0),
]


class Method(NamedTuple):
    path: str
    request: Any
    response: Any
    kind: str  # The name of the channel's method that makes its stub.


@functools.lru_cache(maxsize=None)
def methods(service: str) -> dict[str, Method]:
    symbol = symbol_database.Default().GetSymbol
    modules: list[Any] = [admin_pb2, directory_pb2, endpoints_pb2, messages_pb2, resources_pb2]
    files = [descriptor_pb2.FileDescriptorProto.FromString(module.DESCRIPTOR.serialized_pb)
             for module in modules if service in module.DESCRIPTOR.services_by_name]
    sides = "unary", "stream"
    return {
        method.name: Method(f"/{file.package}.{service}/{method.name}",
                            symbol(method.input_type[1:]), symbol(method.output_type[1:]),
                            f"{sides[method.client_streaming]}_{sides[method.server_streaming]}")
        for file in files for each in file.service if each.name == service
        for method in each.method}


class Stream:
    """The responses of a call. cancel() is safe from any thread."""

    def __init__(self, link: Link, call: Any) -> None:
        self._link = link
        self._call = call

    def __iter__(self) -> Stream:
        return self

    def __next__(self) -> Any:
        _process.check_not_forked()
        try:
            return next(self._call)
        except grpc.RpcError as error:
            raise self._link.translate(error) from None

    def cancel(self) -> None:
        if not _process.forked:
            self._call.cancel()


class Link(_process.Inheritable):
    """Safe from any thread. Its session ends when it is closed or dropped."""

    def __init__(self, target: Target) -> None:
        super().__init__()
        self.target = target
        self.session: _native.Session | None = None
        self._closed: Error | None = None
        self._calls: weakref.WeakSet[Any] = weakref.WeakSet()
        self._metadata: tuple[tuple[str, str], ...] = ()
        if target.server:
            self._connect_remotely()
        else:
            self._connect_locally()

    def _connect_locally(self) -> None:
        self.session = _process.interruptibly(lambda: _native.Session(self.target.run_dir))
        self._metadata = (("rdmad-session", self.session.token),)
        path = os.path.join(self.target.run_dir, "admin.sock")
        if not os.access(path, os.W_OK, effective_ids=True):
            path = os.path.join(self.target.run_dir, "client.sock")
        _process.note_connection()
        self._channel = grpc.insecure_channel(
            "unix:" + urllib.parse.quote(os.fsencode(path)),
            [*_OPTIONS, ("grpc.default_authority", "localhost")])

    def _connect_remotely(self) -> None:
        authorities, key, chain = self.target.read_tls_files()
        self.target.check_server(_CONNECT_SECONDS)
        _process.note_connection()
        self._channel = grpc.secure_channel(
            "dns:///" + self.target.server, grpc.ssl_channel_credentials(authorities, key, chain),
            _OPTIONS + _REMOTE_OPTIONS)
        silence: queue.SimpleQueue[None] = queue.SimpleQueue()
        self._session_call = self._start("Endpoints", "OpenSession", iter(silence.get, None), None)
        self._session_call.add_done_callback(lambda _: silence.put(None))
        give_up = threading.Timer(CALL_SECONDS, self._session_call.cancel)
        give_up.start()
        try:
            self._metadata = (("rdmad-session", next(self._session_call).token),)
        except grpc.RpcError as error:
            self._channel.close()
            if error.code() not in (grpc.StatusCode.UNAVAILABLE, grpc.StatusCode.CANCELLED):
                raise errors.from_status(error.code().value[0], error.details()) from None
            raise errors.DaemonNotRunningError(
                f"{self.target} gave no session: {error.details()}; check that it trusts the "
                f"certificate in {self.target.tls_dir!r}, and see its log") from None
        finally:
            give_up.cancel()
        weakref.finalize(self, silence.put, None).atexit = False

    def disown(self) -> None:
        self._inherited_calls = list(self._calls)

    def alive(self) -> bool:
        if self._closed is not None:
            return False
        return self.session.alive() if self.session else not self._session_call.done()

    def close(self, cause: Error) -> None:
        """Calls in progress, and later ones, raise `cause`."""
        self._closed = self._closed or cause
        if self.session:
            self.session.close()
        self._channel.close()

    def gone_error(self) -> Error:
        lost = ", or the connection to it was lost" if self.target.server else ""
        return errors.DaemonGoneError(
            f"{self.target} has stopped{lost}; start it again, then reopen() the endpoints")

    def no_answer_error(self) -> Error:
        return errors.TimedOutError(f"{self.target} did not answer in time; check that it is not "
                                    "suspended, and see its log")

    def translate(self, error: Any) -> Error:
        if self._closed is not None:
            return errors._again(self._closed)
        code = error.code()
        if code == grpc.StatusCode.DEADLINE_EXCEEDED:
            return self.no_answer_error()
        if code in (grpc.StatusCode.UNAVAILABLE, grpc.StatusCode.CANCELLED) and not self.answers():
            return self.gone_error()  # The daemon uses these codes too, but then it is still there.
        return errors.from_status(code.value[0], error.details() or code.name)

    def answers(self) -> bool:
        """Asks the daemon, since the end of a session can be noticed after that of a call."""
        try:
            if self.alive():
                self._start("Resources", "ListProtectionDomains", None, 1.0, page_size=1)
        except grpc.RpcError as error:
            return error.code() not in (grpc.StatusCode.UNAVAILABLE, grpc.StatusCode.CANCELLED)
        except Error:
            return False
        return self.alive()

    def _start(self, service: str, name: str, request: Any, timeout: float | None,
               future: bool = False, /, **fields: Any) -> Any:
        _process.check_not_forked()
        method = methods(service)[name]
        if request is None:
            try:
                request = method.request(**fields)
            except ValueError as error:
                raise errors.InvalidArgumentError(f"bad request for {name}: {error}") from None
        elif fields or not (method.kind == "stream_stream" or isinstance(request, method.request)):
            raise TypeError(f"{name} takes a {method.request.__name__}, or else its fields")
        try:
            stub = getattr(self._channel, method.kind)(
                method.path, method.request.SerializeToString, method.response.FromString)
            result = (stub.future if future else stub)(request, timeout, self._metadata)
        except ValueError:
            if self._closed is None:
                raise
            raise errors._again(self._closed) from None
        if future or method.kind != "unary_unary":
            self._calls.add(result)
        return result

    def call(self, service: str, method: str, request: Any = None, /, *,
             timeout: float | None = CALL_SECONDS, **fields: Any) -> Any:
        try:
            return self._start(service, method, request, timeout, **fields)
        except grpc.RpcError as error:
            raise self.translate(error) from None

    def stream(self, service: str, method: str, request: Any = None, /, *,
               timeout: float | None = None, **fields: Any) -> Stream:
        return Stream(self, self._start(service, method, request, timeout, **fields))

    def begin(self, service: str, method: str, done: Callable[[Error | None], None],
              **fields: Any) -> Callable[[], object]:
        """Starts a call with no deadline, and returns what cancels it."""
        def finished(call: Any) -> None:
            if not call.cancelled():
                error = call.exception()
                # Translating can make a call, which gRPC's own thread must not wait for.
                _process.in_background(lambda: done(error and self.translate(error)))

        call = self._start(service, method, None, None, True, **fields)
        call.add_done_callback(finished)
        cancel: Callable[[], object] = call.cancel
        return cancel

    def pages(self, service: str, method: str, /, **fields: Any) -> Iterator[Any]:
        page = self.call(service, method, page_size=1000, **fields)
        yield page
        while page.next_page_token:
            page = self.call(service, method, page_size=1000, page_token=page.next_page_token,
                             **fields)
            yield page


class Connection:
    """A client's link, which is replaced once its daemon has gone, and what closes with it."""

    def __init__(self, target: Target) -> None:
        self.target = target
        self._lock = threading.RLock()
        self._link = Link(target)
        self._closed = False
        self.hurried = False  # It is closing because of Ctrl-C.
        self._closers: dict[Callable[[], None], None] = {}

    def _closed_error(self) -> Error:
        return errors.ClosedError("the client is closed; call rdmad.connect() again")

    def link(self) -> Link:
        _process.check_not_forked()
        with self._lock:
            if self._closed:
                raise self._closed_error()
            if not self._link.alive():
                self._link.close(self._link.gone_error())
                self._link = Link(self.target)
            return self._link

    def adopt(self, close: Callable[[], None]) -> None:
        self._closers[close] = None
        _process.close_at_exit(close)

    def release(self, close: Callable[[], None]) -> None:
        self._closers.pop(close, None)
        _process.forget_at_exit(close)

    def close(self) -> None:
        if _process.forked:
            return
        failures = []
        try:
            for close in reversed(list(self._closers)):
                try:
                    close()
                except Error as error:
                    failures.append(error)
        finally:
            with self._lock:
                self._closed = True
                self._link.close(self._closed_error())
        if failures:
            raise failures[0]
