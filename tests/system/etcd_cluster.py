"""Three members of Debian's etcd, on one host of a test network."""

import json
import os
import shutil
import socket
import subprocess

from harness import TIMEOUT, Process, succeeded, wait_until

# Without the caller's proxies and ETCD_ settings.
ENVIRONMENT = {"PATH": os.environ["PATH"]}


class Member:
    def __init__(self, address, port, scheme):
        self.name = f"member{port}"
        self.port = port
        self.url = f"{scheme}://{address}:{port}"
        self.peer_url = f"http://{address}:{port + 100}"
        self.process = None

    @property
    def running(self):
        return self.process is not None and self.process.returncode is None

    def kill(self):
        if self.running:
            self.process.kill()


class EtcdCluster:
    """With a TLS directory it serves https, and demands client certificates of that authority."""

    def __init__(self, host, folder, *, first_port=2379, tls=None):
        self.host, self._folder, self._tls = host, folder, tls
        self.members = [Member(host.address, first_port + i, "https" if tls else "http")
                        for i in range(3)]
        self.location = "etcd:" + ",".join(member.url for member in self.members)

    def start(self):
        """Starts the members that are not running, and waits until all follow one leader."""
        everyone = ",".join(f"{member.name}={member.peer_url}" for member in self.members)
        tls = ["--client-cert-auth", "--trusted-ca-file", self._tls / "ca.crt", "--cert-file",
               self._tls / "tls.crt", "--key-file", self._tls / "tls.key"] if self._tls else []
        for member in self.members:
            if not member.running:
                member.process = Process([
                    *self.host.prefix, "etcd", "--name", member.name,
                    "--data-dir", self._folder / member.name, "--initial-cluster", everyone,
                    "--listen-client-urls", member.url, "--advertise-client-urls", member.url,
                    "--listen-peer-urls", member.peer_url,
                    "--initial-advertise-peer-urls", member.peer_url, *tls], env=ENVIRONMENT)
        for member in self.members:
            member.process.wait_for_stderr("ready to serve client requests")
        self.leader()

    def close(self):
        for member in self.members:
            member.kill()

    def wipe(self):
        """Kills it and deletes its data. It returns with the same cluster id and revision 1."""
        self.close()
        for member in self.members:
            shutil.rmtree(self._folder / member.name)

    def _etcdctl(self, *args, stdin=b""):
        urls = ",".join(member.url for member in self.members if member.running)
        tls = ["--cacert", self._tls / "ca.crt", "--cert", self._tls / "tls.crt",
               "--key", self._tls / "tls.key"] if self._tls else []
        return subprocess.run(
            [*self.host.prefix, "etcdctl", "--endpoints", urls, "--command-timeout", "20s",
             "--dial-timeout", "20s", *tls, *map(str, args)],
            input=stdin, capture_output=True, timeout=TIMEOUT, env=ENVIRONMENT)

    def ok(self, *args, **options):
        """Runs etcdctl, and returns its output as bytes."""
        return succeeded(self._etcdctl(*args, **options))

    def leader(self):
        """Waits until the members that run agree on one of them."""
        def agreed():
            result = self._etcdctl("endpoint", "status", "--write-out", "json")
            if result.returncode != 0:
                return None
            statuses = {each["Endpoint"]: each["Status"] for each in json.loads(result.stdout)}
            leaders = {status.get("leader") for status in statuses.values()}
            return next((member for member in self.members if member.url in statuses
                         and leaders == {statuses[member.url]["header"]["member_id"]}), None)
        return wait_until(agreed, "etcd to have a leader")

    def value(self, key):
        return self.ok("get", "--print-value-only", key).removesuffix(b"\n")

    def compact(self):
        """Forgets all history before the present revision."""
        header = json.loads(self.ok("get", "any", "--write-out", "json"))["header"]
        self.ok("compact", "--physical", header["revision"])

    def slow_watchers(self):
        """How many watches the members have stopped sending to."""
        total = 0
        for member in self.members:
            with self.host.socket(socket.AF_INET, socket.SOCK_STREAM) as connection:
                connection.settimeout(TIMEOUT)
                connection.connect((self.host.address, member.port))
                connection.sendall(b"GET /metrics HTTP/1.0\r\n\r\n")
                total += next(float(line.split()[1]) for line in connection.makefile()
                              if line.startswith("etcd_debugging_mvcc_slow_watcher_total"))
        return total
