"""The worker for round trips of 8 bytes, which a second process echoes in the same style."""

import asyncio
import os
import subprocess
import sys
from collections.abc import Callable
from contextlib import suppress

import flatverbs as fv

from .serve import MESSAGE, port, serve

HOST = "127.0.0.1"


def open_device() -> fv.Device:
    name, number, _ = port()
    return fv.open(f"{name}:{number}")


async def echo_awaiting(conn: fv.Connection) -> None:
    while True:
        conn.send((await conn.recv_async()).data)


def echo(style: str, number: int, cpu: int) -> None:
    """Answers until the other side has gone."""
    os.sched_setaffinity(0, {cpu})
    conn = open_device().dial(HOST, number)
    with suppress(fv.PeerClosed):
        if style == "awaiting":
            asyncio.run(echo_awaiting(conn))
        while True:
            conn.send(conn.recv().data)


def connect(dev: fv.Device, style: str) -> fv.Connection:
    other_cpu = max(os.sched_getaffinity(os.getppid()))
    with dev.listen(HOST) as listener:
        arguments = [*sys.argv[1:], style, str(listener.port), str(other_cpu)]
        command = [sys.executable, "-m", __spec__.name, *arguments]
        subprocess.Popen(command, stdin=subprocess.DEVNULL)
        return listener.accept(timeout=60)


def main() -> None:
    dev, loop = open_device(), asyncio.new_event_loop()
    blocked, awaited = connect(dev, "blocking"), connect(dev, "awaiting")

    def blocking(count: int, _: int) -> Callable[[], None]:
        def run() -> None:
            for _ in range(count):
                blocked.send(MESSAGE)
                blocked.recv()

        return run

    def awaiting(count: int, _: int) -> Callable[[], None]:
        async def run() -> None:
            for _ in range(count):
                awaited.send(MESSAGE)
                await awaited.recv_async()

        return lambda: loop.run_until_complete(run())

    serve(blocking=blocking, awaiting=awaiting)


match sys.argv[4:]:
    case [style, number, cpu]:
        echo(style, int(number), int(cpu))
    case _:
        main()
