"""Declared objects, reload and export."""

import contextlib
import os
import signal
import socket
import subprocess

import pytest

from api import Client, Code, member, refused
from harness import failed, random_loopback, wait_until
from metrics import scrape
from namespace import Namespace

pytest_plugins = ["api_fixtures"]
pytestmark = pytest.mark.host_only
KINDS = ("pd", "mr", "cq", "qp", "ah", "av")
OBJECTS = """
[[qp]]
name = "queue"
pd = "main"
cq = "done"
av = "peers"

[[av]]
name = "peers"
pd = "main"
entries = ["a 127.0.0.7,qpn=7", "b 127.0.0.8,qpn=8", "127.0.0.9,qpn=9"]

[[ah]]
name = "far"
pd = "main"
gid = "127.0.0.7"

[[mr]]
name = "pool"
pd = "main"
size = "4k"

[[cq]]
name = "done"
depth = 2000
completion_vector = 5

[[pd]]
name = "main"
"""


@pytest.fixture
def config(tmp_path):
    return tmp_path / "rdmad.toml"


@pytest.fixture
def start(start_daemon, config):
    def start_from(text, **options):
        config.write_text(text)
        return start_daemon(flags=["--config", config], **options)
    return start_from


def handles(daemon):
    return {(kind, each["name"]): each["handle"] for kind in KINDS
            for listed in daemon.json(kind, "list").values() for each in listed
            if each["owner"] == "operator"}


def peer_ids(daemon):
    return {entry["qpn"]: entry["peer_id"]
            for entry in daemon.json("av", "show", "peers")["entries"]}


def test_a_reload_changes_only_what_differs(start, config):
    daemon = start(OBJECTS)
    daemon.ok("av", "insert", "peers", "mine 127.0.0.5,qpn=5")
    daemon.ok("pd", "create", "by-hand")
    before, ids = handles(daemon), peer_ids(daemon)
    assert len(before) == 7
    assert daemon.ok("reload") == "nothing changed\n"

    config.write_text(OBJECTS.replace("127.0.0.8,qpn=8", "127.0.0.8,qpn=18")
                      .replace('"pool"', '"spare"'))
    assert sorted(daemon.json("reload")["changes"]) == [
        'changed the entries of av "peers": 1 added, 1 removed', 'created mr "spare"',
        'removed mr "pool"']
    assert before.items() - handles(daemon).items() == {(("mr", "pool"), before["mr", "pool"])}
    now = peer_ids(daemon)
    assert now.pop(18) != ids.pop(8) and now == ids


def test_a_changed_object_is_replaced_with_what_is_built_on_it(start, config):
    daemon = start(OBJECTS)
    daemon.ok("av", "insert", "peers", "mine 127.0.0.5,qpn=5")
    before = handles(daemon)
    config.write_text(OBJECTS.replace("entries =", "hop_limit = 9\nentries ="))
    daemon.process.popen.send_signal(signal.SIGHUP)
    daemon.process.wait_for_stderr("reloaded the config")
    after = handles(daemon)
    assert after.keys() == before.keys()
    assert {key for key in after if after[key] != before[key]} == {("av", "peers"), ("qp", "queue")}
    assert daemon.json("qp", "show", "queue")["address_vector"] == "peers"
    assert peer_ids(daemon).keys() == {5, 7, 8, 9}
    assert "hop_limit = 9" in daemon.ok("export")


def test_a_failed_reload_changes_nothing(start, config, closing):
    daemon = start(OBJECTS)
    daemon.ok("av", "insert", "peers", "mine 127.0.0.5,qpn=5")
    daemon.ok("cq", "create", "by-hand", "--depth", "1024")
    daemon.ok("qp", "create", "user", "--pd", "main", "--cq", "done")
    before = handles(daemon), peer_ids(daemon), daemon.ok("export"), daemon.objects()
    # Each file also has changes that would succeed alone.
    edited = (OBJECTS.replace('"4k"', '"8k"').replace('"a 127.0.0.7,qpn=7", ', "")
              + '[[pd]]\nname = "new"\n[[groups]]\nname = "*"\n')
    for text, *phrases in [
        ("lease = 3\n" + edited, "line 1", "`lease`", "restart"),
        (edited + "jion = []", "did you mean `join`"),
        (edited + '[[av]]\nname = "z"\npd = "new"\ngid_index = 9', 'av "z"', "no GID at index 9"),
        (edited + '[[cq]]\nname = "z"\ndevice = "rail=x"', "rail=x", daemon.device),
        (edited + '[[cq]]\nname = "by-hand"\ndepth = 64', "made by hand", "`depth`"),
        (edited.replace('"b 127', '"mine 127'), "inserted by hand"),
        (edited.replace("2000", "4096"), 'in use by queue pair "user"'),
        (edited.replace('"done"', '"other"'), 'in use by queue pair "user"'),
        (edited.replace('"127.0.0.7"', '"::1"'), 'ah "far"', "IPv6"),
    ]:
        config.write_text(text)
        failed(daemon.run("reload"), "changed nothing", *phrases)
        assert daemon.ok("export") == before[2]
    config.unlink()
    failed(daemon.run("reload"), "No such file")
    assert (handles(daemon), peer_ids(daemon), daemon.ok("export"), daemon.objects()) == before
    closing(Client(daemon.client_socket)).directory.ListMembers(group="still-open")


