"""One send or receive of a messenger, which has ended by the time that its call does."""

from __future__ import annotations

import errno
from collections.abc import Callable
from functools import partial
from time import monotonic
from typing import Any

from ._fast import roots, uninterrupted
from ._native import ffi, lib
from ._waiting import UNFINISHED, Descriptor, persist

_OUT = ffi.typeof("fv_transfer **")
_PIECE = 1 << 20
_PIECE_NS = 400_000
_PIECES_PER_TURN = 8

PATIENCE = 3.0
"""Once a cancelled transfer has waited this long for its peer, a further interrupt aborts."""


class Transfer:
    """An `fv_transfer`, which C stores in `out`, and in `kept` what must outlive it."""

    __slots__ = ("_cancelled_at", "_messenger", "kept", "out", "result")

    def __init__(self, messenger: Any) -> None:
        self._messenger = messenger
        self._cancelled_at: float | None = None
        self.out = ffi.new(_OUT)
        self.kept: list[object] = []
        self.result = -errno.ECANCELED
        """How it has ended, once it is given up."""

    def start(self, start: Callable[..., int], *arguments: object) -> int:
        roots.add(self)
        return start(self._messenger, *arguments, self.out)

    def attempt(self) -> Callable[[int], int]:
        return partial(lib.fv_transfer_wait, self.out[0])

    def attempt_for_a_loop(self, connection: Any) -> Callable[[int], int]:
        """A turn of the loop for each piece would halve a long message's speed. So while pieces
        are moving, this attempt stays with them for a moment.
        """
        transfer, finished = self.out[0], 0

        def attempt(_: int) -> int:
            nonlocal finished
            result: int = lib.fv_transfer_wait(transfer, 0)
            if result in UNFINISHED and lib.fv_transfer_length(transfer) > _PIECE:
                for _ in range(_PIECES_PER_TURN):
                    before, finished = finished, lib.fv_connection_finished(connection)
                    if finished == before or result not in UNFINISHED:
                        break
                    result = lib.fv_transfer_wait(transfer, _PIECE_NS)
            return result

        return attempt

    def finish(self, owner: list[object] | None = None) -> None:
        """Frees one that has ended. A received message then lives as long as `owner`.

        No signal handler runs between C's call and the return, so Ctrl-C cannot lose the message.
        """
        roots.discard(self)
        finishing = map(lib.fv_transfer_finish, [self.out[0]])
        if owner is None:
            [_] = finishing
        else:
            [owner[0]] = map(ffi.gc, finishing, [lib.fv_multipart_free])
        self.out[0] = ffi.NULL

    def _goes_on(self) -> bool:
        return lib.fv_transfer_wait(self.out[0], 0) in UNFINISHED

    def _cancel(self) -> None:
        if self._cancelled_at is None:
            lib.fv_transfer_cancel(self.out[0])
            self._cancelled_at = monotonic()
        elif monotonic() - self._cancelled_at > PATIENCE and self._goes_on():
            lib.fv_messenger_abort(self._messenger)

    @uninterrupted
    def give_up(self, *, waits: bool = True) -> None:
        """Cancels it, and sees it end: by waiting for the pieces under way, or by aborting."""
        if self.out[0]:
            self._cancel()
            if not waits and self._goes_on():
                lib.fv_messenger_abort(self._messenger)
            self.result = persist(self.attempt(), None)
        self.finish()
        self.kept.clear()

    async def give_up_async(self, descriptor: Descriptor) -> None:
        """As `give_up`, on the running loop. A further cancellation is raised at its end."""
        from asyncio import CancelledError

        cancelled = None
        try:
            while self.out[0]:
                self._cancel()
                if not self._goes_on():
                    break
                try:
                    await descriptor.persist(self.attempt(), None, line=self)
                    break
                except CancelledError as error:
                    cancelled = error
        except GeneratorExit:
            self.give_up(waits=False)
            raise
        finally:
            self.give_up()
        if cancelled:
            raise cancelled
