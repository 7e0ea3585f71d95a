"""What a flooding client costs a light one."""

import statistics

import subjects
from messages import CLIENTS
from report import TIME, alternate, comparison
from subjects import CPUS, MIB, PAYLOAD


def rows(rounds: int) -> list[str]:
    with subjects.two_daemons() as (first, _):
        def p99(flood: int) -> float:
            return float(subjects.output(
                ["taskset", "-c", CPUS[1], CLIENTS, "beside", first.folder, flood]))

        def compare(what: str, flood: int) -> str:
            pairs = alternate(rounds, lambda: p99(flood), lambda: p99(0))
            # Five times, or 100 µs if that is more.
            target = max(5, round(100 / statistics.median(alone for _, alone in pairs), 1))
            return comparison(f"p99 round trip beside {what}", "alone", TIME, target, pairs)
        return [compare("64-byte messages", PAYLOAD), compare("1 MiB messages", MIB)]
