"""The comparisons on a verbs device, which two daemons share."""

import json

import subjects
from report import BANDWIDTH, SECONDS, TIME, alternate, comparison, limit
from subjects import MIB, Daemon


def chosen_gid(daemon: Daemon) -> tuple[str, int]:
    """The port's kinds of link, and the index of its GID."""
    listing = subjects.output([subjects.BUILD / "bin/rdmactl", "--run-dir", daemon.folder,
                               "--json", "devices", "--explain"])
    port = json.loads(listing)["devices"][0]
    return port["link"], next(gid["index"] for gid in port["gids"] if gid["chosen"])


def rows(rounds: int, device: str) -> list[str]:
    with subjects.two_daemons(device) as (first, second):
        link, index = chosen_gid(first)

        def bandwidth() -> float:
            return first.bench("bandwidth", second, 3 * SECONDS, size=MIB)

        def copied() -> int:
            return first.counter("bytes_copied") + second.counter("bytes_copied")

        table = []
        if "ud" in link:
            table.append(comparison(
                "64-byte datagrams: round trip", "twice `ib_send_lat -c UD`", TIME, 1.5, alternate(
                    rounds, lambda: first.bench("latency", second, 2 * SECONDS, "--datagram"),
                    lambda: subjects.perftest_round_trip(device, index))))
        if "rc" in link:
            # This makes the link, and tells how many messages take perftest as long.
            count = max(int(bandwidth() * 3 * SECONDS / MIB), 5)
            before = copied(), second.counter("rc_bytes_received")
            table.append(comparison(
                "1 MiB messages: bandwidth", "`ib_send_bw -c RC`", BANDWIDTH, 0.85, alternate(
                    rounds, bandwidth, lambda: subjects.perftest_bandwidth(device, index, count))))
            messages = (second.counter("rc_bytes_received") - before[1]) / MIB
            table.append(limit("the same: `bytes_copied` by both engines, for each message",
                               (copied() - before[0]) / messages, "bytes", 100))
    return table
