"""What the workers for blocks share. Each moves them to a second process, on another CPU.

A case is named POOLSxBLOCKSxBYTES. The receiver sleeps between samples, so it slows no other.
"""

import multiprocessing
import os
import zlib
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from multiprocessing.connection import Connection
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .serve import serve

SHAPES = {"1x1000x4096": 10, "160x16x4096": 5, "160x16x256": 20, "160x640x256": 25, "64x8x65536": 3}
"""Each with the speed-up that is its target."""

Pools = list[NDArray[np.uint8]]
Ids = NDArray[np.int64]

Sender = Callable[[Connection, Pools, Ids, Ids], Callable[[], None]]
"""Meets the receiver over a pipe, and returns what makes one transfer and waits for it."""

Receiver = Callable[[Connection, Pools], Callable[[int], None]]
"""Likewise, and returns what waits for so many notices."""


def _cache(shape: str, seed: int) -> tuple[Pools, Ids]:
    """Returns pools, and a scattered half of their blocks."""
    pools, blocks, size = map(int, shape.split("x"))
    random = np.random.default_rng(seed)
    cache = [random.integers(0, 256, (2 * blocks, size), np.uint8) for _ in range(pools)]
    return cache, random.permutation(2 * blocks)[:blocks]


def _checksum(pools: Pools, ids: Ids) -> int:
    return zlib.crc32(np.stack([pool[ids] for pool in pools]).data)


def _receive(receiver: Receiver, pipe: Connection, shape: str, cpu: int) -> None:
    os.sched_setaffinity(0, {cpu})
    pools, ids = _cache(shape, seed=1)
    pipe.send(ids)
    await_notices = receiver(pipe, pools)
    await_notices(1)
    pipe.send(_checksum(pools, ids))
    with suppress(EOFError):
        while True:
            await_notices(pipe.recv())
            pipe.send(None)


def serve_shapes(sender: Sender, receiver: Receiver) -> None:
    context = multiprocessing.get_context("spawn")
    other_cpu = max(os.sched_getaffinity(os.getppid()))
    links: dict[str, tuple[Any, Callable[[], None]]] = {}

    def connect(shape: str) -> tuple[Any, Callable[[], None]]:
        pipe, theirs = context.Pipe()
        context.Process(
            target=_receive, args=(receiver, theirs, shape, other_cpu), daemon=True
        ).start()
        theirs.close()
        pools, ids = _cache(shape, seed=0)
        transfer = sender(pipe, pools, ids, pipe.recv())
        transfer()
        if pipe.recv() != _checksum(pools, ids):
            raise RuntimeError(f"the blocks of {shape} did not arrive as they were sent")
        return pipe, transfer

    def case(shape: str, count: int, _: int) -> Callable[[], None]:
        pipe, transfer = links[shape] = links.get(shape) or connect(shape)

        def run() -> None:
            pipe.send(count)
            for _ in range(count):
                transfer()
            pipe.recv()

        return run

    serve(**{shape: partial(case, shape) for shape in SHAPES})
