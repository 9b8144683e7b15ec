"""The one way to wait, at both levels: repeat an attempt. Ctrl-C can always end it.

Python runs a signal's handler only between bytecodes. A signal that lands just before C sleeps,
or on another thread, does not wake the sleeper, so no attempt is allowed to sleep for long.
"""

from __future__ import annotations

import errno
import sys
from collections import deque
from collections.abc import Awaitable, Callable, Generator
from functools import partial
from itertools import cycle
from time import monotonic_ns, sleep
from types import coroutine
from typing import TYPE_CHECKING, Any, TypeVar

from ._arguments import encoded, nanoseconds
from ._errors import Error, check, failure, text_of
from ._native import ffi, lib

if TYPE_CHECKING:
    from ._aio import Watcher

_T = TypeVar("_T")

NAP_NS = 100_000_000
UNFINISHED = frozenset({-errno.ETIMEDOUT, -errno.EINTR, -errno.EAGAIN})
AWAITS_PER_TURN = 16
"""How many awaits in a row may be ready at once, before other tasks get a turn."""

_SPIN_NS = 100_000
_POLLING_NAP_NS = 1_000_000
_DESCRIPTOR_NAP_NS = 50_000_000
_awaits = cycle(range(AWAITS_PER_TURN))

Attempt = Callable[[int], int]
"""A call that takes a timeout in nanoseconds, and returns a result as C does."""


def timed_out(timeout: float | None, reason: str | None = None) -> Error:
    """Returns the end of a wait, by default with the reason that C gave for its last attempt."""
    reason = reason or text_of(lib.fv_last_error())
    return failure(-errno.ETIMEDOUT, f"{reason} (waited {timeout:g} s)")


def is_numeric(host: str) -> bool:
    """Tells whether C reads `host` without a name server, as an address or as a mistake."""
    raw = encoded("host", host)
    return b":" in raw or raw.startswith(b"[") or raw.replace(b".", b"").isdigit()


def unresolved(host: str, timeout: float | None) -> Error:
    """Returns the end of a wait for a name server."""
    return failure(-errno.ETIMEDOUT, f"cannot resolve {host!r}: no answer in {timeout:g} s")


def persist(attempt: Attempt, timeout: float | None, reason: str | None = None) -> int:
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
            raise timed_out(timeout, reason)
    return result


