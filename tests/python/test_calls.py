"""Tags, receiving by peer or tag, and calls, on local and remote endpoints."""

import asyncio
import os
import pickle
import threading

import numpy
import pytest

import rdmad
from harness import TIMEOUT
from test_aio import run


def test_a_message_unpacks_as_a_pair_and_has_a_tag(pair):
    a, b = pair
    for tag in 0, 7, 2**64 - 1, numpy.uint8(3):
        a.send("b", b"one", TIMEOUT, tag=tag)
        a.post("b", b"two", tag=tag)
        data, peer = message = b.recv(TIMEOUT)
        assert (data, peer, message.tag, message.call) == (b"one", "a", tag, 0)
        assert message == (b"one", "a") and pickle.loads(pickle.dumps(message)).tag == tag
        received = b.recv_into(bytearray(8), TIMEOUT)
        assert (received, received.tag) == ((3, "a"), tag)


def test_a_receive_chooses_and_the_rest_keep_their_order(client, group, pair):
    a, b = pair
    large = os.urandom(3 << 20)
    with client.open(f"{group}/c") as c:
        for sender, tag, data in (a, 1, large), (c, 1, b"1"), (a, 0, b"2"), (c, 2, b"3"), \
                (a, 2, b"4"), (a, 1, b"5"):
            sender.send("b", data, TIMEOUT, tag=tag)
        fourth = b.recv(peer="a", tag=2, timeout=TIMEOUT)
        assert fourth.data == b"4"
        assert b.recv(tag=0, timeout=TIMEOUT).data == b"2"
        place = bytearray(1)
        assert b.recv_into(place, peer="c", timeout=TIMEOUT) == (1, "c") and place == b"1"
        with pytest.raises(rdmad.TimedOutError):
            b.recv(peer=fourth.peer, tag=2, timeout=0.01)
        assert [b.recv(TIMEOUT).data for _ in range(3)] == [large, b"3", b"5"]


@pytest.mark.parametrize("tag, error", [(-1, rdmad.OutOfRangeError), (2**64, rdmad.OutOfRangeError),
                                        (0.0, TypeError), ("7", TypeError)])
def test_a_bad_tag(pair, tag, error):
    a, b = pair
    for attempt in lambda: a.send("b", b"", tag=tag), lambda: b.recv(0, tag=tag):
        with pytest.raises(error):
            attempt()


def test_threads_call_and_others_reply(pair, threads):
    a, b = pair

    def serve():
        for request in b:
            b.reply(request, request.data[::-1])

    servers = [threads.submit(serve) for _ in range(2)]
    requests = [os.urandom(size) for size in [0, 2 << 20, *range(300)]]
    answers = threads.map(lambda request: a.call("b", request, timeout=TIMEOUT), requests)
    assert list(answers) == [request[::-1] for request in requests]
    b.close()
    assert [server.result(TIMEOUT) for server in servers] == [None, None]


def test_a_late_answer_reaches_nobody(pair, threads):
    a, b = pair
    a.send("b", b"so that the peer is known", TIMEOUT)
    b.recv(TIMEOUT)
    with pytest.raises(rdmad.TimedOutError) as raised:
        a.call("b", b"first", timeout=0.01)
    assert raised.value.maybe_delivered
    second = threads.submit(a.call, "b", b"second", TIMEOUT)
    b.reply(b.recv(TIMEOUT), b"late")
    b.reply(b.recv_into(bytearray(8), TIMEOUT), b"in time")
    assert second.result(TIMEOUT) == b"in time"
    with pytest.raises(rdmad.TimedOutError):
        a.recv(0)


def test_calls_and_replies_that_cannot_work(pair, threads):
    a, b = pair
    with pytest.raises(rdmad.UnknownPeerError):
        a.call("nobody", b"", TIMEOUT)
    with pytest.raises(rdmad.BadBufferError):
        a.call("b", "text")
    a.send("b", b"plain", TIMEOUT)
    with pytest.raises(rdmad.InvalidArgumentError, match="no call"):
        b.reply(b.recv(TIMEOUT), b"")
    with pytest.raises(TypeError, match="what recv has returned"):
        b.reply("a", b"")
    unanswered = threads.submit(a.call, "b", b"", TIMEOUT)
    b.recv(TIMEOUT)
    b.close()
    assert isinstance(unanswered.exception(TIMEOUT), rdmad.PeerLostError)


def test_tasks_wait_for_different_tags(daemon, way, group):
    async def scenario(client, a, b):
        waiting = [asyncio.create_task(b.recv(peer="a", tag=tag)) for tag in range(4)]
        for tag in 3, 0, 2:
            await a.send("b", b"%d" % tag, tag=tag)
            assert (await waiting[tag]).tag == tag
        waiting[1].cancel()
        await a.post("b", b"kept", tag=1)
        assert await b.recv_into(bytearray(4), tag=1) == (4, "a")

    run(getattr(daemon, way), group, scenario)


def test_many_calls_are_in_flight_without_threads(daemon, way, group):
    async def scenario(client, a, b):
        before = threading.active_count()
        calls = [asyncio.create_task(a.call("b", b"%d" % number)) for number in range(1500)]
        requests = [await b.recv() for _ in calls]
        assert threading.active_count() <= before
        for _ in range(600):  # More than the ring holds, and nobody receives them.
            await b.post("a", b"unwanted")
        for request in reversed(requests):
            await b.reply(request, request.data + b"!")
        assert await asyncio.gather(*calls) == [b"%d!" % number for number in range(1500)]
        for _ in range(600):
            await a.recv()

    run(getattr(daemon, way), group, scenario)


def test_a_call_that_is_cancelled_times_out_or_is_closed(daemon, way, group):
    async def scenario(client, a, b):
        cancelled = asyncio.create_task(a.call("b", b"cancelled"))
        request = await b.recv()
        cancelled.cancel()
        with pytest.raises(rdmad.TimedOutError):
            await a.call("b", b"slow", timeout=0.01)
        last = asyncio.create_task(a.call("b", b"last"))
        for each in request, await b.recv(), await b.recv():
            await b.reply(each, b"" if each.data == b"last" else b"late")
        assert await last == b"" and cancelled.cancelled()
        with pytest.raises(rdmad.UnknownPeerError):
            await a.call("nobody", b"")

        pending = asyncio.create_task(a.call("b", b""))
        await b.recv()
        await a.close()
        with pytest.raises(rdmad.ClosedError):
            await pending

    run(getattr(daemon, way), group, scenario)
