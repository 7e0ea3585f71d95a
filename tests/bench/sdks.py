"""The comparisons for the client libraries, on one daemon."""

import statistics
import time
from collections.abc import Sequence

import subjects
from programs import ASYNCIO, C, CPP, PYTHON, PYTHON_GRPC, figure, rate, receiver, round_trip
from report import BANDWIDTH, RATE, SECONDS, TIME, alternate, comparison, limit
from subjects import MIB, Daemon

WAITING_SECONDS = 10


def round_trips(rounds: int, daemon: Daemon) -> str:
    socket = daemon.folder / "echo.sock"
    with subjects.background([*PYTHON_GRPC, "echo", socket]) as server:
        subjects.wait_for(server, socket.exists)
        return comparison(
            "Python, 64 bytes: round trip", "a unary gRPC call in Python", TIME, 0.2,
            alternate(rounds, lambda: round_trip(PYTHON, daemon, daemon),
                      lambda: figure(PYTHON_GRPC, "ask", socket)))


def first_message(rounds: int, daemon: Daemon) -> str:
    with receiver([*C, "echo", daemon.folder], daemon):
        times = [figure(C, "first", daemon.folder) for _ in range(10 * rounds)]
    return limit("C: open, send and receive the answer", statistics.median(times) / 1000, "ms", 2)


def waiting(what: str, program: Sequence[object], daemon: Daemon) -> str:
    with receiver([*program, "sink", daemon.folder], daemon) as client:
        before = client.cpu_seconds()
        time.sleep(WAITING_SECONDS)
        share = (client.cpu_seconds() - before) / WAITING_SECONDS
    return limit(f"waiting, {what}: CPU", 100 * share, "% of a core", 1)


def rows(rounds: int) -> list[str]:
    def bandwidth(program: Sequence[object], size: int) -> float:
        return size * rate(program, daemon, daemon, size)

    with subjects.two_daemons() as (daemon, _):
        return [
            comparison("C++ batch interface, 64 bytes: rate", "`rdmactl bench rate`", RATE, 0.9,
                       alternate(rounds, lambda: figure(CPP, "batch", daemon.folder),
                                 lambda: daemon.bench("rate", daemon, SECONDS))),
            first_message(rounds, daemon),
            comparison("C++, one byte above 16 MiB: bandwidth", "16 MiB", BANDWIDTH, 0.9,
                       alternate(rounds, lambda: bandwidth(CPP, 16 * MIB + 1),
                                 lambda: bandwidth(CPP, 16 * MIB))),
            round_trips(rounds, daemon),
            comparison("Python, 1 MiB: bandwidth", "C++", BANDWIDTH, 0.5,
                       alternate(rounds, lambda: bandwidth(PYTHON, MIB),
                                 lambda: bandwidth(CPP, MIB))),
            waiting("C++", CPP, daemon), waiting("Python", PYTHON, daemon),
            waiting("Python with asyncio", ASYNCIO, daemon)]
