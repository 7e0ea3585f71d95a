"""Fixtures for jobs on the libfabric provider, which lies in lib/ beside RDMAD_BIN."""

import contextlib
import sys
from pathlib import Path

import pytest

sys.path.insert(0, str(Path(__file__).resolve().parents[1] / "system"))

from harness import Daemon  # noqa: E402


@pytest.fixture
def start_daemon():
    with contextlib.ExitStack() as stack:
        yield lambda **options: stack.enter_context(contextlib.closing(Daemon(**options)))
