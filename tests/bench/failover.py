"""How long a stream stops when one of two cables dies under it."""

import contextlib
import subprocess
import time
from collections.abc import Sequence

import programs
import subjects
from programs import C
from report import limit, show_size
from subjects import MIB, PAYLOAD, Daemon

CABLES = {"its cable": 1, "the other cable": 2}


def faults(cable: int, inside: list[object]) -> dict[str, tuple[list[object], list[object]]]:
    """Each with its remedy."""
    link: list[object] = ["ip", "link", "set", f"e{cable}"]
    drop = (f"add table ip cut; add chain ip cut in {{ type filter hook input priority 0; }}; "
            f"add rule ip cut in ip saddr 10.{cable}.0.1 drop")
    return {"goes down": ([*link, "down"], [*link, "up"]),
            "goes silent": ([*inside, "nft", drop], [*inside, "nft", "delete table ip cut"])}


def longest_pause(near: Daemon, far: Daemon, size: int, fault: Sequence[object]) -> float:
    """Between two rises of the receiver's count, which is read every few milliseconds."""
    with (programs.receiver([*C, "sink", far.folder], far),
          subjects.background([*C, "pour", near.folder, 60, size]) as sender,
          contextlib.ExitStack() as stack):
        count, rose_at, longest = 0, time.monotonic(), 0.0
        strike_at, end = rose_at + 1, rose_at + 4
        while (now := time.monotonic()) < end:
            if now < strike_at:
                longest = 0
            elif fault:
                stack.enter_context(subprocess.Popen([str(word) for word in fault]))
                fault = []
            longest = max(longest, now - rose_at)
            if (latest := far.counter("messages_received")) != count:
                count, rose_at = latest, now
        if sender.poll() is not None:
            raise RuntimeError("the sender has failed")
    return longest


def rows(rounds: int) -> list[str]:
    def measure(size: int, fault: list[object], remedy: list[object]) -> float:
        with subjects.two_daemons(["soft:e1 soft:e2"] * 2, second_prefix=inside) as (near, far):
            pause = longest_pause(near, far, size, fault)
        subjects.output(remedy)
        return pause

    with subjects.second_namespace() as (holder, inside):
        hosts: list[list[object]] = [[], inside]
        for cable in CABLES.values():
            name = f"e{cable}"
            subjects.output(["ip", "link", "add", name, "type", "veth", "peer", name,
                             "netns", holder])
            for end, prefix in enumerate(hosts, 1):
                subjects.output([*prefix, "ip", "address", "add", f"10.{cable}.0.{end}/24",
                                 "dev", name])
                subjects.output([*prefix, "ip", "link", "set", name, "up"])
        # Only a message that is striped uses the other cable.
        return [limit(f"{show_size(size)}: the longest pause when {which} {how}",
                      max(measure(size, *commands) for _ in range(rounds)), "s", 1)
                for size, which in ((PAYLOAD, "its cable"), (4 * MIB, "its cable"),
                                    (4 * MIB, "the other cable"))
                for how, commands in faults(CABLES[which], inside).items()]
