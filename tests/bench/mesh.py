"""How long a default mesh takes."""

import contextlib
import json
import os
import random
import signal
import subprocess
import tempfile
import time
from pathlib import Path

import subjects
from report import limit
from subjects import BUILD, Daemon

NODES = 32
TARGET_SECONDS = 10


def start_daemons(stack: contextlib.ExitStack) -> list[Daemon]:
    folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="rdmad-bench-")))
    network = f"127.{random.randint(2, 254)}.{random.randint(2, 254)}"
    daemons: list[Daemon] = []
    for number in range(1, NODES + 1):
        node = f"n{number:02}"
        process = stack.enter_context(subjects.background([
            BUILD / "bin/rdmad", "--node", node, "--run-dir", folder / node,
            "--device", f"soft:{network}.{number}",
            *(["--directory", f"unix:{daemons[0].folder}/admin.sock"] if daemons else [])]))
        subjects.wait_for(process, (folder / node / "admin.sock").exists)
        daemons.append(Daemon(process.pid, node, folder / node))
    return daemons


def seconds(asker: Daemon, expected_faults: list[str]) -> float:
    asker.ask("group", "wait", "nodes", "--members", NODES, "--timeout", subjects.TIME_LIMIT)
    start = time.monotonic()
    result = subprocess.run([BUILD / "bin/rdmactl", "--run-dir", asker.folder, "--json", "mesh"],
                            capture_output=True, timeout=subjects.TIME_LIMIT)
    elapsed = time.monotonic() - start
    faults = json.loads(result.stdout)["faults"]
    if [fault["kind"] for fault in faults] != expected_faults:
        raise RuntimeError(f"mesh found {faults}, and not {expected_faults}")
    return elapsed


def with_one_frozen(daemons: list[Daemon], victim: Daemon) -> float:
    os.kill(victim.pid, signal.SIGSTOP)
    try:
        return seconds(daemons[0], ["absent"])
    finally:
        os.kill(victim.pid, signal.SIGCONT)


def rows(rounds: int) -> list[str]:
    with contextlib.ExitStack() as stack:
        daemons = start_daemons(stack)
        healthy = max(seconds(daemons[0], []) for _ in range(rounds))
        frozen = max(with_one_frozen(daemons, victim) for victim in daemons[1:1 + rounds])
    return [limit(f"`mesh` of {NODES} daemons, the slowest round", healthy, "s", TARGET_SECONDS),
            limit("the same, with one daemon frozen", frozen, "s", TARGET_SECONDS)]
