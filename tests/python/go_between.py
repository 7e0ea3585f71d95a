"""Stands between a daemon and its successor on update.sock, to strike at a chosen step."""

import enum
import os
import select
import socket

from harness import TIMEOUT

Step = enum.IntEnum("Step", "HELLO GIVE_UP WORKING FILES WELCOME PREPARED OBJECTS RESTORED TRAFFIC "
                            "READY GO")


def new_socket():
    return socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET)


class GoBetween:
    def __init__(self, daemon):
        path, aside = daemon.run_dir / "update.sock", daemon.run_dir / "aside.sock"
        path.rename(aside)
        with new_socket() as listener:
            listener.settimeout(TIMEOUT)
            listener.bind(str(path))
            listener.listen()
            self.successor = daemon.start_successor()
            self._ends = listener.accept()[0], new_socket()
        aside.rename(path)
        self._ends[1].connect(str(path))
        self.packet, self.files = bytearray(), []

    def hold_at(self, step):
        """Passes packets on, up to that one. It stays in `packet` and `files`."""
        while True:
            self._source, *_ = select.select(self._ends, [], [], TIMEOUT)[0]
            packet, self.files, *_ = socket.recv_fds(self._source, 1 << 16, 253)
            assert packet, self.successor.stderr
            self.packet = bytearray(packet)
            if packet[0] == step:
                return
            self.release()

    def release(self):
        target, = (end for end in self._ends if end is not self._source)
        socket.send_fds(target, [self.packet], self.files)
        self._drop_files()

    def _drop_files(self):
        while self.files:
            os.close(self.files.pop())

    def disconnect(self):
        self._drop_files()
        for end in self._ends:
            end.close()
