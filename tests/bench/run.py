"""Measures rdmad beside its yardsticks, and writes the table in docs/performance.md."""

import argparse
import json
import os
import re
import statistics
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import subjects

DOCUMENT = subjects.ROOT / "docs/performance.md"
SECONDS = 1.0
IDLE_SECONDS = 10

Pairs = list[tuple[float, float]]


@dataclass
class Comparison:
    what: str
    beside: str
    is_rate: bool
    target: float
    pairs: Pairs  # Ours and theirs, taken one after the other.

    def row(self) -> str:
        ratios = sorted(ours / theirs for ours, theirs in self.pairs)
        ratio = statistics.median(ratios)
        ours, theirs = (statistics.median(figures) for figures in zip(*self.pairs))
        met = ratio >= self.target if self.is_rate else ratio <= self.target
        return table_row(
            self.what, self.show(ours), f"{self.beside}: {self.show(theirs)}",
            f"{ratio:.2f}x ({ratios[0]:.2f} to {ratios[-1]:.2f})",
            f"{'at least' if self.is_rate else 'at most'} {self.target:g}x", met)

    def show(self, figure: float) -> str:
        return f"{figure / 1e6:.1f} M/s" if self.is_rate else f"{figure:.3g} µs"


def table_row(what: str, ours: str, beside: str, ratio: str, target: str, met: bool) -> str:
    return f"| {what} | {ours} | {beside} | {ratio} | {target} | {'met' if met else 'missed'} |"


def alternate(rounds: int, ours: Callable[[], float], theirs: Callable[[], float]) -> Pairs:
    return [(ours(), theirs()) for _ in range(rounds)]


def measure_host(rounds: int) -> list[str]:
    with subjects.two_daemons() as (first, second):
        comparisons = [
            Comparison("soft, engine to engine: round trip", "UDP sockets", False, 1.25, alternate(
                rounds, lambda: first.bench("latency", second, SECONDS),
                lambda: subjects.udp("latency", SECONDS))),
            Comparison("the same: received rate", "UDP with offloads", True, 0.4, alternate(
                rounds, lambda: first.bench("rate", second, SECONDS),
                lambda: subjects.udp("rate", SECONDS))),
            Comparison("client to engine to client: rate", "UCX `tag_bw`", True, 1, alternate(
                rounds, lambda: second.bench("rate", second, SECONDS), subjects.ucx_rate)),
            Comparison("the same: round trip", "twice UCX `tag_lat`", False, 2.5, alternate(
                rounds, lambda: second.bench("latency", second, SECONDS), subjects.ucx_round_trip)),
        ]
        before = first.cpu_seconds(), second.cpu_seconds()
        time.sleep(IDLE_SECONDS)
        busiest = max(first.cpu_seconds() - before[0], second.cpu_seconds() - before[1])
        percent = 100 * busiest / IDLE_SECONDS
        memory = max(first.resident_mib(), second.resident_mib())
    return [*(comparison.row() for comparison in comparisons),
            table_row("idle daemon: CPU", f"{percent:.2f}% of a core", "", "", "at most 1%",
                      percent <= 1),
            table_row("idle daemon: resident memory", f"{memory:.0f} MiB", "", "", "at most 64 MiB",
                      memory <= 64)]


def measure_verbs(rounds: int, device: str) -> Pairs:
    with subjects.two_daemons(device) as (first, second):
        listing = subjects.output([subjects.BUILD / "bin/rdmactl", "--run-dir", first.folder,
                                   "--json", "devices", "--explain"])
        gids = json.loads(listing)["devices"][0]["gids"]
        index = next(gid["index"] for gid in gids if gid["chosen"])
        return alternate(rounds, lambda: first.bench("latency", second, 2 * SECONDS),
                         lambda: subjects.perftest_round_trip(device, index))


def measure_guest(rounds: int) -> str:
    pairs = json.loads(subjects.output([
        subjects.ROOT / "tests/guest/run", sys.executable, __file__, "--verbs", "rxe0",
        "--rounds", rounds]))
    return Comparison("Soft-RoCE in an emulated guest, engine to engine: round trip",
                      "twice `ib_send_lat`", False, 1.5, pairs).row()


def machine() -> str:
    model = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    kernel = ".".join(os.uname().release.split(".")[:2])
    return (f"{len(os.sched_getaffinity(0))} CPUs of {model[1] if model else os.uname().machine}, "
            f"Linux {kernel}")


def main() -> None:
    parser = argparse.ArgumentParser(prog="./dev bench", description=__doc__)
    parser.add_argument("--rounds", type=int, default=9, choices=range(1, 16), metavar="1..15")
    parser.add_argument("--verbs", metavar="DEVICE",
                        help="only print round trips on this device, as [[rdmad, perftest], ...]")
    arguments = parser.parse_args()
    if arguments.verbs:
        print(json.dumps(measure_verbs(arguments.rounds, arguments.verbs)))
        return
    if subjects.CPUS[0] == subjects.CPUS[1]:
        sys.exit("the benchmark needs two CPUs; run it where this process may use two")
    table = "\n".join([
        f"Measured on {machine()}; medians of {arguments.rounds} rounds.", "",
        "| what | rdmad | beside | ratio (range) | target | result |", "|---" * 6 + "|",
        *measure_host(arguments.rounds), measure_guest(arguments.rounds)])
    print(table)
    DOCUMENT.write_text(re.sub(r"(?s)(?<=<!-- figures -->\n).*(?=<!-- end of figures -->)",
                               lambda _: table + "\n", DOCUMENT.read_text()))


if __name__ == "__main__":
    main()
