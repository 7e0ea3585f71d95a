"""Daemons that share a directory over TLS, and the work that they must carry through a fault."""

import contextlib
import signal
import subprocess
import threading

import pytest

from harness import Daemon, unique, wait_until
from network import partition, resetting

PORT = 7471
LEASE = 2  # The shortest that etcd grants.
ADDRESS = "198.51.100.200,qpn=17"  # For members that are sent nothing.

# The `cluster` fixture otherwise gives both directories in turn.
embedded_only = pytest.mark.parametrize("cluster", ["embedded"], indirect=True)
etcd_only = pytest.mark.parametrize("cluster", ["etcd"], indirect=True)


class Node(Daemon):
    """A daemon on a host of the network, which listens there."""

    def __init__(self, name, host, tls, flags):
        self.host, self.tls = host, tls
        super().__init__(name, device="soft:eth0", prefix=host.prefix,
                         flags=["--listen", f"{host.address}:{PORT}", "--tls-dir", tls, *flags])

    def directory_problem(self):
        return self.json("status")["directory_problem"]

    def wait_for_outage(self, *phrases):
        """Until both its status and its log give a problem with these phrases."""
        def says(text):
            return text and all(phrase.lower() in text.lower() for phrase in phrases)

        self.process.wait_for(lambda: says(self.directory_problem()), f"an outage: {phrases}")
        self.process.wait_for(lambda: any(map(says, self.process.stderr.splitlines())),
                              f"a log line: {phrases}")

    def wait_for_directory(self):
        self.process.wait_for(lambda: not self.directory_problem(), "the directory")


@contextlib.contextmanager
def frozen(process):
    process.freeze()
    try:
        yield
    finally:
        process.popen.send_signal(signal.SIGCONT)


class Cluster:
    """The directory is on the network's first host: in `etcd`, or else in the node "holder"."""

    HOSTS = ["holder", "sender", "receiver", "bystander", "spare"]

    def __init__(self, network, authority, folder, etcd=None, flags=()):
        self.hosts = dict(zip(self.HOSTS, network.hosts))
        self.authority, self.folder, self.etcd = authority, folder, etcd
        self.etcd_prefix = f"/{unique('test')}/"
        self.flags = [*flags, "--directory", *(
            [etcd.location, "--etcd-prefix", self.etcd_prefix] if etcd
            else [f"{self.hosts['holder'].address}:{PORT}"])]
        self.nodes = {}
        self._stack = contextlib.ExitStack()

    def __getitem__(self, name):
        return self.nodes[name]

    def close(self):
        for name, node in self.nodes.items():
            print(f"--- log of {name}\n{node.process.stderr}")  # Shown if the test fails.
        self._stack.close()

    def issue(self, name, *flags, authority=None):
        return (authority or self.authority).issue(name, self.folder / name, "--host",
                                                   self.hosts[name].address, *flags)

    def start(self, name, *, lease=LEASE, tls=None):
        flags = ["--lease", lease, *([] if name == "holder" else self.flags)]
        node = Node(name, self.hosts[name], tls or self.issue(name), flags)
        self.nodes[name] = self._stack.enter_context(contextlib.closing(node))
        return node

    def start_all(self, **options):
        """Starts those that are not there yet, apart from the spare."""
        for name in self.HOSTS[1 if self.etcd else 0:-1]:
            if name not in self.nodes:
                self.start(name, **options)
        for node in self.nodes.values():
            node.wait_for_directory()

    def clients(self):
        """The nodes that reach the directory over the network."""
        return [node for name, node in self.nodes.items() if name != "holder"]

    def partition(self, node):
        return partition(node.host, self.hosts["holder"])

    @contextlib.contextmanager
    def disconnected(self, *nodes):
        """Ends their connections to the directory. They can make new ones afterwards."""
        with contextlib.ExitStack() as stack:
            for node in nodes:
                stack.enter_context(resetting(node.host, self.hosts["holder"]))
            for node in nodes:
                node.wait_for_outage()
            yield


