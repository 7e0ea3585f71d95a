"""Faults of etcd. After each, the vectors converge and the stream is whole."""

import contextlib

import pytest

from api import Client, Code, codes, member
from authority import Authority
from cluster import ADDRESS, etcd_only, frozen
from etcd_cluster import EtcdCluster
from harness import failed, wait_until

pytest_plugins = ["cluster_fixtures"]
pytestmark = pytest.mark.host_only


def survive_the_leader(cluster, workload):
    cluster.etcd.leader().kill()
    for node in cluster.clients():
        workload.leave(node)
    workload.stream.assert_flows()
    cluster.etcd.leader()
    workload.assert_converges()
    for node in cluster.clients():
        workload.join(node)
    workload.finish()


@etcd_only
def test_the_leader_is_killed(cluster, workload):
    survive_the_leader(cluster, workload)


@etcd_only
def test_each_member_is_killed_in_turn(cluster, workload):
    """So that every daemon loses the one that it uses."""
    for victim, node in zip(cluster.etcd.members, cluster.clients()):
        cluster.etcd.start()
        victim.kill()
        workload.leave(node)
        workload.assert_converges()
    workload.finish()


@etcd_only
def test_quorum_is_lost(cluster, workload):
    sender = cluster["sender"]
    known = workload.vector(sender)
    for victim in cluster.etcd.members[1:]:
        victim.kill()
    for node in cluster.clients():
        node.wait_for_outage("etcd")
        workload.leave(node)
    failed(sender.run("group", "join", f"{workload.group}/late", "--address", ADDRESS), "etcd")
    workload.stream.assert_flows()
    assert workload.vector(sender) == known

    cluster.etcd.start()
    workload.finish()


@etcd_only
def test_etcd_is_wiped(cluster, workload):
    cluster.etcd.wipe()
    for node in cluster.clients():
        node.wait_for_outage("etcd")
        workload.leave(node)
    workload.stream.assert_flows()

    cluster.etcd.start()
    workload.assert_converges()
    workload.join(cluster["bystander"])  # At a revision that the watchers have seen before.
    workload.finish()


@etcd_only
def test_history_is_compacted_while_a_watcher_is_away(cluster, start_workload):
    """A watch that resumed at the compacted revision would miss the delete that was made at it."""
    workload = start_workload(cluster, lease=12)
    bystander = cluster["bystander"]
    with cluster.disconnected(cluster["receiver"]):
        workload.leave(bystander)
        wait_until(lambda: "bystander.goes" not in workload.vector(bystander), "the delete")
        cluster.etcd.compact()
    workload.finish()


@etcd_only
def test_history_is_compacted_under_a_watcher_that_lags(cluster, start_workload):
    workload = start_workload(cluster, lease=60)
    sender = cluster["sender"]
    with (frozen(cluster["bystander"].process),
          contextlib.closing(Client(sender.admin_socket)) as client):
        def join(names, **fields):
            assert set(codes(client.directory.Join(
                group=workload.group, members=[member(name, **fields) for name in names]
            ))) == {Code.OK}
            added.extend(names)

        def lags():
            # etcd queues responses by number, behind buffers that fill by size.
            join([f"large-{len(added) + i}" for i in range(1000)], blob=bytes(1024))
            for _ in range(100):
                join([f"small-{len(added)}"])
            return cluster.etcd.slow_watchers()

        added = []
        wait_until(lags, "etcd to leave the watcher behind", timeout=120)
        workload.change(sender)
        for start in range(0, len(added), 5000):
            client.directory.Leave(group=workload.group,
                                   members=[{"name": name} for name in added[start:start + 5000]])
        cluster.etcd.compact()
    workload.finish()


@etcd_only
def test_foreign_and_newer_records_are_passed_over(cluster, workload):
    etcd, bystander = cluster.etcd, cluster["bystander"]
    start = f"{cluster.etcd_prefix}+members/{workload.group},"
    record = etcd.value(start + "sender.stays")
    assert b" version=1 " in record
    newer = record.replace(b"sender.stays", b"newer").replace(b"version=1", b"version=3")
    strays = {"foreign": b"\xff\x1b[2J another program's", "copied": record, "cut": record[:40],
              "newer": newer}
    for name, value in strays.items():
        etcd.ok("put", start + name, stdin=value)
    workload.change(bystander)
    workload.enrol(cluster.start("spare"))  # It finds them in a list, and the others in a watch.
    workload.assert_converges()

    for node in cluster.clients():
        for phrase in start + "foreign", start + "newer", "version 3":
            node.process.wait_for_stderr(phrase)
        assert "\x1b" not in node.process.stderr
    failed(bystander.run("group", "join", f"{workload.group}/newer", "--address", ADDRESS),
           "version 3")
    assert {name: etcd.value(start + name) for name in strays} == strays
    for name in strays:
        etcd.ok("del", start + name)
    workload.change(cluster["sender"])
    workload.finish()


def test_https_with_client_certificates(cluster_network, new_cluster, start_workload, tmp_path):
    host, authority = cluster_network.hosts[0], Authority(tmp_path / "etcd-authority")
    server, client = (authority.sign(f"/CN={name}", host.address, tmp_path / name, seconds=3600)
                      for name in ("etcd-server", "etcd-client"))
    with contextlib.closing(EtcdCluster(host, tmp_path, first_port=2389, tls=server)) as etcd:
        etcd.start()
        cluster = new_cluster(etcd=etcd, flags=["--etcd-tls-dir", client])
        survive_the_leader(cluster, start_workload(cluster))

        # It trusts etcd, but etcd does not trust it. A dead member must not hide that.
        etcd.start()
        etcd.members[0].kill()
        etcd.leader()
        stranger = cluster.issue("spare")
        (stranger / "ca.crt").write_bytes(authority.certificate.read_bytes()
                                          + cluster.authority.certificate.read_bytes())
        cluster.flags[cluster.flags.index(client)] = stranger
        cluster.start("spare", tls=stranger).wait_for_outage("certificate", "authority")
        assert "spare" not in cluster["sender"].members("nodes")
        for node in cluster.clients():
            node.end_clients()
            node.stop()
