"""What each role may do, and the group rules, on client.sock and over TLS."""

import contextlib
import os
import queue
import socket
import types

import pytest

from api import MESSAGES, Client, Code, Service, codes, collect, member, pages, ref, refused
from authority import Authority
from harness import BIN, Daemon, Process, failed, random_loopback, unique, wait_until

pytest_plugins = ["api_fixtures"]
pytestmark = pytest.mark.host_only
needs_root = pytest.mark.skipif(os.geteuid() != 0, reason="needs root to act as other users")
PORT = 7471
DENIED = Code.PERMISSION_DENIED
OTHER_UID = os.geteuid() + 54321
RULES = f"""
[[groups]]
name = "joinable-*"
join = ["uid:{os.geteuid()}", "cert:front-*"]

[[groups]]
name = "visible-*"
watch = ["uid:{os.geteuid()}", "cert:front-*"]

[[groups]]
name = "closed-*"
join = ["uid:{OTHER_UID}", "cert:back-*"]

[[groups]]
name = "holders-*"
join = ["*"]
nodes = ["holder"]

[[groups]]
name = "others-*"
join = ["*"]
nodes = ["n?"]
"""


class Site:
    """A daemon that listens and has RULES, and the issuer of its callers' certificates."""

    def __init__(self, folder):
        self.folder = folder
        self.host = random_loopback()
        self.address = f"{self.host}:{PORT}"
        self.authority = Authority(folder / "ca")
        (folder / "rules.toml").write_text(RULES)
        self.daemon = Daemon("holder", flags=[
            "--config", folder / "rules.toml", "--listen", self.address,
            "--tls-dir", self.issue("holder", "node", "--host", self.host)])

    def issue(self, name, role, *flags):
        return self.authority.issue(name, self.folder / unique("tls"), *flags, role=role)

    def sign(self, subject, seconds=3600):
        return self.authority.sign(subject, self.host, self.folder / unique("tls"), seconds=seconds)

    def close(self):
        self.daemon.close()


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    with contextlib.closing(Site(tmp_path_factory.mktemp("site"))) as made:
        yield made


@pytest.fixture
def connect(site, closing):
    return lambda name, role: closing(Client(site.address, tls_dir=site.issue(name, role)))


@pytest.fixture
def admin(site, closing):
    return closing(Client(site.daemon.admin_socket)).open_session()


@pytest.fixture(params=["uid", "certificate"])
def caller(request, site, connect, closing):
    """Whom the rules let join joinable-* and watch visible-*."""
    if request.param == "uid":
        return closing(Client(site.daemon.client_socket)).open_session()
    return connect("front-1", "client").open_session()


def every_method(client, files=("admin", "config", "directory", "endpoints", "messages", "registry",
                                "doctor", "fabric", "monitor", "resources", "work")):
    """Yields a name and a function that calls it, for all that the .proto files declare."""
    for file in files:
        for service in MESSAGES[file].DESCRIPTOR.services_by_name.values():
            stub = Service(client, file, service.name)
            for method in service.methods:
                def call(send=getattr(stub, method.name), method=method):
                    fields = {"group": "g"} if "group" in method.input_type.fields_by_name else {}
                    answer = send([fields]) if method.client_streaming else send(**fields)
                    return next(answer) if method.server_streaming else answer
                yield f"{service.name}.{method.name}", call


def denied_methods(client, untried=None):
    """Those that give PERMISSION_DENIED, and all the others."""
    denied, others = set(), set()
    for name, call in every_method(client):
        if name == untried:
            continue
        try:
            call()
            others.add(name)
        except StopIteration:
            others.add(name)
        except Exception as error:
            (denied if error.code() == DENIED else others).add(name)
    return denied, others


def exchange(client, **fields):
    return next(Service(client, "messages", "Messages").Exchange([{"open": fields}]))


def registered(node, name):
    return member(name, node=node, address={"gid": "127.0.0.9", "qpn": 17, "incarnation": 5})


@contextlib.contextmanager
def feed_of(client):
    requests = queue.SimpleQueue()
    try:
        yield requests, client.registry.Feed(iter(requests.get, None))
    finally:
        requests.put(None)


