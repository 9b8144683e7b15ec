"""The parts of a messenger's messages: a user's memory as C takes it, and C's as views."""

from __future__ import annotations

from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

from ._errors import BadMemory, Closed
from ._lifetime import tie
from ._memory import bytes_of, is_torch_tensor, resize_guards
from ._native import ffi, lib
from ._region import RegionSlice

if TYPE_CHECKING:
    from typing_extensions import Buffer

    Memory = Buffer | RegionSlice | Any
    """`Any` stands for a tensor."""

_PARTS = ffi.typeof("fv_part[]")
_CHARS = ffi.typeof("char *")


def _tensor_bytes(source: Any) -> memoryview:
    from ._tensors import view_tensor

    if not hasattr(source, "__dlpack__") and not hasattr(source, "__cuda_array_interface__"):
        raise TypeError(
            f"a buffer, a region or a tensor is needed, not {type(source).__name__}; "
            "encode text first, and use send_object for other objects"
        ) from None
    return view_tensor(source)


def start_of(source: Any, kept: list[object], *, writable: bool = False) -> Any:
    """Returns the bytes of `source` as a C array. They stay in place while `kept` lives."""
    if type(source) is bytes and not writable:
        view: bytes | memoryview = source
    elif isinstance(source, RegionSlice):
        if source.closed:
            raise Closed("the region is closed")
        view = source.memory
        kept.append(source)
    else:
        try:
            view = bytes_of(source)
        except TypeError:
            view = _tensor_bytes(source)
        if hasattr(source, "__array_interface__") and not is_torch_tensor(source):
            kept.append(resize_guards(source))
    if writable and memoryview(view).readonly:
        raise BadMemory(f"cannot receive into a {type(source).__name__} that is read-only")
    kept.append(start := ffi.from_buffer(view))
    return start


def described(sources: Iterable[Any], kept: list[object]) -> Any:
    """Returns an array of `fv_part`."""
    parts = []
    for source in sources:
        start = start_of(source, kept)
        region = source._owner.handle if isinstance(source, RegionSlice) else ffi.NULL
        parts.append((start, len(start), region))
    return ffi.new(_PARTS, parts)


def views_of(transfer: Any, owner: object) -> list[memoryview]:
    """Returns the parts of a transfer's message, each of which keeps `owner` alive."""
    message = lib.fv_transfer_message(transfer)
    parts = message.parts[0 : message.count] if message.count else ()
    return [
        memoryview(ffi.buffer(tie(ffi.cast(_CHARS, part.data), owner), part.length))
        for part in parts
    ]
