"""Each way to send a message, between two daemons on loopback."""

import statistics
import tempfile
import time
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path

import programs
import report
import subjects
import ucx
from programs import ASYNCIO, C, CPP, PYTHON, PYZMQ, TWO_CPUS
from report import BANDWIDTH, RATE, TIME, alternate, comparison, show_size
from subjects import KIB, MIB, Daemon

SIZES = [64, 8 * KIB, MIB]
SECONDS = 0.5
RDMACTL = [*TWO_CPUS, subjects.BUILD / "bin/rdmactl"]


def pyzmq_rate(size: int) -> float:
    port = subjects.free_port()
    with subjects.background([*PYZMQ, "sink", f"127.0.0.1:{port}"]) as server:
        subjects.wait_for(server, lambda: subjects.is_listening(port))
        return programs.figure(PYZMQ, "pour", f"127.0.0.1:{port}", size, SECONDS)


def rdmactl_rate(near: Daemon, far: Daemon, folder: Path, size: int) -> float:
    """It sends the lines of a file. The time includes starting the program."""
    count = min(500_000, 256 * MIB // size)
    path = folder / str(size)
    if not path.exists():
        path.write_bytes((b"x" * (size - 1) + b"\n") * count)
    with programs.receiver([*RDMACTL, "--run-dir", far.folder, "recv", "bench/sink"], far):
        start = time.perf_counter()
        subjects.output([*RDMACTL, "--run-dir", near.folder, "send", "bench/sink", "--lines",
                         "--file", path])
        return count / (time.perf_counter() - start)


def allocated_row(rounds: int, near: Daemon, far: Daemon, size: int, both_ends: bool) -> str:
    sink = "sink-allocated" if both_ends else "sink"
    with programs.receiver([*C, sink, far.folder, 0, size], far):
        pairs = alternate(
            rounds, lambda: size * programs.figure(C, "pour-allocated", near.folder, size, SECONDS),
            lambda: size * ucx.TCP.rate(size, SECONDS))
    what = f"C with `allocate`{' at both ends' if both_ends else ''}, {show_size(size)}: bandwidth"
    return comparison(what, ucx.TCP.name, BANDWIDTH, 1.4, pairs)


def issue_certificates(folder: Path) -> None:
    subjects.output([*RDMACTL, "cert", "init", folder / "ca"])
    for name, flags in ("first", ["node", "--host", "127.0.0.1"]), ("client", ["client"]):
        subjects.output([*RDMACTL, "cert", "issue", folder / "ca", name, "--out", folder / name,
                         "--role", *flags])


def lines(rounds: int) -> list[str]:
    def cells(name: str, rate: Callable[[int], float],
              round_trip: Callable[[int], float] | None) -> list[str]:
        def median(measure: Callable[[int], float], size: int) -> float:
            return statistics.median(measure(size) for _ in range(rounds))
        return [name, RATE.show(median(rate, SIZES[0])),
                *(BANDWIDTH.show(size * median(rate, size)) for size in SIZES[1:]),
                *(TIME.show(median(round_trip, size)) if round_trip else "" for size in SIZES)]

    def local(name: str, program: Sequence[object]) -> list[str]:
        return cells(name, partial(programs.rate, program, near, far, seconds=SECONDS),
                     partial(programs.round_trip, program, near, far, seconds=SECONDS))

    def over_grpc(modes: tuple[str, str], size: int) -> float:
        remote = ["env", f"RDMAD_SERVER={server}", f"RDMAD_TLS_DIR={folder}/client", *CPP]
        with programs.receiver([*CPP, modes[0], far.folder], far):
            return programs.figure(remote, modes[1], "", size, SECONDS)

    with tempfile.TemporaryDirectory(prefix="rdmad-bench-") as name:
        folder, server = Path(name), f"127.0.0.1:{subjects.free_port()}"
        issue_certificates(folder)
        rules = ["--config", Path(__file__).parents[1] / "data/config/shared-groups.toml"]
        flags = ["--listen", server, "--tls-dir", folder / "first", *rules]
        with subjects.two_daemons(first_flags=flags) as (near, far):
            rows = [local("C", C), local("C++", CPP), local("Python", PYTHON),
                    local("asyncio", ASYNCIO),
                    cells("gRPC stream", partial(over_grpc, ("sink", "pour")),
                          partial(over_grpc, ("echo", "ask"))),
                    cells("`rdmactl send`", partial(rdmactl_rate, near, far, folder), None)]
            beside_pyzmq = [
                comparison(f"Python, {show_size(size)}: rate", "pyzmq on TCP", RATE, 1.5, alternate(
                    rounds, partial(programs.rate, PYTHON, near, far, size, SECONDS),
                    partial(pyzmq_rate, size))) for size in SIZES]
            allocated = [allocated_row(rounds, near, far, size, both_ends)
                         for both_ends in (False, True)
                         for size in (300_000, MIB, 16 * MIB, 256 * MIB)]
    header = ["interface", *(f"{show_size(size)}, streamed" for size in SIZES),
              *(f"{show_size(size)}, round trip" for size in SIZES)]
    return [*report.table(header, rows), "", *report.HEADER, *beside_pyzmq, *allocated]
