"""Who keeps C objects and registered memory alive, and when they go, at both levels.

Three rules make every order of dropping, collecting and interrupting safe:

- Each C object has a `Claim`, which holds the memory that the device may touch from before C learns
  its address until C has let go. If that never happens, the memory outlives the interpreter.
- No running call can meet a freed object. At level 2, C counts what depends on what, so a handle is
  a bare CFFI pointer, which the cycle collector cannot see, and its object goes with the last
  reference. Verbs count nothing, so `verbs.Resource` does, and releases the claim itself.
- Python forgets what a finalizer raises, Ctrl-C included. So whatever runs as an object goes is
  either a `finalizer` or has no bytecode, which rules out the containers of `weakref`.
"""

from __future__ import annotations

import os
import sys
import weakref
from collections import deque
from collections.abc import Callable
from functools import partial
from typing import Any, Generic, TypeVar

from ._fast import Holder, finalizer, roots
from ._native import ffi, lib

_T = TypeVar("_T")
_C = TypeVar("_C", bound="Claim")


class Claim(Holder):
    """One C object, which C stores in `out`, and in `kept` what must outlive it."""

    __slots__ = ("_watch", "device")

    def __init__(
        self, ctype: str, release: Callable[[Any], int | None], kept: Any = None, device: Any = None
    ) -> None:
        super().__init__(ffi.new(f"{ctype} **"), release, kept)
        self._watch: weakref.ref[Any] | None = None
        self.device = device
        """The handle of the device that it was made from."""

    def root(self) -> None:
        """Keeps the collector from `kept`, even from its finalizers, until the release."""
        roots.add(self)

    def acquire(self, create: Callable[[Any], object]) -> Any:
        """Returns the handle that `create` stores through its argument."""
        try:
            self.root()
            create(self.out)
            return self.watch(self.out[0])
        except BaseException:
            self._watch = None
            self.release()
            raise

    def watch(self, handle: Any) -> Any:
        """Returns `handle`. The C object is released once nothing refers to that."""
        self.root()
        self._watch = weakref.ref(handle, self._on_drop)
        return handle

    def handle(self) -> Any:
        """Returns the handle, or None if nothing refers to it."""
        watch = self._watch
        return watch and watch()

    @finalizer
    def _on_drop(self, _: object, exiting: Callable[[], bool] = sys.is_finalizing) -> None:
        # While the interpreter exits, this module's globals may be gone already.
        if not exiting():
            self._watch = None
            self._drop()

    def _drop(self) -> None:
        """Ends the C object, now that nothing refers to its handle. It may be repeated."""
        self.release()


def once(release: Callable[[Any], int]) -> Callable[[Any], int]:
    """Returns `release` such that a repeated call does nothing, unless the one before failed."""
    results: list[int] = []

    def call(pointer: Any) -> int:
        if not results or results[-1] < 0:
            # No signal handler runs between a call made by map() and the storing of its result.
            results.extend(map(release, [pointer]))
        return results[-1]

    return call


def claims(kind: type[_C]) -> list[_C]:
    """Returns the rooted claims of one kind."""
    return [root for root in roots.copy() if isinstance(root, kind)]


class _Tie(weakref.ref[Any]):
    __slots__ = ("kept",)
    __hash__ = object.__hash__
    kept: object


def tie(pointer: Any, kept: object) -> Any:
    """Returns the bare `pointer`, which from now on keeps `kept` alive."""
    knot = _Tie(pointer, roots.discard)
    knot.kept = kept
    roots.add(knot)
    return pointer


@finalizer
def _forget(references: dict[int, Any], key: int, reference: object) -> None:
    # With no call in it, no other thread can reuse the key in the middle of this.
    if key in references and references[key] is reference:
        del references[key]


class WeakValues(Generic[_T]):
    """Finds objects by number while they live."""

    __slots__ = ("_references",)

    def __init__(self) -> None:
        self._references: dict[int, weakref.ref[_T]] = {}

    def __setitem__(self, key: int, value: _T) -> None:
        self._references[key] = weakref.ref(value, partial(_forget, self._references, key))

    def get(self, key: int) -> _T | None:
        reference = self._references.get(key)
        return None if reference is None else reference()

    def values(self) -> list[_T]:
        found = (reference() for reference in self._references.copy().values())
        return [value for value in found if value is not None]


devices: WeakValues[Any] = WeakValues()
"""The handles of level 2's devices, by address."""

abandoned: dict[Any, Claim] = {}
"""The regions that Python has dropped while the device still uses them, by pointer."""

os.register_at_fork(after_in_child=abandoned.clear)


def sweep() -> None:
    """Releases the abandoned regions that the device is done with. The others cost nothing."""
    if abandoned:
        for device in devices.values():
            closed = iter(partial(lib.fv_device_next_closed, device), ffi.NULL)
            # One C call takes and releases them, so that no interrupt can come between the two.
            deque(map(Claim.release, map(abandoned.pop, closed)), maxlen=0)
