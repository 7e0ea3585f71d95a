"""Fixtures of the tests that go beneath rdmactl. Name this module in pytest_plugins."""

import contextlib

import pytest

from api import Client
from namespace import Namespace
from rings import RingSession


@pytest.fixture
def closing():
    """Returns its argument, and closes it when the test ends."""
    with contextlib.ExitStack() as stack:
        yield lambda thing: stack.enter_context(contextlib.closing(thing))


@pytest.fixture
def operator(alpha, closing):
    """On alpha's admin.sock, with no session."""
    return closing(Client(alpha.admin_socket))


@pytest.fixture
def new_client(alpha, closing):
    """Opens a gRPC-only session on client.sock."""
    return lambda daemon=alpha: closing(Client(daemon.client_socket)).open_session()


@pytest.fixture
def client(new_client):
    return new_client()


@pytest.fixture
def new_session(alpha, closing):
    """Opens a session on attach.sock."""
    return lambda daemon=alpha: closing(RingSession(daemon.run_dir))


@pytest.fixture
def namespace(closing):
    return closing(Namespace())
