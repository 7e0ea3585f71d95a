"""The code in the docs. Blocks fenced as py or c++ are fragments, and are left alone."""

import re
import textwrap

import pytest

from harness import ROOT
from installing import as_user

SOURCES = [path for top in ("sdk", "tests/packages") for suffix in ("c", "cc", "h")
           for path in (ROOT / top).rglob(f"*.{suffix}")]


def blocks(languages):
    for page in ROOT / "README.md", *sorted(ROOT.glob("docs/*.md")):
        text = page.read_text()
        for block in re.finditer(rf"(?ms)^ *```(?:{languages})\n(.*?)^ *```$", text):
            line = text.count("\n", 0, block.start()) + 1
            yield pytest.param(textwrap.dedent(block[1]), id=f"{page.name}:{line}")


@pytest.mark.parametrize("code", list(blocks("python")))
def test_python_runs(code, python, folder, daemon):
    (folder / "program.py").write_text(code)
    as_user(daemon, python, folder / "program.py")


@pytest.mark.parametrize("code", list(blocks("cpp|c")))
def test_c_and_cpp_are_quoted_from_tested_files(code):
    """A block from inside a function may leave out the indentation that all its lines share."""
    forms = [textwrap.indent(code, " " * depth) for depth in range(0, 10, 2)]
    assert any(form in source.read_text() for source in SOURCES for form in forms), (
        "copy this block from its file again, or fence it as c++ if it is a fragment")
