"""The RC link and daemons without UD, on a verbs device."""

import contextlib
import json
import random
import subprocess

import pytest

from harness import Daemon, failed, run, unique, wait_until
from station import Station, transfer

verbs_only = pytest.mark.verbs_only


def kernel_queue_pairs():
    """By number. The kernel forgets the process of one whose thread has ended."""
    listing = subprocess.check_output(["rdma", "--json", "resource", "show", "qp"])
    return {pair["lqpn"]: pair["type"] for pair in json.loads(listing)}


def kinds_since(before):
    return {kind for number, kind in kernel_queue_pairs().items() if number not in before}


@pytest.fixture(scope="module")
def queue_pairs_before():
    return kernel_queue_pairs()


@pytest.fixture(scope="module")
def rc_only(queue_pairs_before):
    flags = ["--link", "rc"]
    with (contextlib.closing(Daemon("rc1", flags=flags)) as first,
          contextlib.closing(Daemon("rc2", flags=flags, directory=first)) as second):
        first.ok("group", "wait", "nodes", "--members", 2, "--timeout", 25)
        yield first, second


@pytest.fixture
def file(tmp_path):
    (tmp_path / "input").write_bytes(random.Random(1).randbytes(1 << 20))
    return tmp_path / "input"


@verbs_only
def test_large_messages_take_rc_and_are_not_copied(alpha, beta):
    assert alpha.port()["link"] == "ud+rc"

    def moved():
        before = [daemon.counters() for daemon in (alpha, beta)]
        alpha.json("bench", "bandwidth", "beta", "--size", "1MiB", "--seconds", 0.3)
        return {name: sum(daemon.counters()[name] - old[name]
                          for daemon, old in zip((alpha, beta), before))
                for name in ("rc_bytes_received", "bytes_copied")}

    wait_until(lambda: moved()["rc_bytes_received"], "a link")
    counts = moved()
    assert counts["rc_bytes_received"] >= 1 << 20
    assert counts["bytes_copied"] < 10_000  # The benchmark's own small questions and answers.


@verbs_only
def test_without_ud_everything_but_datagrams_works(rc_only, queue_pairs_before, file):
    first, second = rc_only
    transfer(Station(first), Station(second), file)
    assert first.json("ping", "rc2", "-c", 3)["received"] == 3
    assert second.json("bench", "rate", "rc1", "--seconds", 0.2)["messages_per_second"] > 0
    assert first.json("bench", "latency", "rc2", "--seconds", 0.2, "--from", "engine")["lost"] == 0
    report = first.json("mesh", "-c", 4)
    assert (report["nodes"], len(report["links"]), report["faults"]) == (2, 2, [])
    checks = json.loads(first.run("--json", "doctor").stdout)["checks"]
    assert all(check["ok"] for check in checks if check["name"] in ("device", "ud_support"))
    assert kinds_since(queue_pairs_before) == {"RC"}
    for daemon in rc_only:
        assert daemon.port()["link"] == "rc"
        assert daemon.counters()["address_handles_created"] == 0


@verbs_only
def test_calls_that_need_ud_say_why_they_fail(rc_only):
    daemon, pd = rc_only[0], unique("pd")
    daemon.ok("pd", "create", pd)
    for command in (["recv", "g/a", "--datagram"], ["bench", "rate", "rc2", "--datagram"],
                    ["ah", "create", "h", "--pd", pd, "--gid", "192.0.2.1"]):
        failed(daemon.run(*command), "RC alone", "use messages")


@verbs_only
def test_a_daemon_without_rc_gets_ud_or_is_told_that_nothing_fits(rc_only, start_daemon, file):
    before = kernel_queue_pairs()
    plain = start_daemon(flags=["--link", "ud"], directory=rc_only[0])
    both = start_daemon(directory=rc_only[0])
    transfer(Station(both), Station(plain), file)
    assert kinds_since(before) == {"UD"}
    transfer(Station(both), Station(rc_only[1]), file)
    assert kinds_since(before) == {"UD", "RC"}
    for sender, receiver in (plain, rc_only[1]), (rc_only[1], plain):
        path = unique("group") + "/sink"
        Station(receiver).listen(path)
        failed(sender.run("send", path, stdin=b"x"), "rxe0:1", "192.0.2.1", "UD alone", "RC alone")


@pytest.mark.host_only
@pytest.mark.parametrize("flags, phrase", [(["--link", "rc", "--device", "soft:127.0.0.1"], "soft"),
                                           (["--link", "dc"], "auto"), (["--rc-links", 1], "4096")])
def test_wrong_link_flags_are_refused(flags, phrase):
    failed(run("rdmad", "--check-config", *flags), phrase, code=2)


def test_large_messages_within_one_daemon_ask_for_no_link(start_daemon, file):
    daemon = start_daemon()
    transfer(Station(daemon), Station(daemon), file)
    assert daemon.counters()["rc_signals_refused"] == 0
    assert "RC link" not in daemon.process.stderr
