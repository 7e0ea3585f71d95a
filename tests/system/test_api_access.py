"""The sockets, sessions, and who may see and do what."""

import contextlib
import os
import stat

import pytest
from google.protobuf.descriptor_pb2 import FileDescriptorProto
from google.protobuf.descriptor_pool import DescriptorPool
from google.protobuf.message_factory import MessageFactory

from api import MESSAGES, Client, Code, codes, collect, member, ref, refused
from harness import TIMEOUT, unique, wait_until
from rings import REGION, Attachment, exchange

pytest_plugins = ["api_fixtures"]
host_only = pytest.mark.host_only
needs_root = pytest.mark.skipif(os.geteuid() != 0, reason="needs root; it also runs in the guest")
PUBLIC = {f"rdmad.v1.{name}"
          for name in ("Admin", "Config", "Directory", "Doctor", "Endpoints", "Fabric", "Messages",
                       "Monitor", "Resources", "Work")}
STRANGER = 54321


@host_only
@pytest.mark.parametrize("name", ["admin.sock", "client.sock"])
def test_health_needs_no_session(alpha, closing, name):
    health = closing(Client(alpha.run_dir / name)).health
    serving = MESSAGES["health"].HealthCheckResponse.SERVING
    for service in "", *PUBLIC:
        assert health.Check(service=service).status == serving
    with refused(Code.NOT_FOUND):
        health.Check(service="rdmad.v1.Other")


@host_only
@pytest.mark.parametrize("name, extra", [("admin.sock", {"rdmad.v1.Registry"}),
                                         ("client.sock", set())])
def test_reflection_describes_what_the_socket_serves(alpha, closing, name, extra):
    listing, file = closing(Client(alpha.run_dir / name)).reflection.ServerReflectionInfo(
        [{"list_services": "*"}, {"file_containing_symbol": "rdmad.v1.Resources"}])
    names = {service.name for service in listing.list_services_response.service}
    assert {name for name in names if name.startswith("rdmad.")} == PUBLIC | extra
    served = FileDescriptorProto.FromString(file.file_descriptor_response.file_descriptor_proto[0])
    declared = MESSAGES["resources"].DESCRIPTOR.services_by_name["Resources"]
    assert [one.name for one in served.service[0].method] == [one.name for one in declared.methods]


@host_only
def test_health_can_be_called_knowing_only_what_reflection_says(alpha, closing):
    client = closing(Client(alpha.client_socket))
    [listing] = client.reflection.ServerReflectionInfo([{"list_services": "*"}])
    files = {}
    for service in listing.list_services_response.service:
        [answer] = client.reflection.ServerReflectionInfo(
            [{"file_containing_symbol": service.name}])
        files[service.name] = answer.file_descriptor_response.file_descriptor_proto
        assert files[service.name], service.name

    pool = DescriptorPool()
    pool.AddSerializedFile(files["grpc.health.v1.Health"][0])
    methods = pool.FindServiceByName("grpc.health.v1.Health").methods
    assert [method.name for method in methods] == ["Check", "Watch"]
    for method in methods:
        call = client.channel.unary_stream(f"/grpc.health.v1.Health/{method.name}")
        request, response = (MessageFactory(pool).GetPrototype(kind)
                             for kind in (method.input_type, method.output_type))
        answer = next(call(request(service="rdmad.v1.Admin").SerializeToString(), timeout=TIMEOUT))
        assert response.FromString(answer).status == response.SERVING


@host_only
@pytest.mark.parametrize("umask", [0, 0o077])
def test_socket_modes_do_not_depend_on_the_umask(start_daemon, umask):
    daemon = start_daemon(umask=umask)
    modes = {path.name: stat.S_IMODE(path.stat().st_mode) for path in daemon.run_dir.iterdir()}
    assert modes == {"admin.sock": 0o600, "client.sock": 0o660, "attach.sock": 0o660, "lock": 0o600,
                     "update.sock": 0o600}


@host_only
def test_client_socket_has_no_registry_and_no_benchmark(client):
    with refused(Code.UNIMPLEMENTED):
        client.registry.GrantLease(period_ms=1000)
    with refused(Code.PERMISSION_DENIED, "admin"):
        client.admin.RunBenchmark(node="beta", kind="KIND_LATENCY", size=64, seconds=0.01)


@host_only
def test_without_a_session_a_client_can_only_look(alpha, closing):
    visitor = closing(Client(alpha.client_socket))
    assert visitor.admin.GetStatus().node == "alpha"
    assert visitor.endpoints.SelectPath().address.gid == visitor.admin.ListDevices().devices[0].gid
    assert visitor.members("nodes") == ["alpha", "beta"]
    for call in (visitor.resources.CreateProtectionDomain, visitor.resources.ListQueuePairs,
                 visitor.open_endpoint, lambda: visitor.directory.Join(group="g"),
                 lambda: visitor.directory.Leave(group="g")):
        with refused(Code.UNAUTHENTICATED, "OpenSession"):
            call()


@host_only
def test_a_wrong_token_is_refused_even_on_the_admin_socket(alpha, beta, new_client, closing):
    for path in alpha.client_socket, alpha.admin_socket:
        with refused(Code.UNAUTHENTICATED, "open a new session"):
            closing(Client(path, new_client(beta).token)).resources.CreateProtectionDomain()


@host_only
@pytest.mark.parametrize("end", [Client.end_session, lambda client: client.session.cancel(),
                                 Client.close], ids=["closed", "cancelled", "disconnected"])
