"""attach.sock and the shared rings, from a client that behaves and from ones that do not."""

import contextlib
import fcntl
import os
import random
import socket
import sys
from pathlib import Path

import pytest

import rings
from api import Code, Entry, ref, refused
from harness import Process, unique, wait_until
from rings import (COMPLETION_QUEUE, HELLO, QUEUE_PAIR, RECEIVE, REGION, Attachment, Cause, Failure,
                   doorbell, exchange, request, store)

pytest_plugins = ["api_fixtures"]
host_only = pytest.mark.host_only


def check_refusal(reply, code, *phrases):
    assert (reply.code, reply.descriptors) == (code.value[0], [])
    for phrase in phrases:
        assert phrase in reply.text


def handles(endpoint):
    return {REGION: endpoint.memory_region.handle, QUEUE_PAIR: endpoint.queue_pair.handle,
            COMPLETION_QUEUE: endpoint.completion_queue.handle}


def held_files(daemon):
    """The daemon's descriptors and shared mappings, each with its inode."""
    process, held = Path(f"/proc/{daemon.process.popen.pid}"), set()
    for path in (process / "fd").iterdir():
        with contextlib.suppress(FileNotFoundError):
            held.add((path.name, os.readlink(path), path.stat().st_ino))
    return held | {line for line in (process / "maps").read_text().splitlines() if "memfd:" in line}


@contextlib.contextmanager
def leaving_nothing(daemon, client):
    objects, files = client.objects(), held_files(daemon)
    yield
    wait_until(lambda: client.objects() == objects, f"the objects to be {objects} again")
    wait_until(lambda: held_files(daemon) <= files, "the daemon to let go of its new files")


@pytest.fixture
def neighbours(operator, beta, new_session):
    """Two members of one group, on alpha and on beta, whose routes have been made."""
    operator.quiet_objects()
    group = unique("group")
    pair = new_session().open(group, "near"), new_session(beta).open(group, "far")
    exchange(*pair)
    return pair


@host_only
def test_only_the_owner_attaches_and_a_ring_has_one_client(new_session):
    owner, other = new_session(), new_session()
    wanted = handles(owner.client.open_endpoint())
    for kind, handle in wanted.items():
        check_refusal(other.attachment.ask(kind, handle), Code.NOT_FOUND, "another session's")
        for wrong in set(wanted.values()) - {handle}:
            check_refusal(owner.attachment.ask(kind, wrong), Code.NOT_FOUND)
        assert len(owner.attachment.get(kind, handle).descriptors) == 1 + (kind == COMPLETION_QUEUE)
    owner.attachment.get(REGION, wanted[REGION])
    for kind in COMPLETION_QUEUE, QUEUE_PAIR:
        check_refusal(owner.attachment.ask(kind, wanted[kind]), Code.FAILED_PRECONDITION,
                      "attached by")


@host_only
def test_shared_memory_is_sealed_and_a_region_starts_zeroed(new_session):
    session = new_session()
    for kind, handle in handles(session.client.open_endpoint(memory_size=5000)).items():
        reply = session.attachment.get(kind, handle)
        file = reply.descriptors[0]
        assert os.fstat(file).st_size == reply.bytes
        for size in 0, reply.bytes + 1:
            with pytest.raises(PermissionError):
                os.ftruncate(file, size)
        with pytest.raises(PermissionError):
            fcntl.fcntl(file, fcntl.F_ADD_SEALS, fcntl.F_SEAL_WRITE)
        if kind == REGION:
            assert os.pread(file, 6000, 0) == bytes(5000)


@host_only
def test_descriptors_that_a_client_sends_are_not_kept(alpha, operator, new_session):
    operator.quiet_objects()
    attachment = new_session().attachment
    with leaving_nothing(alpha, operator), open(__file__) as file:
        for count in 1, 2, 20:
            attachment.exchange(request(HELLO), [file.fileno()] * count)


@host_only
def test_a_client_that_never_reads_its_replies_loses_its_session(alpha, operator, neighbours):
    with leaving_nothing(alpha, operator), contextlib.closing(Attachment(alpha.run_dir)) as deaf:
        with pytest.raises(ConnectionError):
            for _ in range(100_000):
                deaf.socket.send(request(HELLO))
    exchange(*neighbours)


def test_many_laps_and_the_wrap_of_every_index(beta, new_session):
    group = unique("group")
    first, second = new_session().open(group, "a", depth=2), new_session(beta).open(group, "b", 2)
    peer = first.peer("b")
    for number in range(9 * first.cq.depth):
        sent = first.try_send(peer, b"%d" % number, user_data=number)
        assert (sent.status, sent.user_data, sent.retired) == (0, number, first.send_tail % 2**32)
        assert second.receive().data == b"%d" % number
    assert min(first.head, first.send_tail, second.head, second.receive_tail) > 0


