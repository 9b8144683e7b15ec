"""Registered memory, and slices of it."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from ._closing import Resource
from ._endpoint import RemoteRegion
from ._enums import letters_of
from ._errors import BadMemory, Busy, Closed, InvalidArgument, check
from ._fast import Span
from ._lifetime import Claim, abandoned, claims, sweep, tie
from ._memory import Pin, bounds_of_slice
from ._native import ffi, lib


class _RegionClaim(Claim):
    """A claim whose `kept` is the `Pin` of the user's memory, until the region is closed."""

    __slots__ = ("_deferred", "closed")

    def __init__(self, device: Any, pin: Pin | None) -> None:
        super().__init__("fv_region", lib.fv_region_release, pin, device)
        self._deferred: list[int] = []
        self.closed = False

    def close(self, handle: Any) -> int:
        result: int = lib.fv_region_close(handle)
        if result == 0:
            self.closed = True
            self.kept = None
        return result

    def _drop(self) -> None:
        pointer = self.out[0]
        if not self._deferred:
            abandoned[pointer] = self  # first, since another thread's sweep may get it at once
            self._deferred.extend(map(lib.fv_region_close_later, [pointer]))
        if self._deferred != [1]:
            if abandoned.get(pointer) is self:
                del abandoned[pointer]
            self.release()
        sweep()


def unpin_all(device: Any) -> None:
    """Gives the memory of a closed device's regions back to its owners."""
    for claim in claims(_RegionClaim):
        if claim.device is device and (handle := claim.handle()):
            claim.close(handle)


class _Registration:
    """What a region and its slices share."""

    __slots__ = ("access", "claim", "handle", "mapped")

    def __init__(self, claim: _RegionClaim, handle: Any, access: int, mapped: bool) -> None:
        self.claim = claim
        self.handle = handle
        self.access = access
        self.mapped = mapped

    def memory(self) -> memoryview:
        if self.mapped:
            length = lib.fv_region_length(self.handle)
            view = memoryview(ffi.buffer(tie(lib.fv_region_data(self.handle), self.handle), length))
        else:
            pin: Pin | None = self.claim.kept
            if pin is None:
                raise Closed("the region is closed, and its memory is its owner's again")
            if pin.view is None:
                raise BadMemory("the CPU cannot view a GPU's memory, an address or a dma-buf")
            view = pin.view
        return view.toreadonly() if self.access & lib.FV_REGION_READ_ONLY else view


class RegionSlice(Span):
    """A range of a region's bytes, made by `region[start:stop]`. It keeps the region alive."""

    __slots__ = ()
    _owner: _Registration

    def __len__(self) -> int:
        return self._length

    _bounds = bounds_of_slice

    if TYPE_CHECKING:

        def __getitem__(self, key: slice) -> RegionSlice: ...

    @property
    def length(self) -> int:
        """The size in bytes."""
        return self._length

    @property
    def closed(self) -> bool:
        """Whether the memory has been deregistered."""
        return self._owner.claim.closed

    @property
    def remote(self) -> RemoteRegion:
        """This range as a peer sees it. It does not keep the region alive."""
        whole = ffi.new("fv_remote_region *")
        check(lib.fv_region_remote(self._owner.handle, whole))
        return RemoteRegion._of(whole)[self._offset : self._offset + self._length]

    @property
    def memory(self) -> memoryview:
        """The bytes themselves, as for `numpy.frombuffer`. The view keeps them alive."""
        return self._owner.memory()[self._offset : self._offset + self._length]

    def flush(self) -> None:
        """Makes the finished writes into a GPU's memory visible to kernels that are running.

        Kernels that are launched later need no flush, nor does the host's memory.
        """
        check(lib.fv_region_flush(self._owner.handle))

    def __bytes__(self) -> bytes:
        return self.memory.tobytes()

    def __buffer__(self, flags: int, /) -> memoryview:
        return self.memory

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Any:
        import numpy

        array = numpy.frombuffer(self.memory, numpy.uint8)
        if copy is False and dtype is not None and dtype != array.dtype:
            raise InvalidArgument(
                f"turning each byte into a {dtype} needs a copy; "
                "for a view, use numpy.frombuffer(region.memory, dtype)"
            )
        return array.astype(array.dtype if dtype is None else dtype, copy=bool(copy))

    def __reduce__(self) -> Any:
        raise TypeError("a region belongs to its process; send its .remote instead")

    def __repr__(self) -> str:
        where = f" at {self._offset}" if self._offset else ""
        access = letters_of(self._owner.access)
        state = "closed" if self.closed else f"remote={access!r}"
        return f"<flatverbs.{type(self).__name__} of {self._length} bytes{where}, {state}>"


class Region(RegionSlice, Resource):
    """Registered memory, from `Device.register` and its kin. Slices count bytes.

    It holds its memory in place until it is closed, or until it has been dropped and the device is
    done with it. From then on a peer's access fails that peer's connection.
    """

    __slots__ = ("__weakref__",)

    def close(self) -> None:
        """Deregisters the memory. Raises `Busy` while unfinished work or a grant uses it."""
        check(self._owner.claim.close(self._owner.handle))

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        try:
            self.close()
        except Busy:
            if kind is None:
                raise


def make_region(device: Any, pin: Pin | None, access: int, register: Callable[..., int]) -> Region:
    """Calls `register(access, out)`. Without a pin, the memory is a mapping of the library's."""
    claim = _RegionClaim(device, pin)
    handle = claim.acquire(lambda out: check(register(access, out)))
    region = Region()
    owner = _Registration(claim, handle, access, mapped=pin is None)
    region._cover_region(owner, int(ffi.cast("uintptr_t", handle)))
    return region
