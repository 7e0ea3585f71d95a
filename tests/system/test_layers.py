"""The lint check on includes."""

import subprocess
import sys

import pytest

from harness import ROOT


@pytest.mark.parametrize("path, header, allowed", [
    ("cli/a.cc", "server/daemon.h", False),
    ("cli/a.cc", "dataplane/engine/loop.h", False),
    ("cli/a.cc", "../server/daemon.h", False),
    ("cli/a.cc", "dataplane/probe/limits.h", True),
    ("sdk/cpp/a.h", "dataplane/device/device.h", False),
    ("dataplane/transport/a.cc", "common/os/clock.h", False),
    ("server/gateway/a.cc", "sdk/core/endpoint.h", True),
])
def test_an_include_must_keep_to_the_layers(tmp_path, path, header, allowed):
    (tmp_path / path).parent.mkdir(parents=True)
    (tmp_path / path).write_text(f'// A comment.\n#include "{header}"\n')
    check = subprocess.run([sys.executable, ROOT / "tests/scripts/check_layers.py", path],
                           cwd=tmp_path, capture_output=True, text=True)
    assert (check.returncode == 0) == allowed
    assert allowed or check.stderr.startswith(f"{path}:2: includes {header}")
