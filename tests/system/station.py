"""Usage: station.py HOST NODE TLS_DIR

A daemon with `rdmactl send` and `recv`, and either end of transfer_peer.py, which a test drives in
the same way here or in a guest. As a program it is the guest's end: it uses the directory at HOST
over TLS, and takes its orders there.
"""

import contextlib
import json
import os
import socket
import subprocess
import sys
import zlib

from harness import PYTHON_SDK, ROOT, Daemon, Process, unique, wait_until

ORDERS_PORT, DIRECTORY_PORT = 7001, 7002
TRANSFER_SECONDS = 300
# For transfer_peer.py: blocks that are tiny, that fill a list of segments, and that exceed a part.
MOVES = ["move 3000 40", "move 600 4096", "move 31 70001", "move 1 5000000", "check"]


class Station:
    def __init__(self, daemon):
        self._daemon = daemon
        self._recv = self._send = self.peer = None
        self._orders = 0

    def listen(self, path):
        # A limit turns streams off, so that a file goes as one message.
        self._recv = self._daemon.spawn("recv", path, "--max-size", "1GiB").wait_for_stderr("ready")

    def send(self, path, file, *flags):
        self._send = self._daemon.spawn("send", path, "--file", file, *flags)

    def await_sent(self):
        assert self._send.popen.wait(TRANSFER_SECONDS) == 0, self._send.stderr + self.log()

    def log(self):
        return self._daemon.process.stderr

    def received(self, size):
        """Ends `recv`, and returns the checksum of its output."""
        self._recv.wait_for(lambda: self._recv.stdout_size >= size, f"{size} bytes")
        assert self._recv.stop() == 0, self._recv.stderr
        return zlib.crc32(self._recv.stdout)

    def start_peer(self, role, group):
        variables = {"RDMAD_RUN_DIR": self._daemon.run_dir, "PYTHONPATH": PYTHON_SDK}
        program = ROOT / "tests/system/transfer_peer.py"
        self.peer = Process([sys.executable, "-B", program, role, group],
                            env=os.environ | variables, stdin=subprocess.PIPE)
        self._orders = 0

    def stop_peer(self):
        self.peer.kill()

    def order(self, *orders):
        self.peer.popen.stdin.write("".join(order + "\n" for order in orders).encode())
        self.peer.popen.stdin.flush()
        self._orders += len(orders)

    def await_orders(self, *more):
        def done():
            assert self.peer.returncode is None, self.peer.stderr + self.log()
            return self.peer.stdout.count(b"\n") == self._orders
        self.order(*more)
        wait_until(done, "the transfers", timeout=TRANSFER_SECONDS)

    def restart(self, *flags):
        self._daemon.stop()
        self._daemon.start(*flags)

    def hand_over(self):
        self._daemon.hand_over()

    def counters(self):
        return self._daemon.counters()

    def ask(self, *args):
        return self._daemon.json(*args)

    def mtu(self):
        return self._daemon.port()["mtu"]

    def run(self, command):
        return subprocess.check_output(command.split(), text=True)


class RemoteStation:
    """Has the methods of the Station at the other end of `connection`."""

    def __init__(self, connection, guest):
        self._file, self._guest = connection.makefile("rw"), guest

    def close(self):
        self._file.close()

    def __getattr__(self, method):
        def call(*args):
            print(json.dumps([method, *args]), file=self._file, flush=True)
            answer = self._file.readline()
            assert answer, f"exit {self._guest.wait()}:\n{self._guest.stderr}"
            return json.loads(answer)
        return call


def transfer(sender, receiver, file, *flags):
    path, data = unique("group") + "/sink", file.read_bytes()
    receiver.listen(path)
    sender.send(path, str(file), *flags)
    sender.await_sent()
    assert receiver.received(len(data)) == zlib.crc32(data)


@contextlib.contextmanager
def one_sided(initiator, target):
    group = unique("group")
    with contextlib.ExitStack() as stack:
        for role, station in ("target", target), ("initiator", initiator):
            station.start_peer(role, group)
            stack.callback(station.stop_peer)
        initiator.await_orders("check")
        yield


def numbered_lines(count):
    return b"".join(b"%d %s\n" % (i, b"x" * (i * 7 % 61)) for i in range(count))


def serve(host, node, tls):
    flags = ["--directory", f"{host}:{DIRECTORY_PORT}", "--tls-dir", tls]
    with contextlib.closing(Daemon(node, flags=flags)) as daemon:
        station = Station(daemon)
        with socket.create_connection((host, ORDERS_PORT)) as connection:
            for order in connection.makefile():
                method, *args = json.loads(order)
                connection.sendall(json.dumps(getattr(station, method)(*args)).encode() + b"\n")


if __name__ == "__main__":
    serve(*sys.argv[1:])
