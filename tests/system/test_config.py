"""The config file, and the flags for TCP, TLS and etcd."""

import contextlib
import re
import shutil
import socket
import tempfile
from pathlib import Path

import pytest

from authority import Authority
from harness import BIN, ROOT, Process, failed, random_loopback, run, succeeded, wait_until
from namespace import Namespace

pytest_plugins = ["api_fixtures"]
pytestmark = pytest.mark.host_only
PORT = 7471


@pytest.fixture(scope="module")
def authority(tmp_path_factory):
    return Authority(tmp_path_factory.mktemp("issuer") / "ca")


@pytest.fixture
def folder():
    """Short enough for sockets."""
    with tempfile.TemporaryDirectory(prefix="rdmad-test-") as name:
        yield Path(name)


def check(*flags):
    return run("rdmad", "--check-config", *flags)


def start_in_vain(folder, *flags):
    return run("rdmad", "--run-dir", folder / "run", "--device", f"soft:{random_loopback()}",
               *flags)


def test_a_daemon_runs_from_its_file_and_flags_override_it(folder, authority):
    host = random_loopback()
    authority.issue("from-certificate", folder / "tls", "--host", host)
    config = folder / "rdmad.toml"
    config.write_text(f'run_dir = "run"\ntls_dir = "tls"\nlisten = "{host}:{PORT}"\n'
                      'devices = ["no-such-device"]\n')
    flags = ["--config", config, "--device", f"soft:{host}"]
    assert "from-certificate" in succeeded(check(*flags))
    assert not (folder / "run").exists()
    daemon = Process([BIN / "rdmad", *flags], cwd="/")
    try:
        daemon.wait_for_stderr("node from-certificate is ready")
        assert f"{host}:{PORT}" in succeeded(run("rdmactl", "--run-dir", folder / "run", "status"))
        assert "warning" not in daemon.stderr
    finally:
        assert daemon.stop() == 0


def test_every_flag_has_a_key_and_both_are_in_the_manual():
    flags = set(re.findall(r"^  --([a-z-]+)", succeeded(run("rdmad", "--help")), re.MULTILINE))
    assert {"listen", "etcd-tls-dir"} <= flags
    for flag in flags - {"version"}:
        assert f"`--{flag}" in (ROOT / "docs/daemon.md").read_text()
    for flag in flags - {"version", "config", "default-config", "check-config", "take-over"}:
        key = flag + "s" if flag in ("device", "quota") else flag.replace("-", "_")
        assert f"`{key}`" in (ROOT / "docs/config.md").read_text()
        result = run("rdmad", "--check-config", "--config", "/dev/stdin",
                     stdin=f'{key} = "x"'.encode())
        assert "no such key" not in result.stderr


@pytest.mark.parametrize("listen, holder", [
    ("0.0.0.0", "head"), ("0.0.0.0", "localhost"), ("[::]", "127.0.0.5"),
    ("127.0.0.1", "localhost")])
def test_the_daemon_that_the_directory_names_holds_it(folder, authority, start_daemon, listen,
                                                      holder):
    tls = authority.issue("head", folder / "tls")
    with contextlib.closing(Namespace()) as host:
        daemon = start_daemon("head", prefix=host.prefix, flags=[
            "--tls-dir", tls, "--listen", f"{listen}:{PORT}", "--directory", f"{holder}:{PORT}"])
        assert list(daemon.members("nodes")) == ["head"]


def test_a_rail_that_no_port_has_fails_the_check(folder):
    (folder / "rdmad.toml").write_text('[[pd]]\nname = "main"\ndevice = "rail=zz"')
    result = check("--config", folder / "rdmad.toml", "--device", "soft:lo,rail=a")
    assert result.returncode == 2
    assert "rail=zz" in result.stderr and "`devices`" in result.stderr


def test_the_manuals_example_is_valid(folder, authority):
    example = re.search("```toml\n(.*?)```", (ROOT / "docs/config.md").read_text(), re.DOTALL)
    (folder / "rdmad.toml").write_text(example[1])
    authority.issue("gpu-1", folder / "tls")
    assert "group rules: 2" in succeeded(
        check("--config", folder / "rdmad.toml", "--device", "soft:lo,rail=a",
              "--device", "soft:127.0.0.2,rail=b"))


@pytest.mark.parametrize("line, code, phrase", [
    ("lease = 0", 2, "1 to 3600"),
    ("spin = -1", 2, "always"),
    ('node = "a/b"', 2, "not valid"),
    ('cpus = "zero"', 2, "CPU list"),
    ('cpus = "1000"', 2, "CPU 1000"),
    ('metrics = "198.51.100.77:9471"', 1, "198.51.100.77"),
    ('listen = "localhost"', 2, "no port"),
    ('listen = "localhost:1"', 2, "needs --tls-dir"),
    ('tls_dir = "nowhere"', 1, "nowhere"),
    ('directory = "somewhere"', 1, "HOST:PORT"),
    ('devices = ["no-such-device"]', 1, "matches no RDMA port"),
    ("leese = 5", 2, "did you mean `lease`"),
])
def test_a_bad_value_is_traced_to_its_line(folder, line, code, phrase):
    (folder / "bad.toml").write_text(f"# A title\n\n{line}\n")
    failed(check("--config", folder / "bad.toml"), "bad.toml", "line 3", f'"{line.split()[0]}"',
           phrase, code=code)


