"""The limits of a whole daemon, just within and just past. They take minutes to reach."""

import queue

import pytest

from api import MAX_BATCH, Client, Code, codes, member, refused
from harness import FULL_SIZE, failed, memory_cap, run, succeeded

pytest_plugins = ["api_fixtures"]
pytestmark = pytest.mark.host_only
if not FULL_SIZE:
    pytest.skip("needs RDMAD_FULL_SIZE=1", allow_module_level=True)

GIB = 1 << 30
HOUR_MS = 3_600_000


def batches(count, **fields):
    for first in range(0, count, MAX_BATCH):
        yield [member(f"m{i}", **fields) for i in range(first, min(first + MAX_BATCH, count))]


def test_objects(start_daemon, closing):
    operator = closing(Client(start_daemon(prefix=memory_cap(2)).admin_socket))
    counts = operator.objects()
    present = sum(counts.values()) - counts["sessions"]
    for _ in range((1 << 20) - present):
        last = operator.resources.CreateProtectionDomain()
    with refused(Code.RESOURCE_EXHAUSTED, 1 << 20, "delete some"):
        operator.resources.CreateProtectionDomain()
    operator.resources.DeleteProtectionDomain(handle=last.handle)
    operator.resources.CreateProtectionDomain()


def test_members(start_daemon, closing):
    directory = closing(Client(start_daemon(prefix=memory_cap(2)).admin_socket)).directory
    for members in batches(1_000_000):
        assert set(codes(directory.Join(group="g", members=members))) == {Code.OK}
    assert codes(directory.Join(group="g", members=[member("late")])) == [Code.RESOURCE_EXHAUSTED]
    directory.Leave(group="g", members=[{"name": "m0"}])
    assert codes(directory.Join(group="g", members=[member("late")])) == [Code.OK]


@pytest.fixture
def holder(start_daemon, closing):
    """Its own name takes one lease, one group and one member."""
    return closing(Client(start_daemon(prefix=memory_cap(4)).admin_socket))


def register(holder, lease, group, members):
    return set(codes(holder.registry.Register(lease=lease, group=group, members=members)))


STRANGER = {"node": "other", "address": {"gid": "127.0.0.9", "qpn": 17, "incarnation": 1}}


def test_the_directorys_members(holder):
    lease = holder.registry.GrantLease(period_ms=HOUR_MS).id
    for members in batches(4_000_000 - 1, **STRANGER):
        assert register(holder, lease, "g", members) == {Code.OK}
    assert register(holder, lease, "g", [member("late", **STRANGER)]) == {Code.RESOURCE_EXHAUSTED}


def test_the_directorys_leases_and_groups(holder):
    one = [member("m", **STRANGER)]
    for number in range(100_000 - 1):
        lease = holder.registry.GrantLease(period_ms=HOUR_MS).id
        assert register(holder, lease, f"g{number}", one) == {Code.OK}
    with refused(Code.RESOURCE_EXHAUSTED, "100000 leases"):
        holder.registry.GrantLease(period_ms=HOUR_MS)
    assert register(holder, lease, "late", one) == {Code.RESOURCE_EXHAUSTED}


@pytest.mark.parametrize("kind, limit", [("watches", 4096), ("feeds", 16384)])
def test_streams(start_daemon, closing, kind, limit):
    daemon = start_daemon()
    operator = closing(Client(daemon.admin_socket))

    def open_stream():
        if kind == "watches":
            return operator.directory.Watch(group="g", timeout=None)
        requests = queue.SimpleQueue()
        requests.put({"watch": 1, "group": "g"})
        stream = operator.registry.Feed(iter(requests.get, None), timeout=None)
        stream.add_done_callback(lambda _: requests.put(None))
        return stream

    streams = [open_stream() for _ in range(limit)]
    for stream in streams:
        next(stream)
    with refused(Code.RESOURCE_EXHAUSTED, limit):
        next(open_stream())
    assert daemon.run("status").returncode == 0
    assert daemon.process.memory("VmHWM") < GIB


def test_a_config_file(tmp_path):
    path = tmp_path / "rdmad.toml"
    path.write_text(("#" * 63 + "\n") * (4 << 20))
    succeeded(run("rdmad", "--check-config", "--config", path, prefix=memory_cap(2)))
    with path.open("a") as file:
        file.write("\n")
    failed(run("rdmad", "--check-config", "--config", path, prefix=memory_cap(2)), "256 MiB",
           code=2)
