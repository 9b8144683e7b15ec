"""Waiting on an asyncio loop's own readers. Imported at the first wait that has to sleep.

A task makes its own attempts, so whatever it takes it also returns: cancelling loses nothing.
"""

from __future__ import annotations

import asyncio
import bisect
import errno
import socket
from contextlib import suppress

from ._arguments import c_string
from ._errors import failure
from ._waiting import UNFINISHED, Attempt, Deadline, Descriptor, is_numeric, timed_out, unresolved

_POLLS = 8
_LONGEST_PAUSE = 0.01


class _Waiter:
    __slots__ = ("expired", "future", "place")

    def __init__(self, place: int) -> None:
        self.place = place
        self.expired = False
        self.future: asyncio.Future[None] | None = None

    def wake(self) -> None:
        if self.future is not None and not self.future.done():
            self.future.set_result(None)

    def expire(self) -> None:
        self.expired = True
        self.wake()


def _place_of(waiter: _Waiter) -> int:
    return waiter.place


class Watcher:
    """The tasks of one loop that wait on one descriptor.

    Going to sleep and waking costs far more than most operations take. So at first the tasks just
    try again for a few turns of the loop, and only then is the descriptor armed.

    Only the first of each line is woken, and it wakes the next as it leaves. In a group or a
    poller, only the lines of the members that have changed are. So the work for an event grows
    neither with the tasks that share a connection nor with the members.
    """

    def __init__(self, descriptor: Descriptor, loop: asyncio.AbstractEventLoop) -> None:
        self._descriptor = descriptor
        self._loop = loop
        self._fileno = descriptor.fileno()
        self._lines: dict[int | None, dict[object, list[_Waiter]]] = {}
        self.failure: Exception | None = None
        self._turn: asyncio.Handle | None = loop.call_soon(self._poll, _POLLS)
        descriptor.watchers[loop] = self

    def join(self, member: int | None, line: object, waiter: _Waiter) -> None:
        waiters = self._lines.setdefault(member, {}).setdefault(line, [])
        bisect.insort(waiters, waiter, key=_place_of)

    def leave(self, member: int | None, line: object, waiter: _Waiter) -> None:
        lines = self._lines[member]
        waiters = lines[line]
        waiters.remove(waiter)
        if not waiters:
            del lines[line]
            if not lines:
                del self._lines[member]
        elif not self._loop.is_closed():
            waiters[0].wake()
        if not self._lines and not self.failure:
            del self._descriptor.watchers[self._loop]
            if self._turn:
                self._turn.cancel()
            else:
                self._loop.remove_reader(self._fileno)

    def wake_soon(self, member: int | None, line: object, place: int) -> None:
        """Has the waits at one place try again, out of their turn. Any thread may call it."""

        def wake() -> None:
            waiters = self._lines.get(member, {}).get(line, [])
            start = bisect.bisect_left(waiters, place, key=_place_of)
            for waiter in waiters[start : bisect.bisect_right(waiters, place, key=_place_of)]:
                waiter.wake()

        with suppress(RuntimeError):
            self._loop.call_soon_threadsafe(wake)

    def _poll(self, left: int) -> None:
        if left:
            self._wake()
            self._turn = self._loop.call_soon(self._poll, left - 1)
            return
        self._turn = None
        try:
            self._loop.add_reader(self._fileno, self._rearm)
        except Exception as error:
            # A task that tries again needs a new watcher. This one would fail it at once, forever,
            # without giving the loop a turn.
            del self._descriptor.watchers[self._loop]
            self.failure = error
            self._wake()
        else:
            self._rearm()

    def _wake(self, members: list[int] | None = None) -> None:
        for member in self._lines if members is None else [None, *members]:
            for waiters in self._lines.get(member, {}).values():
                waiters[0].wake()

    def _rearm(self) -> None:
        members = None
        try:
            members = self._descriptor.arm()
        finally:
            # Arming may have cleared an event that another thread's loop has not seen yet.
            for other in self._descriptor.watchers.copy().values():
                if other is not self:
                    with suppress(RuntimeError):
                        other._loop.call_soon_threadsafe(other._wake, members)
            self._wake(members)


async def wait(
    descriptor: Descriptor, attempt: Attempt, timeout: float | None, line: object, place: int
) -> int:
    """Repeats `attempt` at each event until it succeeds or fails, and returns that result."""
    loop = asyncio.get_running_loop()
    waiter = _Waiter(place)
    watcher = descriptor.watchers.get(loop) or Watcher(descriptor, loop)
    watcher.join(descriptor.member, line, waiter)
    timer = None if timeout is None else loop.call_later(timeout, waiter.expire)
    try:
        while (result := attempt(0)) in UNFINISHED:
            if watcher.failure:
                raise watcher.failure
            if waiter.expired:
                raise timed_out(timeout)
            waiter.future = loop.create_future()
            await waiter.future
        return result
    finally:
        if timer is not None:
            timer.cancel()
        watcher.leave(descriptor.member, line, waiter)


async def poll(attempt: Attempt, timeout: float | None) -> int:
    """As `wait`, for an attempt that has no descriptor. It pauses for longer and longer."""
    deadline, pause = Deadline(timeout), _LONGEST_PAUSE / 64
    while (result := attempt(0)) in UNFINISHED:
        if deadline.left() == 0:
            raise timed_out(timeout)
        await asyncio.sleep(pause)
        pause = min(2 * pause, _LONGEST_PAUSE)
    return result


async def resolve(host: str, timeout: float | None) -> list[str]:
    """Returns a host's addresses. Only a name needs the loop's resolver."""
    c_string("host", host)
    if is_numeric(host):
        return [host]
    try:
        lookup = asyncio.get_running_loop().getaddrinfo(host, 0, type=socket.SOCK_STREAM)
        found = await asyncio.wait_for(lookup, timeout)
    except asyncio.TimeoutError:
        raise unresolved(host, timeout) from None
    except (socket.gaierror, UnicodeError) as error:
        message = f"cannot resolve {host!r}: {error}; check the name"
        raise failure(-errno.EADDRNOTAVAIL, message) from None
    return list(dict.fromkeys(str(address[0]) for *_, address in found))
