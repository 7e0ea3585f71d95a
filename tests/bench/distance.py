"""Two programs beside one TCP stream, over a long link between two network namespaces."""

import contextlib
import socket
import sys
from collections.abc import Iterator

import programs
import slow_link
import subjects
from programs import C, TCP
from report import BANDWIDTH, alternate, comparison, show_size
from subjects import KIB, MIB

SIZES = [KIB, 4 * KIB, 64 * KIB, 200_000, MIB, 16 * MIB]
SECONDS = 1.5
ADDRESSES = {"near": "192.0.2.1", "far": "192.0.2.2"}


@contextlib.contextmanager
def far_namespace() -> Iterator[list[object]]:
    """Gives the words that run a command there."""
    with (subjects.second_namespace() as (holder, inside),
          subjects.background([sys.executable, slow_link.__file__]) as link):
        subjects.wait_for(link, lambda: "far" in dict(socket.if_nameindex()).values())
        subjects.output(["ip", "link", "set", "far", "netns", holder])
        for name, address in ADDRESSES.items():
            prefix = inside if name == "far" else []
            subjects.output([*prefix, "ip", "address", "add", f"{address}/24", "dev", name])
            subjects.output([*prefix, "ip", "link", "set", name, "addrgenmode", "none",
                             "txqueuelen", 10_000, "up"])
        yield inside


def rows(rounds: int) -> list[str]:
    def compare(size: int) -> str:
        return comparison(f"{show_size(size)}: bandwidth", "TCP", BANDWIDTH, 0.8, alternate(
            rounds, lambda: size * programs.figure(C, "pour", near.folder, size, SECONDS),
            lambda: size * programs.figure(TCP, "pour", server, size, SECONDS)))

    server = f"{ADDRESSES['far']}:5000"
    devices = [f"soft:{address}" for address in ADDRESSES.values()]
    with (far_namespace() as inside, subjects.background([*inside, *TCP, "sink", server]),
          subjects.two_daemons(devices, second_prefix=inside) as (near, far),
          programs.receiver([*C, "sink", far.folder], far)):
        return [compare(size) for size in SIZES]
