"""Files and pipes of any size, streamed from `rdmactl send` to `rdmactl recv`."""

import base64
import contextlib
import json
import os
import pty
import re
import signal
import subprocess

import pytest

from exchange import Call
from harness import SANITIZED, failed, unique, wait_until
from test_certificates import Site
from test_messages import GIB, MIB, payload, saved, start_recv, wait_for_full_pipe
from test_ports import hosts, start_pair  # noqa: F401

pytest_plugins = ["api_fixtures"]
pytestmark = pytest.mark.host_only


@pytest.fixture
def path():
    return unique("group") + "/store"


def start_stream(daemon, path, recv, data, *args):
    """Returns a sender whose input stays open, once `recv` has written all of `data`."""
    before = recv.stdout_size
    send = daemon.spawn("send", path, *args, stdin=subprocess.PIPE)
    send.popen.stdin.write(data)
    send.popen.stdin.flush()
    recv.wait_for(lambda: recv.stdout_size >= before + len(data), "the start of the stream")
    return send


def start_waiting_sender(daemon, path, file):
    """Returns once the receiver's daemon, which must be `daemon`, has taken the offer."""
    def received():
        return daemon.json("endpoint", "show", path)["received"]
    before = received()
    send = daemon.spawn("send", path, "--file", file)
    send.wait_for(lambda: received() > before, "the offer")
    return send


def test_above_a_gibibyte_from_pipe_to_pipe_in_constant_memory(alpha, beta, path):
    recv = start_recv(beta, path, stdout=subprocess.PIPE)
    send = alpha.spawn("--json", "send", path, stdin=subprocess.PIPE)
    block = payload(MIB - 4)
    count, lead = GIB // MIB + 3, 2
    for i in range(count + lead):
        if i < count:
            send.popen.stdin.write(i.to_bytes(4, "big") + block)
            send.popen.stdin.flush()
        if i >= lead:
            intact = recv.popen.stdout.read(MIB) == (i - lead).to_bytes(4, "big") + block
            assert intact, f"mebibyte {i - lead}"
    assert SANITIZED or max(send.memory("VmHWM"), recv.memory("VmHWM")) < 64 * MIB
    send.popen.stdin.close()
    assert send.wait() == 0 and send.stderr == ""
    assert {"sent": 1, "bytes": count * MIB}.items() <= json.loads(send.stdout).items()
    assert recv.stop() == 0 and recv.popen.stdout.read() == b""


def test_a_stream_is_one_json_object_with_its_senders_name(alpha, path):
    sizes = [MIB - 1, MIB, MIB + 1, 2 * MIB, 7 * MIB + 2]
    recv = start_recv(alpha, path, "--count", len(sizes), "--json")
    for size in sizes:
        alpha.ok("send", path, "--as", f"s{size}", stdin=payload(size))
    assert recv.wait() == 0 and len(recv.stderr.splitlines()) == 1
    for size, message in zip(sizes, map(json.loads, recv.stdout.splitlines()), strict=True):
        intact = base64.b64decode(message["data"], validate=True) == payload(size)
        assert intact and (message["name"], message["size"]) == (f"s{size}", size)


