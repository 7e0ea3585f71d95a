"""Computes KV blocks as GROUP/prefill, and writes them straight into kv_decode.py's cache."""

import json
import sys

import numpy

import rdmad

BLOCK_SHAPE = 2, 16, 8, 128  # Keys and values, tokens, heads, head size.
BLOCK_BYTES = 2 * int(numpy.prod(BLOCK_SHAPE))  # Of float16.
MOST_BLOCKS = 64

with rdmad.connect() as client, client.open(f"{sys.argv[1]}/prefill") as endpoint:
    memory = endpoint.allocate(MOST_BLOCKS * BLOCK_BYTES)
    blocks = numpy.frombuffer(memory, numpy.float16).reshape(-1, *BLOCK_SHAPE)
    print("ready", file=sys.stderr)
    for message in endpoint:
        request = json.loads(message.data)
        for index, word in enumerate(request["prompt"]):
            blocks[index] = word  # A model would compute these.
        ranges = [(index * BLOCK_BYTES, slot * BLOCK_BYTES, BLOCK_BYTES)
                  for index, slot in enumerate(request["slots"])]
        try:
            endpoint.write(message.peer, bytes.fromhex(request["token"]), blocks, ranges,
                           notify=b"done", tag=message.tag).wait()
        except rdmad.Error as error:  # The decoder has given up on this request, or has gone.
            print(error, file=sys.stderr)
