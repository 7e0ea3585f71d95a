"""Answers calls as GROUP/server from a pool of threads: each gets its request's SHA-256."""

import hashlib
import sys
import threading

import rdmad

THREADS = 8
PATIENCE_SECONDS = 5.0  # A caller that takes no answers must not keep a thread for ever.


def serve(endpoint: rdmad.Endpoint) -> None:
    for request in endpoint:
        try:
            endpoint.reply(request, hashlib.sha256(request.data).digest(), PATIENCE_SECONDS)
        except rdmad.Error as error:
            print(error, file=sys.stderr)


with rdmad.connect() as client, client.open(f"{sys.argv[1]}/server") as server:
    workers = [threading.Thread(target=serve, args=[server]) for _ in range(THREADS)]
    for worker in workers:
        worker.start()
    print("ready", file=sys.stderr)
    for worker in workers:
        worker.join()
