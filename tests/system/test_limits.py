"""Each limit, just within and just past, on a daemon under a memory cap.

The quotas are made small, unless RDMAD_FULL_SIZE is set; that takes some minutes.
"""

import os

import pytest

from api import MAX_BATCH, Client, Code, Service, address, codes, member, ref, refused
from authority import Authority
from exchange import Call
from harness import FULL_SIZE, failed, memory_cap, random_loopback, run, unique, wait_until
from rings import HELLO, Attachment

pytest_plugins = ["api_fixtures"]
pytestmark = pytest.mark.host_only

MEMORY_CAP = memory_cap(2)
DEFAULTS = {"endpoints": 4096, "vector_entries": 2_000_000, "address_handles": 4096,
            "sessions": 1024, "objects": 65_536, "groups": 1000, "members": 250_000,
            "watches": 512}


@pytest.fixture
def with_quota(start_daemon, new_client):
    def start(name):
        small = not FULL_SIZE
        daemon = start_daemon(prefix=MEMORY_CAP, flags=["--quota", f"{name}=5"] if small else [])
        return daemon, new_client(daemon), 5 if small else DEFAULTS[name]
    return start


def past_quota(name, limit):
    return refused(Code.RESOURCE_EXHAUSTED, f"uid {os.geteuid()}", f"quota of {limit} {name}",
                   f"--quota {name}=N")


def maker(client, name):
    resources = client.resources
    if name == "objects":
        return resources.CreateProtectionDomain
    domain = ref(resources.CreateProtectionDomain())
    if name == "address_handles":
        return lambda: resources.CreateAddressHandle(protection_domain=domain,
                                                     destination=address(17))
    queue = ref(resources.CreateCompletionQueue(depth=16_384))
    return lambda: resources.CreateQueuePair(protection_domain=domain, completion_queue=queue,
                                             send_depth=1, receive_depth=1)


@pytest.mark.parametrize("name", ["objects", "address_handles", "endpoints"])
def test_a_uids_sessions_share_a_quota_and_get_it_back(with_quota, new_client, closing, name):
    daemon, first, limit = with_quota(name)
    make, make_second = maker(first, name), maker(new_client(daemon), name)
    for _ in range(limit - 1):
        make()
    make_second()
    with past_quota(name, limit):
        make_second()
    operator = closing(Client(daemon.admin_socket))
    maker(operator, name)()  # The operator has none.
    first.end_session()
    wait_until(lambda: operator.objects()["sessions"] == 1, "the session to end")
    make_second()


@pytest.mark.parametrize("name", ["groups", "members"])
def test_groups_and_members(with_quota, closing, name):
    daemon, client, limit = with_quota(name)

    def join(number, caller=client):
        group = f"g{number if name == 'groups' else 0}"
        return caller.directory.Join(group=group, members=[member(f"m{number}")]).results[0].status

    assert {join(number).code for number in range(limit)} == {0}
    assert f"quota of {limit} {name}" in join(limit).message
    assert join(limit, closing(Client(daemon.admin_socket))).code == 0
    client.directory.Leave(group="g0", members=[{"name": "m0"}])
    assert join(limit + 1).code == 0


def test_a_user_with_all_its_watches_leaves_the_admin_its_own(with_quota):
    daemon, client, limit = with_quota("watches")
    watches = [client.directory.Watch(group="g") for _ in range(limit)]
    for watch in watches:
        next(watch)
    with past_quota("watches", limit):
        next(client.directory.Watch(group="g"))
    daemon.ok("top", "-c", 1, "-i", 0.1)
    daemon.ok("events", "--no-follow")


def test_long_calls_hold_no_threads(start_daemon, closing):
    daemon = start_daemon()
    operator = closing(Client(daemon.admin_socket))
    monitor = Service(operator, "monitor", "Monitor")
    streams = [operator.directory.Watch(group="g") for _ in range(200)]
    streams += [monitor.WatchEvents(follow=True) for _ in range(50)]
    for stream in streams:
        next(stream)
    for _ in range(50):
        closing(Client(daemon.client_socket)).open_session()
        closing(Call(daemon)).open()
    assert daemon.process.threads() <= 48


def test_descriptors(start_daemon, new_client):
    client = new_client(start_daemon(flags=["--quota", "descriptors=6"]))
    for _ in range(2):
        client.resources.CreateCompletionQueue()
    with past_quota("descriptors", 6):
        client.resources.CreateCompletionQueue()


