"""Runs rdmad and rdmactl for the system tests. conftest.py turns these into fixtures."""

import json
import os
import random
import secrets
import shutil
import signal
import subprocess
import tempfile
import time
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
BIN = Path(os.environ.get("RDMAD_BIN", ROOT / "build" / "bin")).resolve()
# A verbs device for every daemon to share. Without one, each gets a soft device of its own.
TEST_DEVICE = os.environ.get("RDMAD_TEST_DEVICE")
# Sanitized programs reserve terabytes of private memory, and keep a shadow of what they use.
SANITIZED = "SANITIZED" in os.environ
# Python cannot load a sanitized library, so it then takes the ordinary build's.
PYTHON_SDK = (ROOT / "build" if SANITIZED else BIN.parent) / "python"
# Tries the real limits and sizes, which takes too long for CI.
FULL_SIZE = "RDMAD_FULL_SIZE" in os.environ
# Only a failing test waits this long.
TIMEOUT = 90 if TEST_DEVICE else 30
# For a daemon on which different owners must meet.
SHARED_GROUPS = ["--config", ROOT / "tests" / "data" / "config" / "shared-groups.toml"]


def random_loopback():
    """An address whose UDP port 4791 no other test run is likely to hold."""
    return "127." + ".".join(str(random.SystemRandom().randint(2, 254)) for _ in range(3))


def memory_cap(gibibytes):
    """A prefix that caps a program's private memory."""
    return [] if SANITIZED else ["prlimit", f"--data={gibibytes << 30}"]


def unique(prefix):
    """A name that no other test on a shared daemon has."""
    return f"{prefix}-{secrets.token_hex(4)}"


def wait_until(condition, what, timeout=TIMEOUT):
    """Returns the first true value of condition()."""
    deadline = time.monotonic() + timeout
    while not (value := condition()):
        assert time.monotonic() < deadline, f"timed out waiting for {what}"
        time.sleep(0.02)
    return value


def run(program, *args, stdin=b"", prefix=(), **options):
    """Runs one of our programs to its end, under `prefix`. Its output comes back as text."""
    result = subprocess.run([*prefix, BIN / program, *map(str, args)], input=stdin,
                            capture_output=True, timeout=TIMEOUT, **options)
    result.stdout = result.stdout.decode()
    result.stderr = result.stderr.decode()
    return result


def succeeded(result):
    """Returns standard output."""
    assert result.returncode == 0, result.stderr
    return result.stdout


def failed(result, *phrases, code=1):
    """Checks the exit code and that standard error has each phrase, in any letter case."""
    assert result.returncode == code, result.stdout + result.stderr
    for phrase in phrases:
        assert str(phrase).lower() in result.stderr.lower(), result.stderr
    return result


class Process:
    """A program in the background, whose output can be read at any time."""

    def __init__(self, command, **options):
        self._stdout = tempfile.TemporaryFile()
        self._stderr = tempfile.TemporaryFile()
        streams = {"stdin": subprocess.DEVNULL, "stdout": self._stdout, "stderr": self._stderr}
        self.popen = subprocess.Popen(list(map(str, command)), **(streams | options))

    @staticmethod
    def _read(file):
        return os.pread(file.fileno(), os.fstat(file.fileno()).st_size, 0)

    @property
    def stdout(self):
        """Bytes, because payloads are."""
        return self._read(self._stdout)

    @property
    def stdout_size(self):
        return os.fstat(self._stdout.fileno()).st_size

    @property
    def stderr(self):
        return self._read(self._stderr).decode(errors="replace")

    @property
    def returncode(self):
        return self.popen.poll()

    def memory(self, field="VmRSS"):
        """In bytes."""
        status = Path(f"/proc/{self.popen.pid}/status").read_text()
        return int(status.split(field + ":")[1].split()[0]) << 10

    def threads(self):
        return len(os.listdir(f"/proc/{self.popen.pid}/task"))

    def wait_for(self, condition, what):
        """As wait_until, but fails at once if the program ends first."""
        def check():
            ended = self.returncode is not None
            value = condition()
            assert value or not ended, f"exit {self.returncode} before {what}:\n{self.stderr}"
            return value
        return wait_until(check, what)

    def wait_for_stderr(self, text):
        self.wait_for(lambda: text in self.stderr, repr(text))
        return self

    def wait(self):
        return self.popen.wait(TIMEOUT)

    def stop(self, how=signal.SIGTERM):
        """Returns the exit code."""
        self.popen.send_signal(how)
        return self.wait()

    def kill(self):
        self.stop(signal.SIGKILL)

    def freeze(self):
        """Its threads run on for a moment after the signal, so this waits for them all."""
        self.popen.send_signal(signal.SIGSTOP)
        os.waitid(os.P_PID, self.popen.pid, os.WSTOPPED | os.WEXITED | os.WNOWAIT)


