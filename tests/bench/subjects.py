"""Starts the programs that the benchmark compares, and reads one figure from each."""

import contextlib
import json
import math
import os
import random
import socket
import subprocess
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
BUILD = ROOT / "build"
PAYLOAD = 64
KIB, MIB = 1 << 10, 1 << 20
# A RoCEv2 packet adds the BTH, the DETH and the ICRC.
PACKET = PAYLOAD + 12 + 8 + 4
TIME_LIMIT = 180
# The first and the last are the least likely to be threads of one core.
CPUS = min(os.sched_getaffinity(0)), max(os.sched_getaffinity(0))


def output(command: Sequence[object], *, limit: int | None = TIME_LIMIT, **variables: str) -> str:
    return subprocess.run([str(word) for word in command], env=os.environ | variables, check=True,
                          stdout=subprocess.PIPE, text=True, timeout=limit).stdout


@contextlib.contextmanager
def background(command: Sequence[object]) -> Iterator[subprocess.Popen[bytes]]:
    with subprocess.Popen([str(word) for word in command], stdout=subprocess.DEVNULL,
                          stderr=subprocess.DEVNULL) as process:
        try:
            yield process
        finally:
            process.terminate()


def wait_for(process: subprocess.Popen[bytes], ready: Callable[[], bool]) -> None:
    deadline = time.monotonic() + TIME_LIMIT
    while not ready():
        if process.poll() is not None or time.monotonic() > deadline:
            raise RuntimeError(f"{process.args!r} did not start; run it by hand to see why")
        time.sleep(0.02)


@dataclass
class Server:
    pid: int

    def cpu_seconds(self) -> float:
        """Of all its threads, those that have ended too."""
        return time.clock_gettime((~self.pid << 3) | 2)  # As clock_getcpuclockid() makes it.

    def memory_kib(self, field: str) -> int:
        return int(Path(f"/proc/{self.pid}/status").read_text().split(field + ":")[1].split()[0])

    def threads(self) -> int:
        return len(os.listdir(f"/proc/{self.pid}/task"))


@dataclass
class Daemon(Server):
    node: str
    folder: Path

    def ask(self, *arguments: object) -> dict[str, float]:
        command = [BUILD / "bin/rdmactl", "--run-dir", self.folder, "--json", *arguments]
        answer: dict[str, float] = json.loads(output(command))
        return answer

    def bench(self, measure: str, target: "Daemon", seconds: float, *flags: str,
              size: int = PAYLOAD) -> float:
        """From a client against itself, and from its engine against another."""
        result = self.ask("bench", measure, target.node, *flags, "--size", size,
                          "--seconds", seconds, "--from", "client" if target is self else "engine")
        return result[{"latency": "rtt_p50_us", "rate": "messages_per_second",
                       "bandwidth": "bytes_per_second"}[measure]]

    def counter(self, name: str) -> int:
        status = output([BUILD / "bin/rdmactl", "--run-dir", self.folder, "--json", "status"])
        return int(json.loads(status)["counters"][name])


@contextlib.contextmanager
def two_daemons(devices: Sequence[str] = (), first_flags: Sequence[object] = (),
                second_prefix: Sequence[object] = ()) -> Iterator[tuple[Daemon, Daemon]]:
    """Spaces part one daemon's devices. With none, each has a soft one on loopback."""
    with contextlib.ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="rdmad-bench-")))
        network = f"127.{random.randint(2, 254)}.{random.randint(2, 254)}"
        daemons: list[Daemon] = []
        for number, node in enumerate(["first", "second"]):
            command: list[object] = [
                BUILD / "bin/rdmad", "--node", node, "--run-dir", folder / node,
                "--cpus", CPUS[number]]
            for device in devices[number].split() if devices else [f"soft:{network}.{number + 1}"]:
                command += ["--device", device]
            if daemons:
                command = [*second_prefix, *command,
                           "--directory", f"unix:{folder}/first/admin.sock"]
            else:
                command += first_flags
            process = stack.enter_context(background(command))
            wait_for(process, (folder / node / "admin.sock").exists)
            daemons.append(Daemon(process.pid, node, folder / node))
        daemons[0].ask("group", "wait", "nodes", "--members", 2, "--timeout", TIME_LIMIT)
        yield daemons[0], daemons[1]


@contextlib.contextmanager
def second_namespace() -> Iterator[tuple[int, list[object]]]:
    """Gives a process in a new network namespace, and the words that run a command there."""
    set_loopback()
    with background(["unshare", "--net", "sleep", "infinity"]) as holder:
        wait_for(holder, lambda: not os.path.samefile(f"/proc/{holder.pid}/ns/net",
                                                      "/proc/self/ns/net"))
        yield holder.pid, ["nsenter", f"--target={holder.pid}", "--net"]


def set_loopback(*settings: object) -> None:
    """Only in a network namespace that run.py has made."""
    if os.readlink("/proc/self/ns/net") == os.environ["RDMAD_OUTER_NAMESPACE"]:
        raise RuntimeError("this part needs a network namespace of its own; use ./dev bench")
    output(["ip", "link", "set", "lo", "up", *settings])


def udp(measure: str, seconds: float) -> float:
    return float(output([BUILD / "testbin/udp_baseline", measure, PACKET, seconds, *CPUS]))


def is_listening(port: int) -> bool:
    """A trial connection would use up the one that these servers accept."""
    tables = "".join(table.read_text() for table in Path("/proc/net").glob("tcp*"))
    return any(row[1].endswith(f":{port:04X}") and row[3] == "0A"
               for row in map(str.split, tables.splitlines()))


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return int(probe.getsockname()[1])


def client_and_server(command: Sequence[object]) -> list[str]:
    """Runs a perftest-style pair on the two CPUs, and gives the client's lines."""
    port = free_port()
    with background(["taskset", "-c", CPUS[0], *command, "-p", port]) as server:
        wait_for(server, lambda: is_listening(port))
        client = ["taskset", "-c", CPUS[1], *command, "-p", port, "127.0.0.1"]
        return output(client).splitlines()


def perftest(command: Sequence[object], size: int, column: int) -> float:
    """It prints 0 or inf where it fails to calibrate its clock, as it may on a busy machine."""
    for _ in range(8):
        rows = map(str.split, client_and_server([*command, "-s", size, "-F"]))
        figure = float(next(row for row in rows if row[:1] == [str(size)])[column])
        if 0 < figure < math.inf:
            return figure
    raise RuntimeError(f"{command[0]} cannot calibrate its clock; run on an idle machine")


def perftest_round_trip(device: str, gid_index: int) -> float:
    command = ["ib_send_lat", "-c", "UD", "-d", device, "-x", gid_index, "-n", 3000]
    return 2 * perftest(command, PAYLOAD, 4)  # t_typical, the median.


def perftest_rate(program: str, device: str, gid_index: int, size: int, count: int) -> float:
    """Over as many queue pairs as a rail of rdmad's RC links has."""
    pairs = 4
    command = [program, "-c", "RC", "-d", device, "-x", gid_index, "-q", pairs,
               "-n", max(count // pairs, 5)]
    return perftest(command, size, 3) * MIB / size  # From the average, which it gives in MiB/s.
