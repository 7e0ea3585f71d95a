"""The same interface for asyncio. The blocking classes document what each call does."""

from __future__ import annotations

import asyncio
import contextlib
from ctypes import byref, c_uint64
from functools import partial
from typing import (Any, AsyncIterator, Awaitable, Callable, Concatenate, Coroutine, Generator,
                    Iterable, Iterator, ParamSpec, Self, TYPE_CHECKING, TypeVar, cast)

from . import _client, _endpoint, _groups, _one_sided, _process
from ._driver import Driver
from ._message import (Message, Received, buffer_arguments, match_arguments, peer_argument,
                       reply_arguments, tag_argument)
from ._native import WILL_RETRY, Deadline
from ._target import Path
from .errors import ClosedError, TimedOutError

if TYPE_CHECKING:
    from .v1.directory_pb2 import Member

__all__ = ["Client", "Endpoint", "Grant", "Membership", "Opening", "Responses", "Stub", "Transfer",
           "Watch", "connect"]

T = TypeVar("T")
C = TypeVar("C", bound="_Closable")
P = ParamSpec("P")
_SLICE_SECONDS = 0.5  # How long a thread may go on waiting for a task that has been cancelled.


async def _in_thread(work: Callable[..., T], /, *arguments: Any, **options: Any) -> T:
    """The loop's executor would not do: a few slow calls fill it, and its end waits for them."""
    return await asyncio.wrap_future(_process.start(partial(work, *arguments, **options)))


async def _in_slices(attempt: Callable[[float], Awaitable[T]], timeout: float | None) -> T:
    deadline = Deadline(timeout)
    while (left := deadline.left()) is None or left > _SLICE_SECONDS:
        with contextlib.suppress(TimedOutError):
            return await attempt(_SLICE_SECONDS)
    return await attempt(left)


class _Closable:
    def __init__(self, blocking: Any) -> None:
        self._blocking = blocking

    async def close(self) -> None:
        """If the task is cancelled, closing goes on."""
        await _in_thread(self._blocking.close)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exception: Any) -> None:
        await _in_thread(self._blocking.__exit__, *exception)


class _Source(_Closable, AsyncIterator[T]):
    _take: Callable[..., Awaitable[T]]

    async def __anext__(self) -> T:
        try:
            return await self._take()
        except ClosedError:
            raise StopAsyncIteration from None


class Opening(Coroutine[Any, Any, C]):
    """Await it, or give it to `async with`. That of a watch also suits `async for`."""

    def __init__(self, make: Callable[[], C]) -> None:
        async def work() -> C:
            opened = _process.start(make)
            try:
                return await asyncio.wrap_future(opened)
            except asyncio.CancelledError:
                _process.start(lambda: _process.close_unattended(opened.result()._blocking.close))
                raise

        self._work = work()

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

    async def __aexit__(self, *exception: Any) -> None:
        await self._opened.__aexit__(*exception)

    async def __aiter__(self: Opening[Any]) -> Any:
        async with self as opened:
            async for item in opened:
                yield item


