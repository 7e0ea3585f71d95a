"""Messages on kernel Soft-RoCE, between daemons that share a directory over TLS.

This boots two guests, on a bridge in a private namespace.
"""

import collections
import contextlib
import json
import random
import re
import select
import signal
import socket
import subprocess
import sys
import zlib

import pytest

import station
from authority import Authority
from harness import BIN, FULL_SIZE, ROOT, Daemon, Process, wait_until
from namespace import Namespace
from station import (MOVES, TRANSFER_SECONDS, RemoteStation, Station, numbered_lines, one_sided,
                     transfer)

pytestmark = pytest.mark.host_only

HOST = "192.0.2.100"
GUEST_SECONDS = 900  # The first run downloads a kernel.
HUGE_MIB = 256 if FULL_SIZE else 32
INPUTS = {"file": (lambda: random.Random(1).randbytes(3 << 20), []),
          "lines": (lambda: numbered_lines(30_000), ["--lines"]),
          # Each size around the smaller MTU, and some around the larger.
          "sizes": (lambda: b"".join(b"s" * size + b"\n" for size in
                                     [0, *range(940, 1040), *range(4000, 4200, 8), 70_000]),
                    ["--lines"]),
          # Each size around the start of the RC link, one piece of a transfer, and one window.
          "large sizes": (lambda: b"".join(bytes([65 + i]) * size + b"\n" for i, size in enumerate(
              [0, 4095, 65534, 65535, 65536, (512 << 10) - 1, 512 << 10, 4 << 20])), ["--lines"]),
          "huge": (lambda: b"".join(random.Random(i).randbytes(1 << 20) for i in range(HUGE_MIB)),
                   [])}
# RC's opcodes, in the byte after the UDP header, are those below 32. The loss is counted out, since
# so little of it at random would often be none.
RC_FAULTS = """table bridge faults {
  chain loss {
    type filter hook forward priority 0
    udp dport 4791 @th,64,8 < 32 numgen inc mod 3000 == 500 counter drop
  }
  chain cut {
    type filter hook forward priority 1
    udp dport 4791 @th,64,8 < 32 quota over 8 mbytes drop
  }
}
"""

Network = collections.namedtuple("Network", "host guests folder namespace")


@pytest.fixture(scope="module")
def network(tmp_path_factory):
    folder = tmp_path_factory.mktemp("inputs")
    for name, (make, _) in INPUTS.items():
        (folder / name).write_bytes(make())
    authority = Authority(folder / "authority")
    # Outside the namespace, which has no way to a mirror.
    subprocess.run([ROOT / "tests/guest/fetch-kernel", "6.12"], check=True,
                   stdout=subprocess.DEVNULL, timeout=GUEST_SECONDS)

    with contextlib.ExitStack() as stack:
        def keep(thing):
            return stack.enter_context(contextlib.closing(thing))

        def listen(port):
            listener = keep(namespace.socket(socket.AF_INET, socket.SOCK_STREAM))
            listener.bind((HOST, port))
            listener.listen()
            stack.callback(listener.shutdown, socket.SHUT_RDWR)
            return listener

        def boot(number):
            tap, node = f"tap{number}", f"guest{number}"
            tls = authority.issue(node, folder / node)
            namespace.ip(f"tuntap add {tap} mode tap", f"link set {tap} mtu 4200 master br0 up")
            guest = Process([*namespace.prefix, ROOT / "tests/guest/run", "--tap", tap,
                             "--number", number, "--timeout", GUEST_SECONDS,
                             "--env", f"RDMAD_BIN={BIN}", "--env", "RDMAD_TEST_DEVICE=rxe0",
                             sys.executable, station.__file__, HOST, node, tls])
            stack.callback(guest.stop, signal.SIGTERM)
            return guest

        def accept():
            def called():
                for guest in guests.values():
                    assert guest.returncode is None, guest.stderr
                return select.select([orders], [], [], 0.2)[0]
            wait_until(called, "a guest", timeout=GUEST_SECONDS)
            connection, (address, _) = orders.accept()
            return address, keep(RemoteStation(keep(connection), guests[address]))

        namespace = keep(Namespace())
        # The guests' large packets cross the bridge. The host's own end has an ordinary MTU.
        namespace.ip("link add name br0 mtu 4200 type bridge", "link set br0 up",
                     "link add name host mtu 1500 type veth peer name port mtu 4200",
                     "link set port master br0 up", f"address add {HOST}/24 dev host",
                     "link set host up")
        daemon = keep(Daemon("host", device=f"soft:{HOST}", prefix=namespace.prefix, flags=[
            "--listen", f"{HOST}:{station.DIRECTORY_PORT}",
            "--tls-dir", authority.issue("host", folder / "host", "--host", HOST)]))
        orders = listen(station.ORDERS_PORT)
        guests = {f"192.0.2.{number}": boot(number) for number in (1, 2)}
        # They call in whichever order they have booted.
        stations = [each for _, each in sorted(accept() for _ in guests)]
        daemon.ok("group", "wait", "nodes", "--members", 3, "--timeout", 25)
        yield Network(Station(daemon), stations, folder, namespace)


