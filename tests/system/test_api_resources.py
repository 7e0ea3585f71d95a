"""What resources.proto promises about objects."""

import pytest

from api import DEFAULT_QKEY, Code, address, pages, ref, refused

pytest_plugins = ["api_fixtures"]
pytestmark = pytest.mark.host_only

LISTS = {"ProtectionDomain": "protection_domains", "MemoryRegion": "memory_regions",
         "CompletionQueue": "completion_queues", "QueuePair": "queue_pairs",
         "AddressHandle": "address_handles", "AddressVector": "address_vectors"}


def creator(client, kind):
    """Makes what that kind needs, and returns a function that creates one of it."""
    needs = {}
    if kind not in ("ProtectionDomain", "CompletionQueue"):
        needs["protection_domain"] = ref(client.resources.CreateProtectionDomain())
    if kind == "QueuePair":
        needs["completion_queue"] = ref(client.resources.CreateCompletionQueue(depth=65536))
    if kind == "MemoryRegion":
        needs["size"] = 1
    if kind == "AddressHandle":
        needs["destination"] = address(0)
    return lambda **fields: getattr(client.resources, "Create" + kind)(**(needs | fields))


def methods(client, kind):
    return (getattr(client.resources, name) for name in (f"Get{kind}", f"List{kind}s",
                                                         f"Delete{kind}"))


@pytest.mark.parametrize("kind", LISTS)
def test_create_get_list_delete(client, kind):
    create, (get, list_page, delete) = creator(client, kind), methods(client, kind)
    made = [create(name="Name"), create(name="name"), create(), create()]
    assert len({one.name for one in made} - {""}) == 4
    assert get(name="Name") == get(**ref(made[0])) == made[0]
    with refused(Code.ALREADY_EXISTS, '"name"'):
        create(name="name")
    assert [list(getattr(page, LISTS[kind])) for page in pages(list_page, page_size=2)] == [
        made[:2], made[2:]]
    delete(name="Name")
    delete(**ref(made[2]))
    assert list(getattr(list_page(), LISTS[kind])) == [made[1], made[3]]


@pytest.mark.parametrize("kind", LISTS)
def test_stale_foreign_and_mistyped_handles_reach_nothing(client, new_client, kind):
    create, (get, list_page, delete) = creator(client, kind), methods(client, kind)
    stale = create(name="again")
    delete(**ref(stale))
    successor = create(name="again")
    foreign = creator(new_client(), kind)()
    mistyped = creator(client, "MemoryRegion" if kind == "CompletionQueue" else "CompletionQueue")()
    for handle in stale.handle, foreign.handle, mistyped.handle, 2**64 - 1:
        for call in get, delete:
            with refused(Code.NOT_FOUND, handle):
                call(handle=handle)
    with refused(Code.INVALID_ARGUMENT, "name or handle"):
        get()
    assert list(getattr(list_page(), LISTS[kind])) == [successor]


def test_the_rules_for_names(client):
    for name in "7", "a.b_c-d:e@f", "n" * 128:
        assert client.resources.CreateProtectionDomain(name=name).name == name
    for name in "-a", "a b", "a/b", "n" * 129, "caf\u00e9", "a\n\x1b[2J", "n" * 100_000:
        with refused(Code.INVALID_ARGUMENT, "1 to 128"):
            client.resources.CreateProtectionDomain(name=name)


def test_page_sizes(client):
    handles = [client.resources.CreateProtectionDomain().handle for _ in range(1001)]
    for asked, sizes in (0, [100] * 10 + [1]), (1000, [1000, 1]), (2**32 - 1, [1000, 1]):
        found = [page.protection_domains
                 for page in pages(client.resources.ListProtectionDomains, page_size=asked)]
        assert [len(page) for page in found] == sizes
        assert [one.handle for page in found for one in page] == handles
    with refused(Code.INVALID_ARGUMENT, "next_page_token"):
        client.resources.ListProtectionDomains(page_token="not a token")


def test_paging_carries_on_after_the_last_item_is_deleted(client):
    made = [client.resources.CreateProtectionDomain() for _ in range(4)]
    first = client.resources.ListProtectionDomains(page_size=2)
    client.resources.DeleteProtectionDomain(**ref(made[1]))
    made.append(client.resources.CreateProtectionDomain())
    rest = client.resources.ListProtectionDomains(page_token=first.next_page_token)
    assert list(rest.protection_domains) == made[2:]


