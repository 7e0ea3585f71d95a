"""Partitions, stalls and restarts. After each, the vectors converge and the stream is whole."""

import contextlib
import json
import os
import shutil

import pytest

from api import MAX_BATCH, Client, Code, codes, member
from cluster import ADDRESS, embedded_only, frozen, identities
from harness import BIN, failed, run, wait_until

pytest_plugins = ["cluster_fixtures"]
pytestmark = pytest.mark.host_only


@pytest.mark.parametrize("name", ["sender", "receiver"])
def test_a_node_is_cut_off_from_the_directory_for_longer_than_its_lease(cluster, workload, name):
    node, bystander = cluster[name], cluster["bystander"]
    known = workload.vector(node)
    with cluster.partition(node):
        workload.change(bystander)
        workload.leave(node)
        for other in cluster.nodes.values():
            if other is not node:
                workload.wait_for_lapse(node, seen_by=other)
        node.wait_for_outage()
        workload.stream.assert_flows()
        assert workload.vector(node) == known
    workload.finish()


@embedded_only
def test_the_embedded_directory_restarts_empty(cluster, workload):
    holder, sender = cluster["holder"], cluster["sender"]
    known = workload.vector(sender)
    workload.kill(holder)
    for node in cluster.clients():
        node.wait_for_outage()
        workload.leave(node)
    failed(sender.run("group", "join", f"{workload.group}/late", "--address", ADDRESS),
           holder.host.address)
    workload.stream.assert_flows()
    assert workload.vector(sender) == known

    holder.start()
    workload.enrol(holder)
    workload.finish()


def flood(node, group, batches, size):
    """Joins and removes members whose blobs soon fill every buffer on the way to a watcher."""
    with contextlib.closing(Client(node.admin_socket)) as client:
        for batch in range(batches):
            names = [f"flood-{batch}-{i}" for i in range(size)]
            joined = client.directory.Join(group=group, members=[
                member(name, blob=bytes(256)) for name in names])
            left = client.directory.Leave(group=group, members=[{"name": name} for name in names])
            assert set(codes(joined) + codes(left)) == {Code.OK}


def replay(watch):
    """The members according to `group watch`, and how many snapshots it has had."""
    members, snapshots = {}, 0
    for event in map(json.loads, watch.stdout.split(b"\n")[:-1]):
        if event["event"] == "snapshot_begin":
            members, snapshots = {}, snapshots + 1
        elif event["event"] == "joined":
            members[event["name"]] = event
        elif event["event"] == "left":
            del members[event["name"]]
    return identities(members.values()), snapshots


@embedded_only
def test_a_stopped_client_delays_nobody_and_gets_a_new_snapshot(cluster, start_workload):
    workload = start_workload(cluster, lease=30)
    receiver = cluster["receiver"]
    watch = receiver.spawn("group", "watch", workload.group, "--json")
    watch.wait_for(lambda: b"snapshot_end" in watch.stdout, "the snapshot")
    with frozen(watch):
        flood(cluster["holder"], workload.group, 5, MAX_BATCH // 2)
        workload.change(*cluster.clients())
        workload.assert_converges()
        workload.stream.assert_flows()
    watch.wait_for(lambda: replay(watch)[0] == workload.vector(receiver), "the watch to catch up")
    assert replay(watch)[1] > 1
    workload.finish()


def test_a_stopped_daemon_delays_nobody_and_catches_up(cluster, start_workload):
    if not cluster.etcd:
        cluster.start("holder")
    stopped = cluster.start("bystander")
    workload = start_workload(cluster, lease=30)
    others = [node for node in cluster.nodes.values() if node is not stopped]
    its_members = {"bystander.stays", "bystander.goes"}
    with frozen(stopped.process):
        flood(cluster["sender"], workload.group, 1 if cluster.etcd else 8, 3000)
        workload.change(*others)
        workload.expected -= its_members
        workload.assert_converges(others)
        workload.stream.assert_flows()
    workload.expected |= its_members
    workload.finish()


def test_a_killed_daemon_takes_back_its_name_without_waiting_for_its_lease(cluster, start_workload):
    node = cluster.start("bystander", lease=3600)
    workload = start_workload(cluster)
    before = cluster["sender"].members("nodes")["bystander"]["incarnation"]
    workload.kill(node)
    workload.change(cluster["sender"])
    assert "bystander.stays" in cluster["sender"].members(workload.group)

    node.start()
    wait_until(lambda: cluster["sender"].members("nodes").get("bystander", {}).get("incarnation")
               not in (None, before), "the name to change hands")
    workload.enrol(node)  # Under the names that its predecessor's members had.
    cluster["sender"].ok("ping", "bystander", "-c", 3)
    workload.finish()


def test_a_twin_of_a_live_daemon_is_refused(cluster, start_workload, tmp_path_factory):
    workload = start_workload(cluster, lease=30)
    original = cluster["receiver"]
    before = original.members("nodes")["receiver"]
    twin = run("rdmad", "--run-dir", tmp_path_factory.mktemp("run"), "--device", "soft:eth0",
               "--tls-dir", original.tls, *cluster.flags, prefix=cluster.hosts["spare"].prefix)
    failed(twin, "receiver", "--node")
    assert original.members("nodes")["receiver"] == before
    workload.change(original)
    workload.finish()


def test_daemons_that_start_before_the_directory_wait_for_it(cluster, start_workload):
    if cluster.etcd:
        cluster.etcd.close()
    early = [cluster.start(name) for name in ("sender", "receiver")]
    for node in early:
        node.wait_for_outage(cluster.hosts["holder"].address)
        node.ok("pd", "create", "early")
        node.ok("av", "create", "early", "--pd", "early", "--follow", "nodes")
        node.ok("av", "insert", "early", f"by-hand {ADDRESS}")

    if cluster.etcd:
        cluster.etcd.start()
    workload = start_workload(cluster)
    for node in early:
        wait_until(lambda: set(identities(node.json("av", "show", "early")["entries"]))
                   == {"by-hand", *cluster.nodes}, "the early vector to fill")
    workload.finish()


@pytest.mark.skipif(os.geteuid() != 0, reason="needs root to act as other users")
def test_two_users_never_meet_across_hosts(cluster):
    def user(uid):
        return {"user": uid, "group": os.getegid(), "extra_groups": [], "executable": program}

    cluster.start_all()
    sender, receiver = cluster["sender"], cluster["receiver"]
    for node in sender, receiver:
        node.run_dir.chmod(0o755)
    program = shutil.copy(BIN / "rdmactl", sender.run_dir)  # They may be unable to reach the build.
    stranger = receiver.spawn("recv", "shop/cache", **user(61002)).wait_for_stderr("ready")
    failed(sender.run("send", "shop/cache", **user(61001)), "[[groups]]", "uid:61001")
    assert sender.json("group", "show", "shop", **user(61001))["members"] == []
    service = receiver.spawn("recv", "shop/cache", **user(61001)).wait_for_stderr("ready")
    sender.ok("send", "shop/cache", stdin=b"order", **user(61001))
    assert (service.stdout, stranger.stdout) == (b"order", b"")
    assert len(sender.json("group", "show", "shop")["members"]) == 2
