"""mesh and ping --paths name exactly the fault that is planted."""

import contextlib
import json
import socket
import subprocess

import pytest

from cluster import frozen
from harness import TIMEOUT, Daemon, failed, random_loopback, wait_until
from network import Network

host_only = pytest.mark.host_only
NODES = 8
FIRST_PORT = 61440


class Fabric:
    """Daemon n1 is on hosts[1], behind the switch's port1, and so on."""

    def __init__(self, stack):
        network = stack.enter_context(contextlib.closing(Network(NODES)))
        self.switch = network.switch
        self.hosts = dict(enumerate(network.hosts, 1))
        self.daemons = {}
        for number, host in self.hosts.items():
            self.daemons[number] = stack.enter_context(contextlib.closing(Daemon(
                f"n{number}", device="soft:eth0", prefix=host.prefix,
                directory=self.daemons.get(1))))
        self.daemons[1].ok("group", "wait", "nodes", "--members", NODES, "--timeout", 25)

    @contextlib.contextmanager
    def dropping(self, number, match, hook="input"):
        def nft(rules):
            subprocess.run([*self.hosts[number].prefix, "nft", rules], check=True, timeout=TIMEOUT)

        nft(f"add table ip fault; add chain ip fault c {{ type filter hook {hook} priority 0; }}; "
            f"add rule ip fault c udp dport 4791 {match} drop")
        try:
            yield
        finally:
            nft("delete table ip fault")

    def report(self, *command):
        result = self.daemons[2].run("--json", *command)
        assert result.stdout, result.stderr
        report = json.loads(result.stdout)
        assert result.returncode == (1 if report["faults"] else 0)
        return report

    def assert_names(self, *command, **expected):
        faults = self.report(*command)["faults"]
        assert len(faults) == 1, faults
        expected = {"node": "", "peer": "", "udp_source_ports": [], "size": 0} | expected
        assert {key: faults[0][key] for key in expected} == expected
        assert faults[0]["remedy"]
        return faults[0]


@pytest.fixture(scope="module")
def fabric():
    with contextlib.ExitStack() as stack:
        yield Fabric(stack)


@contextlib.contextmanager
def mtu(namespace, interface, size):
    namespace.ip(f"link set {interface} mtu {size}")
    try:
        yield
    finally:
        namespace.ip(f"link set {interface} mtu 1500")


@host_only
def test_a_healthy_fabric_has_no_fault_and_keeps_no_objects(fabric):
    before = fabric.daemons[5].objects()
    report = fabric.report("mesh")
    assert report["faults"] == []
    assert report["sent"] == report["received"] == NODES * (NODES - 1) * 16 * 2 * 4
    assert all(link["rtt_p50_us"] > 0 and link["full_size"] == 1024 for link in report["links"])
    assert report["device_kind"] == "soft"
    assert fabric.daemons[5].objects() == before


@host_only
def test_a_source_port_that_is_dropped_everywhere(fabric):
    with contextlib.ExitStack() as stack:
        for number in fabric.hosts:
            stack.enter_context(fabric.dropping(number, f"udp sport {FIRST_PORT + 5}"))
        fabric.assert_names("mesh", kind="source_port", udp_source_ports=[FIRST_PORT + 5])


@host_only
def test_a_source_port_that_one_host_drops(fabric):
    with fabric.dropping(3, f"udp sport {FIRST_PORT + 2}"):
        fabric.assert_names("mesh", kind="source_port", node="n3", port="soft:eth0",
                            direction="in", udp_source_ports=[FIRST_PORT + 2])
        report = fabric.report("ping", "n3", "--paths", 4, "-c", 3)
    assert (report["sent"], report["received"], len(report["faults"])) == (24, 18, 1)
    assert [(path["udp_source_port"], path["received"], path["lost_back"])
            for path in report["paths"]] == [
        (FIRST_PORT + i, 0 if i == 2 else 6, 0) for i in range(4)]


@host_only
@pytest.mark.parametrize("hook, direction", [("input", "in"), ("output", "out")])
def test_a_host_that_drops_a_tenth(fabric, hook, direction):
    with fabric.dropping(6, "numgen random mod 10 0", hook):
        fault = fabric.assert_names("mesh", kind="loss", node="n6", direction=direction)
    assert 0.04 < fault["lost"] / fault["sent"] < 0.16


@host_only
def test_a_small_mtu_on_the_switch(fabric):
    with mtu(fabric.switch, "port4", 1000):
        fabric.assert_names("mesh", kind="mtu", node="n4", direction="both", size=1024)