def polling(look: Callable[[], int], fd: int | None = None) -> Attempt:
    """Returns an attempt for a call that never sleeps. It sleeps on `fd`, or else takes naps."""
    start = monotonic_ns()

    def attempt(timeout_ns: int) -> int:
        if (result := look()) not in UNFINISHED or not timeout_ns:
            return result
        if fd is not None:
            import select

            # Should another thread close the descriptor meanwhile, the next look is just early.
            poller = select.poll()
            poller.register(fd, select.POLLIN)
            poller.poll(min(timeout_ns, _DESCRIPTOR_NAP_NS) / 1e6)
        elif (waited := monotonic_ns() - start) > _SPIN_NS:
            sleep(min(timeout_ns, waited // 8, _POLLING_NAP_NS) / 1e9)
        return look()

    return attempt


def runs_event_loop() -> bool:
    """Tells whether this thread is running an asyncio loop, without importing asyncio."""
    events = sys.modules.get("asyncio.events")
    return events is not None and events._get_running_loop() is not None


class Arrivals(deque[_T]):
    """What has been taken from C, until a call returns it. So Ctrl-C cannot make a call lose it.

    Each method takes the attempt that adds to this, which must do so as one step with C's call.
    """

    __slots__ = ()

    def _attempt(self, fetch: Attempt, taken: list[_T], timeout_ns: int) -> int:
        if not self and (result := fetch(timeout_ns)) < 0:
            return result
        try:
            # One C call takes it and stores it, so that no interrupt can come between the two.
            taken.extend(map(deque.popleft, [self]))
        except IndexError:
            return -errno.EINTR
        return 0

    def take(self, fetch: Attempt, timeout: float | None, reason: str | None = None) -> _T:
        taken: list[_T] = []
        try:
            check(persist(partial(self._attempt, fetch, taken), timeout, reason))
            return taken[0]
        except BaseException:
            self.extendleft(taken)
            raise

    async def take_async(self, fetch: Attempt, timeout: float | None, source: Descriptor) -> _T:
        taken: list[_T] = []
        try:
            check(await source.persist(partial(self._attempt, fetch, taken), timeout, id(self)))
            return taken[0]
        except BaseException:
            self.extendleft(taken)
            raise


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

    threading.Thread(target=run, name="flatverbs call", daemon=True).start()
    while not ended.is_set():
        left = deadline.left()
        if left == 0:
            return False
        ended.wait(NAP_NS / 1e9 if left is None else min(NAP_NS / 1e9, left))
    if raised:
        raise raised.pop()
    return True


def list_changed(changed: Callable[[Any, int], int], ctype: str) -> list[int] | None:
    """Returns all the members that C lists as changed, or None if it cannot say."""
    members, room = [], ffi.new(f"{ctype}[64]")
    while (count := changed(room, len(room))) >= 0:
        members += ffi.unpack(room, count)
        if count < len(room):
            return members
    return None


class Descriptor:
    """The descriptor of a connection, group, poller or listener, and the loops that watch it."""

    __slots__ = (
        *("_arm", "_changed", "_fileno", "_giving_way", "_handle"),
        *("member", "rank", "watchers"),
    )

    def __init__(
        self,
        handle: Any,
        fileno: Callable[[Any], int],
        arm: Callable[[Any], int] | None = None,
        changed: Callable[[], list[int] | None] | None = None,
    ) -> None:
        self._handle = handle
        self._fileno = fileno
        self._arm = arm
        self._changed = changed
        self._giving_way = 0
        self.rank: int | None = None
        self.member: int | None = None
        """The rank or poller's member whose changes end the waits through this; else any do."""
        self.watchers: dict[object, Watcher] = {}

    def for_rank(self, rank: int) -> Descriptor:
        """Returns a group's descriptor as one member uses it."""
        member = Descriptor(self._handle, self._fileno, self._arm, self._changed)
        member.member, member.rank, member.watchers = rank, rank, self.watchers
        return member

    def fileno(self) -> int:
        return check(self._fileno(self._handle))

    def arm(self) -> list[int] | None:
        """Arms it, and returns the members that have changed, or None if any may have."""
        # If arming fails then so does the next attempt, which has more to say about why.
        if (self._arm and self._arm(self._handle) < 0) or not self._changed:
            return None
        return self._changed()

    async def persist(
        self, attempt: Attempt, timeout: float | None, line: object, place: int = 0
    ) -> int:
        """As `persist`, on the running loop.

        Waits in one `line` can only end in order of `place`, and then of arrival.
        """
        if self.must_give_way(timeout):
            await self.give_way()
        if (result := attempt(0)) not in UNFINISHED:
            return result
        return await self.watch(attempt, timeout, line, place)

    def must_give_way(self, timeout: float | None) -> bool:
        """Starts an await: checks its timeout, and tells whether other tasks are due a turn.

        That comes before any attempt, so that a task which is cancelled in it has taken nothing.
        Those who come meanwhile give way too, and so keep their order.
        """
        if timeout is not None:
            nanoseconds("timeout", timeout)
        return not next(_awaits) or self._giving_way > 0

    @coroutine
    def give_way(self) -> Generator[None, None, None]:
        self._giving_way += 1
        try:
            yield
        finally:
            self._giving_way -= 1

    def watch(
        self, attempt: Attempt, timeout: float | None, line: object, place: int = 0
    ) -> Awaitable[int]:
        """The rest of `persist`, after an attempt that has found nothing."""
        from ._aio import wait

        limit = None if timeout is None else nanoseconds("timeout", timeout) / 1e9
        return wait(self, attempt, limit, line, place)
