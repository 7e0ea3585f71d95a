"""Programs of all three SDKs, on whichever device the tests use."""

import sys

import pytest

from harness import BIN, PYTHON_SDK, ROOT, TIMEOUT, Process, unique
from test_examples import environment

PYTHON = [sys.executable, "-B"]

CLIENT = """
import os, sys, rdmad
group, seconds = sys.argv[1], float(sys.argv[2])
with rdmad.connect() as client, client.open(group + "/good") as good:
    client.wait(group, names=["echo"], timeout=seconds)
    deaf = client.open(group + "/deaf", receive_depth=2, confirm_receives=True)
    for _ in range(600):
        deaf.post("echo", b"never read", seconds)
    deaf.flush(seconds)
    for size in 0, 64, 4097, 300_000:
        payload = os.urandom(size)
        good.send("echo", payload, seconds)
        assert good.recv(seconds) == (payload, "echo")
"""

BURST = """
import sys, rdmad
group, seconds = sys.argv[1], float(sys.argv[2])
with rdmad.connect() as client, client.open(group) as good:
    client.wait(group, names=["echo"], timeout=seconds)
    burst = [b"%d" % number for number in range(5000)]
    for payload in burst:
        good.post("echo", payload, seconds)
    good.flush(seconds)
    assert [good.recv(seconds).data for _ in burst] == burst
"""


@pytest.fixture
def start():
    started = []

    def start(daemon, *command):
        variables = environment(daemon) | {"PYTHONPATH": PYTHON_SDK}
        started.append(Process(command, env=variables))
        return started[-1]
    yield start
    for program in started:
        program.kill()


def test_the_c_example(alpha, start):
    program = start(alpha, BIN / "rdmad_example_c_echo")
    assert (program.wait(), program.stdout) == (0, b"cache says: hello\n"), program.stderr


@pytest.mark.parametrize("server", [
    [BIN / "rdmad_example_echo_server"], [*PYTHON, ROOT / "sdk/examples/python/echo_server.py"]],
    ids=["C++", "Python"])
@pytest.mark.parametrize("program", [CLIENT, pytest.param(BURST, marks=pytest.mark.host_only)],
                         ids=["beside one that never reads", "a burst that fills its window"])
def test_an_echo_server_answers_a_client(alpha, beta, start, server, program):
    group = unique("echo")
    start(beta, *server, f"{group}/echo").wait_for_stderr("ready")
    client = start(alpha, *PYTHON, "-c", program, group, TIMEOUT)
    assert (client.wait(), client.stderr) == (0, "")
