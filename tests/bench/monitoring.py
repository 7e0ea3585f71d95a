"""What watching a daemon costs its traffic."""

import contextlib
import os
import pty
import subprocess
import threading
import urllib.request
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor

import subjects
from report import RATE, alternate, comparison
from subjects import Daemon

# Long enough for several scrapes and samples.
SECONDS = 3.0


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


def rows(rounds: int) -> list[str]:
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
