"""The comparisons for reliable messages. They change the firewall, so need their own namespace."""

import time

import subjects
from programs import CPP, figure, round_trip
from report import BANDWIDTH, RATE, SECONDS, TIME, alternate, comparison, limit, observation
from subjects import MIB, PAYLOAD, Daemon

CLIENTS = subjects.BUILD / "testbin/message_clients"
CROWD = 100  # Endpoints on each side, each with all the others as its peers.


def bandwidth(first: Daemon, second: Daemon, percent_lost: int) -> float:
    """The rule is there at 0% too, so that both figures pay for it."""
    subjects.output(["nft", "add table inet loss; "
                     "add chain inet loss input { type filter hook input priority 0; }; "
                     "add rule inet loss input udp dport 4791 "
                     f"numgen random mod 100 < {percent_lost} drop"])
    try:
        return first.bench("bandwidth", second, SECONDS, size=MIB)
    finally:
        subjects.output(["nft", "delete table inet loss"])


def between_engines(rounds: int, first: Daemon, second: Daemon) -> list[str]:
    def figures(measure: str, size: int) -> list[float]:
        return [first.bench(measure, second, SECONDS, size=size) for _ in range(rounds)]

    def under_loss(what: str) -> str:
        return comparison(what, "without loss", BANDWIDTH, 0.5, alternate(
            rounds, lambda: bandwidth(first, second, 1), lambda: bandwidth(first, second, 0)))

    rows = [
        observation("64 bytes: round trip", TIME, figures("latency", PAYLOAD)),
        observation("64 bytes: rate", RATE, figures("rate", PAYLOAD)),
        observation("1 MiB: round trip", TIME, figures("latency", MIB)),
        observation("1 MiB: bandwidth", BANDWIDTH, figures("bandwidth", MIB)),
        under_loss("1 MiB: bandwidth at 1% loss, in bursts")]
    subjects.set_loopback("gso_max_segs", 1)
    rows.append(under_loss("the same, packet by packet and without offloads"))
    subjects.set_loopback("gso_max_segs", 65535)
    return rows


def between_clients(rounds: int, first: Daemon, second: Daemon) -> str:
    socket = first.folder / "echo.sock"
    with subjects.background([*CPP, "serve", socket]) as server:
        subjects.wait_for(server, socket.exists)
        return comparison(
            "two clients and two engines on two CPUs: round trip", "a unary gRPC call", TIME, 1,
            alternate(rounds, lambda: round_trip(CPP, first, second),
                      lambda: figure(CPP, "call", socket)))


def memory_for_peers() -> str:
    with (subjects.two_daemons() as (first, second),
          subjects.background([CLIENTS, "hold", second.folder, CROWD])):
        first.ask("group", "wait", "crowd", "--members", CROWD, "--timeout", subjects.TIME_LIMIT)
        before = second.memory_kib("RssAnon")
        with subjects.background([CLIENTS, "visit", first.folder, CROWD]) as visitors:
            subjects.wait_for(visitors, lambda: second.counter("messages_sent") == CROWD**2)
            time.sleep(SECONDS)
            if second.counter("open_streams") != 2 * CROWD**2:
                raise RuntimeError("some peers were forgotten already; run on an idle machine")
            grown = second.memory_kib("RssAnon") - before
    return limit(f"daemon memory for each of {CROWD**2:,} idle peers", grown / CROWD**2, "KiB", 2)


def rows(rounds: int) -> list[str]:
    subjects.set_loopback()
    with subjects.two_daemons(first_flags=["--link", "ud"]) as (first, second):
        table = [*between_engines(rounds, first, second), between_clients(rounds, first, second)]
    return [*table, memory_for_peers()]