@host_only
def test_a_small_mtu_on_a_host(fabric):
    with mtu(fabric.hosts[7], "eth0", 1000):
        fabric.assert_names("mesh", "-c", 1, kind="small_mtu", node="n7", size=512, lost=0)


@host_only
def test_a_one_way_block(fabric):
    with fabric.dropping(2, f"ip saddr {fabric.hosts[5].address}"):
        blocked = {"kind": "blocked", "node": "n5", "direction": "out", "peer": "n2"}
        fabric.assert_names("mesh", **blocked)
        fabric.assert_names("ping", "n5", "--paths", 4, **blocked)
        lines = failed(fabric.daemons[1].run("mesh", "-c", 1), "1 fault").stdout.splitlines()
    rows = {words[1]: words[2:] for words in map(str.split, lines) if len(words) == NODES + 2}
    assert [(name, column) for name, row in rows.items()
            for column, cell in enumerate(row, 1) if cell.endswith("%")] == [("n5", 2)]
    assert max(map(len, lines)) <= 90


@host_only
def test_a_traffic_class_that_one_host_drops(fabric):
    with fabric.dropping(8, "ip dscp 26"):
        assert fabric.report("ping", "n8", "--paths", 4)["faults"] == []
        fabric.assert_names("mesh", "-c", 1, "--peers", 4, "--traffic-class", 26 * 4,
                            kind="blocked", node="n8", direction="in", sent=4 * 16 * 2)


@host_only
def test_the_source_port_is_the_one_really_used(fabric):
    with fabric.hosts[2].socket(socket.AF_INET, socket.SOCK_DGRAM) as squatter:
        wait_until(lambda: binds(squatter, (fabric.hosts[2].address, FIRST_PORT + 1)), "the port")
        spare = fabric.report("ping", "n1", "--paths", 2)["paths"][1]["udp_source_port"]
        assert spare not in (0, FIRST_PORT + 1)
        with fabric.dropping(1, f"udp sport {spare}"):
            fabric.assert_names("ping", "n1", "--paths", 2, kind="source_port", node="n2",
                                peer="n1", udp_source_ports=[spare])


def binds(udp, address):
    with contextlib.suppress(OSError):
        udp.bind(address)
        return True
    return False


@host_only
def test_a_node_that_takes_no_part(fabric):
    with frozen(fabric.daemons[4].process):
        fabric.assert_names("mesh", "-c", 1, "--timeout", 3, kind="absent", node="n4")


@host_only
def test_every_port_is_probed_on_its_own_rail(start_daemon):
    def start(**options):
        return start_daemon(device=f"soft:{random_loopback()},rail=a",
                            flags=["--device", f"soft:{random_loopback()},rail=b"], **options)

    first = start()
    assert "nothing was probed" in first.ok("mesh")
    second = start(directory=first)
    first.ok("group", "wait", "nodes", "--members", 2, "--timeout", 25)
    ports = [[device["name"] for device in each.json("devices")["devices"]]
             for each in (first, second)]
    links = {(link["port"], link["peer_port"]) for link in second.json("mesh")["links"]}
    assert links == {*zip(*ports), *zip(*reversed(ports))}


@host_only
def test_bad_requests_are_refused_and_leave_nothing(alpha, beta):
    before = beta.objects()["endpoints"]
    failed(alpha.run("ping", "beta", "--paths", 0), "--paths", code=2)
    failed(alpha.run("ping", "beta", "--traffic-class", 8), "--paths", code=2)
    failed(alpha.run("ping", "nobody", "--paths", 2), "nobody", "group show nodes")
    failed(alpha.run("ping", "beta", "--paths", 2, "--size", 5000), "choose a size")
    failed(alpha.run("mesh", "--paths", 256, "-c", 1000), "lower the count")
    assert beta.objects()["endpoints"] <= before
    assert alpha.json("ping", "alpha", "--paths", 2, "-c", 1)["received"] == 4


@pytest.mark.verbs_only
def test_on_a_verbs_device(alpha, beta):
    report = alpha.json("mesh", "--paths", 2, "-c", 2, "--timeout", 60)
    assert (report["sent"], report["received"], report["device_kind"]) == (16, 16, "verbs")
    if not report["ports"][0]["hardware"]:
        assert [path["udp_source_port"] for path in report["paths"]] == [0, 0]
        assert "Soft-RoCE ignores the flow label" in report["notes"][0]
