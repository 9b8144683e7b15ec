"""Messages, and the step that takes one from a connection or a group."""

from __future__ import annotations

import errno
from collections import deque
from collections.abc import Callable
from typing import Any

from ._enums import MessageKind
from ._errors import Error
from ._lifetime import abandoned, sweep
from ._native import ffi, lib
from ._waiting import NAP_NS, UNFINISHED, Descriptor, persist

_KINDS = {int(kind): kind for kind in MessageKind}
_FIRST_CAPACITY = 4096
_KEPT_CAPACITY = 65536
"""Room for a longer message is given back after each."""
_allocate = ffi.new_allocator(should_clear_after_alloc=False)


class Message:
    """What a peer sent, or the notification of its write."""

    __slots__ = {  # noqa: RUF023
        "kind": "`MessageKind.SEND` or `MessageKind.WRITE`.",
        "data": "A copy of a send's bytes. Empty for a write.",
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


class _Slot:
    """Room for one message. A receive has its slot to itself."""

    __slots__ = ("_data", "_handle", "_receive", "capacity", "header")

    def __init__(self, handle: Any, receive: Callable[..., int]) -> None:
        self._handle = handle
        self._receive = receive
        self._data = _allocate("char[]", _FIRST_CAPACITY)
        self.capacity = _FIRST_CAPACITY
        self.header = ffi.new("fv_message *")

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

    def message(self) -> Message:
        header = self.header
        kind = _KINDS[header.kind]
        length = header.length
        data = ffi.unpack(self._data, length) if kind is MessageKind.SEND else b""
        return Message(kind, data, length, header.imm if header.has_imm else None, header.rank)


class Inbox:
    """Takes messages from C. One that an exception such as Ctrl-C overtakes is kept for later.

    So is the news that a rank has ended. `failure` makes the exception for a result and that rank.
    """

    __slots__ = ("_descriptor", "_failure", "_handle", "_receive", "_spare", "rescued")

    def __init__(
        self,
        handle: Any,
        receive: Callable[..., int],
        descriptor: Descriptor,
        failure: Callable[[int, int | None], Error],
    ) -> None:
        self._handle = handle
        self._receive = receive
        self._descriptor = descriptor
        self._failure = failure
        self._spare: deque[_Slot] = deque(maxlen=4)
        self.rescued: deque[Message | Error] = deque()

    def _slot(self) -> _Slot:
        try:
            return self._spare.pop()
        except IndexError:
            return _Slot(self._handle, self._receive)

    def _take_rescued(self) -> Message | None:
        taken: list[Message | Error] = []
        try:
            # One C call takes it and stores it, so that no interrupt can come between the two.
            taken.extend(map(deque.popleft, [self.rescued]))
            if isinstance(taken[0], Message):
                return taken[0]
        except IndexError:
            return None
        except BaseException:
            self.rescued.extendleft(taken)
            raise
        raise taken[0]

    def _rescue(self, slot: _Slot, message: Message | None) -> None:
        if (rank := slot.ended_rank()) is not None:
            self.rescued.append(self._failure(0, rank))
        elif message is not None or slot.is_full():
            self.rescued.append(message or slot.message())

    def take(self, timeout: float | None) -> Message:
        if self.rescued and (rescued := self._take_rescued()):
            return rescued
        slot, message = self._slot(), None
        try:
            result = slot.fill(NAP_NS) if timeout is None else -errno.EAGAIN
            if result in UNFINISHED:
                result = persist(slot.fill, timeout)
            if abandoned:
                sweep()
            if result >= 0:
                message = slot.message()
                slot.header.kind = 0
                if slot.capacity <= _KEPT_CAPACITY:
                    self._spare.append(slot)
                return message
            error = self._failure(result, slot.ended_rank())
        except BaseException:
            self._rescue(slot, message)
            raise
        try:
            raise error
        finally:
            del error  # or its traceback would hold the connection in a cycle

    async def take_async(self, timeout: float | None) -> Message:
        if self.rescued and (rescued := self._take_rescued()):
            return rescued
        slot, message = self._slot(), None
        try:
            result = await self._descriptor.persist(slot.fill, timeout, line=self)
            if abandoned:
                sweep()
            if result >= 0:
                message = slot.message()
                slot.header.kind = 0
                if slot.capacity <= _KEPT_CAPACITY:
                    self._spare.append(slot)
                return message
            error = self._failure(result, slot.ended_rank())
        except BaseException:
            self._rescue(slot, message)
            raise
        try:
            raise error
        finally:
            del error  # or its traceback would hold the connection in a cycle
