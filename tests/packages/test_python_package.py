"""The Python package, from the wheel and from git, running the examples."""

import shutil
import sysconfig
from pathlib import Path

import pytest

from harness import ROOT
from installing import as_user, check_c_library, pip_install


@pytest.fixture(scope="module")
def python_from_git(scratch, git_url):
    return pip_install(scratch / "venv-from-git", f"git+{git_url}")


@pytest.fixture(params=["python", "python_from_git"])
def installed(request):
    return request.getfixturevalue(request.param)


@pytest.mark.parametrize("example", ["echo.py", "echo_asyncio.py"])
def test_an_example(installed, example, folder, daemon):
    program = shutil.copy(ROOT / "sdk/examples/python" / example, folder)
    assert as_user(daemon, installed, program) == "cache says: hello, front\n"


def test_the_package_is_typed_and_carries_the_library(installed, daemon):
    package = Path(as_user(daemon, installed, "-c", "import rdmad; print(*rdmad.__path__)").strip())
    assert package.is_relative_to(installed.parents[1])
    assert (package / "py.typed").exists() and (package / "v1/directory_pb2.pyi").exists()
    check_c_library(package / "librdmad_c.so")


def test_the_wheel_is_for_any_python_on_this_platform(dist):
    [wheel] = dist.glob("*.whl")
    assert wheel.name.endswith(f"-py3-none-{sysconfig.get_platform().replace('-', '_')}.whl")
