"""Fixtures for the Python SDK, which PYTHONPATH must lead to (build/python)."""

import contextlib
import random
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

sys.path[:0] = [str(Path(__file__).resolve().parents[1] / name) for name in ("system", "soak")]

import rdmad  # noqa: E402
from authority import Authority  # noqa: E402
from harness import SHARED_GROUPS, Daemon, Process, random_loopback, unique  # noqa: E402


@pytest.fixture(scope="session")
def authority(tmp_path_factory):
    return Authority(tmp_path_factory.mktemp("tls") / "ca")


@contextlib.contextmanager
def listening_daemon(authority):
    """Its `local` and `remote` are arguments for connect()."""
    host, folder = random_loopback(), authority.folder.parent
    server = f"{host}:{random.SystemRandom().randint(20000, 30000)}"
    node = unique("node")
    tls = authority.issue(node, folder / node, "--host", host)
    flags = ["--listen", server, "--tls-dir", tls, *SHARED_GROUPS]
    with contextlib.closing(Daemon(node, flags=flags)) as daemon:
        daemon.local = {"run_dir": daemon.run_dir}
        daemon.remote = {"server": server,
                         "tls_dir": authority.issue("app", folder / unique("app"), role="client")}
        yield daemon


@pytest.fixture(scope="session")
def daemon(authority):
    """Tests share it, so leave it running."""
    with listening_daemon(authority) as shared:
        yield shared


@pytest.fixture
def own_daemon(authority):
    with listening_daemon(authority) as own:
        yield own


@pytest.fixture(params=["local", "remote"])
def way(request):
    return request.param


@pytest.fixture
def client(daemon, way):
    with rdmad.connect(**getattr(daemon, way)) as connected:
        yield connected


@pytest.fixture
def local(daemon):
    with rdmad.connect(daemon.run_dir) as connected:
        yield connected


@pytest.fixture
def group():
    return unique("group")


@pytest.fixture
def pair(client, group):
    with client.open(f"{group}/a") as a, client.open(f"{group}/b") as b:
        yield a, b


@pytest.fixture
def threads():
    pool = ThreadPoolExecutor(8)
    yield pool
    pool.shutdown(wait=False)


@pytest.fixture
def program(daemon, group, monkeypatch):
    """Starts Python text that has `rdmad` and `group`, and finds the shared daemon by itself."""
    monkeypatch.setenv("RDMAD_RUN_DIR", str(daemon.run_dir))
    monkeypatch.delenv("RDMAD_SERVER", raising=False)
    with contextlib.ExitStack() as stack:
        def start(text):
            process = Process([sys.executable, "-B", "-u", "-c",
                               f"import rdmad\ngroup = {group!r}\nif True:{text}"])
            stack.callback(process.kill)
            return process
        yield start
