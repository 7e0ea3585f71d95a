"""Languages with no SDK, using the installed .proto files."""

import re
import shutil

import pytest

from harness import ROOT, Process
from installing import UNPRIVILEGED, tool, user_environment

EXAMPLES = ROOT / "sdk/examples"


def build_node(scratch, protos):
    copy = shutil.copytree(EXAMPLES / "node", scratch / "node",
                           ignore=shutil.ignore_patterns("node_modules"))
    tool("npm", "ci", "--ignore-scripts", "--no-audit", "--no-fund", "--prefer-offline", cwd=copy)
    return ["node", copy / "main.js", protos]


def build_go(scratch, protos):
    tool(EXAMPLES / "go/build", protos, scratch / "go-example")
    return [scratch / "go-example"]


@pytest.fixture(scope="module", params=[build_node, build_go], ids=["node", "go"])
def command(request, scratch, sdk):
    return request.param(scratch, sdk / "share/rdmad/proto")


@pytest.fixture
def example(command, daemon):
    """Started, and waiting for shop/echo."""
    program = Process([*UNPRIVILEGED, *command, daemon.client_socket, "shop/echo"], cwd="/",
                      env=user_environment(daemon))
    try:
        program.wait_for(lambda: b"watching" in program.stdout, "the watch")
        yield program
    finally:
        program.kill()


def test_it_makes_resources_sees_a_cpp_endpoint_join_and_talks_to_it(example, daemon,
                                                                     start_echo_server):
    assert daemon.json("av", "show", "peers")["group"] == "shop"
    start_echo_server("shop/echo")
    assert example.wait() == 0, example.stderr
    assert example.stdout.decode().splitlines() == [
        "the vector peers follows shop on a soft device",
        "watching shop",
        "echo has joined",
        "echo answered with the same 5 bytes",
        f"echo answered with the same {5 << 20} bytes"]


def test_it_fails_when_the_daemon_dies(example, daemon):
    daemon.kill()
    assert example.wait() == 1
    assert "UNAVAILABLE" in example.stderr.upper()


def test_the_lock_file_names_no_registry():
    assert not re.findall(r'"resolved".*', (EXAMPLES / "node/package-lock.json").read_text())
