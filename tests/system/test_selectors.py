"""Selecting a verbs port by what is the same on every host."""

import pytest

from harness import TEST_DEVICE, failed, run

pytestmark = pytest.mark.verbs_only


def test_a_subnet_selects_the_port_and_its_gid(start_daemon, tmp_path):
    daemon = start_daemon(device="subnet=2001:db8::/64")
    port = daemon.port()
    assert port["name"] == TEST_DEVICE and port["gid"].startswith("2001:db8::")
    assert daemon.json("ping", daemon.node, "-c", 2)["received"]
    failed(run("rdmad", "--run-dir", tmp_path, "--device", "subnet=198.51.100.0/24"),
           "no interface of this host", "198.51.100.0/24")
