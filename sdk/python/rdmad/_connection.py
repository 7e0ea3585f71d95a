"""A client's session, which is replaced once its daemon has gone, and what closes with it."""

from __future__ import annotations

import os
import threading
import weakref
from ctypes import byref, c_void_p
from typing import TYPE_CHECKING, Callable

from . import _process, errors
from ._native import check, quick, waiting
from ._target import Target

if TYPE_CHECKING:
    from ._link import Link

_CLOSED = "the client is closed; call rdmad.connect() again"


def _open_session(run_dir: str) -> c_void_p:
    """It ends with the last reference to it, or later if an endpoint still has unread messages."""
    session = c_void_p()
    check(waiting.rdmad_session_open(os.fsencode(run_dir), byref(session)))
    weakref.finalize(session, quick.rdmad_session_free, c_void_p(session.value)).atexit = False
    return session


class Connection:
    def __init__(self, target: Target) -> None:
        self.target = target
        self.hurried = False  # It is closing because of Ctrl-C.
        self._process, self._lock = os.getpid(), threading.RLock()
        self._session = c_void_p()
        self._link: Link | None = None
        self._closed = False
        self._closers: dict[Callable[[], None], None] = {}
        self.link() if target.server else self.session()

    def inherited(self) -> bool:
        return self._process != os.getpid()

    def check(self) -> None:
        if self.inherited():
            raise errors.ForkedError("this came through fork(), and belongs to the parent; call "
                                     "rdmad.connect() again in the child")
        if self._closed:
            raise errors.ClosedError(_CLOSED)

    def session(self) -> c_void_p:
        self.check()
        with self._lock:
            self.check()
            if quick.rdmad_session_check(self._session) != 0:
                self._session = _process.start(lambda: _open_session(self.target.run_dir)).result()
            return self._session

    def link(self) -> Link:
        self.check()  # Before the lock too, which a thread of the parent may have held.
        make: type[Link] = _process.load("_link").Link
        with self._lock:
            self.check()
            if self._link is not None and not self._link.alive():
                self._link.close(self._link.gone_error())
                self._link = None
            self._link = self._link or make(self.target, self.session)
            return self._link

    def adopt(self, close: Callable[[], None]) -> None:
        self._closers[close] = None
        _process.close_at_exit(close)

    def release(self, close: Callable[[], None]) -> None:
        self._closers.pop(close, None)
        _process.closers.pop(close, None)

    def close(self) -> None:
        if self.inherited():
            return
        failures = []
        try:
            for close in reversed(list(self._closers)):
                try:
                    close()
                except errors.Error as error:
                    failures.append(error)
        finally:
            with self._lock:
                self._closed, self._session = True, c_void_p()
                if self._link is not None:
                    self._link.close(errors.ClosedError(_CLOSED))
        if failures:
            raise failures[0]