def test_a_signalled_send_retires_the_silent_ones_before_it(neighbours):
    near, far = neighbours
    for number in range(5):
        near.post_send(near.peer("far"), b"%d" % number, user_data=number, flags=0)
    last = near.try_send(near.peer("far"), b"5", user_data=5)
    assert (last.user_data, last.retired) == (5, near.send_tail % 2**32)
    assert b"".join(far.receive().data for _ in range(6)) == b"012345"


def test_a_bad_request_fails_alone(neighbours, new_session):
    near, far = neighbours
    peer, size = near.peer("far"), near.info.memory_region.size
    foreign = new_session().client.open_endpoint(memory_size=4096).memory_region.handle
    other_domain = near.client.open_endpoint(memory_size=4096).memory_region.handle
    buffers = [({"region": 0}, Cause.UNKNOWN_REGION),
               ({"region": foreign, "offset": 0}, Cause.UNKNOWN_REGION),
               ({"region": other_domain, "offset": 0}, Cause.UNKNOWN_REGION),
               ({"offset": size - 1}, Cause.OUT_OF_BOUNDS),
               ({"offset": 2**64 - 1}, Cause.OUT_OF_BOUNDS),
               ({"length": 2**32 - 1}, Cause.OUT_OF_BOUNDS)]
    for changes, cause in buffers + [({"length": near.mtu + 1, "offset": 0}, Cause.TOO_LONG)]:
        failed = near.try_send(peer, b"bad", flags=0, **changes)
        assert (failed.status != 0, failed.cause) == (True, cause)
    assert failed.detail == near.mtu
    for stranger in 0, 2**64 - 1, peer + 2**40:
        assert near.try_send(stranger, b"bad").cause == Cause.UNKNOWN_PEER

    session = new_session()
    empty = rings.RingEndpoint(session, session.client.open_endpoint(
        send_depth=1, receive_depth=1, memory_size=size))
    for changes, cause in buffers + [({"length": near.mtu - 1}, Cause.BUFFER_TOO_SMALL)]:
        empty.post_receive(0, **changes)
        empty.ring()
        failed = empty.completion(RECEIVE)
        assert (failed.status != 0, failed.cause) == (True, cause)
    exchange(near, far)


@host_only
def test_a_region_is_in_use_while_a_posted_request_names_it(new_session):
    session = new_session()
    endpoint = rings.RingEndpoint(session, session.client.open_endpoint())
    region = session.client.resources.CreateMemoryRegion(
        protection_domain=ref(endpoint.info.protection_domain), size=endpoint.mtu)
    endpoint.post_receive(0, region=region.handle)
    itself = endpoint.insert(endpoint.address.gid, endpoint.address.qpn)
    endpoint.try_send(0, b"")  # Its completion shows that the engine has seen the receive.
    with refused(Code.FAILED_PRECONDITION, endpoint.info.queue_pair.name):
        session.client.resources.DeleteMemoryRegion(**ref(region))
    endpoint.send(itself, b"local")
    assert endpoint.completion(RECEIVE).length == 5
    assert endpoint.entry(peer_id=itself).state == Entry.STATE_LOCAL
    session.client.resources.DeleteMemoryRegion(**ref(region))
    assert endpoint.try_send(itself, b"x", region=region.handle, offset=0).cause == (
        Cause.UNKNOWN_REGION)


def ring_sends(endpoint, ahead=0, queue=0, extra=0):
    store(endpoint.qp_memory, rings.SEND_DOORBELL,
          doorbell(endpoint.qp.queue ^ queue, endpoint.send_tail + ahead, extra))


def ring_receives(endpoint, ahead=0, extra=0):
    store(endpoint.qp_memory, rings.RECEIVE_DOORBELL,
          doorbell(endpoint.qp.queue, endpoint.receive_tail + ahead, extra))


def send_entry(endpoint, **changes):
    endpoint.post_send(0, b"", **changes)
    ring_sends(endpoint)


def ring_completions(endpoint, ahead=0, extra=0):
    store(endpoint.cq_memory, rings.COMPLETION_DOORBELL,
          doorbell(endpoint.cq.queue, endpoint.head + ahead, extra))
    send_entry(endpoint)  # The engine reads that doorbell when it has a completion to give.


def scribble(endpoint):
    """All but the failure word, which the test reads."""
    noise = random.Random(1).randbytes
    endpoint.cq_memory[:] = noise(len(endpoint.cq_memory))
    endpoint.qp_memory[rings.WORK_ENTRIES:] = noise(len(endpoint.qp_memory) - rings.WORK_ENTRIES)
    endpoint.qp_memory[:rings.FAILURE] = noise(rings.FAILURE)


