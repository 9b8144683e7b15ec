"""The worker for flatverbs in Python."""

from collections.abc import Callable

import numpy as np

import flatverbs as fv

from .serve import LENGTH, MESSAGE, POOLS, SIZE, port, scattered, serve


def main() -> None:
    name, number, _ = port()
    dev = fv.open(f"{name}:{number}")
    conn = dev.connection()
    conn.connect(conn.endpoint)
    region = dev.register(np.zeros(LENGTH, np.uint8))
    target = dev.register(np.zeros(LENGTH, np.uint8), remote="w")
    peer = target.remote

    def write(count: int, _: int) -> Callable[[], None]:
        offsets = scattered(count)

        def run() -> None:
            for at in offsets:
                conn.write(region[at : at + SIZE], peer[at : at + SIZE]).wait()

        return run

    def send_recv(count: int, _: int) -> Callable[[], None]:
        def run() -> None:
            for _ in range(count):
                conn.send(MESSAGE).wait()
                _received = conn.recv().data

        return run

    def batch(count: int, width: int) -> Callable[[], None]:
        here, there = np.array(scattered(width)), np.array(scattered(width, 1))

        def run() -> None:
            for _ in range(count):
                conn.write_many(region, here, peer, there, SIZE).wait()

        return run

    def blocks(count: int, width: int) -> Callable[[], None]:
        ours = dev.register_blocks([region] * POOLS, block_bytes=SIZE)
        theirs = dev.register_blocks([target] * POOLS, block_bytes=SIZE).remote
        here, there = (np.array(scattered(width // POOLS, first)) // SIZE for first in (0, 1))

        def run() -> None:
            for _ in range(count):
                conn.write_blocks(ours, here, theirs, there).wait()

        return run

    serve(write=write, send_recv=send_recv, batch=batch, blocks=blocks)


main()
