"""The figures for the embedded directory and for etcd."""

import contextlib
import subprocess
import tempfile
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

import subjects
from clusters import Certificates, Cluster, cluster
from report import DURATION, SECONDS, TIME, Unit, alternate, comparison, limit, observation, row

CLIENTS = subjects.BUILD / "testbin/directory_clients"
FEW, MANY = 10_000, 100_000
CROWD, LARGE_CROWD, JOB = 500, 5_000, 100
LOAD = 1_000
MOST_THREADS = 48
MEMORY = Unit("MiB", 1024, False)
# The simulated daemons share two CPUs with the server, so the large crowd renews less often.
LEASE_SECONDS = {CROWD: 10, LARGE_CROWD: 60}
PLACES = {False: "embedded", True: "etcd"}


def join_to_visible(rounds: int, certificates: Certificates) -> list[str]:
    def median(*arguments: object) -> float:
        return float(subjects.output([CLIENTS, *arguments, certificates.of("ann", "admin"),
                                      SECONDS]))

    def compare(what: str, target: float | None, *places: str) -> str:
        return comparison(what, "etcd's put to watch", TIME, target, alternate(
            rounds, lambda: median("join", *places), lambda: median("put", etcd.address)))

    def both_ways(what: str, target: float, subject: Cluster) -> list[str]:
        daemons = subject.add("joiner"), subject.add("watcher")
        return [compare(what, target, *(subject.listens[daemon.node] for daemon in daemons)),
                compare("the same, with the clients on Unix sockets", None,
                        *(f"unix:{daemon.folder}/admin.sock" for daemon in daemons))]

    with cluster(certificates, etcd=True) as etcd, cluster(certificates, etcd=False) as embedded:
        return [*both_ways("join on one daemon to visible on another, embedded", 0.8, embedded),
                *both_ways("join to visible, through etcd", 1.7, etcd)]


def spreading(rounds: int, certificates: Certificates, etcd: bool) -> list[str]:
    growths: dict[str, list[float]] = {}

    def spread(members: int) -> float:
        with cluster(certificates, etcd=etcd) as subject:
            joiner, watcher = subject.add("joiner"), subject.add("watcher")
            servers = {"joiner": joiner, "watcher": watcher,
                       "etcd" if etcd else "directory server": subject.server}
            before = {name: server.memory_kib("VmRSS") for name, server in servers.items()}
            seconds = float(subjects.output([CLIENTS, "spread", joiner.folder, watcher.folder,
                                             members]))
            for name, server in servers.items() if members == MANY else ():
                growths.setdefault(name, []).append(
                    (server.memory_kib("VmRSS") - before[name]) / members)
            return seconds

    rows = [comparison(f"spreading {MANY:,} members, {PLACES[etcd]}", f"{FEW:,}", DURATION, 13,
                       alternate(rounds, lambda: spread(MANY), lambda: spread(FEW)))]
    for name, figures in growths.items():
        what = f"the same: memory for each member in {'etcd' if name == 'etcd' else 'the ' + name}"
        rows.append(row(what, f"{max(figures):.2g} KiB", "", "", "", "") if name == "etcd"
                    else limit(what, max(figures), "KiB", 1))
    return rows


@dataclass
class ColdStart:
    seconds: float
    cpu_seconds: float
    grown_kib: int
    threads: int
    idle_share: float


@contextlib.contextmanager
def staying(*arguments: object) -> Iterator[float]:
    """Gives the figure of a client that stays until the block ends."""
    with subprocess.Popen(list(map(str, [CLIENTS, *arguments])), stdout=subprocess.PIPE) as client:
        try:
            assert client.stdout
            yield float(client.stdout.readline())
        finally:
            client.kill()


def start_crowd(certificates: Certificates, etcd: bool, count: int, group_size: int) -> ColdStart:
    with ThreadPoolExecutor(2) as pool:
        list(pool.map(certificates.of, (f"node-{number}" for number in range(count))))
    with cluster(certificates, etcd=etcd) as subject:
        idle = LEASE_SECONDS[count] / 3  # Every daemon renews once.
        subject.add("first")  # It shows that the directory is serving.
        server = subject.server
        cpu, memory = server.cpu_seconds(), server.memory_kib("VmRSS")
        with staying("crowd", subject.location, certificates.folder, count, group_size,
                     LEASE_SECONDS[count]) as seconds:
            agreed = server.cpu_seconds()
            time.sleep(idle)
            return ColdStart(seconds, agreed - cpu, server.memory_kib("VmHWM") - memory,
                             server.threads(), (server.cpu_seconds() - agreed) / idle)


def cold_start(rounds: int, certificates: Certificates, etcd: bool, count: int = CROWD,
               group_size: int = CROWD) -> list[str]:
    runs = [start_crowd(certificates, etcd, count, group_size) for _ in range(rounds)]
    whose = "etcd's" if etcd else "the directory server's"
    groups = "in one group" if count == group_size else f"in groups of {group_size}"
    threads = [limit(f"afterwards: {whose} threads", max(run.threads for run in runs), "threads",
                     MOST_THREADS)]
    return [
        observation(f"cold start of {count:,} daemons {groups}, {PLACES[etcd]}: until all agree",
                    DURATION, [run.seconds for run in runs]),
        observation(f"the same: {whose} CPU time", DURATION, [run.cpu_seconds for run in runs]),
        observation(f"the same: growth of {whose} memory, at its peak", MEMORY,
                    [run.grown_kib for run in runs]),
        *([] if etcd else threads),
        observation(f"afterwards: {whose} CPU", Unit("% of a core", 0.01, False),
                    [run.idle_share for run in runs])]


def one_daemon(rounds: int, certificates: Certificates) -> list[str]:
    def weigh(mode: str, *arguments: object) -> tuple[float, int, int]:
        with cluster(certificates, etcd=False) as subject:
            daemon = subject.add("busy")
            cpu, memory = daemon.cpu_seconds(), daemon.memory_kib("RssAnon")
            with staying(mode, daemon.folder, *arguments):
                return (daemon.cpu_seconds() - cpu, daemon.memory_kib("RssAnon") - memory,
                        daemon.threads())

    runs = [(weigh("endpoints", LOAD, LOAD), weigh("endpoints", LOAD, 1)) for _ in range(rounds)]
    return [
        limit(f"threads of a daemon with {LOAD:,} watches", weigh("watches", LOAD)[2], "threads",
              MOST_THREADS),
        comparison(f"opening {LOAD:,} endpoints in one group: the daemon's CPU time",
                   "in groups of their own", DURATION, 1.5, [(a[0], b[0]) for a, b in runs]),
        comparison("the same: growth of its private memory", "in groups of their own", MEMORY, 1.5,
                   [(a[1], b[1]) for a, b in runs])]


def rows(rounds: int) -> list[str]:
    with tempfile.TemporaryDirectory(prefix="rdmad-bench-") as folder:
        certificates = Certificates(Path(folder))
        return [*join_to_visible(rounds, certificates), *one_daemon(rounds, certificates),
                *(line for etcd in PLACES for line in spreading(rounds, certificates, etcd)),
                *(line for etcd in PLACES for line in cold_start(rounds, certificates, etcd)),
                *cold_start(1, certificates, False, LARGE_CROWD, JOB)]