def test_an_admin_is_refused_nothing_and_sees_every_object(site, connect):
    boss, client = connect("boss", "admin"), connect("front-1", "client").open_session()
    assert denied_methods(boss, untried="Admin.Upgrade")[0] == set()
    theirs = client.resources.CreateProtectionDomain()
    assert "client certificate front-1" in theirs.owner
    assert boss.resources.GetProtectionDomain(**ref(theirs)) == theirs
    assert boss.resources.CreateProtectionDomain().owner == "operator"
    status = boss.admin.GetStatus()
    assert (status.listen, status.certificate_problem) == (site.address, "")
    assert status.certificate_expires.endswith("Z")


def test_a_client_has_its_own_objects_and_orders_no_traffic(connect, admin):
    client = connect("front-1", "client")
    with refused(Code.UNAUTHENTICATED, "OpenSession"):
        client.resources.CreateProtectionDomain()
    registry = {name for name, _ in every_method(client, ["registry"])}
    assert denied_methods(client.open_session())[0] == registry | {
        "Config.Reload", "Config.Export", "Fabric.ForgetNodes", "Admin.Upgrade",
        "Admin.RunBenchmark", "Admin.Ping", "Doctor.Compare", "Fabric.Mesh", "Fabric.PingPaths"}
    with refused(Code.NOT_FOUND):
        client.resources.GetProtectionDomain(**ref(admin.resources.CreateProtectionDomain()))


def test_a_node_reads_and_probes_but_has_no_objects_even_with_a_token(connect, admin):
    node = connect("n1", "node")
    node.token = admin.token
    registry = {name for name, _ in every_method(node, ["registry"])} - {"Registry.Evict"}
    reads = {f"Directory.{name}" for name in ("Resolve", "Wait", "Watch", "ListGroups",
                                              "ListMembers")}
    reads |= {"Monitor.WatchActivity", "Monitor.WatchEvents", "Doctor.Examine", "Doctor.Compare"}
    reads |= {"Fabric.Mesh", "Fabric.PingPaths"}
    assert denied_methods(node)[1] == registry | reads | {
        "Admin.GetStatus", "Admin.ListDevices", "Admin.Ping", "Endpoints.SelectPath"}
    assert node.admin.Ping(node="holder", count=1, size=64, interval_seconds=0.01).received == 1


def test_a_certificate_without_a_role_gets_only_health(site, closing):
    nobody = closing(Client(site.address, tls_dir=site.sign("/CN=nobody")))
    assert denied_methods(nobody)[1] == set()
    with refused(DENIED, "role"):
        nobody.admin.GetStatus()
    assert nobody.health.Check().status == MESSAGES["health"].HealthCheckResponse.SERVING


def test_a_node_registers_under_its_own_name_only(connect):
    registry = connect("n1", "node").registry
    lease, group = registry.GrantLease(period_ms=60_000).id, unique("group")
    for where, name in (group, "a"), ("nodes", "n1"):
        response = registry.Register(lease=lease, group=where, members=[registered("n1", name)])
        assert codes(response) == [Code.OK]
    for where, node, name in (group, "n2", "b"), ("nodes", "n1", "n2"):
        with refused(DENIED, "n2"):
            registry.Register(lease=lease, group=where, members=[registered(node, name)])
    with refused(DENIED):
        registry.ListMembers(group="~n2")
    registry.Relay(messages=[{"channel": "~n2", "kind": "request", "node": "n1"}])
    with refused(DENIED, "n3"):
        registry.Relay(messages=[{"channel": "~n2", "kind": "request", "node": "n3"}])
    holder = registry.Resolve(group="nodes", name="holder")
    with refused(DENIED, "holder"):
        registry.Evict(node="holder", incarnation=holder.address.incarnation)
    registry.Evict(node="n1", incarnation=5)
    assert not registry.ListMembers(group=group).members


