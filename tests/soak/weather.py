"""Network faults, each a context that ends well within a message's time-out."""

import contextlib
import functools
import subprocess
import sys


def shell(command):
    subprocess.run(command.split(), check=True)


@contextlib.contextmanager
def between(start, end):
    shell(start)
    yield
    shell(end)


def fault(start, end):
    return functools.partial(between, start, end)


def loss(percent):
    return fault("nft add table inet loss ; add chain inet loss input "
                 "{ type filter hook input priority 0 ; } ; add rule inet loss input "
                 f"udp dport 4791 numgen random mod 1000 <= {percent * 10 - 1} drop",
                 "nft delete table inet loss")


class SoftWeather:
    faults = [loss(1), loss(20), loss(100), fault("ip link set lo down", "ip link set lo up"),
              fault("ip link set lo mtu 1500", "ip link set lo mtu 65536")]

    def __init__(self):
        if subprocess.check_output(["ip", "link", "show", "up"]):
            sys.exit("this network is in use; run ./dev soak, which makes one of its own")
        shell("ip link set lo up")

    @staticmethod
    def device(number):
        return f"soft:127.0.0.{number}"


class GuestWeather:
    faults = [fault("ip link set net0 down", "ip link set net0 up"),
              fault("ip link set net0 mtu 1500", "ip link set net0 mtu 4200"),
              fault("ip address delete 192.0.2.1/24 dev net0",
                    "ip address add 192.0.2.1/24 dev net0"),
              fault("rdma link delete rxe0", "rdma link add rxe0 type rxe netdev net0")]

    @staticmethod
    def device(number):
        return "rxe0"
