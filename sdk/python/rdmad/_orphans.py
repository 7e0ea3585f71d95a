"""Keeps the memory of transfers whose handles have been dropped, until they end."""

import threading
import time
from ctypes import c_uint64, c_void_p
from typing import Any

from . import _process
from ._native import NO_WAIT, TIMED_OUT, quick

_SWEEP_SECONDS = 0.02
_SECONDS_PER_TRANSFER = 50e-6  # A long list must not take the interpreter from the program.


class Orphans:
    """Of one endpoint. Finalizers call it, so it never waits for a lock."""

    def __init__(self, endpoint: c_void_p) -> None:
        self._endpoint = endpoint
        self._memory: dict[int, Any] = {}  # By transfer.
        self._sweeping = threading.Lock()

    def add(self, transfer: int, memory: Any) -> None:
        if self._runs(transfer):
            self._memory[transfer] = memory
            if self._sweeping.acquire(blocking=False):
                _process.in_background(self._sweep_until_empty)

    def sweep(self) -> None:
        for transfer in self._memory.copy():
            if not self._runs(transfer):
                self._memory.pop(transfer, None)

    def _runs(self, transfer: int) -> bool:
        status: int = quick.rdmad_transfer_peek(self._endpoint, c_uint64(transfer), NO_WAIT)
        return status == TIMED_OUT

    def _sweep_until_empty(self) -> None:
        while True:
            while self._memory:
                time.sleep(_SWEEP_SECONDS + _SECONDS_PER_TRANSFER * len(self._memory))
                self.sweep()
            self._sweeping.release()
            # One that was added just before the release has started no thread.
            if not (self._memory and self._sweeping.acquire(blocking=False)):
                return
