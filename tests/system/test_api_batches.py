"""Batch calls on address vectors, and the limits of every batch."""

import pytest

from api import (DEFAULT_QKEY, MAX_BATCH, Code, Entry, address, codes, collect, member, ref,
                 refused)
from harness import unique, wait_until

pytest_plugins = ["api_fixtures"]
pytestmark = pytest.mark.host_only

OK = Code.OK
# Each byte takes four in an error's message.
UNPRINTABLE = "\x01" * 200


def longest(number):
    return str(number).rjust(128, "n")


def test_insert_gives_one_result_for_each_address(client):
    vector = client.new_vector()
    response = client.resources.InsertAddresses(address_vector=vector, items=[
        {"name": "first", "address": address(17)},
        {"text": "not an address"},
        {"text": "fi_addr_ib_ud://::ffff:127.0.0.9:1a3/0/ffff/0"},
        {"text": "127.0.0.9"},
        {"address": address(17)},
        {"name": "first", "address": address(18)},
        {"address": address(1 << 24)},
        {},
        {"name": "last", "address": address(19, qkey=0, pkey=0x8001, sl=3, mtu=512)}])
    bad = Code.INVALID_ARGUMENT
    assert codes(response) == [OK, bad, OK, bad, OK, Code.ALREADY_EXISTS, bad, bad, OK]
    for result in response.results:
        assert result.HasField("entry") != bool(result.status.message)
    first, _, pasted, _, again, *_, last = (result.entry for result in response.results)
    assert again == first and first.state == Entry.STATE_IDLE
    assert (first.address.gid, first.address.qkey, first.address.pkey) == (
        "::ffff:127.0.0.9", DEFAULT_QKEY, 0xffff)
    assert (pasted.name, pasted.address.qpn) == ("", 0x1a3)
    assert (last.address.qkey, last.address.pkey, last.address.sl, last.address.mtu) == (
        0, 0x8001, 3, 512)
    assert collect(client.resources.ListAddresses, "entries", address_vector=vector,
                   page_size=2) == [first, pasted, last]
    assert client.resources.GetAddressVector(**vector).size == 3


def test_lookup_and_remove_take_any_key(client):
    vector, resources = client.new_vector(), client.resources
    items = [member("a", 17), member("b", 18), member("c", 19)]
    entries = [result.entry for result in resources.InsertAddresses(address_vector=vector,
                                                                    items=items).results]
    keys = [{"peer_id": entries[0].peer_id}, {"name": "nobody"}, {"name": "b"}, {},
            {"address": address(19, qkey=5)}]
    for call in resources.LookupAddresses, resources.RemoveAddresses:
        response = call(address_vector=vector, keys=keys)
        assert codes(response) == [OK, Code.NOT_FOUND, OK, Code.INVALID_ARGUMENT, OK]
        assert [result.entry for result in response.results[::2]] == entries
    assert resources.GetAddressVector(**vector).size == 0

    resources.InsertAddresses(address_vector=vector, items=items)
    stale = [{"peer_id": entry.peer_id} for entry in entries] + [{"peer_id": 0}]
    assert set(codes(resources.RemoveAddresses(address_vector=vector, keys=stale))) == {
        Code.NOT_FOUND}


def test_a_vector_follows_its_group(beta, client, new_client):
    group, remote = unique("group"), new_client(beta)
    remote.directory.Join(group=group, members=[member("early")])
    vector = client.new_vector(follow_group=group)

    def entries():
        return {entry.name: entry for entry in collect(client.resources.ListAddresses, "entries",
                                                       address_vector=vector)}
    early = entries()["early"]
    assert early.followed
    client.resources.InsertAddresses(address_vector=vector, items=[member("inserted", 18)])
    assert codes(client.resources.RemoveAddresses(address_vector=vector, keys=[
        {"name": "early"}])) == [Code.FAILED_PRECONDITION]

    remote.close()
    wait_until(lambda: list(entries()) == ["inserted"], "the member to go")
    client.directory.Join(group=group, members=[member("early")])
    assert wait_until(lambda: entries().get("early"), "its return").peer_id != early.peer_id


def test_a_batch_above_the_limit_changes_nothing(client):
    vector, group = client.new_vector(), unique("group")
    items = [member(f"m{qpn}", qpn) for qpn in range(1, MAX_BATCH + 2)]
    keys = [{"name": item["name"]} for item in items]
    client.resources.InsertAddresses(address_vector=vector, items=items[:1])
    client.directory.Join(group=group, members=items[:1])
    for call, fields in [
            (client.resources.InsertAddresses, {"address_vector": vector, "items": items}),
            (client.resources.LookupAddresses, {"address_vector": vector, "keys": keys}),
            (client.resources.RemoveAddresses, {"address_vector": vector, "keys": keys}),
            (client.directory.Join, {"group": group, "members": items}),
            (client.directory.Leave, {"group": group, "members": keys})]:
        with refused(Code.INVALID_ARGUMENT, f"at most {MAX_BATCH}"):
            call(**fields)
    assert client.resources.GetAddressVector(**vector).size == 1
    assert client.members(group) == ["m1"]


