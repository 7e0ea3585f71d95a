"""Python clients for the benchmark, with the modes of message_clients.

Usage: python_clients.py blocking|asyncio|zmq|tcp|grpc MODE PLACE [SECONDS [BYTES]]

  echo   answers, for ever
  ask    prints the median round trip to it, in microseconds
  sink   receives, for ever
  pour   prints the messages a second to it
  read   with blocking: prints the bytes a second of transfers from message_clients' blocks

PLACE is a run directory; for zmq and tcp, HOST:PORT; and for grpc, which has only the first two, a
socket.
"""

import asyncio
import random
import statistics
import sys
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from socket import create_connection, create_server

import rdmad


def round_trips(seconds: float) -> Iterator[None]:
    """The caller makes one at each step."""
    yield
    times = []
    start = time.perf_counter()
    end = start + seconds
    while start < end:
        yield
        now = time.perf_counter()
        times.append(now - start)
        start = now
    print(1e6 * statistics.median(times))


def bursts(seconds: float, payload: bytes) -> Iterator[range | None]:
    """The caller posts a message for each number, and flushes at None. The first run warms up."""
    burst = range(64 if len(payload) <= 4096 else 1)
    for duration in seconds / 4, seconds:
        count, start = 0, time.perf_counter()
        while time.perf_counter() - start < duration:
            yield burst
            count += len(burst)
        yield None
        rate = count / (time.perf_counter() - start)
    print(rate)


def read_blocks(endpoint: rdmad.Endpoint, seconds: float, size: int) -> None:
    token, count = endpoint.call("blocks", b"token"), int(endpoint.call("blocks", b"count"))
    memory = endpoint.allocate(count * size)
    local, remote = (random.Random(seed).sample(range(count), count) for seed in (1, 2))
    ranges = [(here * size, there * size, size) for here, there in zip(local, remote)]
    for duration in seconds / 4, seconds:
        start, transfers = time.perf_counter(), 1
        earlier = endpoint.read("blocks", token, memory, ranges)
        while transfers == 1 or time.perf_counter() - start < duration:
            later = endpoint.read("blocks", token, memory, ranges)
            earlier.wait()
            earlier, transfers = later, transfers + 1
        earlier.wait()
        rate = transfers * count * size / (time.perf_counter() - start)
    print(rate)


def blocking(mode: str, run_dir: str, seconds: float, payload: bytes) -> None:
    with rdmad.connect(run_dir) as client, client.open(f"bench/{mode}") as endpoint:
        if mode == "ask":
            for _ in round_trips(seconds):
                endpoint.post("echo", payload)
                endpoint.recv()
        elif mode == "read":
            read_blocks(endpoint, seconds, len(payload))
        elif mode == "pour":
            for burst in bursts(seconds, payload):
                if burst is None:
                    endpoint.flush()
                for _ in burst or ():
                    endpoint.post("sink", payload)
        else:
            while True:
                data, peer = endpoint.recv()
                if mode == "echo":
                    endpoint.post(peer, data)


async def with_asyncio(mode: str, run_dir: str, seconds: float, payload: bytes) -> None:
    async with rdmad.aio.connect(run_dir) as client, client.open(f"bench/{mode}") as endpoint:
        if mode == "ask":
            for _ in round_trips(seconds):
                await endpoint.post("echo", payload)
                await endpoint.recv()
        elif mode == "pour":
            for burst in bursts(seconds, payload):
                if burst is None:
                    await endpoint.flush()
                for _ in burst or ():
                    await endpoint.post("sink", payload)
        else:
            while True:
                data, peer = await endpoint.recv()
                if mode == "echo":
                    await endpoint.post(peer, data)


def with_zmq(mode: str, address: str, seconds: float, payload: bytes) -> None:
    """Only sink and pour. An empty message, which is answered, stands for a flush."""
    import zmq
    with zmq.Context().socket(zmq.PAIR) as socket:
        if mode == "sink":
            socket.bind(f"tcp://{address}")
            while True:
                if not socket.recv():
                    socket.send(b"")
        socket.connect(f"tcp://{address}")
        for burst in bursts(seconds, payload):
            if burst is None:
                socket.send(b"")
                socket.recv()
            for _ in burst or ():
                socket.send(payload)


def with_tcp(mode: str, address: str, seconds: float, payload: bytes) -> None:
    """Only sink and pour. A dot, which is answered, stands for a flush."""
    host, port = address.split(":")
    if mode == "sink":
        with create_server((host, int(port))) as server:
            while True:
                with server.accept()[0] as stream:
                    while data := stream.recv(1 << 20):
                        if data.endswith(b"."):
                            stream.sendall(b".")
    with create_connection((host, int(port))) as stream:
        for burst in bursts(seconds, payload):
            if burst is None:
                stream.sendall(b".")
                stream.recv(1)
            for _ in burst or ():
                stream.sendall(payload)


def with_grpc(mode: str, socket: str, seconds: float, payload: bytes) -> None:
    """The least that a gRPC server can do: it sends the bytes back, with no Protobuf."""
    import grpc  # type: ignore
    if mode == "echo":
        methods = {"Echo": grpc.unary_unary_rpc_method_handler(lambda request, _: request)}
        server = grpc.server(ThreadPoolExecutor(1),
                             [grpc.method_handlers_generic_handler("Bench", methods)])
        server.add_insecure_port(f"unix:{socket}")
        server.start()
        server.wait_for_termination()
    with grpc.insecure_channel(f"unix:{socket}") as channel:
        method = channel.unary_unary("/Bench/Echo")
        for _ in round_trips(seconds):
            method(payload, wait_for_ready=True)


LIBRARIES: dict[str, Callable[[str, str, float, bytes], None]] = {
    "blocking": blocking, "asyncio": lambda *arguments: asyncio.run(with_asyncio(*arguments)),
    "zmq": with_zmq, "tcp": with_tcp, "grpc": with_grpc}


def main(library: str, mode: str, place: str, seconds: str = "1", size: str = "64") -> None:
    LIBRARIES[library](mode, place, float(seconds), b"x" * int(size))


if __name__ == "__main__":
    if len(sys.argv) < 4 or sys.argv[1] not in LIBRARIES:
        sys.exit(__doc__)
    main(*sys.argv[1:])
