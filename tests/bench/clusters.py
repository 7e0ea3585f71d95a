"""A directory and daemons on loopback, which reach each other over TCP with mutual TLS."""

import contextlib
import random
import tempfile
from collections.abc import Iterator
from pathlib import Path

import subjects
from subjects import BUILD, Daemon, Server

HOST = "127.0.0.1"


class Certificates:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        subjects.output([BUILD / "bin/rdmactl", "cert", "init", folder / "authority"])

    def of(self, name: str, role: str = "node") -> Path:
        """Its TLS directory."""
        if not (self.folder / name).exists():
            subjects.output([BUILD / "bin/rdmactl", "cert", "issue", self.folder / "authority",
                             name, "--role", role, "--host", HOST, "--out", self.folder / name])
        return self.folder / name


class Cluster:
    """`server` holds the directory at `address`: one member of etcd, or a daemon."""

    def __init__(self, stack: contextlib.ExitStack, certificates: Certificates, etcd: bool) -> None:
        self._stack, self._certificates, self._etcd = stack, certificates, etcd
        self.listens: dict[str, str] = {}
        if etcd:
            self.server, self.address = self._start_etcd()
        else:
            self.server, self.address = self._start_daemon("server"), self.listens["server"]
        self.location = f"etcd:https://{self.address}" if etcd else self.address

    def add(self, node: str) -> Daemon:
        tls = ["--etcd-tls-dir", self._certificates.of(node)] if self._etcd else []
        return self._start_daemon(node, "--directory", self.location, *tls)

    def _folder(self, parent: Path | None = None) -> Path:
        return Path(self._stack.enter_context(
            tempfile.TemporaryDirectory(prefix="rdmad-bench-", dir=parent)))

    def _start_daemon(self, node: str, *flags: object) -> Daemon:
        folder = self._folder()
        self.listens[node] = f"{HOST}:{subjects.free_port()}"
        process = self._stack.enter_context(subjects.background([
            BUILD / "bin/rdmad", "--run-dir", folder, "--listen", self.listens[node],
            "--device", "soft:127." + ".".join(str(random.randint(2, 254)) for _ in range(3)),
            "--tls-dir", self._certificates.of(node), *flags]))
        subjects.wait_for(process, (folder / "admin.sock").exists)
        daemon = Daemon(process.pid, node, folder)
        daemon.ask("group", "wait", "nodes", "--name", node, "--timeout", subjects.TIME_LIMIT)
        return daemon

    def _start_etcd(self) -> tuple[Server, str]:
        port, tls = subjects.free_port(), self._certificates.of("etcd")
        url, peer_url = f"https://{HOST}:{port}", f"http://{HOST}:{subjects.free_port()}"
        process = self._stack.enter_context(subjects.background([
            # Not under /tmp, which may be memory.
            "etcd", "--data-dir", self._folder(BUILD), "--initial-cluster", f"default={peer_url}",
            "--listen-client-urls", url, "--advertise-client-urls", url,
            "--listen-peer-urls", peer_url, "--initial-advertise-peer-urls", peer_url,
            "--client-cert-auth", "--trusted-ca-file", tls / "ca.crt",
            "--cert-file", tls / "tls.crt", "--key-file", tls / "tls.key"]))
        subjects.wait_for(process, lambda: subjects.is_listening(port))
        return Server(process.pid), f"{HOST}:{port}"


@contextlib.contextmanager
def cluster(certificates: Certificates, *, etcd: bool) -> Iterator[Cluster]:
    with contextlib.ExitStack() as stack:
        yield Cluster(stack, certificates, etcd)
