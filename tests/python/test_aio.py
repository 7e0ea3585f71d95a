"""The asyncio front."""

import asyncio
import os

import pytest

import rdmad
from harness import TIMEOUT


def run(where, group, scenario):
    async def main():
        async with rdmad.aio.connect(**where) as client, client.open(f"{group}/a") as a:
            async with await client.open(f"{group}/b") as b:
                await scenario(client, a, b)
    asyncio.run(asyncio.wait_for(main(), TIMEOUT))


def test_many_tasks_share_an_endpoint(daemon, way, group):
    async def scenario(client, a, b):
        async def echo():
            async for data, peer in b:
                await b.post(peer, data)

        payloads = [os.urandom(100_000 if number % 100 == 0 else 8) for number in range(400)]
        echoing = asyncio.create_task(echo())
        receiving = asyncio.gather(*(a.recv() for _ in payloads))
        await asyncio.gather(*(a.send("b", payload) for payload in payloads))
        assert await receiving == [(payload, "b") for payload in payloads]
        await b.close()
        await echoing

    run(getattr(daemon, way), group, scenario)


def test_a_cancelled_recv_loses_no_message(daemon, way, group):
    async def scenario(client, a, b):
        received, cancelled = [], 0
        for number in range(200):
            task = asyncio.create_task(b.recv())
            await a.post("b", bytes([number]))
            for _ in range(number % 5):
                await asyncio.sleep(0)
            if task.cancel():
                cancelled += 1
            else:
                received.append(task.result().data[0])
        await a.flush()
        buffer = bytearray(1)
        for _ in range(cancelled):
            await b.recv_into(buffer)
            received.append(buffer[0])
        assert cancelled and received == list(range(200))
        with pytest.raises(rdmad.TimedOutError):
            await b.recv(timeout=0.01)

    run(getattr(daemon, way), group, scenario)


def test_loops_of_two_threads_share_an_endpoint(daemon, group):
    async def scenario(client, a, b):
        async def take():
            return [(await b.recv()).data[0] for _ in range(100)]

        takers = asyncio.gather(take(), asyncio.to_thread(asyncio.run, take()))
        for number in range(200):
            await a.send("b", bytes([number]))
        assert sorted(sum(await takers, [])) == list(range(200))

    run(daemon.local, group, scenario)


def test_a_stuck_peer_holds_up_only_its_own_tasks(daemon, way, group):
    async def scenario(client, a, b):
        async with client.open(f"{group}/stuck", confirm_receives=True) as stuck:
            sends = [asyncio.create_task(a.send("stuck", b"")) for _ in range(21)]
            await stuck.recv()
            await stuck.confirm()
            await sends.pop(0)
            for _ in sends:
                await stuck.recv()
            await a.send("b", b"through")
            assert (await b.recv()).data == b"through"
            assert a.abandon("stuck") == 20
            for outcome in await asyncio.gather(*sends, return_exceptions=True):
                assert isinstance(outcome, rdmad.AbandonedError)

    run(getattr(daemon, way), group, scenario)


def test_a_send_that_outlasts_the_linger_may_have_been_delivered(daemon, way, group):
    async def scenario(client, a, b):
        async with client.open(f"{group}/stuck", confirm_receives=True) as stuck:
            hasty = await client.open(group, linger=0)
            send = asyncio.create_task(hasty.send("stuck", b""))
            await stuck.recv()
            await hasty.close()
            with pytest.raises(rdmad.ClosedError, match="stuck") as failure:
                await send
            assert failure.value.maybe_delivered

    run(getattr(daemon, way), group, scenario)


def test_groups_and_stubs(daemon, group):
    async def scenario(client, a, b):
        waiting = asyncio.create_task(client.wait(group, members=3))
        async with client.join(f"{group}/c", rdmad.Address(gid="127.0.0.9", qpn=7)):
            assert len(await waiting) == 3
            async with client.watch(group) as watch:
                assert [(await watch.next()).name for _ in range(3)] == ["a", "b", "c"]
        async for event in client.watch(group):
            assert event[:2] == ("joined", "a")
            break
        assert (await client.admin.GetStatus()).node == daemon.node
        async for response in await client.directory.Watch(group=group):
            assert response.snapshot_begin
            break
        with pytest.raises(rdmad.UnknownPeerError):
            await a.send("nobody", b"")

    run(daemon.local, group, scenario)


def test_the_loop_runs_while_the_daemon_is_suspended_or_dead(own_daemon, way, group):
    async def scenario(client, a, b):
        own_daemon.process.freeze()
        calls = [asyncio.ensure_future(call) for call in (
            a.send("b", bytes(100_000)), a.recv(), b.recv(), client.members(group),
            client.open(f"{group}/c"), client.wait("none"))]
        done, _ = await asyncio.wait(calls, timeout=0.2)
        assert not done
        own_daemon.kill()
        for outcome in await asyncio.gather(*calls, return_exceptions=True):
            assert isinstance(outcome, rdmad.DaemonGoneError)
        await asyncio.gather(a.reopen(), b.reopen(), asyncio.to_thread(own_daemon.start))
        await a.send("b", b"again")
        assert await b.recv() == (b"again", "a")

    run(getattr(own_daemon, way), group, scenario)
