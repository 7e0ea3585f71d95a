"""mesh and doctor --cluster miss the nodes that should be there."""

import json

import pytest

from harness import failed, wait_until

pytestmark = pytest.mark.host_only


def absences(daemon, *flags):
    """Each node's kind of fault, on which the two commands must agree."""
    mesh = daemon.run("--json", "mesh", "--paths", 1, "-c", 1, *flags)
    doctor = daemon.run("--json", "doctor", "--cluster", *flags)
    assert mesh.stdout and doctor.stdout, mesh.stderr + doctor.stderr
    faults, silent = json.loads(mesh.stdout)["faults"], json.loads(doctor.stdout)["silent"]
    assert all(each["remedy"] for each in faults + silent)
    kinds = {each["node"]: each["kind"] for each in faults}
    assert kinds == {each["node"]: each["kind"] for each in silent}
    assert mesh.returncode == doctor.returncode == (1 if kinds else 0)
    return kinds


def kill_and_await_lapse(node, witness):
    node.kill()
    wait_until(lambda: node.node not in witness.members("nodes"), "the lease to end")


def test_a_killed_node_is_a_fault_until_it_returns_or_is_forgotten(start_daemon):
    server = start_daemon("n1")
    victim = start_daemon("n2", directory=server, flags=["--lease", 2])
    start_daemon("leaves", directory=server).stop()
    kill_and_await_lapse(victim, server)
    latecomer = start_daemon("n3", directory=server)
    assert absences(server) == absences(latecomer, "--expect", "n2") == {"n2": "vanished"}
    text = failed(server.run("mesh", "-c", 1), "1 fault").stdout
    assert text.startswith("2 of 3 nodes") and "FAULT:  n2 vanished" in text
    text = failed(server.run("doctor", "--cluster")).stdout
    assert "GONE   n2" in text and "2 of 3 hosts answered" in text
    assert "node n2 vanished" in server.process.stderr
    assert "node leaves" not in server.process.stderr

    victim.start()
    assert absences(latecomer) == {}
    assert "node n2 has returned" in server.process.stderr

    kill_and_await_lapse(victim, server)
    failed(latecomer.run("node", "forget", "n2,n3"), '"n3" has vanished')
    failed(latecomer.run("node", "forget"), "--all", code=2)
    assert latecomer.json("node", "forget", "--all") == {"forgotten": ["n2"]}
    assert absences(server) == {}
    assert absences(server, "--expect", "n2") == {"n2": "missing"}


def test_expected_nodes_as_people_type_them(start_daemon, tmp_path):
    daemon = start_daemon("gpu01")
    start_daemon("Head.example.org", directory=daemon)
    (hosts := tmp_path / "hosts").write_text("\ufeff# rack 1\r\ngpu01  # new\r\n\r\nhead\r\nx")
    for words, missing in [
            ([" gpu01, head.example.org,,gpu01\n"], []),
            (["GPU01.example.org", "--expect", "head"], []),
            (["gpu01,", "a", "b"], ["a", "b"]),
            (["gpu[01-02,10],r[1-2]n[9]"], ["gpu02", "gpu10", "r1n9", "r2n9"]),
            (["gpu01 gpu01.other;gpu0"], ["gpu01.other", "gpu0"]),
            ([f"@{hosts}"], ["x"])]:
        assert absences(daemon, "--expect", *words) == dict.fromkeys(missing, "missing"), words

    report = json.loads(failed(daemon.run("--json", "mesh", "--expect", "n[1-10000]")).stdout)
    assert (report["nodes"], len(report["absent_nodes"])) == (10_002, 10_000)


@pytest.mark.parametrize("words, cause", [
    (["--expect", ""], "names no node"), (["--expect", " , "], "names no node"),
    (["--expect", "a,<b>"], '"<b>" is not valid'), (["--expect", "n[3-1]"], "range"),
    (["--expect", "n[1-3"], "range"), (["--expect", "n[0-4294967295]"], "more than 10000"),
    (["--expect", "a[1-999]b[1-999]"], "more than 10000"),
    (["--expect", "@/no/such/file"], "/no/such/file"), (["n1"], "follow --expect")])
def test_a_bad_list_is_a_usage_error(alpha, words, cause):
    for command in ["mesh"], ["doctor", "--cluster"]:
        failed(alpha.run(*command, *words), cause, code=2)


def test_one_host_expects_nobody(alpha):
    failed(alpha.run("doctor", "--expect", "alpha"), "--cluster", code=2)
