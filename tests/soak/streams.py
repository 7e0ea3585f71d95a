"""Messages that must all arrive, whole and in order, whatever else happens."""

import concurrent.futures
import contextlib
import random
import threading

from harness import wait_until


def payload(seed):
    chance = random.Random(seed)
    return chance.randbytes(chance.randrange(chance.choice([10, 100, 1000, 5000, 200_000])))


class Stream:
    BURST = 10

    def __init__(self, sender, receiver, seed, name):
        self.received = 0
        self._seed, self._name = seed, name
        self._stopping = threading.Event()
        self._stack = contextlib.ExitStack()
        self._sink = self._stack.enter_context(receiver.open(f"soak/{name}"))
        self._source = self._stack.enter_context(sender.open("soak"))
        self._work = self._stack.enter_context(concurrent.futures.ThreadPoolExecutor()).submit(
            self._run)

    def __enter__(self):
        return self

    def __exit__(self, *error):
        self._stopping.set()
        with self._stack:
            self._work.result()

    def _run(self):
        while not self._stopping.wait(0.05):
            burst = [payload(f"{self._seed} {self.received + i}") for i in range(self.BURST)]
            for data in burst:
                self._source.post(self._name, data)
            self._source.flush(timeout=60)
            for data in burst:
                assert self._sink.recv(timeout=60).data == data, f"message {self.received}"
                self.received += 1

    def await_progress(self):
        before = self.received
        wait_until(lambda: self._work.done() or self.received > before + self.BURST, "progress")
        if self._work.done():
            self._work.result()
