"""Usage: weights_reader.py GROUP. Pulls weights_server.py's file, and prints its size and CRC-32.

It holds two windows of the file, and checks one while the next arrives. A program that keeps the
weights would allocate them whole, and read them as one range.
"""

import json
import sys
import zlib

import rdmad

WINDOW_BYTES = 16 << 20

with rdmad.connect() as client, client.open(sys.argv[1]) as endpoint:
    client.wait(endpoint.group, names=["weights"], timeout=60)
    offer = json.loads(endpoint.call("weights", b"", timeout=60))
    size, token = offer["size"], bytes.fromhex(offer["token"])
    windows = [endpoint.allocate(WINDOW_BYTES) for _ in range(2)]

    checksum, arrived = 0, memoryview(b"")
    for index, offset in enumerate(range(0, size, WINDOW_BYTES)):
        window = windows[index % 2][:size - offset]
        transfer = endpoint.read("weights", token, window, [(0, offset, len(window))])
        checksum = zlib.crc32(arrived, checksum)
        transfer.wait(timeout=60)
        arrived = window
    print(size, f"{zlib.crc32(arrived, checksum):08x}")
