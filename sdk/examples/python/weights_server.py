"""Usage: weights_server.py GROUP FILE. Lets any number of weights_reader.py pull the file."""

import json
import os
import sys

import rdmad

group, path = sys.argv[1:]
with rdmad.connect() as client, client.open(f"{group}/weights") as endpoint:
    weights = endpoint.allocate(os.path.getsize(path))
    with open(path, "rb") as file:
        file.readinto(weights)
    with endpoint.share(weights, read=True) as grant:
        offer = json.dumps({"size": len(weights), "token": grant.token.hex()}).encode()
        print("ready", file=sys.stderr)
        for request in endpoint:  # The daemon serves the reads, so this is all that is left to do.
            endpoint.reply(request, offer)
