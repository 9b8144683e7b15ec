"""Messages, and the step that takes one from a connection or a group."""

from __future__ import annotations

import errno
import sys
from collections import deque
from collections.abc import Awaitable, Callable, Sequence
from typing import TYPE_CHECKING, Any

from ._arguments import integer
from ._enums import MessageKind
from ._errors import Error, InvalidArgument, MessageTooLong
from ._fast import Receiver, configure_messages
from ._lifetime import abandoned, sweep
from ._native import ffi, lib
from ._parts import start_of
from ._waiting import UNFINISHED, Descriptor, persist

if TYPE_CHECKING:
    from ._parts import Memory

_KINDS = {int(kind): kind for kind in MessageKind}
_FIRST_CAPACITY = 4096
_KEPT_CAPACITY = 65536
"""Room for a longer message is given back after each."""
_allocate = ffi.new_allocator(should_clear_after_alloc=False)
_HEADER = ffi.typeof("fv_message *")
_MISSES_PER_SPIN = 64
"""After spins that found nothing, ever fewer awaits spin, down to one in so many."""


class Message:
    """What a peer sent, or the notification of its write."""

    __slots__ = {  # noqa: RUF023
        "kind": "`MessageKind.SEND` or `MessageKind.WRITE`.",
        "data": "A copy of a send's bytes. Empty for a write, and from `recv_into`.",
        "length": "The length of a send or a write; 0 for a write that went in pieces.",
        "imm": "The 32-bit integer that came with it, or None.",
        "rank": "The sender's rank in a group; else 0.",
    }

    def __init__(
        self, kind: MessageKind, data: bytes, length: int, imm: int | None, rank: int
    ) -> None:
        self.kind = kind
        self.data = data
        self.length = length
        self.imm = imm
        self.rank = rank

    def __repr__(self) -> str:
        data = f"{self.data[:32]!r}{'...' if len(self.data) > 32 else ''}"
        return (
            f"Message(kind={self.kind.name}, data={data}, length={self.length}, "
            f"imm={self.imm}, rank={self.rank})"
        )


configure_messages(Message, MessageKind.SEND, MessageKind.WRITE)


class _Slot:
    """Room for one message, which grows to fit. A receive has its slot to itself."""

    __slots__ = ("_data", "_handle", "_receive", "capacity", "header")

    def __init__(self, handle: Any, receive: Callable[..., int], data: Any) -> None:
        self._handle = handle
        self._receive = receive
        self._data = data
        self.capacity = len(data)
        self.header = ffi.new(_HEADER)

    def fill(self, timeout_ns: int) -> int:
        header = self.header
        while True:
            result = self._receive(self._handle, header, self._data, self.capacity, timeout_ns)
            if result != -errno.EMSGSIZE or not self._overflowed():
                return result
            header.kind = 0
            self._data = _allocate("char[]", header.length)
            self.capacity = len(self._data)

    def _overflowed(self) -> bool:
        return bool(self.header.kind == MessageKind.SEND and self.header.length > self.capacity)

    def is_full(self) -> bool:
        return self.header.kind != 0 and not self._overflowed()

    def ended_rank(self) -> int | None:
        """Returns the rank whose end a group's receive has reported, which it does only once."""
        return int(self.header.rank) if self.header.kind == lib.FV_MESSAGE_ENDED else None

    def message(self, *, with_data: bool = True) -> Message:
        header = self.header
        kind = _KINDS[header.kind]
        length = header.length
        data = ffi.unpack(self._data, length) if with_data and kind is MessageKind.SEND else b""
        return Message(kind, data, length, header.imm if header.has_imm else None, header.rank)

    def received(self) -> Message:
        """Returns what the caller gets."""
        return self.message()

    def recycle(self, spare: deque[_Slot]) -> None:
        self.header.kind = 0
        if self.capacity <= _KEPT_CAPACITY:
            spare.append(self)

    def salvage(self, received: Message | None) -> Message | None:
        """Returns the message that an interrupted receive had taken, if any."""
        return received or (self.message() if self.is_full() else None)

    def adopt(self, message: Message) -> Message:
        """Returns what the caller gets for a message that did not come through this slot."""
        return message


class _CallersSlot(_Slot):
    """The buffer of `recv_into`."""

    __slots__ = ("_kept",)

    def __init__(self, handle: Any, receive: Callable[..., int], buffer: Memory) -> None:
        self._kept: list[object] = []
        super().__init__(handle, receive, start_of(buffer, self._kept, writable=True))

    def fill(self, timeout_ns: int) -> int:
        return self._receive(self._handle, self.header, self._data, self.capacity, timeout_ns)

    def received(self) -> Message:
        return self.message(with_data=False)

    def recycle(self, spare: deque[_Slot]) -> None:
        pass

    def salvage(self, received: Message | None) -> Message | None:
        return super().salvage(None)

    def let_go(self) -> None:
        """Ends the hold on the buffer, which an exception's traceback would otherwise keep."""
        self._data = None
        self._kept.clear()

    def adopt(self, message: Message) -> Message:
        if len(message.data) > self.capacity:
            raise MessageTooLong(
                f"a message of {message.length} bytes does not fit in {self.capacity}; it is still "
                "first in line, so receive again with more room"
            )
        ffi.memmove(self._data, message.data, len(message.data))
        return Message(message.kind, b"", message.length, message.imm, message.rank)


