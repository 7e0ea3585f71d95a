"""The binding's structures and numbers agree with the headers of the C library."""

import ctypes
import re
import subprocess

import pytest

import rdmad
from harness import ROOT
from rdmad import _native, _ranges

INCLUDE = ROOT / "sdk/c/include"


def assert_in_c(*conditions):
    source = "#include <rdmad/relay.h>\n" + "".join(
        f'_Static_assert({condition}, "{condition}");\n' for condition in conditions)
    result = subprocess.run(["cc", "-fsyntax-only", "-I", INCLUDE, "-x", "c", "-"], input=source,
                            text=True, capture_output=True)
    assert result.returncode == 0, result.stderr


@pytest.mark.parametrize("structure, name", [
    (_native.Peer, "peer"), (_native.Message, "message"), (_native.Info, "info"),
    (_native.Options, "options"), (_native.RelayItem, "relay_item"), (_native.Buffer, "buffer"),
    (_native.TransferRequest, "transfer_request")])
def test_a_structure(structure, name):
    fields = {field: getattr(structure, field) for field, _ in structure._fields_}
    assert_in_c(f"sizeof(rdmad_{name}) == {ctypes.sizeof(structure)}", *(
        f"offsetof(rdmad_{name}, {field}) == {place.offset} && "
        f"sizeof(((rdmad_{name}*)0)->{field}) == {place.size}"
        for field, place in fields.items() if field != "rest"))


def test_tokens_and_ranges():
    assert_in_c(f"sizeof(rdmad_token) == {_native.TOKEN_BYTES}",
                f"sizeof(rdmad_range) == {len(_ranges.pack_ranges([(0, 0, 0)])[0])}",
                "offsetof(rdmad_range, remote_offset) == 8 && offsetof(rdmad_range, length) == 16",
                f"RDMAD_READ == {_native.READ} && RDMAD_WRITE == {_native.WRITE}")


@pytest.mark.parametrize("name", ["BAD_TOKEN", "STALE_TOKEN", "EXPIRED", "REVOKED", "OUT_OF_RANGE",
                                  "ACCESS_DENIED", "CANCELLED"])
def test_a_status_has_its_own_error(name):
    status = re.search(rf"RDMAD_{name} = (-\d+)", (INCLUDE / "rdmad/rings.h").read_text())[1]
    assert _native._ERRORS[int(status)] is getattr(rdmad, name.title().replace("_", "") + "Error")
