"""Connecting, groups, the management API, and the daemon's death."""

import contextlib
import functools
import select
import signal
import socket
import struct
import tempfile

import grpc
import pytest

import rdmad
from authority import Authority
from harness import TIMEOUT, Daemon, wait_until

ADDRESS = rdmad.Address(gid="::ffff:127.0.0.9", qpn=7)


def test_the_environment_names_the_daemon(daemon, monkeypatch):
    monkeypatch.setenv("RDMAD_SERVER", daemon.remote["server"])
    with pytest.raises(rdmad.InvalidArgumentError, match="RDMAD_TLS_DIR"):
        rdmad.connect()
    monkeypatch.setenv("RDMAD_TLS_DIR", str(daemon.remote["tls_dir"]))
    with rdmad.connect() as remote, rdmad.connect(daemon.run_dir) as local:
        assert remote.remote and not local.remote
        with pytest.raises(rdmad.FailedPreconditionError, match="shared memory"):
            remote.open("g/a", datagrams=True)


def test_a_failure_to_connect_names_its_cause(daemon, tmp_path):
    with tempfile.TemporaryDirectory() as empty:
        with pytest.raises(rdmad.DaemonNotRunningError, match="start `rdmad`"):
            rdmad.connect(empty)
    server = daemon.remote["server"]
    with pytest.raises(rdmad.InvalidArgumentError, match="HOST:PORT"):
        rdmad.connect(server=f"https://{server}", tls_dir=tmp_path)
    with pytest.raises(rdmad.InvalidArgumentError, match="ca.crt"):
        rdmad.connect(server=server, tls_dir=tmp_path)
    foreign = Authority(tmp_path / "ca").issue("app", tmp_path / "app", role="client")
    with pytest.raises(rdmad.PermissionDeniedError, match="not trusted"):
        rdmad.connect(server=server, tls_dir=foreign)


def test_another_ring_version_is_a_typed_error(daemon, threads):
    """A relay changes the version in the hello, so that the real daemon refuses it."""
    def relay(listener):
        with listener.accept()[0] as near, socket.socket(socket.AF_UNIX, near.type) as far:
            far.connect(str(daemon.attach_socket))
            far.send(struct.pack("=I", 9999) + near.recv(4096)[4:])
            near.send(far.recv(4096))

    with tempfile.TemporaryDirectory() as folder:
        with socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET) as listener:
            listener.bind(f"{folder}/attach.sock")
            listener.listen()
            threads.submit(relay, listener)
            with pytest.raises(rdmad.VersionMismatchError, match="9999"):
                rdmad.connect(folder)


def test_stubs_carry_the_session_and_raise_our_errors(client, daemon, group):
    made = client.resources.CreateProtectionDomain(name=group)
    assert client.resources.GetProtectionDomain(name=group).handle == made.handle
    with pytest.raises(rdmad.NameTakenError):
        client.resources.CreateProtectionDomain(name=group)
    with pytest.raises(rdmad.NotFoundError):
        client.resources.GetQueuePair(name="none")
    assert next(client.directory.Watch(group=group)).snapshot_begin
    assert group in daemon.ok("pd", "list")
    client.close()
    wait_until(lambda: group not in daemon.ok("pd", "list"), "the session's objects to go")


def test_groups(client, group, threads):
    with pytest.raises(rdmad.TimedOutError, match="2 members"):
        client.wait(group, members=2, timeout=0.05)
    waiting = threads.submit(client.wait, group, members=2)
    with client.join(f"{group}/direct", ADDRESS, blob=b"rkey") as direct:
        with client.watch(group) as watch:
            assert watch.next(TIMEOUT) == ("joined", "direct", direct.member, False)
            with client.open(f"{group}/a"):
                members = waiting.result(TIMEOUT)
                assert [(m.name, m.blob) for m in members] == [("a", b""), ("direct", b"rkey")]
                path = client.select_path(members[0])
                assert path.route.gid == members[0].address.gid
            assert [watch.next(TIMEOUT)[:2] for _ in range(2)] == [("joined", "a"), ("left", "a")]
            with pytest.raises(rdmad.NameTakenError):
                client.join(f"{group}/direct", ADDRESS)
        assert list(watch) == []
    assert client.members(group) == []


def test_connecting_again_counts_against_a_stubs_time_out(own_daemon, way):
    with rdmad.connect(**getattr(own_daemon, way)) as client:
        client.members("g")
        own_daemon.kill()
        with pytest.raises(rdmad.DaemonGoneError):
            client.members("g")
        own_daemon.start()
        own_daemon.process.freeze()
        with pytest.raises(rdmad.TimedOutError):
            client.directory.ListGroups(timeout=0.05)
        own_daemon.process.popen.send_signal(signal.SIGCONT)
        assert client.members("g") == []


