"""What endpoints.proto and admin.proto promise."""

import os
from concurrent.futures import ThreadPoolExecutor

import grpc
import pytest

from api import Client, Code, address, member, ref, refused
from harness import random_loopback, unique

pytest_plugins = ["api_fixtures"]
pytestmark = pytest.mark.host_only


def test_open_makes_a_set_of_objects_and_joins(beta, client, new_client):
    group = unique("group")
    client.directory.Join(group=group, members=[member("early")])
    endpoint = client.open_endpoint(group, "front", send_depth=5, receive_depth=16, qkey=7,
                                    blob=b"\0\xff")
    queue = endpoint.queue_pair
    assert (endpoint.group, endpoint.name, endpoint.address_vector.group) == (group, "front", group)
    assert (queue.send_depth, queue.receive_depth, queue.address.qkey) == (8, 16, 7)
    assert endpoint.memory_region.size == 24 * queue.address.mtu
    assert endpoint.completion_queue.committed == 24
    assert endpoint.address_vector.size >= 1
    assert client.resources.GetQueuePair(**ref(queue)) == queue
    published = new_client(beta).directory.Resolve(group=group, name="front")
    assert published.address == queue.address
    assert (published.blob, published.node) == (b"\0\xff", "alpha")
    assert client.open_endpoint(memory_size=12345).memory_region.size == 12345


def test_an_unspecified_service_means_messages(client):
    own = client.endpoints.OpenEndpoint().queue_pair.address
    assert own.qkey == 0x52444d41 and own.incarnation != 0


def test_join_later(client):
    group = unique("group")
    first, second = (client.open_endpoint(group, "same", join_later=True) for _ in range(2))
    assert client.members(group) == []
    assert client.endpoints.JoinEndpoint(**ref(first)).handle == first.handle
    with refused(Code.ALREADY_EXISTS, "same"):
        client.endpoints.JoinEndpoint(**ref(second))
    client.endpoints.CloseEndpoint(**ref(second))
    assert client.directory.Resolve(group=group, name="same").address == first.queue_pair.address


def test_an_endpoint_without_a_name_follows_but_does_not_join(client):
    group = unique("group")
    client.directory.Join(group=group, members=[member("other")])
    endpoint = client.open_endpoint(group)
    assert endpoint.address_vector.size == 1
    with refused(Code.FAILED_PRECONDITION, "no name"):
        client.endpoints.JoinEndpoint(**ref(endpoint))
    assert client.members(group) == ["other"]


def test_close_takes_the_member_and_all_of_the_protection_domain(operator, new_client):
    before, group = operator.quiet_objects(), unique("group")
    client = new_client()
    endpoint = client.open_endpoint(group, "front")
    client.resources.CreateMemoryRegion(protection_domain=ref(endpoint.protection_domain), size=1)
    with refused(Code.FAILED_PRECONDITION, "closes the endpoint"):
        client.resources.DeleteQueuePair(**ref(endpoint.queue_pair))
    client.endpoints.CloseEndpoint(**ref(endpoint))
    assert operator.objects() == before | {"sessions": 1}
    assert client.members(group) == []
    for call in client.endpoints.CloseEndpoint, client.endpoints.JoinEndpoint:
        with refused(Code.NOT_FOUND):
            call(**ref(endpoint))


@pytest.mark.parametrize("fields, code, phrase", [
    ({"group": ""}, Code.INVALID_ARGUMENT, "group name"),
    ({"group": "nodes"}, Code.PERMISSION_DENIED, "choose another"),
    ({"name": "a b"}, Code.INVALID_ARGUMENT, "endpoint name"),
    ({"device": "absent0"}, Code.NOT_FOUND, "choose from"),
    ({"receive_depth": 16385}, Code.INVALID_ARGUMENT, "16384"),
    ({"options": {"sl": 8}}, Code.INVALID_ARGUMENT, "service level"),
    ({"qkey": 0x52444d41}, Code.INVALID_ARGUMENT, "reserved"),
    ({"memory_size": 2**40}, Code.INVALID_ARGUMENT, "64 GiB"),
    ({"blob": b"b" * 1025}, Code.INVALID_ARGUMENT, "1024"),
    ({"blob": b"b" * 1025, "join_later": True}, Code.INVALID_ARGUMENT, "1024"),
    ({"name": "taken"}, Code.ALREADY_EXISTS, "taken"),
], ids=lambda value: "-".join(value) if isinstance(value, dict) else "")
def test_an_open_that_fails_at_any_step_leaves_nothing(operator, new_client, fields, code, phrase):
    before, group = operator.quiet_objects(), unique("group")
    client = new_client()
    client.directory.Join(group=group, members=[member("taken")])
    with refused(code, phrase):
        client.endpoints.OpenEndpoint(
            **{"group": group, "name": "front", "service": "SERVICE_DATAGRAMS"} | fields)
    assert operator.objects() == before | {"sessions": 1}
    assert client.members(group) == ["taken"]


def test_one_of_many_racing_opens_gets_the_name(operator, beta, new_client):
    group, clients = unique("group"), [new_client(), new_client(beta)] * 4
    with ThreadPoolExecutor(len(clients)) as pool:
        tries = [pool.submit(client.open_endpoint, group, "prize") for client in clients]
    winner, = (one.result() for one in tries if not one.exception())
    assert {one.exception().code() for one in tries if one.exception()} == {Code.ALREADY_EXISTS}
    published = operator.directory.Resolve(group=group, name="prize")
    assert published.address == winner.queue_pair.address
    assert sum(len(client.resources.ListQueuePairs().queue_pairs) for client in clients[:2]) == 1


