"""The soft device's packets, as a plain UDP socket sends and sees them."""

import contextlib
import socket
import struct

import pytest

import roce
from api import Entry
from harness import Daemon, random_loopback, wait_until
from namespace import Namespace
from rings import HAS_IMMEDIATE, SIGNALLED, exchange, source_of

pytest_plugins = ["api_fixtures"]
pytestmark = pytest.mark.host_only


@pytest.fixture(scope="module", params=["ipv4", "ipv6"])
def link(request):
    """A daemon, and a port that faces it. Loopback has only one IPv6 address, unless it is ours."""
    with contextlib.ExitStack() as stack:
        def keep(thing):
            return stack.enter_context(contextlib.closing(thing))
        if request.param == "ipv4":
            ours, theirs, prefix = random_loopback(), random_loopback(), ()
            udp = socket.socket(socket.AF_INET, socket.SOCK_DGRAM)
        else:
            namespace = keep(Namespace())
            ours, theirs, prefix = "2001:db8::1", "2001:db8::2", namespace.prefix
            namespace.ip(*(f"address add {one}/64 dev lo nodad" for one in (ours, theirs)))
            udp = namespace.socket(socket.AF_INET6, socket.SOCK_DGRAM)
        port = keep(roce.Port(udp, ours, theirs))
        yield keep(Daemon(device=f"soft:{theirs}", prefix=prefix)), port


@pytest.fixture
def port(link):
    return link[1]


@pytest.fixture
def session(link, new_session):
    return new_session(link[0])


def drops_since(before, client):
    return {name: value - before[name] for name, value in client.counters().items()
            if name.startswith("drop_") and value != before[name]}


def test_the_reference_icrc_agrees_with_a_known_packet():
    packet = roce.body(0x12, b"hi", source_qpn=0x11, psn=1)
    assert packet.hex() == "6420ffff0000001200000001111111110000001168690000"
    assert roce.icrc("192.0.2.1", "192.0.2.2", 0xc000, packet).hex() == "4b09b558"


def test_good_packets_are_delivered(port, session):
    endpoint = session.open()
    for size in 0, 1, 2, 3, 4, endpoint.mtu:
        for immediate in None, 0xdeadbeef:
            payload = bytes(i % 251 for i in range(1, size + 1))
            port.send(port.seal(roce.body(endpoint.address.qpn, payload, immediate=immediate)))
            received = endpoint.receive()
            assert received.data == payload
            assert (received.flags, received.immediate) == (
                (HAS_IMMEDIATE, immediate) if immediate else (0, 0))


def test_an_unknown_sender_comes_with_its_address_and_a_known_one_with_its_id(port, session):
    endpoint = session.open()
    packet = port.seal(roce.body(endpoint.address.qpn, b"hello", source_qpn=0xabcdef))
    port.send(packet)
    received = endpoint.receive()
    gid, qpn = source_of(received)
    assert (received.peer, gid.removeprefix("::ffff:"), qpn) == (0, port.local, 0xabcdef)
    peer = endpoint.insert(gid, qpn)
    port.send(packet)
    assert endpoint.receive().peer == peer


def changed(packet, at, bits):
    packet = bytearray(packet)
    packet[at] ^= bits
    return bytes(packet)


def test_fields_that_a_receiver_must_ignore(port, session):
    endpoint = session.open()
    plain = roce.body(endpoint.address.qpn, b"data")
    for packet in (changed(port.seal(plain), 4, 0xc0),  # Congestion marks, set after the ICRC.
                   port.seal(changed(plain, 1, 0xc0)),  # Solicited, and migration.
                   port.seal(changed(plain, 2, 0x80)),  # A limited member of the partition.
                   port.seal(changed(plain, 10, 0xff))):  # The PSN.
        port.send(packet)
        assert endpoint.receive().data == b"data"


FAULTS = {
    "icrc": ("icrc", lambda seal, qpn: changed(seal(roce.body(qpn, b"data")), -1, 1)),
    "payload": ("icrc", lambda seal, qpn: changed(seal(roce.body(qpn, b"data")), 20, 1)),
    "qkey": ("qkey", lambda seal, qpn: seal(roce.body(qpn, b"data", qkey=0x11111112))),
    "pkey": ("pkey", lambda seal, qpn: seal(roce.body(qpn, b"data", pkey=0x8001))),
    "qpn": ("qpn", lambda seal, qpn: seal(roce.body(qpn ^ 0x800000, b"data"))),
    "opcode": ("opcode", lambda seal, qpn: seal(changed(roce.body(qpn, b"data"), 0, 0x60))),
    "empty": ("length", lambda seal, qpn: b""),
    "half a BTH": ("length", lambda seal, qpn: roce.body(qpn, b"")[:8]),
    "no DETH": ("length", lambda seal, qpn: seal(roce.body(qpn, b"")[:12])),
    "no immediate": ("length", lambda seal, qpn: seal(roce.body(qpn, b"", immediate=1)[:20])),
    "pad of nothing": ("length", lambda seal, qpn: seal(changed(roce.body(qpn, b""), 1, 0x30))),
    "unpadded": ("length", lambda seal, qpn: seal(roce.body(qpn, b"data") + b"!")),
    "above the MTU": ("length", lambda seal, qpn: seal(roce.body(qpn, bytes(4097)))),
    "huge": ("length", lambda seal, qpn: seal(roce.body(qpn, bytes(60_000)))),
}


