"""The binding's structures agree with the ABI of the C library."""

import ctypes
import re

import pytest

from harness import ROOT
from rdmad import _native

ABI = (ROOT / "tests/packages/c/abi.c").read_text()


@pytest.mark.parametrize("structure, name", [
    (_native.Peer, "peer"), (_native.Message, "message"), (_native.Info, "info"),
    (_native.Options, "options"), (_native.RelayItem, "relay_item")])
def test_a_structure(structure, name):
    assert f"PIN(sizeof(rdmad_{name}) == {ctypes.sizeof(structure)});" in ABI
    pinned = re.findall(rf"FIELD\(rdmad_{name}, (\w+), (\d+), (\d+)\)", ABI)
    ours = {(field, str(getattr(structure, field).offset), str(getattr(structure, field).size))
            for field, _ in structure._fields_ if field != "rest"}
    assert ours <= set(pinned)
