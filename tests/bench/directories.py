"""The figures for the embedded directory and for etcd."""

import subprocess
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

import subjects
from clusters import Certificates, Cluster, cluster
from report import DURATION, SECONDS, TIME, Unit, alternate, comparison, limit, observation, row

CLIENTS = subjects.BUILD / "testbin/directory_clients"
FEW, MANY = 10_000, 100_000
CROWD = 500
IDLE_SECONDS = 10  # One lease period, so three renewals by each daemon.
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
        return [*both_ways("join on one daemon to visible on another, embedded", 1, embedded),
                *both_ways("join to visible, through etcd", 2, etcd)]


def spreading(rounds: int, certificates: Certificates, etcd: bool) -> list[str]:
    growths: dict[str, list[float]] = {}

    def spread(members: int) -> float:
        with cluster(certificates, etcd=etcd) as subject:
            joiner, watcher = subject.add("joiner"), subject.add("watcher")
            servers = {"joiner": joiner, "watcher": watcher,
                       "etcd" if etcd else "holder": subject.server}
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
    new_threads: int
    idle_share: float


def start_crowd(certificates: Certificates, etcd: bool) -> ColdStart:
    for number in range(CROWD):
        certificates.of(f"node-{number}")
    with cluster(certificates, etcd=etcd) as subject:
        subject.add("first")  # It shows that the directory is serving.
        server = subject.server
        cpu, memory, threads = server.cpu_seconds(), server.memory_kib("VmRSS"), server.threads()
        command = [CLIENTS, "crowd", subject.location, certificates.folder, CROWD]
        with subprocess.Popen(list(map(str, command)), stdout=subprocess.PIPE) as crowd:
            try:
                assert crowd.stdout
                seconds = float(crowd.stdout.readline())
                agreed = server.cpu_seconds()
                time.sleep(IDLE_SECONDS)
                return ColdStart(seconds, agreed - cpu, server.memory_kib("VmHWM") - memory,
                                 server.threads() - threads,
                                 (server.cpu_seconds() - agreed) / IDLE_SECONDS)
            finally:
                crowd.kill()


def cold_start(rounds: int, certificates: Certificates, etcd: bool) -> list[str]:
    runs = [start_crowd(certificates, etcd) for _ in range(rounds)]
    whose = "etcd's" if etcd else "the holder's"
    return [
        observation(f"cold start of {CROWD} daemons, {PLACES[etcd]}: until all agree", DURATION,
                    [run.seconds for run in runs]),
        observation(f"the same: {whose} CPU time", DURATION, [run.cpu_seconds for run in runs]),
        observation(f"the same: growth of {whose} memory, at its peak", Unit("MiB", 1024, False),
                    [run.grown_kib for run in runs]),
        observation(f"afterwards: {whose} added threads", Unit("threads", 1, False),
                    [run.new_threads for run in runs]),
        observation(f"afterwards: {whose} CPU", Unit("% of a core", 0.01, False),
                    [run.idle_share for run in runs])]


def rows(rounds: int) -> list[str]:
    with tempfile.TemporaryDirectory(prefix="rdmad-bench-") as folder:
        certificates = Certificates(Path(folder))
        return [*join_to_visible(rounds, certificates),
                *(line for measure in (spreading, cold_start) for etcd in PLACES
                  for line in measure(rounds, certificates, etcd))]
