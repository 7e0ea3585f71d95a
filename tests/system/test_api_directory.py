"""What directory.proto and registry.proto promise."""

import queue
from concurrent.futures import ThreadPoolExecutor

import pytest

from api import Change, Client, Code, address, codes, collect, member, pages, refused
from harness import unique, wait_until
from rings import exchange

pytest_plugins = ["api_fixtures"]
pytestmark = pytest.mark.host_only

OK, JOINED, LEFT = Code.OK, Change.KIND_JOINED, Change.KIND_LEFT


@pytest.fixture(params=["holder", "remote"])
def directory(request, alpha, beta, new_client):
    """The promises are the same on the daemon that holds the directory and on one that uses it."""
    return new_client(alpha if request.param == "holder" else beta).directory


def changes(page):
    return [(change.kind, change.member.name) for change in page.changes]


def test_join_gives_one_result_for_each_member(directory):
    group = unique("group")
    response = directory.Join(group=group, members=[
        member("a", blob=b"\xff" * 1024, node="ignored"), member("a", 18), member("a b"),
        member("big", blob=b"b" * 1025), {"name": "nowhere"},
        member("b", address=address(19, incarnation=5))])
    assert codes(response) == [OK, Code.ALREADY_EXISTS] + [Code.INVALID_ARGUMENT] * 3 + [OK]
    first, last = (result.member for result in response.results if result.HasField("member"))
    assert first.address.incarnation != 0 and last.address.incarnation == 5
    assert first.node in ("alpha", "beta") and first.blob == b"\xff" * 1024
    assert directory.Resolve(group=group, name="a") == first
    with refused(Code.NOT_FOUND, '"A"'):
        directory.Resolve(group=group, name="A")
    for call in directory.Join, directory.Leave:
        with refused(Code.PERMISSION_DENIED, "nodes"):
            call(group="nodes", members=[{"name": "alpha"}])


def test_leave_compares_the_incarnation(directory):
    group = unique("group")
    directory.Join(group=group, members=[member(name, address=address(17, incarnation=5))
                                         for name in "abc"])
    assert codes(directory.Leave(group=group, members=[
        {"name": "a", "incarnation": 6}, {"name": "b", "incarnation": 5}, {"name": "c"},
        {"name": "c"}])) == [Code.FAILED_PRECONDITION, OK, OK, Code.NOT_FOUND]
    assert [one.name for one in directory.ListMembers(group=group).members] == ["a"]


def test_lists_are_in_name_order_and_a_group_lasts_while_it_has_members(directory):
    prefix = unique("group")
    for group, names in ("2", "cab"), ("1", "x"):
        directory.Join(group=prefix + group, members=[member(name) for name in names])

    def groups():
        return [(group.name.removeprefix(prefix), group.members)
                for group in collect(directory.ListGroups, "groups", page_size=1)
                if group.name.startswith(prefix)]
    assert groups() == [("1", 1), ("2", 3)]
    assert [[one.name for one in page.members] for page in pages(
        directory.ListMembers, group=prefix + "2", page_size=2)] == [["a", "b"], ["c"]]
    directory.Leave(group=prefix + "1", members=[{"name": "x"}])
    assert groups() == [("2", 3)]
    assert not directory.ListMembers(group=prefix + "1").members


def test_watch_sends_a_paged_snapshot_and_then_changes(directory, client):
    group, names = unique("group"), [f"m{i:04}" for i in range(5000)]
    for half in names[:2500], names[2500:]:  # Together they are above gRPC's 4 MiB.
        client.directory.Join(group=group, members=[member(one, blob=bytes(1024)) for one in half])
    watch = directory.Watch(group=group)
    seen = [next(watch)]
    while not seen[-1].snapshot_end:
        seen.append(next(watch))
    assert [page.snapshot_begin for page in seen] == [True] + [False] * (len(seen) - 1)
    assert sorted(sum(map(changes, seen), [])) == [(JOINED, name) for name in names]

    client.directory.Join(group=unique("other"), members=[member("unrelated")])
    client.directory.Join(group=group, members=[member("late")])
    joined = next(watch)
    client.directory.Leave(group=group, members=[{"name": "m0000"}])
    left = next(watch)
    assert (changes(joined), changes(left)) == ([(JOINED, "late")], [(LEFT, "m0000")])
    assert not (joined.snapshot_begin or joined.snapshot_end)
    assert seen[0].cursor.epoch == left.cursor.epoch
    assert seen[-1].cursor.revision < joined.cursor.revision < left.cursor.revision


