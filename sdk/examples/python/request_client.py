"""Calls request_server.py in GROUP from many threads, which share one endpoint."""

import hashlib
import sys
from concurrent.futures import ThreadPoolExecutor

import rdmad

with rdmad.connect() as client, client.open(sys.argv[1]) as endpoint:
    client.wait(endpoint.group, names=["server"], timeout=30)

    def ask(number: int) -> bool:
        request = f"request {number}".encode()
        return endpoint.call("server", request, timeout=30) == hashlib.sha256(request).digest()

    with ThreadPoolExecutor(16) as pool:
        print(sum(pool.map(ask, range(1000))), "of 1000 answers are right")
