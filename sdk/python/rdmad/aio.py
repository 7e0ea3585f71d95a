"""The same interface for asyncio. The blocking classes document what each call does.

    async with rdmad.aio.connect() as client, client.open("shop/front") as endpoint:
        await endpoint.send("cache", b"hello")
        message = await endpoint.recv(timeout=1)
"""

from __future__ import annotations

import asyncio
from functools import partial
from typing import Any, Awaitable, Callable, Coroutine, Generator, Iterable, TypeVar

from . import _client, _core, _endpoint, _process
from ._carrier import Send
from ._core import Receipt
from ._driver import Driver, in_thread
from ._groups import Event, GroupWait, MembershipBase
from ._link import Stream
from ._message import MAX_MESSAGE_BYTES, Message, Received, readable_bytes, writable_bytes
from ._monitor import Deadline, Monitor, pauses
from ._target import Path
from .errors import ClosedError
from .v1 import endpoints_pb2
from .v1.common_pb2 import Address, RouteOptions
from .v1.directory_pb2 import Member

__all__ = ["Client", "Endpoint", "Membership", "Opening", "Responses", "Stub", "Watch", "connect"]

C = TypeVar("C", bound="_Closable")


class _Closable:
    _close: Callable[[], None]
    _driver: Driver | None = None

    async def close(self) -> None:
        """If the task is cancelled, closing goes on."""
        if not _process.forked:
            await in_thread(self._close)

    async def __aenter__(self: C) -> C:
        return self

    async def __aexit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        if error is None:
            await self.close()
        elif not _process.forked:  # A failed send must not hide the exception.
            if isinstance(error, (KeyboardInterrupt, asyncio.CancelledError)):
                self._hurry()
            await in_thread(partial(_process.close_unattended, self._close))

    def _hurry(self) -> None:
        """Shortens the wait for posted messages."""

    def _driver_of(self, monitor: Monitor) -> Driver:
        driver = self._driver
        if (driver is None or driver.monitor is not monitor
                or driver.loop is not asyncio.get_running_loop()):
            driver = self._driver = Driver(monitor)
        return driver


class Opening(Coroutine[Any, Any, C]):
    """Await it, or give it to `async with`."""

    def __init__(self, make: Callable[[], C]) -> None:
        def discard(opened: C) -> None:
            opened._close()

        self._work = in_thread(make, discard)

    def __await__(self) -> Generator[Any, None, C]:
        return self._work.__await__()

    def send(self, value: Any) -> Any:
        return self._work.send(value)

    def throw(self, *exception: Any) -> Any:
        return self._work.throw(*exception)

    def close(self) -> None:
        self._work.close()

    async def __aenter__(self) -> C:
        self._opened = await self._work
        return self._opened

    async def __aexit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        await self._opened.__aexit__(kind, error, traceback)


class Endpoint(_core.EndpointBase, _Closable):
    """Any number of tasks may use it. A cancelled recv takes no message.

    A cancelled send may have been posted. It then goes on, and flush() has its outcome.
    """

    def __init__(self, blocking: _endpoint.Endpoint) -> None:
        self._blocking = blocking  # Dropping it closes the endpoint.
        self._core = blocking._core
        self._close = blocking.close

    def _hurry(self) -> None:
        self._core.hurried = True

    async def _post(self, driver: Driver, peer: str, data: Any, timeout: float | None,
                    deadline: Deadline) -> Send:
        carrier = self._core.carrier
        payload = data if type(data) is bytes else readable_bytes(data)
        send = await driver.wait_in_turn(str(peer), partial(carrier.post, peer, payload), deadline)
        if send is None:
            raise _core.no_room_error(carrier, timeout)
        return send

    async def send(self, peer: str, data: Any, timeout: float | None = None) -> None:
        carrier = self._core.carrier
        driver, deadline = self._driver_of(carrier), Deadline(timeout)
        send = await self._post(driver, peer, data, timeout, deadline)
        if await driver.wait(partial(carrier.outcome, send), deadline, send) is None:
            raise _core.unfinished_error(carrier)

    async def post(self, peer: str, data: Any, timeout: float | None = None) -> None:
        await self._post(self._driver_of(self._core.carrier), peer, data, timeout,
                         Deadline(timeout))

    async def flush(self, timeout: float | None = None) -> None:
        self._core.check_open()
        carrier = self._core.carrier
        drained = partial(carrier.drained, carrier.posted)
        if await self._driver_of(carrier).wait(drained, Deadline(timeout)) is None:
            raise _core.unfinished_error(carrier)
        with carrier.lock:
            carrier.report_failures()

    async def recv(self, timeout: float | None = None) -> Message:
        receipt = Receipt(self._core.carrier, None)
        message = await self._driver_of(receipt.carrier).wait_in_turn(
            None, receipt.message, Deadline(timeout))
        if message is None:
            raise _core.nothing_arrived_error(timeout)
        return message

    async def recv_into(self, buffer: Any, timeout: float | None = None) -> Received:
        receipt = Receipt(self._core.carrier, writable_bytes(buffer))
        received = await self._driver_of(receipt.carrier).wait_in_turn(
            None, receipt.fill, Deadline(timeout))
        if received is None:
            raise _core.nothing_arrived_error(timeout)
        return received

    async def reopen(self, timeout: float | None = None) -> None:
        retries = pauses(timeout)
        while (reason := await in_thread(self._core.try_reopen)) is not None:
            if (pause := next(retries, None)) is None:
                raise _core.not_reopened_error(reason)
            await asyncio.sleep(pause)

    def __aiter__(self) -> Endpoint:
        self._core.check_open()
        return self

    async def __anext__(self) -> Message:
        try:
            return await self.recv()
        except ClosedError:
            raise StopAsyncIteration from None