def test_the_guests_find_each_other_by_name(network):
    for guest in network.guests:
        nodes = guest.ask("group", "show", "nodes")["members"]
        assert {node["name"]: node["gid"] for node in nodes} == {
            "guest1": "::ffff:192.0.2.1", "guest2": "::ffff:192.0.2.2", "host": f"::ffff:{HOST}"}
        for node in nodes:
            result = guest.ask("ping", node["name"], "-c", 3)
            assert result["received"] > 0 and result["device_kind"] == "verbs"


@pytest.mark.parametrize("name", ["sizes", "file"])
def test_a_soft_daemon_and_a_verbs_daemon_with_different_mtus(network, name):
    host, guest = network.host, network.guests[0]
    assert (host.mtu(), guest.mtu()) == (1024, 4096)
    for sender, receiver in (host, guest), (guest, host):
        transfer(sender, receiver, network.folder / name, *INPUTS[name][1])
        assert receiver.counters()["drop_malformed"] == 0


@contextlib.contextmanager
def loss(network, percent):
    with contextlib.ExitStack() as stack:
        for guest in network.guests:
            # Soft-RoCE halts a queue pair when the queue overflows, so that must not happen.
            guest.run(f"tc qdisc add dev net0 root netem loss {percent}% limit 100000")
            stack.callback(guest.run, "tc qdisc del dev net0 root")
        yield
        queues = [json.loads(guest.run("tc -json -statistics qdisc show dev net0"))[0]
                  for guest in network.guests]
        assert sum(queue["drops"] for queue in queues) > 0


def use_link(network, link):
    for guest in network.guests:
        guest.restart("--link", link)


def test_a_huge_message_outlives_loss_and_the_death_of_its_link(network):
    sender, receiver = network.guests
    nft = network.namespace.nft

    def linked():
        sender.ask("bench", "bandwidth", "guest2", "--size", "128KiB", "--seconds", 1)
        return sender.counters()["rc_bytes_sent"]

    def recovered():
        return receiver.counters()["flows_recovered"]

    wait_until(linked, "a link", timeout=TRANSFER_SECONDS)  # Until then, messages are copied.
    path, data, before = "huge/sink", (network.folder / "huge").read_bytes(), recovered()
    receiver.listen(path)
    nft("-f", "-", rules=RC_FAULTS)
    try:
        sender.send(path, str(network.folder / "huge"))
        wait_until(lambda: recovered() > before, "the link to fail", timeout=TRANSFER_SECONDS)
        nft("flush chain bridge faults cut")
        sender.await_sent()
        assert int(re.search(r"packets (\d+)", nft("list chain bridge faults loss"))[1]) > 0
    finally:
        nft("delete table bridge faults")
    assert receiver.received(len(data)) == zlib.crc32(data)


def test_reads_and_writes_outlive_loss_a_revoke_and_the_death_of_their_link(network):
    initiator, target = network.guests
    nft = network.namespace.nft

    def linked():
        before = initiator.counters()["rc_bytes_sent"]
        initiator.await_orders("move 64 4096")
        return initiator.counters()["rc_bytes_sent"] > before

    def recovered():
        return sum(guest.counters()["flows_recovered"] for guest in network.guests)

    with one_sided(initiator, target):
        wait_until(linked, "a link", timeout=TRANSFER_SECONDS)
        before = recovered()
        nft("-f", "-", rules=RC_FAULTS)
        try:
            initiator.order(*MOVES)
            wait_until(lambda: recovered() > before, "the link to fail", timeout=TRANSFER_SECONDS)
            nft("flush chain bridge faults cut")
            initiator.await_orders()
        finally:
            nft("delete table bridge faults")
        wait_until(linked, "a new link", timeout=TRANSFER_SECONDS)
        initiator.await_orders("revoke", "check", "move 100 4096", "check")


def test_ten_hand_overs_during_transfers_on_rc(network):
    initiator, target = network.guests
    before = initiator.counters()["rc_bytes_sent"]
    with one_sided(initiator, target):
        for turn in range(10):
            initiator.order(*["move 1 5000000"] * 2)
            network.guests[turn % 2].hand_over()
        initiator.await_orders("check")
    assert initiator.counters()["rc_bytes_sent"] > before + 10_000_000


@pytest.mark.parametrize("link, percent, names", [("ud", 5, ["file", "lines"]),
                                                  ("rc", 1, ["large sizes", "lines"])])
def test_data_arrives_intact_through_loss_between_guests(network, link, percent, names):
    use_link(network, link)
    with loss(network, percent):
        for name, direction in zip(names, (1, -1)):
            transfer(*network.guests[::direction], network.folder / name, *INPUTS[name][1])
        with one_sided(*network.guests):
            network.guests[0].await_orders("move 300 40", "move 100 4096", "check")
    assert network.guests[0].counters()["packets_lost" if link == "ud" else "rc_bytes_sent"] > 0
