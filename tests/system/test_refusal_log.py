"""The directory server says whose certificate it refused."""

import re

import pytest

from api import Client, Code, refused
from authority import Authority
from harness import failed, random_loopback, run

pytest_plugins = ["api_fixtures"]
pytestmark = pytest.mark.host_only


def test_each_refusal_is_logged_once_with_the_callers_address(start_daemon, closing, tmp_path):
    host, ours, foreign = random_loopback(), Authority(tmp_path / "a"), Authority(tmp_path / "b")
    address = f"{host}:7471"
    server = start_daemon("holder", flags=[
        "--listen", address, "--tls-dir", ours.issue("holder", tmp_path / "tls", "--host", host)])

    def lines(cause):
        return re.findall(rf"refused the caller at 127\.[\d.]+:\d+: .*{cause}",
                          server.process.stderr)

    admin = ours.issue("ann", tmp_path / "ann", role="admin")
    assert run("rdmactl", "--server", address, "--tls-dir", admin, "status").returncode == 0
    assert lines("") == []

    stranger = foreign.issue("stranger", tmp_path / "stranger")
    expired = ours.sign("/OU=rdmad-node/CN=old", host, tmp_path / "old", seconds=-30)
    client = closing(Client(address, tls_dir=ours.issue("front", tmp_path / "f", role="client")))
    for _ in range(3):
        failed(run("rdmactl", "--server", address, "--tls-dir", stranger, "status"), "foreign")
        with refused(Code.UNAVAILABLE):
            closing(Client(address, tls_dir=expired)).admin.GetStatus()
        with refused(Code.PERMISSION_DENIED):
            client.registry.GrantLease(period_ms=1000)
    causes = ["cluster's authority", "has expired", "front.*node role"]
    server.process.wait_for(lambda: all(map(lines, causes)), "the log lines")
    assert len(lines("")) == len(causes)
