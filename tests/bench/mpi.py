"""NetPIPE on Open MPI: the libfabric provider beside the other ways between two ranks."""

import tempfile
from collections.abc import Sequence
from pathlib import Path

import report
import subjects
from subjects import BUILD, KIB, MIB, Daemon

SHARED_MEMORY = ["--mca", "pml", "ob1", "--mca", "btl", "vader,self"]
# NetPIPE adds sizes between these. Each range has its own number of repeats.
RANGES = [(1, 8 * KIB, 1000), (16 * KIB, 256 * KIB, 100), (512 * KIB, 8 * MIB, 8)]
SIZES = [1, 64, 384, KIB, 8 * KIB, 24 * KIB, 64 * KIB, 192 * KIB, MIB, 3 * MIB, 8 * MIB]
STREAMED = [1, 64, KIB]
Seconds = dict[int, float]  # For one message, by its size.


def through(provider: str) -> list[str]:
    return ["--mca", "pml", "cm", "--mca", "mtl", "ofi", "--mca", "btl", "self",
            "--mca", "mtl_ofi_provider_include", provider]


def netpipe(way: Sequence[str], daemons: Sequence[Daemon], *flags: object) -> Seconds:
    with tempfile.TemporaryDirectory() as folder:
        table = Path(folder) / "table"
        command: list[object] = ["sh", "-c", 'exec "$@" 2>&1', "-", "mpirun", *way,
                                 "--allow-run-as-root", "--mca", "oob_tcp_if_include", "lo"]
        for daemon in daemons:
            command += ["-np", 1, "-x", f"RDMAD_RUN_DIR={daemon.folder}",
                        "NPopenmpi", "-p", 0, "-o", table, *flags, ":"]
        subjects.output(command[:-1], FI_PROVIDER_PATH=str(BUILD / "lib"), FI_UDP_IFACE="lo",
                        FI_TCP_IFACE="lo")
        # Its column of times has too few digits, and its megabit has 2^20 bits.
        return {int(size): 8 * int(size) / (float(megabits) * MIB)
                for size, megabits, _ in map(str.split, table.read_text().splitlines())}


def ping_pong(way: Sequence[str], daemons: Sequence[Daemon]) -> Seconds:
    return {size: seconds for least, most, repeats in RANGES for size, seconds in netpipe(
        way, daemons, "-l", least, "-u", most, "-n", repeats).items()}


def stream(way: Sequence[str], daemons: Sequence[Daemon]) -> Seconds:
    return {size: netpipe(way, daemons, "-s", "-l", size, "-u", size, "-n", 50_000)[size]
            for size in STREAMED}


def rows(rounds: int) -> list[str]:
    ours = through("rdmad")
    with subjects.two_daemons() as two:
        one = [two[0], two[0]]
        local = [(ping_pong(ours, one), ping_pong(SHARED_MEMORY, one)) for _ in range(rounds)]
        remote = [(ping_pong(ours, two), ping_pong(through("udp;ofi_rxd"), two))
                  for _ in range(rounds)]
        streams = [(stream(ours, two), stream(through("tcp;ofi_rxm"), two)) for _ in range(rounds)]

    def compare(what: str, beside: str, runs: list[tuple[Seconds, Seconds]], size: int,
                unit: report.Unit, target: float | None) -> str:
        amount = size if unit is report.BANDWIDTH else 1
        figures = [[amount / each[size] if unit.more_is_better else each[size] * 1e6
                    for each in run] for run in runs]
        return report.comparison(f"{what}, {report.show_size(size)}", beside, unit, target,
                                 [(mine, theirs) for mine, theirs in figures])

    return [*(compare("one daemon", "vader", local, size, report.TIME, 1.5 if size <= KIB else None)
              for size in SIZES if size < 64 * KIB),
            *(compare("one daemon", "vader", local, size, report.BANDWIDTH, 0.9)
              for size in SIZES if size >= 64 * KIB),
            *(compare("two daemons", "`udp;ofi_rxd`", remote, size,
                      *((report.TIME, 1) if size < 8 * KIB else (report.BANDWIDTH, 2)))
              for size in SIZES),
            *(compare("two daemons, streamed", "`tcp;ofi_rxm`", streams, size, report.RATE, 5)
              for size in STREAMED)]
