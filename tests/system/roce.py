"""RoCEv2 UD packets, written from the format alone, with zlib's CRC."""

import collections
import ipaddress
import socket
import struct
import zlib

from api import DEFAULT_QKEY
from harness import TIMEOUT

PORT = 4791
SEND_ONLY, SEND_ONLY_WITH_IMMEDIATE = 0x64, 0x65
IP_RECVTTL, IP_MTU_DISCOVER, IP_PMTUDISC_DO = 12, 10, 2

Arrival = collections.namedtuple("Arrival", "packet source_port traffic_class hop_limit")


def icrc(source, destination, source_port, body, ip_id=0):
    """`body` runs from the BTH to the pad. Fields that can change on the way count as all ones."""
    length = 8 + len(body) + 4
    addresses = ipaddress.ip_address(source).packed + ipaddress.ip_address(destination).packed
    if len(addresses) == 8:
        ip = struct.pack("!BBHHHBBH", 0x45, 0xff, 20 + length, ip_id, 0x4000, 0xff, 17, 0xffff)
    else:
        ip = struct.pack("!IHBB", 0x6fffffff, length, 17, 0xff)
    udp = struct.pack("!HHHH", source_port, PORT, length, 0xffff)
    return struct.pack("<I", zlib.crc32(b"\xff" * 8 + ip + addresses + udp
                                        + body[:4] + b"\xff" + body[5:]))


def body(qpn, payload, *, source_qpn=0x123, qkey=DEFAULT_QKEY, pkey=0xffff, psn=0, immediate=None):
    """A packet without its ICRC."""
    pad = -len(payload) % 4
    opcode = SEND_ONLY if immediate is None else SEND_ONLY_WITH_IMMEDIATE
    headers = struct.pack("!BBHIIII", opcode, pad << 4, pkey, qpn, psn, qkey, source_qpn)
    if immediate is not None:
        headers += struct.pack("!I", immediate)
    return headers + payload + bytes(pad)


class Port:
    """A UDP socket that stands in for an adapter, and talks to the one at `remote`."""

    def __init__(self, udp, local, remote):
        self.socket, self.local, self.remote = udp, local, remote
        if udp.family == socket.AF_INET:
            udp.setsockopt(socket.SOL_IP, socket.IP_RECVTOS, 1)
            udp.setsockopt(socket.SOL_IP, IP_RECVTTL, 1)
            udp.setsockopt(socket.SOL_IP, IP_MTU_DISCOVER, IP_PMTUDISC_DO)  # DF, and an ID of 0.
        else:
            udp.setsockopt(socket.IPPROTO_IPV6, socket.IPV6_RECVTCLASS, 1)
            udp.setsockopt(socket.IPPROTO_IPV6, socket.IPV6_RECVHOPLIMIT, 1)
        udp.settimeout(TIMEOUT)
        udp.bind((local, PORT))

    def close(self):
        self.socket.close()

    def seal(self, packet):
        return packet + icrc(self.local, self.remote, PORT, packet)

    def send(self, packet):
        self.socket.sendto(packet, (self.remote, PORT))

    def receive(self):
        packet, control, _, (source, port, *_) = self.socket.recvmsg(65536, 256)
        assert source == self.remote, source
        marks = {kind: struct.unpack("B" if len(value) == 1 else "i", value)[0]
                 for _, kind, value in control}
        kinds = ((socket.IP_TOS, socket.IP_TTL) if self.socket.family == socket.AF_INET
                 else (socket.IPV6_TCLASS, socket.IPV6_HOPLIMIT))
        return Arrival(packet, port, *(marks[kind] for kind in kinds))
