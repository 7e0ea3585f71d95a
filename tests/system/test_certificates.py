"""rdmactl cert, and rdmactl as a client over TCP."""

import contextlib
import json
import os
import random
import shutil
import signal
import socket
import subprocess

import pytest

from harness import (BIN, SHARED_GROUPS, Daemon, Process, failed, random_loopback, run, succeeded,
                     unique, wait_until)

pytestmark = pytest.mark.host_only

ADDRESS = "127.0.0.9,qpn=0x1a3"


def cert(*args, **options):
    return run("rdmactl", "cert", *args, **options)


def issue(authority, out, name="holder", role="client", *flags):
    return json.loads(succeeded(
        cert("issue", authority, name, "--role", role, "--out", out, "--json", *flags)))


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def openssl(*args, stdin=None):
    return subprocess.run(["openssl", *map(str, args)], input=stdin, check=True,
                          capture_output=True).stdout


def openssl_issue(authority, out, subject, *extensions, days=1, key=("ed25519",)):
    """Fills `out` as another issuer would."""
    out.mkdir()
    request = openssl("req", "-newkey", *key, "-nodes", "-keyout", out / "tls.key", "-subj",
                      subject, *(word for one in extensions for word in ("-addext", one)))
    openssl("x509", "-req", "-CA", authority / "ca.crt", "-CAkey", authority / "ca.key", "-days",
            days, "-copy_extensions", "copy", "-out", out / "tls.crt", stdin=request)
    shutil.copy(authority / "ca.crt", out)
    return out


def free_address():
    host = random_loopback()
    with socket.create_server((host, 0)) as holder:
        return host, holder.getsockname()[1]


class Site:
    """An authority, a daemon that listens, and a TLS directory for each role."""

    def __init__(self, folder):
        self.authority = folder / "ca"
        self.host, self.port = free_address()
        self.node, self.admin, self.client = (folder / role for role in ("node", "admin", "client"))
        succeeded(cert("init", self.authority))
        issue(self.authority, self.node, "far", "node", "--host", self.host)
        issue(self.authority, self.admin, "alice", "admin")
        issue(self.authority, self.client, "shop")
        self.server = f"{self.host}:{self.port}"
        self.daemon = Daemon("far", flags=["--listen", self.server, "--tls-dir", self.node,
                                           *SHARED_GROUPS])
        self._spawned = []

    def run(self, *args, tls=None, **options):
        return run("rdmactl", "--server", self.server, "--tls-dir", tls or self.admin, *args,
                   **options)

    def json(self, *args, **options):
        return json.loads(succeeded(self.run("--json", *args, **options)))

    def spawn(self, *args, **options):
        self._spawned.append(Process(
            [BIN / "rdmactl", *args, "--server", self.server, "--tls-dir", self.client], **options))
        return self._spawned[-1]

    def close(self):
        for process in self._spawned:
            process.kill()
        self.daemon.close()


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    with contextlib.closing(Site(tmp_path_factory.mktemp("site"))) as shared:
        yield shared


@pytest.fixture
def own_site(tmp_path):
    with contextlib.closing(Site(tmp_path / "site")) as own:
        yield own


@pytest.fixture
def authority(tmp_path):
    succeeded(cert("init", tmp_path / "ca"))
    return tmp_path / "ca"


def refused(result, *phrases):
    """One line of ours, and none of gRPC's."""
    assert len(failed(result, *phrases).stderr.splitlines()) == 1, result.stderr


def test_what_is_issued_verifies_and_keys_are_private(tmp_path):
    ca, out = tmp_path / "new" / "ca", tmp_path / "tls" / "node"
    succeeded(cert("init", f"{ca}/", umask=0))
    succeeded(cert("issue", ca, "n1", "--role", "node", "--host", "N1.Example., 127.0.0.7",
                   "--host", "[::1]", "--out", out, umask=0))
    for folder, modes in ((ca, {"ca.crt": 0o644, "ca.key": 0o600}),
                          (out, {"ca.crt": 0o644, "tls.crt": 0o644, "tls.key": 0o600})):
        assert {path.name: path.stat().st_mode & 0o777 for path in folder.iterdir()} == modes
        assert folder.stat().st_mode & 0o777 == 0o700
    openssl("verify", "-x509_strict", "-purpose", "sslserver", "-verify_ip", "127.0.0.7",
            "-verify_hostname", "n1.example", "-CAfile", out / "ca.crt", out / "tls.crt")
    shown = json.loads(succeeded(cert("show", out, "--json")))
    assert (shown["name"], shown["role"], shown["problem"]) == ("n1", "node", "")
    assert shown["hosts"] == ["n1.example", "127.0.0.7", "::1"]


