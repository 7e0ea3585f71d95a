"""Hosts on one bridge, each in a network namespace of its own."""

import contextlib
import subprocess

from harness import TIMEOUT
from namespace import Namespace

SUBNET = "198.51.100"


class Host(Namespace):
    """Its eth0 is on the switch, at `address`."""

    def __init__(self, switch, number):
        super().__init__(sibling=switch)
        self.address = f"{SUBNET}.{number}"
        switch.ip(f"link add name port{number} type veth peer name eth0 netns {self.pid}",
                  f"link set port{number} master br0 up")
        self.ip(f"address add {self.address}/24 dev eth0", "link set eth0 up")


class Network:
    """The hosts' addresses end in 1, 2 and so on."""

    def __init__(self, hosts):
        with contextlib.ExitStack() as stack:
            switch = stack.enter_context(contextlib.closing(Namespace()))
            self.switch = switch
            switch.ip("link add name br0 type bridge", "link set br0 up")
            self.hosts = [stack.enter_context(contextlib.closing(Host(switch, number + 1)))
                          for number in range(hosts)]
            self.close = stack.pop_all().close


@contextlib.contextmanager
def _refusing_tcp(host, sender, verdict):
    def nft(rules):
        subprocess.run([*host.prefix, "nft", rules], check=True, timeout=TIMEOUT)

    table = f"ip from_{sender.pid}"
    nft(f"add table {table}; add chain {table} input {{ type filter hook input priority 0; }}; "
        f"add rule {table} input ip saddr {sender.address} meta l4proto tcp {verdict}")
    try:
        yield
    finally:
        nft(f"delete table {table}")


@contextlib.contextmanager
def partition(first, second):
    """TCP between the two vanishes without a word. RDMA traffic, which is UDP, still passes."""
    with _refusing_tcp(first, second, "drop"), _refusing_tcp(second, first, "drop"):
        yield


def resetting(client, server):
    """The client's connections end with the next packet that it sends, and new ones are refused."""
    return _refusing_tcp(server, client, "reject with tcp reset")
