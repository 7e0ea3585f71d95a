"""The comparisons for the client libraries."""

import contextlib
import json
import statistics
import sys
import time
from collections.abc import Iterator, Sequence

import subjects
from report import BANDWIDTH, RATE, SECONDS, TIME, alternate, comparison, limit
from subjects import MIB, Daemon, Server

TWO_CPUS = ["taskset", "-c", ",".join(map(str, subjects.CPUS))]
CPP = [*TWO_CPUS, subjects.BUILD / "testbin/message_clients"]
PYTHON = [*TWO_CPUS, "env", f"PYTHONPATH={subjects.BUILD}/python", sys.executable,
          subjects.ROOT / "tests/bench/python_clients.py"]
WAITING_SECONDS = 10


def figure(clients: Sequence[object], mode: str, place: object) -> float:
    return float(subjects.output([*clients, mode, place, SECONDS]))


def has_members(daemon: Daemon) -> bool:
    listing = subjects.output([subjects.BUILD / "bin/rdmactl", "--run-dir", daemon.folder, "--json",
                               "group", "list"])
    return any(group["name"] == "bench" for group in json.loads(listing)["groups"])


@contextlib.contextmanager
def receiver(clients: Sequence[object], mode: str, daemon: Daemon) -> Iterator[Server]:
    deadline = time.monotonic() + subjects.TIME_LIMIT
    while has_members(daemon):
        if time.monotonic() > deadline:
            raise RuntimeError("the previous receiver is still in its group")
        time.sleep(0.02)
    with subjects.background([*clients, mode, daemon.folder]) as process:
        subjects.wait_for(process, lambda: has_members(daemon))
        yield Server(process.pid)


def round_trips(rounds: int, daemon: Daemon) -> str:
    socket = daemon.folder / "echo.sock"
    with (receiver(PYTHON, "echo", daemon),
          subjects.background([*PYTHON, "serve", socket]) as server):
        subjects.wait_for(server, socket.exists)
        return comparison(
            "Python, 64 bytes: round trip", "a unary gRPC call in Python", TIME, 0.2,
            alternate(rounds, lambda: figure(PYTHON, "ask", daemon.folder),
                      lambda: figure(PYTHON, "call", socket)))


def first_message(rounds: int, daemon: Daemon) -> str:
    with receiver(CPP, "echo", daemon):
        times = [figure(CPP, "first", daemon.folder) for _ in range(10 * rounds)]
    return limit("C: open, send and receive the answer", statistics.median(times) / 1000, "ms", 2)


def bandwidth(clients: Sequence[object], daemon: Daemon, mode: str = "pour") -> float:
    with receiver(clients, "sink", daemon):
        return figure(clients, mode, daemon.folder)


def waiting(what: str, clients: Sequence[object], mode: str, daemon: Daemon) -> str:
    with receiver(clients, mode, daemon) as client:
        before = client.cpu_seconds()
        time.sleep(WAITING_SECONDS)
        share = (client.cpu_seconds() - before) / WAITING_SECONDS
    return limit(f"waiting, {what}: CPU", 100 * share, "% of a core", 1)


def rows(rounds: int) -> list[str]:
    with subjects.two_daemons() as (daemon, _):
        return [
            comparison("C++ batch interface, 64 bytes: rate", "`rdmactl bench rate`", RATE, 0.9,
                       alternate(rounds, lambda: figure(CPP, "batch", daemon.folder),
                                 lambda: daemon.bench("rate", daemon, SECONDS))),
            first_message(rounds, daemon),
            comparison("C++, one byte above 16 MiB: bandwidth", "16 MiB", BANDWIDTH, 0.9,
                       alternate(rounds, lambda: bandwidth(CPP, daemon, f"pour:{16 * MIB + 1}"),
                                 lambda: bandwidth(CPP, daemon, f"pour:{16 * MIB}"))),
            round_trips(rounds, daemon),
            comparison("Python, 1 MiB: bandwidth", "C++", BANDWIDTH, 0.5,
                       alternate(rounds, lambda: bandwidth(PYTHON, daemon),
                                 lambda: bandwidth(CPP, daemon))),
            waiting("C++", CPP, "sink", daemon),
            waiting("Python", PYTHON, "sink", daemon),
            waiting("Python with asyncio", PYTHON, "await", daemon)]