def test_a_node_is_its_own_host_if_it_can_be(authority, tmp_path):
    for name, role, hosts in (("n1", "node", ["n1"]), ("127.0.0.7", "node", ["127.0.0.7"]),
                              ("n@1", "node", []), ("n1", "admin", [])):
        assert issue(authority, tmp_path / "out", name, role)["hosts"] == hosts


def test_a_certificate_does_not_outlast_its_authority(tmp_path):
    made = json.loads(succeeded(cert("init", tmp_path / "ca", "--days", 2, "--json")))
    end = made["authorities"][0]["expires"]
    assert issue(tmp_path / "ca", tmp_path / "a")["expires"] == end
    assert issue(tmp_path / "ca", tmp_path / "b", "b", "client", "--days", 1)["expires"] < end


def test_bad_orders_change_nothing(authority, tmp_path):
    out = tmp_path / "out"
    issue(authority, out)
    (tmp_path / "link").symlink_to(authority)
    # An authority whose key is kept as a Kubernetes secret.
    secret, linked = tmp_path / "secret", tmp_path / "linked"
    secret.mkdir()
    shutil.copytree(authority, linked)
    (linked / "ca.key").rename(secret / "tls.key")
    (linked / "ca.key").symlink_to(secret / "tls.key")
    before = contents(tmp_path)

    def order(*flags, ca=authority, name="n", to=out):
        return cert("issue", ca, name, "--role", "node", "--out", to, *flags)

    failed(cert("init", authority), "never overwritten")
    failed(cert("init", out), "already exists")
    failed(order(to=authority), "authority's key")
    failed(order(to=tmp_path / "link"), "authority's key")
    failed(order(ca=linked, to=secret), "authority's key")
    failed(order(to=out / "tls.crt"), "cannot write")
    failed(order(ca=out), "ca.key", "cert init")
    failed(order(name="a/OU=rdmad-admin"), "not valid")
    for host in ("n1:7471", "", "10.0.0.256", "a,DNS:b", "0.0.0.0"):
        failed(order("--host", host), "host", "give")
    failed(order("--days", 0), "1 to 36500", code=2)
    failed(cert("issue", authority, "n", "--role", "root", "--out", out), "admin", code=2)
    assert contents(tmp_path) == before


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can give a file away")
def test_renewal_by_root_keeps_the_owner(authority, tmp_path):
    issue(authority, tmp_path / "out")
    os.chown(tmp_path / "out" / "tls.key", 1234, 1234)
    issue(authority, tmp_path / "out")
    assert (tmp_path / "out" / "tls.key").stat().st_uid == 1234


def test_commands_work_over_tcp(site):
    status = site.json("status")
    assert (status["node"], status["listen"]) == ("far", site.server)
    assert site.server in succeeded(site.run("status"))
    assert site.json("devices") == site.daemon.json("devices")
    name = unique("pd")
    site.json("pd", "create", name)
    assert name in site.daemon.ok("pd", "list")
    failed(site.run("pd", "delete", name, tls=site.client), "admin")
    succeeded(site.run("pd", "delete", name))


def test_flags_beat_the_environment(site, alpha):
    def node(*flags, **variables):
        result = run("rdmactl", "status", "--json", *flags, env=os.environ | variables)
        return json.loads(succeeded(result))["node"]

    remote = {"RDMAD_SERVER": site.server, "RDMAD_TLS_DIR": str(site.admin)}
    assert node(**remote, RDMAD_RUN_DIR=str(alpha.run_dir)) == "far"
    assert node("--run-dir", alpha.run_dir, **remote) == "alpha"
    failed(run("rdmactl", "status", "--server", site.server), "--tls-dir", code=2)
    failed(alpha.run("status", "--tls-dir", site.admin), "--server", code=2)
    failed(site.run("status", "--run-dir", alpha.run_dir), "not both", code=2)
    failed(site.run("status", "--server", site.host), "no port", code=2)


