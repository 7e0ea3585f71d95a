"""Hosts with several ports, loopback devices on different hosts, and node names."""

import contextlib
import subprocess

import pytest

from harness import failed, random_loopback, run, unique, wait_until
from namespace import Namespace


@pytest.fixture
def hosts():
    """Two hosts with three cables between them. Only the ends of `wire` share a subnet."""
    with contextlib.closing(Namespace()) as one, contextlib.closing(Namespace(one)) as two:
        for name in ("stub", "wire", "routed"):
            one.ip(f"link add name {name} type veth peer name {name} netns {two.pid}")
        for number, host in enumerate((one, two), 1):
            host.ip(f"address add 10.1.{number}.1/24 dev stub",
                    f"address add 10.2.0.{number}/24 dev wire",
                    f"address add 10.{2 + number}.0.1/24 dev routed",
                    *(f"link set {name} up" for name in ("stub", "wire", "routed")),
                    f"route add 10.{5 - number}.0.0/24 dev routed")
        for host in (one, two):
            show = [*host.prefix, "ip", "-brief", "link", "show", "type", "veth"]
            wait_until(lambda: subprocess.check_output(show).split().count(b"UP") == 3, "carriers")
        yield one, two


@pytest.fixture
def start_pair(hosts, start_daemon):
    def start_one(name, host, devices, **options):
        flags = [word for device in devices[1:] for word in ("--device", device)]
        return start_daemon(name, device=devices[0], flags=flags, prefix=host.prefix, **options)

    def start(first, second):
        one = start_one("one", hosts[0], first)
        return one, start_one("two", hosts[1], second, directory=one)
    return start


def passes(sender, receiver, *flags):
    path = unique("g") + "/sink"
    sink = receiver.spawn("recv", path, "--count", 1, *flags).wait_for_stderr("ready")
    sender.ok("send", path, *flags, stdin=b"hello")
    return sink.wait() == 0 and sink.stdout == b"hello"


@pytest.mark.host_only
def test_ports_pair_by_subnet_and_not_by_position(start_pair):
    one, two = start_pair(["soft:stub", "soft:127.0.0.1", "soft:wire"], ["soft:stub", "soft:wire"])
    assert len(one.members("nodes")["one"]["ports"]) == 3
    assert [port["gid"] for port in two.members("nodes")["one"]["ports"]] == [
        "::ffff:10.1.1.1", "::ffff:10.2.0.1"]
    assert one.json("ping", "two", "-c", 1)["peer_gid"] == "::ffff:10.2.0.2"
    for source in ("client", "engine"):
        assert two.json("bench", "latency", "one", "--seconds", 0.05, "--from", source)["received"]
    assert passes(one, two) and passes(two, one) and passes(one, two, "--datagram")


@pytest.mark.host_only
def test_a_rail_label_beats_a_subnet(start_pair):
    one, two = start_pair(["soft:wire,rail=a", "soft:routed, Rail = B"],
                          ["soft:wire,rail=c", "soft:routed,rail=b"])
    assert [device["rail"] for device in one.json("devices")["devices"]] == ["a", "b"]
    assert one.json("ping", "two", "-c", 1)["peer_gid"] == "::ffff:10.4.0.1"
    assert passes(one, two) and passes(two, one, "--datagram")
    wire = one.port()["name"]
    failed(one.run("ping", "two", "--device", wire), "peer is on rail b, c", "this end on rail a")


@pytest.mark.host_only
def test_a_loopback_device_is_not_offered_to_another_host(start_pair):
    # With one address on both, a packet for the peer would reach the sender's own daemon.
    one, two = start_pair(["soft:127.0.0.1"], ["soft:127.0.0.1"])
    assert one.members("nodes")["one"]["gid"] == "::ffff:127.0.0.1"
    assert one.members("nodes")["two"]["gid"] == "::"
    remedy = ("loopback", '"two"', "--device soft:INTERFACE")
    failed(one.run("ping", "two"), *remedy)
    for flags in ([], ["--datagram"]):
        path = unique("g") + "/sink"
        two.spawn("recv", path, *flags).wait_for_stderr("ready")
        failed(one.run("send", path, *flags, stdin=b"hello"), *remedy)


@pytest.mark.host_only
@pytest.mark.parametrize("spec, phrase", [("soft:127.0.0.2,soft:127.0.0.3", "repeat --device"),
                                          ("soft:127.0.0.2,rail=", "rail label"),
                                          ("soft:127.0.0.2,rail=a/b", "rail label")])
def test_a_bad_rail_is_refused(spec, phrase, tmp_path):
    failed(run("rdmad", "--run-dir", tmp_path, "--device", spec), phrase)


def test_a_killed_daemon_takes_back_its_name_and_its_members(alpha, start_daemon):
    daemon = start_daemon(directory=alpha, flags=["--lease", 3600])
    path = unique("g") + "/sink"
    daemon.spawn("recv", path).wait_for_stderr("ready")
    daemon.kill()
    daemon.start()
    assert alpha.json("ping", daemon.node, "-c", 3)["received"]
    sink = daemon.spawn("recv", path, "--count", 1).wait_for_stderr("ready")
    alpha.ok("send", path, stdin=b"hello")
    assert wait_until(lambda: sink.stdout, "the message") == b"hello"


@pytest.mark.host_only
def test_a_second_live_daemon_with_one_name_is_refused(alpha, beta, tmp_path_factory):
    for holder in (alpha, beta):
        before = alpha.members("nodes")[holder.node]
        failed(run("rdmad", "--node", holder.node, "--run-dir", tmp_path_factory.mktemp("twin"),
                   "--device", f"soft:{random_loopback()}",
                   "--directory", f"unix:{alpha.admin_socket}"), "another live daemon", "--node")
        assert alpha.members("nodes")[holder.node] == before
