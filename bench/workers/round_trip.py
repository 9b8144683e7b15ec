"""The worker for round trips of 8 bytes, which a second process echoes in the same style."""

import asyncio
import os
import subprocess
import sys
from collections.abc import Awaitable, Callable

import flatverbs as fv

from .serve import Case, port, serve

HOST = "127.0.0.1"
MESSAGE = b"12345678"


def open_device() -> fv.Device:
    name, number, _ = port()
    return fv.open(f"{name}:{number}")


def echo_blocking(conn: fv.Connection) -> None:
    while True:
        conn.send(conn.recv().data)


async def echo_awaiting(conn: fv.Connection) -> None:
    while True:
        conn.send((await conn.recv_async()).data)


async def echo_stream(number: int) -> None:
    reader, writer = await asyncio.open_connection(HOST, number)
    while data := await reader.read(len(MESSAGE)):
        writer.write(data)


def echo(style: str, number: int, cpu: int) -> None:
    """Answers until the other side has gone."""
    os.sched_setaffinity(0, {cpu})
    try:
        if style == "stream":
            asyncio.run(echo_stream(number))
        elif style == "awaiting":
            asyncio.run(echo_awaiting(open_device().dial(HOST, number)))
        else:
            echo_blocking(open_device().dial(HOST, number))
    except (fv.PeerClosed, ConnectionResetError):
        pass


def start_echo(style: str, number: int) -> None:
    other_cpu = max(os.sched_getaffinity(os.getppid()))
    arguments = [*sys.argv[1:], style, str(number), str(other_cpu)]
    subprocess.Popen([sys.executable, "-m", __spec__.name, *arguments], stdin=subprocess.DEVNULL)


def connect(dev: fv.Device, style: str) -> fv.Connection:
    with dev.listen(HOST) as listener:
        start_echo(style, listener.port)
        return listener.accept(timeout=60)


async def connect_stream() -> tuple[asyncio.StreamReader, asyncio.StreamWriter]:
    accepted = asyncio.Queue[tuple[asyncio.StreamReader, asyncio.StreamWriter]]()
    server = await asyncio.start_server(lambda *ends: accepted.put_nowait(ends), HOST, 0)
    start_echo("stream", server.sockets[0].getsockname()[1])
    return await asyncio.wait_for(accepted.get(), 60)


def main() -> None:
    dev, loop = open_device(), asyncio.new_event_loop()
    blocked, awaited = connect(dev, "blocking"), connect(dev, "awaiting")
    reader, writer = loop.run_until_complete(connect_stream())

    def blocking(count: int, _: int) -> Callable[[], None]:
        def run() -> None:
            for _ in range(count):
                blocked.send(MESSAGE)
                blocked.recv()

        return run

    async def awaiting(count: int) -> None:
        for _ in range(count):
            awaited.send(MESSAGE)
            await awaited.recv_async()

    async def stream(count: int) -> None:
        for _ in range(count):
            writer.write(MESSAGE)
            await reader.readexactly(len(MESSAGE))

    def on_loop(trips: Callable[[int], Awaitable[None]]) -> Case:
        return lambda count, _: lambda: loop.run_until_complete(trips(count))

    serve(blocking=blocking, awaiting=on_loop(awaiting), stream=on_loop(stream))
    writer.close()


match sys.argv[4:]:
    case [style, number, cpu]:
        echo(style, int(number), int(cpu))
    case _:
        main()
