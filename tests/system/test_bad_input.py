"""Bad input gives the cause and the remedy, and changes nothing."""

import contextlib
import os
import shutil
import socket
import subprocess
import tempfile
from pathlib import Path

import pytest

from harness import (BIN, SHARED_GROUPS, TEST_DEVICE, TIMEOUT, Daemon, failed, random_loopback,
                     run, unique, wait_until)

KINDS = ("pd", "mr", "cq", "qp", "ah", "av")


@pytest.fixture(scope="module")
def stocked():
    """A daemon with one object of each kind, named after the kind."""
    with contextlib.closing(Daemon()) as daemon:
        for command in ("pd create pd", "pd create other", "mr create mr --pd pd --size 4k",
                        "cq create cq --depth 1024", "av create av --pd pd",
                        "qp create qp --pd pd --cq cq --av av",
                        "ah create ah --pd pd --gid 127.0.0.9"):
            daemon.ok(*command.split())
        yield daemon


def everything(daemon):
    return [daemon.json(kind, "list") for kind in (*KINDS, "group")]


AH = "ah create new --pd pd --gid "
QP = "qp create new --pd pd --cq cq "


@pytest.mark.host_only
@pytest.mark.parametrize("command, cause, remedy", [
    (AH + "127.0.0.256", "127.0.0.256", "give an IPv4"),
    (AH + "0200:5eef:1000:0001", "GUID", "show_gids"),
    (AH + "::", "empty slot", "rdmactl devices"),
    (AH + "224.0.0.1", "multicast", "give the unicast address"),
    (AH + "::1", "no loopback IPv6 GID", "give lo such an address"),
    (AH + "127.0.0.9 --gid-index 7", "GID index 7", "leave the index out"),
    (AH + "127.0.0.9 --flow-label 0x100000", "flow label 1048576", "give 0 to 1048575"),
    (AH + "127.0.0.9 --traffic-class 256", "traffic class 256", "give 0 to 255"),
    (AH + "127.0.0.9 --hop-limit 256", "hop limit 256", "to 255"),
    (AH + "127.0.0.9 --sl 8", "(sl) 8", "give 0 to 7"),
    (AH + "127.0.0.9 --path-bits 1", "only to InfiniBand", "leave them out"),
    (AH + "127.0.0.9 --grh no", "needs a GRH", "unset"),
    (AH + "127.0.0.9 --protocol v1", "no RoCE v1 GID", "both ends must use the same"),
    ("ah create new --pd pd --lid 5", "a LID alone", "give the peer's GID"),
    ("av create new --pd pd --gid-index 7", "no GID at index 7", "leave the index out"),
    ("av create new --pd pd --follow a/b", "group name", "use 1 to 128"),
    ("av insert av 127.0.0.9", "no QPN", "qpn=0x1a3"),
    ("av insert av 127.0.0.9,qpn=0x1000000", "0x1000000", "give 0 to"),
    ("av insert av 127.0.0.9,qpn=5,qkey=0x52444d41", "reserved", "use another"),
    ("av insert none 127.0.0.9,qpn=5", 'no address vector "none"', "rdmactl av list"),
    ("pd create new --device mlx5_9", 'no device or port "mlx5_9"', "choose from soft"),
    ("pd create new --device {device}:2", "no device or port", "choose from soft"),
    ("pd create pd", "already exists", "choose another name"),
    ("pd create caf\udce9", "is not valid", "use 1 to 128"),
    ("mr create new --pd pd --size 0", "size of 0", "1 byte to 64 GiB"),
    ("mr create new --pd pd --size 65G", "size of 69793218560", "1 byte to 64 GiB"),
    ("mr create new --pd none --size 1", 'no protection domain "none"', "rdmactl pd list"),
    ("cq create new --depth 65537", "above the limit of 65536", "choose a smaller"),
    (QP + "--send-depth 16385", "above the limit of 16384", "choose a smaller"),
    (QP + "--receive-depth 512", "has room for 512", "use a deeper completion queue"),
    (QP + "--qkey 0x80000001", "bit 31", "use one below"),
    ("qp create new --pd other --cq cq --av av", "belongs to protection domain", "use a vector"),
    ("pd delete pd", 'memory region "mr"', "first"),
    ("cq delete cq", 'queue pair "qp"', "delete that first"),
    ("av delete av", 'queue pair "qp"', "delete that first"),
    ("group join nodes/x --address 127.0.0.9,qpn=5", "the daemons' own", "choose another"),
    ("recv g/a --datagram --depth 1M", "above the limit", "choose a smaller"),
    ("recv g/a --datagram --device mlx5_9", "mlx5_9", "choose from"),
    ("recv nodes/a --datagram", "the daemons' own", "choose another"),
])
def test_a_refused_command_changes_nothing(stocked, command, cause, remedy):
    before = everything(stocked)
    args = command.format(device=stocked.port()["name"]).split()
    failed(stocked.run(*args), cause, remedy)
    assert everything(stocked) == before


