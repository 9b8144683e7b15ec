"""Memory on the device itself."""

from __future__ import annotations

from .._arguments import integer
from .._errors import OutOfBounds
from .._memory import bytes_of
from .._native import ffi, lib
from ._context import Context
from ._resource import Owned, require
from ._structs import new


def require_within(start: int, length: int, size: int, what: str) -> None:
    start, length = integer("offset", start), integer("length", length)
    if not 0 <= start <= start + length <= size:
        raise OutOfBounds(f"bytes {start} to {start + length} lie outside {what} of {size} bytes")


class DM(Owned):
    """`length` bytes on the device, aligned to `2 ** log_align`. `MR.from_dm` registers them."""

    _shown = ("length",)

    length: int
    """Its size in bytes."""

    def __init__(self, context: Context, length: int, *, log_align: int = 0) -> None:
        attr = new("fv_alloc_dm_attr", length=length, log_align_req=log_align)
        self.length = length
        self._create_on(
            require(context, Context, "context"),
            "fv_dm",
            lambda out: lib.fv_alloc_dm(context._pointer, attr, out),
            lib.fv_free_dm,
        )

    @classmethod
    def imported(cls, context: Context, handle: int, length: int) -> DM:
        """Returns a view of memory of the context that `context` was imported from."""
        dm = cls.__new__(cls)
        dm.length = length
        dm._create_on(
            require(context, Context, "context"),
            "fv_dm",
            lambda out: lib.fv_import_dm(context._pointer, handle, out),
            lib.fv_unimport_dm,
        )
        return dm

    @property
    def handle(self) -> int:
        """The kernel's number for it, which `imported` takes."""
        return self._call(lib.fv_dm_handle)

    def write(self, offset: int, data: object) -> None:
        """Copies a buffer to the device."""
        source = bytes_of(data)
        require_within(offset, len(source), self.length, "device memory")
        self._call(lib.fv_memcpy_to_dm, offset, ffi.from_buffer(source), len(source))

    def read(self, offset: int, length: int) -> bytes:
        """Copies bytes from the device."""
        require_within(offset, length, self.length, "device memory")
        target = ffi.new("char[]", length)
        self._call(lambda dm: lib.fv_memcpy_from_dm(target, dm, offset, length))
        return bytes(ffi.buffer(target))
