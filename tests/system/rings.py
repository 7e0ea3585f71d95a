"""A second client of attach.sock and the rings, which shares no code with common/rings.

It fails if the layout changes, which is when the ring version must rise.
"""

import collections
import enum
import mmap
import os
import select
import socket
import struct

from api import Client, ref
from harness import TIMEOUT, wait_until

VERSION = 3
(HELLO, REGION, COMPLETION_QUEUE, QUEUE_PAIR, OPEN, JOIN, LEAVE, CLOSE, FIND_PEER, PEER_PROBLEM,
 REMOVE_PEER, ALLOCATE, FREE, AWAIT_PEER, OFFER_DIRECT, ACCEPT_DIRECT, END_DIRECT) = range(1, 18)
SEND, RECEIVE = 1, 2
SIGNALLED, HAS_IMMEDIATE = 1, 2
Cause = enum.IntEnum("Cause", "NONE DEVICE FLUSHED UNKNOWN_PEER UNREACHABLE TOO_LONG "
                     "UNKNOWN_REGION OUT_OF_BOUNDS BUFFER_TOO_SMALL", start=0)
Failure = enum.IntEnum("Failure", "NONE BAD_DOORBELL BAD_ENTRY BAD_COMPLETION_DOORBELL DEVICE "
                       "DELETED", start=0)

REQUEST = struct.Struct("=IIQQQ")
REPLY = struct.Struct("=i508sQIII4xQQ")
SEND_ENTRY = struct.Struct("=QQQQIIBB22x")
RECEIVE_ENTRY = struct.Struct("=QQQI4x")
COMPLETION = struct.Struct("=QQ16sIIIIIIHBBBBBx")
# Byte offsets in a queue pair's memory, then in a completion queue's.
SEND_DOORBELL, RECEIVE_DOORBELL, FAILURE, WORK_ENTRIES = 0, 128, 260, 384
COMPLETION_DOORBELL, ANSWERED, COMPLETION_ENTRIES = 0, 132, 256

Reply = collections.namedtuple(
    "Reply", "code text bytes queue depth receive_depth id handle descriptors body")
Completion = collections.namedtuple(
    "Completion", "user_data peer source_gid source_qpn length immediate detail queue retired "
    "source_lid service_level opcode status cause flags data")


def request(kind, handle=0, argument=0, version=VERSION):
    return REQUEST.pack(version, kind, handle, 0, argument)


class Attachment:
    """A connection to attach.sock. It owns the descriptors that replies bring."""

    def __init__(self, run_dir):
        self.socket = socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET)
        self.socket.settimeout(TIMEOUT)
        self.socket.connect(f"{run_dir}/attach.sock")
        self._descriptors = []

    def close(self):
        self.socket.close()
        while self._descriptors:
            os.close(self._descriptors.pop())

    def exchange(self, packet, descriptors=()):
        socket.send_fds(self.socket, [packet], descriptors)
        data, received, _, _ = socket.recv_fds(self.socket, 8192, 4)
        self._descriptors += received
        code, text, *numbers = REPLY.unpack_from(data)
        return Reply(code, text[:text.index(0)].decode(), *numbers, received, data[REPLY.size:])

    def ask(self, kind, handle=0):
        return self.exchange(request(kind, handle))

    def get(self, kind, handle=0):
        reply = self.ask(kind, handle)
        assert reply.code == 0, reply.text
        return reply


class RingSession:
    """A session from attach.sock, and a client of client.sock that carries its token."""

    def __init__(self, run_dir):
        self.attachment = Attachment(run_dir)
        self.client = Client(f"{run_dir}/client.sock", self.attachment.get(HELLO).text)

    def close(self):
        self.client.close()
        self.attachment.close()

    def open(self, group="", name="", depth=16, **fields):
        """Returns an endpoint with all its receives posted."""
        endpoint = RingEndpoint(self, self.client.open_endpoint(
            group, name, send_depth=depth, receive_depth=depth, join_later=True, **fields))
        for slot in range(depth):
            endpoint.post_receive(slot)
        endpoint.ring()
        if name:
            self.client.endpoints.JoinEndpoint(**ref(endpoint.info))
        return endpoint


def doorbell(queue, index, extra=0):
    return queue | extra << 24 | (index & 0xffffffff) << 32


def store(memory, offset, word):
    """One 64-bit store; struct.pack_into would clear the word first."""
    memoryview(memory)[offset:offset + 8].cast("Q")[0] = word


