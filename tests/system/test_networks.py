"""Networks as they really are: dead cables, late ports, new addresses and narrow switches.

In a guest, the sender's first port is Soft-RoCE. The receiver is always a soft device.
"""

import contextlib
import os
import signal
import subprocess
import time

import pytest

from harness import ROOT, TEST_DEVICE, TIMEOUT, BIN, Daemon, failed, run, wait_until
from namespace import Namespace, ip
from station import MOVES, Station, one_sided


class Guest:
    """The guest's own network namespace, which alone can have Soft-RoCE."""

    prefix = []
    pid = os.getpid()
    ip = staticmethod(ip)


class Lab:
    """Hosts `near` and `far`. Each cable passes through a bridge of its own in `switch`."""

    def __init__(self, stack):
        self._stack = stack
        self.switch = stack.enter_context(contextlib.closing(Namespace()))
        self.far = stack.enter_context(contextlib.closing(Namespace(self.switch)))
        self.near = Guest if TEST_DEVICE else stack.enter_context(
            contextlib.closing(Namespace(self.switch)))

    def cable(self, number):
        """Joins eN at 10.N.0.1 and 10.N.0.2."""
        for end, host in enumerate((self.near, self.far), 1):
            if not TEST_DEVICE:
                self.switch.ip(f"link add e{number} netns {host.pid} type veth peer p{number}{end}")
            elif end == 1:
                ip(f"link add e{number} type veth peer e{number} netns {self.far.pid}")
                self._stack.callback(ip, f"link delete e{number}")
            host.ip(f"address add 10.{number}.0.{end}/24 dev e{number}", f"link set e{number} up")
        if TEST_DEVICE:
            subprocess.run(f"rdma link add near{number} type rxe netdev e{number}".split(),
                           check=True, timeout=TIMEOUT)
            return
        self.switch.ip(f"link add br{number} type bridge", f"link set br{number} up",
                       *(f"link set p{number}{end} master br{number} up" for end in (1, 2)))
        show = [*self.switch.prefix, "ip", "-details", "link", "show", "master", f"br{number}"]
        wait_until(lambda: subprocess.check_output(show).count(b"state forwarding") == 2,
                   "carriers")

    def start(self, *numbers, flags=()):
        def start_one(name, host, spec, **options):
            devices = [spec.format(number) for number in numbers]
            more = [word for device in devices[1:] for word in ("--device", device)]
            daemon = self._stack.enter_context(contextlib.closing(Daemon(
                name, device=devices[0], flags=[*more, *flags], prefix=host.prefix, **options)))
            wait_until(lambda: usable_ports(daemon), "a port")
            return daemon

        self.one = start_one("one", self.near, "near{}" if TEST_DEVICE else "soft:e{}")
        self.two = start_one("two", self.far, "soft:e{}", directory=self.one)
        self.one.ok("group", "wait", "nodes", "--members", 2, "--timeout", 25)
        self._recv = self.two.spawn("recv", "g/sink").wait_for_stderr("ready")
        self._send = self.one.spawn("send", "g/sink", "--lines", stdin=subprocess.PIPE)
        self._sent = b""

    def post(self, *sizes):
        for size in sizes or (10, 3000, 300_000, 900):
            line = b"%d %s\n" % (len(self._sent), b"x" * size)
            self._send.popen.stdin.write(line)
            self._sent += line
        self._send.popen.stdin.flush()

    def check(self, *sizes):
        """Sends more on the one stream that lasts through the test, and waits for all of it."""
        self.post(*sizes)
        self._send.wait_for(lambda: self._recv.stdout_size >= len(self._sent), "the messages")
        assert self._recv.stdout == self._sent

    def carried_by(self, number):
        """Whether a message takes that cable."""
        def sent():
            with open(f"/proc/{self.near.pid}/net/dev") as table:
                return next(int(row.split()[9]) for row in table if row.split()[0] == f"e{number}:")
        before = sent()
        self.check(50_000)
        return sent() - before > 50_000


def usable_ports(daemon):
    return sum(port["usable"] for port in daemon.json("devices")["devices"])


@pytest.fixture
def lab():
    with contextlib.ExitStack() as stack:
        made = Lab(stack)
        made.cable(1)
        yield made


@pytest.mark.host_only
@pytest.mark.parametrize("fault, remedy", [("link set p12 nomaster", "link set p12 master br1"),
                                           ("link set p11 down", "link set p11 up"),
                                           ("link set p12 down", "link set p12 up")])
