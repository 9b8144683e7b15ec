"""Messages, and the step that takes one from a connection or a group."""

from __future__ import annotations

import errno
from collections import deque
from collections.abc import Callable
from typing import Any

from ._enums import MessageKind
from ._errors import Error
from ._native import ffi
from ._waiting import NAP_NS, UNFINISHED, Descriptor, persist

_KINDS = {int(kind): kind for kind in MessageKind}
_FIRST_CAPACITY = 4096


class Message:
    """What a peer sent, or the notification of its write."""

    __slots__ = {  # noqa: RUF023
        "kind": "`MessageKind.SEND` or `MessageKind.WRITE`.",
        "data": "A copy of a send's bytes. Empty for a write.",
        "length": "The length of a send, or of the last piece of a write.",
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

    __slots__ = ("_capacity", "_data", "_handle", "_receive", "header")

    def __init__(self, handle: Any, receive: Callable[..., int]) -> None:
        self._handle = handle
        self._receive = receive
        self._data = ffi.new("char[]", _FIRST_CAPACITY)
        self._capacity = _FIRST_CAPACITY
        self.header = ffi.new("fv_message *")

    def fill(self, timeout_ns: int) -> int:
        header = self.header
        while True:
            result = self._receive(self._handle, header, self._data, self._capacity, timeout_ns)
            if result != -errno.EMSGSIZE or not self._overflowed():
                return result
            header.kind = 0
            self._data = ffi.new("char[]", header.length)
            self._capacity = len(self._data)

    def _overflowed(self) -> bool:
        return bool(self.header.kind == MessageKind.SEND and self.header.length > self._capacity)

    def is_full(self) -> bool:
        return self.header.kind != 0 and not self._overflowed()

    def message(self) -> Message:
        header = self.header
        kind = _KINDS[header.kind]
        length = header.length
        data = ffi.unpack(self._data, length) if kind is MessageKind.SEND else b""
        return Message(kind, data, length, header.imm if header.has_imm else None, header.rank)


class Inbox:
    """Takes messages from C. One that an exception such as Ctrl-C overtakes is kept for later."""

    __slots__ = ("_descriptor", "_failure", "_handle", "_receive", "_spare", "rescued")

    def __init__(
        self,
        handle: Any,
        receive: Callable[..., int],
        descriptor: Descriptor,
        failure: Callable[[int], Error],
    ) -> None:
        self._handle = handle
        self._receive = receive
        self._descriptor = descriptor
        self._failure = failure
        self._spare: deque[_Slot] = deque(maxlen=4)
        self.rescued: deque[Message] = deque()

    def _slot(self) -> _Slot:
        try:
            return self._spare.pop()
        except IndexError:
            return _Slot(self._handle, self._receive)

    def _take_rescued(self) -> Message | None:
        taken: list[Message] = []
        try:
            # One C call takes it and stores it, so that no interrupt can come between the two.
            taken.extend(map(deque.popleft, [self.rescued]))
            return taken[0]
        except IndexError:
            return None
        except BaseException:
            self.rescued.extendleft(taken)
            raise

    def _rescue(self, slot: _Slot, message: Message | None) -> None:
        if message is not None or slot.is_full():
            self.rescued.append(message or slot.message())

    def take(self, timeout: float | None) -> Message:
        if self.rescued and (rescued := self._take_rescued()):
            return rescued
        slot, message = self._slot(), None
        try:
            result = slot.fill(NAP_NS) if timeout is None else -errno.EAGAIN
            if result in UNFINISHED:
                result = persist(slot.fill, timeout)
            if result < 0:
                raise self._failure(result)
            message = slot.message()
            slot.header.kind = 0
            self._spare.append(slot)
            return message
        except BaseException:
            self._rescue(slot, message)
            raise

    async def take_async(self, timeout: float | None) -> Message:
        if self.rescued and (rescued := self._take_rescued()):
            return rescued
        slot = self._slot()
        try:
            result = await self._descriptor.persist(slot.fill, timeout, line=self)
            if result < 0:
                raise self._failure(result)
            message = slot.message()
        except BaseException:
            self._rescue(slot, None)
            raise
        slot.header.kind = 0
        self._spare.append(slot)
        return message
