"""Using the objects that an operator has made: memory, posting, polling and flushing."""

import json
import os
import re
import signal
import subprocess

import pytest

from api import Code, ref, refused
from harness import BIN, ROOT, TIMEOUT, Process, failed, unique, wait_until
from rings import COMPLETION_QUEUE, QUEUE_PAIR, RingEndpoint

pytest_plugins = ["api_fixtures"]
host_only = pytest.mark.host_only
MTU = 4096  # No port's is larger.


class Side:
    """One of each object, all with one name."""

    def __init__(self, daemon, depth=8, size="64k", vector=True):
        self.daemon, self.name = daemon, unique("side")
        daemon.ok("pd", "create", self.name)
        self.ok("mr", "create", "--pd", self.name, "--size", size)
        self.ok("cq", "create", "--depth", 2 * depth)
        self.ok("av", "create", "--pd", self.name)
        self.queue = self.json("qp", "create", "--pd", self.name, "--cq", self.name, "--send-depth",
                               depth, "--receive-depth", depth, *["--av", self.name] * vector)
        self.address = f"{self.queue['gid']},qpn={self.queue['qpn']}"

    def run(self, kind, verb, *args, **options):
        return self.daemon.run(kind, verb, self.name, *args, **options)

    def ok(self, kind, verb, *args, **options):
        return self.daemon.ok(kind, verb, self.name, *args, **options)

    def json(self, kind, verb, *args):
        return self.daemon.json(kind, verb, self.name, *args)

    def know(self, name, other):
        self.ok("av", "insert", f"{name} {other.address}")

    def post_receive(self, offset=0):
        self.ok("qp", "post-recv", "--mr", self.name, "--offset", offset, "--length", MTU)

    def send(self, length, *to):
        self.ok("qp", "post-send", "--mr", self.name, "--length", length, *to)

    def poll(self, count=1):
        found = self.json("cq", "poll", "--count", count, "--timeout", TIMEOUT - 5)["completions"]
        assert len(found) == count
        return found

    def read(self, offset, length):
        return subprocess.run([BIN / "rdmactl", "--run-dir", self.daemon.run_dir, "mr", "read",
                               self.name, "--offset", str(offset), "--length", str(length)],
                              check=True, stdout=subprocess.PIPE).stdout


@pytest.fixture
def own(start_daemon):
    """The operator's objects stay, so these tests do not share a daemon with others."""
    return start_daemon()


@host_only
def test_a_datagram_goes_to_an_entry_on_another_daemon(own, start_daemon):
    one, two = Side(own), Side(start_daemon())
    one.know("two", two)
    two.know("one", one)
    two.post_receive(offset=100)
    one.ok("mr", "write", stdin=b"\xff\0hello")
    one.send(7, "--to", "two", "--id", 42, "--immediate", 9)
    sent, = one.poll()
    assert (sent["opcode"], sent["ok"], sent["id"], sent["peer"]) == ("send", True, 42, "two")
    got, = two.poll()
    assert (got["opcode"], got["length"], got["id"], got["peer"]) == ("receive", 7, 100, "one")
    assert (got["source_qpn"], got["immediate"]) == (one.queue["qpn"], 9)
    assert two.read(100, 7) == b"\xff\0hello"
    assert two.json("cq", "poll") == {"completions": []}


@host_only
@pytest.mark.parametrize("vector", [False, True])
def test_a_send_through_a_handle_uses_it_and_leaves_the_vector_alone(own, start_daemon, vector):
    one, two = Side(own, vector=vector), Side(start_daemon())
    one.ok("ah", "create", "--pd", one.name, "--gid", two.queue["gid"], "--flow-label", 77)
    two.know("one", one)
    two.post_receive()
    one.send(3, "--ah", one.name, "--qpn", two.queue["qpn"])
    assert one.poll()[0]["ok"] and two.poll()[0]["length"] == 3
    assert own.objects()["cached_address_handles"] == 1
    assert one.json("av", "show")["entries"] == [] and one.json("av", "show")["size"] == 0
    one.post_receive()
    two.send(1, "--to", "one")
    assert one.poll()[0]["peer_id"] == 0
    one.ok("ah", "delete")
    assert own.objects()["cached_address_handles"] == 0


