"""Who keeps C handles and registered memory alive, and when they go.

Three rules make every order of dropping, collecting and interrupting safe:

- A handle is a bare CFFI pointer, which the cycle collector cannot see. It dies only when the
  last reference does, so no finalizer, resurrected object or running call can meet a freed one.
- Memory that the device may touch hangs from a root here, from before C learns its address until
  C has let go. An exception at any bytecode can therefore leak it, but never free it early.
- The root is immortal, so that a peer's write cannot land in what the exiting interpreter freed.
"""

from __future__ import annotations

import sys
import weakref
from collections import deque
from collections.abc import Callable
from typing import Any

from ._native import ffi, lib


class Claim:
    """One C object, and what must outlive it."""

    __slots__ = ("_out", "_release", "_watch", "kept")

    def __init__(self, ctype: str, release: Callable[[Any], int | None], kept: Any = None) -> None:
        self._out = ffi.new(f"{ctype} **")
        self._release = release
        self._watch: weakref.ref[Any] | None = None
        self.kept = kept

    def acquire(self, create: Callable[[Any], object]) -> Any:
        """Returns the handle that `create` stores through its argument, or None if it stores none.

        The C object is released once nothing refers to the handle.
        """
        try:
            _claims.add(self)
            create(self._out)
            if handle := self._out[0]:
                self._watch = weakref.ref(handle, self._abandon)
                return handle
        except BaseException:
            self._watch = None
            self._abandon()
            raise
        _claims.discard(self)
        return None

    def handle(self) -> Any:
        """Returns the handle, or None if nothing refers to it."""
        watch = self._watch
        return watch and watch()

    def _abandon(self, _: object = None, exiting: Callable[[], bool] = sys.is_finalizing) -> None:
        # While the interpreter exits, this module's globals may be gone already.
        if not exiting():
            self._watch = None
            if not self._settle():
                abandoned.append(self)
            sweep()

    def _settle(self) -> bool:
        if self._release(self._out[0]):
            return False
        self.kept = None
        _claims.discard(self)
        return True


class _Tie(weakref.ref[Any]):
    __slots__ = ("kept",)
    __hash__ = object.__hash__
    kept: object


_claims: set[Claim] = set()
_ties: set[_Tie] = set()

abandoned: deque[Claim] = deque()
"""Regions that Python has dropped while the device still uses them."""


def _make_immortal(value: object) -> None:
    lib.Py_IncRef(ffi.cast("void *", id(value)))


_make_immortal([_claims, _ties])


def claims() -> set[Claim]:
    """Returns every claim that stands now."""
    return _claims.copy()


def tie(pointer: Any, kept: object) -> Any:
    """Returns the bare `pointer`, which from now on keeps `kept` alive."""
    knot = _Tie(pointer, _ties.discard)
    knot.kept = kept
    _ties.add(knot)
    return pointer


def sweep(*, thorough: bool = False) -> None:
    """Releases abandoned regions that the device is done with.

    Unless `thorough`, it stops at the first busy one, so that its cost does not grow with them.
    """
    for _ in range(len(abandoned)):
        try:
            claim = abandoned.popleft()
        except IndexError:
            return
        if not claim._settle():
            abandoned.append(claim)
            if not thorough:
                return
