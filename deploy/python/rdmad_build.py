"""Builds the Python package for pip (PEP 517), with a C++ compiler and protoc.

As a program, `rdmad_build.py PACKAGE OUTPUT` packs a package that CMake has laid out.
"""

import base64
import hashlib
import os
import re
import shlex
import shutil
import subprocess
import sys
import sysconfig
import tarfile
import tempfile
import zipfile
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
VERSION = re.findall(r"set\(RDMAD_VERSION (\S+)\)", (ROOT / "CMakeLists.txt").read_text())[0]
NAME = f"rdmad-{VERSION}"
# As in sdk/c/CMakeLists.txt.
LIBRARY_SOURCES = ["sdk/c/*.cc", "sdk/core/*.cc", "common/os/spin_wait.cc",
                   "common/rings/entries.cc"]
SDIST = ["pyproject.toml", "CMakeLists.txt", "README.md", "proto", "sdk/c", "sdk/core",
         "sdk/python", "common/base", "common/os", "common/rings", "deploy/python"]


def _metadata(protobuf: str) -> str:
    return f"""\
Metadata-Version: 2.1
Name: rdmad
Version: {VERSION}
Summary: The client of rdmad: messages by name, over RDMA
Classifier: Operating System :: POSIX :: Linux
Classifier: Typing :: Typed
Requires-Python: >=3.11
Requires-Dist: grpcio>=1.51
Requires-Dist: protobuf>={protobuf}
"""


def _oldest_protobuf(package: Path) -> str:
    """Code from protoc 27 or later refuses a library that is older than itself."""
    check = re.search(r"Domain\.PUBLIC,\s*(\d+),\s*(\d+),\s*(\d+)",
                      (package / "v1/common_pb2.py").read_text())
    return ".".join(check.groups()) if check else "4.21"


def _system_protoc_fits() -> bool:
    """Before 3.20 it writes no type stubs, and modules that today's protobuf refuses."""
    return bool(shutil.which("protoc")) and b"--pyi_out" in subprocess.check_output(
        ["protoc", "--help"])


def _generate_modules(tree: Path) -> None:
    protoc = ["protoc"] if _system_protoc_fits() else [sys.executable, "-m", "grpc_tools.protoc"]
    protos = sorted(map(str, ROOT.glob("proto/rdmad/v1/*.proto")))
    subprocess.run([*protoc, f"-I{ROOT}/proto", f"--python_out={tree}", f"--pyi_out={tree}",
                    *protos], check=True)


def _compile_library(library: Path) -> None:
    compiler = shlex.split(os.environ.get("CXX") or "c++")
    if not shutil.which(compiler[0]):
        sys.exit(f"rdmad needs a C++20 compiler, and there is no {compiler[0]}; "
                 "install g++, or name another in CXX")
    unit = "".join(f'#include "{source.relative_to(ROOT)}"\n'
                   for pattern in LIBRARY_SOURCES for source in sorted(ROOT.glob(pattern)))
    subprocess.run(
        [*compiler, "-std=c++20", "-O3", "-DNDEBUG", "-fstack-protector-strong", "-pthread",
         "-fPIC", "-fno-semantic-interposition", "-I.", "-Isdk/c/include", "-shared",
         f'-DRDMAD_VERSION="{VERSION}"',
         "-Wl,--version-script=sdk/c/exports.map,--no-undefined,-z,nodelete",
         *shlex.split(os.environ.get("CXXFLAGS", "")), "-xc++", "-", "-o", str(library)],
        input=unit, text=True, cwd=ROOT, check=True)


def _record(name: str, content: bytes) -> str:
    digest = base64.urlsafe_b64encode(hashlib.sha256(content).digest()).rstrip(b"=").decode()
    return f"{name},sha256={digest},{len(content)}\n"


def _pack(package: Path, output: Path) -> str:
    # The library is loaded with ctypes, so one wheel serves every version of Python.
    tag = "py3-none-" + re.sub(r"[-.]", "_", sysconfig.get_platform())
    files = {f"rdmad/{path.relative_to(package)}": path.read_bytes()
             for path in sorted(package.rglob("*")) if path.is_file() and path.suffix != ".pyc"}
    info = f"{NAME}.dist-info"
    files[f"{info}/METADATA"] = _metadata(_oldest_protobuf(package)).encode()
    files[f"{info}/WHEEL"] = ("Wheel-Version: 1.0\nGenerator: rdmad_build\n"
                              f"Root-Is-Purelib: false\nTag: {tag}\n").encode()
    records = "".join(_record(name, content) for name, content in files.items())
    files[f"{info}/RECORD"] = f"{records}{info}/RECORD,,\n".encode()

    wheel_name = f"{NAME}-{tag}.whl"
    with zipfile.ZipFile(output / wheel_name, "w") as wheel:
        for name, content in files.items():
            entry = zipfile.ZipInfo(name)
            entry.external_attr = 0o100644 << 16
            wheel.writestr(entry, content, zipfile.ZIP_DEFLATED)
    return wheel_name


def get_requires_for_build_wheel(config_settings: object = None) -> list[str]:
    if _system_protoc_fits():
        return []
    # 1.62 is the last whose code also runs on protobuf 4.21. It has no wheels for later Pythons.
    return ["grpcio-tools>=1.51,<1.63" if sys.version_info < (3, 13) else "grpcio-tools"]


def build_wheel(wheel_directory: str, config_settings: object = None,
                metadata_directory: object = None) -> str:
    with tempfile.TemporaryDirectory() as tree:
        package = Path(tree, "rdmad")
        shutil.copytree(ROOT / "sdk/python/rdmad", package)
        _generate_modules(Path(tree))
        _compile_library(package / "librdmad_c.so")
        return _pack(package, Path(wheel_directory))


def build_sdist(sdist_directory: str, config_settings: object = None) -> str:
    with (tarfile.open(Path(sdist_directory, f"{NAME}.tar.gz"), "w:gz") as archive,
          tempfile.TemporaryDirectory() as scratch):
        for path in SDIST:
            archive.add(ROOT / path, f"{NAME}/{path}",
                        filter=lambda entry: None if "__pycache__" in entry.name else entry)
        Path(scratch, "PKG-INFO").write_text(_metadata("4.21"))
        archive.add(Path(scratch, "PKG-INFO"), f"{NAME}/PKG-INFO")
    return f"{NAME}.tar.gz"


if __name__ == "__main__":
    print(Path(sys.argv[2], _pack(Path(sys.argv[1]), Path(sys.argv[2]))))
