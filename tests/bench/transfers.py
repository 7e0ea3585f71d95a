"""One-sided transfers beside UCX, and calls beside gRPC, between programs on two daemons."""

import programs
import subjects
import ucx
from programs import CPP, PYTHON
from report import BANDWIDTH, RATE, SECONDS, alternate, comparison, show_size
from subjects import KIB, MIB, Daemon

# The least ratio to UCX, by the size of a range. The odd sizes have no target.
TARGETS = {100: None, 4 * KIB: 2, 16 * KIB: 2, 50_000: None, 64 * KIB: 1.5, MIB: 1.4}
RANGES = 1024
PYTHON_SIZES = 4 * KIB, MIB


def transfer_rows(rounds: int, near: Daemon, far: Daemon, size: int) -> list[str]:
    def ours(program: list[object], mode: str) -> float:
        return programs.figure(program, mode, near.folder, size, SECONDS / 2)

    with programs.receiver([*CPP, "blocks", far.folder, RANGES, size], far):
        figures = [(ours(CPP, "write"), ours(CPP, "read"),
                    size * max(ucx.TCP.rate(size, SECONDS / 4, test)
                               for test in ("tag_bw", "ucp_put_bw"))) for _ in range(rounds)]
        table = [comparison(f"{mode}, ranges of {show_size(size)}", ucx.TCP.name, BANDWIDTH,
                            TARGETS[size], [(each[place], each[2]) for each in figures])
                 for place, mode in enumerate(["write", "read"])]
        if size in PYTHON_SIZES:
            table.append(comparison(
                "the same read, from Python", "C++", BANDWIDTH, 0.9,
                alternate(rounds, lambda: ours(PYTHON, "read"), lambda: ours(CPP, "read"))))
    return table


def call_row(rounds: int, near: Daemon, far: Daemon) -> str:
    port = subjects.free_port()
    address = f"127.0.0.1:{port}"
    with (programs.receiver([*CPP, "answer", far.folder], far),
          subjects.background([*CPP, "grpc-answer", address]) as server):
        subjects.wait_for(server, lambda: subjects.is_listening(port))
        return comparison("calls of 64 B, 64 in flight", "asynchronous gRPC on TCP", RATE, 20,
                          alternate(rounds, lambda: programs.figure(CPP, "calls", near.folder),
                                    lambda: programs.figure(CPP, "grpc-calls", address)))


def rows(rounds: int) -> list[str]:
    with subjects.two_daemons() as (near, far):
        return [*(row for size in TARGETS for row in transfer_rows(rounds, near, far, size)),
                call_row(rounds, near, far)]
