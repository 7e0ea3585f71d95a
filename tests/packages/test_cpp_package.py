"""The C++ SDK, by each way to get it."""

import re
import shutil

import pytest

from harness import ROOT
from installing import HERE, as_user, cmake_build, pkg_config, tool

ECHO = ROOT / "sdk/examples/cpp/echo.cc"
ANSWER = "cache says: hello, front\n"
PUBLIC_HEADERS = sorted(path.name for path in ROOT.glob("sdk/cpp/include/rdmad/*.h"))


def project(folder, name):
    shutil.copy(HERE / name / "CMakeLists.txt", folder)
    shutil.copy(ECHO, folder)
    return folder


@pytest.fixture(scope="module")
def compile_flags(sdk):
    return ["-std=c++20", *pkg_config(sdk, "--cflags", "rdmad")]


def test_find_package(sdk, folder, daemon):
    build = cmake_build(project(folder, "find_package"), f"-DCMAKE_PREFIX_PATH={sdk}")
    assert as_user(daemon, build / "echo") == ANSWER


def test_pkg_config_and_the_sdk_inside_a_shared_object(sdk, compile_flags, folder, daemon):
    tool("g++", *compile_flags, "-fPIC", "-shared", "-Wl,--no-undefined", shutil.copy(ECHO, folder),
         *pkg_config(sdk, "--libs", "rdmad"), "-o", folder / "libecho.so")
    tool("g++", folder / "libecho.so", "-o", folder / "echo")
    assert as_user(daemon, folder / "echo") == ANSWER


def test_fetch_content_builds_only_the_sdk_and_leaves_its_parent_alone(git_url, folder, daemon):
    absent = ["spdlog", "CLI11", "tomlplusplus", "GTest"]
    build = cmake_build(project(folder, "fetch_content"), f"-DURL={git_url}",
                        *(f"-DCMAKE_DISABLE_FIND_PACKAGE_{name}=ON" for name in absent))
    assert as_user(daemon, build / "echo") == ANSWER

    headers = tool("ninja", "-C", build, "-t", "deps")
    assert "/grpcpp/" in headers
    assert not re.findall(r"/(?:infiniband|isa-l|spdlog|CLI|toml\+\+)/.*", headers)
    assert not re.findall(
        r"(?m)^(?:RDMAD_|ibverbs_|isal_|CMAKE_(?:UNITY|PROJECT_VERSION|INSTALL_LIBDIR)).*",
        (build / "CMakeCache.txt").read_text())
    assert not (build / "compile_commands.json").exists()
    own_commands = [line for line in tool("ninja", "-C", build, "-t", "commands").splitlines()
                    if "echo.dir" in line]
    assert len(own_commands) == 2
    assert not re.findall(r" -(?:Wall|O\d|f\S+|Wl,--as-needed)", " ".join(own_commands))


@pytest.mark.parametrize("header", PUBLIC_HEADERS)
def test_a_public_header_compiles_alone(compile_flags, header):
    tool("g++", *compile_flags, "-fsyntax-only", "-include", f"rdmad/{header}", "-xc++", "-")


def test_the_sdk_takes_only_its_own_names_and_does_not_point_to_the_checkout(sdk):
    assert [path.name for path in (sdk / "include").iterdir()] == ["rdmad"]
    assert not list(sdk.glob("include/**/engine"))
    descriptions = [*sdk.rglob("*.cmake"), *sdk.rglob("*.pc")]
    assert descriptions
    assert not [path for path in descriptions if f"{ROOT}/" in path.read_text()]
