"""What somebody with a UDP socket, and no daemon, can do to a stream."""

import socket

import pytest

import roce
from api import MESSAGES
from exchange import Call, pass_message
from harness import random_loopback, wait_until

pytest_plugins = ["api_fixtures"]
pytestmark = pytest.mark.host_only
ICRC_BYTES = 4


def test_an_open_can_be_neither_forged_nor_replayed(start_daemon, closing):
    near, far, ours = random_loopback(), random_loopback(), random_loopback()
    sending = start_daemon(device=f"soft:{near}", flags=["--link", "ud"])
    receiving = start_daemon(device=f"soft:{far}", directory=sending)
    ann, bob = closing(Call(sending)).open("g", "ann"), closing(Call(receiving)).open("g")
    port = closing(roce.Port(socket.socket(socket.AF_INET, socket.SOCK_DGRAM), ours, near))

    # A real Open, which a sender that is given our address for bob sends to us.
    detour = MESSAGES["directory"].Member(address=bob.address).address
    detour.gid = f"::ffff:{ours}"
    closing(Call(sending)).open("h", "cyd").send(detour, b"")
    real = port.receive().packet[:-ICRC_BYTES]
    assert b"cyd" in real
    port.remote = far

    def dropped_as(counter, packet):
        before = receiving.counters()[counter]
        port.send(port.seal(packet))
        wait_until(lambda: receiving.counters()[counter] > before, counter)

    assert pass_message(ann, bob, bob.address, b"before").name == "ann"
    dropped_as("drop_unproven", real.replace(b"cyd", b"ann"))
    port.send(port.seal(real))  # Its first arrival.
    dropped_as("drop_duplicate", real)
    assert pass_message(ann, bob, bob.address, b"after").name == "ann"


def test_a_wrong_address_that_one_endpoint_was_given_misleads_no_other(start_daemon, closing):
    sending = start_daemon()
    bob = closing(Call(start_daemon(directory=sending))).open("g")
    wrong = MESSAGES["directory"].Member(address=bob.address).address
    wrong.gid = f"::ffff:{random_loopback()}"
    closing(Call(sending)).open("g", "cyd").send(wrong, b"same")
    wait_until(lambda: sending.counters()["packets_sent"], "the Open")
    ann = closing(Call(sending)).open("g", "ann")
    bob.request(credit=2)
    ann.send(bob.address, b"same")
    assert {bob.receive().peer.name for _ in range(2)} == {"ann", "cyd"}


def test_a_daemon_of_another_directory_is_not_believed(start_daemon, closing):
    daemon, outsider = start_daemon(), start_daemon(flags=["--link", "ud"])
    bob = closing(Call(daemon)).open("g", "bob", credit=1)
    closing(Call(outsider)).open("g", "ann").send(bob.address, b"forged")
    wait_until(lambda: daemon.counters()["drop_unproven"], "the refusal")
    pass_message(closing(Call(daemon)).open("g", "ann"), bob, "bob", b"real")


def test_daemons_still_agree_when_the_one_that_made_the_secret_restarts(start_daemon, closing):
    holder = start_daemon(flags=["--lease", 2])
    other = start_daemon(directory=holder, flags=["--lease", 2])
    holder.kill()
    holder.start()
    holder.ok("group", "wait", "nodes", "--members", 2, "--timeout", 25)
    ann, bob = closing(Call(holder)).open(), closing(Call(other)).open()
    pass_message(ann, bob, bob.address, b"there")
    pass_message(bob, ann, ann.address, b"back")
