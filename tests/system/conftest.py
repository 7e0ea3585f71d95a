"""Fixtures of the system tests.

RDMAD_BIN names the folder of the programs (default build/bin). RDMAD_TEST_DEVICE names a verbs
device to use in place of soft devices; tests marked host_only are then left out, and those marked
verbs_only are run.
"""

import contextlib

import pytest

pytest.register_assert_rewrite("harness", "cluster")

from harness import TEST_DEVICE, Daemon  # noqa: E402


def pytest_configure(config):
    config.addinivalue_line("markers", "host_only: gains nothing from a real device")
    config.addinivalue_line("markers", "verbs_only: needs RDMAD_TEST_DEVICE")


def pytest_ignore_collect(collection_path):
    """Importing a module only to deselect it is slow in an emulated guest."""
    if TEST_DEVICE and collection_path.match("test_*.py"):
        return "\npytestmark = pytest.mark.host_only\n" in collection_path.read_text() or None


def pytest_collection_modifyitems(config, items):
    unfit = "host_only" if TEST_DEVICE else "verbs_only"
    config.hook.pytest_deselected(items=[item for item in items if item.get_closest_marker(unfit)])
    items[:] = [item for item in items if not item.get_closest_marker(unfit)]


@pytest.fixture(scope="session")
def shared_daemons():
    with contextlib.closing(Daemon("alpha")) as first:
        with contextlib.closing(Daemon("beta", directory=first)) as second:
            first.ok("group", "wait", "nodes", "--members", 2, "--timeout", 25)
            yield first, second


@pytest.fixture
def alpha(shared_daemons):
    """Holds the directory. Tests share it, so use unique() names and leave it running."""
    yield shared_daemons[0]
    shared_daemons[0].end_clients()


@pytest.fixture
def beta(shared_daemons):
    """Uses alpha's directory, and is shared in the same way."""
    yield shared_daemons[1]
    shared_daemons[1].end_clients()


@pytest.fixture
def start_daemon():
    """Starts daemons of the test's own. It takes the arguments of Daemon."""
    with contextlib.ExitStack() as stack:
        yield lambda *args, **options: stack.enter_context(
            contextlib.closing(Daemon(*args, **options)))
