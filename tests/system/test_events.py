"""`rdmactl events`."""

import json
import os
import re
import signal
import subprocess

import pytest

from api import Client, Service, member
from authority import Authority
from harness import random_loopback, wait_until
from namespace import Namespace

pytest_plugins = ["api_fixtures"]
pytestmark = pytest.mark.host_only


class Follower:
    def __init__(self, daemon):
        self.process = daemon.spawn("events", "--json")
        self.expect("port", "up")

    def events(self):
        return [json.loads(line) for line in self.process.stdout.split(b"\n")[:-1]]

    def expect(self, kind, change, times=1, **fields):
        """Gives the last such event, once there are that many."""
        wanted = {"kind": kind, "change": change, **fields}.items()
        return self.process.wait_for(
            lambda: [event for event in self.events() if wanted <= event.items()][times - 1:],
            f"{kind} {change}")[-1]


def test_changes_of_a_ports_addresses_mtu_and_link(start_daemon, closing):
    host = closing(Namespace())
    host.ip("link add name wire type veth peer name far", "address add 10.2.0.1/24 dev wire",
            "link set far up", "link set wire up")
    show = [*host.prefix, "ip", "-brief", "link", "show", "wire"]
    wait_until(lambda: b"UP" in subprocess.check_output(show).split(), "a carrier")
    daemon = start_daemon(device="soft:wire", prefix=host.prefix)
    follower = Follower(daemon)
    host.ip("address delete 10.2.0.1/24 dev wire", "link set wire mtu 9000")
    follower.expect("gid", "removed", subject="soft:wire", detail="10.2.0.1 on wire")
    follower.expect("mtu", "changed", detail="from 1024 to 4096")
    host.ip("address add 10.2.0.1/24 dev wire")
    follower.expect("gid", "added", detail="10.2.0.1 on wire")
    follower.expect("port", "up", times=2)
    host.ip("link set far down")
    assert "cable" in follower.expect("port", "down", times=2)["detail"]
    port, = daemon.json("top", "-c", 1, "-i", 0.05)["ports"]
    assert (port["up"], port["flaps"]) == (False, 2)
    assert follower.process.stop(signal.SIGINT) == 0
    assert re.search(r"(?m)^\d{4}-\S+\.\d{3}Z  mtu +soft:wire changed: from 1024 to 4096$",
                     daemon.ok("events", "--no-follow"))


def test_a_peers_death_is_seen_by_those_who_may_watch_its_group(start_daemon, closing, tmp_path):
    (tmp_path / "rules.toml").write_text(
        f'[[groups]]\nname = "secret"\njoin = ["uid:{os.geteuid() + 1}"]\n')
    holder = start_daemon(flags=["--config", tmp_path / "rules.toml"])
    follower = Follower(holder)
    other = start_daemon("other", directory=holder, flags=["--lease", 2])
    follower.expect("node", "joined", subject="other")
    for group in "open", "secret":
        other.spawn("recv", f"{group}/far").wait_for_stderr("ready")
        for name in "near", "nearer":
            holder.spawn("recv", f"{group}/{name}").wait_for_stderr("ready")
    other.kill()
    follower.expect("node", "lapsed", subject="other")
    for group in "open", "secret":
        follower.expect("peer", "lapsed", subject=f"{group}/far")

    def peers_seen_on(socket):
        response, = Service(closing(Client(socket)), "monitor", "Monitor").WatchEvents()
        return sorted(event.subject for event in response.events if event.kind == "peer")

    assert peers_seen_on(holder.admin_socket) == ["open/far", "secret/far"]
    assert peers_seen_on(holder.client_socket) == ["open/far"]


def test_a_peer_that_stops_answering_times_out(start_daemon):
    holder = start_daemon()
    other = start_daemon(directory=holder, flags=["--lease", 60])
    other.spawn("recv", "g/far").wait_for_stderr("ready")
    other.kill()
    follower = Follower(holder)
    holder.spawn("send", "g/far")
    follower.expect("peer", "timed_out", subject="g/far")


def test_an_outage_of_the_directory(start_daemon):
    holder = start_daemon()
    follower = Follower(start_daemon(directory=holder, flags=["--lease", 2]))
    theirs = Follower(holder)
    holder.stop()
    assert theirs.process.wait() == 1 and "daemon" in theirs.process.stderr
    since = follower.expect("directory", "down")["time"]
    holder.start()
    wait_until(lambda: follower.expect("directory", "up")["time"] > since, "the directory")


def test_a_certificate_that_is_replaced_or_damaged(start_daemon, tmp_path):
    authority, host = Authority(tmp_path / "ca"), random_loopback()
    tls = authority.issue("n", tmp_path / "tls", "--host", host)
    follower = Follower(start_daemon("n", flags=["--listen", f"{host}:7471", "--tls-dir", tls]))
    authority.issue("n", tls, "--host", host, "--days", 30)
    follower.expect("certificate", "replaced")
    (tls / "tls.key").write_text("")
    assert "tls.key" in follower.expect("certificate", "unusable")["detail"]


def test_reloads_that_fail_and_succeed(start_daemon, tmp_path):
    config = tmp_path / "rdmad.toml"
    config.write_text("")
    daemon = start_daemon(flags=["--config", config])
    follower = Follower(daemon)
    config.write_text("nonsense = 1\n")
    assert daemon.run("reload").returncode == 1
    assert "nonsense" in follower.expect("reload", "failed")["detail"]
    config.write_text('[[pd]]\nname = "main"\n')
    daemon.ok("reload")
    follower.expect("reload", "applied", detail="changes: 1")


def test_a_flood_pushes_out_only_its_own_kind(start_daemon, closing):
    holder = start_daemon()
    other = start_daemon(directory=holder, flags=["--lease", 2])
    holder.spawn("recv", "g/near").wait_for_stderr("ready")
    client = closing(Client(other.admin_socket)).open_session()
    client.directory.Join(group="g", members=[member(f"m{number}") for number in range(300)])
    follower = Follower(holder)
    other.kill()

    def accounted_for():
        return sum(event.get("missed", event["kind"] == "peer") for event in follower.events())

    wait_until(lambda: accounted_for() == 300, "every lapse to be printed or reported as missed")
    late = holder.run("events", "--no-follow")
    assert "missed 44 events" in late.stderr
    assert late.stdout.count(" peer ") == 256 and " port " in late.stdout
