"""A private network namespace. It needs no root where user namespaces are allowed."""

import os
import re
import socket
import subprocess
import sys

from harness import TIMEOUT, Process, wait_until


def ip(*commands, prefix=()):
    subprocess.run([*prefix, "ip", "-batch", "-"], input="\n".join(commands) + "\n",
                   text=True, check=True, timeout=TIMEOUT)
    # The kernel adds an IPv6 address's local route from a work queue, even with nodad, and drops
    # what arrives before then.
    for address in re.findall(r"^address add (\S*:\S*)/", "\n".join(commands), re.MULTILINE):
        show = [*prefix, "ip", "-6", "route", "show", "table", "local", address]
        wait_until(lambda: subprocess.check_output(show, timeout=TIMEOUT),
                   f"the local route of {address}")


class Namespace:
    """A command runs inside it if `prefix` is put in front. Unix sockets reach into it."""

    def __init__(self, sibling=None):
        """With a sibling, the two can be joined by a veth pair."""
        root = os.geteuid() == 0
        unshare = [*sibling.prefix, "unshare"] if sibling else [
            "unshare", *([] if root else ["--user", "--map-root-user"])]
        self._holder = Process([*unshare, "--net", "sh", "-c", "echo inside >&2; exec cat"],
                               stdin=subprocess.PIPE).wait_for_stderr("inside")
        self.pid = self._holder.popen.pid
        self.prefix = ["nsenter", f"--target={self.pid}", "--net",
                       *([] if root else ["--user", "--preserve-credentials"])]
        self.ip("link set lo up")

    def close(self):
        self._holder.popen.stdin.close()
        self._holder.wait()

    def ip(self, *commands):
        ip(*commands, prefix=self.prefix)

    def nft(self, *args, rules=""):
        return subprocess.check_output([*self.prefix, "nft", *args], input=rules, text=True,
                                       timeout=TIMEOUT)

    def lose_5_percent(self):
        """Of the RoCEv2 packets on loopback."""
        self.ip("link set lo gso_max_segs 1")  # Or the rule would see a burst as one packet.
        self.nft("-f", "-", rules="""table inet loss {
          chain input {
            type filter hook input priority 0
            udp dport 4791 numgen random mod 100 < 5 counter drop
          }
        }
        """)

    def socket(self, family, kind):
        """A socket stays in the namespace that it was made in."""
        script = (f"import socket; made = socket.socket({family:d}, {kind:d}); "
                  "socket.send_fds(socket.socket(fileno=0), [b'.'], [made.fileno()])")
        ours, theirs = socket.socketpair()
        with ours, theirs:
            subprocess.run([*self.prefix, sys.executable, "-c", script], stdin=theirs, check=True,
                           timeout=TIMEOUT)
            return socket.socket(fileno=socket.recv_fds(ours, 1, 1)[1][0])