def test_a_node_cannot_touch_anothers_lease(connect):
    ours, theirs = connect("n1", "node").registry, connect("n2", "node").registry
    lease, group = ours.GrantLease(period_ms=60_000).id, unique("group")
    ours.Register(lease=lease, group=group, members=[registered("n1", "a")])
    with refused(Code.NOT_FOUND):
        theirs.RenewLease(id=lease)
    with refused(Code.NOT_FOUND):
        theirs.Register(lease=lease, group=group, members=[registered("n2", "b")])
    theirs.Unregister(lease=lease, group=group, members=[{"name": "a", "incarnation": 5}])
    theirs.RevokeLease(id=lease)
    assert [one.name for one in ours.ListMembers(group=group).members] == ["a"]
    ours.RevokeLease(id=lease)
    assert not ours.ListMembers(group=group).members


def test_a_node_has_at_most_64_leases(connect):
    registry = connect(unique("greedy"), "node").registry
    leases = [registry.GrantLease(period_ms=60_000).id for _ in range(64)]
    with refused(Code.RESOURCE_EXHAUSTED, 64):
        registry.GrantLease(period_ms=60_000)
    registry.RevokeLease(id=leases[0])
    assert registry.GrantLease(period_ms=60_000).id not in leases


def test_expiry_ends_sessions_streams_and_members_unless_it_was_renewed(site, closing):
    group = unique("joinable")

    def receiver(name, tls):
        process = Process([BIN / "rdmactl", "--server", site.address, "--tls-dir", tls, "recv",
                           f"{group}/{name}"])
        closing(types.SimpleNamespace(close=process.kill))
        return process.wait_for_stderr("ready")

    subject = "/CN=front-1/OU=rdmad-client"
    renewed_tls = site.sign(subject, seconds=5)
    renewed = receiver("renewed", renewed_tls)
    site.authority.sign(subject, site.host, renewed_tls, seconds=3600)
    tls = site.sign(subject, seconds=5)
    expired = receiver("expired", tls)
    client = closing(Client(site.address, tls_dir=tls)).open_session()
    client.directory.Join(group=group, members=[member("published")])
    with refused(Code.UNAUTHENTICATED, "expired", "renew"):
        next(client.session)
    assert expired.wait() == 1 and "expired" in expired.stderr
    wait_until(lambda: list(site.daemon.members(group)) == ["renewed"], "the others to leave")
    site.daemon.ok("send", f"{group}/renewed", stdin=b"still here")
    assert renewed.stdout == b"still here"


def test_expiry_ends_calls_watches_and_feeds(site, closing):
    node = closing(Client(site.address, tls_dir=site.sign("/CN=n1/OU=rdmad-node", seconds=4)))
    watch = node.directory.Watch(group=unique("group"))
    next(watch)
    with feed_of(node) as (requests, feed):
        requests.put({"watch": 1, "group": unique("group")})
        next(feed)
        for ended in lambda: next(watch), lambda: next(feed), node.admin.GetStatus:
            with refused(Code.UNAUTHENTICATED, "expired", "renew"):
                ended()


def ways_to_join(client, group):
    return [lambda: client.directory.Join(group=group, members=[member(unique("m"))]),
            lambda: client.open_endpoint(group, unique("m")),
            lambda: client.open_endpoint(group, unique("m"), join_later=True),
            lambda: exchange(client, group=group, name=unique("m"))]


def ways_to_watch(client, group):
    return [lambda: client.directory.Resolve(group=group, name="first"),
            lambda: client.directory.Wait(group=group, members=1),
            lambda: next(client.directory.Watch(group=group)),
            lambda: client.members(group),
            lambda: client.new_vector(follow_group=group),
            lambda: client.open_endpoint(group),
            lambda: exchange(client, group=group)]


@pytest.mark.parametrize("kind, may_join, may_watch", [
    ("joinable", True, True), ("visible", False, True), ("closed", False, False),
    ("holders", True, True)])
def test_rules_cover_every_way_into_a_group(caller, admin, kind, may_join, may_watch):
    group = unique(kind)
    admin.directory.Join(group=group, members=[member("first")])
    for allowed, ways in (may_join, ways_to_join), (may_watch, ways_to_watch):
        for way in ways(caller, group):
            with contextlib.nullcontext() if allowed else refused(DENIED, group, f'"{kind}-*"'):
                way()
    assert (admin.members(group) != ["first"]) == may_join


