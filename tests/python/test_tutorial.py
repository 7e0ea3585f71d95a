"""The commands of docs/tutorial.md, as they stand."""

import os
import random
import re
import signal
import subprocess

from harness import BIN, ROOT


def test_the_tutorial_works(tmp_path):
    blocks = re.findall(r"(?s)```sh\n(.*?)```", (ROOT / "docs/tutorial.md").read_text())
    # Other tests' daemons have addresses too.
    script = "".join(blocks).replace("127.0.0.", f"127.{random.randint(2, 254)}.254.")
    environment = {**os.environ, "PATH": f"{BIN}:{os.environ['PATH']}",
                   "PYTHONPATH": str(BIN.parent / "python")}
    with subprocess.Popen(["bash", "-ec", script], cwd=tmp_path, env=environment, text=True,
                          stdout=subprocess.PIPE, start_new_session=True) as shell:
        try:
            output = shell.communicate(timeout=60)[0]
        except subprocess.TimeoutExpired:
            os.killpg(shell.pid, signal.SIGKILL)
            raise
    assert shell.returncode == 0
    assert re.findall("(?im)^hello.*", output) == ["hello", "HELLO AGAIN", "HELLO AGAIN"]
