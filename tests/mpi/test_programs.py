"""Other people's programs, unmodified, on the libfabric provider."""

import os
import re
import signal
import socket
import subprocess
import sys
from pathlib import Path

import pytest

from harness import BIN, ROOT, TIMEOUT, Process, wait_until
from namespace import Namespace

ENVIRONMENT = os.environ | {
    "FI_PROVIDER_PATH": str(BIN.parent / "lib"), "FI_LOG_LEVEL": "warn", "FI_PROVIDER": "rdmad",
    "OMPI_ALLOW_RUN_AS_ROOT": "1", "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1",
    "OMPI_MCA_oob_tcp_if_include": "lo", "OPENBLAS_NUM_THREADS": "1"}
# The options of the manual's first command, which leave Open MPI no other way to a peer.
MPIRUN = re.search(r"(?s)```sh\n(mpirun .*?) -np", (ROOT / "docs/mpi.md").read_text())[1].replace(
    "\\\n", "").split()
RANKS = [sys.executable, "-B", "-m", "mpi4py", "-rc", "thread_level=serialized",
         Path(__file__).with_name("ranks.py")]


class Hosts:
    """The ranks of a job take the daemons in turn."""

    def __init__(self, daemons, folder):
        self.daemons, self.folder, self.jobs = daemons, folder, []

    def start(self, ranks, *command):
        words = [*MPIRUN, "--oversubscribe", "--bind-to", "none"]
        for rank in range(ranks):
            daemon = self.daemons[rank % len(self.daemons)]
            words += ["-np", 1, "-x", f"RDMAD_RUN_DIR={daemon.run_dir}", *command, ":"]
        self.jobs.append(Process(words[:-1], env=ENVIRONMENT, cwd=self.folder))
        return self.jobs[-1]

    def finish(self, job, least_bytes):
        """Gives its output. Each daemon must have counted so much traffic."""
        assert job.popen.wait(4 * TIMEOUT) == 0, job.stderr
        for daemon in self.daemons:
            wait_until(lambda: daemon.counters()["bytes_received"] >= least_bytes, "the counters")
        return job.stdout.decode() + job.stderr


@pytest.fixture
def hosts(request, start_daemon, tmp_path):
    namespace = Namespace() if request.param == "lossy" else None
    if namespace:
        namespace.lose_5_percent()
    options = {"prefix": namespace.prefix, "flags": ["--link", "ud"]} if namespace else {}
    daemons = [start_daemon(**options)]
    if request.param != "one daemon":
        daemons.append(start_daemon(directory=daemons[0], **options))
    made = Hosts(daemons, tmp_path)
    yield made
    for job in made.jobs:
        job.stop()  # mpirun then ends its ranks.
    if namespace:
        assert daemons[0].counters()["packets_lost"] > 30
        namespace.close()


def on(*cases):
    """Each case is a kind of hosts and a number of ranks."""
    return pytest.mark.parametrize("hosts, ranks", cases, indirect=["hosts"])


def next_round(job):
    """Waits for a whole round that starts from now on, and gives the ranks' process ids."""
    rounds = job.stdout.count(b"\n")
    job.wait_for(lambda: job.stdout.count(b"\n") >= rounds + 2, "a round")
    return [int(pid) for pid in job.stdout.splitlines()[0].split()[1:]]


@on(("one daemon", 2), ("two daemons", 2))
@pytest.mark.parametrize("mode", ["msg", "tagged"])
def test_fi_pingpong(hosts, ranks, mode):
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    command = ["fi_pingpong", "-p", "rdmad", "-e", "rdm", "-m", mode, "-c", "-I", 5, "-S", "all"]

    def start(daemon, *words):
        environment = ENVIRONMENT | {"RDMAD_RUN_DIR": str(daemon.run_dir)}
        hosts.jobs.append(Process([*command, *words], env=environment))
        return hosts.jobs[-1]

    server = start(hosts.daemons[0], "-B", port)
    server.wait_for(lambda: subprocess.check_output(["ss", "-Hltn", f"sport = {port}"]), "its port")
    assert "\n4m " in hosts.finish(start(hosts.daemons[-1], "-P", port, "127.0.0.1"), 20 << 20)
    assert server.wait() == 0, server.stderr


@on(("one daemon", 2), ("two daemons", 2), ("lossy", 2))
def test_netpipe_finds_every_size_intact(hosts, ranks):
    job = hosts.start(ranks, "NPopenmpi", "-i", "-n", 3, "-u", 4 << 20)
    output = hosts.finish(job, 10 << 20)
    assert output.count("Integrity check passed") >= 30 and "failed" not in output


@on(("one daemon", 4), ("two daemons", 4), ("lossy", 2))
def test_hpcc_verifies_its_results(hosts, ranks):
    # Its input has one value at the start of each line. These are the size, the block and the grid.
    values = ["", "", "HPL.out", 8, 1, 200, 1, 40, 0, 1, ranks // 2, 2, 16.0, 1, 2, 1, 4, 1, 2, 1,
              1, 1, 1, 1, 1, 2, 64, 0, 0, 1, 8, "", 0, 0, 0, 0]
    (hosts.folder / "hpccinf.txt").write_text("".join(f"{value}\n" for value in values))
    hosts.finish(hosts.start(ranks, "hpcc"), 10 << 20)
    report = (hosts.folder / "hpccoutf.txt").read_text()
    for line in "Success=1", f"CommWorldProcs={ranks}", "MPIRandomAccess_Errors=0", "HPL_N=200":
        assert line in report.splitlines()
    assert "FAILED" not in report


@on(("one daemon", 2), ("one daemon", 4), ("two daemons", 4), ("lossy", 4))
def test_mpi4py(hosts, ranks):
    assert "round" in hosts.finish(hosts.start(ranks, *RANKS, hosts.folder), 4 << 20)


@on(("two daemons", 2))
def test_a_job_runs_through_a_hand_over_of_each_daemon(hosts, ranks):
    job = hosts.start(ranks, *RANKS, hosts.folder / "stop")
    wait_until(lambda: job.stdout or job.returncode, "the first round", 10 * TIMEOUT)
    for daemon in hosts.daemons:
        daemon.hand_over()
        next_round(job)
    (hosts.folder / "stop").touch()
    hosts.finish(job, 4 << 20)


@on(("two daemons", 4))
@pytest.mark.parametrize("victim", ["rank", "daemon"])
def test_a_job_ends_if_a_part_of_it_dies(hosts, ranks, victim):
    job = hosts.start(ranks, *RANKS, hosts.folder / "never")
    pids = next_round(job)
    if victim == "rank":
        os.kill(pids[1], signal.SIGKILL)
    else:
        hosts.daemons[1].kill()
    assert job.wait() != 0
    assert victim == "rank" or "has stopped" in job.stderr
