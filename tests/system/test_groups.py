"""The group commands, and vectors that follow a group."""

import json
import signal
import subprocess

import pytest

from harness import failed, unique, wait_until

ADDRESS = "127.0.0.9,qpn=0x1a3"


@pytest.fixture
def group():
    return unique("group")


def follow(daemon, group):
    """Makes a vector that follows the group, and returns a function that lists it."""
    daemon.ok("pd", "create", group)
    daemon.ok("av", "create", group, "--pd", group, "--follow", group)
    return lambda: {each["name"]: each for each in daemon.json("av", "show", group)["entries"]}


def events(watch):
    lines = watch.stdout.split(b"\n")[:-1]
    return [(event["event"], event.get("name")) for event in map(json.loads, lines)]


@pytest.mark.host_only
@pytest.mark.parametrize("how", [signal.SIGINT, signal.SIGTERM])
def test_a_member_stays_while_join_runs(alpha, beta, group, how):
    join = beta.join(f"{group}/cache", "--address", ADDRESS + ",qkey=0x77", "--blob", "hi")
    member = alpha.members(group)["cache"]
    assert {"gid": "::ffff:127.0.0.9", "qpn": 0x1a3, "qkey": 0x77, "node": "beta",
            "blob": "aGk="}.items() <= member.items()
    assert isinstance(member["incarnation"], str) and int(member["incarnation"]) != 0
    assert {"name": group, "members": 1} in alpha.json("group", "list")["groups"]
    failed(alpha.run("group", "join", f"{group}/cache", "--address", ADDRESS), "already in group",
           "choose another name")

    assert join.stop(how) == 0
    assert alpha.members(group) == {}


@pytest.mark.host_only
def test_a_file_of_more_members_than_one_batch_holds(alpha, beta, group, tmp_path):
    file = tmp_path / "members.txt"
    file.write_text("".join(f"m{i} 127.0.0.9,qpn={100 + i}\n" for i in range(11_000)))
    join = beta.join(group, "--file", file)
    assert len(alpha.members(group)) == 11_000
    assert join.stop() == 0
    assert alpha.members(group) == {}


@pytest.mark.host_only
@pytest.mark.parametrize("line, cause", [
    (f"old {ADDRESS}", "is taken"),
    (f"new {ADDRESS}", "also on line 1"),
    ("other 127.0.0.9", "no QPN"),
    ("other 127.0.0.9,qpn=5,qkey=0x52444d41", "reserved"),
    (ADDRESS, "no name"),
])
def test_a_file_with_one_bad_member_joins_none(alpha, group, line, cause):
    alpha.join(f"{group}/old", "--address", ADDRESS)
    text = f"new {ADDRESS}\n{line}\n".encode()
    failed(alpha.run("group", "join", group, "--file", "-", stdin=text), "line 2", cause)
    assert list(alpha.members(group)) == ["old"]


@pytest.mark.host_only
def test_wait(alpha, beta, group):
    waiting = beta.spawn("group", "wait", group, "--members", 2, "--json")
    alpha.join(f"{group}/a", "--address", ADDRESS)
    failed(alpha.run("group", "wait", group, "--members", 2, "--timeout", 0.1),
           "1 of 2 members", "raise --timeout")
    failed(alpha.run("group", "wait", "--name", "b", group, "--timeout", 0), "lacks b")
    assert alpha.json("group", "wait", group, "--name", "a", "--timeout", 0)["members"] == 1
    assert waiting.returncode is None

    alpha.join(f"{group}/b", "--address", ADDRESS)
    assert waiting.wait() == 0 and json.loads(waiting.stdout)["members"] == 2


@pytest.mark.host_only
def test_watch_gives_a_snapshot_and_then_changes(alpha, beta, group):
    first = alpha.join(f"{group}/a", "--address", ADDRESS)
    watch = beta.spawn("group", "watch", group, "--json")
    watch.wait_for(lambda: ("snapshot_end", None) in events(watch), "the snapshot")
    alpha.join(f"{group}/b", "--address", ADDRESS)
    first.kill()
    watch.wait_for(lambda: ("left", "a") in events(watch), "the departure")
    assert watch.stop(signal.SIGINT) == 0
    assert events(watch) == [("snapshot_begin", None), ("joined", "a"), ("snapshot_end", None),
                             ("joined", "b"), ("left", "a")]


@pytest.mark.host_only
def test_watch_ends_when_its_reader_does(alpha):
    watch = alpha.spawn("group", "watch", "nodes", stdout=subprocess.PIPE)
    assert watch.popen.stdout.readline() == b"snapshot_begin\n"
    assert watch.popen.stdout.readline().startswith(b"joined alpha 127.")
    watch.popen.stdout.close()
    assert watch.wait() == 0 and watch.stderr == ""


@pytest.mark.host_only
def test_a_vector_follows_joins_killed_clients_and_restarts(alpha, beta, group):
    early = alpha.recv(f"{group}/early")
    entries = follow(beta, group)
    first = entries()["early"]
    assert first["qpn"] == alpha.members(group)["early"]["qpn"] and first["followed"]

    beta.recv(f"{group}/late")
    early.kill()
    wait_until(lambda: list(entries()) == ["late"], "the vector to change")

    alpha.recv(f"{group}/early")
    second = wait_until(lambda: entries().get("early"), "the restarted member")
    assert second["peer_id"] != first["peer_id"] and second["incarnation"] != first["incarnation"]


@pytest.mark.host_only
def test_a_killed_daemons_members_leave_and_its_clients_end(alpha, start_daemon, group):
    doomed = start_daemon(directory=alpha, flags=["--lease", 1])
    clients = [doomed.join(f"{group}/a", "--address", ADDRESS), doomed.recv(f"{group}/b"),
               doomed.spawn("group", "watch", group)]
    clients[-1].wait_for(lambda: b"snapshot_end" in clients[-1].stdout, "the snapshot")
    alpha.join(f"{group}/survivor", "--address", "127.0.0.9,qpn=7")
    entries = follow(alpha, group)
    assert len(entries()) == 3

    doomed.kill()
    for client in clients:
        assert client.wait() == 1 and "has stopped; start it again" in client.stderr
    failed(doomed.run("status"), "not running", "start `rdmad`")
    wait_until(lambda: list(entries()) == ["survivor"], "the lease to end")
    assert doomed.node not in alpha.members("nodes")

    doomed.start()
    wait_until(lambda: doomed.node in alpha.members("nodes"), "the daemon to register again")


@pytest.mark.host_only
def test_a_daemon_that_stops_ends_its_clients(start_daemon, group):
    daemon = start_daemon()
    clients = [daemon.spawn("group", "wait", group, "--members", 9),
               daemon.join(f"{group}/a", "--address", ADDRESS), daemon.recv(f"{group}/b"),
               daemon.spawn("group", "watch", group)]
    clients[-1].wait_for(lambda: b"snapshot_end" in clients[-1].stdout, "the snapshot")
    daemon.stop()
    for client in clients:
        assert client.wait() == 1 and "stop" in client.stderr