class Stream:
    """Numbered messages, from when it is made until finish()."""

    def __init__(self, sender, receiver, group):
        self._recv = receiver.spawn("recv", f"{group}/sink").wait_for_stderr("ready")
        self._send = sender.spawn("send", f"{group}/sink", "--lines", "--as", "source",
                                  "--wait", 25, stdin=subprocess.PIPE, bufsize=0)
        self._written = 0
        self._stop = threading.Event()
        self._writer = threading.Thread(target=self._write)
        self._writer.start()

    def _write(self):
        with contextlib.suppress(BrokenPipeError), self._send.popen.stdin as pipe:
            while not self._stop.wait(0.01):
                pipe.write(b"%d\n" % self._written)
                self._written += 1

    def assert_flows(self):
        """Messages that are yet to be written arrive."""
        goal = self._written + 10
        self._send.wait_for(lambda: self._recv.stdout.count(b"\n") >= goal, "more messages")

    def close(self):
        self._stop.set()
        self._writer.join()

    def finish(self):
        self.assert_flows()
        self.close()
        assert self._send.wait() == 0, self._send.stderr
        assert self._recv.stdout == b"".join(b"%d\n" % i for i in range(self._written))


def identities(members):
    return {each["name"]: (each["gid"], each["qpn"], each["incarnation"]) for each in members}


class Workload:
    """One group with a stream in it. Each node has a vector that follows it, and two members."""

    def __init__(self, cluster):
        self.cluster = cluster
        self.group = unique("group")
        self.expected = {"source", "sink"}
        self._joins = {}
        for node in cluster.nodes.values():
            self.enrol(node)
        self.stream = Stream(cluster["sender"], cluster["receiver"], self.group)

    def close(self):
        self.stream.close()

    def enrol(self, node):
        """Gives a node that has just started its vector and its members."""
        node.ok("pd", "create", "domain")
        node.ok("av", "create", "vector", "--pd", "domain", "--follow", self.group)
        self.join(node, "stays")
        self.join(node, "goes")

    def join(self, node, role="comes"):
        name = f"{node.node}.{role}"
        self._joins[name] = node.join(f"{self.group}/{name}", "--address", ADDRESS)
        self.expected.add(name)

    def leave(self, node, role="goes"):
        name = f"{node.node}.{role}"
        self._joins.pop(name).kill()
        self.expected.remove(name)

    def change(self, *nodes):
        """On each node, one member leaves and another joins."""
        for node in nodes:
            self.leave(node)
            self.join(node)

    def kill(self, node):
        node.kill()
        for name in [name for name in self._joins if name.startswith(node.node + ".")]:
            self.leave(node, name.partition(".")[2])

    def vector(self, node):
        return identities(node.json("av", "show", "vector")["entries"])

    def wait_for_lapse(self, node, *, seen_by):
        """Until the node's lease has ended."""
        wait_until(lambda: f"{node.node}.stays" not in self.vector(seen_by), "the lease to end")

    def assert_converges(self, nodes=None):
        """The directory has the members that it should, and each vector has just those."""
        nodes = nodes or list(self.cluster.nodes.values())

        def difference():
            for node in nodes:
                if problem := node.directory_problem():
                    return f"{node.node}: {problem}"
            try:
                truth = identities(nodes[0].members(self.group).values())
                absent = {node.node for node in nodes} - set(nodes[0].members("nodes"))
            except AssertionError as error:
                return str(error)
            if wrong := absent or set(truth) ^ self.expected:
                return f"the directory is wrong about {sorted(wrong)[:9]}"
            for node in nodes:
                if wrong := self.vector(node).items() ^ truth.items():
                    return f"{node.node}'s vector is wrong about {sorted(wrong)[:9]}"
            return None

        with contextlib.suppress(AssertionError):
            wait_until(lambda: not difference(), "convergence")
            return
        assert not difference()

    def finish(self):
        """What must hold after every fault."""
        self.assert_converges()
        self.stream.finish()