def test_a_file_that_cannot_be_read_is_named(folder):
    failed(check("--config", folder / "none.toml"), "none.toml", "No such file")
    failed(check("--config", folder), "Is a directory")
    (folder / "wide.toml").write_text("lease = 5\n", encoding="utf-16")
    failed(check("--config", folder / "wide.toml"), "UTF-16", "save it as UTF-8", code=2)


@pytest.mark.parametrize("flags, code, phrases", [
    ("--listen localhost:1", 2, ["needs --tls-dir", "rdmactl cert"]),
    ("--directory localhost:1", 2, ["needs --tls-dir", "rdmactl cert"]),
    ("--directory etcd:https://localhost:1", 2, ["--etcd-tls-dir"]),
    ("--directory http://localhost:1", 1, ["etcd:URL"]),
    ("--listen 7471", 2, ["HOST:PORT"]),
])
def test_tcp_needs_tls_and_a_whole_address(folder, flags, code, phrases):
    failed(check(*flags.split()), *phrases, code=code)


def test_a_daemon_starts_only_with_a_certificate_that_suits_it(folder, authority):
    def refuse(tls, *phrases, flags=(), code=1):
        failed(start_in_vain(folder, "--tls-dir", tls, *flags), *phrases, code=code)
        assert not (folder / "run").exists()

    host = random_loopback()
    refuse(folder / "missing", "missing")
    refuse(authority.issue("a", folder / "client", role="client"), "client role", "--role node")
    refuse(authority.sign("/CN=a", host, folder / "plain", seconds=60), "role", "--etcd-tls-dir")
    refuse(authority.sign("/CN=a/OU=rdmad-node", host, folder / "old", seconds=-30), "expired")
    node = authority.issue("a", folder / "node")
    refuse(node, 'node "a"', "leave --node out",
           flags=["--node", "b", "--directory", f"{host}:{PORT}"])
    succeeded(check("--tls-dir", node, "--node", "b"))
    refuse(node, "--etcd-tls-dir", flags=["--directory", f"etcd:https://{host}:{PORT}"], code=2)
    succeeded(check("--directory", f"etcd:https://{host}:{PORT}",
                    "--etcd-tls-dir", folder / "plain"))


def test_a_port_that_is_taken_is_an_error(folder, authority):
    host = random_loopback()
    with socket.create_server((host, PORT), reuse_port=True):
        failed(start_in_vain(folder, "--listen", f"{host}:{PORT}",
                             "--tls-dir", authority.issue("a", folder / "tls")),
               "in use", "--listen")


def test_a_daemon_serves_and_says_that_it_waits_until_its_directory_comes(
        folder, authority, start_daemon):
    host = random_loopback()
    early = start_daemon("early", flags=["--directory", f"{host}:{PORT}", "--lease", 1,
                                         "--tls-dir", authority.issue("early", folder / "early")])
    assert "waiting for the directory" in early.process.stderr
    assert f"{host}:{PORT}" in early.json("status")["directory_problem"]
    early.ok("pd", "create", "local")
    holder = start_daemon("holder", flags=[
        "--listen", f"{host}:{PORT}",
        "--tls-dir", authority.issue("holder", folder / "holder", "--host", host)])
    wait_until(lambda: "early" in holder.members("nodes"), "the early daemon to register")


def test_a_handshake_that_keeps_failing_is_logged_once(folder, authority, start_daemon):
    host = random_loopback()
    start_daemon("holder", flags=[
        "--listen", f"{host}:{PORT}",
        "--tls-dir", authority.issue("holder", folder / "holder", "--host", host)])
    foreign = Authority(folder / "other").issue("a", folder / "tls")
    daemon = start_daemon("a", flags=["--directory", f"{host}:{PORT}", "--tls-dir", foreign])
    for _ in range(3):
        failed(daemon.run("group", "list"), "foreign")
    for text in "foreign", "Handshake failed":
        assert daemon.process.stderr.count(text) == 1


def test_reloads_problems_and_a_near_expiry_are_each_logged_once(folder, authority, start_daemon):
    host, tls = random_loopback(), folder / "tls"
    daemon = start_daemon("a", flags=[
        "--tls-dir", authority.sign("/CN=a/OU=rdmad-node", host, tls, seconds=3600)])
    before = daemon.json("status")["certificate_expires"]
    (tls / "tls.key").unlink()
    problem = daemon.json("status")["certificate_problem"]
    assert "tls.key" in problem
    daemon.process.wait_for_stderr(problem)
    shutil.rmtree(tls)
    authority.issue("a", folder / "next").rename(tls)
    daemon.process.wait_for_stderr("reloaded")
    status = daemon.json("status")
    assert status["certificate_expires"] > before and status["certificate_problem"] == ""
    for text in problem, "reloaded", "replace its files":
        assert daemon.process.stderr.count(text) == 1


def test_a_daemon_for_other_hosts_warns_of_a_loopback_device(folder, authority, start_daemon,
                                                             namespace):
    daemon = start_daemon("a", prefix=namespace.prefix, flags=[
        "--listen", f"0.0.0.0:{PORT}", "--tls-dir", authority.issue("a", folder / "tls")])
    assert "on loopback" in daemon.process.stderr and "--device" in daemon.process.stderr
