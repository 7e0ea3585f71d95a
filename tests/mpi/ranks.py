"""An ordinary MPI program. It repeats its round until the file that it is given exists."""

import os
import random
import sys

from mpi4py import MPI

world = MPI.COMM_WORLD
left, right = (world.rank - 1) % world.size, (world.rank + 1) % world.size
SIZES = [0, 1, 1000, 65_536, 300_000, 2_000_003]


def payload(rank, size):
    return random.Random(rank + size).randbytes(size)


def point_to_point():
    sends = [world.Isend(payload(world.rank, size), right, tag) for tag, size in enumerate(SIZES)]
    for tag, size in reversed(list(enumerate(SIZES))):
        status, place = MPI.Status(), bytearray(size)
        world.Mprobe(MPI.ANY_SOURCE, tag, status).Recv(place)
        assert (status.source, status.count, place) == (left, size, payload(left, size))
    MPI.Request.Waitall(sends)

    synchronous, place = world.Issend(bytes([world.rank]), right), bytearray(1)
    world.Recv(place, left)
    synchronous.Wait()
    assert place[0] == left

    never, status = world.Irecv(bytearray(1), left, 99), MPI.Status()
    never.Cancel()
    never.Wait(status)
    assert status.Is_cancelled()


def collectives():
    assert world.allreduce(world.rank + 1) == world.size * (world.size + 1) // 2
    parts = world.alltoall([payload(world.rank, 100_000 + to) for to in range(world.size)])
    assert parts == [payload(rank, 100_000 + world.rank) for rank in range(world.size)]


def one_sided():
    memory = bytearray(200_000)
    window = MPI.Win.Create(memory, comm=world)
    window.Fence()
    window.Put(payload(world.rank, len(memory)), right)
    window.Fence()
    assert memory == payload(left, len(memory))
    window.Free()


def main(last_round):
    pids = world.gather(os.getpid())
    while True:
        last = world.bcast(os.path.exists(last_round))
        point_to_point()
        collectives()
        one_sided()
        if world.rank == 0:
            print("round", *pids, flush=True)
        if last:
            return


main(sys.argv[1])