def test_a_delete_of_something_in_use_names_the_users(client):
    resources = client.resources
    parts = {"protection_domain": ref(resources.CreateProtectionDomain())}
    resources.CreateMemoryRegion(name="buffers", size=1, **parts)
    parts["address_vector"] = ref(resources.CreateAddressVector(name="peers", **parts))
    parts["completion_queue"] = ref(resources.CreateCompletionQueue())
    resources.CreateQueuePair(name="worker", **parts)
    with refused(Code.FAILED_PRECONDITION, "buffers", "peers", "worker"):
        resources.DeleteProtectionDomain(**parts["protection_domain"])
    with refused(Code.FAILED_PRECONDITION, "worker"):
        resources.DeleteCompletionQueue(**parts["completion_queue"])
    with refused(Code.FAILED_PRECONDITION, "worker"):
        resources.DeleteAddressVector(name="peers")
    resources.DeleteQueuePair(name="worker")
    resources.DeleteAddressVector(name="peers")
    resources.DeleteMemoryRegion(name="buffers")
    resources.DeleteCompletionQueue(**parts["completion_queue"])
    resources.DeleteProtectionDomain(**parts["protection_domain"])


def test_depths_and_defaults(client):
    create = creator(client, "CompletionQueue")
    assert [create(depth=depth).depth for depth in (0, 1, 100, 65536)] == [1024, 1, 128, 65536]
    create = creator(client, "QueuePair")
    plain, asked = create(), create(send_depth=3, receive_depth=16384, qkey=0)
    assert (plain.send_depth, plain.receive_depth, plain.address.qkey) == (256, 256, DEFAULT_QKEY)
    assert (asked.send_depth, asked.receive_depth, asked.address.qkey) == (4, 16384, 0)
    assert (plain.address_vector, plain.failure) == ("", "")
    assert plain.address.qpn != asked.address.qpn
    assert 0 != plain.address.incarnation != asked.address.incarnation


@pytest.mark.parametrize("kind, fields, phrase", [
    ("MemoryRegion", {"size": 0}, "64 GiB"),
    ("MemoryRegion", {"size": (64 << 30) + 1}, "64 GiB"),
    ("CompletionQueue", {"depth": 65537}, "65536"),
    ("QueuePair", {"send_depth": 16385}, "16384"),
    ("QueuePair", {"receive_depth": 2**32 - 1}, "16384"),
    ("QueuePair", {"qkey": 0x80000000}, "below 0x80000000"),
    ("QueuePair", {"qkey": 0x52444d41}, "reserved"),
    ("AddressHandle", {"destination": {}}, "no gid"),
    ("AddressHandle", {"destination": address(0, protocol=9)}, "protocol 9"),
    ("AddressHandle", {"options": {"flow_label": 1 << 20}}, "flow label"),
    ("AddressHandle", {"options": {"sl": 8}}, "0 to 7"),
    ("AddressHandle", {"options": {"path_bits": 1}}, "InfiniBand"),
    ("AddressHandle", {"options": {"global": False}}, "GRH"),
    ("AddressHandle", {"options": {"gid_index": 99}}, "leave the index out"),
    ("AddressVector", {"options": {"hop_limit": 256}}, "hop limit"),
    ("AddressVector", {"follow_group": "a b"}, "group name"),
])
def test_a_refused_create_changes_nothing(operator, new_client, kind, fields, phrase):
    operator.quiet_objects()
    create = creator(new_client(), kind)
    before = operator.objects()
    with refused(Code.INVALID_ARGUMENT, phrase):
        create(**fields)
    assert operator.objects() == before


def test_a_queue_pair_needs_room_in_its_completion_queue(client):
    queue = ref(client.resources.CreateCompletionQueue(depth=64))
    create = creator(client, "QueuePair")
    first = create(completion_queue=queue, send_depth=32, receive_depth=16)
    assert client.resources.GetCompletionQueue(**queue).committed == 48
    with refused(Code.RESOURCE_EXHAUSTED, "room for 16"):
        create(completion_queue=queue, send_depth=16, receive_depth=1)
    create(completion_queue=queue, send_depth=8, receive_depth=8)
    client.resources.DeleteQueuePair(**ref(first))
    assert client.resources.GetCompletionQueue(**queue).committed == 16


def test_protection_domains_cannot_be_mixed(client):
    with refused(Code.INVALID_ARGUMENT, "protection domain"):
        creator(client, "QueuePair")(address_vector=client.new_vector())


def test_an_address_handle_reports_its_whole_route(client):
    create = creator(client, "AddressHandle")
    plain = create(destination=address(0, sl=5)).route
    assert plain.gid == "::ffff:127.0.0.9"
    assert plain.source_gid == client.admin.ListDevices().devices[0].gid
    assert (plain.netdev, plain.hop_limit, plain.traffic_class, plain.sl) == ("lo", 64, 2, 5)
    assert getattr(plain, "global") and 0 < plain.flow_label < 1 << 20
    asked = create(destination=address(0, sl=5), options={
        "flow_label": 0x12345, "traffic_class": 0x69, "hop_limit": 9, "sl": 0, "static_rate": 3})
    route = asked.route
    assert (route.flow_label, route.udp_source_port) == (0x12345, 0xe341)
    assert (route.traffic_class, route.hop_limit, route.sl, route.static_rate) == (0x6a, 9, 0, 3)
