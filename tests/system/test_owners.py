"""Owners meet in a group only if a rule says so. Certificates stand for the owners here."""

import re

import pytest

from api import Client, Code, member, pages, refused
from authority import Authority
from harness import BIN, Process, failed, random_loopback, run, succeeded, unique, wait_until

pytest_plugins = ["api_fixtures"]
pytestmark = pytest.mark.host_only


class Host:
    """A daemon that listens, and has a config file with no rules."""

    def __init__(self, start_daemon, closing, authority, **options):
        self._closing, self._authority = closing, authority
        host, node = random_loopback(), unique("node")
        self.server = f"{host}:7471"
        self._config = authority.folder.parent / f"{node}.toml"
        self._config.touch()
        self.daemon = start_daemon(node, **options, flags=[
            "--config", self._config, "--listen", self.server,
            "--tls-dir", self._issue(node, "node", "--host", host)])

    def _issue(self, name, role, *flags):
        return self._authority.issue(name, self._config.with_name(unique("tls")), *flags, role=role)

    def connect(self, owner):
        tls = self._issue(owner, "client")
        return self._closing(Client(self.server, tls_dir=tls)).open_session()

    def flags(self, owner):
        return "--server", self.server, "--tls-dir", self._issue(owner, "client")

    def reload(self, rules):
        self._config.write_text(rules)
        self.daemon.ok("reload")


@pytest.fixture
def hosts(start_daemon, closing, tmp_path):
    authority = Authority(tmp_path / "ca")
    first = Host(start_daemon, closing, authority)
    return first, Host(start_daemon, closing, authority, directory=first.daemon)


@pytest.fixture
def receive(request):
    def start(host, owner, path):
        process = Process([BIN / "rdmactl", *host.flags(owner), "recv", path])
        request.addfinalizer(process.kill)
        return process.wait_for_stderr("ready")
    return start


def send(host, owner, path, text):
    return run("rdmactl", *host.flags(owner), "send", path, stdin=text)


def test_no_way_into_a_group_shows_another_owners_members(hosts):
    ann, bob = hosts[0].connect("ann"), hosts[1].connect("bob")
    ann.directory.Join(group="g", members=[member("secret", blob=b"rkey")])
    watch = bob.directory.Watch(group="g")
    assert not next(watch).changes
    vector = bob.new_vector(follow_group="g")
    assert "g" not in [group.name for group in bob.directory.ListGroups().groups]
    with refused(Code.NOT_FOUND, "[[groups]]", "cert:bob"):
        bob.directory.Resolve(group="g", name="secret")
    with refused(Code.DEADLINE_EXCEEDED):
        bob.directory.Wait(group="g", members=1, timeout=0.2)

    ann.directory.Join(group="g", members=[member("later", 18)])
    bob.directory.Join(group="g", members=[member("own", 19)])
    assert [change.member.name for change in next(watch).changes] == ["own"]
    assert bob.members("g") == ["own"]
    entries = wait_until(lambda: bob.resources.ListAddresses(address_vector=vector).entries,
                         "the vector")
    assert [entry.name for entry in entries] == ["own"]
    assert hosts[1].connect("ann").directory.Resolve(group="g", name="secret").blob == b"rkey"
    assert len(bob.members("nodes")) == 2


def test_pages_have_each_name_once_and_an_admin_sees_every_holder(hosts):
    names = ["a", "a-1", "b", "c"]
    owners = [hosts[1].connect(owner) for owner in ("ann", "bob", "cy")]
    for owner in owners:
        owner.directory.Join(group="g", members=[member(name) for name in names])
    listed = pages(owners[1].directory.ListMembers, group="g", page_size=1)
    assert [(one.name, one.owner) for page in listed for one in page.members] == [
        (name, "cert:bob") for name in names]
    shown = hosts[1].daemon.json("group", "show", "g")["members"]
    assert len({(one["name"], one["owner"]) for one in shown}) == 12


def test_a_stranger_who_takes_a_services_name_gets_none_of_its_messages(hosts, receive):
    stranger = receive(hosts[1], "bob", "shop/cache")
    failed(send(hosts[0], "ann", "shop/cache", b"early"), "[[groups]]", "not delivered")
    failed(hosts[0].daemon.run("send", "shop/cache"), "belongs to cert:bob", "[[groups]]")
    service = receive(hosts[1], "ann", "shop/cache")
    succeeded(send(hosts[0], "ann", "shop/cache", b"order"))
    assert (service.stdout, stranger.stdout) == (b"order", b"")


def test_the_rule_in_a_refusal_lets_owners_meet_until_it_is_taken_back(hosts, receive):
    service = receive(hosts[1], "bob", "shop/cache")
    refusal = failed(send(hosts[0], "ann", "shop/cache", b"")).stderr
    rule = "\n".join(re.search(r"(\[\[groups]]) (name = \S+) (join = \[.*])", refusal).groups())
    for host in hosts:
        host.reload(rule.replace("ITS OWNER", "cert:bob"))
    succeeded(send(hosts[0], "ann", "shop/cache", b"order"))
    assert service.stdout == b"order"

    ann = hosts[0].connect("ann")
    vector = ann.new_vector(follow_group="shop")

    def entries():
        return ann.resources.ListAddresses(address_vector=vector).entries

    wait_until(entries, "the vector to fill")
    hosts[0].reload("")
    wait_until(lambda: not entries(), "the vector to empty")
    hosts[1].reload(rule.replace(', "ITS OWNER"', ""))
    assert service.wait() == 1 and "rule" in service.stderr
    assert hosts[0].daemon.members("shop") == {}
