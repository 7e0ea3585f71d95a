"""Turns pairs of figures into rows of a Markdown table."""

import statistics
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

HEADER = ["| what | rdmad | beside | ratio (range) | target | result |", "|---" * 6 + "|"]
SECONDS = 1.0

Pairs = list[tuple[float, float]]


@dataclass
class Unit:
    name: str
    scale: float
    more_is_better: bool

    def show(self, figure: float) -> str:
        return f"{float(f'{figure / self.scale:.3g}'):g} {self.name}"


TIME = Unit("µs", 1, False)
DURATION = Unit("s", 1, False)
RATE = Unit("M/s", 1e6, True)
BANDWIDTH = Unit("GB/s", 1e9, True)
INSTRUCTIONS = Unit("instructions", 1, False)


def alternate(rounds: int, ours: Callable[[], float], theirs: Callable[[], float]) -> Pairs:
    return [(ours(), theirs()) for _ in range(rounds)]


def row(*cells: str) -> str:
    return "| " + " | ".join(cells) + " |"


def verdict(met: bool) -> str:
    return "met" if met else "missed"


def limit(what: str, figure: float, unit: str, most: float) -> str:
    return row(what, f"{float(f'{figure:.3g}'):g} {unit}", "", "", f"at most {most:g} {unit}",
               verdict(figure <= most))


def observation(what: str, unit: Unit, figures: list[float]) -> str:
    return row(what, unit.show(statistics.median(figures)), "", "", "", "")


def median_ratio(pairs: Pairs) -> float:
    return statistics.median(ours / theirs for ours, theirs in pairs)


def comparison(what: str, beside: str, unit: Unit, target: float | None, pairs: Pairs) -> str:
    ratios = sorted(ours / theirs for ours, theirs in pairs)
    ratio = median_ratio(pairs)
    ours, theirs = (statistics.median(figures) for figures in zip(*pairs))
    spread = f" ({ratios[0]:.2f} to {ratios[-1]:.2f})" if len(ratios) > 1 else ""
    goal = ["", ""]
    if target is not None:
        goal = [f"{'at least' if unit.more_is_better else 'at most'} {target:g}x",
                verdict(ratio >= target if unit.more_is_better else ratio <= target)]
    return row(what, unit.show(ours), f"{beside}: {unit.show(theirs)}",
               f"{ratio:.2f}x{spread}", *goal)


def table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> list[str]:
    return [row(*header), "|---" * len(header) + "|", *(row(*cells) for cells in rows)]


def show_size(size: int) -> str:
    for unit, name in (1 << 20, "MiB"), (1 << 10, "KiB"):
        if size % unit == 0:
            return f"{size // unit} {name}"
    return f"{size:,} B"


def with_table(document: str, part: str, table: str) -> str:
    """Puts `table` between the marks of `part`."""
    mark = f"<!-- {part} -->\n"
    start = document.index(mark) + len(mark)
    return document[:start] + table + document[document.index("<!-- end -->", start):]