@pytest.mark.parametrize("corrupt, fields, failure", [
    pytest.param(*case, id="-".join([case[0].__name__, *map(str, sum(case[1].items(), ()))]),
                 marks=[] if on_any_device else [host_only])
    for *case, on_any_device in [
        (ring_sends, {"ahead": 17}, Failure.BAD_DOORBELL, True),
        (ring_sends, {"ahead": -1}, Failure.BAD_DOORBELL, False),
        (ring_sends, {"queue": 1}, Failure.BAD_DOORBELL, False),
        (ring_sends, {"extra": 1}, Failure.BAD_DOORBELL, False),
        (ring_sends, {"ahead": 1}, Failure.BAD_ENTRY, False),
        (ring_receives, {"ahead": 17}, Failure.BAD_DOORBELL, False),
        (ring_receives, {"ahead": 1, "extra": 200}, Failure.BAD_DOORBELL, False),
        (send_entry, {"opcode": RECEIVE}, Failure.BAD_ENTRY, True),
        (send_entry, {"flags": 0x80}, Failure.BAD_ENTRY, False),
        (ring_completions, {"ahead": 5}, Failure.BAD_COMPLETION_DOORBELL, False),
        (ring_completions, {"extra": 2}, Failure.BAD_COMPLETION_DOORBELL, False),
        # Whichever the engine happens to read first.
        (scribble, {}, (Failure.BAD_DOORBELL, Failure.BAD_COMPLETION_DOORBELL), False)]])
def test_corruption_costs_that_endpoint_and_nothing_else(alpha, operator, neighbours, new_session,
                                                         corrupt, fields, failure):
    near, far = neighbours
    group, violations = near.info.group, operator.counters()["ring_violations"]
    with leaving_nothing(alpha, operator):
        session = new_session()
        victim, sibling = session.open(group, "victim"), session.open(group, "sibling")
        exchange(victim, far)
        corrupt(victim, **fields)
        victim.wake_engine()
        exchange(near, far)

        allowed = failure if corrupt is scribble else [failure]
        assert wait_until(victim.failure, "the failure word") in allowed
        victim.sleep()
        wait_until(lambda: operator.members(group) == ["far", "near", "sibling"], "it to leave")
        queue = session.client.resources.GetQueuePair(**ref(victim.info.queue_pair))
        assert "open the endpoint again" in queue.failure
        assert operator.counters()["ring_violations"] == violations + 1
        exchange(sibling, far)
        exchange(session.open(group, "reopened"), far)
        session.close()
    exchange(near, far)


@host_only
@pytest.mark.parametrize("how", [socket.SHUT_RD, socket.SHUT_RDWR])
def test_a_client_that_shuts_its_wake_up_socket_holds_nobody_up(neighbours, new_session, how):
    near, far = neighbours
    rude = new_session().open(near.info.group, "rude")
    exchange(rude, near)
    rude.arm()
    with socket.socket(fileno=os.dup(rude.wake_socket)) as wake_socket:
        wake_socket.shutdown(how)
    near.send(near.peer("rude"), b"wake up")
    exchange(near, far)


def test_a_client_killed_with_work_posted_loses_only_its_own(alpha, operator, neighbours):
    near, far = neighbours
    group = near.info.group
    with leaving_nothing(alpha, operator):
        victim = Process([sys.executable, Path(__file__).with_name("echo_peer.py"), 1000,
                          alpha.run_dir, group, "victim"])
        try:
            victim.wait_for(lambda: victim.stdout, "the client to be ready")
            peer = far.peer("victim")
            far.send(peer, b"alive?")
            assert far.receive().data == b"alive?"
            victim.freeze()
            for _ in range(8):  # Half its receives complete unread, and half stay posted.
                far.send(peer, b"unread")
        finally:
            victim.kill()
        exchange(near, far)
        wait_until(lambda: not far.entry(name="victim").peer_id, "its peers to hear of it")
        assert far.try_send(peer, b"gone?").cause == Cause.UNKNOWN_PEER
    assert operator.members(group) == ["far", "near"]
    exchange(near, far)


def test_a_session_that_ends_with_sends_in_flight_leaves_nothing(alpha, operator, neighbours,
                                                                 new_session):
    near, far = neighbours
    with leaving_nothing(alpha, operator):
        session = new_session()
        endpoint = session.open(depth=64)
        peer = endpoint.insert(far.address.gid, far.address.qpn, qkey=1)
        endpoint.send(peer, b"makes the route")
        for _ in range(63):
            endpoint.post_send(peer, b"in flight")
        endpoint.ring()
        session.attachment.socket.close()
        assert wait_until(endpoint.failure, "the failure word") == Failure.DELETED
        session.close()
    exchange(near, far)


@host_only
@pytest.mark.parametrize("end", ["stop", "kill"])
def test_a_client_sees_its_daemon_go(start_daemon, new_session, end):
    daemon = start_daemon()
    session = new_session(daemon)
    endpoint = session.open("g", "left-behind")
    getattr(daemon, end)()
    assert session.attachment.socket.recv(1) == b""
    with pytest.raises(BrokenPipeError):
        endpoint.wake_engine()
