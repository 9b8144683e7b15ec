"""Named tensors, as in a model's weights. Each is a pool of one block."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from functools import cached_property, lru_cache, partial
from typing import TYPE_CHECKING, Any, NamedTuple

from ._blocks import Blocks, Registered, RemoteBlocks, decode, encode
from ._endpoint import RemoteRegion
from ._errors import DecodeError, InvalidArgument, Unsupported
from ._native import ffi, lib

if TYPE_CHECKING:
    from typing_extensions import Buffer

    from ._layout import Layout
    from ._pools import Registration

_PAIRINGS_KEPT = 64


class _Entry(NamedTuple):
    """A tensor. Both sides must agree on the first three. The strides count elements."""

    dtype: str
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    pool: int
    address: int
    length: int


_Table = dict[str, _Entry]


def _steps(shape: tuple[int, ...], strides: Iterable[int], unit: int) -> tuple[int, ...]:
    """A stride that leads to no element may be anything, and libraries differ in it."""
    pairs = zip(strides, shape, strict=True)
    return tuple(step // unit if extent > 1 and 0 not in shape else 0 for step, extent in pairs)


class RemoteTensors(Mapping[str, RemoteRegion]):
    """Named tensors as peers see them, with their dtypes, shapes and strides.

    It is a value, and maps each name to the tensor's `RemoteRegion`.
    """

    def __init__(self) -> None:
        raise TypeError("RemoteTensors come from Tensors.remote, and RemoteTensors.from_bytes")

    _bytes: bytes
    _blocks: RemoteBlocks
    _table: _Table

    @classmethod
    def from_bytes(cls, data: Buffer) -> RemoteTensors:
        """Reads what `to_bytes` gives."""
        out = ffi.new("fv_tensor **")
        struct = decode(lib.fv_remote_tensors_from_bytes, data, out)
        made = object.__new__(cls)
        made._blocks, made._table = RemoteBlocks._decoded(struct), {}
        for index, pool in enumerate(made._blocks._pools):
            tensor = out[0][index]
            try:
                name, dtype = ffi.string(tensor.name).decode(), ffi.string(tensor.dtype).decode()
            except UnicodeDecodeError as error:
                raise DecodeError(f"cannot decode the remote tensors: {error}") from None
            if name in made._table:
                raise DecodeError(f"cannot decode the remote tensors: {name!r} is there twice")
            shape = tuple(ffi.unpack(tensor.shape, tensor.ndim))
            strides = _steps(shape, ffi.unpack(tensor.strides, tensor.ndim), 1)
            address = struct.regions[pool.region].address + pool.offset
            made._table[name] = _Entry(dtype, shape, strides, index, address, pool.block_size)
        made._bytes = encode(lib.fv_remote_tensors_to_bytes, struct, out[0])
        return made

    def to_bytes(self) -> bytes:
        """Returns bytes with a checksum: about 100 for each tensor, and its name."""
        return self._bytes

    def __getitem__(self, name: str) -> RemoteRegion:
        pool = self._blocks._pools[self._table[name].pool]
        if pool.more_regions:
            raise Unsupported(
                f"{name!r} is no one region, being in {pool.more_regions + 1} of the largest that "
                "its card has; use write_tensors or read_tensors"
            )
        whole = ffi.new("fv_remote_region *", self._blocks._struct.regions[pool.region])
        return RemoteRegion._of(whole)[pool.offset : pool.offset + pool.block_size]

    def __contains__(self, name: object) -> bool:
        return name in self._table

    def __iter__(self) -> Iterator[str]:
        return iter(self._table)

    def __len__(self) -> int:
        return len(self._table)

    def __eq__(self, other: object) -> bool:
        return self._bytes == other._bytes if isinstance(other, RemoteTensors) else NotImplemented

    def __hash__(self) -> int:
        return hash(self._bytes)

    def __reduce__(self) -> tuple[Any, ...]:
        return self.from_bytes, (self._bytes,)

    def __repr__(self) -> str:
        return f"<flatverbs.RemoteTensors: {len(self)} tensors>"


def _ambiguous_targets(sources: _Table, targets: _Table) -> dict[str, list[str]]:
    """Finds the targets that share memory, while their sources do not share it in the same way."""
    found: dict[str, list[str]] = {}
    groups: list[list[str]] = []
    reach = 0
    for name, target in sorted(targets.items(), key=lambda item: item[1].address):
        if target.length and name in sources:
            if target.address >= reach:
                groups.append([])
            groups[-1].append(name)
            reach = max(reach, target.address + target.length)
    for names in groups:
        if len({sources[name].address - targets[name].address for name in names}) > 1:
            found |= dict.fromkeys(names, names)
    return found


def _require_alike(name: str, ours: _Table, theirs: _Table) -> None:
    if name not in ours or name not in theirs:
        lacking = "the peer" if name in ours else "this side" if name in theirs else "either side"
        raise InvalidArgument(f"no tensors were posted: the name {name!r} is unknown to {lacking}")
    here, there = ours[name], theirs[name]
    for field in ("dtype", "shape", "strides", "length"):
        if getattr(here, field) != getattr(there, field):
            raise InvalidArgument(
                f"no tensors were posted: {name!r} has {field} {getattr(here, field)} here, and "
                f"{getattr(there, field)} at the peer"
            )


class _Pairing:
    """Our tensors and one peer's, for one direction."""

    def __init__(self, blocks: Blocks, ours: _Table, remote: RemoteTensors, reads: bool) -> None:
        self._blocks, self._ours, self._remote, self._reads = blocks, ours, remote, reads
        theirs = remote._table
        sources, self._targets = (theirs, ours) if reads else (ours, theirs)
        self._ambiguous = _ambiguous_targets(sources, self._targets)

    @cached_property
    def whole(self) -> tuple[Blocks, RemoteBlocks]:
        return self.select(self._ours | self._remote._table)

    def select(self, names: Iterable[str]) -> tuple[Blocks, RemoteBlocks]:
        """Returns both sides' pools for these names, with each target in them once."""
        ours, theirs = self._ours, self._remote._table
        chosen: dict[tuple[int, int], str] = {}
        for name in names:
            _require_alike(name, ours, theirs)
            if tied := self._ambiguous.get(name):
                target, source = ("here", "at the peer")[:: 1 if self._reads else -1]
                raise InvalidArgument(
                    f"no tensors were posted: {name!r} and {tied[tied[0] == name]!r} are tied "
                    f"{target} but not {source}, so one would overwrite the other"
                )
            chosen[self._targets[name][-2:]] = name
        near, far = self._blocks, self._remote._blocks
        return (
            near._with(ffi.new("fv_pool[]", [near._pools[ours[n].pool] for n in chosen.values()])),
            far._with(ffi.new("fv_pool[]", [far._pools[theirs[n].pool] for n in chosen.values()])),
        )


