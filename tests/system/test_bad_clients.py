"""A well-behaved neighbour beside clients that do their worst."""

import contextlib
import random
import subprocess
import sys

import pytest

import rogue
from harness import Process, unique, wait_until
from station import numbered_lines

pytest_plugins = ["api_fixtures"]


@contextlib.contextmanager
def neighbour(alpha, beta, operator):
    """Gives a function that passes more lines. All must arrive, and the daemon end up empty."""
    before, path, sent = operator.quiet_objects(), unique("group") + "/sink", bytearray()
    recv = alpha.spawn("recv", path).wait_for_stderr("ready")
    send = beta.spawn("send", path, "--lines", stdin=subprocess.PIPE)

    def pass_lines():
        lines = numbered_lines(200)
        send.popen.stdin.write(lines)
        send.popen.stdin.flush()
        sent.extend(lines)
        send.wait_for(lambda: recv.stdout_size >= len(sent), "the neighbour's lines")

    yield pass_lines
    pass_lines()
    send.popen.stdin.close()
    assert (send.wait(), recv.stop(), recv.stdout) == (0, 0, sent)
    wait_until(lambda: operator.objects() == before, "the daemon to hold nothing of theirs")


@pytest.mark.host_only
@pytest.mark.parametrize("misdeed", rogue.MISDEEDS)
def test_a_neighbour_loses_nothing(alpha, beta, operator, misdeed):
    with neighbour(alpha, beta, operator) as pass_lines:
        process = Process([sys.executable, rogue.__file__, alpha.run_dir, "g", misdeed, 1])
        try:
            process.wait_for(lambda: pass_lines() or process.stdout.count(b"\n") >= 2, "2 rounds")
        finally:
            process.kill()


def test_clients_that_die_at_random_moments(alpha, beta, operator):
    chance = random.Random(1)
    with neighbour(alpha, beta, operator) as pass_lines:
        for _ in range(6):
            victim = alpha.spawn("bench", "bandwidth", chance.choice(["alpha", "beta"]),
                                 "--size", chance.choice([64, 5000, 200_000]), "--seconds", 60)
            # From its first object to the midst of its traffic.
            idle, moment = operator.objects(), chance.randrange(3)
            victim.wait_for(lambda: operator.objects() != idle, "its session")
            for _ in range(moment):
                pass_lines()
            victim.kill()
