"""The main job: datagrams by name."""

import base64
import json
import os
import random
import signal
import subprocess

import pytest

from harness import ROOT, failed, run, succeeded, unique, wait_until


@pytest.fixture
def path():
    return unique("group") + "/cache"


def numbered_lines(count):
    """Of uneven lengths, so that they do not share packets."""
    return b"".join(b"%d %s\n" % (i, b"x" * (i * 7 % 61)) for i in range(count))


def transfer(sender, receiver, path, lines):
    recv = receiver.recv(path, "--count", lines)
    sender.ok("send", path, "--datagram", "--lines", stdin=numbered_lines(lines))
    assert recv.wait() == 0
    assert recv.stdout == numbered_lines(lines)


def test_between_daemons_and_within_one(alpha, beta, path):
    transfer(beta, alpha, path, 50)
    transfer(beta, beta, path + "2", 50)


@pytest.mark.host_only
def test_within_one_daemon_a_soft_device_is_bypassed(alpha, path):
    before = alpha.counters()
    transfer(alpha, alpha, path, 50)
    after = alpha.counters()
    assert after["datagrams_local"] - before["datagrams_local"] == 50
    assert after["device_doorbells"] == before["device_doorbells"]


@pytest.mark.host_only
def test_across_two_engines(start_daemon, path):
    cpus = (sorted(os.sched_getaffinity(0)) * 2)[:2]
    daemon = start_daemon(flags=["--cpus", f"{cpus[0]},{cpus[1]}"])
    transfer(daemon, daemon, path, 3000)
    engines = daemon.json("status")["engines"]
    assert [engine["cpu"] for engine in engines] == cpus
    work = {(engine["counters"]["datagrams_sent"], engine["counters"]["datagrams_received"])
            for engine in engines}
    assert work == {(3000, 0), (0, 3000)}


@pytest.mark.host_only
def test_thousands_of_lines_arrive_whole(alpha, beta, path):
    transfer(alpha, beta, path, 5000)


def test_sizes_from_nothing_to_the_mtu_and_no_further(alpha, beta, path, tmp_path):
    mtu = alpha.port()["mtu"]
    payload = random.Random(1).randbytes(mtu)
    file = tmp_path / "payload"
    recv = beta.recv(path, "--count", 2, "--json")
    file.write_bytes(payload + b"!")
    failed(alpha.run("send", path, "--datagram", "--file", file), mtu + 1, mtu, "--lines")
    file.write_bytes(payload)
    assert alpha.json("send", path, "--datagram", "--file", file)["bytes"] == mtu
    alpha.ok("send", path, "--datagram")
    assert recv.wait() == 0
    messages = [json.loads(line) for line in recv.stdout.splitlines()]
    assert [base64.b64decode(message["data"]) for message in messages] == [payload, b""]


@pytest.mark.host_only
def test_input_far_above_the_mtu_is_refused_without_reading_it(alpha, path, tmp_path):
    mtu = alpha.port()["mtu"]
    recv = alpha.recv(path)
    send = ("send", path, "--datagram")
    failed(alpha.run(*send, "--file", "/dev/zero"), "more than", mtu)
    failed(alpha.run(*send, "--file", "/dev/zero", "--lines"), "line 1 has more than", mtu)
    with open(tmp_path / "sparse", "wb") as sparse:
        sparse.truncate(1 << 40)
    failed(alpha.run(*send, "--file", sparse.name), 1 << 40, mtu)
    failed(alpha.run(*send, "--lines", stdin=b"ok\n" + b"x" * mtu + b"\nlater\n"),
           f"line 2 has {mtu + 1} bytes", mtu)
    assert recv.stop() == 0 and recv.stdout == b"ok\n"