def largest_members():
    return [{"name": longest(i), "address": {
        "gid": "2001:db8:aaaa:bbbb:cccc:dddd:eeee:ffff", "protocol": "PROTOCOL_ROCE_V2",
        "lid": 0xbfff, "qpn": 0xfffffe - i, "qkey": 0x7fffffff, "sl": 7, "mtu": 4096,
        "incarnation": 2**64 - 1}} for i in range(MAX_BATCH)]


def check_all_failed(response, code, cause, remedy):
    assert codes(response) == [code] * MAX_BATCH
    for result in response.results:
        message = getattr(result, "status", result).message
        assert cause in message and remedy in message, message


def test_a_full_batch_of_the_largest_entries_fits_a_default_client(client):
    vector, items = client.new_vector(), largest_members()
    keys = [{"name": item["name"]} for item in items]
    for response in (client.resources.InsertAddresses(address_vector=vector, items=items),
                     client.resources.LookupAddresses(address_vector=vector, keys=keys),
                     client.resources.RemoveAddresses(address_vector=vector, keys=keys)):
        assert [result.entry.name for result in response.results] == [key["name"] for key in keys]


def test_a_full_batch_of_failed_inserts_fits_a_default_client(client):
    check_all_failed(
        client.resources.InsertAddresses(address_vector=client.new_vector(),
                                         items=[member(UNPRINTABLE)] * MAX_BATCH),
        Code.INVALID_ARGUMENT, "entry name", "is not valid; use 1 to 128")


@pytest.mark.parametrize("method", ["LookupAddresses", "RemoveAddresses"])
def test_a_full_batch_of_missing_keys_fits_a_default_client(client, method):
    check_all_failed(
        getattr(client.resources, method)(address_vector=client.new_vector(name=longest(0)),
                                          keys=[{"name": longest(1)}] * MAX_BATCH),
        Code.NOT_FOUND, "has no entry", "rdmactl av show")


def test_a_full_batch_of_unreachable_entries_fits_a_default_client(new_session):
    endpoint, item = new_session().open(), largest_members()[0]
    resources, vector = endpoint.client.resources, ref(endpoint.info.address_vector)
    # A device on IPv4 has no source for an IPv6 peer, so nothing is sent.
    peer = resources.InsertAddresses(address_vector=vector, items=[item]).results[0].entry.peer_id
    endpoint.try_send(peer, b"")
    whole = endpoint.entry(peer_id=peer)
    assert whole.state == Entry.STATE_UNREACHABLE
    results = resources.LookupAddresses(address_vector=vector,
                                        keys=[{"peer_id": peer}] * MAX_BATCH).results
    assert len(results) == MAX_BATCH
    last = results[-1].entry
    assert (last.name, last.address) == (whole.name, whole.address)
    assert (last.problem[:40], last.problem[-40:]) == (whole.problem[:40], whole.problem[-40:])


def test_full_batches_of_members_fit_a_default_client(start_daemon, new_client):
    holder = start_daemon(longest("holder"))
    client = new_client(start_daemon(longest("user"), directory=holder))
    group, members = longest("group"), [one | {"blob": b"b" * 150} for one in largest_members()]
    assert codes(client.directory.Join(group=group, members=members)) == [OK] * MAX_BATCH
    assert client.directory.Resolve(group=group, name=longest(0)).blob == b"b" * 150
    assert codes(client.directory.Join(group=group, members=members)) == [
        Code.ALREADY_EXISTS] * MAX_BATCH


def test_a_full_batch_of_failed_joins_fits_a_default_client(client):
    check_all_failed(client.directory.Join(group="g", members=[member(UNPRINTABLE)] * MAX_BATCH),
                     Code.INVALID_ARGUMENT, "member name", "is not valid; use 1 to 128")


def test_a_full_batch_of_failed_leaves_fits_a_default_client(client):
    check_all_failed(client.directory.Leave(group="g", members=[{"name": UNPRINTABLE}] * MAX_BATCH),
                     Code.NOT_FOUND, "has not joined", "only the session that joined")


def test_a_full_batch_of_failed_registrations_fits_a_default_client(operator):
    lease = operator.registry.GrantLease(period_ms=60_000).id
    one = {"name": longest(0), "node": longest(1), "address": address(17, incarnation=1)}
    request = {"lease": lease, "group": longest(unique("group"))}
    operator.registry.Register(members=[one], **request)
    try:
        assert codes(operator.registry.Register(members=[one] * MAX_BATCH, **request)) == [
            Code.ALREADY_EXISTS] * MAX_BATCH
    finally:
        operator.registry.RevokeLease(id=lease)
