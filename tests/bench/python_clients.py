"""Python clients for the benchmark of the SDKs, with the modes of message_clients.

  python_clients.py echo RUN_DIR          answers as bench/echo, for ever
  python_clients.py ask RUN_DIR SECONDS   prints the median round trip to it, in microseconds
  python_clients.py serve SOCKET          answers unary gRPC calls, for ever
  python_clients.py call SOCKET SECONDS   prints the median time of one, in microseconds
  python_clients.py sink RUN_DIR          receives as bench/sink, for ever
  python_clients.py await RUN_DIR         the same with asyncio
  python_clients.py pour RUN_DIR SECONDS  posts 1 MiB messages to it, and prints bytes a second
"""

import asyncio
import statistics
import sys
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

import grpc  # type: ignore
import rdmad
import rdmad.aio

SMALL = b"x" * 64
LARGE = b"x" * (1 << 20)


def print_median(seconds: str, round_trip: Callable[[], object]) -> None:
    round_trip()
    times = []
    start = time.perf_counter()
    end = start + float(seconds)
    while start < end:
        round_trip()
        now = time.perf_counter()
        times.append(now - start)
        start = now
    print(1e6 * statistics.median(times))


def echo(run_dir: str) -> None:
    with rdmad.connect(run_dir) as client, client.open("bench/echo") as endpoint:
        while True:
            message = endpoint.recv()
            endpoint.post(message.peer, message.data)


def ask(run_dir: str, seconds: str) -> None:
    with rdmad.connect(run_dir) as client, client.open("bench") as endpoint:
        def round_trip() -> None:
            endpoint.post("echo", SMALL)
            endpoint.recv()
        print_median(seconds, round_trip)


def serve(socket: str) -> None:
    """The least that a gRPC server can do: it sends the bytes back, with no Protobuf."""
    methods = {"Echo": grpc.unary_unary_rpc_method_handler(lambda request, _: request)}
    server = grpc.server(ThreadPoolExecutor(1),
                         [grpc.method_handlers_generic_handler("Bench", methods)])
    server.add_insecure_port(f"unix:{socket}")
    server.start()
    server.wait_for_termination()


def call(socket: str, seconds: str) -> None:
    with grpc.insecure_channel(f"unix:{socket}") as channel:
        method = channel.unary_unary("/Bench/Echo")
        print_median(seconds, lambda: method(SMALL, wait_for_ready=True))


def sink(run_dir: str) -> None:
    buffer = bytearray(len(LARGE))
    with rdmad.connect(run_dir) as client, client.open("bench/sink") as endpoint:
        while True:
            endpoint.recv_into(buffer)


async def sink_with_asyncio(run_dir: str) -> None:
    async with rdmad.aio.connect(run_dir) as client, client.open("bench/sink") as endpoint:
        while True:
            await endpoint.recv()


def pour(run_dir: str, seconds: str) -> None:
    with rdmad.connect(run_dir) as client, client.open("bench") as endpoint:
        endpoint.send("sink", LARGE)
        count = 0
        start = time.perf_counter()
        end = start + float(seconds)
        while time.perf_counter() < end:
            endpoint.post("sink", LARGE)
            count += 1
        endpoint.flush()
        print(count * len(LARGE) / (time.perf_counter() - start))


MODES: dict[str, Callable[..., None]] = {
    "echo": echo, "ask": ask, "serve": serve, "call": call, "sink": sink, "pour": pour,
    "await": lambda run_dir: asyncio.run(sink_with_asyncio(run_dir))}

if __name__ == "__main__":
    if len(sys.argv) < 3 or sys.argv[1] not in MODES:
        sys.exit(__doc__)
    MODES[sys.argv[1]](*sys.argv[2:])