def test_wait_needs_both_the_count_and_the_names(directory, client):
    group = unique("group")
    client.directory.Join(group=group, members=[member("a"), member("b")])
    assert directory.Wait(group=group, members=1, names=["b", "b"]).members == 2
    for unmet in {"members": 3, "names": ["a"]}, {"members": 1, "names": ["a", "d"]}:
        with refused(Code.DEADLINE_EXCEEDED):
            directory.Wait(group=group, timeout=0.1, **unmet)
    with ThreadPoolExecutor() as pool:
        waiting = pool.submit(directory.Wait, group=group, members=3, names=["d"])
        for name in "cd":
            client.directory.Join(group=group, members=[member(name)])
    assert waiting.result().members == 4
    with refused(Code.INVALID_ARGUMENT, "member name"):
        directory.Wait(group=group, names=["a b"])
    with refused(Code.INVALID_ARGUMENT, "group name"):
        next(directory.Watch(group=""))


def test_watches_and_traffic_outlast_the_directory(start_daemon, new_session):
    holder = start_daemon()
    session = new_session(start_daemon(directory=holder))
    first, second = session.open("g", "first"), session.open("g", "second")
    exchange(first, second)
    client = session.client
    watch = client.directory.Watch(group="g")
    epoch = next(watch).cursor.epoch

    holder.kill()
    for call, fields in [(client.directory.Join, {"group": "g", "members": [member("late")]}),
                         (client.directory.Resolve, {"group": "g", "name": "first"}),
                         (client.directory.ListMembers, {"group": "g"}),
                         (client.directory.ListGroups, {})]:
        with refused(Code.UNAVAILABLE, "directory"):
            call(**fields)
    wait_until(lambda: client.admin.GetStatus().directory_problem, "the outage to be reported")
    exchange(first, second)

    holder.start()
    wait_until(lambda: not client.admin.GetStatus().directory_problem, "the directory's return")
    assert codes(client.directory.Join(group="g", members=[member("late")])) == [OK]
    for page in watch:
        assert LEFT not in dict(changes(page))
        if (JOINED, "late") in changes(page):
            break
    assert page.cursor.epoch != epoch


def registered(name, incarnation=1):
    return member(name, address=address(17, incarnation=incarnation), node="elsewhere")


def test_members_end_with_their_lease(operator):
    registry, group = operator.registry, unique("group")
    for period in 99, 3_600_001:
        with refused(Code.INVALID_ARGUMENT, "100 ms to one hour"):
            registry.GrantLease(period_ms=period)
    long, short = registry.GrantLease(period_ms=3_600_000), registry.GrantLease(period_ms=1000)
    for lease, name in (short, "short"), (long, "long"):
        assert codes(registry.Register(lease=lease.id, group=group,
                                       members=[registered(name)])) == [OK]
    wait_until(lambda: operator.members(group) == ["long"], "the short lease to end")
    assert registry.RenewLease(id=long.id) == long
    with refused(Code.NOT_FOUND):
        registry.RenewLease(id=short.id)
    with refused(Code.NOT_FOUND):
        registry.Register(lease=short.id, group=group, members=[registered("short")])
    for lease in short, long:
        registry.RevokeLease(id=lease.id)
    assert operator.members(group) == []


def test_take_over_and_unregister_as_a_feed_sees_them(operator):
    registry, group, requests = operator.registry, unique("group"), queue.SimpleQueue()
    old, new = (registry.GrantLease(period_ms=60_000).id for _ in range(2))
    registry.Register(lease=old, group=group, members=[registered("a"), registered("b")])
    feed = registry.Feed(iter(requests.get, None))
    try:
        requests.put({"watch": 7, "group": group})
        first = next(feed)
        assert (first.watch, first.page.snapshot_end, len(first.page.changes)) == (7, True, 2)
        assert codes(registry.Register(lease=new, group=group, take_over=True, members=[
            registered("a"), registered("b", incarnation=2)])) == [OK, Code.ALREADY_EXISTS]
        registry.Unregister(lease=old, group=group, members=[
            {"name": "a", "incarnation": 1}, {"name": "b", "incarnation": 2}])
        assert len(registry.ListMembers(group=group).members) == 2
        registry.RevokeLease(id=old)
        assert changes(next(feed).page) == [(LEFT, "b")]
        registry.Unregister(lease=new, group=group, members=[{"name": "a", "incarnation": 1}])
        assert changes(next(feed).page) == [(LEFT, "a")]
    finally:
        requests.put(None)


def test_a_daemon_without_the_directory_says_where_it_is(alpha, beta, closing):
    with refused(Code.FAILED_PRECONDITION, alpha.admin_socket):
        closing(Client(beta.admin_socket)).registry.GrantLease(period_ms=1000)
