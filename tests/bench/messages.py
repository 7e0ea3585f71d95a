"""The comparisons for reliable messages. They change the firewall, so need their own namespace."""

import os
import time

import subjects
from report import BANDWIDTH, RATE, SECONDS, TIME, alternate, comparison, limit
from subjects import MIB, Daemon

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
    def round_trip() -> float:
        return first.bench("latency", second, SECONDS)

    def under_loss(what: str) -> str:
        return comparison(what, "without loss", BANDWIDTH, 0.5, alternate(
            rounds, lambda: bandwidth(first, second, 1), lambda: bandwidth(first, second, 0)))

    rows = [
        comparison("64 bytes: round trip", "UCX on TCP", TIME, 0.9, alternate(
            rounds, round_trip, lambda: subjects.ucx_round_trip("tcp", 40_000))),
        comparison("the same", "libfabric rxd", TIME, None, alternate(
            rounds, round_trip, lambda: subjects.libfabric_round_trip(64, 20_000))),
        comparison("64 bytes: rate", "UCX on TCP", RATE, 25, alternate(
            rounds, lambda: first.bench("rate", second, SECONDS),
            lambda: subjects.ucx_rate("tcp", 150_000))),
        comparison("1 MiB: bandwidth", "UCX on TCP", BANDWIDTH, 0.7, alternate(
            rounds, lambda: first.bench("bandwidth", second, SECONDS, size=MIB),
            lambda: MIB * subjects.ucx_rate("tcp", 2000, MIB))),
        comparison("1 MiB: round trip", "libfabric rxd", TIME, None, alternate(
            rounds, lambda: first.bench("latency", second, SECONDS / 2, size=MIB),
            lambda: subjects.libfabric_round_trip(MIB, 40))),
        under_loss("1 MiB: bandwidth at 1% loss, in bursts")]
    subjects.output(["ip", "link", "set", "lo", "gso_max_segs", 1])
    rows.append(under_loss("the same, packet by packet and without offloads"))
    subjects.output(["ip", "link", "set", "lo", "gso_max_segs", 65535])
    return rows


def between_clients(rounds: int, first: Daemon, second: Daemon) -> str:
    socket = first.folder / "echo.sock"
    two_cpus = ["taskset", "-c", ",".join(map(str, subjects.CPUS)), CLIENTS]
    with (subjects.background([*two_cpus, "echo", second.folder]),
          subjects.background([*two_cpus, "serve", socket]) as server):
        first.ask("group", "wait", "bench", "--members", 1, "--timeout", subjects.TIME_LIMIT)
        subjects.wait_for(server, socket.exists)
        return comparison(
            "two clients and two engines on two CPUs: round trip", "a unary gRPC call", TIME, 1,
            alternate(rounds,
                      lambda: float(subjects.output([*two_cpus, "ask", first.folder, SECONDS])),
                      lambda: float(subjects.output([*two_cpus, "call", socket, SECONDS]))))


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


def in_own_namespace(rounds: int) -> list[str]:
    if os.readlink("/proc/self/ns/net") == os.environ["RDMAD_OUTER_NAMESPACE"]:
        raise RuntimeError("this part needs a network namespace of its own; use ./dev bench")
    subjects.output(["ip", "link", "set", "lo", "up"])
    with subjects.two_daemons() as (first, second):
        rows = [*between_engines(rounds, first, second), between_clients(rounds, first, second)]
    return [*rows, memory_for_peers()]