@host_only
def test_a_large_region_is_written_and_read_whole(own):
    side, data = Side(own, size="6M"), os.urandom((5 << 20) + 3)
    side.ok("mr", "write", "--offset", 11, stdin=data)
    assert side.read(10, len(data) + 2) == b"\0" + data + b"\0"
    failed(side.run("mr", "write", "--offset", "1M", stdin=data), "outside", "nothing was written")
    assert side.read(11, len(data)) == data


@host_only
def test_bad_requests_give_their_cause_and_change_nothing(own):
    side, other = Side(own, depth=2), Side(own)
    side.know("self", side)
    side.post_receive()
    side.post_receive()

    def state():
        shown = side.json("qp", "show")
        return shown["send_ring"], shown["receive_ring"], side.json("cq", "show")["producer_index"]
    before = state()
    memory = ["--mr", side.name]
    for command, *phrases in [
            (["mr", "read", "--offset", "64k", "--length", 1], "outside", 65536),
            (["mr", "read", "--offset", 2**64 - 1, "--length", 2], "outside"),
            (["mr", "write", "--offset", "65k"], "outside"),
            (["qp", "post-recv", *memory, "--length", MTU], "ring", "full"),
            (["qp", "post-recv", *memory, "--length", 8], "MTU"),
            (["qp", "post-recv", *memory, "--offset", "63k", "--length", MTU], "outside"),
            (["qp", "post-send", *memory, "--length", 1, "--to", "nobody"], "no entry", "nobody"),
            (["qp", "post-send", *memory, "--length", 1, "--to", "id=5"], "no entry"),
            (["qp", "post-send", *memory, "--length", MTU + 1, "--to", "self"], "MTU"),
            (["qp", "post-send", *memory, "--length", 1, "--ah", "none", "--qpn", 5], "none"),
            (["qp", "post-send", "--mr", other.name, "--length", 1, "--to", "self"], "belongs to")]:
        failed(side.run(*command), *phrases)
    failed(side.run("qp", "post-send", *memory, "--length", 1), "--to", code=2)
    assert state() == before


def test_a_flush_completes_each_request_and_the_queue_pair_works_again(own):
    side = Side(own)
    side.know("self", side)
    for slot in range(3):
        side.post_receive(slot * MTU)
    assert side.json("qp", "show")["receive_ring"]["outstanding"] == 3
    flushed = side.json("qp", "flush")["completions"]
    assert [(each["id"], each["ok"]) for each in flushed] == [(i * MTU, False) for i in range(3)]
    assert all("flushed" in each["error"] for each in flushed)
    assert side.poll(3) == flushed
    for kind in "qp", "cq":
        assert "flushed" in side.json(kind, "show")["last_error"]
    side.post_receive(MTU)
    side.send(5, "--to", "self")
    assert [each["ok"] for each in side.poll(2)] == [True, True]


@host_only
def test_show_follows_the_rings_and_arming(own):
    side = Side(own, depth=2)
    side.know("self", side)
    fresh = side.json("cq", "show")
    assert (fresh["credit"], fresh["owner_lap"], fresh["armed"], fresh["unread"]) == (4, 1, 0, 0)
    assert side.json("cq", "arm") == {"ready": False}
    assert side.json("cq", "show")["armed"]
    for _ in range(6):  # The last two find no credit.
        side.send(1, "--to", "self")
    wait_until(lambda: side.json("qp", "show")["parked"], "the engine to park")
    full = side.json("cq", "show")
    assert (full["credit"], full["owner_lap"], full["unread"]) == (0, 2, 4)
    assert full["parked"] and not full["armed"]
    assert full["producer_index"] == fresh["producer_index"] + 4
    ring = side.json("qp", "show")["send_ring"]
    assert ring["producer_index"] - ring["consumer_index"] == ring["outstanding"] == 2
    assert int(ring["doorbell"], 16) >> 32 == ring["producer_index"]
    failed(side.run("qp", "flush"), "poll it first")
    assert side.json("cq", "arm") == {"ready": True}
    side.poll(6)


@host_only
def test_follow_prints_each_completion_until_its_queue_goes(own):
    side = Side(own)
    side.know("self", side)
    followers = [own.spawn("--json", "cq", "follow", side.name) for _ in range(2)]
    for number in range(20):
        side.send(1, "--to", "self", "--id", number)

    def seen():
        lines = b"".join(each.stdout.rpartition(b"\n")[0] + b"\n" for each in followers).split()
        return sorted(json.loads(line)["id"] for line in lines)
    wait_until(lambda: seen() == list(range(20)), "each completion once")
    assert followers[0].stop(signal.SIGINT) == 0
    side.ok("qp", "delete")
    side.ok("cq", "delete")
    assert followers[1].wait() == 1 and "completion queue" in followers[1].stderr


