"""Two programs on the C API beside the two programs of ucx_perftest, at every size."""

import math
import statistics
from collections.abc import Callable
from dataclasses import dataclass

import chart
import programs
import report
import subjects
import ucx
from report import BANDWIDTH, TIME, Pairs, alternate, median_ratio, show_size
from subjects import KIB, MIB, Daemon

SIZES = [8, 64, 250, 1000, 3000, 8 * KIB, 20_000, 64 * KIB, 100_000, 300_000, MIB, 4_000_000,
         16 * MIB, 60_000_000, 256 * MIB]
SECONDS = 0.25
LOOPBACK_MTU = 65536
CHART = subjects.ROOT / "docs/ucx.svg"


@dataclass
class Setting:
    name: str
    mtu: int
    yardstick: ucx.Transport
    # The targets, each with the largest size that it is for.
    least_rate: list[tuple[float, float]]
    most_round_trip: list[tuple[float, float]]


def two_daemons(name: str, mtu: int) -> Setting:
    return Setting(f"two daemons, {name}", mtu, ucx.TCP,
                   [(16 * KIB, 2), (128 * KIB, 1.3), (math.inf, 1)],
                   [(KIB, 1.7), (32 * KIB, 2), (math.inf, 1)])


SETTINGS = [two_daemons("loopback", LOOPBACK_MTU), two_daemons("MTU 9000", 9000),
            two_daemons("MTU 1500", 1500),
            Setting("one daemon", LOOPBACK_MTU, ucx.SHARED_MEMORY, [(256, 2), (math.inf, 1)],
                    [(math.inf, 1.2)])]


def target(targets: list[tuple[float, float]], size: int) -> float:
    return next(ratio for largest, ratio in targets if size <= largest)


def sweep(rounds: int, near: Daemon, far: Daemon, modes: tuple[str, str],
          theirs: Callable[[int, float], float]) -> dict[int, Pairs]:
    def pairs(size: int) -> Pairs:
        return alternate(rounds,
                         lambda: programs.figure(programs.C, modes[1], near.folder, size, SECONDS),
                         lambda: theirs(size, SECONDS))

    with programs.receiver([*programs.C, modes[0], far.folder], far):
        return {size: pairs(size) for size in SIZES}


def measure(rounds: int, setting: Setting) -> tuple[dict[int, Pairs], dict[int, Pairs]]:
    subjects.set_loopback("mtu", setting.mtu)
    with subjects.two_daemons() as (near, second):
        far = second if setting.yardstick is ucx.TCP else near
        return (sweep(rounds, near, far, ("sink", "pour"), setting.yardstick.rate),
                sweep(rounds, near, far, ("echo", "ask"), setting.yardstick.round_trip))


def describe(setting: Setting, rates: dict[int, Pairs], times: dict[int, Pairs]) -> list[str]:
    def ours(pairs: Pairs) -> float:
        return statistics.median(figure for figure, _ in pairs)

    def judged(ratio: float, goal: float, met: bool) -> list[str]:
        return [f"{ratio:.2f}x", f"{goal:g}x, {report.verdict(met)}"]

    def cells(size: int) -> list[str]:
        rate, time = median_ratio(rates[size]), median_ratio(times[size])
        least, most = target(setting.least_rate, size), target(setting.most_round_trip, size)
        return [show_size(size), BANDWIDTH.show(size * ours(rates[size])),
                *judged(rate, least, rate >= least), TIME.show(ours(times[size])),
                *judged(time, most, time <= most)]

    step, size = min((larger * ours(rates[larger]) / (smaller * ours(rates[smaller])), larger)
                     for smaller in SIZES for larger in SIZES if smaller < larger <= 4.2 * smaller)
    return [f"**{setting.name[0].upper()}{setting.name[1:]}**, beside {setting.yardstick.name}. "
            f"From a size to a larger one, our bandwidth falls most at {show_size(size)}: to "
            f"{step:.2f}x (at least 0.6x, {report.verdict(step >= 0.6)}).", "",
            *report.table(["size", "bandwidth", "ratio", "at least", "round trip", "ratio",
                           "at most"], map(cells, SIZES)), ""]


def lines(rounds: int) -> list[str]:
    text = [f"UCX is {' or '.join(sorted(ucx.releases()))}.", ""]
    curves = {}
    for setting in SETTINGS:
        rates, times = measure(rounds, setting)
        text += describe(setting, rates, times)
        curves[setting.name] = ([median_ratio(rates[size]) for size in SIZES],
                                [median_ratio(times[size]) for size in SIZES])
    chart.draw(CHART, SIZES, curves)
    return text[:-1]