def test_members_last_as_long_as_a_remote_join(site, tmp_path):
    group = unique("g")
    watch = site.spawn("group", "watch", group, "--json")
    watch.wait_for(lambda: b"snapshot_end" in watch.stdout, "the snapshot")
    (tmp_path / "list").write_text("".join(f"m{i} {ADDRESS}\n" for i in range(2500)))
    join = site.spawn("group", "join", group, "--file", tmp_path / "list")
    join.wait_for_stderr("2500 joined")
    member = site.json("group", "show", group)["members"][0]
    assert (member["ports"], member["problem"], "host" in member) == ([], "", False)
    join.kill()
    watch.wait_for(lambda: watch.stdout.count(b'"left"') == 2500, "the members to leave")
    assert watch.stop() == 0
    assert json.loads(watch.stdout.splitlines()[-1])["lapsed"] is False


def test_ports_and_rails_are_shown(start_daemon):
    left, right = random_loopback(), random_loopback()
    daemon = start_daemon(device=f"soft:{left},rail=left", flags=["--device", f"soft:{right}"])
    assert "RAIL" in daemon.ok("devices")
    daemon.ok("group", "wait", "nodes", "--members", 1)
    assert [port["rail"] for port in daemon.members("nodes")[daemon.node]["ports"]] == ["left", ""]
    ports = f"::ffff:{left} (left), ::ffff:{right}"
    assert ports in daemon.ok("group", "show", "nodes")
    watch = daemon.spawn("group", "watch", "nodes")
    watch.wait_for(lambda: ports in watch.stdout.decode(), "the ports")


def test_waiting_commands_notice_that_the_daemon_has_died(own_site):
    waiting = [own_site.spawn("group", "join", "g/m", "--address", ADDRESS),
               own_site.spawn("recv", "g/r"), own_site.spawn("group", "watch", "g")]
    waiting[0].wait_for_stderr("joined")
    waiting[1].wait_for_stderr("ready")
    waiting[2].wait_for(lambda: b"snapshot_end" in waiting[2].stdout, "the snapshot")
    own_site.daemon.kill()
    for process in waiting:
        assert process.wait() == 1
        assert f"{own_site.server} has stopped" in process.stderr
    refused(own_site.run("status"), "nobody listens", "--listen")


def test_each_bad_certificate_is_explained(site, authority, tmp_path):
    def made(name, subject="/OU=rdmad-admin/CN=x", *extensions, **options):
        return openssl_issue(site.authority, tmp_path / name, subject, *extensions, **options)

    foreign, half_foreign = tmp_path / "foreign", tmp_path / "half"
    issue(authority, foreign, "x", "admin")
    shutil.copytree(foreign, half_foreign)
    shutil.copy(site.authority / "ca.crt", half_foreign)
    encrypted = shutil.copytree(site.admin, tmp_path / "encrypted")
    openssl("pkey", "-in", site.admin / "tls.key", "-aes128", "-passout", "pass:secret", "-out",
            encrypted / "tls.key")

    refused(site.run("status", tls=foreign), "certificate of the server", "foreign authority")
    for folder, phrase in (
            (tmp_path / "missing", "cert issue"),
            (half_foreign, "authority"),
            (encrypted, "is encrypted"),
            (made("expired", days=-1), "expired"),
            (made("roleless", "/CN=x"), "no role"),
            (made("both", "/OU=rdmad-admin/OU=rdmad-client/CN=x"), "several roles"),
            (made("nameless", "/OU=rdmad-admin"), "no name"),
            (made("slash", r"/OU=rdmad-admin/CN=a\/b"), "not valid"),
            (made("server", "/OU=rdmad-admin/CN=x", "extendedKeyUsage=serverAuth"), "clientAuth")):
        refused(site.run("status", tls=folder), phrase)
        refused(cert("show", folder), phrase)