def test_the_daemon_dies_and_returns(own_daemon, way, threads):
    with rdmad.connect(**getattr(own_daemon, way)) as client:
        a, b = client.open("g/a"), client.open("g/b", receive_depth=2)
        direct, watch = client.join("d/direct", ADDRESS), client.watch("d")
        incarnation = watch.next(TIMEOUT).member.address.incarnation
        own_daemon.join("d/mortal", "--address", "127.0.0.9,qpn=9")
        assert watch.next(TIMEOUT)[:2] == ("joined", "mortal")
        descriptor = a.fileno()
        a.send("b", b"kept")
        for _ in range(20):
            a.post("b", b"stuck")
        pending = [threads.submit(call) for call in (a.recv, lambda: client.wait("none"))]
        own_daemon.kill()
        for call in pending:
            assert isinstance(call.exception(TIMEOUT), rdmad.DaemonGoneError)
        with pytest.raises(rdmad.DaemonGoneError, match="not delivered"):
            a.send("b", b"")
        with pytest.raises(rdmad.TimedOutError, match="reopened"):
            a.reopen(timeout=0.05)

        reopening = [threads.submit(endpoint.reopen) for endpoint in (a, b, a)]
        own_daemon.start()
        for call in reopening:
            call.result(TIMEOUT)
        with pytest.raises(rdmad.DaemonGoneError) as failure:
            a.flush()
        assert failure.value.maybe_delivered
        a.send("b", b"new")
        arrived = list(iter(lambda: b.recv(TIMEOUT).data, b"new"))
        assert arrived[0] == b"kept" and set(arrived[1:]) <= {b"stuck"}
        b.send("a", b"back")
        assert select.select([descriptor], [], [], TIMEOUT)[0] == [a.fileno()]
        assert a.recv(timeout=0).data == b"back"

        member, = client.wait("d", names=["direct"], timeout=TIMEOUT)
        assert member.address.incarnation == incarnation
        wait_until(lambda: direct.joined, "the membership to say so")
        while watch.next(TIMEOUT)[:2] != ("left", "mortal"):
            pass
        a.close()
        assert [member.name for member in client.members("g")] == ["b"]


def test_a_run_directory_may_have_a_comma(daemon, group):
    odd = daemon.run_dir / "lr=1,seed=2"
    odd.symlink_to(".")
    with rdmad.connect(odd) as client, client.open(f"{group}/a"):
        assert [one.name for one in client.members(group)] == ["a"]


def test_a_client_outlasts_its_certificate_only_if_that_is_renewed(daemon, authority, group,
                                                                   tmp_path):
    def connect(folder, seconds):
        authority.sign("/CN=app/OU=rdmad-client", "127.0.0.1", tmp_path / folder, seconds=seconds)
        return rdmad.connect(server=daemon.remote["server"], tls_dir=tmp_path / folder)

    with connect("renewed", 4) as renewed, connect("stale", 4) as stale:
        declared, doomed = renewed.open(f"{group}/declared"), stale.open(f"{group}/doomed")
        connect("renewed", 3600).close()
        with pytest.raises(rdmad.Error, match="expired"):
            doomed.recv(TIMEOUT)
        declared.send("declared", b"still here")
        assert declared.recv(TIMEOUT).data == b"still here"
        wait_until(lambda: len(renewed.members(group)) == 1, "the other to leave")


def test_the_role_is_checked_on_the_connection_that_is_used(daemon, authority, tmp_path,
                                                            monkeypatch, threads):
    """The first connection reaches the daemon, and the next a client that poses as one."""
    host, real_port = daemon.remote["server"].split(":")
    posed = authority.sign("/CN=poser/OU=rdmad-client", host, tmp_path / "posed", seconds=60)
    calls = []

    class Recorder(grpc.GenericRpcHandler):
        def service(self, details):
            calls.append(details.method)

    poser = grpc.server(threads, [Recorder()])
    port = poser.add_secure_port(f"{host}:0", grpc.ssl_server_credentials(
        [((posed / "tls.key").read_bytes(), (posed / "tls.crt").read_bytes())]))
    poser.start()
    connect = functools.partial(socket.create_connection, (host, int(real_port)))
    monkeypatch.setattr(socket, "create_connection", lambda _, timeout: connect(timeout))
    with pytest.raises(rdmad.PermissionDeniedError, match="different certificates"):
        rdmad.connect(server=f"{host}:{port}", tls_dir=daemon.remote["tls_dir"])
    poser.stop(None)
    assert calls == ["/grpc.health.v1.Health/Check"]


def test_a_program_is_told_that_its_name_was_taken_while_its_lease_had_expired(own_daemon):
    with contextlib.closing(Daemon(directory=own_daemon, flags=["--lease", 1])) as frozen, \
            rdmad.connect(frozen.run_dir) as old, rdmad.connect(own_daemon.run_dir) as new:
        leader, published = old.open("g/leader"), old.join("g/published", ADDRESS)
        kept, command = old.open("g/kept"), frozen.spawn("recv", "g/cli").wait_for_stderr("ready")
        frozen.process.freeze()
        wait_until(lambda: not new.members("g"), "the lease to expire")
        successors = new.open("g/leader"), new.open("g/cli"), new.join("g/published", ADDRESS)
        frozen.process.popen.send_signal(signal.SIGCONT)
        for call in lambda: leader.recv(TIMEOUT), lambda: leader.send("kept", b"", TIMEOUT):
            with pytest.raises(rdmad.NameTakenError):
                call()
        assert command.wait() == 1 and "name" in command.stderr
        assert not published.joined
        kept.send("leader", b"to the new one")
        assert successors[0].recv(TIMEOUT).data == b"to the new one"
