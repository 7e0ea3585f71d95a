"""Runs the commands of docs/cluster.md, each on the hosts that its block names."""

import contextlib
import os
import re

import pytest

from harness import BIN, ROOT, Process
from network import Network

pytestmark = pytest.mark.host_only

# The hosts share a file system, where each has a folder that is named by its address.
SCP = 'scp() { cp -r "$2" "../${3/://}"; }'


def commands():
    """Yields a host's name and a command."""
    blocks = re.findall(r"(?s)```sh\n(.*?)```", (ROOT / "docs/cluster.md").read_text())
    for block in blocks:
        heading, *lines = block.replace("\\\n", "").splitlines()
        assert heading.startswith("# on "), block
        for name in re.split(", | and ", heading.removeprefix("# on ")):
            yield from ((name, line) for line in lines)


@pytest.fixture
def hosts():
    """They have the manual's addresses."""
    with contextlib.closing(Network(3)) as network:
        yield dict(zip("abc", network.hosts))


def test_the_manual_leads_from_one_host_to_etcd(hosts, tmp_path_factory):
    homes = tmp_path_factory.mktemp("h")
    for host in hosts.values():
        (homes / host.address).mkdir()

    def start(name, line):
        host = hosts[name]
        process = Process([*host.prefix, "bash", "-o", "pipefail", "-c", f"{SCP}; {line}"],
                          cwd=homes / host.address,
                          env={"PATH": f"{BIN}:{os.environ['PATH']}", "NAME": name,
                               "ADDRESS": host.address, "RDMAD_RUN_DIR": homes / name,
                               "TSAN_OPTIONS": os.environ.get("TSAN_OPTIONS", "")})
        stack.callback(process.kill)
        return process

    daemons, receivers = {}, []
    with contextlib.ExitStack() as stack:
        for name, line in commands():
            if not line.endswith("&"):
                process = start(name, line)
                assert process.wait() == 0, f"{line}\n{process.stderr}"
                if "rdmactl send" in line:
                    assert receivers[-1].wait() == 0 and receivers[-1].stdout == b"hello\n"
                continue
            if line.startswith("rdmad ") and name in daemons:
                assert daemons[name].stop() == 0
            process = start(name, "exec " + line.removesuffix("&"))
            if line.startswith("rdmad "):
                daemons[name] = process.wait_for_stderr("is ready")
            elif line.startswith("rdmactl recv"):
                receivers.append(process)
    assert len(receivers) == 3