def test_renewal_and_a_new_authority_need_no_restart(own_site, authority):
    site = own_site
    join = site.spawn("group", "join", "g/m", "--address", ADDRESS).wait_for_stderr("joined")
    renewed = cert("issue", site.authority, "far", "--role", "node", "--out", site.node)
    assert f'also for the host "{site.host}"' in renewed.stderr
    refused(site.run("status"), '"far"', f"--host {site.host}")

    both = (site.authority / "ca.crt").read_text() + (authority / "ca.crt").read_text()
    for folder in (site.node, site.admin):
        (folder / "ca.crt").write_text(both)
    issued = issue(authority, site.node, "far", "node", "--host", site.host, "--days", 7)
    assert site.json("status")["certificate_expires"][:19] == issued["expires"][:19]
    issue(authority, site.admin, "alice", "admin")
    for folder in (site.node, site.admin):
        shutil.copy(authority / "ca.crt", folder)
    refused(site.run("status", tls=site.client), "foreign authority")

    (site.node / "tls.key").write_text("")
    assert "tls.key" in succeeded(site.run("status"))
    assert join.stop() == 0


def test_another_issuer_with_rsa_and_an_intermediate(own_site, authority, tmp_path):
    middle = openssl_issue(authority, tmp_path / "middle", "/CN=middle", "basicConstraints=CA:TRUE")
    for suffix in ("crt", "key"):
        shutil.copy(middle / f"tls.{suffix}", middle / f"ca.{suffix}")
    leaf = openssl_issue(middle, tmp_path / "leaf", "/O=Example/OU=ops/OU=rdmad-node/CN=far",
                         f"subjectAltName=IP:{own_site.host}", key=("rsa:2048",))
    files = {"tls.key": openssl("rsa", "-in", leaf / "tls.key", "-traditional"),
             "tls.crt": openssl("x509", "-in", leaf / "tls.crt", "-text")
             + (middle / "ca.crt").read_bytes(),
             "ca.crt": (own_site.authority / "ca.crt").read_bytes()
             + (authority / "ca.crt").read_bytes()}
    for name, text in files.items():
        (own_site.node / name).write_bytes(b"\xef\xbb\xbf" + text.replace(b"\n", b"\r\n"))
    assert own_site.json("status", tls=own_site.node)["certificate_problem"] == ""
    refused(own_site.run("status"), "foreign authority", "CN=middle")


@pytest.mark.parametrize("size", [0, 3 * 2**20 + 1])
def test_a_message_crosses_tcp_both_ways(site, size):
    path, payload = unique("g") + "/r", random.Random(size).randbytes(size)
    receiver = site.spawn("recv", path, "--count", 1)
    sent = site.json("send", path, "--wait", 20, stdin=payload, tls=site.client)
    assert (sent["sent"], sent["bytes"], receiver.wait()) == (1, size, 0)
    assert receiver.stdout == payload


def test_lines_keep_their_order_and_only_what_was_written_succeeds(site):
    path, lines = unique("g") + "/r", [b"%d\n" % i for i in range(3000)]
    receiver = site.spawn("recv", path, "--count", 2000).wait_for_stderr("ready")
    failed(site.run("send", path, "--lines", stdin=b"".join(lines)),
           "stopped at line 2001, with 2000 delivered")
    assert (receiver.wait(), receiver.stdout) == (0, b"".join(lines[:2000]))


def test_a_remote_sender_hears_of_a_refusal_and_of_a_restart(site):
    path = unique("g") + "/r"
    failed(site.run("send", path), "has no member", "not delivered")
    first = site.daemon.spawn("recv", path, "--max-size", "8k").wait_for_stderr("ready")
    failed(site.run("send", path, stdin=bytes(9000)), "refused", "not delivered")
    sender = site.spawn("send", path, "--lines", stdin=subprocess.PIPE, bufsize=0)
    sender.popen.stdin.write(b"one\n")
    wait_until(lambda: first.stdout == b"one\n", "the first line")
    assert first.stop(signal.SIGINT) == 0
    site.daemon.spawn("recv", path).wait_for_stderr("ready")

    def ended():
        with contextlib.suppress(BrokenPipeError):
            sender.popen.stdin.write(b"more\n")
        return sender.returncode is not None
    wait_until(ended, "the sender to notice")
    assert sender.returncode == 1 and "has restarted" in sender.stderr


def test_what_needs_shared_memory_says_so(site):
    for command in (("send", "--datagram"), ("recv", "--datagram"), ("recv", "--max-size", 10)):
        refused(site.run(*command, "g/r"), "shared memory", "without --server")
