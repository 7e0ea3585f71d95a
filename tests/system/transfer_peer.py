"""Usage: transfer_peer.py target|initiator GROUP

The two ends of one-sided transfers. The initiator takes orders on its standard input, and prints a
line after each:

  move COUNT SIZE   writes so many scattered blocks, and reads them back
  check             asks the target whether its memory is right
  revoke            has the target revoke its grant in mid-transfer
"""

import random
import sys
import zlib

import rdmad

BYTES = 8 << 20
SECONDS = 300


def target(endpoint):
    memory = memoryview(endpoint.allocate(BYTES))
    grant = endpoint.share(memory, read=True, write=True)
    while True:
        request = endpoint.recv()
        if request.data == b"revoke":
            while not any(memory[:64]):
                pass
            grant.revoke()
            memory[:] = bytes(BYTES)
            grant = endpoint.share(memory, read=True, write=True)
        answer = b"%d" % zlib.crc32(memory) if request.data == b"crc" else grant.token
        endpoint.reply(request, answer)


class Initiator:
    def __init__(self, endpoint):
        self._endpoint, self._random = endpoint, random.Random(1)
        self._source, self._copy = (memoryview(endpoint.allocate(BYTES)) for _ in range(2))
        self._expected = bytearray(BYTES)
        self._token = self._call(b"token")

    def _call(self, request):
        return self._endpoint.call("target", request, timeout=SECONDS)

    def move(self, count, size):
        total = count * size
        self._source[:total] = self._random.randbytes(total)
        ranges = [(index * size, slot * size, size)
                  for index, slot in enumerate(self._random.sample(range(BYTES // size), count))]
        self._endpoint.write("target", self._token, self._source, ranges).wait(SECONDS)
        self._endpoint.read("target", self._token, self._copy, ranges).wait(SECONDS)
        assert self._copy[:total].tobytes() == self._source[:total].tobytes()
        for local, remote, _ in ranges:
            self._expected[remote:remote + size] = self._source[local:local + size]

    def check(self):
        assert int(self._call(b"crc")) == zlib.crc32(self._expected)

    def revoke(self):
        self._source[:] = bytes(BYTES)
        self._endpoint.write("target", self._token, self._source, [(0, 0, 64)]).wait(SECONDS)
        self._source[:] = b"x" * BYTES
        ranges = [(0, 0, BYTES)] * 60_000
        endless = self._endpoint.write("target", self._token, self._source, ranges)
        self._token = self._call(b"revoke")
        self._expected = bytearray(BYTES)
        try:
            endless.wait(SECONDS)
        except rdmad.errors.RevokedError:
            return
        raise AssertionError("the transfer outlived its grant")


def main(role, group):
    with rdmad.connect() as client, client.open(f"{group}/{role}") as endpoint:
        if role == "target":
            target(endpoint)
        client.wait(group, names=["target"], timeout=SECONDS)
        initiator = Initiator(endpoint)
        for order in sys.stdin:
            name, *numbers = order.split()
            getattr(initiator, name)(*map(int, numbers))
            print(name, flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
