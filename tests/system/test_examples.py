"""The programs of sdk/examples. test_datagrams.py and test_sdks.py run those that echo."""

import os
import select
import signal
import subprocess
import sys
import zlib

import pytest

from harness import BIN, PYTHON_SDK, ROOT, TIMEOUT, Process, failed, run, unique, wait_until

KEYS = [f"key{number}" for number in range(24)]


def environment(daemon):
    return os.environ | {"RDMAD_RUN_DIR": str(daemon.run_dir)}


@pytest.fixture
def example():
    started = []

    def start(daemon, name, *args, **options):
        command = ([sys.executable, "-B", ROOT / "sdk/examples/python" / name]
                   if name.endswith(".py") else [BIN / f"rdmad_example_{name}"])
        variables = environment(daemon) | {"PYTHONPATH": PYTHON_SDK}
        started.append(Process([*command, *args], env=variables, **options))
        return started[-1]
    yield start
    for program in started:
        program.kill()


@pytest.mark.host_only
def test_the_echo_server_outlives_its_daemon(start_daemon, example):
    daemon = start_daemon()
    server = example(daemon, "echo_server", "echo/server").wait_for_stderr("ready")
    # The cache's client prints any answer that starts with its request's number.
    ask = {"stdin": b"get it\n", "env": environment(daemon)}
    assert run("rdmad_example_cache", "client", "echo", **ask).stdout == "get it\n"
    daemon.kill()
    daemon.start()
    server.wait_for_stderr("ready again")
    assert run("rdmad_example_cache", "client", "echo", **ask).stdout == "get it\n"


@pytest.mark.host_only
def test_prefill_hands_kv_blocks_to_decode(alpha, beta, example):
    group = unique("llm")
    example(alpha, "kv_prefill.py", group).wait_for_stderr("ready")
    decode = example(beta, "kv_decode.py", group)
    assert (decode.wait(), decode.stderr) == (0, "")
    assert decode.stdout == b"".join(b"request %d: 64 blocks\n" % number for number in (1, 2, 3))


@pytest.mark.host_only
def test_three_readers_pull_two_gibibytes_of_weights(alpha, beta, example, tmp_path):
    group, path, checksum = unique("model"), tmp_path / "weights", 0
    size, piece = 2 << 30, 1 << 20
    with path.open("wb") as file:  # It is sparse, to spare the disk, but no two pieces are alike.
        for offset in range(0, size, piece):
            mark = os.urandom(4096)
            os.pwrite(file.fileno(), mark, offset + piece - len(mark))
            checksum = zlib.crc32(mark.rjust(piece, b"\0"), checksum)
    example(alpha, "weights_server.py", group, path).wait_for_stderr("ready")
    path.unlink()
    for reader in [example(daemon, "weights_reader.py", group) for daemon in (alpha, beta, beta)]:
        assert (reader.popen.wait(4 * TIMEOUT), reader.stderr) == (0, "")
        assert reader.stdout == f"{size} {checksum:08x}\n".encode()


@pytest.mark.host_only
def test_the_threaded_server_answers_its_clients(alpha, beta, example):
    group = unique("hash")
    server = example(alpha, "request_server.py", group).wait_for_stderr("ready")
    for client in [example(daemon, "request_client.py", group) for daemon in (alpha, beta)]:
        assert (client.wait(), client.stderr) == (0, "")
        assert client.stdout == b"1000 of 1000 answers are right\n"
    assert server.stderr == "ready\n"


class Cache:
    """A running client of the cache, which checks each hit against what was last stored."""

    def __init__(self, example, daemon, group):
        self._popen = example(daemon, "cache", "client", group, stdin=subprocess.PIPE,
                              stdout=subprocess.PIPE, bufsize=0).popen
        self._values = {}

    def ask(self, line):
        self._popen.stdin.write(f"{line}\n".encode())
        assert select.select([self._popen.stdout], [], [], TIMEOUT)[0], f"{line} hangs"
        return self._popen.stdout.readline().decode().strip()

    def owners(self):
        return {key: self.ask(f"owner {key}") for key in KEYS}

    def wait_for_shards(self, *names):
        wait_until(lambda: set(self.owners().values()) == set(names), f"shards {names}")

    def hit(self, key):
        answer = self.ask(f"get {key}")
        assert answer in ("miss", f"hit {self._values[key]}")
        return answer != "miss"

    def hits(self):
        return {key for key in KEYS if self.hit(key)}

    def fill(self, version):
        for key in KEYS:
            self._values[key] = f"{version} value of {key}"
            assert self.ask(f"set {key} {self._values[key]}") == "stored"
        assert self.hits() == set(KEYS)


