"""The comparisons on a verbs device, which two daemons share."""

import json

import subjects
import upgrades
from programs import CPP, C, figure, rate, receiver, round_trip
from report import BANDWIDTH, SECONDS, TIME, alternate, comparison, limit, show_size
from subjects import KIB, MIB, Daemon


def chosen_gid(daemon: Daemon) -> tuple[str, int]:
    """The port's kinds of link, and the index of its GID."""
    listing = subjects.output([subjects.BUILD / "bin/rdmactl", "--run-dir", daemon.folder,
                               "--json", "devices", "--explain"])
    port = json.loads(listing)["devices"][0]
    return port["link"], next(gid["index"] for gid in port["gids"] if gid["chosen"])


def rows(rounds: int, device: str) -> list[str]:
    with subjects.two_daemons([device, device]) as (first, second):
        link, index = chosen_gid(first)

        def copied() -> int:
            return first.counter("bytes_copied") + second.counter("bytes_copied")

        def theirs(program: str, size: int, count: int) -> float:
            return size * subjects.perftest_rate(program, device, index, size, count)

        def bandwidth(size: int) -> str:
            # This makes the link, and tells how many messages take perftest as long.
            count = int(rate(C, first, second, size) * 2 * SECONDS)
            return comparison(
                f"{show_size(size)}: bandwidth", "`ib_send_bw -c RC -q 4`", BANDWIDTH, 0.9,
                alternate(rounds, lambda: size * rate(C, first, second, size, 2 * SECONDS),
                          lambda: theirs("ib_send_bw", size, count)))

        def writes() -> str:
            def ours() -> float:
                return figure(CPP, "write", first.folder, MIB, 2 * SECONDS)

            with receiver([*CPP, "blocks", second.folder, 32, MIB], second):
                count = int(ours() * 2 * SECONDS / MIB)
                return comparison(
                    "write, 32 ranges of 1 MiB", "`ib_write_bw -c RC -q 4`", BANDWIDTH, 0.85,
                    alternate(rounds, ours, lambda: theirs("ib_write_bw", MIB, count)))

        table = []
        if "ud" in link:
            table.append(comparison(
                "64 bytes: round trip", "twice `ib_send_lat -c UD`", TIME, None, alternate(
                    rounds, lambda: round_trip(C, first, second, seconds=2 * SECONDS),
                    lambda: subjects.perftest_round_trip(device, index))))
        if "rc" in link:
            table.append(bandwidth(64 * KIB))
            before = copied(), second.counter("rc_bytes_received")
            table.append(bandwidth(MIB))
            messages = (second.counter("rc_bytes_received") - before[1]) / MIB
            table.append(limit("the same: `bytes_copied` by both engines, for each message",
                               (copied() - before[0]) / messages, "bytes", 100))
            table.append(writes())
    return [*table, limit("100 endpoints: the longest pause at a hand-over",
                          upgrades.longest_pause(rounds, 100, 0, [device, device]), "ms", 50)]
