"""Usage: rogue.py RUN_DIR GROUP MISDEED SEED

A client that misbehaves until it is killed. It prints a line for each round.
"""

import contextlib
import itertools
import mmap
import random
import sys

from rings import Cause, Failure, RingSession


def open_both(session, group):
    return [session.open(group, service=service)
            for service in ("SERVICE_DATAGRAMS", "SERVICE_MESSAGES")]


def keep_busy(endpoint):
    """Sends to itself, so that the engine is reading its rings."""
    peer = endpoint.insert(endpoint.address.gid, endpoint.address.qpn, qkey=endpoint.address.qkey,
                           incarnation=endpoint.address.incarnation)
    for _ in range(endpoint.qp.depth):
        endpoint.post_send(peer, b"busy")
    endpoint.ring()
    return peer


def scribble(endpoint, chance):
    keep_busy(endpoint)
    for _ in range(2000):
        memory = chance.choice([endpoint.qp_memory, endpoint.cq_memory])
        memory[chance.randrange(len(memory))] = chance.randrange(256)
        if chance.random() < 0.1:
            endpoint.send_tail += 1
            endpoint.ring()


def flood(endpoint, chance):
    keep_busy(endpoint)
    for _ in range(20_000):
        endpoint.ring()


def never_poll(endpoint, chance):
    peer = keep_busy(endpoint)
    for _ in range(2000):
        endpoint.post_send(peer, b"more")
        endpoint.post_receive(0)
        endpoint.ring()


def punch_holes(endpoint, chance):
    for _ in range(50):
        keep_busy(endpoint)
        chance.choice([endpoint.memory] * 20 + [endpoint.qp_memory, endpoint.cq_memory]).madvise(
            mmap.MADV_REMOVE)


def steal(endpoint, chance):
    """Handles are a slot under a count, so others' are near its own."""
    own = endpoint.info.memory_region.handle
    for back, slot in itertools.product(range(1, 40), range(0, 40)):
        handle = (own >> 20) - back << 20 | slot
        completion = endpoint.try_send(0, b"", region=handle, offset=0)
        assert completion.cause == Cause.UNKNOWN_REGION, completion
    assert endpoint.failure() == Failure.NONE


MISDEEDS = {misdeed.__name__: misdeed
            for misdeed in (scribble, flood, never_poll, punch_holes, steal)}


def main(run_dir, group, misdeed, seed):
    chance = random.Random(seed)
    while True:
        with contextlib.closing(RingSession(run_dir)) as session:
            for endpoint in open_both(session, group):
                assert endpoint.memory[:] == bytes(len(endpoint.memory)), "another's bytes"
                endpoint.memory[:] = b"\xee" * len(endpoint.memory)
                with contextlib.suppress(BrokenPipeError):
                    MISDEEDS[misdeed](endpoint, chance)
        print("round", flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