class RingEndpoint:
    """The region has one MTU for each receive slot, then one for each send slot.

    Python has no fences, so every doorbell is followed by a wake-up, whose system call is one.
    """

    def __init__(self, session, info):
        self.client = session.client
        self.info = info
        self.address = info.queue_pair.address
        self.mtu = self.address.mtu
        region = session.attachment.get(REGION, info.memory_region.handle)
        self.cq = session.attachment.get(COMPLETION_QUEUE, info.completion_queue.handle)
        self.qp = session.attachment.get(QUEUE_PAIR, info.queue_pair.handle)
        self.memory, self.cq_memory, self.qp_memory = (
            mmap.mmap(reply.descriptors[0], reply.bytes) for reply in (region, self.cq, self.qp))
        self.wake_socket = self.cq.descriptors[1]
        # Every ring starts eight laps before its index wraps.
        self.send_tail = -8 * self.qp.depth
        self.receive_tail = -8 * self.qp.receive_depth
        self.head = -8 * self.cq.depth
        self._unclaimed = {SEND: collections.deque(), RECEIVE: collections.deque()}

    def insert(self, gid, qpn, **fields):
        """Returns the peer id."""
        result, = self.client.resources.InsertAddresses(
            address_vector=ref(self.info.address_vector),
            items=[{"address": {"gid": gid, "qpn": qpn} | fields}]).results
        assert result.status.code == 0, result.status.message
        return result.entry.peer_id

    def entry(self, **key):
        return self.client.resources.LookupAddresses(
            address_vector=ref(self.info.address_vector), keys=[key]).results[0].entry

    def peer(self, name):
        return wait_until(lambda: self.entry(name=name).peer_id, f"{name} to be in the vector")

    def post_receive(self, slot, **changes):
        fields = {"user_data": slot, "region": self.info.memory_region.handle,
                  "offset": slot * self.mtu, "length": self.mtu} | changes
        at = (WORK_ENTRIES + self.qp.depth * SEND_ENTRY.size
              + self.receive_tail % self.qp.receive_depth * RECEIVE_ENTRY.size)
        RECEIVE_ENTRY.pack_into(self.qp_memory, at, *fields.values())
        self.receive_tail += 1

    def post_send(self, peer, data, **changes):
        slot = self.send_tail % self.qp.depth
        offset = (self.qp.receive_depth + slot) * self.mtu
        self.memory[offset:offset + len(data)] = data
        fields = {"user_data": 0, "region": self.info.memory_region.handle, "offset": offset,
                  "peer": peer, "length": len(data), "immediate": 0, "opcode": SEND,
                  "flags": SIGNALLED} | changes
        SEND_ENTRY.pack_into(self.qp_memory, WORK_ENTRIES + slot * SEND_ENTRY.size,
                             *fields.values())
        self.send_tail += 1

    def ring(self):
        store(self.qp_memory, RECEIVE_DOORBELL, doorbell(self.qp.queue, self.receive_tail))
        store(self.qp_memory, SEND_DOORBELL, doorbell(self.qp.queue, self.send_tail))
        self.wake_engine()

    def wake_engine(self):
        os.write(self.wake_socket, b"\0")

    def failure(self):
        return Failure(struct.unpack_from("=I", self.qp_memory, FAILURE)[0])

    def poll(self):
        """The next completion, or None. A successful receive comes with its data."""
        at = COMPLETION_ENTRIES + self.head % self.cq.depth * COMPLETION.size
        if self.cq_memory[at + COMPLETION.size - 1] != (self.head // self.cq.depth + 1) % 8:
            return None
        self.head += 1
        completion = Completion(*COMPLETION.unpack_from(self.cq_memory, at), data=None)
        if completion.opcode == SEND or completion.status != 0:
            return completion
        offset = completion.user_data * self.mtu
        return completion._replace(data=self.memory[offset:offset + completion.length])

    def arm(self):
        """Also reports the completions that have been read."""
        bit = self.cq_memory[ANSWERED] & 1 ^ 1
        store(self.cq_memory, COMPLETION_DOORBELL, doorbell(self.cq.queue, self.head, bit))
        self.wake_engine()

    def sleep(self):
        assert select.select([self.wake_socket], [], [], TIMEOUT)[0], "no wake-up came"
        assert os.read(self.wake_socket, 4096), "the daemon closed the wake-up socket"

    def next_completion(self):
        while True:
            self.arm()
            if completion := self.poll():
                return completion
            assert self.failure() == Failure.NONE, self.failure().name
            self.sleep()

    def completion(self, opcode):
        while not self._unclaimed[opcode]:
            completion = self.next_completion()
            self._unclaimed[completion.opcode].append(completion)
        return self._unclaimed[opcode].popleft()

    def try_send(self, peer, data, **changes):
        """Returns the completion."""
        self.post_send(peer, data, **changes)
        self.ring()
        return self.completion(SEND)

    def send(self, peer, data, **changes):
        completion = self.try_send(peer, data, **changes)
        assert completion.status == 0, completion

    def receive(self):
        """Returns the completion, and posts its buffer again."""
        completion = self.completion(RECEIVE)
        assert completion.status == 0, completion
        self.post_receive(completion.user_data)
        self.ring()
        return completion


def source_of(completion):
    """The sender's GID and QPN."""
    return socket.inet_ntop(socket.AF_INET6, completion.source_gid), completion.source_qpn


def exchange(first, second):
    """Checks that a datagram passes each way between two members of one group."""
    for sender, receiver in (first, second), (second, first):
        payload = os.urandom(24)
        sender.send(sender.peer(receiver.info.name), payload)
        received = receiver.receive()
        assert received.data == payload, received
        assert source_of(received) == (sender.address.gid, sender.address.qpn), received
