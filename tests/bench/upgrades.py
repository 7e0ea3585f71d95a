"""The longest pause that a program sees while its daemon hands over.

As a program it is either end: `upgrades.py ROLE FOLDER ENDPOINTS`.
"""

import contextlib
import resource
import select
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Sequence
from pathlib import Path

import subjects
from report import limit
from subjects import BUILD, TIME_LIMIT, Daemon

MOST_FILES = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
# Each takes five of the daemon's descriptors, and clients may have three quarters.
MANY = min(4000, MOST_FILES // 700 * 100)


def play(role: str, folder: str, endpoints: str) -> None:
    sys.path.insert(0, str(BUILD / "python"))
    import rdmad

    resource.setrlimit(resource.RLIMIT_NOFILE, (MOST_FILES, MOST_FILES))
    client = rdmad.connect(folder)
    own, *_idle = (client.open(f"pause/{role}{number}") for number in range(int(endpoints)))
    print("ready", flush=True)
    while role == "echo":
        own.reply(own.recv(), b"")
    longest = 0.0
    while True:
        start = time.monotonic()
        own.call("echo0", b"", timeout=TIME_LIMIT)
        longest = max(longest, time.monotonic() - start)
        if select.select([sys.stdin], [], [], 0.001)[0]:
            sys.stdin.readline()
            print(longest, flush=True)
            longest = 0


@contextlib.contextmanager
def program(role: str, daemon: Daemon, endpoints: int) -> Iterator[subprocess.Popen[str]]:
    with subprocess.Popen([sys.executable, "-B", __file__, role, daemon.folder, str(endpoints)],
                          stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as process:
        try:
            assert process.stdout and process.stdout.readline()
            yield process
        finally:
            process.kill()


def longest_since_last(caller: subprocess.Popen[str]) -> float:
    assert caller.stdout
    print(file=caller.stdin, flush=True)
    return float(caller.stdout.readline())


def longest_pause(rounds: int, endpoints: int, members: int, devices: Sequence[str] = ()) -> float:
    """In milliseconds. The daemon that hands over has the endpoints, and the directory."""
    pauses = []
    with contextlib.ExitStack() as stack:
        near, far = stack.enter_context(subjects.two_daemons(devices, first_flags=[
            "--quota", "pinned_bytes=64GiB", "--quota", f"descriptors={MOST_FILES}"]))
        successors = stack.enter_context(contextlib.ExitStack())  # They outlast the programs.
        stack.enter_context(program("echo", near, endpoints))
        if members:
            file = stack.enter_context(tempfile.NamedTemporaryFile("w"))
            file.writelines(f"m{number} 127.0.0.9,qpn={number + 2}\n" for number in range(members))
            file.flush()
            stack.enter_context(subjects.background([
                BUILD / "bin/rdmactl", "--run-dir", near.folder, "group", "join", "pause",
                "--file", file.name]))
        far.ask("group", "wait", "pause", "--members", endpoints + members)
        caller = stack.enter_context(program("caller", far, 1))
        command = Path(f"/proc/{near.pid}/cmdline").read_text().split("\0")[:-1]
        for _ in range(rounds):
            time.sleep(1)
            longest_since_last(caller)
            successor = successors.enter_context(subjects.background([*command, "--take-over"]))
            time.sleep(2)  # Asking sooner would take a core from the hand-over.
            subjects.wait_for(successor, lambda: near.ask("status")["pid"] == successor.pid)
            pauses.append(longest_since_last(caller))
    return 1000 * max(pauses)


def rows(rounds: int) -> list[str]:
    return [limit("100 endpoints: the longest pause", longest_pause(rounds, 100, 0), "ms", 50),
            limit(f"{MANY:,} endpoints and 100,000 members: the longest pause",
                  longest_pause(rounds, MANY, 100_000), "ms", 250)]


if __name__ == "__main__":
    play(*sys.argv[1:])