def test_a_stream_fails_over_in_mid_transfer_and_goes_back(lab, fault, remedy):
    lab.cable(2)
    lab.start(1, 2)
    lab.check()
    wait_until(lambda: lab.carried_by(1), "the best cable")
    lab.post(*[3_000_000] * 5)
    lab.switch.ip(fault)
    lab.check()
    wait_until(lambda: lab.carried_by(2), "the other cable")
    lab.switch.ip(remedy)
    wait_until(lambda: lab.carried_by(1), "the stream to go back")
    lab.check()


@pytest.mark.host_only
@pytest.mark.parametrize("fault", ["link set p12 nomaster", "link set p11 down"])
def test_reads_and_writes_fail_over(lab, fault):
    lab.cable(2)
    lab.start(1, 2)
    initiator = Station(lab.one)
    with one_sided(initiator, Station(lab.two)):
        initiator.await_orders(*MOVES)
        before = lab.one.counters()["bytes_sent"]
        initiator.order(*["move 2000 4096"] * 12)
        wait_until(lambda: lab.one.counters()["bytes_sent"] > before, "a transfer")
        lab.switch.ip(fault)
        initiator.await_orders(*MOVES)


def test_a_cable_that_never_worked_is_passed_over(lab):
    lab.cable(2)
    lab.far.ip("route replace blackhole 10.1.0.1/32")
    lab.start(1, 2)
    lab.check()
    wait_until(lambda: lab.carried_by(2), "the cable that works")
    assert "take another pair" in lab.one.process.stderr


def test_a_port_that_was_absent_is_taken_up_by_open_endpoints(lab):
    lab.start(1, 2)
    lab.check()
    assert usable_ports(lab.one) == 1
    assert "e2" in failed(lab.two.run("doctor")).stdout
    lab.cable(2)
    wait_until(lambda: len(lab.one.members("g")["sink"]["ports"]) == 2, "the new port")
    wait_until(lambda: usable_ports(lab.one) == 2, "the new port")
    lab.far.ip("link set e1 down")
    lab.check()


def test_both_ends_keep_their_stream_through_new_addresses(lab):
    lab.start(1)
    lab.check()
    for end, (host, daemon) in enumerate(((lab.near, lab.one), (lab.far, lab.two)), 1):
        host.ip(f"address delete 10.1.0.{end}/24 dev e1")
        wait_until(lambda: not daemon.port()["gid"].startswith("::ffff:10"), "the address to go")
        lab.post(10)
        host.ip(f"address add 10.1.0.1{end}/24 dev e1")
        wait_until(lambda: daemon.port()["gid"] == f"::ffff:10.1.0.1{end}", "the new address")
        lab.check()


def test_a_peer_with_a_new_mac_is_found_again(lab):
    lab.start(1)
    lab.check()
    lab.far.ip("link set e1 address 02:00:5e:00:53:77")
    lab.check()


def test_a_wrong_neighbour_entry_is_probed(lab):
    lab.start(1, flags=["--link", "ud"])
    lab.check(10)
    lab.near.ip("neighbour replace 10.1.0.2 lladdr 02:00:5e:00:53:99 dev e1 nud reachable")
    lab.check(10)


@pytest.mark.parametrize("first, second, route", [
    ("2001:db8:1::1/64 nodad", "2001:db8:1::2/64 nodad", None),
    ("10.8.0.1/24", "10.9.0.2/24", "10.9.0.0/24 via 10.8.0.9 dev e1")])
def test_a_peer_that_only_the_second_address_reaches(lab, first, second, route):
    lab.near.ip(f"address add {first} dev e1")
    lab.far.ip("address delete 10.1.0.2/24 dev e1", f"address add {second} dev e1")
    if route:  # The far host is its own gateway, and knows no way to 10.1.0.1.
        lab.far.ip("link add gateway type veth", "address add 10.8.0.9/32 dev gateway",
                   "link set gateway up", "route add 10.8.0.0/24 dev e1")
        lab.near.ip(f"route add {route}")
    lab.start(1)
    lab.check()
    assert lab.one.json("ping", "two", "-c", 1)["received"]
    assert lab.two.json("ping", "one", "-c", 1)["received"]
    assert lab.two.json("bench", "latency", "one", "--seconds", 0.05)["received"]


@pytest.mark.host_only
def test_a_narrow_switch_port_is_found_and_reported(lab):
    for host in lab.near, lab.far:
        host.ip("link set e1 mtu 9000")
    lab.switch.ip("link set p11 mtu 9000")
    lab.start(1)
    lab.check(3000)
    wait_until(lambda: lab.check() or lab.two.counters()["rc_bytes_received"], "TCP to fit too")
    assert "10.1.0.2 has an MTU of 1024" in lab.one.process.stderr
    assert "paths_narrowed" in lab.one.run("doctor").stdout


