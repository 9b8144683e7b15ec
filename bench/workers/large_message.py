"""The worker for 256 MiB into another process's array, which answers each with its last byte."""

import os
import socket
import subprocess
import sys
from collections.abc import Callable
from contextlib import suppress

import numpy as np

import flatverbs as fv

from .serve import Case, serve

HOST = "127.0.0.1"
LENGTH = 256 << 20


def receive(way: str, port: int) -> None:
    buffer = np.ones(LENGTH, np.uint8).data
    if way == "flatverbs":
        link = fv.Messenger(fv.open().dial(HOST, port))
        with suppress(fv.PeerClosed):
            while link.recv_into(buffer):
                link.send(buffer[-1:])
        return
    with socket.create_connection((HOST, port)) as stream:
        while stream.recv_into(buffer, LENGTH, socket.MSG_WAITALL) == LENGTH:
            stream.sendall(buffer[-1:])


def start_receiver(way: str, port: int) -> None:
    other_cpu = max(os.sched_getaffinity(os.getppid()))
    command = [sys.executable, "-m", __spec__.name, way, str(port)]
    subprocess.Popen(["taskset", "--cpu-list", str(other_cpu), *command], stdin=subprocess.DEVNULL)


def case(send: Callable[[memoryview], object], answer: Callable[[], bytes | memoryview]) -> Case:
    data = np.ones(LENGTH, np.uint8).data

    def run(count: int) -> None:
        for _ in range(count):
            data[-1] ^= 0xFF
            send(data)
            if answer() != data[-1:]:
                sys.exit("the data came wrong")

    return lambda count, _: lambda: run(count)


def main() -> None:
    with fv.open().listen(HOST) as listener, socket.create_server((HOST, 0)) as server:
        start_receiver("flatverbs", listener.port)
        start_receiver("tcp", server.getsockname()[1])
        link, (stream, _) = fv.Messenger(listener.accept(timeout=60)), server.accept()
    with link, stream:
        serve(
            large_by_flatverbs=case(link.send, link.recv),
            large_by_tcp=case(stream.sendall, lambda: stream.recv(1)),
        )


match sys.argv[1:]:
    case [way, port]:
        receive(way, int(port))
    case _:
        main()