def test_an_export_is_adopted_and_starts_the_same_daemon(start, config, tmp_path):
    daemon = start(OBJECTS.rstrip())
    daemon.ok("pd", "create", "second")
    daemon.ok("ah", "create", "marked", "--pd", "second", "--gid", "127.0.0.3", "--protocol", "v2",
              "--traffic-class", "105", "--sl", "0", "--grh", "yes")
    daemon.ok("av", "create", "follower", "--pd", "second", "--follow", "nodes", "--sl", "2")
    daemon.ok("av", "insert", "peers", "mine 127.0.0.5,qpn=5,qkey=6")
    before, ids, text = handles(daemon), peer_ids(daemon), daemon.ok("export")
    label = daemon.json("ah", "show", "far")["flow_label"]

    config.write_text(config.read_text() + text)
    assert daemon.json("reload")["changes"] == [
        'adopted pd "second"', 'adopted ah "marked"', 'adopted av "follower"']
    assert (handles(daemon), peer_ids(daemon)) == (before, ids)

    twin = start(text)
    assert twin.ok("export") == text
    assert twin.json("ah", "show", "far")["flow_label"] == label
    config.write_text("")
    daemon.ok("reload")
    assert handles(daemon) == {}


def test_an_export_can_be_larger_than_a_grpc_message(start):
    entries = "".join(f'  {{ name = "peer-{i}", address = "127.0.0.2,qpn={i + 2:#x}" }},\n'
                      for i in range(100_000))
    text = f'\n[[pd]]\nname = "p"\n\n[[av]]\nname = "v"\npd = "p"\nentries = [\n{entries}]\n'
    assert len(text) > 4 << 20
    daemon = start(text)
    assert daemon.ok("reload") == "nothing changed\n"
    same = daemon.ok("export") == text  # pytest would take minutes to show a difference.
    assert same


def test_objects_wait_for_their_port_which_a_subnet_selects(start):
    with contextlib.closing(Namespace()) as space:
        space.ip("link add near type veth peer name far", "address add 10.1.2.3/24 dev near",
                 "link set near up")
        text = OBJECTS.replace("127.0.0.", "10.1.2.") + 'device = "rail=a"\n'
        daemon = start(text, device="soft:subnet=10.1.0.0/16,rail=a", prefix=space.prefix)
        assert 'pd "main" cannot be made yet' in daemon.process.stderr
        assert "soft:10.1.2.3 is down" in daemon.json("reload")["waiting"][0]
        assert daemon.ok("export").count("[[") == 6
        space.ip("link set far up")
        daemon.process.wait_for_stderr('created qp "queue"')
        wait_until(lambda: len(handles(daemon)) == 6, "every object")
        assert daemon.json("reload") == {"changes": [], "waiting": []}


def test_new_rules_refuse_calls_and_end_watches_and_members(start, config, closing):
    daemon = start("")
    client = closing(Client(daemon.client_socket)).open_session()
    client.directory.Join(group="g", members=[member("early")])
    watch = client.directory.Watch(group="g")
    next(watch)
    config.write_text(f'[[groups]]\nname = "g"\njoin = ["uid:{os.geteuid() + 1}"]\n')
    assert "group rules" in daemon.ok("reload")
    with refused(Code.PERMISSION_DENIED, "may not watch"):
        next(watch)
    with refused(Code.PERMISSION_DENIED, "may not join"):
        client.directory.Join(group="g", members=[member("late")])
    assert daemon.members("g") == {}


def test_status_and_doctor_report_a_failed_reload_until_one_succeeds(start, config, closing):
    daemon = start("")
    for text, *phrases in [("leese = 3", "next start would refuse", "leese"),
                           ('cpus = "1000"', "next start would refuse", "CPU 1000"),
                           ("lease = 3", "reload failed", "restart")]:
        config.write_text(text)
        failed(daemon.run("reload"))
        for report in daemon.json("status")["config_problem"], daemon.run("doctor").stdout:
            assert all(phrase in report for phrase in phrases), report
    assert "lease" not in closing(Client(daemon.client_socket)).admin.GetStatus().config_problem
    config.write_text("")
    daemon.ok("reload")
    assert not daemon.json("status").get("config_problem")


def test_a_reload_starts_and_stops_the_metrics(start, config):
    daemon, host = start(""), random_loopback()
    config.write_text(f'metrics = "{host}:9471"')
    daemon.ok("reload")
    assert scrape(f"{host}:9471")
    config.write_text("")
    daemon.ok("reload")
    with pytest.raises(ConnectionRefusedError):
        socket.create_connection((host, 9471))


def test_the_metrics_move_within_one_port_and_return_if_the_reload_fails(start, config):
    def listeners():
        listing = subprocess.check_output([*host.prefix, "ss", "-Hltn", "sport = 9471"], text=True)
        return [line.split()[3] for line in listing.splitlines()]

    with contextlib.closing(Namespace()) as host:
        daemon = start('metrics = "127.0.0.1:9471"', prefix=host.prefix)
        config.write_text('metrics = "0.0.0.0:9471"\n[[pd]]\nname = "a"\ndevice = "none"')
        assert daemon.run("reload").returncode == 1
        assert listeners() == ["127.0.0.1:9471"]
        config.write_text('metrics = "0.0.0.0:9471"')
        daemon.ok("reload")
        assert listeners() == ["0.0.0.0:9471"]


def test_a_rail_names_a_port_in_commands_and_in_the_export(start_daemon):
    other = f"soft:{random_loopback()}"
    daemon = start_daemon(flags=["--device", f"{other},rail=b"])
    daemon.ok("pd", "create", "main", "--device", "Rail=B")
    assert other in daemon.ok("pd", "list")
    assert 'device = "rail=b"' in daemon.ok("export")


def test_a_daemon_without_a_file_says_so_and_survives_a_hangup(start_daemon):
    daemon = start_daemon()
    daemon.process.popen.send_signal(signal.SIGHUP)
    daemon.process.wait_for_stderr("has no config file")
    failed(daemon.run("reload"), "--config")
