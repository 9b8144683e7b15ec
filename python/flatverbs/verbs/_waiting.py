"""Waits that end on time, on Ctrl-C, and when another thread closes their object."""

import errno
import math
import os
import select
import time
from collections.abc import Callable
from typing import TypeVar

from .._arguments import nanoseconds
from .._errors import Timeout, check

T = TypeVar("T")

# How long a sleeper may take to notice a close, or a signal that went to another thread.
_LONGEST_NAP = 0.05
_LONGEST_POLLING_NAP = 0.001
_SPIN = 0.0001


def wait_for(take: Callable[[], T | None], fd: int | None, timeout: float | None, what: str) -> T:
    """Returns the first result of `take`, sleeping on `fd` between tries if there is one."""
    limit = math.inf if timeout is None else nanoseconds("timeout", timeout) / 1e9
    start = time.monotonic()
    while (result := take()) is None:
        waited = time.monotonic() - start
        left = limit - waited
        if left <= 0:
            raise Timeout(f"no {what} came within {limit:g} s")
        if fd is not None:
            _sleep_on(fd, min(left, _LONGEST_NAP))
        elif waited > _SPIN:
            time.sleep(min(left, waited / 8, _LONGEST_POLLING_NAP))
    return result


def _sleep_on(fd: int, seconds: float) -> None:
    # Should another thread close the descriptor meanwhile, the worst outcome is an early try.
    poller = select.poll()
    poller.register(fd, select.POLLIN)
    poller.poll(seconds * 1000)


def nonblocking(fd: int) -> int:
    os.set_blocking(fd, False)
    return fd


def taken(result: int) -> bool:
    """Tells whether a call on a non-blocking descriptor found an event, and raises its failure."""
    return result not in (-errno.EAGAIN, -errno.EINTR) and check(result) >= 0
