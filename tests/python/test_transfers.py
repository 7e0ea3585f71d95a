"""Grants, and one-sided reads and writes."""

import asyncio
import contextlib
import fcntl
import gc
import os
import signal
import weakref

import numpy
import pytest

import rdmad
from harness import TIMEOUT, wait_until
from test_aio import run

SIZE = 1 << 20
WHOLE = [(0, 0, SIZE)]


@pytest.fixture
def ends(local, group):
    """Two endpoints, and a buffer of the second."""
    with local.open(f"{group}/a") as a, local.open(f"{group}/b") as b:
        yield a, b, b.allocate(SIZE)


@contextlib.contextmanager
def frozen(daemon):
    daemon.process.freeze()
    try:
        yield
    finally:
        daemon.process.popen.send_signal(signal.SIGCONT)


@pytest.mark.parametrize("allocated", [True, False])
@pytest.mark.parametrize("form", [
    list, iter, numpy.array, lambda rows: numpy.array(rows, ">u4"), numpy.asfortranarray,
    lambda rows: list(numpy.array(rows)), lambda rows: [list(row) for row in rows]])
def test_scattered_blocks_go_there_and_back(ends, allocated, form):
    a, b, target = ends
    blocks = numpy.frombuffer(a.allocate(SIZE) if allocated else bytearray(SIZE), "u4")
    blocks = blocks.reshape(256, 1024)
    blocks[:] = expected = numpy.arange(blocks.size).reshape(blocks.shape)
    slots = numpy.random.default_rng(1).permutation(256).tolist()
    ranges = [(index * 4096, slot * 4096, 4096) for index, slot in enumerate(slots)]
    with b.share(target, read=True, write=True) as grant:
        transfer = a.write("b", grant.token, blocks, form(ranges), notify=b"do\0ne", tag=9)
        assert b.recv(tag=9, timeout=TIMEOUT) == (b"do\0ne", "a")
        assert (numpy.frombuffer(target, "u4").reshape(256, 1024)[slots] == expected).all()
        transfer.wait(TIMEOUT)
        assert transfer.done()
        blocks[:] = 0
        a.read("b", bytearray(grant.token), blocks, form(ranges)).wait(timeout=TIMEOUT)
    assert (blocks == expected).all()


def test_a_grant_covers_only_its_part_and_outlives_its_handle(ends):
    a, b, target = ends
    for part in target[100:104], numpy.frombuffer(target, "u4")[50:51]:
        token = b.share(part, write=True, peer="a", lifetime=600).token
        a.write("b", token, b"abcd", [(0, 0, 4)]).wait(TIMEOUT)
        with pytest.raises(rdmad.OutOfRangeError):
            a.write("b", token, b"wxyz", [(0, 1, 4)]).wait(TIMEOUT)
    assert target[100:104] == target[200:204] == b"abcd" and sum(map(bool, target)) == 8
    a.write("b", token, b"", numpy.empty((0, 3), int), notify=bytearray()).wait(TIMEOUT)
    assert b.recv(TIMEOUT).data == b""


def test_an_adopted_memfd(ends):
    a, b, _ = ends
    with open(os.memfd_create("test", os.MFD_ALLOW_SEALING), "r+b", buffering=0) as file:
        file.write(b"weights")
        for bad in file.fileno(), -1, 2**32 + file.fileno():  # The first has no seal yet.
            with pytest.raises(rdmad.InvalidArgumentError):
                b.adopt(bad)
        fcntl.fcntl(file, fcntl.F_ADD_SEALS, fcntl.F_SEAL_SHRINK)
        adopted = b.adopt(file.fileno())
    assert adopted == b"weights"
    copy = bytearray(7)
    a.read("b", b.share(adopted.toreadonly(), read=True).token, copy, [(0, 0, 7)]).wait(TIMEOUT)
    assert copy == b"weights"


