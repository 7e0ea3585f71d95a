"""Reliable messages through the gRPC stream."""

import os
import random
import re
import subprocess
import sys

import grpc
import pytest

from api import Client, Code, ref, refused
from exchange import Call, code_of, pass_message
from harness import ROOT, TIMEOUT, unique, wait_until

pytest_plugins = ["api_fixtures"]
host_only = pytest.mark.host_only

MIB, GIB = 1 << 20, 1 << 30
SLOT = 16 << 10  # A longer message takes a buffer of its size.


def noise(size):
    return random.Random(size).randbytes(size)


@pytest.fixture
def group():
    return unique("group")


@pytest.fixture
def call(closing, group):
    return lambda daemon, name="", **fields: closing(Call(daemon)).open(group, name, **fields)


@pytest.fixture
def regions(operator):
    """Counts those of alpha that the test has caused."""
    before = operator.quiet_objects()["memory_regions"]
    return lambda: operator.objects()["memory_regions"] - before


def has_read_its_requests(call):
    """The outcome of a send to nobody comes at once, and so marks a point in both streams."""
    call.send("nobody", b"")
    return call.outcome(Code.NOT_FOUND).number


@pytest.mark.parametrize("local", [False, True])
def test_every_size_passes_both_ways(alpha, beta, call, local):
    ann, bob = call(alpha, "ann"), call(alpha if local else beta, "bob")
    for size in 0, 1, 5000, SLOT, SLOT + 1, MIB, 5 * MIB + 1:
        pass_message(ann, bob, "bob", noise(size))
        sender = pass_message(bob, ann, "ann", noise(size))
    assert (sender.name, sender.address) == ("bob", bob.address)
    assert ann.finish() == bob.finish() == []


def test_many_messages_keep_their_order(alpha, beta, call):
    ann, bob = call(alpha, "ann"), call(beta, "bob", credit=1000, receive_depth=4)
    messages = [b"%d " % i * (9000 if i % 10 == 3 else 1) for i in range(ann.send_credit)]
    for lap in range(3):
        for data in messages:
            ann.request(piece={"peer": {"name": "bob"}, "data": data})
        assert [bob.receive().data for _ in messages] == messages
        assert [ann.outcome().number - lap * len(messages) for _ in messages] == list(
            range(1, len(messages) + 1))


def test_strangers_are_reached_and_answered_by_address(alpha, beta, closing):
    server = closing(Call(beta)).open()
    clients = [closing(Call(alpha)).open() for _ in range(2)]
    for client in clients * 2:
        sender = pass_message(client, server, server.address, b"question")
        assert (sender.name, sender.address.incarnation) == ("", client.address.incarnation)
        pass_message(server, client, sender.address, b"answer")


def test_nothing_is_delivered_or_fetched_without_credit(regions, alpha, beta, call):
    ann, bob, cy = call(alpha, "ann"), call(beta, "bob"), call(alpha, "cy")
    for data in b"small", noise(MIB):
        bob.send("ann", data)
        # A round trip between the same two daemons, behind that message.
        pass_message(bob, cy, "cy", b"marker")
        ann.send("nobody", b"")
        assert next(ann.responses).HasField("outcome")
        assert regions() == 2
        ann.request(credit=1)
        assert ann.receive().data == data
        bob.outcome()
    wait_until(lambda: regions() == 2, "the idle buffer to go")


@pytest.mark.parametrize("size", [10, MIB])
def test_a_cancelled_receiver_fails_all_that_it_has_not_confirmed(alpha, beta, call, size):
    ann, bob = call(alpha, "ann"), call(beta, "bob", credit=2)
    for _ in range(3):
        ann.send("bob", bytes(size))
    bob.receive()
    bob.receive(confirm=False)
    has_read_its_requests(bob)
    bob.close()
    assert ann.outcome().number == 1
    assert ann.outcome(Code.UNAVAILABLE, "closed").maybe_delivered
    assert code_of(ann.next("outcome")) != Code.OK
    pass_message(ann, ann, "ann", b"still usable")


def test_confirms_just_before_closing_count(alpha, beta, call):
    ann = call(alpha, "ann")
    for name in "bob", "cy", "di":
        receiver = call(beta, name, credit=5)
        for _ in range(5):
            ann.send(name, b"data")
        for _ in range(5):
            receiver.receive(confirm=False)
        for _ in range(5):
            receiver.request(confirm=1)
        assert receiver.finish() == []
        for _ in range(5):
            ann.outcome()


