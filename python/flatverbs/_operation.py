"""Posted operations, which can be waited for or awaited."""

from __future__ import annotations

from collections.abc import Generator
from functools import partial
from typing import TYPE_CHECKING, Any, Generic, TypeVar

from ._fast import Ticket, configure, with_shortcut
from ._lifetime import abandoned, sweep
from ._native import ffi, lib
from ._waiting import NAP_NS, persist

if TYPE_CHECKING:
    from ._channel import Channel

_T_co = TypeVar("_T_co", covariant=True)
_wait = lib.fv_connection_wait
_NO_INFO = ffi.new("fv_connection_info *")


class Operation(Ticket, Generic[_T_co]):
    """Work that has been posted. Call `wait()`, or `await` it.

    The work goes on if it is dropped, or if a wait for it times out or is cancelled. Operations of
    one connection finish in order, so waiting for the last is waiting for all.
    """

    # `_region` only spares a dropped region the detour through `abandoned`; safety is C's count.
    __slots__ = ()
    _channel: Channel

    @with_shortcut
    def wait(self, timeout: float | None = None) -> _T_co:
        """Blocks until it has finished, and returns its result. Other threads run meanwhile.

        Raises `Timeout` after `timeout` seconds, or the failure that ended the connection.
        """
        self._channel._check(persist(self._attempt(), timeout))
        self._region = None
        sweep()
        return None  # type: ignore[return-value]

    async def wait_async(self, timeout: float | None = None) -> _T_co:
        """As `wait`, on the running event loop."""
        channel = self._channel
        await channel._descriptor.persist(self._attempt(), timeout, channel, self._ticket)
        return self.wait()

    def __await__(self) -> Generator[Any, None, _T_co]:
        return self.wait_async().__await__()

    def done(self) -> bool:
        """Returns whether it has finished, well or badly. Never blocks."""
        handle = self._channel._handle
        # A query looks for finished work. A wait would also count as having reported a failure.
        refused = lib.fv_connection_query(handle, _NO_INFO, 0) < 0
        sweep()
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
