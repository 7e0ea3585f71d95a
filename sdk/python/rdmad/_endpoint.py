"""The blocking front of an endpoint."""

from __future__ import annotations

import time
from functools import partial
from types import TracebackType
from typing import Any

from . import _core, _process
from ._core import Receipt
from ._message import Message, Received, readable_bytes, writable_bytes
from ._monitor import Deadline, pauses, wait
from .errors import ClosedError


class Endpoint(_core.EndpointBase):
    """Sends and receives. Any number of threads may use it. Time-outs are in seconds."""

    def send(self, peer: str, data: Any, timeout: float | None = None) -> None:
        """Sends a buffer to a name or to `message.peer`, and waits until it has arrived."""
        carrier = self._core.carrier
        deadline = None if timeout is None else Deadline(timeout)
        payload = data if type(data) is bytes else readable_bytes(data)
        send = wait(carrier, partial(carrier.post, peer, payload), deadline)
        if send is None:
            raise _core.no_room_error(carrier, timeout)
        if wait(carrier, partial(carrier.outcome, send), deadline) is None:
            raise _core.unfinished_error(carrier)

    def post(self, peer: str, data: Any, timeout: float | None = None) -> None:
        """Copies the data and starts to send it. It waits only for room; flush() has the outcome.

        An error means that this message was not sent. With timeout=0, no room is a RingFullError.
        """
        carrier = self._core.carrier
        deadline = None if timeout is None else Deadline(timeout)
        payload = data if type(data) is bytes else readable_bytes(data)
        if wait(carrier, partial(carrier.post, peer, payload), deadline) is None:
            raise _core.no_room_error(carrier, timeout)

    def flush(self, timeout: float | None = None) -> None:
        """Waits for all that has been posted, and raises the first failure."""
        self._core.check_open()
        carrier = self._core.carrier
        if wait(carrier, partial(carrier.drained, carrier.posted), Deadline(timeout)) is None:
            raise _core.unfinished_error(carrier)
        with carrier.lock:
            carrier.report_failures()

    def recv(self, timeout: float | None = None) -> Message:
        receipt = Receipt(self._core.carrier, None)
        try:
            message = wait(receipt.carrier, receipt.message,
                           None if timeout is None else Deadline(timeout))
        except BaseException:
            receipt.undo()
            raise
        if message is None:
            raise _core.nothing_arrived_error(timeout)
        return message

    def recv_into(self, buffer: Any, timeout: float | None = None) -> Received:
        """Copies the next message into `buffer`. One that does not fit stays: TooLongError."""
        receipt = Receipt(self._core.carrier, writable_bytes(buffer))
        try:
            received = wait(receipt.carrier, receipt.fill,
                            None if timeout is None else Deadline(timeout))
        except BaseException:
            receipt.undo()
            raise
        if received is None:
            raise _core.nothing_arrived_error(timeout)
        return received

    def reopen(self, timeout: float | None = None) -> None:
        """After a DaemonGoneError: waits for the daemon, and takes the same name again.

        Messages that had arrived are kept. It does nothing to an endpoint that works.
        """
        retries = pauses(timeout)
        while (reason := self._core.try_reopen()) is not None:
            if (pause := next(retries, None)) is None:
                raise _core.not_reopened_error(reason)
            time.sleep(pause)

    def close(self) -> None:
        """Waits up to `linger` for posted messages, and raises a failure that nobody has seen."""
        self._core.close()

    def __iter__(self) -> Endpoint:
        """Gives messages until the endpoint is closed."""
        self._core.check_open()
        return self

    def __next__(self) -> Message:
        try:
            return self.recv()
        except ClosedError:
            raise StopIteration from None

    def __enter__(self) -> Endpoint:
        return self

    def __exit__(self, kind: type[BaseException] | None, error: BaseException | None,
                 traceback: TracebackType | None) -> None:
        if error is None:
            self.close()
        else:  # A failed send must not hide the exception, nor lingering delay Ctrl-C.
            self._core.hurried = isinstance(error, KeyboardInterrupt)
            _process.close_unattended(self.close)
