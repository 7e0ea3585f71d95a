"""The default service: reliable messages through `rdmactl send` and `recv`."""

import base64
import contextlib
import fcntl
import json
import os
import pty
import random
import re
import signal
import subprocess
import sys
import termios
import zlib

import pytest

from harness import SANITIZED, failed, unique, wait_until

KIB, MIB, GIB = 1 << 10, 1 << 20, 1 << 30
host_only = pytest.mark.host_only


@pytest.fixture
def path():
    return unique("group") + "/cache"


def start_recv(daemon, path, *args, **options):
    return daemon.spawn("recv", path, *args, **options).wait_for_stderr("ready")


def start_line_sender(daemon, path, *args):
    return daemon.spawn("send", path, "--lines", *args, stdin=subprocess.PIPE, bufsize=0)


def numbered_lines(count, tag=b""):
    return b"".join(b"%s%d %s\n" % (tag, i, b"x" * (i * 7 % 61)) for i in range(count))


def payload(size):
    return random.Random(size).randbytes(size)


def saved(tmp_path, data):
    file = tmp_path / unique("input")
    file.write_bytes(data)
    return file


def delivered(stderr):
    """How many lines a failed `send --lines` says were delivered."""
    return int(re.search(r"with (\d+) delivered", stderr)[1])


