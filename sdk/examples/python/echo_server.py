"""Answers as GROUP/NAME for ever, whatever its clients do, and outlives the daemon.

It never waits to send, so no client holds up another. Answers that find a client's window full go
to a backlog, which is dropped if it stands still or grows too large.
"""

import contextlib
import sys
import time
from collections import deque

import rdmad

PATIENCE_SECONDS = 5.0
RETRY_SECONDS = 0.001
MOST_BYTES = 1 << 30
BYTES_PER_ANSWER = 256  # Beside its data.


class Backlog:
    def __init__(self) -> None:
        self._answers: deque[rdmad.Message] = deque()
        self._bytes = 0
        self._moved_at = time.monotonic()

    def add(self, answer: rdmad.Message) -> None:
        self._answers.append(answer)
        self._bytes += len(answer.data) + BYTES_PER_ANSWER

    def post(self, endpoint: rdmad.Endpoint) -> bool:
        """True once nothing is left."""
        while self._answers:
            data, peer = self._answers[0]
            try:
                endpoint.post(peer, data, timeout=0)
            except rdmad.RingFullError:
                still_for = time.monotonic() - self._moved_at
                if still_for < PATIENCE_SECONDS and self._bytes < MOST_BYTES:
                    return False
                endpoint.abandon(peer)
                return True
            except rdmad.Error as error:
                print(error, file=sys.stderr)
            self._answers.popleft()
            self._bytes -= len(data) + BYTES_PER_ANSWER
            self._moved_at = time.monotonic()
        return True


def serve(endpoint: rdmad.Endpoint) -> None:
    backlogs: dict[str, Backlog] = {}
    retry_at = 0.0
    while True:
        with contextlib.suppress(rdmad.TimedOutError):
            message = endpoint.recv(RETRY_SECONDS if backlogs else None)
            backlog = backlogs.setdefault(message.peer, Backlog())
            backlog.add(message)
            if backlog.post(endpoint):
                del backlogs[message.peer]
        if backlogs and time.monotonic() >= retry_at:
            backlogs = {peer: each for peer, each in backlogs.items() if not each.post(endpoint)}
            retry_at = time.monotonic() + RETRY_SECONDS


with rdmad.connect() as client, client.open(sys.argv[1]) as endpoint:
    print("ready", file=sys.stderr)
    while True:
        with contextlib.suppress(rdmad.DaemonGoneError):
            serve(endpoint)
        endpoint.reopen()
        print("ready again", file=sys.stderr)