class Endpoint(_endpoint.EndpointBase, _Source[Message]):
    """For any number of tasks. A cancelled recv takes no message; a cancelled send may go on."""

    def __init__(self, blocking: _endpoint.Endpoint) -> None:
        self._blocking, self._driver = blocking, Driver(blocking)
        self._handle, self.group, self.name = blocking._handle, blocking.group, blocking.name

    async def _call(self, line: Any, deadline: Deadline, *call: Any) -> None:
        if not await self._driver.until(line, partial(self._handle.attempt, *call), deadline):
            self._handle.wait(deadline, *call)  # No time is left, so it gives the error at once.

    async def _submit(self, peer: str, tag: int, data: Any, ticket: Any,
                      deadline: Deadline) -> None:
        submit = ("rdmad_submit_tagged", peer_argument(peer), tag_argument(tag),
                  *buffer_arguments(data), ticket)
        attempt = partial(self._handle.attempt, *submit, WILL_RETRY)
        if not await self._driver.until(str(peer), attempt, deadline):
            self._handle.wait(deadline, *submit, 0)

    async def send(self, peer: str, data: Any, timeout: float | None = None, *,
                   tag: int = 0) -> None:
        ticket, deadline = c_uint64(), Deadline(timeout)
        try:
            await self._submit(peer, tag, data, byref(ticket), deadline)
            await self._call(("outcome", peer), deadline, "rdmad_await", ticket)
        except BaseException:
            self._handle.library.rdmad_forget(self._handle.pointer, ticket)
            raise

    async def post(self, peer: str, data: Any, timeout: float | None = None, *,
                   tag: int = 0) -> None:
        await self._submit(peer, tag, data, None, Deadline(timeout))

    async def allocate(self, size: int, timeout: float | None = 30) -> memoryview:
        return await _in_thread(self._blocking.allocate, size, timeout)

    async def adopt(self, fd: int, timeout: float | None = 30) -> memoryview:
        return await _in_thread(self._blocking.adopt, fd, timeout)

    def share(self, buffer: Any, *, read: bool = False, write: bool = False,
              peer: str | None = None, lifetime: float | None = None,
              timeout: float | None = 30) -> Opening[Grant]:
        return Opening(lambda: Grant(self, self._blocking.share(
            buffer, read=read, write=write, peer=peer, lifetime=lifetime, timeout=timeout)))

    def write(self, peer: str, token: Any, buffer: Any, ranges: Any, *, notify: Any = None,
              tag: int = 0) -> Transfer:
        return Transfer(self._driver, self._blocking.write(
            peer, token, buffer, ranges, notify=notify, tag=tag))

    def read(self, peer: str, token: Any, buffer: Any, ranges: Any, *, notify: Any = None,
             tag: int = 0) -> Transfer:
        return Transfer(self._driver, self._blocking.read(
            peer, token, buffer, ranges, notify=notify, tag=tag))

    async def flush(self, timeout: float | None = None) -> None:
        posted = c_uint64(self._handle.info().posted)
        await self._call(object(), Deadline(timeout), "rdmad_flush_first", posted)
        self._handle.orphans.sweep()

    async def _receive(self, peer: str | None, tag: int | None, into: tuple[Any, ...] | None,
                       deadline: Deadline) -> Any:
        line, match = None, _endpoint.ANY_MESSAGE
        if peer is not None or tag is not None:
            match = match_arguments(peer, tag)
            # Only tasks that want the same messages may wait behind each other.
            line = "receive", peer, match[0] and bytes(match[0]._obj.address), tag
        receive = partial(self._blocking._receive, match, into)
        return await self._driver.until(line, partial(receive, None), deadline) or receive(deadline)

    async def recv(self, timeout: float | None = None, *, peer: str | None = None,
                   tag: int | None = None) -> Message:
        return cast(Message, await self._receive(peer, tag, None, Deadline(timeout)))

    _take = recv

    async def recv_into(self, buffer: Any, timeout: float | None = None, *, peer: str | None = None,
                        tag: int | None = None) -> Received:
        into = buffer_arguments(buffer, True)
        return cast(Received, await self._receive(peer, tag, into, Deadline(timeout)))

    async def call(self, peer: str, data: Any, timeout: float | None = None) -> bytes:
        """If the task is cancelled, the request may still arrive, and its answer is dropped."""
        number, deadline = c_uint64(), Deadline(timeout)
        try:
            await self._call(str(peer), deadline, "rdmad_call_start", peer_argument(peer),
                             *buffer_arguments(data), byref(number))
            take = partial(self._blocking._take_answer, number)
            answer = await self._driver.until_answered(number.value, partial(take, None), deadline)
            return cast(bytes, (answer or take(deadline))[0])
        except BaseException:
            self._handle.library.rdmad_call_forget(self._handle.pointer, number)
            raise

    async def reply(self, message: Message | Received, data: Any,
                    timeout: float | None = None) -> None:
        reply = reply_arguments(message, data)
        await self._call(str(message.peer), Deadline(timeout), "rdmad_reply", *reply)

    async def confirm(self, timeout: float | None = None) -> None:
        await self._call(object(), Deadline(timeout), "rdmad_confirm")

    async def reopen(self, timeout: float | None = None) -> None:
        await _in_slices(lambda seconds: _in_thread(self._blocking.reopen, seconds), timeout)


