"""Pools of equal blocks, as in a KV cache, on this side and as peers see them."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, Any, SupportsIndex, TypeVar

from ._arguments import integer, unsigned
from ._closing import Resource
from ._errors import Busy, InvalidArgument, OutOfBounds, check
from ._fast import PoolList
from ._memory import copy_of, words_of
from ._native import ffi, lib

if TYPE_CHECKING:
    from typing_extensions import Buffer

    from ._pools import Registration

_P = TypeVar("_P", bound="_Pools")


def encode(to_bytes: Callable[..., int], *arguments: Any) -> bytes:
    """Calls a C function that counts its bytes when it is given no room."""
    room = ffi.new("char[]", check(to_bytes(*arguments, ffi.NULL, 0)))
    check(to_bytes(*arguments, room, len(room)))
    return bytes(ffi.buffer(room))


def decode(from_bytes: Callable[..., int], data: Buffer, *more: Any) -> Any:
    """Returns the `fv_remote_blocks` that a C function allocates."""
    raw, out = copy_of(data), ffi.new("fv_remote_blocks **")
    check(from_bytes(raw, len(raw), out, *more))
    return ffi.gc(out[0], lib.fv_remote_blocks_free)


class _Pools(PoolList):
    """What both sides' lists can do. `_owner` keeps the regions of `_struct` alive."""

    __slots__ = ("_owner", "_pools", "_struct")
    _owner: Any
    _pools: Any
    _struct: Any

    def __init__(self) -> None:
        raise TypeError("blocks come from Device.register_blocks, and RemoteBlocks.from_bytes")

    @classmethod
    def _of(cls: type[_P], ctype: Any, owner: object, regions: Any, count: int, pools: Any) -> _P:
        made = cls.__new__(cls)
        made._owner, made._pools = owner, pools
        made._struct = ffi.new(ctype, (regions, count, pools, len(pools)))
        made._cover(int(ffi.cast("uintptr_t", made._struct)), isinstance(made, RemoteBlocks))
        return made

    def _with(self: _P, pools: Any) -> _P:
        struct = self._struct
        return self._of(ffi.typeof(struct), self._owner, struct.regions, struct.region_count, pools)

    def __len__(self) -> int:
        return len(self._pools)

    def __getitem__(self: _P, key: slice | SupportsIndex) -> _P:
        """Returns some of the pools, such as one layer's."""
        numbers = range(len(self))
        if isinstance(key, slice):
            return self._with(ffi.new("fv_pool[]", [self._pools[i] for i in numbers[key]]))
        if not -len(self) <= (index := integer("a pool's number", key)) < len(self):
            raise OutOfBounds(f"there is no pool {index} among {len(self)}")
        return self._with(ffi.new("fv_pool[]", [self._pools[numbers[index]]]))

    def part(self: _P, offset: int, length: int) -> _P:
        """Returns pools whose blocks are `length` bytes of each of these blocks, from `offset`."""
        parts = ffi.new("fv_pool[]", len(self))
        extent = unsigned("offset", offset, 64), unsigned("length", length, 64)
        check(lib.fv_pools_part(self._pools, len(self), *extent, parts))
        return self._with(parts)

    def __repr__(self) -> str:
        shapes = {(pool.count, pool.block_size) for pool in self._pools}
        each = " of {} blocks of {} bytes".format(*shapes.pop()) if len(shapes) == 1 else ""
        return f"<flatverbs.{type(self).__name__}: {len(self)} pools{each}>"


class RemoteBlocks(_Pools):
    """Pools of blocks as peers see them. It is a value, and holds keys, as `RemoteRegion` does.

    Its length and its slices count pools.
    """

    __slots__ = ()

    @classmethod
    def _decoded(cls, struct: Any) -> RemoteBlocks:
        pools = struct.pools[0 : struct.pool_count]
        return cls._of("fv_remote_blocks *", struct, struct.regions, struct.region_count, pools)

    @classmethod
    def from_bytes(cls, data: Buffer) -> RemoteBlocks:
        """Reads what `to_bytes` gives, in any of the three languages."""
        return cls._decoded(decode(lib.fv_remote_blocks_from_bytes, data))

    def to_bytes(self) -> bytes:
        """Returns 24 bytes with a checksum, and 40 for each pool and 24 for each registration."""
        return encode(lib.fv_remote_blocks_to_bytes, self._struct)

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, RemoteBlocks):
            return NotImplemented
        return self.to_bytes() == other.to_bytes()

    def __hash__(self) -> int:
        return hash(self.to_bytes())

    def __reduce__(self) -> tuple[Any, ...]:
        return self.from_bytes, (self.to_bytes(),)


class Registered(Resource):
    """What was registered together, and is closed together."""

    __slots__ = ()

    if TYPE_CHECKING:

        @property
        def _owner(self) -> Registration: ...

    @property
    def closed(self) -> bool:
        """Whether any of the memory has been deregistered."""
        return any(region.closed for region in self._owner.regions)

    def close(self) -> None:
        """Deregisters all that was registered together, but for regions that were given to it.

        Raises `Busy` at the first memory that unfinished work uses. Call it again after that work.
        """
        self._owner.close()

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        try:
            self.close()
        except Busy:
            if kind is None:
                raise


class Blocks(_Pools, Registered):
    """Registered pools of equal blocks, from `Device.register_blocks`.

    Its length and its slices count pools. It holds their memory as a `Region` does.
    """

    __slots__ = ("__weakref__",)

    @classmethod
    def _registered(cls, owner: Registration) -> Blocks:
        return cls._of("fv_blocks *", owner, owner.handles, len(owner.handles), owner.pools)

    @property
    def remote(self) -> RemoteBlocks:
        """These pools as a peer sees them. It does not keep them alive."""
        regions = self._owner.remotes()
        return RemoteBlocks._of("fv_remote_blocks *", regions, regions, len(regions), self._pools)


def block_arguments(
    local: Blocks, ids: Iterable[int], remote: RemoteBlocks, remote_ids: Iterable[int]
) -> tuple[Any, ...]:
    """Returns what C takes for a transfer, which holds for as long as both lists live."""
    if not isinstance(local, Blocks) or not isinstance(remote, RemoteBlocks):
        raise TypeError(
            "blocks move between the Blocks of Device.register_blocks and the peer's RemoteBlocks, "
            f"not {type(local).__name__} and {type(remote).__name__}"
        )
    try:
        here, there = words_of("ids", ids), words_of("remote_ids", remote_ids)
    except InvalidArgument as error:
        raise OutOfBounds(f"a block is out of range: {error}") from None
    if (count := len(here)) != len(there):
        raise InvalidArgument(f"there are {count} ids, but {len(there)} remote_ids")
    return local._struct, here, remote._struct, there, count
