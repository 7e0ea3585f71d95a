"""The requests of attach.sock from a client that does not behave."""

import contextlib
import random
import struct

import pytest

import rings
from api import Code
from harness import unique
from rings import FIND_PEER, HELLO, OPEN, REGION, VERSION, Attachment, exchange, request
from test_rings import check_refusal, leaving_nothing

pytest_plugins = ["api_fixtures"]
pytestmark = pytest.mark.host_only


def text(value, capacity, size=None):
    return struct.pack(f"=Q{capacity}s", len(value) if size is None else size, value)


def open_request(group=b"", name=b"", name_size=None, qkey=-1):
    return (request(OPEN) + text(group, 128) + text(name, 128, name_size) + text(b"", 256)
            + text(b"", 1024) + struct.pack("=QqqIIIIqqi20x", 0, qkey, -1, 4, 4, 0, 0, -1, -1, -1))


def find_request(vector, name, size=None, kind=FIND_PEER):
    return request(kind, vector) + bytes(48) + text(name, 128, size)


@pytest.mark.parametrize("packet, code, phrase", [
    (request(HELLO, version=VERSION + 1), Code.FAILED_PRECONDITION, f"version {VERSION + 1}"),
    (struct.pack("=IIQ", 1, HELLO, 0), Code.FAILED_PRECONDITION, f"daemon version {VERSION}"),
    (b"\1", Code.INVALID_ARGUMENT, "32 bytes"),
    (request(HELLO)[:-1], Code.INVALID_ARGUMENT, "32 bytes"),
    (request(HELLO) + bytes(60_000), Code.INVALID_ARGUMENT, "32 bytes"),
    (request(0), Code.INVALID_ARGUMENT, "unknown"),
    (request(19), Code.INVALID_ARGUMENT, "unknown"),
    (open_request()[:-1], Code.INVALID_ARGUMENT, "bytes"),
    (open_request(name_size=129), Code.INVALID_ARGUMENT, "out of range"),
    (open_request(qkey=1 << 32), Code.INVALID_ARGUMENT, "out of range"),
    (find_request(1, b"a", 1 << 63), Code.INVALID_ARGUMENT, "out of range"),
], ids=["newer", "older", "one byte", "short", "long", "kind 0", "kind 19", "short open",
        "long name", "wide qkey", "long peer"])
def test_a_malformed_request_ends_its_session_alone(alpha, operator, new_session, packet, code,
                                                    phrase):
    operator.quiet_objects()
    group = unique("group")
    others = new_session().open(group, "one"), new_session().open(group, "two")
    exchange(*others)
    with leaving_nothing(alpha, operator), contextlib.closing(Attachment(alpha.run_dir)) as own:
        own.get(HELLO)
        assert own.exchange(open_request()).code == 0
        check_refusal(own.exchange(packet), code, phrase)
        assert own.socket.recv(1) == b""
    exchange(*others)


def test_a_hello_comes_first(alpha, closing):
    check_refusal(closing(Attachment(alpha.run_dir)).ask(REGION, 1), Code.FAILED_PRECONDITION,
                  "hello first")


def test_a_session_cannot_reach_the_endpoint_of_another(alpha, closing):
    owner, other = closing(Attachment(alpha.run_dir)), closing(Attachment(alpha.run_dir))
    for attachment in owner, other:
        attachment.get(HELLO)
    opened = owner.exchange(open_request(unique("group").encode(), b"a"))
    domain, region, vector = struct.unpack_from("=QQQ", opened.body)
    for packet in (request(rings.JOIN, opened.handle), request(rings.LEAVE, opened.handle),
                   request(rings.CLOSE, opened.handle), request(rings.ALLOCATE, domain, 4096),
                   request(rings.FREE, region), request(rings.REMOVE_PEER, vector, 1),
                   request(rings.PEER_PROBLEM, vector, 1), find_request(vector, b"a"),
                   find_request(vector, b"a", kind=rings.AWAIT_PEER)):
        assert other.exchange(packet).code in (Code.NOT_FOUND.value[0],
                                               Code.PERMISSION_DENIED.value[0])
    assert owner.exchange(find_request(vector, b"a", kind=rings.AWAIT_PEER)).code == 0


def test_random_requests_leave_nothing_behind(alpha, operator):
    """Half of the sessions end with their last requests unanswered."""
    operator.quiet_objects()
    chance, group = random.Random(1), unique("group").encode()

    def any_request(handles):
        kind, handle = chance.randint(REGION, rings.END_DIRECT), chance.choice(handles)
        name = chance.choice([b"", b"a", b"/"])
        if kind == OPEN:
            return open_request(chance.choice([b"", group, b"\n"]), name)
        if kind in (FIND_PEER, rings.AWAIT_PEER):
            return request(kind, handle) + chance.randbytes(48) + text(name, 128)
        return request(kind, handle, chance.choice([0, 1, 4096, (1 << 64) - 1]))

    answered = set()
    with leaving_nothing(alpha, operator):
        for session in range(40):
            with contextlib.closing(Attachment(alpha.run_dir)) as own:
                own.get(HELLO)
                opened = own.exchange(open_request(group))
                domain, region, vector = struct.unpack_from("=QQQ", opened.body)
                spare = own.exchange(request(rings.ALLOCATE, domain, 4096)).handle
                handles = [0, opened.handle, domain, region, vector, spare]
                for _ in range(30):
                    packet = any_request(handles)
                    if (reply := own.exchange(packet)).code == 0:
                        answered.add(packet[4])
                        handles.append(reply.handle)
                for _ in range(20 * (session % 2)):
                    own.socket.send(any_request(handles))
    assert answered >= {OPEN, rings.CLOSE, rings.ALLOCATE, rings.FREE}
