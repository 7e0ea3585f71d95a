"""Messages between soft devices, on a network that loses packets or adds bad ones."""

import random
import re
import socket

import pytest

import roce
from exchange import Call, pass_message
from harness import random_loopback, wait_until
from station import MOVES, Station, numbered_lines, one_sided, transfer

pytest_plugins = ["api_fixtures"]
pytestmark = pytest.mark.host_only

TRANSPORT_QKEY = 0x52444d41


@pytest.fixture
def lossy(namespace, start_daemon):
    namespace.lose_5_percent()
    sender = start_daemon(prefix=namespace.prefix, flags=["--link", "ud"])
    yield Station(sender), Station(start_daemon(prefix=namespace.prefix, directory=sender))
    # At least 2,000 packets carry the data, and 100 of them should be lost.
    assert int(re.search(r"packets (\d+)", namespace.nft("list", "ruleset"))[1]) > 30
    assert sender.counters()["packets_lost"] > 30


@pytest.mark.parametrize("make, flags", [(lambda: random.Random(1).randbytes(8 << 20), []),
                                         (lambda: numbered_lines(200_000), ["--lines"])],
                         ids=["file", "lines"])
def test_data_arrives_intact_through_loss(lossy, tmp_path, make, flags):
    file = tmp_path / "input"
    file.write_bytes(make())
    transfer(*lossy, file, *flags)


def test_reads_writes_and_a_revoke_survive_loss(lossy):
    with one_sided(*lossy):
        lossy[0].await_orders(*MOVES, "revoke", *MOVES)


def test_bad_packets_are_counted_and_harm_nothing(start_daemon, closing):
    ours, theirs = random_loopback(), random_loopback()
    daemon = start_daemon(device=f"soft:{theirs}")
    ann = closing(Call(start_daemon(directory=daemon))).open()
    bob = closing(Call(daemon)).open()
    pass_message(ann, bob, bob.address, b"before")

    header = b"\x04" + bytes(11)
    bad = {
        # Short headers, frames of no known type, and a frame of each type that is cut short.
        "drop_malformed": [b"", header[:1], header[:11], header + b"\x00", header + b"\xff" * 999,
                           *(header + bytes([kind, 1, 2, 3]) for kind in (*range(1, 9), 10, 11))],
        "drop_wire_version": [bytes([version]) + header[1:] + rest
                              for version in (0, 3, 5, 255) for rest in (b"", b"\x02" + b"x" * 99)],
    }
    port = closing(roce.Port(socket.socket(socket.AF_INET, socket.SOCK_DGRAM), ours, theirs))
    expected = dict.fromkeys(bad, 0)
    for reason, payloads in bad.items():
        for payload in payloads:
            port.send(port.seal(roce.body(bob.address.qpn, payload, qkey=TRANSPORT_QKEY)))
        expected[reason] = len(payloads)
        wait_until(lambda: daemon.counters()[reason] >= len(payloads), reason)
        assert {name: daemon.counters()[name] for name in bad} == expected

    pass_message(ann, bob, bob.address, b"after")
    pass_message(bob, ann, ann.address, bytes(100_000))
