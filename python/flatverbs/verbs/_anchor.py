"""Registered memory stays allocated unless its deregistration is known to have succeeded."""

import functools

from .._lifetime import _make_immortal
from .._native import ffi


class _Cargo:
    __slots__ = ("items",)
    items: list[object]


_rooted: dict[_Cargo, object] = {}
_make_immortal(_rooted)


class Anchor:
    """Holds objects until `release`. If it is collected before that, they are held for ever.

    That happens at interpreter exit, and when Ctrl-C cuts a finalizer short. Rooting them from the
    start would be simpler, but a buffer that refers to its own region could then never be freed.
    """

    __slots__ = ("_cargo", "_guard")

    def __init__(self) -> None:
        self._cargo = _Cargo()
        self._cargo.items = []
        self._guard: object = None

    def add(self, item: object, *, root: bool) -> None:
        """Holds `item`. With `root`, the collector cannot even run the item's finalizers."""
        if self._guard is None:
            # This finalizer runs no bytecode, so nothing can interrupt it.
            strand = functools.partial(_rooted.__setitem__, self._cargo)
            self._guard = ffi.gc(ffi.new("char *"), strand)
        self._cargo.items.append(item)
        if root:
            _rooted[self._cargo] = None

    def drop_all_but_last(self) -> None:
        del self._cargo.items[:-1]

    def drop_last(self) -> None:
        self._cargo.items.pop()

    def release(self) -> None:
        if self._guard is not None:
            ffi.gc(self._guard, None)
        self._cargo.items = []
        _rooted.pop(self._cargo, None)
