"""A daemon on a host that is short of something, or has odd paths, or dumps its core."""

import os
import resource
import signal
import socket
from pathlib import Path

import pytest

from authority import Authority
from harness import BIN, SANITIZED, Process, random_loopback, run, succeeded, wait_until

pytest_plugins = ["api_fixtures"]
pytestmark = pytest.mark.host_only


@pytest.mark.parametrize("listener", ["admin.sock", "client.sock", "attach.sock", "tcp"])
def test_each_listener_accepts_again_once_there_are_descriptors(start_daemon, tmp_path, listener):
    host = random_loopback()
    tls = Authority(tmp_path / "ca").issue("a", tmp_path / "tls", "--host", host, role="admin")
    daemon = start_daemon("a", flags=["--listen", f"{host}:7471", "--tls-dir", tls])
    pid = daemon.process.popen.pid
    kind = socket.SOCK_SEQPACKET if listener == "attach.sock" else socket.SOCK_STREAM
    limits = resource.prlimit(pid, resource.RLIMIT_NOFILE)
    resource.prlimit(pid, resource.RLIMIT_NOFILE, (32, limits[1]))
    burst = [socket.socket(socket.AF_INET if listener == "tcp" else socket.AF_UNIX, kind)
             for _ in range(32)]
    for each in burst:
        each.connect((host, 7471) if listener == "tcp" else str(daemon.run_dir / listener))
    daemon.process.wait_for_stderr("cannot accept a client")
    for each in burst:
        each.close()
    resource.prlimit(pid, resource.RLIMIT_NOFILE, limits)

    succeeded(run("rdmactl", "--server", f"{host}:7471", "--tls-dir", tls, "status"))
    daemon.spawn("recv", "g/a").wait_for_stderr("ready")
    with socket.socket(socket.AF_UNIX) as client:
        client.settimeout(30)
        client.connect(str(daemon.client_socket))
        assert client.recv(1)  # HTTP/2 starts with the server's settings.


@pytest.mark.parametrize("name", ["lr=1,seed=2", "a b%41?c#d", "ü;:[]"])
def test_any_path_can_be_the_run_directory(start_daemon, request, name):
    folder = start_daemon().run_dir / name
    holder = Process([BIN / "rdmad", "--node", "odd", "--run-dir", folder,
                      "--device", f"soft:{random_loopback()}"])
    request.addfinalizer(holder.kill)
    holder.wait_for_stderr("is ready")
    start_daemon("follower", flags=["--directory", f"unix:{folder}/admin.sock"])
    succeeded(run("rdmactl", "--run-dir", folder, "group", "wait", "nodes", "--members", 2,
                  "--timeout", 25))


@pytest.mark.skipif(SANITIZED, reason="a sanitizer turns core dumps off")
def test_a_core_dump_has_no_message_and_no_key(start_daemon, tmp_path):
    tls = Authority(tmp_path / "ca").issue("a", tmp_path / "tls")
    daemon = start_daemon("a", flags=["--listen", f"{random_loopback()}:7471", "--tls-dir", tls],
                          prefix=["prlimit", f"--core={1 << 30}"], cwd=tmp_path)
    pid = daemon.process.popen.pid
    receiver = daemon.spawn("recv", "g/a").wait_for_stderr("ready")
    message = os.urandom(16).hex().encode()
    daemon.ok("send", "g/a", stdin=message * 1000)
    wait_until(lambda: receiver.stdout, "the message")
    assert int(Path(f"/proc/{pid}/coredump_filter").read_text(), 16) == 0x10  # ELF headers.

    assert daemon.process.stop(signal.SIGABRT) == -signal.SIGABRT
    assert "SIGABRT" in daemon.process.stderr
    for core in tmp_path.glob("core*"):  # None, if the host hands them to a program.
        assert message not in core.read_bytes()
        assert (tls / "tls.key").read_bytes().splitlines()[1] not in core.read_bytes()
    daemon.start()
