"""How tasks wait for an endpoint."""

import asyncio
import contextlib
import weakref
from typing import Any, Callable, Hashable

from ._endpoint import Endpoint
from ._native import Deadline, check

_STEPS_PER_YIELD = 64  # A task that never has to wait must still let others run.


def _resolve(future: asyncio.Future[None]) -> None:
    if not future.done():
        future.set_result(None)


class Driver:
    """For any number of loops. No await follows a step that succeeds, so cancelling loses none."""

    def __init__(self, endpoint: Endpoint) -> None:
        self._endpoint = endpoint  # Its descriptor must stay open while a loop watches it.
        self._handle = handle = endpoint._handle
        self._descriptor = check(handle.library.rdmad_event_descriptor(handle.pointer))
        self._lines: weakref.WeakValueDictionary[Any, asyncio.Lock] = weakref.WeakValueDictionary()
        self._sleepers: set[asyncio.Future[None]] = set()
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
                    self._sleepers.add(changed := loop.create_future())
                    try:
                        if result := step():
                            return result
                        if loop not in self._reading:
                            loop.add_reader(self._descriptor, self._wake, loop)
                            self._reading.add(loop)
                        await changed
                    finally:
                        self._sleepers.discard(changed)
                        if loop in self._reading:
                            loop.call_soon(self._stop_reading_if_idle, loop)

    def _stop_reading_if_idle(self, loop: asyncio.AbstractEventLoop) -> None:
        if not any(sleeper.get_loop() is loop for sleeper in list(self._sleepers)):
            loop.remove_reader(self._descriptor)
            self._reading.discard(loop)

    def _wake(self, loop: asyncio.AbstractEventLoop) -> None:
        self._handle.library.rdmad_rearm(self._handle.pointer)
        for sleeper in list(self._sleepers):
            if sleeper.get_loop() is loop:
                _resolve(sleeper)
            elif not sleeper.get_loop().is_closed():
                sleeper.get_loop().call_soon_threadsafe(_resolve, sleeper)
