"""Runs build tools, and then what they built, as a user of the packages would."""

import os
import re
import shlex
import subprocess
from pathlib import Path

from harness import ROOT, TIMEOUT

HERE = Path(__file__).resolve().parent
ABI = HERE / "c/abi.c"
BUILD = Path(os.environ.get("RDMAD_BUILD", ROOT / "build")).resolve()
BUILD_TIMEOUT = 1200
NOBODY = 65534
# Members of the daemon's group may use it. Anybody but root is unprivileged already.
UNPRIVILEGED = ["prlimit", "--memlock=65536", *(
    ["setpriv", f"--reuid={NOBODY}", f"--regid={NOBODY}", f"--groups={os.getegid()}"]
    if os.geteuid() == 0 else [])]


def _output(command, **options):
    result = subprocess.run(list(map(str, command)), capture_output=True, text=True,
                            stdin=subprocess.DEVNULL, **options)
    assert result.returncode == 0, result.stdout + result.stderr
    return result.stdout


def tool(*command, cwd=None, **variables):
    """Returns standard output."""
    environment = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    return _output(command, cwd=cwd, env=environment | variables, timeout=BUILD_TIMEOUT)


def user_environment(daemon):
    """Nothing in it leads to the checkout."""
    return {"PATH": os.environ["PATH"], "RDMAD_RUN_DIR": str(daemon.run_dir)}


def as_user(daemon, *command):
    """Returns standard output."""
    return _output([*UNPRIVILEGED, *command], cwd="/", env=user_environment(daemon),
                   timeout=TIMEOUT)


def pkg_config(sdk, *arguments):
    [folder] = sdk.glob("lib*/**/pkgconfig")
    return shlex.split(tool("pkg-config", *arguments, PKG_CONFIG_PATH=str(folder)))


def cmake_build(project, *settings):
    """Returns the build folder. With no build type nothing is optimised, which is quickest."""
    build = project / "build"
    tool("cmake", "-G", "Ninja", "-S", project, "-B", build, *settings)
    tool("cmake", "--build", build, "--parallel", len(os.sched_getaffinity(0)))
    return build


def pip_install(folder, requirement):
    """Returns a Python that has the package, and Debian's modules for its dependencies."""
    tool("/usr/bin/python3", "-m", "venv", "--system-site-packages", "--without-pip", folder)
    tool(folder / "bin/python", "-m", "pip", "install", "--no-index", "--no-cache-dir", requirement,
         cwd=folder)
    return folder / "bin/python"


def check_c_library(library):
    exported = re.findall(r"(?m) [^A ] (\S+)$", tool("nm", "--dynamic", "--defined-only", library))
    assert set(exported) == {f"{name}@@RDMAD_1"
                             for name in re.findall(r"(rdmad_\w+)\(", ABI.read_text())}
    needed = re.findall(r"NEEDED +(\S+?)\.so", tool("objdump", "-p", library))
    assert {name for name in needed if not name.startswith("ld-")} <= {
        "libc", "libm", "libgcc_s", "libstdc++"}