def test_objects_and_members_end_with_the_stream(alpha, operator, new_client, closing, end):
    before, group = operator.quiet_objects(), unique("group")
    client = new_client()
    endpoint = client.open_endpoint(group, "endpoint")
    client.resources.CreateAddressHandle(protection_domain=ref(endpoint.protection_domain),
                                         destination=endpoint.queue_pair.address)
    client.directory.Join(group=group, members=[member("direct")])
    assert operator.members(group) == ["direct", "endpoint"]
    assert all(count > before[kind] for kind, count in operator.objects().items())

    end(client)
    wait_until(lambda: operator.objects() == before, "the session's objects to go")
    assert operator.members(group) == []
    with refused(Code.UNAUTHENTICATED, "has ended"):
        closing(Client(alpha.client_socket, client.token)).resources.CreateProtectionDomain()


@host_only
def test_the_operators_objects_outlive_its_connection(alpha, operator):
    with contextlib.closing(Client(alpha.admin_socket)) as first:
        made = first.resources.CreateProtectionDomain()
    assert made.owner == "operator"
    assert operator.resources.GetProtectionDomain(**ref(made)) == made
    operator.resources.DeleteProtectionDomain(**ref(made))


@host_only
def test_names_are_per_owner(operator, new_client):
    name, first, second = unique("pd"), new_client(), new_client()
    one = first.resources.CreateProtectionDomain(name=name)
    assert operator.resources.GetProtectionDomain(name=name) == one
    with refused(Code.NOT_FOUND, name):
        second.resources.GetProtectionDomain(name=name)

    two = second.resources.CreateProtectionDomain(name=name)
    assert one.owner != two.owner
    assert list(first.resources.ListProtectionDomains().protection_domains) == [one]
    assert second.resources.GetProtectionDomain(name=name) == two
    everything = collect(operator.resources.ListProtectionDomains, "protection_domains")
    assert one in everything and two in everything
    with refused(Code.INVALID_ARGUMENT, "give its handle"):
        operator.resources.DeleteProtectionDomain(name=name)
    operator.resources.DeleteProtectionDomain(**ref(one))
    assert not first.resources.ListProtectionDomains().protection_domains


@host_only
def test_objects_of_two_owners_cannot_be_combined(operator, new_client):
    owner, other = new_client(), new_client()
    theirs, ours = owner.open_endpoint(), other.open_endpoint()
    for caller, code in (other, Code.NOT_FOUND), (operator, Code.PERMISSION_DENIED):
        with refused(code):
            caller.resources.CreateMemoryRegion(protection_domain=ref(theirs.protection_domain),
                                                size=1)
        for call in caller.resources.InsertAddresses, caller.resources.RemoveAddresses:
            with refused(code):
                call(address_vector=ref(theirs.address_vector))
    for call in other.resources.LookupAddresses, other.resources.ListAddresses:
        with refused(Code.NOT_FOUND):
            call(address_vector=ref(theirs.address_vector))
    with refused(Code.NOT_FOUND, "completion queue"):
        other.resources.CreateQueuePair(protection_domain=ref(ours.protection_domain),
                                        completion_queue=ref(theirs.completion_queue))
    for call in other.endpoints.JoinEndpoint, other.endpoints.CloseEndpoint:
        with refused(Code.NOT_FOUND):
            call(**ref(theirs))
    assert owner.resources.GetQueuePair(**ref(theirs.queue_pair)) == theirs.queue_pair


@host_only
def test_only_the_session_that_joined_a_member_can_remove_it(new_client):
    group, owner, other = unique("group"), new_client(), new_client()
    owner.directory.Join(group=group, members=[member("mine")])
    assert codes(other.directory.Leave(group=group, members=[{"name": "mine"}])) == [Code.NOT_FOUND]
    assert other.members(group) == ["mine"]


@contextlib.contextmanager
def as_stranger(daemon, groups):
    """The kernel judges a connection, and names its peer, by the effective ids."""
    uid, gid, own_groups = os.geteuid(), os.getegid(), os.getgroups()
    mode = daemon.run_dir.stat().st_mode
    daemon.run_dir.chmod(0o755)
    try:
        os.setgroups(groups)
        os.setegid(STRANGER)
        os.seteuid(STRANGER)
        yield
    finally:
        os.seteuid(uid)
        os.setegid(gid)
        os.setgroups(own_groups)
        daemon.run_dir.chmod(mode)


@needs_root
def test_another_user_in_the_daemons_group_is_a_client_and_no_more(alpha, operator, new_session,
                                                                   closing):
    group = unique("group")
    domain = ref(operator.resources.CreateProtectionDomain())
    region = operator.resources.CreateMemoryRegion(protection_domain=domain, size=1)
    root = new_session()
    with as_stranger(alpha, groups=[os.getegid()]):
        session = new_session()
        endpoint = session.open(group, "stranger")
        with refused(Code.UNAVAILABLE, "Permission denied"):
            closing(Client(alpha.admin_socket)).admin.GetStatus()
    assert f"uid {STRANGER}, pid {os.getpid()}" in endpoint.info.queue_pair.owner
    exchange(endpoint, session.open(group, "friend"))
    assert session.attachment.ask(REGION, region.handle).code == Code.NOT_FOUND.value[0]
    assert root.attachment.get(REGION, region.handle).bytes == 1
    operator.resources.DeleteMemoryRegion(**ref(region))
    operator.resources.DeleteProtectionDomain(**domain)


@needs_root
def test_a_user_outside_the_daemons_group_cannot_connect(alpha, closing):
    with as_stranger(alpha, groups=[]):
        assert alpha.client_socket.exists()
        with pytest.raises(PermissionError):
            Attachment(alpha.run_dir)
        for path in alpha.client_socket, alpha.admin_socket:
            with refused(Code.UNAVAILABLE, "Permission denied"):
                closing(Client(path)).admin.GetStatus()