class Daemon:
    """One rdmad, started and ready. `directory` is the Daemon whose directory it uses.

    `prefix` is a command to run it under, such as prlimit. Other options go to Popen.
    """

    def __init__(self, node=None, *, device=None, directory=None, flags=(), prefix=(), **options):
        self.node = node or unique("node")
        self.device = device or TEST_DEVICE or f"soft:{random_loopback()}"
        # Not under pytest's folders, whose names are too long for a socket.
        self.run_dir = Path(tempfile.mkdtemp(prefix="rdmad-test-"))
        self.admin_socket = self.run_dir / "admin.sock"
        self.client_socket = self.run_dir / "client.sock"
        self.attach_socket = self.run_dir / "attach.sock"
        self._command = [*prefix, BIN / "rdmad", "--node", self.node, "--run-dir", self.run_dir,
                         "--device", self.device, *flags]
        if directory:
            self._command += ["--directory", f"unix:{directory.admin_socket}"]
        self._options = options
        self._clients = []
        self.process = None
        try:
            self.start()
        except BaseException:
            if self.process:
                self.process.kill()
            shutil.rmtree(self.run_dir)
            raise

    def start(self, *flags):
        """Also starts it again after stop() or kill()."""
        self.process = Process([*self._command, *flags], **self._options)
        self.process.wait_for(
            lambda: self.attach_socket.exists() and self.run("status").returncode == 0,
            "the daemon to answer")

    def start_successor(self, *flags):
        return Process([*self._command, "--take-over", *flags], **self._options)

    def hand_over(self, *flags):
        successor = self.start_successor(*flags)
        try:
            successor.wait_for(lambda: self.process.returncode is not None, "the hand-over")
            assert self.process.returncode == 0, self.process.stderr
        except BaseException:
            successor.kill()
            raise
        self.process = successor.wait_for_stderr("is ready")

    def stop(self):
        assert self.process.stop() == 0, self.process.stderr

    def kill(self):
        self.process.kill()

    def end_clients(self):
        """Kills what spawn() started."""
        while self._clients:
            self._clients.pop().kill()

    def close(self):
        """Ends the daemon and its clients. It must stop cleanly, unless the test has ended it."""
        try:
            self.end_clients()
            if self.process.returncode not in (0, -signal.SIGKILL):
                self.stop()
        finally:
            self.process.kill()
            shutil.rmtree(self.run_dir)

    def run(self, *args, **options):
        """Runs rdmactl against this daemon."""
        return run("rdmactl", "--run-dir", self.run_dir, *args, **options)

    def ok(self, *args, **options):
        return succeeded(self.run(*args, **options))

    def json(self, *args, **options):
        return json.loads(self.ok("--json", *args, **options))

    def spawn(self, *args, **options):
        """Runs rdmactl in the background, until the test ends at the latest."""
        client = Process([BIN / "rdmactl", "--run-dir", self.run_dir, *args], **options)
        self._clients.append(client)
        return client

    def recv(self, path, *args, **options):
        """Starts `rdmactl recv` and waits until it can receive."""
        return self.spawn("recv", path, "--datagram", *args, **options).wait_for_stderr("ready")

    def join(self, *args):
        """Starts `rdmactl group join` and waits until it has joined."""
        return self.spawn("group", "join", *args).wait_for_stderr("joined")

    def counters(self):
        return self.json("status")["counters"]

    def objects(self):
        return self.json("status")["objects"]

    def port(self):
        """The first device, as `rdmactl devices` describes it."""
        return self.json("devices")["devices"][0]

    def members(self, group):
        return {member["name"]: member for member in self.json("group", "show", group)["members"]}
