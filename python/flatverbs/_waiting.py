"""Waits that Ctrl-C can always end.

Python runs a signal's handler only between bytecodes. A signal that lands just before C sleeps,
or on another thread, does not wake the sleeper, so no C call is allowed to sleep for long.
"""

from __future__ import annotations

import errno
import math
from collections.abc import Callable
from time import monotonic_ns
from typing import TYPE_CHECKING, Any

from ._arguments import nanoseconds
from ._errors import Error, check, failure, text_of
from ._native import lib

if TYPE_CHECKING:
    from ._aio import Watcher

NAP_NS = 100_000_000
UNFINISHED = frozenset({-errno.ETIMEDOUT, -errno.EINTR, -errno.EAGAIN})

Attempt = Callable[[int], int]
"""A C call that takes a timeout in nanoseconds."""


def timed_out(timeout: float | None) -> Error:
    """Returns the end of a wait, with the reason that C gave for its last attempt."""
    reason = text_of(lib.fv_last_error())
    return failure(-errno.ETIMEDOUT, f"{reason} (waited {timeout:g} s)")


def unresolved(host: str, timeout: float | None) -> Error:
    """Returns the end of a wait for a name server."""
    return failure(-errno.ETIMEDOUT, f"cannot resolve {host!r}: no answer in {timeout:g} s")


def persist(attempt: Attempt, timeout: float | None) -> int:
    """Repeats `attempt` until it succeeds or fails, and returns that result; or raises Timeout."""
    if timeout is None:
        while (result := attempt(NAP_NS)) in UNFINISHED:
            pass
        return result
    left = nanoseconds("timeout", timeout)
    deadline = monotonic_ns() + left
    while (result := attempt(min(left, NAP_NS))) in UNFINISHED:
        left = max(deadline - monotonic_ns(), 0)
        if not left and result != -errno.EINTR:
            raise timed_out(timeout)
    return result


class Deadline:
    """One timeout that several waits share."""

    __slots__ = ("_end",)

    def __init__(self, timeout: float | None) -> None:
        self._end = None if timeout is None else monotonic_ns() + nanoseconds("timeout", timeout)

    def left(self) -> float | None:
        """Returns the seconds that remain, or None for no limit."""
        return None if self._end is None else round(max(self._end - monotonic_ns(), 0) / 1e9, 3)


def call_aside(call: Callable[[], object], deadline: Deadline) -> bool:
    """Gives a thread to a call that nothing can interrupt. Returns whether it ended in time."""
    import threading

    ended, raised = threading.Event(), []

    def run() -> None:
        try:
            call()
        except Exception as error:
            raised.append(error)
        ended.set()

    threading.Thread(target=run, name="flatverbs resolver", daemon=True).start()
    while not ended.is_set():
        left = deadline.left()
        if left == 0:
            return False
        ended.wait(min(NAP_NS / 1e9, left or math.inf))
    if raised:
        raise raised.pop()
    return True


class Descriptor:
    """The descriptor of a connection, group or listener, and the event loops that watch it."""

    __slots__ = ("_arm", "_fileno", "_handle", "watchers")

    def __init__(
        self, handle: Any, fileno: Callable[[Any], int], arm: Callable[[Any], int] | None
    ) -> None:
        self._handle = handle
        self._fileno = fileno
        self._arm = arm
        self.watchers: dict[object, Watcher] = {}

    def fileno(self) -> int:
        return check(self._fileno(self._handle))

    def arm(self) -> None:
        # If arming fails then so does the next attempt, which has more to say about why.
        if self._arm is not None:
            self._arm(self._handle)

    async def persist(
        self, attempt: Attempt, timeout: float | None, line: object, place: int = 0
    ) -> int:
        """As `persist`, on the running loop.

        Waits in one `line` can only end in order of `place`, and then of arrival.
        """
        limit = None if timeout is None else nanoseconds("timeout", timeout) / 1e9
        if (result := attempt(0)) not in UNFINISHED:
            return result
        from ._aio import wait

        return await wait(self, attempt, limit, line, place)
