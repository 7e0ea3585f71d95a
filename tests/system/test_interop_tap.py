"""The soft device against kernel Soft-RoCE. This boots a guest, on a tap in a private namespace."""

import collections
import contextlib
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from api import DEFAULT_QKEY
from harness import BIN, ROOT, TIMEOUT, Daemon, Process, wait_until
from namespace import Namespace
from rings import HAS_IMMEDIATE, SIGNALLED, RingSession

pytestmark = pytest.mark.host_only

# The host's address and the guest's.
FAMILIES = {"ipv4": ("192.0.2.2", "192.0.2.1"), "ipv6": ("2001:db8::2", "2001:db8::1")}
# Payloads and immediates. Each list is posted at once, so the last goes out with segmentation.
BURSTS = [[(b"", None)], [(b"rdmad, padded", None)], [(b"with an immediate", 0xdeadbeef)],
          [(bytes(range(256)) * 16, None)],
          [(b"segment %02d of a burst" % i, None) for i in range(11)] + [(b"its tail", None)]]
DATAGRAMS = sum(BURSTS, [])
GUEST_SECONDS = 900  # The first run downloads a kernel.

Conversation = collections.namedtuple("Conversation", "qpn guest_qpn peer answers")


def converse(session, ours, theirs, guest_qpn):
    endpoint = session.open(device=f"soft:{ours}")
    peer, answers = endpoint.insert(theirs, guest_qpn), []
    for burst in BURSTS:
        for payload, immediate in burst:
            endpoint.post_send(peer, payload, immediate=immediate or 0,
                               flags=SIGNALLED | (HAS_IMMEDIATE if immediate else 0))
        endpoint.ring()
        answers += [endpoint.receive() for _ in burst]
    return Conversation(endpoint.address.qpn, guest_qpn, peer, answers)


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    """Has the guest echo every datagram. Returns each family's conversation, and the capture."""
    capture = tmp_path_factory.mktemp("tap") / "tap.pcapng"
    total = len(FAMILIES) * len(DATAGRAMS)
    with contextlib.ExitStack() as stack:
        def keep(thing):
            return stack.enter_context(contextlib.closing(thing))

        def start(*command):
            process = Process([*namespace.prefix, *command])
            stack.callback(process.stop, signal.SIGTERM)
            return process

        (ipv4, _), (ipv6, _) = FAMILIES.values()
        namespace = keep(Namespace())
        namespace.ip("tuntap add tap0 mode tap", "link set tap0 mtu 4200 up",
                     f"address add {ipv4}/24 dev tap0", f"address add {ipv6}/64 dev tap0 nodad")
        # Outside the namespace, which has no way to a mirror.
        subprocess.run([ROOT / "tests/guest/fetch-kernel", "6.12"], check=True,
                       stdout=subprocess.DEVNULL, timeout=GUEST_SECONDS)
        guest = start(ROOT / "tests/guest/run", "--tap", "tap0", "--env", f"RDMAD_BIN={BIN}",
                      "--env", "RDMAD_TEST_DEVICE=rxe0", sys.executable,
                      Path(__file__).with_name("echo_peer.py"), total)
        recorder = start("dumpcap", "-i", "tap0", "-f", "udp port 4791", "-c", 2 * total,
                         "-w", capture).wait_for_stderr("File:")
        wait_until(lambda: b"\n" in guest.stdout or guest.returncode is not None, "the guest",
                   timeout=GUEST_SECONDS)
        assert guest.returncode is None, guest.stderr

        daemon = keep(Daemon(device=f"soft:{ipv4}", flags=["--device", f"soft:{ipv6}"],
                             prefix=namespace.prefix))
        session = keep(RingSession(daemon.run_dir))
        conversations = {family: converse(session, *addresses, int(guest.stdout))
                         for family, addresses in FAMILIES.items()}
        assert guest.wait() == 0, guest.stderr
        assert recorder.wait() == 0, recorder.stderr
    return conversations, capture


@pytest.mark.parametrize("family", FAMILIES)
def test_datagrams_pass_both_ways(run, family):
    conversation = run[0][family]
    assert [(answer.data, answer.immediate if answer.flags else None)
            for answer in conversation.answers] == DATAGRAMS
    assert {answer.peer for answer in conversation.answers} == {conversation.peer}


@pytest.mark.parametrize("family", FAMILIES)
def test_tshark_decodes_our_packets(run, family):
    conversation, capture = run[0][family], run[1]
    source = {"ipv4": "ip.src", "ipv6": "ipv6.src"}[family]
    numbers = ["bth.opcode", "bth.padcnt", "bth.p_key", "bth.destqp", "deth.q_key", "deth.srcqp"]
    fields = [*(f"infiniband.{name}" for name in numbers), "infiniband.immdt", "data.data",
              "_ws.malformed"]
    # That heuristic claims every empty payload, Soft-RoCE's too, and then calls it malformed.
    lines = subprocess.run(
        ["tshark", "--disable-heuristic", "mellanox_eoib", "-n", "-r", capture,
         "-Y", f"{source} == {FAMILIES[family][0]}", "-T", "fields", "-E", "occurrence=l",
         *(f"-e{field}" for field in fields)],
        capture_output=True, text=True, check=True, timeout=TIMEOUT).stdout.splitlines()
    assert len(lines) == len(DATAGRAMS)
    for line, (payload, immediate) in zip(lines, DATAGRAMS):
        *headers, shown_immediate, data, malformed = line.split("\t")
        pad = -len(payload) % 4
        assert [int(number, 0) for number in headers] == [
            0x65 if immediate else 0x64, pad, 0xffff, conversation.guest_qpn, DEFAULT_QKEY,
            conversation.qpn]
        assert shown_immediate == (f"{immediate:08x}" if immediate else "")
        assert (bytes.fromhex(data), malformed) == (payload + bytes(pad), "")
