"""State under a lock, whose steps never wait, and how a thread waits for one to succeed.

A step returns None for "not yet". aio.py has the other way to wait.
"""

from __future__ import annotations

import os
import select
import threading
import time
import weakref
from typing import Callable, Iterator, TypeVar

from . import _process
from .errors import Error, InvalidArgumentError, _again

T = TypeVar("T")
# A call with no time to wait still gets this long for the daemon to look up a peer or make memory.
_ERRAND_GRACE = 1.0
_LONGEST_SLEEP = 86400.0


class Bell:
    """A descriptor that is readable from ring() until clear()."""

    def __init__(self) -> None:
        self.descriptor, self._input = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)
        for end in self.descriptor, self._input:
            weakref.finalize(self, os.close, end).atexit = False

    def ring(self) -> None:
        try:
            os.write(self._input, b"x")
        except BlockingIOError:
            pass

    def clear(self) -> None:
        try:
            os.read(self.descriptor, 65536)
        except BlockingIOError:
            pass

    def sleep(self, other: int, seconds: float | None) -> None:
        """Until it rings, or `other`, which may be -1, is readable."""
        poller = select.poll()
        poller.register(self.descriptor, select.POLLIN)
        if other >= 0:
            poller.register(other, select.POLLIN)
        ready = poller.poll(None if seconds is None else 1000 * seconds)
        if (self.descriptor, select.POLLIN) in ready:
            self.clear()


class Monitor(_process.Inheritable):
    """Hold `lock` for every method."""

    descriptor = -1  # Once arm() has given True, it is readable when arm() is due again.

    def __init__(self) -> None:
        self.lock = threading.RLock()
        self.failure: Error | None = None  # For good.
        self.listeners: set[Callable[[], None]] = set()  # Each is called once, at the next change.
        self.asking = False  # The last step waits for the daemon's answer to an errand.
        self.attended = False  # A caller has been here lately.
        super().__init__()

    def disown(self) -> None:
        self.lock = threading.RLock()
        self.listeners = set()
        self.failure = _process.forked_error()

    def changed(self) -> None:
        for listener in self.listeners:
            listener()
        self.listeners.clear()

    def fail(self, cause: Error) -> None:
        self.failure = self.failure or cause
        self.changed()

    def check(self) -> None:
        if self.failure is not None:
            raise _again(self.failure)

    def spin(self) -> bool:
        """Polls for a moment, with the GIL released. True if something happened."""
        return False

    def arm(self) -> bool:
        """Prepares `descriptor` for a sleep. False if something happened instead."""
        return True


class Deadline:
    def __init__(self, timeout: float | None) -> None:
        if timeout != timeout:
            raise InvalidArgumentError("the time-out is NaN; give seconds, or None for no limit")
        self.limited = timeout is not None
        self._start = time.monotonic()
        self._timeout = float("inf") if timeout is None else timeout

    def left(self, asking: bool = False) -> float:
        limit = max(self._timeout, _ERRAND_GRACE) if asking else self._timeout
        return min(self._start + limit - time.monotonic(), _LONGEST_SLEEP)


def pauses(timeout: float | None) -> Iterator[float]:
    """How long to sleep between attempts. It ends when the time is up."""
    deadline = Deadline(timeout)
    pause = 0.002
    while (left := deadline.left()) > 0:
        yield min(pause, left)
        pause = min(2 * pause, 0.25)


class _PerThread(threading.local):
    def __init__(self) -> None:
        self.bell: Bell | None = None


_per_thread = _PerThread()


def wait(monitor: Monitor, step: Callable[[], T | None], deadline: Deadline | None) -> T | None:
    """Repeats `step` until it gives something, or else gives None at the deadline."""
    while True:
        with monitor.lock:
            monitor.attended = True
            monitor.asking = False
            result = step()
            if result is not None:
                return result
            left = None if deadline is None else deadline.left(monitor.asking)
            expired = left is not None and left <= 0
            if not expired and monitor.spin():
                result = step()
                if result is not None:
                    return result
                continue
            if not monitor.arm():
                continue
            if expired:
                return None
            bell = _per_thread.bell = _per_thread.bell or Bell()
            monitor.listeners.add(bell.ring)
            descriptor = monitor.descriptor
        bell.sleep(descriptor, left)
        with monitor.lock:
            monitor.listeners.discard(bell.ring)
