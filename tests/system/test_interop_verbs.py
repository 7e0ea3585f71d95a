"""rdmad beside other verbs programs, and on a link that fails."""

import contextlib
import os
import socket
import subprocess

import pytest

from api import Change, Code, Entry, ref, refused
from direct_peer import DirectPeer
from harness import TIMEOUT, Daemon, Process, unique, wait_until
from namespace import ip
from rings import RECEIVE, Cause, Failure, source_of

pytest_plugins = ["api_fixtures"]
pytestmark = pytest.mark.verbs_only

ROUNDS = 20


def free_tcp_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def connect(port):
    with contextlib.suppress(ConnectionRefusedError):
        return socket.create_connection(("127.0.0.1", port), TIMEOUT)


def greeting(address):
    """How ibv_ud_pingpong tells its LID, QPN, PSN and GID."""
    gid = socket.inet_pton(socket.AF_INET6, address.gid).hex()
    return f"{address.lid:04x}:{address.qpn:06x}:000000:{gid}\0".encode()


def read_greeting(connection):
    lid, qpn, _, gid = connection.recv(52, socket.MSG_WAITALL)[:-1].decode().split(":")
    return {"gid": socket.inet_ntop(socket.AF_INET6, bytes.fromhex(gid)), "qpn": int(qpn, 16),
            "lid": int(lid, 16)}


@pytest.fixture
def start_pingpong(client):
    started = []

    def start(port, size, *server):
        path = client.endpoints.SelectPath()
        started.append(Process([
            "ibv_ud_pingpong", "-d", path.device, "-i", path.port, "-g", path.gid_index, "-p", port,
            "-s", size, "-n", ROUNDS, "-e", *server]))
        return started[-1]
    yield start
    for program in started:
        program.kill()


def check_finished(pingpong):
    assert pingpong.wait() == 0, pingpong.stderr
    assert f"{ROUNDS} iters in".encode() in pingpong.stdout


def test_ibv_ud_pingpong_as_the_server(new_session, start_pingpong):
    endpoint, port = new_session().open(), free_tcp_port()
    pingpong = start_pingpong(port, endpoint.mtu)
    with pingpong.wait_for(lambda: connect(port), "it to listen") as connection:
        connection.sendall(greeting(endpoint.address))
        peer = endpoint.insert(**read_greeting(connection))
        connection.sendall(b"done\0")
    for _ in range(ROUNDS):
        payload = os.urandom(endpoint.mtu)
        endpoint.send(peer, payload)
        answer = endpoint.receive()
        # It sends from the buffer that it receives into.
        assert (answer.peer, answer.data) == (peer, payload)
    check_finished(pingpong)


def test_ibv_ud_pingpong_as_the_client(new_session, start_pingpong):
    endpoint = new_session().open()
    with socket.create_server(("127.0.0.1", 0)) as listener:
        listener.settimeout(TIMEOUT)
        pingpong = start_pingpong(listener.getsockname()[1], 13, "127.0.0.1")
        with listener.accept()[0] as connection:
            peer = endpoint.insert(**read_greeting(connection))
            connection.sendall(greeting(endpoint.address))
            assert connection.recv(5, socket.MSG_WAITALL) == b"done\0"
    payload = b"\x7b" * 13  # What its buffer starts with.
    for _ in range(ROUNDS):
        received = endpoint.receive()
        assert (received.peer, received.data) == (peer, payload)
        payload = os.urandom(13)
        endpoint.send(peer, payload)
    check_finished(pingpong)


def test_direct_mode(beta, client, new_session, closing):
    group, path = unique("group"), client.endpoints.SelectPath()
    assert path.device_kind == "verbs"
    direct = closing(DirectPeer(path, qkey=0x2222))
    path.address.qpn, path.address.qkey = direct.qpn, 0x2222
    client.directory.Join(group=group, members=[{"name": "direct", "address": path.address}])
    changes = (change for page in client.directory.Watch(group=group) for change in page.changes
               if change.member.name == "endpoint")

    session = new_session(beta)
    endpoint = session.open(group, "endpoint", qkey=0x3333)
    theirs = next(changes).member.address
    direct.send(client.endpoints.SelectPath(peer=theirs).route, theirs, b"question")
    question = endpoint.receive()
    assert (question.peer, question.data) == (endpoint.peer("direct"), b"question")
    endpoint.send(question.peer, b"answer")
    assert direct.receive() == (theirs.qpn, b"answer")

    session.close()
    assert next(changes).kind == Change.KIND_LEFT


