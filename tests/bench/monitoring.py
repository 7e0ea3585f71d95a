"""What watching a daemon costs its traffic, and what watching the fabric costs a daemon."""

import contextlib
import os
import pty
import random
import statistics
import subprocess
import tempfile
import threading
import time
import urllib.request
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import subjects
from report import RATE, alternate, comparison, row, verdict
from subjects import Daemon

# Long enough for several scrapes and samples.
SECONDS = 3.0
# Long enough for several rounds of the most peers.
PROBING_SECONDS = 12
MOST_PERCENT = 0.5


def scrape_each_second(address: str, stop: threading.Event) -> None:
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    request = urllib.request.Request(f"http://{address}/metrics",
                                     headers={"Accept-Encoding": "gzip"})  # As Prometheus asks.
    while not stop.is_set():
        with opener.open(request, timeout=subjects.TIME_LIMIT) as response:
            response.read()
        stop.wait(1)


def discard(screen: int) -> None:
    with contextlib.suppress(OSError):  # How a terminal says that its other end has closed.
        while os.read(screen, 65536):
            pass


@contextlib.contextmanager
def watched(daemon: Daemon, address: str) -> Iterator[None]:
    screen, terminal = pty.openpty()
    stop = threading.Event()
    command = [subjects.BUILD / "bin/rdmactl", "--run-dir", daemon.folder, "top"]
    with (ThreadPoolExecutor() as pool,
          subprocess.Popen(list(map(str, command)), stdin=terminal, stdout=terminal,
                           env=os.environ | {"TERM": "xterm"}) as top):
        os.close(terminal)
        try:
            shown = b""
            while b"ENDPOINT" not in shown:
                shown += os.read(screen, 65536)
            pool.submit(discard, screen)
            scraper = pool.submit(scrape_each_second, address, stop)
            yield
        finally:
            stop.set()
            top.terminate()
    os.close(screen)
    scraper.result()


@contextlib.contextmanager
def cluster(size: int, ports: int, *flags: object) -> Iterator[list[subjects.Server]]:
    """Gives all but the daemon that holds the directory."""
    with contextlib.ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="rdmad-bench-")))
        network = f"127.{random.randint(2, 254)}.{random.randint(2, 254)}"
        servers = []
        for number in range(1, size + 1):
            directory = ["--directory", f"unix:{folder}/1/admin.sock"] if number > 1 else []
            devices = [f"--device=soft:{network}.{number * ports + rail},rail={rail}"
                       for rail in range(ports)]
            process = stack.enter_context(subjects.background([
                subjects.BUILD / "bin/rdmad", "--node", number, "--run-dir", folder / str(number),
                *devices, *directory, *flags]))
            subjects.wait_for(process, (folder / str(number) / "admin.sock").exists)
            servers.append(subjects.Server(process.pid))
            # Hosts do not start together, so one wake-up does not serve the probes of several.
            time.sleep(random.uniform(0.05, 0.25))
        yield servers[1:]


def probing_row(peers: int, ports: int, rounds: int) -> str:
    with cluster(peers + 1, ports, "--probe-peers", peers) as probing, cluster(2, ports) as idle:
        def percentages() -> list[float]:
            before = [server.cpu_seconds() for server in probing + idle]
            time.sleep(PROBING_SECONDS)
            return [100 * (server.cpu_seconds() - start) / PROBING_SECONDS
                    for server, start in zip(probing + idle, before)]

        time.sleep(PROBING_SECONDS)  # They find each other.
        samples = [percentages() for _ in range(rounds)]
    ours = statistics.median(statistics.mean(sample[:-1]) for sample in samples)
    beside = statistics.median(sample[-1] for sample in samples)
    return row(f"probing {peers} peers from {ports} port{'s' * (ports > 1)}: share of a core",
               f"{ours:.2f}%", f"idle: {beside:.2f}%", "", f"at most {MOST_PERCENT}% more",
               verdict(ours - beside <= MOST_PERCENT))


def rows(rounds: int) -> list[str]:
    return [*traffic_rows(rounds),
            *(probing_row(peers, ports, rounds) for peers, ports in ((4, 1), (16, 1), (4, 8)))]


def traffic_rows(rounds: int) -> list[str]:
    address = f"127.0.0.1:{subjects.free_port()}"
    with subjects.two_daemons(first_flags=["--metrics", address]) as (first, second):
        def compare(what: str, target: Daemon) -> str:
            def under_watch() -> float:
                with watched(first, address):
                    return first.bench("rate", target, SECONDS)
            return comparison(
                f"{what}, 64 bytes: rate, scraped each second with `top` open", "unwatched", RATE,
                0.97, alternate(rounds, under_watch, lambda: first.bench("rate", target, SECONDS)))
        return [compare("within a daemon", first), compare("between two daemons", second)]
