"""The comparisons on the null device."""

from null_device import instructions
from report import INSTRUCTIONS, comparison
from subjects import MIB

ENDS = {"Sender": "sent", "Receiver": "received"}


def rows(rounds: int) -> list[str]:
    return [comparison(f"1 MiB on RC, {verb}", "on UD", INSTRUCTIONS, 0.05,
                       [(instructions(end, "rc", MIB, 64), instructions(end, "messages", MIB, 64))])
            for end, verb in ENDS.items()]
