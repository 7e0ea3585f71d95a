"""The comparisons for datagrams."""

import time

import subjects
from report import RATE, SECONDS, TIME, alternate, comparison, limit, observation

IDLE_SECONDS = 10


def rows(rounds: int) -> list[str]:
    with subjects.two_daemons() as (first, second):
        table = [
            comparison("soft, engine to engine: round trip", "UDP sockets", TIME, 1.25, alternate(
                rounds, lambda: first.bench("latency", second, SECONDS, "--datagram"),
                lambda: subjects.udp("latency", SECONDS))),
            comparison("the same: received rate", "UDP with offloads", RATE, 0.4, alternate(
                rounds, lambda: first.bench("rate", second, SECONDS, "--datagram"),
                lambda: subjects.udp("rate", SECONDS))),
            observation("client to engine to client: rate", RATE, [
                second.bench("rate", second, SECONDS, "--datagram") for _ in range(rounds)]),
            observation("the same: round trip", TIME, [
                second.bench("latency", second, SECONDS, "--datagram") for _ in range(rounds)]),
        ]
        before = first.cpu_seconds(), second.cpu_seconds()
        time.sleep(IDLE_SECONDS)
        busiest = max(first.cpu_seconds() - before[0], second.cpu_seconds() - before[1])
        memory = max(first.memory_kib("VmRSS"), second.memory_kib("VmRSS")) / 1024
    return [*table, limit("idle daemon: CPU", 100 * busiest / IDLE_SECONDS, "% of a core", 1),
            limit("idle daemon: resident memory", memory, "MiB", 64)]
