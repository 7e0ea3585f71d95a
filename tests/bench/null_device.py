"""The engine's own cost, on a device that does nothing."""

import json
import re
import tempfile
from pathlib import Path

import subjects

PROGRAM = subjects.BUILD / "testbin/engine_cost"


def run(*arguments: object) -> dict[str, float]:
    result: dict[str, float] = json.loads(
        subjects.output(["taskset", "-c", subjects.CPUS[1], PROGRAM, *arguments]))
    return result


def instructions(end: str, kind: str, size: int, count: int, peers: int = 1) -> float:
    """For each payload, of the Sender's or the Receiver's engine."""
    with tempfile.TemporaryDirectory() as folder:
        profile = Path(folder) / "profile"
        # Callgrind would count each byte of a `rep movsb` as an instruction.
        subjects.output(["valgrind", "-q", "--tool=callgrind", f"--callgrind-out-file={profile}",
                         f"--toggle-collect=*Measured{end}Turn*", PROGRAM, kind, size, count,
                         peers],
                        GLIBC_TUNABLES="glibc.cpu.x86_rep_movsb_threshold=0x7fffffff")
        return int(re.findall(r"(?m)^totals: (\d+)", profile.read_text())[0]) / count
