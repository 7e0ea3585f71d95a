"""A gRPC channel to a daemon, its calls, and their errors as ours."""

from __future__ import annotations

import contextlib
import copy
import ctypes
import functools
import itertools
import os
import queue
import threading
import urllib.parse
import weakref
from concurrent.futures import Future
from typing import Any, Callable, Iterator

import grpc  # type: ignore
from google.protobuf import descriptor_pb2, symbol_database  # type: ignore

from . import _native, _process, _tls, errors
from ._target import Target
from .errors import Error
from .v1 import admin_pb2, directory_pb2, endpoints_pb2, messages_pb2, resources_pb2, work_pb2

_CALL_SECONDS = 30.0
_MAX_REPEATS = 8
# A new link must not inherit the back-off of one that lost an earlier daemon.
_OPTIONS = [("grpc.enable_http_proxy", 0), ("grpc.use_local_subchannel_pool", 1)]
# A daemon allows a ping every 5 s.
_REMOTE_OPTIONS = [("grpc.keepalive_time_ms", 10_000), ("grpc.keepalive_timeout_ms", 10_000),
                   ("grpc.http2.max_pings_without_data", 0)]
_CUT_OFF = grpc.StatusCode.UNAVAILABLE, grpc.StatusCode.CANCELLED
GRPC_ERRORS: dict[int, type[Error]] = {
    1: errors.UnavailableError,
    3: errors.InvalidArgumentError, 4: errors.TimedOutError, 5: errors.NotFoundError,
    6: errors.NameTakenError, 7: errors.PermissionDeniedError, 8: errors.ResourceExhaustedError,
    9: errors.FailedPreconditionError, 11: errors.InvalidArgumentError,
    14: errors.UnavailableError, 16: errors.PermissionDeniedError}

_grpc_process = 0  # The one that made the first channel.
_grpc_objects: weakref.WeakSet[Any] = weakref.WeakSet()


def _keep_inherited_objects() -> None:
    """Destroying them in a child would write to the parent's connections."""
    for inherited in _grpc_objects:
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(inherited))


os.register_at_fork(after_in_child=_keep_inherited_objects)


def _check_not_forked() -> None:
    if _grpc_process != os.getpid():
        raise errors.ForkedError(
            "this call needs gRPC, which does not survive a fork() after the parent has used it; "
            'use multiprocessing.get_context("spawn"), or fork earlier')


@functools.cache
def methods(service: str) -> dict[str, Any]:
    modules: list[Any] = [admin_pb2, directory_pb2, endpoints_pb2, messages_pb2, resources_pb2,
                          work_pb2]
    files = [descriptor_pb2.FileDescriptorProto.FromString(module.DESCRIPTOR.serialized_pb)
             for module in modules if service in module.DESCRIPTOR.services_by_name]
    return {method.name: method for file in files for each in file.service if each.name == service
            for method in each.method}


def _renew(target: Target, shown: list[bytes], metadata: list[tuple[str, str]],
           ended: threading.Event) -> None:
    """Shows the daemon each new certificate, so that the session outlasts the old one."""
    while not ended.wait(0.5):
        with contextlib.suppress(Error, grpc.RpcError):  # The files may be half replaced.
            if _tls.read_files(target) != shown:
                fresh = _tls.CheckedChannel(target, _OPTIONS)
                with fresh.channel as channel:
                    channel.unary_unary("/rdmad.v1.Admin/GetStatus")(b"", 5, metadata)
                shown = fresh.files


class Stream(Iterator[Any]):
    """The responses of a call. cancel() is safe from any thread."""

    def __init__(self, link: Link, call: Any) -> None:
        self._link, self._call = link, call

    def __next__(self) -> Any:
        _check_not_forked()
        try:
            return next(self._call)
        except grpc.RpcError as error:
            raise self._link.translate(error) from None

    def cancel(self) -> None:
        if _grpc_process == os.getpid():
            self._call.cancel()


