"""The blocking endpoint. Tests that take `client` or `pair` run over shared memory and over TLS."""

import gc
import os
import pickle
import select

import numpy
import pytest

import rdmad
from harness import TIMEOUT, wait_until

MIB = 1 << 20


def test_every_size_arrives_in_order_and_is_answered(pair):
    a, b = pair
    payloads = [os.urandom(size) for size in (0, 1, 4096, 4097, 64, MIB, 5 * MIB + 1, 0, 70_000)]
    for payload in payloads:
        a.send("b", payload, TIMEOUT)
    messages = [b.recv(TIMEOUT) for _ in payloads]
    assert [message.data for message in messages] == payloads
    peer = messages[0].peer
    assert peer == "a" and peer.name == "a" and f"{peer}" == "a" and {"a": 1}[peer]
    b.send(pickle.loads(pickle.dumps(peer)), b"answer")
    assert a.recv(TIMEOUT) == (b"answer", "b")


def test_buffers_of_any_kind_are_sent_as_their_elements(pair):
    a, b = pair
    grid = numpy.arange(6000, dtype=">f8").reshape(60, 100)
    arrays = [grid, grid.T, grid[::2, ::-3], grid[:0], numpy.array(7), grid.astype(complex),
              numpy.ones(3, dtype=[("Odd", "i1"), ("y", "f4")]), numpy.arange(9).astype("M8[s]")]
    for data in [bytearray(b"abc"), memoryview(b"abcdef")[::2], *arrays]:
        a.send("b", data)
        assert b.recv(TIMEOUT).data == (data.tobytes() if hasattr(data, "tobytes") else data)
    for data, phrase in ("text", "encode"), (5, "bytes-like"), (numpy.array([None]), "pointers"):
        with pytest.raises(TypeError, match=phrase):
            a.send("b", data)


def test_allocated_memory_is_sent_in_any_shape_and_outlasts_its_endpoint(pair):
    a, b = pair
    array = numpy.frombuffer(a.allocate(MIB), dtype="u4")
    array[:] = numpy.arange(array.size)
    into = b.allocate(MIB)
    for part in array, array[3:5000], array[::2]:
        a.send("b", part, TIMEOUT)
        assert into[:b.recv_into(into, TIMEOUT).size] == part.tobytes()
    for size in 0, -1, 1 << 64:
        with pytest.raises(rdmad.Error, match="byte"):
            a.allocate(size)
    a.close()
    gc.collect()
    assert array[-1] == array.size - 1


def test_recv_into_keeps_a_message_that_does_not_fit(pair):
    a, b = pair
    sent = numpy.arange(5000.0).reshape(50, 100)
    a.send("b", sent)
    with pytest.raises(rdmad.TooLongError, match="40000 bytes"):
        b.recv_into(bytearray(8), TIMEOUT)
    for unfit, cause in (numpy.frombuffer(bytes(40000)), "read-only"), (sent.T, "strided"):
        with pytest.raises(rdmad.BadBufferError, match=cause):
            b.recv_into(unfit)
    received = numpy.zeros_like(sent)
    assert b.recv_into(received) == (40000, "a")
    assert (received == sent).all()


def test_nameless_senders_are_answered(client, group):
    with client.open(f"{group}/b") as b, client.open(group) as one, client.open() as two:
        one.send("b", b"1")
        two.send(rdmad.Peer(address=b.address), b"2")
        messages = [b.recv(TIMEOUT), b.recv(TIMEOUT)]
        assert messages[0].peer.name == "" and messages[0].peer != messages[1].peer
        for data, peer in messages:
            b.send(peer, data * 2)
        assert (one.recv(TIMEOUT).data, two.recv(TIMEOUT).data) == (b"11", b"22")


def test_threads_send_while_one_receives(pair, threads):
    a, b = pair

    def post(thread):
        for number in range(100):
            a.post("b", bytes([thread]) + number.to_bytes(5000 if number % 7 == 0 else 2, "little"))
        a.flush(TIMEOUT)

    echo = threads.submit(lambda: [b.send(peer, data) for data, peer in b])
    posters = [threads.submit(post, thread) for thread in range(3)]
    answers = [a.recv(TIMEOUT).data for _ in range(300)]
    for thread, poster in enumerate(posters):
        poster.result(TIMEOUT)
        numbers = [int.from_bytes(data[1:], "little") for data in answers if data[0] == thread]
        assert numbers == list(range(100))
    b.close()
    assert len(echo.result(TIMEOUT)) == 300


