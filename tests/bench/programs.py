"""Runs the programs that are written on the SDKs, all on the same two CPUs."""

import contextlib
import json
import sys
import time
from collections.abc import Iterator, Sequence

import subjects
from report import SECONDS
from subjects import PAYLOAD, Daemon, Server

TWO_CPUS = ["taskset", "-c", ",".join(map(str, subjects.CPUS))]
CPP = [*TWO_CPUS, subjects.BUILD / "testbin/message_clients"]
C = [*CPP, "c"]
PYTHON, ASYNCIO, PYZMQ, TCP, PYTHON_GRPC = (
    [*TWO_CPUS, "env", f"PYTHONPATH={subjects.BUILD}/python", sys.executable,
     subjects.ROOT / "tests/bench/python_clients.py", library]
    for library in ("blocking", "asyncio", "zmq", "tcp", "grpc"))


def figure(program: Sequence[object], mode: str, place: object, size: int = PAYLOAD,
           seconds: float = SECONDS) -> float:
    return float(subjects.output([*program, mode, place, seconds, size]))


def has_members(daemon: Daemon) -> bool:
    listing = subjects.output([subjects.BUILD / "bin/rdmactl", "--run-dir", daemon.folder, "--json",
                               "group", "list"])
    return any(group["name"] == "bench" for group in json.loads(listing)["groups"])


@contextlib.contextmanager
def receiver(command: Sequence[object], daemon: Daemon) -> Iterator[Server]:
    """It joins the group `bench`."""
    deadline = time.monotonic() + subjects.TIME_LIMIT
    while has_members(daemon):
        if time.monotonic() > deadline:
            raise RuntimeError("the previous receiver is still in its group")
        time.sleep(0.02)
    with subjects.background(command) as process:
        subjects.wait_for(process, lambda: has_members(daemon))
        yield Server(process.pid)


def round_trip(program: Sequence[object], near: Daemon, far: Daemon, size: int = PAYLOAD,
               seconds: float = SECONDS) -> float:
    with receiver([*program, "echo", far.folder], far):
        return figure(program, "ask", near.folder, size, seconds)


def rate(program: Sequence[object], near: Daemon, far: Daemon, size: int = PAYLOAD,
         seconds: float = SECONDS) -> float:
    with receiver([*program, "sink", far.folder], far):
        return figure(program, "pour", near.folder, size, seconds)