@pytest.fixture(scope="module")
def spare_daemon():
    """On a Soft-RoCE device of its own, so that no other test feels what is done to its link.

    The link is a veth pair, because the guest's net0 does not resolve neighbours.
    """
    assert os.environ.get("RDMAD_IN_GUEST"), "this changes interfaces; use tests/guest/run"
    ip("link add spare type veth peer name spare-end", "address add 198.51.100.1/24 dev spare",
       "link set spare-end up", "link set spare up")
    try:
        subprocess.run("rdma link add rxe_spare type rxe netdev spare".split(), check=True)
        with contextlib.closing(Daemon(device="rxe_spare")) as daemon:
            yield daemon
    finally:
        ip("link delete spare")


def talking_to_itself(session):
    endpoint = session.open()
    itself = endpoint.insert(endpoint.address.gid, endpoint.address.qpn)
    endpoint.send(itself, b"makes the route")
    assert endpoint.receive().data == b"makes the route"
    return endpoint, itself


def test_a_silent_neighbour_gives_an_error_and_holds_up_no_live_peer(spare_daemon, new_session):
    endpoint, live = talking_to_itself(new_session(spare_daemon))
    silent = endpoint.insert("198.51.100.9", 17)
    endpoint.post_send(silent, b"anybody?")
    endpoint.post_send(live, b"live")
    endpoint.ring()
    # One ring holds all three, so their order is the engine's and does not depend on ours.
    arrived, failed, sent = (endpoint.next_completion() for _ in range(3))
    assert (arrived.opcode, arrived.data) == (RECEIVE, b"live")
    assert (failed.peer, failed.cause) == (silent, Cause.UNREACHABLE)
    assert (sent.peer, sent.status) == (live, 0)

    entry = endpoint.entry(peer_id=silent)
    assert entry.state == Entry.STATE_UNREACHABLE
    for phrase in "198.51.100.9", "did not answer", "spare":
        assert phrase in entry.problem
    with refused(Code.UNAVAILABLE, "198.51.100.10", "did not answer"):
        endpoint.client.resources.CreateAddressHandle(
            protection_domain=ref(endpoint.info.protection_domain),
            destination={"gid": "198.51.100.10"})


def test_a_queue_pair_in_error_is_reset_in_place(spare_daemon, new_session):
    session = new_session(spare_daemon)
    client, (endpoint, itself) = session.client, talking_to_itself(session)
    ip("neighbour add 198.51.100.2 lladdr 02:00:00:00:00:02 dev spare")
    remote = endpoint.insert("198.51.100.2", 17)
    endpoint.send(remote, b"makes the route")
    resets = client.counters()["queue_resets"]

    def usable():
        return client.admin.ListDevices().devices[0].usable
    ip("link set spare down")
    try:
        wait_until(lambda: not usable(), "the port to be down")
        assert endpoint.try_send(remote, b"into the void").status != 0
    finally:
        ip("link set spare up")
    flushed = [endpoint.completion(RECEIVE) for _ in range(endpoint.qp.receive_depth)]
    assert {completion.cause for completion in flushed} == {Cause.FLUSHED}
    assert sorted(one.user_data for one in flushed) == list(range(endpoint.qp.receive_depth))
    wait_until(usable, "the port to return")

    assert client.counters()["queue_resets"] > resets
    assert endpoint.failure() == Failure.NONE
    queue = endpoint.info.queue_pair
    assert client.resources.GetQueuePair(**ref(queue)) == queue
    endpoint.post_receive(0)
    endpoint.send(itself, b"again")
    again = endpoint.receive()
    assert (again.data, source_of(again)) == (b"again", (queue.address.gid, queue.address.qpn))
    assert endpoint.poll() is None
    # Soft-RoCE fails every queue pair of a link that goes down, and so the daemon's own too.
    assert spare_daemon.json("ping", spare_daemon.node, "-c", 1)["received"] == 1