def test_two_endpoints_send_each_other_more_than_the_window(pair, threads):
    a, b = pair
    payload = os.urandom(MIB) * 65
    other = threads.submit(b.send, "a", payload, TIMEOUT)
    a.send("b", payload, TIMEOUT)
    other.result(TIMEOUT)
    assert a.recv(TIMEOUT).data == payload == b.recv(TIMEOUT).data


def test_a_receiver_that_does_not_read_holds_bounded_memory(local, group, daemon):
    def regions():
        return sum(region.size for region in
                   local.resources.ListMemoryRegions(page_size=1000).memory_regions)

    before = regions()
    with local.open(f"{group}/a") as a, local.open(f"{group}/b") as b:
        for _ in range(5):
            a.send("b", bytes(16 * MIB), TIMEOUT)
        with pytest.raises(rdmad.TimedOutError, match="unknown whether") as failure:
            a.send("b", bytes(16 * MIB), timeout=0.3)
        assert failure.value.maybe_delivered
        assert [len(b.recv(TIMEOUT).data) for _ in range(6)] == [16 * MIB] * 6
        a.flush(TIMEOUT)
        wait_until(lambda: regions() - before <= 40 * MIB, "idle memory to be given back")


def test_a_full_ring_loses_nothing(client, group):
    with client.open(f"{group}/a", send_depth=4) as a:
        with client.open(f"{group}/b", receive_depth=2) as b:
            posted = 0
            with pytest.raises(rdmad.RingFullError, match="not delivered"):
                for posted in range(10_000):
                    a.post("b", str(posted).encode(), timeout=0)
            assert [int(b.recv(TIMEOUT).data) for _ in range(posted)] == list(range(posted))
            a.flush(TIMEOUT)
            with pytest.raises(TimeoutError):
                b.recv(timeout=0)


def test_bad_input_gives_typed_errors(client, pair, group):
    a, b = pair
    with pytest.raises(rdmad.UnknownPeerError, match="nobody.*not delivered"):
        a.send("nobody", b"")
    for name in "", "two words", "g/b", "b\0c":
        with pytest.raises(rdmad.InvalidArgumentError, match="peer name"):
            a.send(name, b"")
    with pytest.raises(TypeError, match="peer name"):
        a.send(b"b", b"")
    with pytest.raises(rdmad.TooLongError, match="smaller pieces"):
        a.send("b", numpy.broadcast_to(numpy.uint8(0), (1 << 30) + 1))
    with pytest.raises(rdmad.NameTakenError):
        client.open(f"{group}/a")
    with pytest.raises(rdmad.InvalidArgumentError, match="member name"):
        client.open(f"{group}/")
    a.send("b", b"still works")
    assert b.recv(TIMEOUT).data == b"still works"


def test_close_ends_waits_and_later_calls(client, pair, group, threads):
    a, b = pair
    waiting = threads.submit(a.recv)
    a.close()
    assert isinstance(waiting.exception(TIMEOUT), rdmad.ClosedError)
    assert [member.name for member in client.members(group)] == ["b"]
    client.close()
    for call in (lambda: b.send("a", b""), b.recv, b.flush, b.reopen, b.fileno, client.open,
                 client.admin.GetStatus):
        with pytest.raises(rdmad.ClosedError):
            call()


def test_a_refusal_affects_one_message(local, client, group):
    with client.open(f"{group}/a") as a, local.open(f"{group}/b", max_message_size=10) as b:
        for data in b"first", bytes(11), bytes(MIB), b"last":
            a.post("b", data)
        with pytest.raises(rdmad.RefusedError, match="11 bytes.*10.*2 sends failed"):
            a.flush(TIMEOUT)
        assert [b.recv(TIMEOUT).data for _ in range(2)] == [b"first", b"last"]