def test_a_session_that_ends_during_its_opens_leaves_nothing(operator, new_client):
    before, group = operator.quiet_objects(), unique("group")
    client = new_client()
    with ThreadPoolExecutor(4) as pool:
        tries = [pool.submit(client.open_endpoint, group, f"e{i}") for i in range(40)]
        tries[2].result()
        client.session.cancel()
    assert all(isinstance(one.exception(), (grpc.RpcError, type(None))) for one in tries)
    assert operator.quiet_objects() == before
    assert operator.members(group) == []


def test_select_path(client):
    device = client.admin.ListDevices().devices[0]
    own = client.endpoints.SelectPath()
    assert (own.device, own.port, own.device_kind) == (device.name, device.port, "soft")
    assert (own.address.gid, own.address.mtu) == (device.gid, device.mtu)
    assert not own.HasField("route")
    path = client.endpoints.SelectPath(peer=address(0), options={"traffic_class": 0x68})
    assert (path.route.gid, path.route.source_gid) == ("::ffff:127.0.0.9", device.gid)
    assert (path.route.source_gid_index, path.route.traffic_class) == (path.gid_index, 0x6a)
    with refused(Code.FAILED_PRECONDITION, "lo", "IPv6"):
        client.endpoints.SelectPath(peer={"gid": "::1"})
    with refused(Code.FAILED_PRECONDITION, "RoCE v1"):
        client.endpoints.SelectPath(peer=address(0, protocol="PROTOCOL_ROCE_V1"))


def test_select_path_takes_the_first_device_that_reaches_the_peer(namespace, start_daemon,
                                                                  new_client):
    client = new_client(start_daemon(flags=["--device", "soft:::1"], prefix=namespace.prefix))
    ipv4, ipv6 = client.admin.ListDevices(peer={"gid": "::1"}).devices
    assert (ipv4.gid, ipv6.gid) == ("", "::1") and "IPv6" in ipv4.problem
    assert [gid.chosen for gid in (*ipv4.gids, *ipv6.gids)] == [False, True]
    assert client.endpoints.SelectPath().device == ipv4.name
    assert client.endpoints.SelectPath(peer={"gid": "::1"}).device == ipv6.name
    with refused(Code.FAILED_PRECONDITION):
        client.endpoints.SelectPath(peer={"gid": "::1"}, device=ipv4.name)
    with refused(Code.INVALID_ARGUMENT, "one device"):
        client.resources.CreateQueuePair(
            protection_domain=ref(client.resources.CreateProtectionDomain()),
            completion_queue=ref(client.resources.CreateCompletionQueue(device=ipv6.name)))


def test_completion_queues_spread_over_the_engines(start_daemon, new_client):
    cpus = sorted(os.sched_getaffinity(0))[:2]
    daemon = start_daemon(flags=["--cpus", ",".join(map(str, cpus))])
    client = new_client(daemon)
    for vector in range(4):
        assert client.open_endpoint(completion_vector=vector).completion_queue.engine == (
            vector % len(cpus))
    assert {client.resources.CreateCompletionQueue().engine for _ in range(3)} == set(
        range(len(cpus)))
    status = client.admin.GetStatus()
    assert (status.pid, status.directory) == (daemon.process.popen.pid, "embedded")
    assert [(engine.index, engine.cpu) for engine in status.engines] == list(enumerate(cpus))
    assert sum(engine.queue_pairs for engine in status.engines) == status.objects["queue_pairs"]
    assert status.counters["engine_sleeps"] == sum(engine.counters["engine_sleeps"]
                                                   for engine in status.engines)


@pytest.mark.parametrize("kind", ["KIND_LATENCY", "KIND_THROUGHPUT"])
def test_benchmark(operator, kind):
    result = operator.admin.RunBenchmark(node="beta", kind=kind, size=8, seconds=0.05)
    assert 0 < result.received <= result.sent and result.device_kind == "soft"
    assert result.rtt_min_us <= result.rtt_p50_us <= result.rtt_p99_us <= result.rtt_max_us
    assert (result.rtt_min_us > 0) == (kind == "KIND_LATENCY")


@pytest.mark.parametrize("fields", [{"kind": 0}, {"size": 7}, {"size": 4097, "datagram": True},
                                    {"size": (64 << 20) + 1}, {"seconds": 0},
                                    {"seconds": 601}, {"seconds": float("nan")}], ids=str)
def test_benchmark_limits(operator, fields):
    with refused(Code.INVALID_ARGUMENT):
        operator.admin.RunBenchmark(
            **{"node": "beta", "kind": "KIND_LATENCY", "size": 64, "seconds": 0.01} | fields)


def test_benchmark_of_a_silent_node(start_daemon, closing):
    daemon = start_daemon()
    operator = closing(Client(daemon.admin_socket))
    host = operator.directory.Resolve(group="nodes", name=daemon.node).host
    operator.registry.Register(
        lease=operator.registry.GrantLease(period_ms=60_000).id, group="nodes",
        members=[{"name": "mute", "node": "mute", "host": host,
                  "address": address(17, gid=random_loopback(), mtu=1024, incarnation=1)}])
    with refused(Code.UNAVAILABLE, "mute"):
        operator.admin.RunBenchmark(node="mute", kind="KIND_LATENCY", size=64, seconds=0.01,
                                    datagram=True)
