"""Registers many arrays together, as pools, with one registration for each storage."""

from __future__ import annotations

import math
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from copy import copy
from typing import Any, NamedTuple

from ._arguments import integer, unsigned
from ._blocks import Blocks
from ._errors import AccessDenied, BadMemory, Error, InvalidArgument, check
from ._layout import layout_of, storage_of
from ._lifetime import tie
from ._memory import Pin, pin_memory, scattered
from ._named import Tensors, require_name
from ._native import ffi, lib
from ._region import Region, RegionSlice


class Pool(NamedTuple):
    """Blocks that are about to be registered, unless their `memory` is a region."""

    memory: Pin | RegionSlice
    """Starts with the first block, and keeps all of them alive."""
    source: object
    block_size: int
    stride: int
    blocks: int

    @property
    def span(self) -> int:
        return (self.blocks - 1) * self.stride + self.block_size if self.blocks else 0


@contextmanager
def _naming(what: str) -> Iterator[None]:
    """Makes a refusal say which of many it is about."""
    try:
        yield
    except (Error, TypeError) as error:
        error.args = (f"cannot register {what}: {error}",)
        raise


def _pool_of_rows(source: Any) -> Pool:
    """Returns the pool whose block i is `source[i]`."""
    if isinstance(source, RegionSlice):
        raise TypeError("a region has no shape; give block_bytes")
    layout = layout_of(source)
    if not layout.shape or (len(layout.shape) == 1 and not hasattr(source, "dtype")):
        raise InvalidArgument("it has no rows to take as blocks; give block_bytes")
    blocks, size = layout.shape[0], math.prod(layout.shape[1:]) * layout.item_size
    stride = layout.strides[0] if blocks > 1 and size else size
    if not layout.is_dense(1) or stride < size:
        raise BadMemory(
            f"its blocks must each be contiguous, and follow one another, but it has shape "
            f"{layout.shape} and strides of {layout.strides} bytes"
        )
    if stride > size and not hasattr(source, "__getitem__"):
        raise scattered(layout.shape, layout.strides)
    pin = pin_memory(source if stride == size else source[:1])
    if pin.length != (blocks if stride == size else 1) * size:
        raise BadMemory(f"its elements are not whole bytes, being {layout.dtype}; give block_bytes")
    return Pool(pin, source, size, stride, blocks)


def _pool_of_bytes(source: object, block_bytes: int, access: int) -> Pool:
    """Returns the pool that cuts all of `source` into blocks."""
    memory = source if isinstance(source, RegionSlice) else pin_memory(source)
    if isinstance(memory, RegionSlice) and access & ~memory._owner.access:
        raise AccessDenied("the region was registered with less access, or without that option")
    blocks, rest = divmod(memory.length, block_bytes)
    if rest:
        raise InvalidArgument(
            f"its {memory.length} bytes are no multiple of block_bytes={block_bytes}"
        )
    return Pool(memory, source, block_bytes, block_bytes, blocks)


def _largest_region(device: Any) -> int:
    """Returns the most bytes that the card registers at once."""
    limits = ffi.new("fv_device_attr *")
    check(lib.fv_query_device(lib.fv_device_context(device), limits, ffi.sizeof(limits[0])))
    return int(limits.max_mr_size) or 1 << 64


def _cover(pins: list[Pin], address: int, length: int) -> Pin:
    """Returns a pin for a range of the storage that all of `pins` are in."""
    if len(pins) == 1 and (address, length) == (pins[0].address, pins[0].length):
        return pins[0]
    pin = copy(pins[0])
    pin.address, pin.length, pin.kept = address, length, pins
    if pin.view is not None:
        view = memoryview(ffi.buffer(tie(ffi.cast("char *", address), pins), length))
        pin.view = view.toreadonly() if pin.read_only else view
    return pin


