"""What carries over when a daemon hands over to its successor."""

import contextlib
import os
import signal
import urllib.request

import pytest

import rdmad
from harness import (BIN, TIMEOUT, Daemon, Process, failed, random_loopback, run, succeeded,
                     wait_until)
from namespace import Namespace
from station import Station, one_sided
from streams import Stream


@pytest.fixture
def keep():
    with contextlib.ExitStack() as stack:
        yield lambda thing: stack.enter_context(
            thing if hasattr(thing, "__enter__") else contextlib.closing(thing))


def footprint(daemon):
    return (len(os.listdir(f"/proc/{daemon.process.popen.pid}/fd")),
            daemon.process.memory("RssAnon"))


@pytest.mark.parametrize("link, turns", [("ud", 100), ("auto", 10)])
def test_hand_overs_under_mixed_traffic_and_loss(keep, link, turns):
    namespace = keep(Namespace())
    namespace.lose_5_percent()
    options = {"prefix": namespace.prefix, "flags": ["--link", link]}
    head = keep(Daemon(**options))
    daemons = head, keep(Daemon(directory=head, **options))
    near, far = (keep(rdmad.connect(daemon.run_dir)) for daemon in daemons)
    nodes = keep(near.watch("nodes"))
    streams = [keep(Stream(*ends, seed, f"s{seed}"))
               for seed, ends in enumerate([(near, far), (far, near), (near, near)])]
    initiator, target = map(Station, daemons)
    keep(one_sided(initiator, target))
    for turn in range(turns):
        initiator.order(f"move {20 + turn} 4096")
        daemons[turn // 2 % 2].hand_over()
        if turn % 10 == 9:
            initiator.await_orders("check")
            for stream in streams:
                stream.await_progress()
        if turn == 9:
            early = list(map(footprint, daemons))

    for daemon, (descriptors, memory) in zip(daemons, early):
        assert footprint(daemon)[0] <= descriptors + 8
        assert footprint(daemon)[1] <= memory + (8 << 20)
    assert head.counters()["packets_lost"] > 0
    kinds = set()
    with contextlib.suppress(rdmad.errors.TimedOutError):
        while True:
            kinds.add(nodes.next(0).kind)
    assert kinds == {"joined"}


def test_endpoints_keep_their_identity_their_messages_and_their_grants(own_daemon, keep, group):
    client = keep(rdmad.connect(own_daemon.run_dir))
    a, b = (keep(client.open(f"{group}/{name}", confirm_receives=name == "b")) for name in "ab")
    x, y = (keep(client.open(f"{group}/{name}", datagrams=True)) for name in "xy")
    memory = b.allocate(4096)
    live, revoked = (b.share(memory, read=True, write=True) for _ in range(2))
    revoked.revoke()
    a.post("b", b"unconfirmed")
    a.post("b", bytes(3 << 20))
    first = b.recv(timeout=TIMEOUT)
    x.send("y", b"before")
    members = client.members(group)
    own_daemon.hand_over()

    assert client.members(group) == members
    assert (first.data, b.recv(timeout=TIMEOUT).data) == (b"unconfirmed", bytes(3 << 20))
    b.confirm()
    a.flush(timeout=TIMEOUT)
    b.send(first.peer, b"answer", timeout=TIMEOUT)
    assert a.recv(timeout=TIMEOUT).data == b"answer"
    x.send("y", b"after")
    assert [y.recv(timeout=TIMEOUT).data for _ in range(2)] == [b"before", b"after"]
    a.write("b", live.token, b"written", [(0, 0, 7)]).wait(TIMEOUT)
    with pytest.raises(rdmad.errors.RevokedError):
        a.write("b", revoked.token, b"refused", [(0, 0, 7)]).wait(TIMEOUT)
    assert memory[:7] == b"written"
    client.close()
    wait_until(lambda: not own_daemon.members(group), "the members to end with their session")


def test_a_daemon_that_has_used_most_of_its_descriptors(keep):
    daemon = keep(Daemon(prefix=["prlimit", "--nofile=1400"],
                         flags=["--quota", "descriptors=1000"]))
    client = keep(rdmad.connect(daemon.run_dir))
    first, *_, last = [client.open(f"many/e{number}") for number in range(170)]
    daemon.hand_over()
    first.send(last.name, b"hello", timeout=TIMEOUT)
    assert last.recv(timeout=TIMEOUT).data == b"hello"


def test_the_operators_objects_keep_their_handles(own_daemon):
    for words in ("pd create main", "mr create memory --pd main --size 4096", "cq create done",
                  "av create peers --pd main", "av insert peers 127.0.0.9,qpn=5",
                  "qp create pair --pd main --cq done --av peers",
                  "ah create gateway --pd main --gid 127.0.0.9"):
        own_daemon.ok(*words.split())

    def listing():
        return [each for kind in ("pd", "mr", "cq", "qp", "ah", "av")
                for each in own_daemon.json(kind, "list").popitem()[1]
                if each["owner"] == "operator"]

    before = listing()
    own_daemon.hand_over()
    assert len(before) == 6 and listing() == before
    own_daemon.ok("pd", "create", "later")
    failed(own_daemon.run("pd", "delete", "main"), "memory")


def test_sessions_watches_and_waits_go_on(own_daemon, way, keep, group, threads):
    client = keep(rdmad.connect(**getattr(own_daemon, way)))
    keep(client.join(f"{group}/first", {"gid": "127.0.0.9", "qpn": 5}))
    watch = keep(client.watch(group))
    reach = ["--server", own_daemon.remote["server"], "--tls-dir", own_daemon.remote["tls_dir"]]
    words = ["group", "join", f"{group}/second", "--address", "127.0.0.9,qpn=6"]
    flags = reach if way == "remote" else ["--run-dir", own_daemon.run_dir]
    holder = Process([BIN / "rdmactl", *flags, *words])
    keep(contextlib.ExitStack()).callback(holder.kill)
    holder.wait_for_stderr("joined")
    printer = own_daemon.spawn("group", "watch", group)
    counter = own_daemon.spawn("group", "wait", group, "--members", 3)
    waiting = threads.submit(keep(rdmad.connect(own_daemon.run_dir)).wait, group, 3)
    assert [watch.next(TIMEOUT).name for _ in range(2)] == ["first", "second"]
    for _ in range(2):
        own_daemon.hand_over()
        client.members(group)

    own_daemon.join(f"{group}/third", "--address", "127.0.0.9,qpn=7")
    assert watch.next(TIMEOUT)[:2] == ("joined", "third")
    assert len(waiting.result(TIMEOUT)) == 3 and counter.wait() == 0
    printer.wait_for(lambda: b"third" in printer.stdout, "the new member")
    assert holder.returncode is None and b"left" not in printer.stdout
    holder.kill()  # Only a session that has been claimed ends with its client at once.
    assert watch.next(5)[:2] == ("left", "second")


def test_short_calls_never_fail_and_never_run_twice(own_daemon, keep, threads):
    client = keep(rdmad.connect(own_daemon.run_dir))
    upgrades = threads.submit(lambda: [own_daemon.hand_over() for _ in range(10)])
    before, made = own_daemon.objects()["protection_domains"], 0
    while not upgrades.done():
        client.resources.CreateProtectionDomain(name=f"pd{made}")
        client.open().close()
        made += 1
    upgrades.result()
    wait_until(lambda: own_daemon.objects()["protection_domains"] == before + made, "the count")


def test_a_remote_endpoint_says_what_is_in_doubt_and_returns(own_daemon, keep, group):
    remote = keep(keep(rdmad.connect(**own_daemon.remote)).open(f"{group}/far", reconnect=True))
    local = keep(keep(rdmad.connect(own_daemon.run_dir)).open(f"{group}/near",
                                                              confirm_receives=True))
    remote.post("near", b"in doubt")
    local.recv(timeout=TIMEOUT)
    own_daemon.hand_over()
    with pytest.raises(rdmad.errors.Error) as doubt:
        remote.flush(timeout=TIMEOUT)
    assert doubt.value.maybe_delivered
    remote.post("near", b"after", timeout=TIMEOUT)
    assert local.recv(timeout=TIMEOUT).data == b"after"
    local.confirm()


def test_cpus_devices_and_quotas_change(keep):
    cpus, extra = sorted(os.sched_getaffinity(0))[:2], f"soft:{random_loopback()}"
    head = keep(Daemon())
    peer = keep(Daemon(directory=head))
    clients = [keep(rdmad.connect(daemon.run_dir)) for daemon in (head, peer)]
    streams = [keep(Stream(*clients[::way], way, f"way{way}")) for way in (1, -1)]
    for flags, engines, ports in [(["--cpus", ",".join(map(str, cpus))], cpus, 1),
                                  (["--cpus", cpus[-1], "--device", extra], cpus[-1:], 2),
                                  (["--cpus", cpus[0], "--quota", "endpoints=1"], cpus[:1], 1)]:
        peer.hand_over(*flags)
        assert [engine["cpu"] for engine in peer.json("status")["engines"]] == engines
        assert len(peer.json("devices")["devices"]) == ports
        for stream in streams:
            stream.await_progress()
    with pytest.raises(rdmad.errors.ResourceExhaustedError):
        clients[1].open()


def test_rdmactl_upgrade_reads_the_config_again(keep, tmp_path):
    config = tmp_path / "rdmad.toml"
    config.write_text("")
    daemon = keep(Daemon(flags=["--config", config]))
    config.write_text("nmae = 1")
    failed(daemon.run("upgrade"), "carries on", "nmae")
    config.write_text('spin = 0\n[[pd]]\nname = "declared"')
    failed(daemon.run("reload"), "rdmactl upgrade")
    pid = daemon.json("upgrade")["pid"]
    try:
        assert daemon.process.wait() == 0 and pid != daemon.process.popen.pid
        daemon.ok("pd", "show", "declared")
    finally:
        os.kill(pid, signal.SIGTERM)
        wait_until(lambda: not daemon.admin_socket.exists(), "the successor to stop")


def test_the_client_folder_has_no_admin_socket_and_outlasts_the_daemon(keep, group):
    folder = keep(Daemon()).run_dir / "clients"
    daemon = keep(Daemon(flags=["--client-dir", folder, "--client-mode", "0666"]))
    assert {path.name: path.stat().st_mode & 0o777 for path in folder.iterdir()} == {
        "attach.sock": 0o666, "client.sock": 0o666}
    failed(run("rdmad", "--run-dir", folder.parent / "other", "--client-dir", folder, "--device",
               f"soft:{random_loopback()}"), "another rdmad serves")
    inode = folder.stat().st_ino
    endpoint = keep(keep(rdmad.connect(folder)).open(f"{group}/self"))
    daemon.hand_over()
    endpoint.send("self", b"hello", timeout=TIMEOUT)
    daemon.stop()
    daemon.start()
    succeeded(run("rdmactl", "--run-dir", folder, "status", "--ready"))
    assert folder.stat().st_ino == inode


def test_readiness_follows_the_directory(keep):
    def answer(path):
        opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        try:
            return opener.open(f"http://{address}{path}", timeout=TIMEOUT).status
        except urllib.error.HTTPError as error:
            return error.code

    head, address = keep(Daemon()), f"{random_loopback()}:9471"
    daemon = keep(Daemon(directory=head, flags=["--metrics", address]))
    wait_until(lambda: daemon.run("status", "--ready").returncode == 0, "readiness")
    daemon.hand_over()
    assert (answer("/healthz"), answer("/readyz")) == (200, 200)
    head.stop()
    wait_until(lambda: answer("/readyz") == 503, "the directory to be missed")
    failed(daemon.run("status", "--ready"), "not ready")
    assert answer("/healthz") == 200
