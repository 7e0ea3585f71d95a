"""Usage: slow_link.py

Makes the interfaces `near` and `far`, and carries their packets to each other as a long link would.
It stands in for netem, which not every kernel has.
"""

import fcntl
import os
import select
import struct
import time
from collections import deque

ROUND_TRIP_SECONDS = 0.020
BYTES_A_SECOND = 400e6 / 8
MTU = 1500


class Direction:
    def __init__(self, source: int, sink: int) -> None:
        self.source, self._sink = source, sink
        self._packets: deque[tuple[float, bytes]] = deque()
        self._busy_until = 0.0

    def accept(self, now: float) -> None:
        """Its queue holds one round trip of packets, and drops the rest."""
        for _ in range(64):
            try:
                packet = os.read(self.source, MTU)
            except BlockingIOError:
                return
            if self._busy_until - now < ROUND_TRIP_SECONDS:
                self._busy_until = max(self._busy_until, now) + len(packet) / BYTES_A_SECOND
                self._packets.append((self._busy_until + ROUND_TRIP_SECONDS / 2, packet))

    def deliver(self, now: float) -> float:
        """Gives the time until the next is due."""
        while self._packets and self._packets[0][0] <= now:
            os.write(self._sink, self._packets.popleft()[1])
        return self._packets[0][0] - now if self._packets else 1


def make_interface(name: str) -> int:
    set_interface, tun_without_header = 0x400454ca, 0x1001
    descriptor = os.open("/dev/net/tun", os.O_RDWR | os.O_NONBLOCK)
    request = struct.pack("16sH22x", name.encode(), tun_without_header)
    fcntl.ioctl(descriptor, set_interface, request)
    return descriptor


def main() -> None:
    near, far = make_interface("near"), make_interface("far")
    directions = Direction(near, far), Direction(far, near)
    while True:
        pause = min(direction.deliver(time.monotonic()) for direction in directions)
        ready = select.select([near, far], [], [], pause)[0]
        for direction in directions:
            if direction.source in ready:
                direction.accept(time.monotonic())


if __name__ == "__main__":
    main()