def test_closing_waits_for_outcomes_and_drops_a_half_sent_message(alpha, beta, call):
    ann, bob = call(alpha, "ann"), call(beta, "bob", credit=10)
    ann.send("bob", b"whole")
    ann.send("bob", b"half", size=8)
    ann.end_requests()
    assert bob.receive().data == b"whole"
    assert [(one.outcome.number, code_of(one.outcome)) for one in ann.responses] == [(1, Code.OK)]
    pass_message(bob, bob, "bob", b"the next to arrive")


@host_only
def test_closing_cannot_wait_for_ever_for_a_confirm_of_its_own(alpha, call):
    ann = call(alpha, "ann")
    ann.send("ann", b"never confirmed")
    with refused(Code.FAILED_PRECONDITION, "unconfirmed"):
        ann.finish()


def test_bad_messages_fail_alone_and_in_order(alpha, beta, call, client, group):
    client.open_endpoint(group, "datagrams")
    ann, bob = call(alpha, "ann"), call(beta, "bob", credit=1)
    ann.send("bob", b"before")
    ann.send("bob", bytes(4 * MIB), size=GIB + 1)
    for peer, code, phrase in [("nobody", Code.NOT_FOUND, "nobody"),
                               ("no body", Code.INVALID_ARGUMENT, "peer name"),
                               ("datagrams", Code.FAILED_PRECONDITION, "datagrams"),
                               ({}, Code.INVALID_ARGUMENT, "gid"),
                               ({"gid": bob.address.gid, "qpn": bob.address.qpn},
                                Code.INVALID_ARGUMENT, "incarnation")]:
        ann.send(peer, b"data")
        assert not ann.outcome(code, phrase).maybe_delivered
    assert bob.receive().data == b"before"
    assert ann.outcome().number == 1
    assert ann.outcome(Code.INVALID_ARGUMENT, GIB + 1, GIB).number == 2
    pass_message(ann, bob, "bob", b"after")


def test_a_restarted_peer_gets_nothing_meant_for_its_predecessor(alpha, beta, call):
    ann, old = call(alpha, "ann"), call(beta, "bob")
    pass_message(ann, old, old.address, b"first")
    old.finish()
    new = call(beta, "bob")
    ann.send(old.address, b"for the old one")
    lost = ann.next("outcome")
    assert code_of(lost) in (Code.UNAVAILABLE, Code.NOT_FOUND), lost
    pass_message(ann, new, new.address, b"for the new one")


@host_only
def test_a_dead_peer_times_out(start_daemon, call):
    survivor = start_daemon()
    doomed = start_daemon(directory=survivor, flags=["--lease", 60])
    ann, bob = call(survivor, "ann"), call(doomed)
    pass_message(ann, bob, bob.address, b"alive")
    doomed.kill()
    ann.send(bob.address, b"dead")
    ann.outcome(Code.DEADLINE_EXCEEDED, "did not answer")
    pass_message(ann, ann, "ann", b"still usable")


def first(data, **fields):
    return {"piece": {"peer": {"name": "ann"}, "data": data} | fields}


BREACHES = {
    "second open": ([{"open": {}}], Code.INVALID_ARGUMENT, "another call"),
    "empty": ([{}], Code.INVALID_ARGUMENT, "empty"),
    "credit": ([first(b"")] * 3, Code.RESOURCE_EXHAUSTED, "credit of 2"),
    "no peer": ([{"piece": {"data": b"x"}}], Code.INVALID_ARGUMENT, "no peer"),
    "long first piece": ([first(b"abc", size=2)], Code.INVALID_ARGUMENT, "add up"),
    "long last piece": ([first(b"a", size=2), {"piece": {"data": b"bc"}}], Code.INVALID_ARGUMENT,
                        "add up"),
    "short": ([first(b"a", size=3), first(b"b")], Code.INVALID_ARGUMENT, "lacks 2 bytes"),
    "confirm": ([first(b"a"), {"confirm": 1}], Code.INVALID_ARGUMENT, "cannot confirm 1"),
}


@host_only
@pytest.mark.parametrize("breach", BREACHES)
def test_a_breach_of_the_protocol_ends_the_call(alpha, call, operator, group, breach):
    requests, code, phrase = BREACHES[breach]
    ann = call(alpha, "ann", send_depth=2)
    for request in requests:
        ann.request(**request)
    with refused(code, phrase):
        next(ann.responses)
    assert operator.members(group) == []


@host_only
def test_a_call_must_start_by_opening_a_message_endpoint(alpha, call, closing):
    early = closing(Call(alpha))
    early.request(credit=1)
    with refused(Code.INVALID_ARGUMENT, "`open`"):
        next(early.responses)
    with refused(Code.INVALID_ARGUMENT, "SERVICE_MESSAGES"):
        call(alpha, service="SERVICE_DATAGRAMS")
    call(alpha, "ann")
    with refused(Code.ALREADY_EXISTS, "ann"):
        call(alpha, "ann")


