"""Fixtures of the package tests. RDMAD_BUILD names the build folder (default build)."""

import contextlib
import os
import shutil
import sys
import tempfile
from pathlib import Path

import pytest

sys.path.append(str(Path(__file__).resolve().parents[1] / "system"))
pytest.register_assert_rewrite("harness", "installing")

from harness import BIN, ROOT, SHARED_GROUPS, Daemon, Process  # noqa: E402
from installing import BUILD, pip_install, tool, user_environment  # noqa: E402


@pytest.fixture(scope="session")
def scratch():
    """Outside the checkout, and unlike pytest's folders open to other users."""
    umask = os.umask(0o022)
    with tempfile.TemporaryDirectory(prefix="rdmad-packages-") as folder:
        os.chmod(folder, 0o755)
        yield Path(folder)
    os.umask(umask)


@pytest.fixture
def folder(scratch):
    made = Path(tempfile.mkdtemp(dir=scratch))
    made.chmod(0o755)
    return made


@pytest.fixture(scope="session")
def dist(scratch):
    tool(ROOT / "deploy/package", BUILD, scratch / "dist")
    return scratch / "dist"


@pytest.fixture(scope="session")
def sdk(scratch, dist):
    """The prefix of the unpacked tarball, which is not the one that it was made in."""
    [tarball] = dist.glob("rdmad-sdk-*.tar.gz")
    (scratch / "sdk").mkdir()
    tool("tar", "-xf", tarball, "-C", scratch / "sdk", "--strip-components=1")
    return scratch / "sdk"


@pytest.fixture(scope="session")
def python(scratch, dist):
    """Has the wheel."""
    [wheel] = dist.glob("*.whl")
    return pip_install(scratch / "venv", wheel)


@pytest.fixture(scope="session")
def git_url(scratch):
    """Of a new repository with the checkout's present files, committed or not."""
    repository = scratch / "repository"
    shutil.copytree(ROOT, repository,
                    ignore=shutil.ignore_patterns(".git", "build", "node_modules"))
    for command in ["init", "--initial-branch=main"], ["add", "."], ["commit", "-m", "Snapshot"]:
        tool("git", "-C", repository, "-c", "user.name=Test", "-c", "user.email=test@localhost",
             *command, GIT_CONFIG_GLOBAL=os.devnull)
    return repository.as_uri()


@pytest.fixture
def daemon():
    with contextlib.closing(Daemon(flags=SHARED_GROUPS)) as started:
        started.run_dir.chmod(0o755)
        yield started


@pytest.fixture
def start_echo_server(daemon):
    """Starts the C++ example that answers every message with itself."""
    with contextlib.ExitStack() as stack:
        def start(path):
            server = Process([BIN / "rdmad_example_echo_server", path],
                             env=user_environment(daemon))
            stack.callback(server.kill)
            server.wait_for_stderr("ready")
        yield start