def test_each_line_goes_as_it_is_read_also_to_a_restarted_peer(alpha, beta, path):
    send = alpha.spawn("send", path, "--datagram", "--lines", "--wait", 60, "--as", "front",
                       stdin=subprocess.PIPE, bufsize=0)
    send.popen.stdin.write(b"one\n")
    first = beta.recv(path)
    first.wait_for(lambda: first.stdout == b"one\n", "the first line")
    first.kill()
    group = path.partition("/")[0]
    wait_until(lambda: list(alpha.members(group)) == ["front"], "the peer to leave")

    second = beta.recv(path, "--count", 1, "--json")
    send.popen.stdin.write(b"no line end")
    send.popen.stdin.close()
    assert send.wait() == 0 and second.wait() == 0
    assert base64.b64decode(json.loads(second.stdout)["data"]) == b"no line end"


@pytest.mark.host_only
def test_the_sender_is_named_if_it_is_a_member(alpha, path):
    send = alpha.spawn("send", path, "--datagram", "--lines", "--wait", 60, "--as", "front",
                       stdin=subprocess.PIPE, bufsize=0)
    alpha.ok("group", "wait", path.partition("/")[0], "--name", "front")
    recv = alpha.recv(path, "--count", 1, "--json")
    send.popen.stdin.write(b"x\n")
    assert recv.wait() == 0 and json.loads(recv.stdout)["name"] == "front"


@pytest.mark.host_only
def test_a_name_that_is_not_there(alpha, path):
    failed(alpha.run("send", path, "--datagram"), "no member cache", "rdmactl recv", "--wait")
    failed(alpha.run("send", path, "--datagram", "--wait", 0.1), "no member cache", "raise --wait")


@pytest.mark.host_only
def test_a_name_that_is_taken(alpha, beta, path):
    first = alpha.recv(path, "--count", 1)
    failed(beta.run("recv", path, "--datagram"), "already in group",
           "choose another name")
    beta.ok("send", path, "--datagram", stdin=b"still here")
    assert first.wait() == 0 and first.stdout == b"still here"


@pytest.mark.host_only
def test_recv_times_out(alpha, path):
    failed(alpha.run("recv", path, "--datagram", "--count", 2, "--timeout", "50ms"),
           "0 of 2", "raise --timeout")


@pytest.mark.host_only
@pytest.mark.parametrize("how", [signal.SIGINT, signal.SIGTERM])
def test_recv_ends_cleanly_on_a_signal(alpha, path, how):
    recv = alpha.recv(path)
    assert recv.stop(how) == 0
    assert alpha.members(path.partition("/")[0]) == {}


@pytest.mark.host_only
def test_recv_ends_cleanly_when_its_reader_does(alpha, path):
    recv = alpha.recv(path, stdout=subprocess.PIPE)
    recv.popen.stdout.close()
    assert recv.wait() == 0 and len(recv.stderr.splitlines()) == 1


@pytest.mark.host_only
def test_a_slow_receiver_loses_datagrams_and_they_are_counted(alpha, path):
    recv = alpha.recv(path, "--depth", 16, "--count", 16)
    recv.freeze()
    before = alpha.counters()["drop_no_receive_buffer"]
    alpha.ok("send", path, "--datagram", "--lines", stdin=numbered_lines(100))
    assert alpha.counters()["drop_no_receive_buffer"] - before == 84
    assert recv.stop(signal.SIGCONT) == 0 and recv.stdout == numbered_lines(16)


def test_a_killed_client_loses_its_own_objects_and_nothing_else(alpha, beta, path):
    def queue_pairs():
        return {each["handle"] for each in alpha.json("qp", "list")["queue_pairs"]}

    survivor = alpha.recv(path, "--count", 1)
    before = queue_pairs()
    victim = alpha.recv(path + "2", "--depth", 16)
    [own] = queue_pairs() - before
    victim.kill()
    wait_until(lambda: own not in queue_pairs(), "the queue pair to go")
    beta.ok("send", path, "--datagram", stdin=b"alive")
    assert survivor.wait() == 0 and survivor.stdout == b"alive"


def test_the_sdk_example_runs_and_is_the_one_in_the_manual(alpha):
    environment = os.environ | {"RDMAD_RUN_DIR": str(alpha.run_dir)}
    assert succeeded(run("rdmad_example_echo", env=environment)) == "cache says: hello, front\n"
    assert (ROOT / "sdk/examples/cpp/echo.cc").read_text() in (ROOT / "docs/sdk.md").read_text()