class Registration:
    """The regions of a list of pools, and that list as C takes it."""

    __slots__ = ("handles", "owned", "pools", "regions")

    def __init__(self, pools: list[Pool], device: Any, register: Callable[[Pin], Region]) -> None:
        if len(pools) > lib.FV_POOLS_MAX:
            raise InvalidArgument(
                f"cannot register {len(pools)} pools; the most is {lib.FV_POOLS_MAX}"
            )
        self.regions: list[RegionSlice] = []
        self.owned: list[Region] = []
        self.pools = ffi.new("fv_pool[]", len(pools))
        storages: dict[Hashable, list[tuple[int, Pool, Pin]]] = {}
        for index, pool in enumerate(pools):
            memory = pool.memory
            if isinstance(memory, RegionSlice):
                self.pools[index] = len(self.regions), 0, memory._offset, *pool[2:]
                self.regions.append(memory)
                continue
            if not pool.span:
                memory = Pin(0, 0, False, None, None)
            key = (storage_of(pool.source), memory.read_only) if pool.span else None
            storages.setdefault(key, []).append((index, pool, memory))
        largest = _largest_region(device)
        try:
            # C looks at all the regions between two that it needs, and reads into none that is
            # read-only.
            for views in sorted(storages.values(), key=lambda views: views[0][2].read_only):
                self._add_storage(views, register, largest)
        except BaseException:
            self.close()
            raise
        self.handles = ffi.new("fv_region *[]", [each._owner.handle for each in self.regions])

    def _add_storage(
        self, views: list[tuple[int, Pool, Pin]], register: Callable[[Pin], Region], largest: int
    ) -> None:
        pins, first = [pin for *_, pin in views], len(self.regions)
        start = min(pin.address for pin in pins)
        length = max(pin.address + pool.span for _, pool, pin in views) - start
        for offset in range(0, length or 1, largest):
            region = register(_cover(pins, start + offset, min(largest, length - offset)))
            self.owned.append(region)
            self.regions.append(region)
        for index, pool, pin in views:
            skipped, offset = divmod(pin.address - start, largest)
            more = max(offset + pool.span - 1, 0) // largest
            self.pools[index] = first + skipped, more, offset, *pool[2:]

    def remotes(self) -> Any:
        """Returns the `fv_remote_region` of each region."""
        remotes = ffi.new("fv_remote_region[]", len(self.handles))
        for index, handle in enumerate(self.handles):
            check(lib.fv_region_remote(handle, remotes + index))
        return remotes

    def close(self) -> None:
        for region in self.owned:
            region.close()


def register_blocks(
    device: Any,
    register: Callable[[Pin], Region],
    sources: Iterable[object],
    block_bytes: int | None,
    access: int,
) -> Blocks:
    """Does the work of `Device.register_blocks`."""
    if hasattr(sources, "shape") or isinstance(sources, (RegionSlice, bytes, bytearray, Mapping)):
        raise TypeError(
            f"register_blocks takes a list of pools, not one {type(sources).__name__}; use [pool], "
            "list(array) for a pool in each of its rows, or a mapping's .values()"
        )
    size = None if block_bytes is None else integer("block_bytes", block_bytes)
    if size is not None and not unsigned("block_bytes", size, 64):
        raise InvalidArgument("block_bytes must be at least 1")
    pools = []
    for index, source in enumerate(sources):
        with _naming(f"pool {index}"):
            pools.append(_pool_of_bytes(source, size, access) if size else _pool_of_rows(source))
    return Blocks._registered(Registration(pools, device, register))


def register_tensors(
    device: Any, register: Callable[[Pin], Region], sources: Mapping[str, object]
) -> Tensors:
    """Does the work of `Device.register_tensors`."""
    if not isinstance(sources, Mapping):
        raise TypeError(
            "register_tensors takes a mapping of names to tensors, such as model.state_dict(), "
            f"not {type(sources).__name__}"
        )
    pools, places = [], {}
    for name, source in sources.items():
        with _naming(f"tensor {name!r:.200}"):
            require_name(name)
            layout, pin = layout_of(source), pin_memory(source)
        pools.append(Pool(pin, source, pin.length, pin.length, 1))
        places[name] = layout, pin.address
    return Tensors._registered(Registration(pools, device, register), places)
