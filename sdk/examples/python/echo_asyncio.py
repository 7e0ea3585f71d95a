"""A task answers as shop/cache, while another asks it as shop/front."""

import asyncio

import rdmad.aio


async def answer_one(cache: rdmad.aio.Endpoint) -> None:
    request = await cache.recv(timeout=5)
    await cache.send(request.peer, request.data + f", {request.peer}".encode())


async def ask(front: rdmad.aio.Endpoint) -> None:
    await front.send("cache", b"hello")
    answer = await front.recv(timeout=5)
    print(f"{answer.peer} says: {answer.data.decode()}")


async def main() -> None:
    async with (rdmad.aio.connect() as client,
                client.open("shop/front") as front,
                client.open("shop/cache") as cache):
        await asyncio.gather(answer_one(cache), ask(front))


asyncio.run(main())
