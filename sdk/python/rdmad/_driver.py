"""How tasks wait for an endpoint."""

import asyncio
import contextlib
import weakref
from ctypes import c_size_t, c_uint64
from typing import Any, Callable, Hashable, TypeVar

from ._endpoint import Endpoint
from ._native import Deadline, check

_STEPS_PER_YIELD = 64  # A task that never has to wait must still let others run.
_MOST_READY_CALLS = 1024

T = TypeVar("T")
_Sleeper = tuple[asyncio.Event, asyncio.AbstractEventLoop]


class Driver:
    """For any number of loops. No await follows a step that succeeds, so cancelling loses none."""

    def __init__(self, endpoint: Endpoint) -> None:
        self._endpoint = endpoint  # Its descriptor must stay open while a loop watches it.
        self._handle = handle = endpoint._handle
        self._descriptor = check(handle.library.rdmad_event_descriptor(handle.pointer))
        self._lines: weakref.WeakValueDictionary[Any, asyncio.Lock] = weakref.WeakValueDictionary()
        self._sleepers: dict[Hashable, _Sleeper] = {}  # Every change wakes these.
        self._callers: dict[Hashable, _Sleeper] = {}  # By call. Only its outcome wakes one.
        # The loops that watch the descriptor, and how many tasks sleep in each.
        self._reading: weakref.WeakKeyDictionary[asyncio.AbstractEventLoop, int] = (
            weakref.WeakKeyDictionary())
        self._steps = 0

    async def until(self, line: Hashable, step: Callable[[], Any], deadline: Deadline) -> Any:
        """Gives the step's first true result, or None. Tasks of one line take turns, in order."""
        loop = asyncio.get_running_loop()
        turn = self._lines.setdefault((loop, line), asyncio.Lock())
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(deadline.left()), turn:
                self._steps += 1
                if self._steps % _STEPS_PER_YIELD == 0:
                    await asyncio.sleep(0)
                return await self._repeat(step, loop, self._sleepers, turn)

    async def until_answered(self, call: int, step: Callable[[], T],
                             deadline: Deadline) -> T | None:
        """The same for a call. An answer does not wake the thousands that wait for others."""
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(deadline.left()):
                return await self._repeat(step, asyncio.get_running_loop(), self._callers, call)
        return None

    async def _repeat(self, step: Callable[[], T], loop: asyncio.AbstractEventLoop,
                      sleepers: dict[Hashable, _Sleeper], key: Hashable) -> T:
        try:
            while True:
                # Before the step, since another loop may take the next wake-up.
                sleepers[key] = (changed := asyncio.Event()), loop
                if result := step():
                    return result
                if loop not in self._reading:
                    loop.add_reader(self._descriptor, self._wake, loop)
                self._reading[loop] = self._reading.get(loop, 0) + 1
                try:
                    await changed.wait()
                finally:
                    self._reading[loop] -= 1
                    if not self._reading[loop]:
                        loop.call_soon(self._stop_reading_if_idle, loop)
        finally:
            sleepers.pop(key, None)

    def _stop_reading_if_idle(self, loop: asyncio.AbstractEventLoop) -> None:
        if self._reading.get(loop) == 0:
            loop.remove_reader(self._descriptor)
            del self._reading[loop]

    def _wake(self, loop: asyncio.AbstractEventLoop) -> None:
        self._handle.library.rdmad_rearm(self._handle.pointer)
        for changed, home in [*self._sleepers.copy().values(), *self._answered()]:
            if home is loop:
                changed.set()
            elif not home.is_closed():
                home.call_soon_threadsafe(changed.set)

    def _answered(self) -> list[_Sleeper]:
        if not self._callers:
            return []
        ready = (c_uint64 * _MOST_READY_CALLS)()
        count = self._handle.library.rdmad_calls_ready(
            self._handle.pointer, ready, c_size_t(_MOST_READY_CALLS))
        if not 0 <= count < _MOST_READY_CALLS:  # It has failed, or the list is not complete.
            return list(self._callers.copy().values())
        return list(filter(None, map(self._callers.get, ready[:count])))