class Grant(_Closable):
    def __init__(self, endpoint: Endpoint, blocking: _one_sided.Grant) -> None:
        self._endpoint, self._blocking, self.token = endpoint, blocking, blocking.token

    async def revoke(self, timeout: float | None = None) -> None:
        """If the task is cancelled, revoking goes on."""
        deadline, revoke = Deadline(timeout), ("rdmad_revoke", self.token)
        if not self._endpoint._handle.attempt(*revoke):
            await self._endpoint._call(object(), deadline, *revoke)

    async def close(self) -> None:
        await self.revoke()

    async def __aexit__(self, *exception: Any) -> None:
        await self.revoke()


class Transfer:
    """It has started already. Awaiting it is wait(), and gives the transfer itself."""

    def __init__(self, driver: Driver, blocking: _one_sided.Transfer) -> None:
        self._driver, self._blocking = driver, blocking
        self.done, self.cancel = blocking.done, blocking.cancel

    async def wait(self, timeout: float | None = None) -> None:
        """If the task is cancelled, the transfer goes on."""
        await self._driver.until(object(), self.done, Deadline(timeout))
        self._blocking.wait(0)

    def __await__(self) -> Generator[Any, None, Self]:
        yield from self.wait().__await__()
        return self


class Watch(_Source[_groups.Event]):
    async def next(self, timeout: float | None = None) -> _groups.Event:
        async def take(seconds: float) -> Any:
            if not self._blocking._watcher.ready(0):
                await _in_thread(self._blocking._watcher.ready, seconds)
            return self._blocking.next(0)  # Not in the thread, where a cancel would lose it.

        return await _in_slices(take, timeout)

    _take = next


class Membership(_Closable):
    member = property(lambda self: self._blocking.member)
    joined = property(lambda self: self._blocking.joined)
    problem = property(lambda self: self._blocking.problem)


class Responses(AsyncIterator[Any]):
    """What awaiting a streaming method gives. Cancelling a task that reads it ends the call."""

    def __init__(self, stream: Any) -> None:
        self._stream, self.cancel = stream, stream.cancel

    async def __anext__(self) -> Any:
        try:
            if (response := await _in_thread(next, self._stream, None)) is not None:
                return response
        except asyncio.CancelledError:
            self.cancel()
            raise
        raise StopAsyncIteration


class Stub:
    def __init__(self, blocking: _client.Stub) -> None:
        self._blocking = blocking

    def __dir__(self) -> list[str]:
        return dir(self._blocking)

    def __getattr__(self, name: str) -> Callable[..., Awaitable[Any]]:
        method = getattr(self._blocking, name)

        async def call(request: Any = None, /, **fields: Any) -> Any:
            response = await _in_thread(method, request, **fields)
            return Responses(response) if isinstance(response, Iterator) else response

        return call


def _opening(wrap: Callable[[T], C], method: Callable[Concatenate[_client.Client, P], T]
             ) -> Callable[Concatenate[Client, P], Opening[C]]:
    return lambda self, /, *arguments, **options: Opening(
        lambda: wrap(method(self._blocking, *arguments, **options)))


def _threaded(method: Callable[Concatenate[_client.Client, P], T]
              ) -> Callable[Concatenate[Client, P], Coroutine[Any, Any, T]]:
    return lambda self, /, *arguments, **options: _in_thread(
        method, self._blocking, *arguments, **options)


class Client(_Closable):
    def __init__(self, blocking: _client.Client) -> None:
        self._blocking, self.remote = blocking, blocking.remote
        self.admin, self.directory = Stub(blocking.admin), Stub(blocking.directory)
        self.endpoints, self.resources = Stub(blocking.endpoints), Stub(blocking.resources)
        self.work = Stub(blocking.work)

    open = _opening(Endpoint, _client.Client.open)
    watch = _opening(Watch, _client.Client.watch)
    join = _opening(Membership, _client.Client.join)
    members = _threaded(_client.Client.members)
    select_path = _threaded(_client.Client.select_path)

    async def wait(self, group: str, members: int | None = None, *, names: Iterable[str] = (),
                   timeout: float | None = None) -> list[Member]:
        connection = self._blocking._connection
        with _groups.waiting_for(connection, group, members, names, timeout) as (found, left):
            return await asyncio.wait_for(asyncio.wrap_future(found), left)


def connect(run_dir: Path | None = None, *, server: str | None = None,
            tls_dir: Path | None = None) -> Opening[Client]:
    return Opening(lambda: Client(_client.connect(run_dir, server=server, tls_dir=tls_dir)))
