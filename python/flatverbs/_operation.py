"""Posted operations, which can be waited for or awaited."""

from __future__ import annotations

import errno
from collections.abc import Generator
from functools import partial
from typing import TYPE_CHECKING, Any, Generic, TypeVar

from ._errors import failure
from ._fast import Ticket, configure, with_shortcut
from ._lifetime import abandoned, sweep
from ._native import ffi, lib
from ._waiting import NAP_NS, persist

if TYPE_CHECKING:
    from ._channel import Channel

_T_co = TypeVar("_T_co", covariant=True)
_wait = lib.fv_connection_wait
_CANCELLED = -errno.ECANCELED
_NO_INFO = ffi.new("fv_connection_info *")


class Operation(Ticket, Generic[_T_co]):
    """Work that has been posted. Call `wait()`, or `await` it.

    The work goes on if it is dropped, or if a wait for it times out or is cancelled. Operations of
    one connection finish in order, so a successful wait for the last is a wait for all.
    """

    # `_region` only spares a dropped region the detour through `abandoned`; safety is C's count.
    __slots__ = ()
    _channel: Channel

    @with_shortcut
    def wait(self, timeout: float | None = None) -> _T_co:
        """Blocks until it has finished, and returns its result. Other threads run meanwhile.

        Raises `Timeout` after `timeout` seconds, `Cancelled` after `cancel`, or the failure that
        ended the connection.
        """
        self._channel._check(persist(self._attempt(), timeout))
        self._region = None
        sweep()
        if self._cancelled:  # so long ago that C has forgotten
            raise failure(_CANCELLED, "the operation was cancelled; any part of it may have landed")
        return None  # type: ignore[return-value]

    async def wait_async(self, timeout: float | None = None) -> _T_co:
        """As `wait`, on the running event loop."""
        channel = self._channel
        await channel._descriptor.persist(self._attempt(), timeout, channel, self._ticket)
        return self.wait()

    def __await__(self) -> Generator[Any, None, _T_co]:
        return self.wait_async().__await__()

    def cancel(self) -> bool:
        """Withdraws what the card has not been given of a write, a read or a batch. Never blocks.

        Returns False, and changes nothing, if the card has all of it or it is of another kind.
        After True, any part may have landed and no immediate is delivered. `wait` then raises
        `Cancelled` once no more can land, and the connection goes on.
        """
        channel = self._channel
        if channel._check(lib.fv_connection_cancel(channel._handle, self._ticket)):
            self._cancelled = True
            for watcher in channel._descriptor.watchers.copy().values():
                watcher.wake_soon(channel._descriptor.member, channel, self._ticket)
        return self._cancelled

    def done(self) -> bool:
        """Returns whether it has finished, well or badly. Never blocks."""
        handle = self._channel._handle
        # A query looks for finished work. A wait would also count as having reported a failure.
        refused = lib.fv_connection_query(handle, _NO_INFO, 0) < 0
        sweep()
        if self._cancelled and _wait(handle, self._ticket, 0) == _CANCELLED:
            return True
        return bool(refused or lib.fv_connection_finished(handle) >= self._ticket)

    def _attempt(self) -> partial[int]:
        return partial(_wait, self._channel._handle, self._ticket)

    def __repr__(self) -> str:
        return f"<flatverbs.Operation {self._ticket}, {'done' if self.done() else 'pending'}>"


configure(Operation, abandoned, NAP_NS)


class Yielding(Operation[_T_co]):
    """An operation whose result is `_value[0]` once it has finished."""

    __slots__ = ("_value",)
    _value: Any

    def wait(self, timeout: float | None = None) -> _T_co:
        Operation.wait(self, timeout)
        result: _T_co = self._value[0]
        return result


class Drain(Operation[None]):
    """Stands for all the work up to a ticket, and passes over what was cancelled."""

    __slots__ = ()

    def wait(self, timeout: float | None = None) -> None:
        self._channel._check(persist(self._attempt(), timeout))

    def _attempt(self) -> partial[int]:
        return partial(drain_up_to, self._channel._handle, self._ticket)


def drain_up_to(handle: Any, ticket: int, timeout_ns: int) -> int:
    """A cancelled ticket can end before its turn, and so says nothing of those before it."""
    result: int = _wait(handle, ticket, timeout_ns)
    return int(lib.fv_connection_drain(handle, timeout_ns)) if result == _CANCELLED else result


class Cell:
    """The word in which C stores an atomic's result, whether or not anyone still wants it."""

    __slots__ = ("ticket", "word")

    def __init__(self) -> None:
        self.word = ffi.new("uint64_t *")
        self.ticket = 1 << 64  # until the real one is known


class Cells:
    """Holds a connection's cells until their tickets have finished."""

    __slots__ = ("_cells", "_limit")

    def __init__(self) -> None:
        self._cells: set[Cell] = set()
        self._limit = 64

    def new(self, handle: Any) -> Cell:
        if len(self._cells) >= self._limit:
            finished = lib.fv_connection_finished(handle)
            self._cells.difference_update([c for c in self._cells.copy() if c.ticket <= finished])
            self._limit = 2 * len(self._cells) + 64
        cell = Cell()
        self._cells.add(cell)
        return cell
