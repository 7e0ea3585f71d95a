"""Measures rdmad beside its yardsticks, and writes the tables in docs/performance.md."""

import argparse
import os
import re
import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path

import applications
import datagrams
import directories
import distance
import engines
import failover
import interfaces
import mesh
import messages
import monitoring
import mpi
import neighbours
import report
import sdks
import subjects
import transfers
import upgrades
import verbs

DOCUMENT = subjects.ROOT / "docs/performance.md"
Part = Callable[[int], list[str]]  # Gives its lines, from so many rounds.


def guest_rows(rounds: int) -> list[str]:
    table = subjects.output([subjects.ROOT / "tests/guest/run", "--timeout", 900, sys.executable,
                             __file__, "--verbs", "rxe0", "--rounds", rounds], limit=None)
    return table.splitlines()[len(report.HEADER):]


def in_namespace(part: str, rounds: int) -> list[str]:
    command: list[object] = ["unshare", "--user", "--map-root-user", "--net", sys.executable,
                             __file__, "--in-namespace", part, "--rounds", rounds]
    return subjects.output(command, limit=None, PATH=os.environ["PATH"] + ":/usr/sbin",
                           RDMAD_OUTER_NAMESPACE=os.readlink("/proc/self/ns/net")).splitlines()


def with_header(rows: Part) -> Part:
    return lambda rounds: [*report.HEADER, *rows(rounds)]


def machine() -> str:
    model = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    kernel = ".".join(os.uname().release.split(".")[:2])
    return (f"{len(os.sched_getaffinity(0))} CPUs of {model[1] if model else os.uname().machine}, "
            f"Linux {kernel}")


def publish(service: str, rounds: int, lines: list[str]) -> None:
    table = "\n".join([f"Measured on {machine()}, in {rounds} rounds.", "", *lines, ""])
    print(table)
    DOCUMENT.write_text(report.with_table(DOCUMENT.read_text(), service, table))


def main() -> None:
    # These change network interfaces, or the firewall.
    isolated = {"applications": applications.lines, "distance": with_header(distance.rows),
                "failover": with_header(failover.rows), "messages": with_header(messages.rows)}
    tables = {"datagrams": datagrams.rows, "guest": guest_rows, "engine": engines.rows,
              "neighbours": neighbours.rows, "directory": directories.rows, "sdks": sdks.rows,
              "monitoring": monitoring.rows, "mesh": mesh.rows, "transfers": transfers.rows,
              "upgrades": upgrades.rows, "mpi": mpi.rows}
    services: dict[str, Part] = {
        **{part: partial(in_namespace, part) for part in isolated}, "interfaces": interfaces.lines,
        **{part: with_header(rows) for part, rows in tables.items()}}
    parser = argparse.ArgumentParser(prog="./dev bench", description=__doc__)
    parser.add_argument("--rounds", type=int, default=7, choices=range(1, 16), metavar="1..15")
    parser.add_argument("--only", choices=services, help="measure one part")
    parser.add_argument("--verbs", metavar="DEVICE",
                        help="only print a table for this device")
    parser.add_argument("--in-namespace", choices=isolated, help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if subjects.CPUS[0] == subjects.CPUS[1]:
        sys.exit("the benchmark needs two CPUs; run it where this process may use two")
    if arguments.verbs:
        print("\n".join([*report.HEADER, *verbs.rows(arguments.rounds, arguments.verbs)]))
    elif arguments.in_namespace:
        print("\n".join(isolated[arguments.in_namespace](arguments.rounds)))
    else:
        for service in [arguments.only] if arguments.only else services:
            publish(service, arguments.rounds, services[service](arguments.rounds))


if __name__ == "__main__":
    main()
