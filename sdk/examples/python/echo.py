"""Two endpoints of the group "shop": one asks by name, and the other answers whoever asked."""

import rdmad

with (rdmad.connect() as client,
      client.open("shop/front") as front,
      client.open("shop/cache") as cache):
    front.send("cache", b"hello")
    request = cache.recv(timeout=5)
    cache.send(request.peer, request.data + f", {request.peer}".encode())

    answer = front.recv(timeout=5)
    print(f"{answer.peer} says: {answer.data.decode()}")
