"""Large messages between soft devices, which take TCP where they can."""

import contextlib
import json
import os
import random
import socket
import struct

import pytest

import roce
from harness import TIMEOUT, random_loopback, wait_until
from station import Station, transfer

pytest_plugins = ["api_fixtures"]
pytestmark = pytest.mark.host_only

FILTER_TCP = """table inet filter {{
  chain input {{
    type filter hook input priority 0
    tcp dport {} {}
  }}
}}
"""


@pytest.fixture
def file(tmp_path):
    (tmp_path / "input").write_bytes(random.Random(1).randbytes(8 << 20))
    return tmp_path / "input"


def await_tcp(sender, receiver, file):
    """The first large message asks for the link, and takes UDP meanwhile."""
    def took_tcp():
        before = receiver.counters()["rc_bytes_received"]
        transfer(Station(sender), Station(receiver), file)
        return receiver.counters()["rc_bytes_received"] - before == file.stat().st_size

    wait_until(took_tcp, "a whole file over TCP")


def test_large_messages_take_tcp_in_both_directions(alpha, beta, file):
    assert alpha.port()["link"] == "ud+rc"
    await_tcp(alpha, beta, file)
    await_tcp(beta, alpha, file)


def test_a_daemon_with_ud_alone_does_not_listen_and_gets_udp(start_daemon, file):
    address = random_loopback()
    plain = start_daemon(device=f"soft:{address}", flags=["--link", "ud"])
    both = start_daemon(directory=plain)
    with pytest.raises(ConnectionRefusedError):
        socket.create_connection((address, roce.PORT))
    transfer(Station(both), Station(plain), file)
    transfer(Station(plain), Station(both), file)
    assert [both.counters()[name] for name in ("rc_links_opened", "tcp_unreachable")] == [0, 0]


@pytest.mark.parametrize("verdict", ["drop", "reject with tcp reset"])
def test_where_tcp_is_filtered_messages_take_udp_and_doctor_says_so(namespace, start_daemon, file,
                                                                    verdict):
    namespace.nft("-f", "-", rules=FILTER_TCP.format(roce.PORT, verdict))
    sender = start_daemon(prefix=namespace.prefix)
    daemons = sender, start_daemon(prefix=namespace.prefix, directory=sender)
    transfer(*map(Station, daemons), file)
    dialler = wait_until(
        lambda: next((each for each in daemons if each.counters()["tcp_unreachable"]), None),
        "an attempt to fail")
    transfer(*map(Station, daemons), file)
    assert "TCP port" in json.dumps(json.loads(dialler.run("--json", "doctor").stdout))
    assert [each.counters()["rc_bytes_received"] for each in daemons] == [0, 0]


def test_stray_connections_are_closed_and_counted(start_daemon, file):
    address = random_loopback()
    daemon = start_daemon(device=f"soft:{address}")

    def descriptors():
        return len(os.listdir(f"/proc/{daemon.process.popen.pid}/fd"))

    before = most = descriptors()
    unexpected_hello = struct.pack("<IIQ", 2, 3, 4)
    greetings = [b"", b"GET / HTTP/1.1\r\nHost: x\r\n\r\n", b"\x01", unexpected_hello] * 50
    with contextlib.ExitStack() as stack:
        strays = []
        for greeting in greetings:
            strays.append(stack.enter_context(
                socket.create_connection((address, roce.PORT), TIMEOUT)))
            strays[-1].sendall(greeting)
            most = max(most, descriptors())
        for stray in strays:
            with contextlib.suppress(ConnectionResetError):
                assert stray.recv(1) == b""
    assert most - before <= 40
    wait_until(lambda: daemon.counters()["drop_stray_connection"] == len(greetings), "the count")
    await_tcp(start_daemon(directory=daemon), daemon, file)
