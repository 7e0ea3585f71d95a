"""Faults of a Soft-RoCE device that two daemons share, while their clients stay open."""

import contextlib
import subprocess

import pytest

from harness import TIMEOUT, Daemon, random_loopback, wait_until
from metrics import scrape
from namespace import ip

pytestmark = pytest.mark.verbs_only

ADDRESS = "198.51.100.1"
METRICS = f"{random_loopback()}:9471"


def rdma(command):
    subprocess.run(["rdma", "link", *command.split()], check=True, timeout=TIMEOUT)


class Traffic:
    """One `send` and two `recv`, which last through all the tests."""

    def __init__(self, near, far):
        self.near, self.far = near, far
        self._recv = far.spawn("recv", "faults/sink").wait_for_stderr("ready")
        self._datagrams = far.recv("faults/datagrams", "--depth", 16)
        self._send = near.spawn("send", "faults/sink", "--lines", stdin=subprocess.PIPE)
        self._sent = b""

    def post(self):
        for size in 10, 3000, 70_000, 900:
            line = b"%d %s\n" % (len(self._sent), b"x" * size)
            self._send.popen.stdin.write(line)
            self._sent += line
        self._send.popen.stdin.flush()

    def check(self):
        self.post()
        self._send.wait_for(lambda: self._recv.stdout_size >= len(self._sent), "the messages")
        assert self._recv.stdout == self._sent
        before = self._datagrams.stdout_size

        def datagram_arrives():
            self.near.run("send", "faults/datagrams", "--datagram", stdin=b"x")
            return self._datagrams.stdout_size > before
        self._datagrams.wait_for(datagram_arrives, "a datagram")

    @contextlib.contextmanager
    def noticing(self, phrase):
        """Afterwards, waits for both daemons to log it."""
        starts = {daemon: len(daemon.process.stderr) for daemon in (self.near, self.far)}
        yield
        for daemon, start in starts.items():
            daemon.process.wait_for(lambda: phrase in daemon.process.stderr[start:], phrase)

    def await_published(self, field, value):
        for group in "faults", "nodes":
            wait_until(lambda: {member[field] for member in self.near.members(group).values()}
                       == {value}, f"{field} {value} in {group}")


@pytest.fixture(scope="module")
def traffic():
    with contextlib.ExitStack() as stack:
        ip("link add near mtu 4200 type veth peer name far mtu 4200", "link set far up",
           "link set near up", f"address add {ADDRESS}/24 dev near")
        stack.callback(ip, "link delete near")
        rdma("add rxe1 type rxe netdev near")
        near = stack.enter_context(contextlib.closing(
            Daemon("one", device="rxe1", flags=["--metrics", METRICS])))
        far = stack.enter_context(contextlib.closing(Daemon("two", device="rxe1", directory=near)))
        running = Traffic(near, far)
        running.check()
        yield running


def test_a_link_flap_that_puts_a_queue_pair_in_error(traffic):
    def resets():
        """Starting rdmactl in a slow guest would keep the link down past the messages' time-out."""
        return scrape(METRICS)["rdmad_queue_resets_total"]

    before = resets()
    with traffic.noticing("is down"):
        ip("link set near down")
    traffic.post()
    wait_until(lambda: resets() > before, "a reset")
    ip("link set near up")
    traffic.check()


def test_a_gid_that_vanishes_and_returns_at_another_index(traffic):
    def index():
        gids = traffic.near.json("devices", "--explain")["devices"][0]["gids"]
        return next(gid["index"] for gid in gids if gid["chosen"])

    before = index()
    with traffic.noticing("changed"):
        ip("address flush dev near")
    traffic.post()
    ip("address add fe80::77/64 dev near nodad", "address add fe80::78/64 dev near nodad",
       f"address add {ADDRESS}/24 dev near")
    traffic.check()
    assert index() != before


def test_a_new_address_is_published(traffic):
    ip(f"address delete {ADDRESS}/24 dev near", "address add 198.51.100.2/24 dev near")
    traffic.check()
    traffic.await_published("gid", "::ffff:198.51.100.2")


def test_an_mtu_change(traffic):
    ip("link set near mtu 1500")
    traffic.check()
    traffic.await_published("mtu", 1024)
    ip("link set near mtu 4200")
    traffic.await_published("mtu", 4096)


def test_a_peers_new_mac_has_its_address_handle_made_again(traffic):
    def created():
        return traffic.near.counters()["address_handles_created"]

    ip("neighbour add 198.51.100.9 lladdr 02:00:00:00:00:01 dev near")
    traffic.near.ok("pd", "create", "macs")
    traffic.near.ok("ah", "create", "peer", "--pd", "macs", "--gid", "198.51.100.9")
    before = created()
    ip("neighbour replace 198.51.100.9 lladdr 02:00:00:00:00:02 dev near")
    wait_until(lambda: created() > before, "a new handle")
    ip("link set near address 02:00:00:00:00:03")
    traffic.check()


def test_a_device_that_is_removed_and_added_again(traffic):
    rdma("delete rxe1")  # It returns once both daemons have let go.
    traffic.post()
    rdma("add rxe1 type rxe netdev near")
    traffic.check()
    assert traffic.far.counters()["device_reopenings"] == 1
    wait_until(lambda: traffic.near.run("ping", "two", "-c", 1).returncode == 0, "ping to work")