def wait_for_full_pipe(pipe):
    def waiting():
        return int.from_bytes(fcntl.ioctl(pipe, termios.FIONREAD, bytes(4)), sys.byteorder)
    wait_until(lambda: waiting() > fcntl.fcntl(pipe, fcntl.F_GETPIPE_SZ) // 2, "a full pipe")


def transfer_sizes(sender, receiver, path, sizes):
    recv = start_recv(receiver, path, "--count", len(sizes), "--json")
    for size in sizes:
        assert sender.json("send", path, stdin=payload(size))["bytes"] == size
    assert recv.wait() == 0
    messages = [json.loads(line) for line in recv.stdout.splitlines()]
    assert [message["size"] for message in messages] == sizes
    for message in messages:
        assert zlib.crc32(base64.b64decode(message["data"])) == zlib.crc32(payload(message["size"]))


def transfer_lines(sender, receiver, path, data):
    count = data.count(b"\n")
    recv = start_recv(receiver, path, "--count", count)
    assert sender.json("send", path, "--lines", stdin=data)["sent"] == count
    assert recv.wait() == 0
    assert recv.stdout.splitlines() == data.splitlines()


def test_an_empty_a_small_and_a_large_message(alpha, beta, path):
    transfer_sizes(alpha, beta, path, [0, 1, MIB + 1])


def test_lines_of_mixed_sizes_keep_their_order(alpha, beta, path):
    sizes = random.Random(1).choices([0, 9, 900, 4095, 4096, 70000], [9, 9, 4, 1, 1, 1], k=150)
    data = b"".join(b"%d" % i + b"x" * size + b"\n" for i, size in enumerate(sizes))
    transfer_lines(beta, alpha, path, data)
    transfer_lines(beta, beta, path + "2", data)


def test_a_message_above_max_size_is_refused_and_the_next_arrives(alpha, beta, path):
    recv = start_recv(beta, path, "--max-size", "10k", "--count", 1)
    failed(alpha.run("send", path, stdin=payload(10241)), 10241, 10240, "not delivered")
    alpha.ok("send", path, stdin=payload(10240))
    assert recv.wait() == 0 and recv.stdout == payload(10240)
    assert "refused a message of 10241 bytes" in recv.stderr


@host_only
@pytest.mark.parametrize("local", [False, True], ids=["between", "within"])
def test_sizes_around_the_mtu_and_far_above(alpha, beta, path, local):
    mtu = alpha.port()["mtu"]
    sizes = [0, 1, mtu - 64, mtu - 1, mtu, mtu + 1, 2 * mtu, MIB, 5 * MIB + 3]
    transfer_sizes(alpha, alpha if local else beta, path, sizes)


@host_only
def test_across_two_engines(start_daemon, path):
    cpus = (sorted(os.sched_getaffinity(0)) * 2)[:2]
    daemon = start_daemon(flags=["--cpus", f"{cpus[0]},{cpus[1]}"])
    transfer_lines(daemon, daemon, path, numbered_lines(3000) + b"x" * (3 * MIB) + b"\n")
    work = {(engine["counters"]["messages_sent"], engine["counters"]["messages_received"])
            for engine in daemon.json("status")["engines"]}
    assert work == {(3001, 0), (0, 3001)}


@host_only
def test_200000_lines(alpha, beta, path):
    transfer_lines(alpha, beta, path, numbered_lines(200_000))


@host_only
def test_each_of_several_senders_keeps_its_order(alpha, beta, path, tmp_path):
    inputs = {tag: numbered_lines(3000, tag) for tag in (b"a", b"b", b"c")}
    recv = start_recv(beta, path, "--count", 9000, "--depth", 16)
    sends = [daemon.spawn("send", path, "--lines", "--file", saved(tmp_path, data))
             for daemon, data in zip((alpha, alpha, beta), inputs.values())]
    assert [each.wait() for each in (*sends, recv)] == [0] * 4
    for tag, data in inputs.items():
        assert [line for line in recv.stdout.splitlines() if line[:1] == tag] == data.splitlines()


@host_only
def test_a_whole_gibibyte_from_pipe_to_pipe_is_held_once_at_each_end(alpha, beta, path):
    recv = start_recv(beta, path, "--max-size", GIB, stdout=subprocess.PIPE)
    send = alpha.spawn("send", path, stdin=subprocess.PIPE)
    for pipe in send.popen.stdin, recv.popen.stdout:
        fcntl.fcntl(pipe, fcntl.F_SETPIPE_SZ, MIB)
    block = payload(MIB - 4)
    for i in range(GIB // MIB):
        send.popen.stdin.write(i.to_bytes(4, "big") + block)
    send.popen.stdin.close()
    for i in range(GIB // MIB):
        intact = recv.popen.stdout.read(MIB) == i.to_bytes(4, "big") + block
        assert intact, f"mebibyte {i}"
        # Both still run, because the message is not confirmed yet.
        if i == GIB // MIB - 8 and not SANITIZED:
            assert max(send.memory("VmHWM"), recv.memory("VmHWM")) < 1.25 * GIB
    assert send.wait() == 0
    if not SANITIZED:
        wait_until(lambda: recv.memory() + beta.process.memory() < GIB / 2, "the buffer's release")
    assert recv.stop() == 0 and recv.popen.stdout.read() == b""


@host_only
def test_input_above_the_limit_is_refused_and_the_next_arrives(alpha, path, tmp_path):
    recv = start_recv(alpha, path, "--count", 1, "--max-size", GIB)
    with open(tmp_path / "sparse", "wb") as sparse:
        sparse.truncate(GIB + 5)
    failed(alpha.run("send", path, "--file", sparse.name), GIB + 5, GIB, "--lines", "not delivered")
    failed(alpha.run("send", path, "--file", "/dev/zero"), f"at least {GIB + 1}", GIB, "pieces")
    alpha.ok("send", path, stdin=b"fits")
    assert recv.wait() == 0 and recv.stdout == b"fits"


@host_only
def test_lines_stop_at_a_refusal_even_while_input_is_silent(alpha, beta, path):
    recv = start_recv(beta, path, "--max-size", 8)
    send = start_line_sender(alpha, path)
    send.popen.stdin.write(b"one\ntwo\nmuch too long\n")
    assert send.wait() == 1
    for phrase in "14 bytes", "at most 8 bytes", "not delivered", "line 3, with 2 delivered":
        assert phrase in send.stderr
    assert recv.stop() == 0 and recv.stdout == b"one\ntwo\n"


@host_only
def test_each_line_goes_as_it_is_read_and_names_its_sender(alpha, path):
    send = start_line_sender(alpha, path, "--as", "front", "--wait", 60)
    alpha.ok("group", "wait", path.partition("/")[0], "--name", "front")
    recv = start_recv(alpha, path, "--count", 2, "--json")
    send.popen.stdin.write(b"one\nno line")
    recv.wait_for(lambda: recv.stdout.endswith(b"\n"), "the first line")
    send.popen.stdin.write(b" end")
    send.popen.stdin.close()
    assert send.wait() == 0 and recv.wait() == 0
    messages = [json.loads(line) for line in recv.stdout.splitlines()]
    assert [(each["name"], base64.b64decode(each["data"])) for each in messages] == [
        ("front", b"one\n"), ("front", b"no line end")]


@host_only
def test_progress_shows_on_a_terminal_and_nowhere_else(alpha, path):
    recv = start_recv(alpha, path, "--count", 2)
    assert alpha.run("send", path, stdin=b"quiet").stderr == ""

    terminal, device = pty.openpty()
    os.set_blocking(terminal, False)
    shown = bytearray()

    def shows(text):
        with contextlib.suppress(BlockingIOError):
            shown.extend(os.read(terminal, 4096))
        return text in shown

    try:
        send = alpha.spawn("send", path, stdin=subprocess.PIPE, stderr=device, bufsize=0)
        send.popen.stdin.write(bytes(2048))
        wait_until(lambda: shows(b"reading 2.0 KiB"), "progress")
        send.popen.stdin.close()
        assert send.wait() == 0 and send.stdout == b""
        wait_until(lambda: shows(b"rdmactl: 1 delivered, 2.0 KiB"), "the totals")
        assert recv.wait() == 0 and len(recv.stderr.splitlines()) == 1

        alpha.spawn("recv", path, stderr=device)
        alpha.ok("send", path, "--wait", 60, stdin=b"abc")
        wait_until(lambda: shows(b"\r1 received, 3 B"), "the receiver's progress")
    finally:
        os.close(terminal)
        os.close(device)


@host_only
@pytest.mark.parametrize("local", [False, True], ids=["between", "within"])
def test_count_swallows_nothing(alpha, beta, path, local):
    recv = start_recv(alpha if local else beta, path, "--count", 700)
    result = failed(alpha.run("send", path, "--lines", stdin=numbered_lines(5000)), "closed")
    assert recv.wait() == 0 and recv.stdout == numbered_lines(700)
    assert delivered(result.stderr) == 700


@host_only
@pytest.mark.parametrize("end", ["kill", "terminate", "close"])
def test_no_success_is_reported_for_what_was_not_written(alpha, beta, path, tmp_path, end):
    data = numbered_lines(100_000)
    recv = start_recv(beta, path, stdout=subprocess.PIPE)
    pipe = recv.popen.stdout
    send = alpha.spawn("send", path, "--lines", "--file", saved(tmp_path, data))
    wait_for_full_pipe(pipe)
    if end == "close":
        written = data[:fcntl.fcntl(pipe, fcntl.F_GETPIPE_SZ)]  # No more can have been.
        pipe.close()
    else:
        recv.popen.send_signal(signal.SIGKILL if end == "kill" else signal.SIGTERM)
        written = pipe.read()
    assert recv.wait() == (-signal.SIGKILL if end == "kill" else 0)
    assert send.wait() == 1 and data.startswith(written)
    assert 0 < delivered(send.stderr) <= written.count(b"\n")
    if end == "terminate":
        assert delivered(send.stderr) == written.count(b"\n")


@host_only
def test_a_full_disk_fails_both_ends(alpha, path):
    with open("/dev/full", "wb") as full:
        recv = start_recv(alpha, path, stdout=full)
    failed(alpha.run("send", path, stdin=b"x"), "closed", "delivered")
    assert recv.wait() == 1 and "cannot write to standard output" in recv.stderr


@host_only
def test_the_two_services_refuse_each_other(alpha, beta, path):
    messages, datagrams = start_recv(beta, path), beta.recv(path + "2")
    for daemon in alpha, beta:
        failed(daemon.run("send", path, "--datagram", stdin=b"x"), "takes messages", "--datagram")
        failed(daemon.run("send", path + "2", stdin=b"x"), "takes datagrams", "not delivered")
    assert messages.stop() == datagrams.stop() == 0
    assert messages.stdout == datagrams.stdout == b""


@host_only
def test_an_unknown_peer(alpha, path):
    failed(alpha.run("send", path), "no member cache", f"`rdmactl recv {path}`", "not delivered")


@host_only
@pytest.mark.parametrize("fate", ["has closed", "has restarted"])
def test_a_peer_that_went_between_two_lines(alpha, beta, path, fate):
    first = start_recv(beta, path, "--count", 1)
    send = start_line_sender(alpha, path)
    send.popen.stdin.write(b"one\n")
    assert first.wait() == 0
    second = start_recv(beta, path, "--count", 1) if fate == "has restarted" else None
    send.popen.stdin.write(b"two\n")
    assert send.wait() == 1
    assert f'"cache" {fate}' in send.stderr and delivered(send.stderr) == 1
    if second:
        alpha.ok("send", path, stdin=b"again")
        assert second.wait() == 0 and second.stdout == b"again"


@host_only
def test_a_silent_daemon_times_its_senders_out_and_a_stalled_reader_does_not(
        alpha, beta, start_daemon, path):
    stalled = start_recv(beta, path + "2", "--count", 1)
    stalled.freeze()
    patient = start_line_sender(alpha, path + "2")
    patient.popen.stdin.write(b"x" * 10000)
    patient.popen.stdin.close()

    # The directory is the silent one's, so the member cannot expire before the transport gives up.
    far = start_daemon()
    near = start_daemon(directory=far)
    recv = start_recv(far, path)
    send = start_line_sender(near, path)
    send.popen.stdin.write(b"one\n")
    recv.wait_for(lambda: recv.stdout == b"one\n", "the first line")
    far.kill()
    send.popen.stdin.write(b"two\n")
    assert send.wait() == 1
    assert "timed out" in send.stderr and "unknown whether it was delivered" in send.stderr

    assert patient.returncode is None
    assert stalled.stop(signal.SIGCONT) == 0 and patient.wait() == 0
    assert stalled.stdout == b"x" * 10000


@host_only
def test_a_receiver_that_never_reads_stalls_only_its_own_senders(start_daemon, path, tmp_path):
    near = start_daemon()
    far = start_daemon(directory=near)
    transfer_lines(near, far, path + "0", numbered_lines(20_000))  # Touches the fixed pools.
    before = [daemon.process.memory() for daemon in (near, far)]

    line = b"x" * 999 + b"\n"
    stuck = start_recv(far, path, stdout=subprocess.PIPE)
    flood = near.spawn("send", path, "--lines", "--file", saved(tmp_path, line * 100_000))
    wait_for_full_pipe(stuck.popen.stdout)
    wait_until(lambda: sum(each.counters()["stall_receiver_full"] for each in (near, far)),
               "the sender to be held back")
    transfer_lines(near, far, path + "2", numbered_lines(20_000))
    assert flood.returncode is None
    for daemon, size in zip((near, far), before):
        assert daemon.process.memory() - size < 20 * MIB  # The flood is 100 MB.

    for _ in range(100):
        intact = stuck.popen.stdout.read(1000 * len(line)) == 1000 * line
        assert intact
    assert flood.wait() == 0
