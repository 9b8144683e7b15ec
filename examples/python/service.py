"""A request and reply service on asyncio, with timeouts.

Usage: service.py serve HOST PORT
       service.py call HOST PORT SECONDS...

Each request asks the server to work for some seconds. The client makes all of its requests at once
over one connection, and gives each two seconds. A message's immediate says which request it is.
"""

import asyncio
import itertools
import re
import sys
from contextlib import suppress

import flatverbs as fv

TIMEOUT = 2.0


async def answer(conn: fv.Connection, request: fv.Message) -> None:
    if re.fullmatch(rb"\d{1,4}(\.\d{1,9})?", request.data):
        await asyncio.sleep(float(request.data))
        reply = b"worked for " + request.data + b" s"
    else:
        reply = b"not a number of seconds below 10000"
    with suppress(fv.Error):  # the client may have left meanwhile
        await conn.send(reply, imm=request.imm)


async def attend(conn: fv.Connection, tasks: set[asyncio.Task[None]]) -> None:
    with suppress(fv.PeerClosed):
        async with conn:
            while True:
                keep(tasks, asyncio.create_task(answer(conn, await conn.recv_async())))


def keep(tasks: set[asyncio.Task[None]], task: asyncio.Task[None]) -> None:
    tasks.add(task)
    task.add_done_callback(tasks.discard)


async def serve(host: str, port: str) -> None:
    tasks: set[asyncio.Task[None]] = set()
    async with fv.open() as dev, dev.listen(host, int(port)) as listener:
        print(f"listening on port {listener.port}", flush=True)
        while True:
            try:
                conn = await listener.accept_async()
            except (fv.OutOfMemory, fv.SystemFailure) as error:  # no locked memory, no descriptor
                print(f"turned a client away: {error}", file=sys.stderr, flush=True)
            else:
                keep(tasks, asyncio.create_task(attend(conn, tasks)))


class Client:
    """Lets many tasks call over one connection. A reply that comes too late is dropped."""

    def __init__(self, conn: fv.Connection) -> None:
        self.conn = conn
        self.numbers = itertools.count()
        self.waiting: dict[int | None, asyncio.Future[bytes]] = {}

    async def route_replies(self) -> None:
        while True:
            reply = await self.conn.recv_async()
            if (future := self.waiting.get(reply.imm)) and not future.done():
                future.set_result(reply.data)

    async def call(self, request: str) -> str:
        number = next(self.numbers) % 2**32
        self.waiting[number] = asyncio.get_running_loop().create_future()
        try:
            self.conn.send(request.encode(), imm=number)
            return (await asyncio.wait_for(self.waiting[number], TIMEOUT)).decode()
        except asyncio.TimeoutError:
            return "timed out"
        finally:
            del self.waiting[number]


async def call(host: str, port: str, *requests: str) -> None:
    async with fv.open() as dev, await dev.dial_async(host, int(port), timeout=10) as conn:
        client = Client(conn)
        router = asyncio.create_task(client.route_replies())
        replies = await asyncio.gather(*map(client.call, requests))
        if not router.cancel():
            router.result()  # raises what ended the connection
    for request, reply in zip(requests, replies, strict=True):
        print(f"{request}: {reply}")


if __name__ == "__main__":
    with suppress(KeyboardInterrupt):
        match sys.argv[1:]:
            case "serve", host, port:
                asyncio.run(serve(host, port))
            case "call", host, port, *requests:
                asyncio.run(call(host, port, *requests))
            case _:
                sys.exit(__doc__)