def test_a_borrowed_token_brings_no_right_to_join(connect):
    insider, outsider = connect("back-1", "client").open_session(), connect("front-1", "client")
    endpoint = insider.open_endpoint(unique("closed"), "late", join_later=True)
    outsider.token = insider.token
    with refused(DENIED, "front-1"):
        outsider.endpoints.JoinEndpoint(**ref(endpoint))
    assert insider.endpoints.JoinEndpoint(**ref(endpoint)).name == "late"


def test_the_list_of_groups_hides_closed_ones_and_its_pages_stay_full(caller, admin):
    shown = {unique(kind) for kind in ("holders", "joinable", "visible") for _ in range(3)}
    for group in shown | {unique("closed") for _ in range(7)}:
        admin.directory.Join(group=group, members=[member("a")])
    listed = list(pages(caller.directory.ListGroups, page_size=2))
    names = [group.name for page in listed for group in page.groups]
    assert shown <= set(names) and names == sorted(set(names))
    assert all(len(page.groups) == 2 for page in listed[:-1])
    assert "closed" not in str(listed)


def test_a_daemon_keeps_even_its_admins_out_of_other_nodes_groups(admin):
    group = unique("others")
    for way in ways_to_join(admin, group) + ways_to_watch(admin, group):
        with refused(DENIED, 'node "holder"', "`nodes`"):
            way()


def test_the_holder_keeps_a_node_out_whatever_its_own_config(site, admin, start_daemon, closing):
    daemon = start_daemon("n7", flags=["--directory", site.address,
                                       "--tls-dir", site.issue("n7", "node")])
    client = closing(Client(daemon.admin_socket))
    closed, usable = unique("holders"), unique("others")
    admin.directory.Join(group=closed, members=[member("first")])
    watch = client.directory.Watch(group=usable)
    next(watch)

    assert codes(client.directory.Join(group=closed, members=[member("a")])) == [DENIED]
    for way in ways_to_join(client, closed)[1:] + ways_to_watch(client, closed):
        with refused(DENIED, 'node "n7"'):
            way()
    assert codes(client.directory.Join(group=usable, members=[member("a")])) == [Code.OK]
    assert next(watch).changes[0].member.name == "a"
    names = {group.name for group in collect(client.directory.ListGroups, "groups")}
    assert usable in names and closed not in names
    assert "retrying" not in daemon.process.stderr
    failed(daemon.run("group", "show", closed), "`nodes`")


@contextlib.contextmanager
def acting_as(daemon, uid):
    daemon.run_dir.chmod(0o755)
    os.seteuid(uid)
    try:
        yield
    finally:
        os.seteuid(0)


@needs_root
def test_users_that_are_connected_together_keep_their_own_rights(site, closing):
    ours = closing(Client(site.daemon.client_socket)).open_session()
    with acting_as(site.daemon, OTHER_UID):
        theirs = closing(Client(site.daemon.client_socket)).open_session()
    assert f"uid {OTHER_UID}" in theirs.resources.CreateProtectionDomain().owner
    for allowed, other, kind in (ours, theirs, "joinable"), (theirs, ours, "closed"):
        assert codes(allowed.directory.Join(group=unique(kind), members=[member("a")])) == [Code.OK]
        with refused(DENIED, "uid"):
            other.directory.Join(group=unique(kind), members=[member("a")])


@needs_root
def test_users_cost_no_threads_and_are_never_taken_for_each_other(start_daemon, closing):
    daemon = start_daemon()
    with contextlib.ExitStack() as connections:
        for uid in range(OTHER_UID, OTHER_UID + 300):
            with acting_as(daemon, uid):
                connections.enter_context(socket.socket(socket.AF_UNIX)).connect(
                    str(daemon.client_socket))
        assert closing(Client(daemon.client_socket)).admin.GetStatus().node == daemon.node
        assert daemon.process.threads() <= 48
    for uid in [OTHER_UID, OTHER_UID + 1] * 10:  # Each closes, and frees a descriptor for the next.
        with acting_as(daemon, uid), contextlib.closing(Client(daemon.client_socket)) as client:
            assert f"uid {uid})" in client.open_session().resources.CreateProtectionDomain().owner
