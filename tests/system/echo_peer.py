"""Usage: echo_peer.py COUNT [RUN_DIR GROUP NAME]

Sends COUNT datagrams back to where they came from. It prints its QPN once it can receive. With no
RUN_DIR it starts a daemon of its own.
"""

import contextlib
import sys

from harness import Daemon
from rings import HAS_IMMEDIATE, SIGNALLED, RingSession, source_of


def echo(count, run_dir, *path):
    with contextlib.closing(RingSession(run_dir)) as session:
        endpoint = session.open(*path)
        print(endpoint.address.qpn, flush=True)
        for _ in range(int(count)):
            datagram = endpoint.receive()
            endpoint.send(datagram.peer or endpoint.insert(*source_of(datagram)), datagram.data,
                          immediate=datagram.immediate,
                          flags=SIGNALLED | datagram.flags & HAS_IMMEDIATE)


if __name__ == "__main__":
    if len(sys.argv) > 2:
        echo(*sys.argv[1:])
    else:
        with contextlib.closing(Daemon()) as daemon:
            echo(sys.argv[1], daemon.run_dir)