@pytest.mark.host_only
def test_the_cache_follows_its_shards(alpha, beta, example):
    group = unique("cache")
    cache = Cache(example, beta, group)
    assert cache.ask("get nobody-home") == "miss"
    assert cache.ask("put it").startswith("error")
    example(alpha, "cache", "shard", f"{group}/a")
    cache.wait_for_shards("a")
    cache.fill("first")

    second = example(beta, "cache", "shard", f"{group}/b")
    cache.wait_for_shards("a", "b")
    stayed = {key for key, owner in cache.owners().items() if owner == "a"}
    assert cache.hits() == stayed
    cache.fill("second")

    second.freeze()
    assert not cache.hit(min(set(KEYS) - stayed))
    second.kill()
    cache.wait_for_shards("a")
    assert cache.hits() == stayed  # And not the first values of those that have come back.


@pytest.mark.host_only
def test_a_shard_that_lapses_and_returns_has_no_old_values(start_daemon, example):
    near = start_daemon()
    far = start_daemon(directory=near, flags=["--lease", 2])
    near.ok("group", "wait", "nodes", "--members", 2, "--timeout", 25)
    example(near, "cache", "shard", "cache/a")
    example(far, "cache", "shard", "cache/b")
    cache = Cache(example, near, "cache")
    cache.wait_for_shards("a", "b")
    cache.fill("first")

    far.process.freeze()
    try:
        cache.wait_for_shards("a")
        cache.fill("second")
    finally:
        far.process.popen.send_signal(signal.SIGCONT)
    cache.wait_for_shards("a", "b")
    assert cache.hits() == {key for key, owner in cache.owners().items() if owner == "a"}

    near.kill()
    assert cache.hits() == set()
    near.start()
    cache.fill("third")


@pytest.mark.host_only
def test_direct_mode_refuses_a_soft_device(alpha):
    for command in ("rc_write", "g", "writer"), ("fabric", "g/fabric"):
        failed(run(f"rdmad_example_{command[0]}", *command[1:], env=environment(alpha)),
               "soft device", "--device")


@pytest.mark.verbs_only
def test_an_rdma_write_after_a_restart_of_the_daemon(start_daemon, example):
    daemon = start_daemon()
    writer = example(daemon, "rc_write", "rc", "writer")
    before = writer.wait_for(lambda: daemon.members("rc"), "it to join")
    daemon.kill()
    daemon.start()
    assert writer.wait_for(lambda: daemon.members("rc"), "it to return") == before

    target = example(daemon, "rc_write", "rc", "target")
    assert (writer.wait(), writer.stdout) == (0, b"wrote 16384 bytes\n"), writer.stderr
    assert (target.wait(), target.stdout) == (0, b"verified 16384 bytes\n"), target.stderr


@pytest.mark.verbs_only
def test_libfabric_talks_with_rdmad_endpoints(alpha, beta, example):
    group = unique("lab")
    early = beta.recv(f"{group}/early", "--count", 1)
    fabric = example(alpha, "fabric", f"{group}/fabric").wait_for_stderr("ready")
    assert (early.wait(), early.stdout) == (0, b"hello, early\n"), fabric.stderr
    late = beta.recv(f"{group}/late", "--count", 1)
    assert (late.wait(), late.stdout) == (0, b"hello, late\n"), fabric.stderr
    beta.ok("send", f"{group}/fabric", "--datagram", stdin=b"from rdmad")
    fabric.wait_for(lambda: b"from rdmad" in fabric.stdout, "the datagram")
    assert fabric.stdout == b'received "from rdmad"\n'