def test_each_refusal_has_its_own_error_and_touches_nothing(local, group, ends):
    a, b, target = ends

    def refused(error, token, peer="b"):
        with pytest.raises(error):
            a.write(peer, token, b"x", [(0, 0, 1)], notify=b"never").wait(TIMEOUT)

    for token in b"", os.urandom(40), "text", None, b.share(target, write=True):
        refused(rdmad.BadTokenError, token)
    refused(rdmad.AccessDeniedError, b.share(target, read=True).token)
    refused(rdmad.PermissionDeniedError, b.share(target, write=True, peer="b").token)
    with b.share(target, write=True) as grant:
        pass
    grant.revoke()
    refused(rdmad.RevokedError, grant.token)

    brief = b.share(target, write=True, lifetime=0.001).token

    def expired():
        try:
            a.write("b", brief, b"\0", [(0, 0, 1)]).wait(TIMEOUT)
        except rdmad.ExpiredError:
            return True

    wait_until(expired, "the grant to expire")
    with local.open(f"{group}/c") as c:
        old = c.share(c.allocate(1), write=True).token
    with local.open(f"{group}/c"):
        refused(rdmad.StaleTokenError, old, "c")
    assert not any(target)
    with pytest.raises(rdmad.TimedOutError):
        b.recv(0)
    a.flush(TIMEOUT)  # Each failure has been raised once.


@pytest.mark.parametrize("ranges", [
    [(-1, 0, 1)], [(0, -8, 1)], [(0, 0, -1)], [(0, 2**64, 1)], [(0, 0, 10**5000)], [(0, 0, 9)],
    [(0, 2**64 - 1, 2)], numpy.array([(0, -8, 1)]), numpy.array([(0, 2**64, 1)], object)],
    ids=range(9))
def test_numbers_out_of_range(ends, ranges):
    a, b, target = ends
    with pytest.raises(rdmad.OutOfRangeError, match="range 0"):
        a.write("b", b.share(target, write=True).token, bytes(8), ranges)


@pytest.mark.parametrize("ranges", [
    None, 3, (0, 0, 1), [(0, 0), (1, 0, 0, 1)], [(0, 0, 1.0)], ["abc"], numpy.zeros((1, 3)),
    numpy.zeros(3, int), numpy.zeros((3, 2), int), [(0, 0, 1)] * 65537], ids=range(10))
def test_things_that_are_no_ranges(ends, ranges):
    a, b, target = ends
    with pytest.raises(rdmad.InvalidArgumentError, match="range"):
        a.write("b", b.share(target, write=True).token, bytes(8), ranges)


def test_other_bad_arguments(ends):
    a, b, target = ends
    token = b.share(target, read=True, write=True).token
    for options in {}, *({"read": True, "lifetime": each} for each in (0, -1, 1e30, numpy.nan)):
        with pytest.raises(rdmad.InvalidArgumentError):
            b.share(target, **options)
    with pytest.raises(rdmad.InvalidArgumentError, match="allocated or adopted"):
        b.share(bytearray(8), read=True)
    with pytest.raises(rdmad.InvalidArgumentError, match="notify"):
        a.write("b", token, b"", [], tag=1)
    with pytest.raises(rdmad.TooLongError):
        a.write("b", token, b"", [], notify=bytes(65537))
    (released := target[:]).release()
    for attempt in (lambda: b.share(target[::2], read=True), lambda: b.share(released, read=True),
                    lambda: b.share(target.toreadonly(), write=True),
                    lambda: a.read("b", token, b"read-only", [(0, 0, 1)]),
                    lambda: a.write("b", token, numpy.zeros((4, 4)).T, [(0, 0, 1)])):
        with pytest.raises(rdmad.BadBufferError):
            attempt()


def test_a_remote_endpoint_says_why_it_cannot(daemon, group, ends):
    _, b, target = ends
    token = b.share(target, read=True, write=True).token
    with rdmad.connect(**daemon.remote) as client, client.open(group) as far, \
            open(os.memfd_create("test")) as file:
        buffer = far.allocate(SIZE)
        for attempt in (lambda: far.share(buffer, read=True), lambda: far.adopt(file.fileno()),
                        lambda: far.read("b", token, buffer, WHOLE),
                        lambda: far.write("b", token, buffer, WHOLE)):
            with pytest.raises(rdmad.FailedPreconditionError, match="daemon's host"):
                attempt()