def test_vector_entries(with_quota):
    _, client, limit = with_quota("vector_entries")
    per_vector = 1_000_000

    def insert(vector, numbers):
        return client.resources.InsertAddresses(
            address_vector=vector, items=[{"address": address(2 + i)} for i in numbers])

    for start in range(0, limit, per_vector):
        vector, size = client.new_vector(), min(per_vector, limit - start)
        for first in range(0, size, MAX_BATCH):
            assert set(codes(insert(vector, range(first, min(first + MAX_BATCH, size))))) == {
                Code.OK}
        assert codes(insert(vector, [size])) == [Code.RESOURCE_EXHAUSTED]
    assert "vector_entries" in insert(client.new_vector(), [0]).results[0].status.message
    client.resources.RemoveAddresses(address_vector=vector, keys=[{"address": address(2)}])
    assert codes(insert(vector, [size])) == [Code.OK]


def test_sessions_of_both_sockets_count(with_quota, new_client, closing):
    daemon, _, limit = with_quota("sessions")
    for _ in range(limit - 1):
        closing(Attachment(daemon.run_dir)).get(HELLO)
    assert f"quota of {limit} sessions" in closing(Attachment(daemon.run_dir)).ask(HELLO).text
    with past_quota("sessions", limit):
        new_client(daemon)
    assert daemon.objects()["sessions"] == limit


def test_connections_that_never_say_hello_are_limited(start_daemon, closing):
    daemon = start_daemon(prefix=MEMORY_CAP, flags=["--quota", "sessions=1"])
    held = [closing(Attachment(daemon.run_dir)) for _ in range(1025)]
    assert closing(Attachment(daemon.run_dir)).socket.recv(1) == b""
    held[-1].get(HELLO)


def test_pinned_bytes_are_kept_for_each_certificate(start_daemon, closing, tmp_path):
    authority, host = Authority(tmp_path / "ca"), random_loopback()
    start_daemon("head", prefix=MEMORY_CAP, flags=[
        "--quota", "Pinned-Bytes = 1MiB", "--listen", f"{host}:7471",
        "--tls-dir", authority.issue("head", tmp_path / "head", "--host", host)])

    def region(name, size):
        tls = authority.issue(name, tmp_path / unique(name), role="client")
        resources = closing(Client(f"{host}:7471", tls_dir=tls)).open_session().resources
        resources.CreateMemoryRegion(protection_domain=ref(resources.CreateProtectionDomain()),
                                     size=size)

    region("greedy", 1 << 20)
    with refused(Code.RESOURCE_EXHAUSTED, "certificate greedy", "pinned_bytes"):
        region("greedy", 1)
    region("modest", 1 << 20)


def test_sizes_and_depths(start_daemon, closing):
    operator = closing(Client(start_daemon(prefix=MEMORY_CAP).admin_socket))
    resources = operator.resources
    domain = ref(resources.CreateProtectionDomain())
    queue = ref(resources.CreateCompletionQueue(depth=65_536))

    def pair(**depths):
        resources.CreateQueuePair(protection_domain=domain, completion_queue=queue, **depths)

    for limit, attempt in [
        (64 << 30, lambda size: resources.CreateMemoryRegion(protection_domain=domain, size=size)),
        (65_536, lambda depth: resources.CreateCompletionQueue(depth=depth)),
        (16_384, lambda depth: pair(send_depth=depth)),
        (16_384, lambda depth: pair(receive_depth=depth)),
        (128, lambda letters: resources.CreateProtectionDomain(name="n" * letters)),
        (1024, lambda size: operator.open_endpoint("g", unique("e"), blob=bytes(size))),
        (MAX_BATCH, lambda items: resources.InsertAddresses(
            address_vector=operator.new_vector(), items=[{"address": address(2)}] * items)),
    ]:
        attempt(limit)
        with refused(Code.INVALID_ARGUMENT):
            attempt(limit + 1)
    letters = (4 << 20) - 5  # With its tag and length, the name fills a gRPC message.
    with refused(Code.INVALID_ARGUMENT, "name"):
        resources.CreateProtectionDomain(name="n" * letters)
    with refused(Code.RESOURCE_EXHAUSTED, 4 << 20):
        resources.CreateProtectionDomain(name="n" * (letters + 1))


@pytest.mark.parametrize("text, phrase", [("memory=1", "pinned_bytes"), ("sessions", "NAME=AMOUNT"),
                                          ("sessions=-1", "negative"), ("objects=1k", "number")])
def test_a_wrong_quota_is_refused(text, phrase):
    failed(run("rdmad", "--check-config", "--quota", text), "--quota", phrase, code=2)