def test_with_no_route_the_errors_say_so(lab):
    lab.far.ip("address delete 10.1.0.2/24 dev e1", "address add 10.7.0.2/24 dev e1")
    lab.start(1)
    failed(lab.two.run("ping", "one"), "no route to 10.1.0.1", "ip route add")
    lab.one.spawn("recv", "g/back").wait_for_stderr("ready")
    failed(lab.two.run("send", "g/back", stdin=b"x"), "no route to 10.1.0.1")


@pytest.mark.host_only
def test_a_pause_of_the_senders_own_daemon_fails_nothing(lab):
    lab.start(1, flags=["--lease", 3600])
    lab.check(10)
    lab.two.process.freeze()
    before = lab.one.counters()["packets_sent"]
    lab.post(10)
    wait_until(lambda: lab.one.counters()["packets_sent"] > before, "the message to leave")
    lab.one.process.freeze()
    time.sleep(11)  # Longer than a message may go unanswered.
    lab.one.process.popen.send_signal(signal.SIGCONT)
    lab.one.ok("status")
    lab.two.process.popen.send_signal(signal.SIGCONT)
    lab.check(10)


@pytest.mark.host_only
def test_all_traffic_has_the_class_and_partition_and_marks_are_heard(lab):
    lab.far.nft("-f", "-", rules="""table ip watch { chain input {
        type filter hook input priority 0
        udp dport 4791 ip ecn set ce
        tcp dport 4791 ip dscp != 26 counter
        udp dport 4791 ip dscp != 26 counter
        udp dport 4791 @th,80,16 != 0x8001 counter
    }; }""")
    lab.start(1, flags=["--traffic-class", 104, "--pkey", "0x8001"])
    wait_until(lambda: lab.check() or lab.two.counters()["rc_bytes_received"], "RC")
    lab.one.ok("ping", "two", "-c", 1)
    lab.one.ok("mesh")
    assert lab.far.nft("list", "ruleset").count("counter packets 0 ") == 3
    assert lab.one.counters()["congestion_marks"]


@pytest.mark.host_only
@pytest.mark.parametrize("flag, value, phrase", [
    ("--traffic-class", "256", "0 to 255"), ("--service-level", "-1", "0 to 15"),
    ("--pkey", "0x8000", "no partition"), ("--relaxed-ordering", "yes", "auto, on or off")])
def test_a_bad_setting_is_refused(flag, value, phrase):
    failed(run("rdmad", "--check-config", f"{flag}={value}"), flag, phrase, code=2)


@pytest.mark.verbs_only
def test_doctor_notices_a_cpu_quota_and_a_changed_cpuset(start_daemon):
    daemon = start_daemon(flags=["--cpus", 1])
    script = f"""mount -t cgroup2 none /sys/fs/cgroup; cd /sys/fs/cgroup && mkdir pod &&
        echo +cpuset +cpu >cgroup.subtree_control && cd pod && echo 0 >cpuset.cpus &&
        echo 50000 100000 >cpu.max && echo {daemon.process.popen.pid} >cgroup.procs"""
    subprocess.run(script, shell=True, check=True, timeout=TIMEOUT)
    said = " ".join(daemon.run("doctor").stdout.split())
    assert "CPU quota of 0.5 CPUs" in said and "now runs on CPU 0" in said


@pytest.mark.host_only
def test_the_report_on_two_hosts(lab, tmp_path):
    # This ssh enters the far host's namespace, where a link can stand for a forwarded socket.
    (tmp_path / "ssh").write_text(f"""#!/bin/sh
        [ "$1" = -R ] && ln -s "${{2#*:}}" "${{2%%:*}}" && shift 2
        exec nsenter --net=/proc/{lab.far.pid}/ns/net sh -c "$2"
    """)
    (tmp_path / "ssh").chmod(0o755)
    report = subprocess.run(
        [*lab.near.prefix, ROOT / "tests/scripts/two-host-report", "soft:e1", "far"],
        env=os.environ | {"PATH": f"{tmp_path}:{os.environ['PATH']}", "RDMAD_BIN": str(BIN),
                          "SECONDS_EACH": "0.01"},
        capture_output=True, text=True, timeout=4 * TIMEOUT)
    assert report.returncode == 0, report.stdout + report.stderr
    assert report.stdout.count("arrived whole") == 12