@pytest.mark.parametrize("fault", FAULTS)
def test_a_bad_packet_is_dropped_and_counted_under_its_reason(port, session, fault):
    reason, make = FAULTS[fault]
    endpoint, before = session.open(), session.client.counters()
    port.send(make(port.seal, endpoint.address.qpn))
    port.send(port.seal(roce.body(endpoint.address.qpn, b"good")))
    assert endpoint.receive().data == b"good"
    assert drops_since(before, session.client) == {f"drop_bad_{reason}": 1}


def test_a_packet_that_finds_no_receive_is_counted(port, session):
    endpoint, before = session.open(depth=1), session.client.counters()
    for payload in b"first", b"second":
        port.send(port.seal(roce.body(endpoint.address.qpn, payload)))
    assert wait_until(lambda: drops_since(before, session.client), "the drop") == {
        "drop_no_receive_buffer": 1}
    assert endpoint.receive().data == b"first"


def check_packet(port, arrival, endpoint, payload, ip_ids=(0,), **fields):
    packet, crc = arrival.packet[:-4], arrival.packet[-4:]
    psn, = struct.unpack_from("!I", packet, 8)
    assert packet == roce.body(0x123, payload, source_qpn=endpoint.address.qpn, psn=psn & 0xffffff,
                               **fields)
    assert crc in [roce.icrc(port.remote, port.local, arrival.source_port, packet, ip_id)
                   for ip_id in ip_ids]


def test_sent_packets_have_the_right_headers_and_icrc(port, session):
    endpoint = session.open()
    peer = endpoint.insert(port.local, 0x123, qkey=0x2222)
    for size in 0, 1, 2, 3, 4, endpoint.mtu:
        endpoint.send(peer, b"p" * size)
        check_packet(port, port.receive(), endpoint, b"p" * size, qkey=0x2222)
    endpoint.send(peer, b"p", immediate=0x01020304, flags=SIGNALLED | HAS_IMMEDIATE)
    check_packet(port, port.receive(), endpoint, b"p", qkey=0x2222, immediate=0x01020304)


def test_a_burst_is_cut_into_packets_that_each_have_their_icrc(port, session):
    endpoint = session.open()
    peer = endpoint.insert(port.local, 0x123)
    payloads = [bytes([i]) * 64 for i in range(15)] + [b"short"]
    for payload in payloads:
        endpoint.post_send(peer, payload)
    endpoint.ring()
    for number, payload in enumerate(payloads):
        # IPv4 IDs count from 0 in each piece that the daemon hands to the kernel.
        check_packet(port, port.receive(), endpoint, payload, ip_ids=range(number + 1))


@pytest.mark.parametrize("options, traffic_class, hop_limit", [
    ({}, 0x02, 64), ({"traffic_class": 0x69, "hop_limit": 7}, 0x6a, 7),
    ({"traffic_class": 0xff, "hop_limit": 255}, 0xfe, 255)])
def test_packets_are_marked_as_the_route_says(port, session, options, traffic_class, hop_limit):
    endpoint = session.open(options=options)
    peer = endpoint.insert(port.local, 0x123)
    endpoint.send(peer, b"marked")
    arrival, entry = port.receive(), endpoint.entry(peer_id=peer)
    assert (arrival.traffic_class, arrival.hop_limit) == (traffic_class, hop_limit)
    assert entry.state == Entry.STATE_READY
    assert (entry.route.traffic_class, entry.route.hop_limit) == (traffic_class, hop_limit)
    check_packet(port, arrival, endpoint, b"marked")


# The ports are above the kernel's ephemeral range, so nothing else holds them.
@pytest.mark.parametrize("flow_label, source_port", [(0x03456, 0xf456), (0xfffff, 0xffc0)])
def test_the_source_port_follows_the_flow_label(port, session, flow_label, source_port):
    endpoint = session.open(options={"flow_label": flow_label})
    peer = endpoint.insert(port.local, 0x123)
    endpoint.send(peer, b"labelled")
    assert port.receive().source_port == source_port
    assert endpoint.entry(peer_id=peer).route.udp_source_port == source_port


@pytest.mark.parametrize("prefix", ["2001:db8::", "fe80::"])
def test_two_daemons_exchange_datagrams_over_ipv6(closing, start_daemon, new_session, prefix):
    left = closing(Namespace())
    right = closing(Namespace(left))
    left.ip(f"link add wire type veth peer name wire netns {right.pid}")
    daemons = []
    for number, namespace in enumerate((left, right), start=1):
        namespace.ip("link set wire addrgenmode none", "link set wire up",
                     f"address add {prefix}{number}/64 dev wire nodad")
    for namespace in left, right:
        daemons.append(start_daemon(device="soft:wire", prefix=namespace.prefix,
                                    directory=daemons[0] if daemons else None))
    first, second = (new_session(daemon).open("g", daemon.node) for daemon in daemons)
    assert (first.address.gid, second.address.gid, first.mtu) == (prefix + "1", prefix + "2", 1024)
    exchange(first, second)
    first.send(first.peer(second.info.name), b"f" * first.mtu)
    assert second.receive().data == b"f" * first.mtu
