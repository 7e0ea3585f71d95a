"""The two programs of ucx_perftest, from every release of UCX that is on the PATH."""

import functools
import os
import re
from dataclasses import dataclass
from pathlib import Path

import subjects
from report import SECONDS

BYTES_A_SECOND = 5e9  # With a transport's time for each message, it tells how many to run.


@functools.cache
def releases() -> dict[str, Path]:
    folders = [Path(folder) for folder in os.get_exec_path()]
    return {re.findall(r"\d+\.\d+", subjects.output([folder / "ucx_info", "-v"]))[0]:
            folder / "ucx_perftest" for folder in folders if (folder / "ucx_perftest").exists()}


@dataclass
class Transport:
    """Each figure is that of the release which is the fastest at it."""

    name: str
    layers: str
    seconds_a_message: float

    def round_trip(self, size: int, seconds: float = SECONDS) -> float:
        return 2 * min(fields[1] for fields in self._run("tag_lat", size, seconds / 2))

    def rate(self, size: int, seconds: float = SECONDS, test: str = "tag_bw") -> float:
        # From the overall time, because the rate is printed with no fraction.
        return 1e6 / min(fields[3] for fields in self._run(test, size, seconds))

    def _run(self, test: str, size: int, seconds: float) -> list[list[float]]:
        """Iterations; median, average and overall latency; two bandwidths; two message rates."""
        count = max(int(seconds / (self.seconds_a_message + size / BYTES_A_SECOND)), 4)
        outputs = [subjects.client_and_server([
            "env", f"UCX_TLS={self.layers}", "UCX_NET_DEVICES=lo", "UCX_LOG_LEVEL=error", program,
            "-t", test, "-s", size, "-n", count, "-w", count // 4, "-f", "-v"])
            for program in releases().values()]
        return [[float(field) for field in lines[-1].split(",")] for lines in outputs]


TCP = Transport("UCX on TCP", "tcp", 6e-6)
SHARED_MEMORY = Transport("UCX on shared memory", "posix,cma,self", 2e-7)