def test_a_dropped_transfer_keeps_its_memory_and_ends_with_no_further_call(daemon, ends):
    a, b, target = ends
    token = b.share(target, write=True).token
    source = numpy.full(SIZE, 7, "u1")
    alive = weakref.ref(source)
    with frozen(daemon):
        a.write("b", token, source, WHOLE, notify=b"done")
        del source
        gc.collect()
        assert alive() is not None
    assert b.recv(TIMEOUT).data == b"done" and target == b"\7" * SIZE
    wait_until(lambda: alive() is None, "the memory to be freed")


def test_a_notice_comes_while_its_sender_makes_no_call(ends, program):
    _, b, target = ends
    program(f"""
        import signal
        endpoint = rdmad.connect().open(group)
        transfer = endpoint.write("b", {b.share(target, write=True).token!r}, b"x" * {SIZE},
                                  {WHOLE * 100}, notify=b"done")
        signal.pause()""")
    assert b.recv(TIMEOUT).data == b"done" and target == b"x" * SIZE


def test_flush_has_the_failure_of_a_dropped_transfer(ends):
    a, b, target = ends
    a.write("b", b.share(target, read=True).token, b"x", [(0, 0, 1)])
    with pytest.raises(rdmad.AccessDeniedError):
        a.flush(TIMEOUT)
    a.flush(TIMEOUT)


def test_every_waiting_thread_hears_of_a_cancel(daemon, ends, threads):
    a, b, target = ends
    token = b.share(target, read=True).token
    with frozen(daemon):
        transfer = a.read("b", token, bytearray(SIZE), WHOLE)
        with pytest.raises(rdmad.TimedOutError):
            transfer.wait(0.01)
        assert not transfer.done()
        waits = [threads.submit(transfer.wait, TIMEOUT) for _ in range(3)]
        transfer.cancel()
    assert [type(wait.exception(TIMEOUT)) for wait in waits] == [rdmad.CancelledError] * 3
    assert transfer.done()


def test_buffers_and_endpoints_may_go_while_they_are_in_use(local, group):
    a, b = local.open(f"{group}/a", linger=0), local.open(f"{group}/b")
    source, target = a.allocate(SIZE), b.allocate(SIZE)
    source[:] = b"x" * SIZE
    view, grant = numpy.frombuffer(target, "u1"), b.share(target, write=True)
    transfer = a.write("b", grant.token, source, WHOLE)
    source.release()
    del target
    transfer.wait(TIMEOUT)
    endless = a.write("b", grant.token, b"x" * SIZE, WHOLE * 65536)
    a.close()
    b.close()
    with pytest.raises(rdmad.ClosedError):
        endless.wait(TIMEOUT)
    transfer.wait(0)
    grant.revoke()
    del a, b, grant, transfer, endless
    gc.collect()
    assert (view == ord("x")).all()


def test_transfers_in_asyncio(daemon, group):
    async def scenario(client, a, b):
        target, copy = await b.allocate(SIZE), bytearray(8)
        async with b.share(target, read=True, write=True) as grant:
            await asyncio.gather(*(a.write("b", grant.token, b"%d" % index, [(0, index, 1)])
                                   for index in range(8)))
            await a.read("b", grant.token, copy, [(0, 0, 8)], notify=b"read", tag=2).wait(TIMEOUT)
            assert copy == b"01234567" and (await b.recv(tag=2)).data == b"read"
        with pytest.raises(rdmad.RevokedError):
            await a.read("b", grant.token, copy, [(0, 0, 8)])

        grant = await b.share(target, write=True)
        with frozen(daemon):
            kept, cancelled = (a.write("b", grant.token, b"x", [(0, at, 1)]) for at in (0, 1))
            with pytest.raises(rdmad.TimedOutError):
                await kept.wait(0.01)
            with pytest.raises(TimeoutError):  # It cancels the wait, and not the transfer.
                await asyncio.wait_for(kept.wait(), 0.01)
            cancelled.cancel()
        assert (await kept).done() and target[:1] == b"x"
        with pytest.raises(rdmad.CancelledError):
            await cancelled
        await grant.revoke()
        with pytest.raises(rdmad.InvalidArgumentError):
            await b.adopt(-1)

    run(daemon.local, group, scenario)
