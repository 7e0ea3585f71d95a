"""rdmactl doctor, on real hosts. The unit tests cover each check's judgement."""

import contextlib
import json
import subprocess

import pytest

from authority import Authority
from harness import failed, random_loopback, run, wait_until
from namespace import Namespace

# In a user namespace root's capabilities lift no limit and open no file of another user.
POWERLESS = ["unshare", "--user"]


class Report:
    def __init__(self, result):
        self.fields = json.loads(result.stdout)
        self.checks = self.fields["checks"]
        assert result.returncode == (0 if all(check["ok"] for check in self.checks) else 1)
        assert all(check["remedy"] for check in self.checks if check["level"] != "ok")
        self.failures = {check["name"] for check in self.checks if not check["ok"]}
        self.untested = {each["name"]: each["reason"] for each in self.fields["not_tested"]}

    def said(self, name, level):
        return "\n".join(f"{check['found']}; {check['remedy']}" for check in self.checks
                         if (check["name"], check["level"]) == (name, level))


def examine(daemon, **options):
    return Report(daemon.run("--json", "doctor", **options))


@pytest.fixture
def alone(tmp_path_factory):
    empty = tmp_path_factory.mktemp("run")
    return lambda *flags, **options: Report(
        run("rdmactl", "--run-dir", empty, "--json", "doctor", *flags, **options))


@pytest.fixture
def host():
    """Has the interfaces `left` and `right` in one subnet."""
    with contextlib.closing(Namespace()) as made:
        made.ip("link add name left type veth peer name right",
                "address add 10.9.0.1/24 dev left", "address add 10.9.0.2/24 dev right",
                "link set left up", "link set right up")
        show = [*made.prefix, "ip", "-brief", "link", "show", "type", "veth"]
        wait_until(lambda: subprocess.check_output(show).split().count(b"UP") == 2, "carriers")
        yield made


def test_a_healthy_daemon_passes_and_says_what_was_not_tested(alpha):
    report = examine(alpha)
    assert report.failures == set()
    assert "software" in report.said("device", "ok")
    assert "entries are in use" in report.said("neighbour_table", "ok")
    assert report.said("registration", "ok")
    assert "rdmactl mesh" in report.untested["peers"]
    assert alpha.ok("doctor").endswith(" 0 failed\n")


@pytest.mark.host_only
def test_without_a_daemon_it_goes_by_the_config(alone, tmp_path):
    config = tmp_path / "rdmad.toml"
    config.write_text(f'devices = ["soft:{random_loopback()}"]\nspin = "always"\n')
    report = alone("--config", config, prefix=["prlimit", "--memlock=65536", *POWERLESS])
    assert report.failures == set()
    assert "not running" in report.said("daemon", "warning")
    assert "this shell's" in report.said("memlock", "warning")
    assert "spins" in report.said("engines", "warning")
    assert "directory" in report.untested

    config.write_text('devices = ["soft:no-such-link"]\ntls_dir = "missing"\n')
    assert alone("--config", config).failures == {"device", "certificate"}
    config.write_text("devises = []\n")
    assert "devises" in alone("--config", config).said("config", "failure")


@pytest.mark.host_only
def test_the_memlock_is_the_daemons_and_a_closed_socket_is_not_a_stopped_daemon(start_daemon):
    daemon = start_daemon(prefix=["prlimit", "--memlock=65536", *POWERLESS])
    assert "the daemon's limit is 64 KiB" in examine(daemon).said("memlock", "warning")
    daemon.attach_socket.chmod(0)
    assert "no permission" in examine(daemon, prefix=POWERLESS).said("daemon", "failure")


@pytest.mark.host_only
def test_ports_in_one_subnet_until_the_remedy_is_applied(host, start_daemon):
    daemon = start_daemon(device="soft:left", flags=["--device", "soft:right"], prefix=host.prefix)
    assert "left shares its subnet with right" in examine(daemon).said("shared_subnet", "warning")
    host.ip("rule add from 10.9.0.1 table 1", "rule add from 10.9.0.2 table 2")
    assert "now leave by left" in examine(daemon).said("shared_subnet", "warning")
    host.ip("route add 10.9.0.0/24 dev left table 1", "route add 10.9.0.0/24 dev right table 2")
    assert "rule" not in (said := examine(daemon).said("shared_subnet", "warning"))
    assert "arp_ignore" in said
    subprocess.run([*host.prefix, "sh", "-ec", "cd /proc/sys/net/ipv4/conf/all; "
                    "echo 1 > arp_ignore; echo 2 > arp_announce"], check=True)
    assert examine(daemon).said("shared_subnet", "ok").count("keep them apart") == 2

    host.ip("link set left down")
    wait_until(lambda: "port_state" in examine(daemon).failures, "the port to be down")


@pytest.mark.host_only
def test_certificates_through_a_server(start_daemon, tmp_path):
    authority, address = Authority(tmp_path / "ca"), random_loopback()
    folder = authority.issue("n1", tmp_path / "n1", "--host", address, "--days", 2)
    daemon = start_daemon("n1", flags=["--listen", f"{address}:7471", "--tls-dir", folder])
    remote = ["--server", f"{address}:7471", "--json", "doctor",
              "--tls-dir", authority.issue("front", tmp_path / "front", role="client")]
    assert "expires soon" in Report(run("rdmactl", *remote)).said("certificate", "warning")
    failed(run("rdmactl", *remote, "--cluster"), "examine other hosts")

    (folder / "tls.key").write_text("")
    assert "tls.key" in examine(daemon).said("certificate", "failure")
    daemon.stop()
    assert failed(run("rdmactl", *remote)).stdout == ""


@pytest.mark.host_only
def test_an_absent_directory(start_daemon, tmp_path_factory):
    daemon = start_daemon(flags=["--directory", f"unix:{tmp_path_factory.mktemp('d')}/admin.sock"])
    report = examine(daemon)
    assert report.failures == {"directory"}
    assert "registration" in report.untested
    failed(daemon.run("doctor", "--cluster"), "directory")


@pytest.mark.host_only
def test_the_cluster_has_one_odd_host_and_then_a_silent_one(host, start_daemon):
    first = start_daemon("n1")
    second = start_daemon("n2", directory=first)
    first.ok("group", "wait", "nodes", "--members", 2, "--timeout", 25)
    assert "2 of 2 hosts answered, and their set-up is alike" in first.ok("doctor", "--cluster")

    odd = start_daemon("n3", device="soft:left", directory=first, prefix=host.prefix)
    first.ok("group", "wait", "nodes", "--members", 3, "--timeout", 25)
    result = second.json("doctor", "--cluster")
    assert [(each["trait"], each["nodes"], each["value"], each["majority"])
            for each in result["differences"]] == [("mtu", ["n3"], "1024", "4096")]
    assert [each["nodes"] for each in result["findings"]
            if each["check"]["name"] == "shared_subnet"] == [["n3"]]

    odd.process.freeze()
    text = failed(first.run("doctor", "--cluster", "--timeout", 1), "did not answer").stdout
    odd.kill()
    assert "SILENT n3" in text


@pytest.mark.verbs_only
@pytest.mark.parametrize("check, damage", [
    ("device_node", "mount -t tmpfs none /dev/infiniband"),
    ("permission", "mount --bind /dev/infiniband /dev/infiniband; "
                   "mount -o remount,bind,nodev /dev/infiniband"),
    ("provider", "mount -t tmpfs none /etc/libibverbs.d")])
def test_why_a_device_does_not_open(alone, check, damage):
    report = alone(prefix=["unshare", "--mount", "sh", "-ec", f'{damage}; exec "$@"', "sh"])
    assert report.failures == {check}
