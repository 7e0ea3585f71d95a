"""Asks kv_prefill.py to fill scattered slots of a KV cache, as GROUP/decode."""

import json
import random
import sys

import numpy

import rdmad

BLOCK_SHAPE = 2, 16, 8, 128  # Keys and values, tokens, heads, head size.
BLOCK_BYTES = 2 * int(numpy.prod(BLOCK_SHAPE))  # Of float16.
SLOTS = 256

with rdmad.connect() as client, client.open(f"{sys.argv[1]}/decode") as endpoint:
    client.wait(endpoint.group, names=["prefill"], timeout=30)
    memory = endpoint.allocate(SLOTS * BLOCK_BYTES)
    cache = numpy.frombuffer(memory, numpy.float16).reshape(-1, *BLOCK_SHAPE)
    for number in 1, 2, 3:
        prompt = random.choices(range(1, 2048), k=64)  # One block for each.
        slots = random.sample(range(SLOTS), len(prompt))
        # Each request has its own grant. Once that is revoked, a late write cannot spoil the slots.
        with endpoint.share(cache, write=True, peer="prefill") as grant:
            request = {"prompt": prompt, "slots": slots, "token": grant.token.hex()}
            endpoint.send("prefill", json.dumps(request).encode(), tag=number)
            endpoint.recv(peer="prefill", tag=number, timeout=30)  # It comes after the data.
        if any((cache[slot] != word).any() for slot, word in zip(slots, prompt)):
            sys.exit(f"request {number} got wrong blocks")
        print(f"request {number}: {len(slots)} blocks")