def test_no_message_reaches_a_successor_before_the_restart_is_reported(client, pair, group):
    a, b = pair
    a.send("b", b"first")
    b.recv(TIMEOUT)
    b.close()
    with client.open(f"{group}/b") as successor:
        a.post("b", b"lost")
        with pytest.raises(rdmad.PeerRestartedError) as failure:
            a.send("b", b"lost too", TIMEOUT)
        assert not failure.value.maybe_delivered
        a.send("b", b"again", TIMEOUT)
        assert successor.recv(TIMEOUT).data == b"again"
        a.flush()
    with pytest.raises(rdmad.PeerClosedError):
        a.send("b", b"", TIMEOUT)
    with pytest.raises(rdmad.UnknownPeerError):
        a.send("b", b"", TIMEOUT)


def test_close_raises_a_failure_that_nobody_has_seen(pair):
    a, b = pair
    a.send("b", b"")
    b.close()
    a.post("b", b"lost")
    with pytest.raises(rdmad.PeerClosedError):
        a.close()


def test_what_had_arrived_is_read_after_close(pair):
    a, b = pair
    payloads = [b"small", bytes(MIB), b""]
    for payload in payloads:
        a.send("b", payload)
    b.close()
    assert [message.data for message in b] == payloads
    a.close()


def test_the_sender_hears_of_messages_that_were_never_read(client, group):
    with client.open(f"{group}/a") as a:
        with client.open(f"{group}/b") as b:
            for _ in range(5):
                a.send("b", b"job")
            b.recv(TIMEOUT)
        del b
        with pytest.raises(rdmad.PeerClosedError, match="4 of the delivered") as failure:
            wait_until(a.flush, "the report")
        assert failure.value.unread == 4


def test_a_stuck_peer_is_named_and_abandoned(client, pair, group):
    a, b = pair
    with client.open(f"{group}/stuck", confirm_receives=True):
        with pytest.raises(rdmad.RingFullError, match='"stuck"'):
            while True:
                a.post("stuck", bytes(1000), timeout=0)
        a.send("b", b"through", TIMEOUT)
        assert b.recv(TIMEOUT).data == b"through"
        assert a.abandon("stuck") == 256
        a.flush(TIMEOUT)


def test_success_waits_for_the_confirm(client, group):
    with client.open(group) as a, client.open(f"{group}/b", confirm_receives=True) as b:
        a.post("b", b"job")
        b.recv(TIMEOUT)
        with pytest.raises(rdmad.TimedOutError):
            a.flush(timeout=0.05)
        b.confirm(TIMEOUT)
        a.flush(TIMEOUT)


def test_a_dropped_endpoint_delivers_and_leaves(client, group):
    with client.open(f"{group}/b") as b:
        client.open(f"{group}/a").post("b", bytes(MIB))
        gc.collect()
        wait_until(lambda: len(client.members(group)) == 1, "the name to be free")
        assert b.recv(TIMEOUT) == (bytes(MIB), "a")


def test_the_descriptor_is_readable_while_recv_would_not_wait(pair):
    a, b = pair
    assert select.select([b], [], [], 0)[0] == []
    for size in 1, MIB:
        a.post("b", bytes(size))
    for size in 1, MIB:
        assert select.select([b], [], [], TIMEOUT)[0] == [b]
        assert len(b.recv(timeout=0).data) == size
    assert select.select([b], [], [], 0)[0] == []


def test_datagrams_follow_a_restart(local, group):
    with local.open(f"{group}/a", datagrams=True) as a:
        for _ in range(2):
            with local.open(f"{group}/b", datagrams=True) as b:
                b.send("a", b"ping")
                assert a.recv(TIMEOUT) == (b"ping", "b")
                a.send("b", b"pong")
                assert b.recv(TIMEOUT) == (b"pong", "a")
                with pytest.raises(rdmad.TooLongError, match="MTU"):
                    a.send("b", bytes(5000))
        with local.open(f"{group}/m") as m, pytest.raises(rdmad.InvalidArgumentError):
            m.send("a", b"")


def test_rdmactl_is_a_peer(client, daemon, group):
    receiver = daemon.spawn("recv", f"{group}/cli", "--count", 1).wait_for_stderr("ready")
    with client.open(f"{group}/py") as endpoint:
        endpoint.send("cli", b"x" * MIB)
        assert receiver.wait() == 0 and receiver.stdout == b"x" * MIB
        daemon.ok("send", f"{group}/py", stdin=b"y" * MIB)
        assert endpoint.recv(TIMEOUT).data == b"y" * MIB