def _limit_of(limit: int) -> int:
    if (number := integer("limit", limit)) < 1:
        raise InvalidArgument(f"limit must be at least 1 message, not {number}")
    return min(number, sys.maxsize)


class Inbox(Receiver):
    """Takes messages from C. One that an exception such as Ctrl-C overtakes is kept for later.

    So is the news that a rank has ended. `failure` makes the exception for a result and that rank.
    """

    __slots__ = ("_descriptor", "_failure", "_misses", "_receive", "_spare", "on_rescue")

    def __init__(
        self,
        handle: Any,
        receive: Callable[..., int],
        descriptor: Descriptor,
        failure: Callable[[int, int | None], Error],
        *,
        has_shortcuts: bool,
    ) -> None:
        address = int(ffi.cast("uintptr_t", handle)) if has_shortcuts else 0
        super().__init__(handle, address, deque())
        self._receive = receive
        self._descriptor = descriptor
        self._failure = failure
        self._misses = 0
        self._spare: deque[_Slot] = deque(maxlen=4)
        self.on_rescue: Callable[[], None] | None = None

    def _slot(self) -> _Slot:
        try:
            return self._spare.pop()
        except IndexError:
            return _Slot(self._handle, self._receive, _allocate("char[]", _FIRST_CAPACITY))

    def slot_over(self, buffer: Memory) -> _CallersSlot:
        """Returns what makes `take` receive into `buffer`."""
        return _CallersSlot(self._handle, self._receive, buffer)

    def _note_rescue(self) -> None:
        if self.rescued and self.on_rescue:
            self.on_rescue()

    def _put_back(self, taken: Sequence[Message | Error]) -> None:
        self.rescued.extendleft(reversed(taken))
        self._note_rescue()

    def _take_rescued(self, slot: _Slot) -> Message | None:
        taken: list[Message | Error] = []
        try:
            # One C call takes it and stores it, so that no interrupt can come between the two.
            taken.extend(map(deque.popleft, [self.rescued]))
            if isinstance(taken[0], Message):
                return slot.adopt(taken[0])
        except IndexError:
            return None
        except BaseException:
            self._put_back(taken)
            raise
        raise taken[0]

    def _rescue(self, slot: _Slot, received: Message | None) -> None:
        if not received and (rank := slot.ended_rank()) is not None:
            self.rescued.append(self._failure(0, rank))
        elif message := slot.salvage(received):
            self.rescued.append(message)
        self._note_rescue()

    def take(self, timeout: float | None, slot: _Slot | None = None) -> Message:
        slot, message = slot or self._slot(), None
        if self.rescued and (rescued := self._take_rescued(slot)):
            return rescued
        try:
            result = persist(slot.fill, timeout)
            if abandoned:
                sweep()
            if result >= 0:
                message = slot.received()
                slot.recycle(self._spare)
                return message
            error = self._failure(result, slot.ended_rank())
        except BaseException:
            self._rescue(slot, message)
            raise
        try:
            raise error
        finally:
            del error  # or its traceback would hold the connection in a cycle

    def spin(self, timeout: float | None) -> Message | None:
        """Holds the loop for about as long as a wait through it would take at best.

        That is wasted if the answer is slow or must come from this loop, so it backs off. It
        never goes ahead of tasks that are waiting, on this connection or its group or poller.
        """
        if self._descriptor.watchers:
            return None
        misses = self._misses
        self._misses += 1
        if misses & (misses - 1) and misses % _MISSES_PER_SPIN:
            return None
        if message := self[1 if timeout is None else timeout]:
            self._misses = 0
        return message

    async def take_async(self, timeout: float | None, slot: _Slot | None = None) -> Message:
        if self._descriptor.must_give_way(timeout):
            await self._descriptor.give_way()
        return await self.watch(timeout, slot)

    async def watch(self, timeout: float | None, slot: _Slot | None = None) -> Message:
        """The rest of `take_async`, once other tasks have had their turn."""
        slot, message = slot or self._slot(), None
        if self.rescued and (rescued := self._take_rescued(slot)):
            return rescued
        try:
            if (result := slot.fill(0)) in UNFINISHED:
                result = await self._descriptor.watch(slot.fill, timeout, line=self)
            if abandoned:
                sweep()
            if result >= 0:
                message = slot.received()
                slot.recycle(self._spare)
                return message
            error = self._failure(result, slot.ended_rank())
        except BaseException:
            self._rescue(slot, message)
            raise
        try:
            raise error
        finally:
            del error  # or its traceback would hold the connection in a cycle

    def take_many(self, limit: int, timeout: float | None) -> list[Message]:
        taken: list[Message] = []
        try:
            self._gather(taken, limit, timeout)
            if not taken:
                more = _limit_of(limit) - 1
                taken.append(self.take(timeout))
                self._gather(taken, more, 0)
            return taken
        except BaseException:
            self._put_back(taken)
            raise

    async def take_many_async(
        self, limit: int, first: Callable[[], Awaitable[Message]]
    ) -> list[Message]:
        taken: list[Message] = []
        try:
            more = _limit_of(limit) - 1
            taken.append(await first())
            self._gather(taken, more, 0)
            return taken
        except BaseException:
            self._put_back(taken)
            raise