@host_only
def test_a_client_that_reads_nothing_holds_bounded_memory(regions, alpha, call, operator):
    ann, bob = call(alpha, "ann"), call(alpha, "bob", credit=100)
    data, count = noise(65 * MIB), 4
    for _ in range(count):
        ann.send("bob", data)
    for _ in range(count):
        wait_until(lambda: regions() > 2, "a large message")
        # Other calls carry on meanwhile, and give a daemon without limits the time to show it.
        other = call(alpha, "other")
        pass_message(other, other, "other", b"unhindered")
        other.finish()
        assert regions() <= 4  # For each call, its own and one message.
        assert bob.receive().data == data
        ann.outcome()
    wait_until(lambda: regions() == 2, "the idle buffers to go")


@host_only
def test_two_calls_that_send_much_to_each_other_do_not_deadlock(alpha, beta, call):
    calls = {"ann": call(alpha, "bob", credit=3), "bob": call(beta, "ann", credit=3)}
    data = noise(40 * MIB)
    for peer, one in calls.items():
        for _ in range(3):
            one.send(peer, data)
    # Every confirm is behind all those pieces.
    for one in calls.values():
        assert all(one.receive().data == data for _ in range(3))
    for one in calls.values():
        assert [one.outcome().number for _ in range(3)] == [1, 2, 3]


@host_only
def test_a_call_that_cannot_wait_refuses_a_send_beyond_its_memory(alpha, call):
    ann = call(alpha, "ann", credit=1)
    ann.send("ann", bytes(65 * MIB))
    ann.receive(confirm=False)
    ann.send("ann", b"", size=GIB)
    ann.request(confirm=1)
    ann.outcome()
    assert not ann.outcome(Code.RESOURCE_EXHAUSTED, GIB, 65 * MIB).maybe_delivered


@host_only
@pytest.mark.parametrize("state", ["idle", "half-sent", "waiting", "closed", "unread"])
def test_cancelling_frees_everything(alpha, call, operator, regions, state):
    def objects():  # The engine's own address handles come and go with other tests' traffic.
        return operator.objects() | {"cached_address_handles": 0}

    bob = call(alpha, "bob")
    before, ann = objects(), call(alpha, "ann", credit=1)
    if state == "half-sent":
        ann.send("bob", b"half", size=GIB)
    elif state == "unread":
        bob.send("ann", bytes(40 * MIB))
    elif state != "idle":
        ann.send("bob", bytes(64 * MIB if state == "waiting" else MIB))
        if state == "closed":
            ann.end_requests()
        else:
            ann.send("bob", bytes(20 * MIB), size=GIB)
    wait_until(lambda: regions() == {"idle": 2, "unread": 4}.get(state, 3), "the state")
    ann.close()
    wait_until(lambda: objects() == before, "the call's objects to go", timeout=8)


@host_only
def test_an_operator_can_close_a_call(alpha, call, operator):
    ann = call(alpha, "ann")
    operator.endpoints.CloseEndpoint(**ref(ann.endpoint))
    with refused(Code.UNAVAILABLE, "operator"):
        next(ann.responses)


@host_only
def test_the_daemon_stops_with_calls_in_progress(start_daemon, call, closing):
    daemon = start_daemon()
    operator = closing(Client(daemon.admin_socket))
    ann, bob = call(daemon, "ann"), call(daemon, "bob", credit=1)
    before = operator.objects()["memory_regions"]
    for _ in range(2):
        ann.send("bob", bytes(65 * MIB))
    wait_until(lambda: operator.objects()["memory_regions"] == before + 2, "the first message")
    daemon.stop()
    for one in ann, bob:
        with pytest.raises(grpc.RpcError):
            for response in one.responses:
                assert not response.HasField("outcome") or code_of(response.outcome) != Code.OK


@host_only
def test_the_example_in_the_manual(alpha, tmp_path):
    blocks = dict(re.findall(r"```(\w+)\n(.*?)```", (ROOT / "docs/grpc-messages.md").read_text(),
                             re.DOTALL))
    subprocess.run(blocks["sh"], shell=True, cwd=ROOT, env=os.environ | {"OUT": str(tmp_path)},
                   check=True, timeout=TIMEOUT)
    (tmp_path / "example.py").write_text(blocks["py"])
    assert subprocess.check_output([sys.executable, tmp_path / "example.py", alpha.client_socket],
                                   timeout=TIMEOUT) == b"me says hello\ndelivered\n"
