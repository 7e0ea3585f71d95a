"""An endpoint of the C library: its life, and the two ways to call it."""

import sys
import threading
from ctypes import byref, c_size_t, c_void_p, sizeof
from typing import Any

from . import _native, _process, errors
from ._connection import Connection
from ._message import MAX_MESSAGE_BYTES
from ._native import NO_WAIT, Deadline, check, quick, waiting
from ._orphans import Orphans

_MAX_DEPTH = 16384
_HURRIED_LINGER = 1.0


class Handle:
    def __init__(self, connection: Connection, path: str, *, datagrams: bool,
                 confirm_receives: bool, max_message_size: int, qkey: int | None, linger: float,
                 reconnect: bool, **request: Any) -> None:
        for what, value, least, most in (  # ctypes would cut them short.
                ("send_depth", request["send_depth"], 1, _MAX_DEPTH),
                ("receive_depth", request["receive_depth"], 1, _MAX_DEPTH),
                ("max_message_size", min(max_message_size, 1), 0, MAX_MESSAGE_BYTES),
                ("qkey", qkey or 0, 0, 0xffffffff)):
            if not least <= value <= most:
                raise errors.InvalidArgumentError(f"{what} is {value}; give {least} to {most}")
        Deadline(linger)  # A bad one must not keep it from closing.
        self.group, _, self.name = path.partition("/")
        self.closed = self.hurried = False
        self.pointer = c_void_p()
        self.orphans = Orphans(self.pointer)
        # The library starts a relay with its lock held, and that needs the GIL.
        self.library = waiting if connection.target.server else quick
        self._connection, self._linger, self._closing = connection, linger, threading.RLock()

        options = self._options = _native.Options()  # It keeps start_relay alive.
        quick.rdmad_options_init(byref(options), c_size_t(sizeof(options)))
        options.flags = (_native.RETURN_FOR_SIGNALS | _native.DATAGRAMS * bool(datagrams)
                         | _native.CONFIRM_RECEIVES * bool(confirm_receives)
                         | _native.RECONNECT * bool(reconnect))
        options.send_depth, options.receive_depth = request["send_depth"], request["receive_depth"]
        options.max_message_size = int(min(max_message_size, MAX_MESSAGE_BYTES))
        options.qkey = -1 if qkey is None else qkey
        options.device = _native.text(request["device"])
        options.blob, options.blob_size = request["blob"], len(request["blob"])
        options.session = session = None if connection.target.server else connection.session()
        if session is None:
            from ._relay import starter
            connection.link()
            options.start_relay = starter(connection, group=self.group, name=self.name, **request)
        status = waiting.rdmad_open(None, _native.text(path), byref(options), byref(self.pointer))
        del session  # A traceback would keep it from ending.
        check(status)
        connection.adopt(self.close)

    def attempt(self, function: str, *arguments: Any) -> bool:
        """False if the call would have to wait."""
        status = getattr(self.library, function)(self.pointer, *arguments, NO_WAIT)
        return status not in (_native.TIMED_OUT, _native.RING_FULL) and check(status) == 0

    def wait(self, deadline: Deadline, function: str, *arguments: Any) -> None:
        """Signal handlers run between the turns of its loop."""
        call, status = getattr(waiting, function), _native.INTERRUPTED
        while status == _native.INTERRUPTED:
            status = call(self.pointer, *arguments, deadline.nanoseconds())
        check(status)

    def info(self) -> _native.Info:
        info = _native.Info()
        check(self.library.rdmad_endpoint_info(self.pointer, byref(info)))
        return info

    def close(self) -> None:
        if self._connection.inherited():
            return
        with self._closing:
            if self.closed:
                return
            hurried = (self.hurried or self._connection.hurried
                       or isinstance(getattr(sys, "last_value", None), KeyboardInterrupt))
            linger = min(self._linger, _HURRIED_LINGER) if hurried else self._linger
            try:
                self.wait(Deadline(linger), "rdmad_shutdown")
            finally:
                self.closed = True
                waiting.rdmad_shutdown(self.pointer, NO_WAIT)  # A signal may have ended the first.
                self.orphans.sweep()
                self._connection.release(self.close)

    def drop(self) -> None:
        """The collector can run in a thread that holds the very locks which closing takes."""
        def finish() -> None:
            _process.close_unattended(self.close)
            waiting.rdmad_free(self.pointer)

        _process.in_background(finish)
