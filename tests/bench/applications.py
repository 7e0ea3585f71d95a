"""Two programs on the C++ SDK, beside the two programs of ucx_perftest."""

import subjects
from report import BANDWIDTH, RATE, TIME, alternate, comparison
from sdks import CPP, figure, receiver
from subjects import MIB, Daemon


def beside_ucx(rounds: int, place: str, near: Daemon, far: Daemon, transports: str,
               yardstick: str, small_messages: int) -> list[str]:
    def ours(receiving: str, sending: str) -> float:
        with receiver(CPP, receiving, far):
            return figure(CPP, sending, near.folder)

    return [
        comparison(f"{place}, 64 bytes: round trip", yardstick, TIME, None, alternate(
            rounds, lambda: ours("echo", "ask"),
            lambda: subjects.ucx_round_trip(transports, small_messages // 4))),
        comparison(f"{place}, 64 bytes: rate", yardstick, RATE, None, alternate(
            rounds, lambda: ours("sink", "spray"),
            lambda: subjects.ucx_rate(transports, small_messages))),
        comparison(f"{place}, 1 MiB: bandwidth", yardstick, BANDWIDTH, None, alternate(
            rounds, lambda: ours("sink", "pour"),
            lambda: MIB * subjects.ucx_rate(transports, 2000, MIB)))]


def rows(rounds: int) -> list[str]:
    with subjects.two_daemons() as (first, second):
        return [*beside_ucx(rounds, "two daemons", first, second, "tcp", "UCX on TCP", 150_000),
                *beside_ucx(rounds, "one daemon", first, first, "posix,cma,self",
                            "UCX on shared memory", 4_000_000)]
