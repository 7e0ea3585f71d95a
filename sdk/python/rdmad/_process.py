"""What fork() and the interpreter's exit do to this package's objects."""

from __future__ import annotations

import _thread
import atexit
import ctypes
import os
import sys
import weakref
from concurrent.futures import Future
from typing import Callable, TypeVar

from .errors import Error, ForkedError

T = TypeVar("T")


class Inheritable:
    """Something that a forked child must neither use nor destroy."""

    def __init__(self) -> None:
        check_not_forked()
        _inheritable.add(self)

    def disown(self) -> None:
        """Runs in the child, which has no other thread."""


_inheritable: weakref.WeakSet[Inheritable] = weakref.WeakSet()
_closers: dict[Callable[[], None], None] = {}
_connected = False
forked = False


def forked_error() -> ForkedError:
    return ForkedError(
        "this process was forked from one that had connected to rdmad, and gRPC does not survive "
        'that; use multiprocessing.get_context("spawn"), or fork before the first connect()')


def check_not_forked() -> None:
    if forked:
        raise forked_error()


def note_connection() -> None:
    global _connected
    _connected = True


def in_background(work: Callable[[], object]) -> None:
    """Unlike Thread.start this never waits, so it suits finalizers and event loops."""
    _thread.start_new_thread(work, ())


def interruptibly(work: Callable[[], T]) -> T:
    """Waits for a call that signals do not end, in a way that they do."""
    outcome: Future[T] = Future()

    def run() -> None:
        try:
            outcome.set_result(work())
        except Exception as error:
            outcome.set_exception(error)

    in_background(run)
    return outcome.result()


def close_at_exit(close: Callable[[], None]) -> None:
    _closers[close] = None


def forget_at_exit(close: Callable[[], None]) -> None:
    _closers.pop(close, None)


def close_unattended(close: Callable[[], None]) -> None:
    """For when there is no caller to raise an error to."""
    try:
        close()
    except Error as error:
        print(f"rdmad: an endpoint was closed with failed sends: {error}", file=sys.stderr)


def close_when_dropped(owner: object, close: Callable[[], None]) -> None:
    # The collector can run in a thread that holds the very locks which `close` takes.
    def dropped() -> None:
        if close in _closers:
            in_background(lambda: close_unattended(close))

    weakref.finalize(owner, dropped).atexit = False


def ended_by_ctrl_c() -> bool:
    return isinstance(getattr(sys, "last_value", None), KeyboardInterrupt)


def _close_all() -> None:
    for close in reversed(list(_closers)):
        close_unattended(close)


def _after_fork() -> None:
    global forked
    forked = _connected
    _closers.clear()
    for inherited in list(_inheritable):
        # Destroying gRPC's objects would write to the parent's connections.
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(inherited))
        inherited.disown()


atexit.register(_close_all)
os.register_at_fork(after_in_child=_after_fork)
