"""Certificates that expire, change or do not fit, between daemons."""

import pytest

from authority import Authority
from cluster import PORT, embedded_only
from harness import run, succeeded, wait_until

pytest_plugins = ["cluster_fixtures"]
pytestmark = [pytest.mark.host_only, embedded_only]


@pytest.mark.parametrize("name", ["sender", "holder"])
def test_a_certificate_expires_and_is_replaced(cluster, workload, name):
    node = cluster[name]
    affected = cluster.clients() if name == "holder" else [node]
    declared = node.json("status")["certificate_expires"]
    cluster.authority.sign(f"/OU=rdmad-node/CN={name}", node.host.address, node.tls, seconds=5)
    wait_until(lambda: node.json("status")["certificate_expires"] < declared, "the reload")
    with cluster.disconnected(*affected):
        wait_until(lambda: "expired" in node.json("status")["certificate_problem"], "the expiry")
    for each in affected:
        each.wait_for_outage("expired")
        workload.leave(each)
    workload.wait_for_lapse(cluster["sender"], seen_by=cluster["holder"])
    workload.join(cluster["holder"])
    workload.stream.assert_flows()

    cluster.issue(name)
    workload.finish()
    assert node.json("status")["certificate_problem"] == ""


def test_every_certificate_moves_to_a_new_authority(cluster, workload, tmp_path):
    def trust(*authorities):
        for node in cluster.nodes.values():
            (node.tls / "ca.crt").write_bytes(
                b"".join(each.certificate.read_bytes() for each in authorities))

    old, new = cluster.authority, Authority(tmp_path / "new-authority")
    trust(old, new)
    for name, node in cluster.nodes.items():
        issued = new.issue(name, tmp_path / f"new-{name}", "--host", node.host.address)
        for file in "tls.key", "tls.crt":
            (node.tls / file).write_bytes((issued / file).read_bytes())
        workload.change(node)
    trust(new)
    with cluster.disconnected(*cluster.clients()):
        workload.stream.assert_flows()
    workload.finish()

    admin, spare = new.issue("ann", tmp_path / "ann", role="admin"), cluster.hosts["spare"]
    for name, node in cluster.nodes.items():
        assert name in succeeded(run("rdmactl", "--server", f"{node.host.address}:{PORT}",
                                     "--tls-dir", admin, "status", prefix=spare.prefix))


@pytest.mark.parametrize("trusts_the_holder", [False, True])
def test_a_daemon_with_a_foreign_certificate_is_told_so(cluster, tmp_path, trusts_the_holder):
    holder, foreign = cluster.start("holder"), Authority(tmp_path / "foreign")
    tls = cluster.issue("spare", authority=foreign)
    if trusts_the_holder:
        (tls / "ca.crt").write_bytes(foreign.certificate.read_bytes()
                                     + cluster.authority.certificate.read_bytes())
    cluster.start("spare", tls=tls).wait_for_outage(holder.host.address, "certificate", "authority")
    assert list(holder.members("nodes")) == ["holder"]


def test_a_holder_whose_certificate_is_for_another_host_is_refused(cluster):
    tls = cluster.authority.issue("holder", cluster.folder / "holder", "--host", "other.example")
    holder = cluster.start("holder", tls=tls)
    cluster.start("spare").wait_for_outage(holder.host.address, "other.example", "--host")
    assert list(holder.members("nodes")) == ["holder"]

    cluster.issue("holder")
    wait_until(lambda: "spare" in holder.members("nodes"), "the node to register")