class Link:
    """Safe from any thread. A remote one has a session, which ends when it is closed or dropped."""

    def __init__(self, target: Target, local_session: Callable[[], ctypes.c_void_p]) -> None:
        global _grpc_process
        _grpc_process = _grpc_process or os.getpid()
        _check_not_forked()
        _grpc_objects.add(self)
        self._target = target
        self._closed: Error | None = None
        self._checked: _tls.CheckedChannel | None = None
        self._metadata: list[tuple[str, str]] = []
        self._session_ended, self._connecting = threading.Event(), threading.RLock()
        self._session = ctypes.c_void_p() if target.server else local_session()
        token = self._connect_remotely() if target.server else self._connect_locally()
        self._metadata = [("rdmad-session", token)]
        if self._checked is not None:
            _process.in_background(functools.partial(
                _renew, target, self._checked.files, self._metadata, self._session_ended))
            weakref.finalize(self, self._session_ended.set).atexit = False

    def _connect_locally(self) -> Any:
        path = os.path.join(self._target.run_dir, "admin.sock")
        if not os.access(path, os.W_OK, effective_ids=True):
            path = os.path.join(self._target.run_dir, "client.sock")
        if "," in path:  # gRPC splits a target at each comma, however it is escaped.
            folder = os.open(self._target.run_dir, os.O_PATH)
            weakref.finalize(self, os.close, folder)
            path = f"/proc/self/fd/{folder}/{os.path.basename(path)}"
        self._channel = grpc.insecure_channel(
            "unix:" + urllib.parse.quote(os.fsencode(path)),
            [*_OPTIONS, ("grpc.default_authority", "localhost")])
        return _native.quick.rdmad_session_token(self._session).decode()

    def _connect_remotely(self) -> Any:
        target = self._target
        self._checked = _tls.CheckedChannel(target, _OPTIONS + _REMOTE_OPTIONS)
        self._channel = self._checked.channel
        silence: queue.SimpleQueue[None] = queue.SimpleQueue()
        self._session_call = self._start_on(self._channel, "Endpoints", "OpenSession",
                                            iter(silence.get, None), None)
        self._session_call.add_done_callback(lambda _: silence.put(None))
        weakref.finalize(self, silence.put, None).atexit = False
        give_up = threading.Timer(_CALL_SECONDS, self._session_call.cancel)
        give_up.start()
        try:
            token = next(self._session_call).token
        except grpc.RpcError as error:
            self._channel.close()
            if error.code() not in _CUT_OFF:
                raise self.error_of(error.code().value[0], error.details()) from None
            raise errors.DaemonNotRunningError(
                f"{target} gave no session: {error.details()}; check that it trusts the "
                f"certificate in {target.tls_dir!r}, and see its log") from None
        finally:
            give_up.cancel()
        weak = weakref.ref(self)
        self._session_call.add_done_callback(lambda _: _process.in_background(
            lambda: (link := weak()) and link.alive()))
        return token

    def _resume_session(self) -> bool:
        """After an upgrade the successor keeps it for us. Any other daemon gives a new one."""
        if self._closed is not None or self._session_call.code() != grpc.StatusCode.UNAVAILABLE:
            return False
        with contextlib.suppress(Error):
            if self._connect_remotely() == self._metadata[0][1]:
                return True
            self._session_call.cancel()
        return False

    def _usable_channel(self) -> Any:
        """A daemon that hands over has its clients connect again."""
        if self._checked is None or self._checked.connected():
            return self._channel
        with self._connecting, contextlib.suppress(Error):
            if self.alive():
                if not self._checked.connected():
                    self._checked = _tls.CheckedChannel(self._target, _OPTIONS + _REMOTE_OPTIONS)
                    self._channel = self._checked.channel
                return self._channel
        raise copy.copy(self._closed) or self.gone_error()

    def alive(self) -> bool:
        if self._target.server:
            with self._connecting:
                if not self._session_ended.is_set() and (
                        self._session_call.done() and not self._resume_session()):
                    self._session_ended.set()
            return self._closed is None and not self._session_ended.is_set()
        return bool(_native.quick.rdmad_session_check(self._session) == 0)

    def close(self, cause: Error) -> None:
        """Calls in progress, and later ones, raise `cause`."""
        self._closed, self._session = self._closed or cause, ctypes.c_void_p()
        if self._target.server:
            self._session_call.cancel()  # It may be on an earlier channel.
        self._channel.close()

    @staticmethod
    def error_of(code: int, message: str) -> Error:
        return GRPC_ERRORS.get(code, Error)(message)

    def gone_error(self) -> Error:
        lost = ", or the connection to it was lost" if self._target.server else ""
        return errors.DaemonGoneError(
            f"{self._target} has stopped{lost}; start it again, then reopen() the endpoints")

    def translate(self, error: Any) -> Error:
        if self._closed is not None:
            return copy.copy(self._closed)  # One that is kept would keep its callers' frames.
        if error.code() == grpc.StatusCode.DEADLINE_EXCEEDED:
            return errors.TimedOutError(f"{self._target} did not answer in time; check that it is "
                                        "not suspended, and see its log")
        if error.code() in _CUT_OFF and not self._answers():  # The daemon uses these codes too.
            return self.gone_error()
        return self.error_of(error.code().value[0], error.details() or error.code().name)

    def _answers(self) -> bool:
        """Asks the daemon, since the end of a session can be noticed after that of a call."""
        try:
            self._start("Resources", "ListProtectionDomains", None, 1.0, page_size=1).result()
        except (grpc.RpcError, Error) as error:
            return not isinstance(error, Error) and error.code() not in _CUT_OFF and self.alive()
        return self.alive()

    def _start(self, service: str, name: str, request: Any, timeout: float | None, /,
               **fields: Any) -> Any:
        _check_not_forked()
        return self._start_on(self._usable_channel(), service, name, request, timeout, **fields)

    def _start_on(self, channel: Any, service: str, name: str, request: Any,
                  timeout: float | None, /, **fields: Any) -> Any:
        method = methods(service)[name]
        takes, gives = (symbol_database.Default().GetSymbol(message[1:])
                        for message in (method.input_type, method.output_type))
        if request is not None and (
                fields or not (method.client_streaming or isinstance(request, takes))):
            raise TypeError(f"{name} takes a {takes.__name__}, or else its fields")
        sides = "unary", "stream"
        kind = f"{sides[method.client_streaming]}_{sides[method.server_streaming]}"
        try:
            stub = getattr(channel, kind)(f"/rdmad.v1.{service}/{name}",
                                          takes.SerializeToString, gives.FromString)
            call = (stub if method.server_streaming else stub.future)(
                takes(**fields) if request is None else request, timeout, self._metadata)
        except ValueError as error:
            raise copy.copy(self._closed) or errors.InvalidArgumentError(
                f"bad request for {name}: {error}") from None
        _grpc_objects.add(call)
        return call

    def call(self, service: str, name: str, request: Any = None,
             unwanted: Future[None] | None = None, /, **fields: Any) -> Any:
        """Gives the response, or a Stream of them. It is cancelled once `unwanted` is done."""
        streams = methods(service)[name].server_streaming
        timeout = fields.pop("timeout", None if streams else _CALL_SECONDS)
        for repeats in itertools.count():
            call = self._start(service, name, request, timeout, **fields)
            if unwanted is not None:
                unwanted.add_done_callback(lambda _: call.cancel())
            try:
                return Stream(self, call) if streams else call.result()
            except grpc.RpcError as error:
                if repeats == _MAX_REPEATS or name == "Upgrade" or not self._was_cut_off(error):
                    raise self.translate(error) from None

    def _was_cut_off(self, error: Any) -> bool:
        """By an upgrade, so that it has done nothing. A remote call may have lost its answer."""
        return (not self._target.server and error.code() in _CUT_OFF and self._closed is None
                and "rdmad-answered" not in dict(error.trailing_metadata() or ()) and self.alive())
