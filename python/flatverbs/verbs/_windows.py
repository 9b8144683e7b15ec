"""Memory windows: remote access to part of a region, given and withdrawn by requests."""

from __future__ import annotations

from contextlib import suppress
from dataclasses import dataclass

from .._endpoint import RemoteRegion
from .._errors import InvalidArgument
from .._native import lib
from ._domains import PD
from ._memory import remote_region
from ._resource import Owned, Resource, require


@dataclass(eq=False, repr=False)
class Binding:
    """A range that a window may be bound to, until a completion proves that it is not."""

    address: int
    length: int
    rkey: int
    access: int
    previous_key: int
    tokens: tuple[object, ...] = ()


class MW(Owned):
    """A memory window of type 1, which `QP.bind_mw` binds, or of type 2, which a `Bind` does.

    While it is bound it keeps its region alive, and closing the region closes it. For type 2 the
    same goes for the queue pair that bound it.
    """

    _shown = ("type",)

    pd: PD
    """Its protection domain."""

    type: int
    """1 or 2."""

    def __init__(self, pd: PD, type: int = 2) -> None:
        self.pd = require(pd, PD, "pd")
        self.type = type
        self._bindings: list[Binding] = []
        self._create_on(
            pd.context,
            "fv_mw",
            lambda out: lib.fv_alloc_mw(pd._pointer, type, out),
            lib.fv_dealloc_mw,
            pd,
        )
        self._latest_key = self._call(lib.fv_mw_rkey)
        # A binding changes only the low byte of a key.
        pd.context._windows[self._latest_key >> 8] = self

    @property
    def rkey(self) -> int:
        """The key of the binding that was posted last."""
        return self._bindings[-1].rkey if self._bindings else self._latest_key

    @property
    def remote(self) -> RemoteRegion:
        """The bound range as a peer names it. It opens once the binding has completed."""
        if self._closed:
            raise self._closed_error()
        if not self._bindings:
            raise InvalidArgument("this window is not bound; post a Bind first")
        bound = self._bindings[-1]
        return remote_region(bound.address, bound.length, bound.rkey, bound.access)

    def _bind(self, binding: Binding, *parents: Resource) -> None:
        self._bindings.append(binding)
        self._latest_key = binding.rkey
        for parent in parents:
            binding.tokens += (self._depend_on(parent),)

    def _announce(self, rkey: int) -> None:
        """Tells the provider which key the binding with `rkey` replaces. Soft-RoCE checks it."""
        lib.fv_mw_set_rkey(self._pointer, self._bindings_of(rkey)[-1].previous_key)

    def _take_back(self, binding: Binding) -> None:
        """Undoes `_bind` for a request that was refused."""
        self._latest_key = binding.previous_key
        self._unbind([binding])

    def _unbind(self, bindings: list[Binding]) -> None:
        for binding in bindings:
            with suppress(ValueError):
                self._bindings.remove(binding)
            for token in binding.tokens:
                self._leave(token)

    def _bindings_of(self, rkey: int) -> list[Binding]:
        return [binding for binding in self._bindings if binding.rkey == rkey]
