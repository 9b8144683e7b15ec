"""What the workers in Python share."""

import sys
from collections.abc import Callable
from time import perf_counter_ns

SIZE = 256
SLOTS = 4096
LENGTH = SIZE * SLOTS
POOLS = 160
MESSAGE = b"12345678"

Case = Callable[[int, int], Callable[[], None]]
"""Takes a count and a width, prepares, and returns what is to be timed."""


def scattered(count: int, first: int = 0) -> list[int]:
    """Returns offsets that visit every slot of a region, each far from the one before."""
    return [turn * 1237 % SLOTS * SIZE for turn in range(first, first + count)]


def port() -> tuple[str, int, int]:
    """Returns the device's name, its port and the index of its GID."""
    name, number, gid_index = sys.argv[1:4]
    return name, int(number), int(gid_index)


def serve(**cases: Case) -> None:
    for line in sys.stdin:
        name, count, width = line.split()
        run = cases[name](int(count), int(width))
        start = perf_counter_ns()
        run()
        print((perf_counter_ns() - start) / (int(count) * int(width)), flush=True)
