"""The comparisons on the null device."""

from null_device import instructions, run
from report import INSTRUCTIONS, RATE, alternate, comparison, limit
from subjects import MIB, PAYLOAD

ENDS = {"Sender": "sent", "Receiver": "received"}
MOST_INSTRUCTIONS = {"datagrams": 150, "messages": 300}
COUNT = 3_200_000


def counts(kind: str) -> list[str]:
    load = run(kind, PAYLOAD, COUNT)
    return [*(limit(f"64-byte {kind}, each {verb}", instructions(end, kind, PAYLOAD, 32_000),
                    "instructions", MOST_INSTRUCTIONS[kind]) for end, verb in ENDS.items()),
            limit("the same: for each, both engines' device doorbells",
                  load["doorbells"] / load["count"], "doorbells", 1 / 16)]


def rates(rounds: int, kind: str) -> list[str]:
    def rate(peers: int = 1, idle: int = 0) -> float:
        slow = kind == "messages" and peers > 1
        return run(kind, PAYLOAD, COUNT // 10 if slow else COUNT, peers, idle)["rate"]
    return [comparison("the same: rate beside 2,000 idle endpoints", "alone", RATE, 0.95,
                       alternate(rounds, lambda: rate(idle=2000), rate)),
            comparison("the same: rate round-robin to 10,000 peers", "to one", RATE, 0.7,
                       alternate(rounds, lambda: rate(peers=10_000), rate))]


def rows(rounds: int) -> list[str]:
    small = [row for kind in MOST_INSTRUCTIONS for row in counts(kind) + rates(rounds, kind)]
    many = limit("64-byte messages round-robin to 10,000 peers, each sent",
                 instructions("Sender", "messages", PAYLOAD, 32_000, 10_000), "instructions", 1000)
    return small + [many] + [
        comparison(f"1 MiB on RC, {verb}", "on UD", INSTRUCTIONS, 0.05,
                   [(instructions(end, "rc", MIB, 64), instructions(end, "messages", MIB, 64))])
        for end, verb in ENDS.items()]