class Tensors(Registered):
    """Registered tensors, from `Device.register_tensors`. It holds them as a `Region` does."""

    __slots__ = ("__weakref__", "_blocks", "_pairing", "_table")
    _blocks: Blocks
    _table: _Table
    _pairing: Any

    def __init__(self) -> None:
        raise TypeError("Tensors come from Device.register_tensors")

    @classmethod
    def _registered(cls, owner: Registration, places: dict[str, tuple[Layout, int]]) -> Tensors:
        made = object.__new__(cls)
        made._blocks, made._table = Blocks._registered(owner), {}
        for index, (name, ((dtype, unit, shape, strides), address)) in enumerate(places.items()):
            steps, length = _steps(shape, strides, unit or 1), owner.pools[index].block_size
            made._table[name] = _Entry(dtype, shape, steps, index, address, length)
        made._pairing = lru_cache(_PAIRINGS_KEPT)(partial(_Pairing, made._blocks, made._table))
        return made

    @property
    def _owner(self) -> Registration:
        owner: Registration = self._blocks._owner
        return owner

    @property
    def remote(self) -> RemoteTensors:
        """The tensors as a peer sees them. It does not keep them alive."""
        blocks = self._blocks.remote
        labels = [
            (
                ffi.new("char[]", name.encode()),
                ffi.new("char[]", entry.dtype.encode()),
                len(entry.shape),
                ffi.new("uint64_t[]", entry.shape),
                ffi.new("uint64_t[]", entry.strides),
            )
            for name, entry in self._table.items()
        ]
        tensors = ffi.new("fv_tensor[]", labels)
        return RemoteTensors.from_bytes(
            encode(lib.fv_remote_tensors_to_bytes, blocks._struct, tensors)
        )

    def __len__(self) -> int:
        return len(self._table)

    def __iter__(self) -> Iterator[str]:
        """Yields the names."""
        return iter(self._table)

    def __repr__(self) -> str:
        return f"<flatverbs.Tensors: {len(self)} tensors>"


def require_name(name: object) -> None:
    """Refuses what the format of `RemoteTensors` cannot hold."""
    if not isinstance(name, str):
        raise TypeError(f"its name must be a str, not {type(name).__name__}")
    raw = name.encode(errors="replace")
    if raw.decode() != name or "\0" in name or len(raw) >= lib.FV_TENSOR_TEXT_MAX:
        raise InvalidArgument(
            f"its name must be at most {lib.FV_TENSOR_TEXT_MAX - 1} bytes of UTF-8, with no NUL"
        )


def tensor_blocks(
    local: Tensors, remote: RemoteTensors, names: Iterable[str] | None, *, reads: bool
) -> tuple[Blocks, Any, RemoteBlocks, Any]:
    """Returns the arguments of the transfer of blocks that moves these tensors."""
    if not isinstance(local, Tensors) or not isinstance(remote, RemoteTensors):
        raise TypeError(
            "tensors move between the Tensors of Device.register_tensors and the peer's "
            f"RemoteTensors, not {type(local).__name__} and {type(remote).__name__}"
        )
    if isinstance(names, (str, bytes)):
        raise TypeError(f"names must be a list of names, such as [{names!r}]")
    pairing = local._pairing(remote, reads)
    near, far = pairing.whole if names is None else pairing.select(names)
    return near, [0], far, [0]