class Watch(_Closable):
    def __init__(self, blocking: _client.Watch) -> None:
        self._watcher = blocking._watcher
        self._close = blocking.close

    async def next(self, timeout: float | None = None) -> Event:
        event = await self._driver_of(self._watcher).wait(self._watcher.take, Deadline(timeout))
        if event is None:
            raise self._watcher.timed_out_error(timeout)
        return event

    def __aiter__(self) -> Watch:
        return self

    async def __anext__(self) -> Event:
        try:
            return await self.next()
        except ClosedError:
            raise StopAsyncIteration from None


class _OpeningWatch(Opening[Watch]):
    """`async for` takes it too."""

    async def __aiter__(self) -> Any:
        async with self as watch:
            async for event in watch:
                yield event


class Membership(MembershipBase, _Closable):
    def __init__(self, blocking: _client.Membership) -> None:
        super().__init__(blocking._keeper)
        self._close = blocking.close


class Responses:
    """What awaiting a streaming method gives. Cancelling a task that reads it ends the call."""

    def __init__(self, stream: Stream) -> None:
        self._stream = stream

    def cancel(self) -> None:
        self._stream.cancel()

    def __aiter__(self) -> Responses:
        return self

    async def __anext__(self) -> Any:
        try:
            response = await in_thread(lambda: next(self._stream, None))
        except asyncio.CancelledError:
            self.cancel()
            raise
        if response is None:
            raise StopAsyncIteration
        return response


class Stub:
    def __init__(self, blocking: _client.Stub) -> None:
        self._blocking = blocking

    def __dir__(self) -> list[str]:
        return dir(self._blocking)

    def __getattr__(self, name: str) -> Callable[..., Awaitable[Any]]:
        method = getattr(self._blocking, name)

        async def call(request: Any = None, /, **fields: Any) -> Any:
            response = await in_thread(partial(method, request, **fields))
            return Responses(response) if isinstance(response, Stream) else response

        return call


class Client(_Closable):
    def __init__(self, blocking: _client.Client) -> None:
        self._blocking = blocking
        self._close = blocking.close
        self.admin = Stub(blocking.admin)
        self.directory = Stub(blocking.directory)
        self.endpoints = Stub(blocking.endpoints)
        self.resources = Stub(blocking.resources)

    def _hurry(self) -> None:
        self._blocking._connection.hurried = True

    @property
    def remote(self) -> bool:
        return self._blocking.remote

    def open(self, path: str = "", *, datagrams: bool = False, device: str = "", blob: bytes = b"",
             send_depth: int = 256, receive_depth: int = 256,
             max_message_size: int = MAX_MESSAGE_BYTES, qkey: int | None = None,
             linger: float = 15.0) -> Opening[Endpoint]:
        return Opening(lambda: Endpoint(self._blocking.open(
            path, datagrams=datagrams, device=device, blob=blob, send_depth=send_depth,
            receive_depth=receive_depth, max_message_size=max_message_size, qkey=qkey,
            linger=linger)))

    async def members(self, group: str) -> list[Member]:
        return await in_thread(partial(self._blocking.members, group))

    async def wait(self, group: str, members: int | None = None, *, names: Iterable[str] = (),
                   timeout: float | None = None) -> list[Member]:
        deadline = Deadline(timeout)
        waiting = await in_thread(
            lambda: GroupWait(self._blocking._connection.link(), group, members, names, timeout),
            GroupWait.cancel)
        try:
            if await Driver(waiting).wait(waiting.met, deadline) is None:
                raise waiting.timed_out_error()
        finally:
            waiting.cancel()
        return await self.members(group)

    def watch(self, group: str) -> _OpeningWatch:
        return _OpeningWatch(lambda: Watch(self._blocking.watch(group)))

    def join(self, path: str, address: Address, *, blob: bytes = b"",
             ports: Iterable[Member.Port] = ()) -> Opening[Membership]:
        return Opening(
            lambda: Membership(self._blocking.join(path, address, blob=blob, ports=ports)))

    async def select_path(self, peer: Member | Address | None = None, *, device: str = "",
                          options: RouteOptions | None = None) -> endpoints_pb2.Path:
        return await in_thread(
            partial(self._blocking.select_path, peer, device=device, options=options))


def connect(run_dir: Path | None = None, *, server: str | None = None,
            tls_dir: Path | None = None) -> Opening[Client]:
    return Opening(lambda: Client(_client.connect(run_dir, server=server, tls_dir=tls_dir)))
