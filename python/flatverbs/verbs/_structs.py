"""Conversion between C structs and Python values, led by names and type annotations."""

import functools
import sys
from collections.abc import Callable, Container, Mapping
from dataclasses import dataclass, is_dataclass
from typing import Annotated, Any, TypeVar, get_origin, get_type_hints

from .._arguments import unsigned
from .._endpoint import Gid, gid_of
from .._errors import InvalidArgument, text_of
from .._native import ffi, lib

T = TypeVar("T")


@dataclass(frozen=True)
class Codec:
    """How a field is read and written, where that is more than a copy."""

    load: Callable[[Any], Any]
    store: Callable[[Any], Any]


def network_order(value: int, size: int) -> int:
    """Swaps an integer of `size` bytes between host and network order."""
    return int.from_bytes(unsigned("a key", value, 8 * size).to_bytes(size, "big"), sys.byteorder)


def store_gid(gid: Gid | str) -> dict[str, bytes]:
    return {"raw": Gid(gid)}


_MTUS = {128 << code: code for code in range(lib.FV_MTU_256, lib.FV_MTU_4096 + 1)}


def _store_mtu(size: int) -> int:
    if size not in _MTUS:
        raise InvalidArgument(f"an MTU is one of {list(_MTUS)} bytes, not {size!r}")
    return _MTUS[size]


def load_rate(code: int) -> int:
    """A code that is newer than this library reads as the link's own rate."""
    return max(0, int(lib.fv_rate_to_mbps(code)))


def store_rate(mbps: int) -> int:
    code: int = lib.fv_mbps_to_rate(mbps)
    if mbps and code == lib.FV_RATE_MAX:
        rates = sorted({load_rate(known) for known in range(256)})
        raise InvalidArgument(f"no static rate is {mbps} Mbit/s: give one of {rates}")
    return code


_swap64 = functools.partial(network_order, size=8)
Guid = Annotated[int, Codec(_swap64, _swap64)]
Mtu = Annotated[int, Codec(lambda code: 128 << code if code else 0, _store_mtu)]


def _codec(kind: Any) -> Codec:
    if get_origin(kind) is Annotated:
        codec: Codec = kind.__metadata__[0]
        return codec
    if kind is Gid:
        return Codec(gid_of, store_gid)
    if kind is str:
        return Codec(text_of, str.encode)
    if hasattr(kind, "_load"):
        return Codec(kind._load, kind._store)
    if isinstance(kind, type) and is_dataclass(kind):
        return Codec(functools.partial(load, kind), vars)
    return Codec(kind, lambda value: value)


@functools.cache
def _codecs(kind: type) -> dict[str, Codec]:
    hints = get_type_hints(kind, include_extras=True)
    return {name: _codec(hint) for name, hint in hints.items()}


def load(kind: type[T], *structs: Any, only: Container[str] | None = None) -> T:
    """Makes a dataclass or typed dict, taking each field from the first struct that has it."""
    fields = {
        name: codec.load(next(getattr(raw, name) for raw in structs if hasattr(raw, name)))
        for name, codec in _codecs(kind).items()  # type: ignore[arg-type]
        if only is None or name in only
    }
    return kind(**fields)


def encode(kind: type, fields: Mapping[str, Any]) -> dict[str, Any]:
    """Returns some of the fields of a typed dict as C takes them."""
    codecs = _codecs(kind)
    if unknown := fields.keys() - codecs.keys():
        raise TypeError(f"{kind.__name__} has no field {min(unknown)!r}")
    return {name: codecs[name].store(value) for name, value in fields.items()}


def new(ctype: str, **fields: Any) -> Any:
    """Returns a C struct that is zero but for `fields`."""
    struct = ffi.new(f"{ctype} *")
    for name, value in fields.items():
        try:
            setattr(struct, name, value)
        except OverflowError as error:
            raise InvalidArgument(f"{name} is out of range: {error}") from None
        except TypeError as error:
            raise TypeError(f"{name} has the wrong type: {error}") from None
    return struct


def mask_of(prefix: str, **given: object) -> int:
    """Returns the C constants `prefix + NAME` of the arguments that are not None, joined."""
    return sum(getattr(lib, prefix + name) for name, value in given.items() if value is not None)