def test_other_senders_wait_for_a_stream(alpha, beta, path, tmp_path, closing):
    recv = start_recv(beta, path, "--count", 3)
    first = start_stream(alpha, path, recv, b"a" * 2 * MIB)
    second = start_waiting_sender(beta, path, saved(tmp_path, b"b" * 9 * MIB))
    # More than an endpoint takes in while it is not read.
    program = closing(Call(beta)).open(path.partition("/")[0])
    program.send("store", b"c" * 70 * MIB)
    wait_until(lambda: beta.json("endpoint", "show", path)["bytes_received"] > 70 * MIB, "its end")
    first.popen.stdin.write(b"a" * 20 * MIB)
    first.popen.stdin.close()
    assert [each.wait() for each in (first, second, recv)] == [0] * 3
    program.outcome()
    runs = [(run[0][:1], len(run[0]) // MIB) for run in re.finditer(b"a+|b+|c+", recv.stdout)]
    assert runs[0] == (b"a", 22) and sorted(runs[1:]) == [(b"b", 9), (b"c", 70)]


def test_a_program_gets_one_whole_message(alpha, path, closing):
    program = closing(Call(alpha)).open(*path.split("/"), credit=1)
    send = alpha.spawn("send", path, stdin=subprocess.PIPE)
    send.popen.stdin.write(payload(5 * MIB))
    send.popen.stdin.close()
    intact = program.receive().data == payload(5 * MIB)
    assert intact and send.wait() == 0


def test_a_message_that_looks_like_an_offer_is_written(alpha, path):
    recv = start_recv(alpha, path, "--count", 1)
    offer = base64.b64decode(alpha.members(path.partition("/")[0])["store"]["blob"]) + b"1 2 "
    alpha.ok("send", path, stdin=offer)
    assert recv.wait() == 0 and recv.stdout == offer


def test_a_slow_reader_holds_the_sender_back_and_may_leave(alpha, beta, path, tmp_path):
    recv = start_recv(beta, path, stdout=subprocess.PIPE)
    with open(saved(tmp_path, bytes(64 * MIB)), "rb") as file:
        send = alpha.spawn("send", path, stdin=file)
        wait_for_full_pipe(recv.popen.stdout)
        recv.popen.stdout.close()
        assert recv.wait() == 0 and send.wait() == 1 and "not delivered" in send.stderr
        assert os.lseek(file.fileno(), 0, os.SEEK_CUR) <= 8 * MIB


def test_a_dead_senders_stream_is_removed_from_a_file(alpha, beta, path):
    recv = start_recv(beta, path)
    alpha.ok("send", path, stdin=b"whole")
    start_stream(alpha, path, recv, bytes(2 * MIB), "--as", "source").kill()
    assert recv.wait() == 1 and recv.stdout == b"whole"
    for phrase in '"source"', f"{2 * MIB} bytes written", "has closed", "removed":
        assert phrase in recv.stderr


def test_a_silent_senders_stream_is_called_incomplete_in_a_pipe(alpha, path):
    send = alpha.spawn("send", path, "--wait", 60, stdin=subprocess.PIPE, bufsize=0)
    recv = start_recv(alpha, path, "--timeout", 1.5, stdout=subprocess.PIPE)
    send.popen.stdin.write(bytes(MIB))
    assert len(recv.popen.stdout.read()) == MIB and recv.wait() == 1
    assert "--timeout" in recv.stderr and "incomplete" in recv.stderr


def test_a_sender_that_died_while_it_waited_does_no_harm(alpha, path, tmp_path):
    recv = start_recv(alpha, path, "--count", 1)
    recv.freeze()
    start_waiting_sender(alpha, path, saved(tmp_path, bytes(2 * MIB))).kill()
    recv.popen.send_signal(signal.SIGCONT)
    recv.wait_for_stderr("wrote nothing")
    alpha.ok("send", path, stdin=b"next")
    assert recv.wait() == 0 and recv.stdout == b"next"


@pytest.mark.parametrize("how", [signal.SIGKILL, signal.SIGTERM], ids=["kill", "terminate"])
def test_a_sender_with_silent_input_hears_that_the_receiver_has_gone(alpha, beta, path, how):
    recv = start_recv(beta, path)
    send = start_stream(alpha, path, recv, bytes(2 * MIB))
    assert recv.stop(how) == (1 if how == signal.SIGTERM else -how)
    assert how == signal.SIGKILL or (recv.stdout == b"" and "told to stop" in recv.stderr)
    assert send.wait() == 1 and len(send.stderr.splitlines()) == 1
    for phrase in "has closed", f"{2 * MIB} bytes sent", "written", "not delivered":
        assert phrase in send.stderr


def test_a_full_disk_fails_both_ends_of_a_stream(alpha, path):
    with open("/dev/full", "wb") as full:
        recv = start_recv(alpha, path, stdout=full)
    failed(alpha.run("send", path, stdin=bytes(2 * MIB)), "closed", "at least 0 written")
    assert recv.wait() == 1 and "0 bytes written: cannot write to standard output" in recv.stderr


@pytest.mark.parametrize("known", [True, False], ids=["file", "pipe"])
def test_both_ends_show_the_share_and_the_rate(alpha, path, tmp_path, known):
    terminals = [pty.openpty(), pty.openpty()]
    wanted = (rb"\r\[#+-+\] +\d+%  [\d.]+ MiB of 16.0 MiB, [\d.]+ \w+/s" if known
              else rb"\r[\d.]+ MiB, [\d.]+ \w+/s")
    try:
        # Nobody reads the output, so the stream stands still once that pipe is full.
        alpha.spawn("recv", path, stdout=subprocess.PIPE, stderr=terminals[0][1])
        file = saved(tmp_path, bytes(16 * MIB)) if known else "/dev/zero"
        alpha.spawn("send", path, "--wait", 60, "--file", file, stderr=terminals[1][1])
        for terminal, _ in terminals:
            os.set_blocking(terminal, False)
            shown = bytearray()

            def shows_it():
                with contextlib.suppress(BlockingIOError):
                    shown.extend(os.read(terminal, 4096))
                return re.search(wanted, shown)
            wait_until(shows_it, wanted)
    finally:
        for pair in terminals:
            os.close(pair[0])
            os.close(pair[1])


def test_a_stream_through_a_server(tmp_path, path, closing):
    site = closing(Site(tmp_path / "site"))
    recv = site.spawn("recv", path).wait_for_stderr("ready")
    data = payload(MIB + 1) * 9
    assert site.json("send", path, stdin=data)["bytes"] == len(data)
    send = start_stream(site, path, recv, data * 8)
    assert SANITIZED or max(send.memory("VmHWM"), recv.memory("VmHWM")) < 64 * MIB
    send.kill()
    assert recv.wait() == 1 and "cut short" in recv.stderr
    intact = recv.stdout == data
    assert intact


def test_a_stream_finds_the_pair_of_ports_that_works(start_pair, path):  # noqa: F811
    one, two = start_pair(["soft:stub", "soft:127.0.0.1", "soft:wire"], ["soft:stub", "soft:wire"])
    for sender, receiver in (one, two), (two, one):
        recv = start_recv(receiver, path + sender.node, "--count", 1)
        sender.ok("send", path + sender.node, stdin=bytes(2 * MIB))
        assert recv.wait() == 0 and recv.stdout_size == 2 * MIB
