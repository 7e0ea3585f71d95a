"""The C library: its ABI, what it needs, and a program that uses it."""

import contextlib
import re
import shutil
import subprocess

import pytest

from api import Client, ref
from harness import ROOT, Process
from installing import (ABI, HERE, UNPRIVILEGED, as_user, check_c_library, cmake_build, pkg_config,
                        tool, user_environment)

C99 = ["gcc", "-std=c99", "-pedantic", "-Wall", "-Wextra", "-Wstrict-prototypes", "-Werror"]


def test_the_library_exports_its_abi_alone_and_needs_only_standard_libraries(sdk):
    [library] = sdk.rglob("librdmad_c.so.1")
    check_c_library(library)
    assert re.search(r"SONAME +librdmad_c\.so\.1\n", tool("objdump", "-p", library))


def test_the_header_is_c99_and_keeps_the_abi(sdk):
    tool(*C99, *pkg_config(sdk, "--cflags", "rdmad-c"), "-fsyntax-only", ABI)
    headers = "".join((sdk / f"include/rdmad/{name}.h").read_text()
                      for name in ("rdmad", "relay", "rings"))
    constants = set(re.findall(r"(RDMAD_\w+) (?:= |INT64_C|\d)", headers))
    assert constants == set(re.findall(r"RDMAD_\w+", ABI.read_text()))


def test_the_example_needs_no_other_library(sdk, folder, daemon):
    tool(*C99, ROOT / "sdk/examples/c/echo.c",
         *pkg_config(sdk, "--cflags", "--libs", "rdmad-c"), "-o", folder / "echo")
    assert as_user(daemon, folder / "echo") == "cache says: hello\n"


def with_pkg_config(sdk, folder):
    tool(*C99, "ask.c", *pkg_config(sdk, "--cflags", "--libs", "rdmad-c"), "-o", "ask", cwd=folder)
    return folder / "ask"


def with_cmake_and_no_grpc(sdk, folder):
    absent = (f"-DCMAKE_DISABLE_FIND_PACKAGE_{name}=ON" for name in ("gRPC", "Protobuf", "absl"))
    return cmake_build(folder, f"-DCMAKE_PREFIX_PATH={sdk}", *absent) / "ask"


@pytest.mark.parametrize("build", [with_pkg_config, with_cmake_and_no_grpc])
def test_a_c_program_exchanges_a_message(build, sdk, folder, daemon, start_echo_server):
    shutil.copytree(HERE / "c", folder, dirs_exist_ok=True)
    start_echo_server("shop/echo")
    program = Process([*UNPRIVILEGED, build(sdk, folder)], stdin=subprocess.PIPE,
                      env=user_environment(daemon))
    with program.popen.stdin as handles:
        token = program.wait_for(lambda: program.stdout, "the token").decode().strip()
        with contextlib.closing(Client(daemon.client_socket, token)) as client:
            endpoint = client.endpoints.OpenEndpoint(group="shop", name="front")
            [peer] = client.resources.LookupAddresses(address_vector=ref(endpoint.address_vector),
                                                      keys=[{"name": "echo"}]).results
        handles.write(f"{endpoint.memory_region.handle} {endpoint.queue_pair.handle} "
                      f"{endpoint.completion_queue.handle} {peer.entry.peer_id}\n".encode())
    assert program.wait() == 0, program.stderr
    assert program.stdout.decode().splitlines()[1:] == ["the answer is hello"]
