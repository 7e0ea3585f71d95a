"""How a task waits for a monitor's step, and for a call that blocks."""

from __future__ import annotations

import asyncio
import contextlib
import threading
from collections import OrderedDict
from typing import Any, Callable, Hashable, TypeVar

from . import _process
from ._carrier import Send
from ._monitor import Deadline, Monitor

T = TypeVar("T")
_STEPS_PER_YIELD = 64  # A task that never has to wait must still let others run.


def _resolve(future: asyncio.Future[None]) -> None:
    if not future.done():
        future.set_result(None)


async def in_thread(work: Callable[[], T], discard: Callable[[T], object] | None = None) -> T:
    """If the task is cancelled the work goes on, and its result is given to `discard`.

    The loop's executor would not do: a few slow calls fill it, and its end waits for them.
    """
    _process.check_not_forked()
    loop = asyncio.get_running_loop()
    future = loop.create_future()
    finished = threading.Event()
    results: list[T] = []
    failures: list[Exception] = []

    def run() -> None:
        try:
            results.append(work())
        except Exception as error:
            failures.append(error)
        finished.set()
        with contextlib.suppress(RuntimeError):  # The loop has closed.
            loop.call_soon_threadsafe(_resolve, future)

    def clean_up() -> None:
        finished.wait()
        if results and discard is not None:
            discard(results.pop())

    _process.in_background(run)
    try:
        await future
    except asyncio.CancelledError:
        _process.in_background(clean_up)
        raise
    if failures:
        raise failures.pop()
    return results.pop()


class Driver:
    """For one loop. A step and its return have no await between them, so cancelling loses none."""

    def __init__(self, monitor: Monitor) -> None:
        self.monitor = monitor
        self.loop = asyncio.get_running_loop()
        self._thread = threading.get_ident()
        self._sleepers: dict[asyncio.Future[None], Send | None] = {}
        self._turns: dict[Hashable, OrderedDict[asyncio.Future[None], None]] = {}
        self._reading = False
        self._steps = 0

    async def wait(self, step: Callable[[], T | None], deadline: Deadline,
                   send: Send | None = None) -> T | None:
        """As _monitor.wait. With `send`, only that one's outcome wakes the task."""
        monitor = self.monitor
        self._steps += 1
        if self._steps % _STEPS_PER_YIELD == 0:
            await asyncio.sleep(0)
        while True:
            with monitor.lock:
                monitor.attended = True
                monitor.asking = False
                result = step()
                if result is not None:
                    return result
                left = deadline.left(monitor.asking)
                if not monitor.arm():
                    continue
                if left <= 0:
                    return None
                monitor.listeners.add(self._notify)
            if not self._reading and monitor.descriptor >= 0:
                self.loop.add_reader(monitor.descriptor, self._wake)
                self._reading = True
            future = self.loop.create_future()
            self._sleepers[future] = send
            try:
                await self._sleep(future, left if deadline.limited else None)
            finally:
                del self._sleepers[future]

    async def wait_in_turn(self, line: Hashable, step: Callable[[], T | None],
                           deadline: Deadline) -> T | None:
        """Tasks of one line go first come, first served, and a change wakes only the first."""
        queue = self._turns.setdefault(line, OrderedDict())
        turn = self.loop.create_future()
        queue[turn] = None
        try:
            if len(queue) > 1:
                await self._sleep(
                    turn, deadline.left(self.monitor.asking) if deadline.limited else None)
                if next(iter(queue)) is not turn:
                    return None
            return await self.wait(step, deadline)
        finally:
            del queue[turn]
            if queue:
                _resolve(next(iter(queue)))
            else:
                del self._turns[line]

    async def _sleep(self, future: asyncio.Future[Any], seconds: float | None) -> None:
        timer = None if seconds is None else self.loop.call_later(seconds, _resolve, future)
        try:
            await future
        finally:
            if timer is not None:
                timer.cancel()

    def _notify(self) -> None:
        here = threading.get_ident() == self._thread
        with contextlib.suppress(RuntimeError):  # The loop has closed.
            (self.loop.call_soon if here else self.loop.call_soon_threadsafe)(self._wake)

    def _wake(self) -> None:
        monitor = self.monitor
        with monitor.lock:
            monitor.listeners.discard(self._notify)
            while not monitor.arm():
                pass
            for future, send in self._sleepers.items():
                if send is None or send.done:
                    _resolve(future)
                else:
                    monitor.listeners.add(self._notify)
            if monitor.failure is not None and self._reading:
                self.loop.remove_reader(monitor.descriptor)
                self._reading = False
