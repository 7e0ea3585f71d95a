"""How tasks wait for an endpoint."""

import asyncio
import contextlib
import weakref
from typing import Any, Callable, Hashable

from ._endpoint import Endpoint
from ._native import Deadline, check

_STEPS_PER_YIELD = 64  # A task that never has to wait must still let others run.


class Driver:
    """For any number of loops. No await follows a step that succeeds, so cancelling loses none."""

    def __init__(self, endpoint: Endpoint) -> None:
        self._endpoint = endpoint  # Its descriptor must stay open while a loop watches it.
        self._handle = handle = endpoint._handle
        self._descriptor = check(handle.library.rdmad_event_descriptor(handle.pointer))
        self._lines: weakref.WeakValueDictionary[Any, asyncio.Lock] = weakref.WeakValueDictionary()
        self._sleepers: dict[asyncio.Event, asyncio.AbstractEventLoop] = {}
        self._reading: weakref.WeakSet[asyncio.AbstractEventLoop] = weakref.WeakSet()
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
                while True:
                    # Before the step, since another loop may take the next wake-up.
                    self._sleepers[(changed := asyncio.Event())] = loop
                    try:
                        if result := step():
                            return result
                        if loop not in self._reading:
                            loop.add_reader(self._descriptor, self._wake, loop)
                            self._reading.add(loop)
                        await changed.wait()
                    finally:
                        del self._sleepers[changed]
                        if loop in self._reading:
                            loop.call_soon(self._stop_reading_if_idle, loop)

    def _stop_reading_if_idle(self, loop: asyncio.AbstractEventLoop) -> None:
        if loop not in list(self._sleepers.values()):
            loop.remove_reader(self._descriptor)
            self._reading.discard(loop)

    def _wake(self, loop: asyncio.AbstractEventLoop) -> None:
        self._handle.library.rdmad_rearm(self._handle.pointer)
        for changed, home in self._sleepers.copy().items():
            if home is loop:
                changed.set()
            elif not home.is_closed():
                home.call_soon_threadsafe(changed.set)