@host_only
def test_a_batch_is_posted_whole_or_not_at_all(client):
    endpoint = client.open_endpoint(receive_depth=4)
    receive = {"memory_region": ref(endpoint.memory_region), "length": MTU}
    queue = ref(endpoint.queue_pair)
    with refused(Code.RESOURCE_EXHAUSTED, "room for 4"):
        client.work.PostReceives(queue_pair=queue, receives=[receive] * 5)
    with refused(Code.OUT_OF_RANGE):
        client.work.PostReceives(queue_pair=queue, receives=[receive, receive | {"offset": 2**40}])
    assert client.work.PostReceives(queue_pair=queue, receives=[receive] * 3).room == 1
    for seconds in -1, float("nan"), 1e9:
        with refused(Code.INVALID_ARGUMENT, "choose"):
            client.work.Poll(completion_queue=ref(endpoint.completion_queue), wait_seconds=seconds)


@host_only
def test_only_the_owner_uses_objects_and_not_while_they_are_attached(alpha, new_session, client):
    session = new_session()
    info = session.open().info
    region, queue, completions = map(ref, (info.memory_region, info.queue_pair,
                                           info.completion_queue))
    on_rings = [lambda work: work.PostReceives(queue_pair=queue),
                lambda work: work.FlushQueuePair(**queue),
                lambda work: work.Poll(completion_queue=completions),
                lambda work: next(work.Follow(**completions))]
    for call in on_rings:
        with refused(Code.FAILED_PRECONDITION, "attached", f"pid {os.getpid()}"):
            call(session.client.work)
    for call in [*on_rings, lambda work: work.ReadRegion(memory_region=region, length=1),
                 lambda work: work.InspectQueuePair(**queue)]:
        with refused(Code.NOT_FOUND):
            call(client.work)
    name = info.queue_pair.name
    failed(alpha.run("mr", "read", name, "--length", 1), "belongs to")
    failed(alpha.run("cq", "poll", name), "belongs to")
    shown = alpha.json("qp", "show", name)
    assert f"pid {os.getpid()}" in shown["attached_by"]
    assert shown["receive_ring"]["outstanding"] == 16


@host_only
def test_a_later_session_takes_up_the_operators_objects(own, new_session):
    side = Side(own)
    handles = {QUEUE_PAIR: side.queue["handle"],
               COMPLETION_QUEUE: side.json("cq", "show")["handle"]}
    for _ in range(2):
        session = new_session(own)
        for kind, handle in handles.items():
            session.attachment.get(kind, handle)
        failed(side.run("cq", "poll"), "attached")
        session.close()
        side.post_receive()
    assert len(side.json("qp", "flush")["completions"]) == 2


@host_only
def test_rings_cannot_be_attached_under_a_call_that_waits(new_session):
    session = new_session()
    info = session.client.open_endpoint()
    follower = session.client.work.Follow(**ref(info.completion_queue))
    wait_until(lambda: session.client.work.InspectCompletionQueue(
        **ref(info.completion_queue)).armed, "the call to wait")
    with pytest.raises(AssertionError, match="gRPC call"):
        RingEndpoint(session, info)
    follower.cancel()


@pytest.mark.verbs_only
def test_the_tutorial_exchanges_datagrams_with_ibv_ud_pingpong():
    script = "".join(re.findall(r"(?ms)^```sh\n(.*?)^```$", (ROOT / "docs/objects.md").read_text()))
    shell = Process(["bash", "-ec", script.replace("rxe0", os.environ["RDMAD_TEST_DEVICE"])],
                    env=os.environ | {"PATH": f"{BIN}:{os.environ['PATH']}"},
                    start_new_session=True)
    try:
        assert shell.popen.wait(3 * TIMEOUT) == 0, shell.stderr
    except BaseException:
        os.killpg(shell.popen.pid, signal.SIGKILL)
        raise
    output = shell.stdout.decode()
    assert re.findall("(?m)^through a .*", output) == ["through a vector", "through a handle"]
    assert "2 iters in" in output and "was flushed" in output
