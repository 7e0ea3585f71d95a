"""Background work, and what fork() and the process's exit do to this package's objects."""

import _thread
import atexit
import importlib
import os
import sys
import threading
from concurrent.futures import Future
from typing import Any, Callable, Iterator, Self, TypeVar

from .errors import ClosedError, Error, ResourceExhaustedError

T = TypeVar("T")
closers: dict[Callable[[], None], None] = {}  # What is still open, oldest first.
_hooked_process = 0


def load(module: str) -> Any:
    """For this package's modules that are slow to import, and that local messages do not need."""
    try:
        return importlib.import_module("rdmad." + module)
    except OSError as error:
        raise ResourceExhaustedError(f"cannot import rdmad.{module}: {error}; close some "
                                     "descriptors, or raise `ulimit -n`") from None


def in_background(work: Callable[[], object]) -> None:
    """Unlike Thread.start this takes no shared lock, so it suits finalizers."""
    (started := _thread.allocate_lock()).acquire()
    _thread.start_new_thread(lambda: started.release() or work(), ())  # type: ignore
    started.acquire(timeout=1)  # Python before 3.11.6 can crash if it exits while a thread starts.


def start(work: Callable[[], T]) -> Future[T]:
    """Signals end a wait for the future, even if they would not end `work`."""
    outcome: Future[T] = Future()
    outcome.set_running_or_notify_cancel()

    def run() -> None:
        try:
            outcome.set_result(work())
        except Exception as error:
            outcome.set_exception(error)

    in_background(run)
    return outcome


class Closable:
    close: Callable[..., None]

    def _hurry(self) -> None:
        """Shortens the wait for posted messages."""

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        if error is None:
            return self.close()
        if not isinstance(error, (Exception, SystemExit, GeneratorExit)):  # Ctrl-C, or a cancel.
            self._hurry()
        close_unattended(self.close)  # A failed send must not hide the exception.


class Source(Closable, Iterator[T]):
    """Iterating gives its items until it is closed and has no more."""

    _take: Callable[..., T]

    def __next__(self) -> T:
        try:
            return self._take()
        except ClosedError:
            raise StopIteration from None


def close_unattended(close: Callable[[], None]) -> None:
    """For when there is no caller to raise an error to."""
    try:
        close()
    except Error as error:
        print(f"rdmad: an endpoint was closed with failed sends: {error}", file=sys.stderr)


def close_at_exit(close: Callable[[], None]) -> None:
    global _hooked_process
    closers[close] = None
    if _hooked_process != os.getpid() and (util := sys.modules.get("multiprocessing.util")):
        _hooked_process = os.getpid()
        util.register_after_fork(util, _hook_child)  # It may be about to become a child.
        _hook_child(util)


def _hook_child(util: Any) -> None:
    if util.process.parent_process():  # It may end with os._exit, which skips atexit.
        util.Finalize(None, _close_after_other_threads, exitpriority=-100)


def _close_all() -> None:
    for close in reversed(list(closers)):
        close_unattended(close)


def _close_after_other_threads() -> None:
    ours = threading.main_thread(), threading.current_thread()
    while others := [each for each in threading.enumerate() if not (each.daemon or each in ours)]:
        if ours[0] is ours[1]:  # Some, such as a pool's, end only once the main thread has.
            return threading.Thread(target=_close_after_other_threads).start()
        others[0].join()
    _close_all()


atexit.register(_close_all)
os.register_at_fork(after_in_child=closers.clear)