@pytest.mark.host_only
def test_a_stale_handle_does_not_reach_the_next_object(stocked):
    stale = "handle=%d" % stocked.json("pd", "create", "old")["handle"]
    stocked.ok("pd", "delete", stale)
    fresh = stocked.json("pd", "create", "old")
    before = everything(stocked)
    for args in (["pd", "delete", stale], ["mr", "create", "new", "--pd", stale, "--size", 1],
                 ["cq", "delete", f"handle={fresh['handle']}"]):
        failed(stocked.run(*args), "it was deleted", "list` shows")
    assert everything(stocked) == before


@pytest.mark.host_only
def test_a_clients_objects_cannot_be_built_on(alpha):
    def domains():
        return {each["handle"] for each in alpha.json("pd", "list")["protection_domains"]}

    before = domains()
    alpha.recv(unique("group") + "/a")
    [foreign] = domains() - before
    failed(alpha.run("mr", "create", "thief", "--pd", f"handle={foreign}", "--size", 1),
           "belongs to", "create your own")
    failed(alpha.run("mr", "show", "thief"), "no memory region")


@pytest.mark.verbs_only
def test_too_little_memlock(start_daemon):
    limited = ["prlimit", f"--memlock={4 << 20}"]
    if os.geteuid() == 0:
        limited += ["setpriv", "--bounding-set=-ipc_lock"]
    daemon = start_daemon(prefix=limited)
    daemon.ok("pd", "create", "pd")
    failed(daemon.run("mr", "create", "mr", "--pd", "pd", "--size", "8M"),
           "8192 KiB", "limit of 4096 KiB", "LimitMEMLOCK")
    assert "mr" not in [each["name"] for each in daemon.json("mr", "list")["memory_regions"]]

    recv = daemon.recv("g/a", "--timeout", 600)  # It settles for a shallower queue.
    daemon.ok("send", "g/a", "--datagram", stdin=b"fits")
    recv.wait_for(lambda: recv.stdout == b"fits", "the datagram")


@pytest.fixture
def scratch():
    with tempfile.TemporaryDirectory(prefix="rdmad-test-") as folder:
        yield Path(folder)


def refused_start(run_dir, *flags):
    device = [] if "--device" in flags else ["--device", TEST_DEVICE or f"soft:{random_loopback()}"]
    result = run("rdmad", "--run-dir", run_dir, *device, *flags)
    assert result.returncode in (1, 2), result.stderr
    return result


@pytest.mark.host_only
@pytest.mark.parametrize("flags, code, cause, remedy", [
    ("--frob", 2, "--frob", "--help"),
    ("--cpus 999", 1, "CPU 999 does not exist", "choose from"),
    ("--cpus zero", 2, "CPU list", "write it like"),
    ("--device mlx5_99", 1, '"mlx5_99" matches no RDMA port', "soft:ADDRESS"),
    ("--device soft:127.0.0.256", 1, "neither an IP address", "a local address"),
    ("--node a/b", 2, "node name", "use 1 to 128"),
    ("--directory somewhere", 1, "is not supported", "give unix:"),
    ("--lease 0", 2, "out of range", "give 1 to 3600"),
    ("--spin fast", 2, "fast", "always"),
])
def test_a_wrong_flag_stops_the_daemon_from_starting(scratch, flags, code, cause, remedy):
    failed(refused_start(scratch, *flags.split()), cause, remedy, code=code)
    assert not list(scratch.glob("*.sock"))


@pytest.mark.verbs_only
def test_a_port_that_the_device_lacks(scratch):
    device = TEST_DEVICE.partition(":")[0]
    failed(refused_start(scratch, "--node", "n", "--device", f"{device}:9"),
           f"{device}:9", "choose from")


@pytest.mark.host_only
def test_a_run_directory_that_is_taken(alpha):
    failed(refused_start(alpha.run_dir), alpha.run_dir, "another", "--run-dir")
    assert alpha.json("status")["pid"] == alpha.process.popen.pid
    alpha.recv(unique("group") + "/a")


@pytest.mark.host_only
def test_a_udp_port_that_is_taken(alpha, scratch):
    failed(refused_start(scratch, "--device", alpha.device), 4791, "already in use", "another")
    address = random_loopback()
    with socket.socket(socket.AF_INET, socket.SOCK_DGRAM) as holder:
        holder.bind((address, 4791))
        failed(refused_start(scratch, "--device", f"soft:{address}"), address, "stop its owner")
    assert not list(scratch.glob("*.sock"))


@pytest.mark.verbs_only  # Only root can change user, and the tests are sure to be root in a guest.
def test_other_users_get_what_the_sockets_allow(start_daemon, scratch):
    daemon = start_daemon(flags=SHARED_GROUPS)
    daemon.run_dir.chmod(0o755)
    scratch.chmod(0o755)
    program = shutil.copy(BIN / "rdmactl", scratch)

    def as_nobody(group, *args):
        return subprocess.run([program, "--run-dir", daemon.run_dir, *args], user=65534,
                              group=group, extra_groups=[], capture_output=True, text=True,
                              input="hello", timeout=TIMEOUT)

    failed(as_nobody(65534, "status"), "no permission", "join the group")
    group = daemon.client_socket.stat().st_gid
    failed(as_nobody(group, "pd", "create", "pd"), "admin.sock", "root")
    recv = daemon.recv("g/a", "--count", 1)
    assert as_nobody(group, "send", "g/a", "--datagram").returncode == 0
    wait_until(lambda: recv.stdout == b"hello", "the datagram")
