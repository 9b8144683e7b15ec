"""Memory regions, and the pieces of them that requests name."""

from __future__ import annotations

import threading
import weakref
from collections.abc import Callable
from typing import Any, NamedTuple

from .._arguments import integer, unsigned
from .._endpoint import RemoteRegion
from .._errors import AccessDenied, BadMemory, Busy, InvalidArgument, Unsupported
from .._lifetime import WeakValues
from .._memory import Pin, bounds, pin_memory
from .._native import ffi, lib
from ._device_memory import DM, require_within
from ._domains import PD
from ._enums import Access, Advice
from ._ledger import Posted
from ._resource import Owned, pointer_of, require
from ._structs import mask_of, new

_WRITES = Access.LOCAL_WRITE | Access.REMOTE_WRITE | Access.REMOTE_ATOMIC | Access.MW_BIND
_REMOTE = {"r": Access.REMOTE_READ, "w": Access.REMOTE_WRITE, "a": Access.REMOTE_ATOMIC}
_EVERYTHING = (1 << 64) - 1


class Span(NamedTuple):
    """What a region covers. A request keeps the span that it was posted with."""

    address: int
    length: int
    access: int
    memory: Pin | None = None
    owner: object = None
    lkey: int = 0
    rkey: int = 0


def remote_region(address: int, length: int, rkey: int, access: int) -> RemoteRegion:
    letters = "".join(letter for letter, flag in _REMOTE.items() if access & flag)
    return RemoteRegion(address=address, length=length, rkey=rkey, access=letters)


def _require_writable(memory: Pin | None, access: int) -> None:
    if memory is not None and memory.read_only and access & _WRITES:
        raise AccessDenied(
            f"cannot give {Access(access & _WRITES)!r} to a read-only buffer; "
            f"use a writable one, such as a bytearray"
        )


def _first_address(address: int, iova: int | None, access: int) -> int:
    if access & Access.ZERO_BASED:
        return 0
    return address if iova is None else iova


class Sge:
    """A range of a region, made by slicing it. Slices count bytes, and end where it ends."""

    __slots__ = ("_length", "_memory", "_offset", "_part_of", "_region", "_shortened")

    def __init__(self, region: MR, offset: int, length: int) -> None:
        offset, length = integer("offset", offset), integer("length", length)
        require_within(offset, length, require(region, MR, "region")._sliced().length, "a region")
        self._region, self._offset, self._length = region, offset, length
        self._memory: Pin | None = None
        self._part_of: weakref.ref[Pin] | None = None
        self._shortened = False

    @property
    def region(self) -> MR:
        """The region that it is part of."""
        return self._region

    @property
    def remote(self) -> RemoteRegion:
        """The same bytes as a peer names them. The key still opens the whole region."""
        span, address = self._locate()
        return remote_region(address, self._length, span.rkey, span.access)

    def __len__(self) -> int:
        return self._length

    def __getitem__(self, part: slice) -> Sge:
        offset, length, shortened = bounds(part, self._length, self._shortened)
        piece = _piece(self._region, self._offset + offset, length, shortened, self._memory)
        piece._part_of = self._part_of
        return piece

    def __repr__(self) -> str:
        return f"{self._region!r}[{self._offset}:{self._offset + self._length}]"

    def _locate(self) -> tuple[Span, int]:
        """Returns the region's span, which `rereg` may have changed, and the device's address."""
        span = self._region._current()
        if self._part_of is not None and self._part_of() is not span.memory:
            raise InvalidArgument("this sge is of the buffer that its region had before rereg")
        if self._offset + self._length > span.length:
            require_within(self._offset, self._length, span.length, "a region")
        return span, span.address + self._offset

    def _locate_for(self, request: Posted) -> tuple[Span, int]:
        """As `_locate`. The request keeps this memory, and `rereg` cannot swap it meanwhile."""
        request.kept.append(self)
        self._region._requests[id(request)] = request
        if self._region._swapping:
            raise Busy("cannot post on a region while rereg gives it another buffer")
        span, address = self._locate()
        request.kept.append(span)
        return span, address

    def _read(self) -> bytes:
        """Returns the bytes, for an inline request."""
        span, _ = self._locate()
        memory = self._memory or span.memory
        if memory is None or memory.view is None:
            raise BadMemory(
                "cannot send inline from a region that the CPU may not reach, "
                "such as one made from an address; leave out inline=True"
            )
        start = self._offset if self._memory is None else self._offset - memory.address
        return memory.view[start : start + self._length].tobytes()


def _piece(region: MR, offset: int, length: int, shortened: bool, memory: Pin | None = None) -> Sge:
    piece = object.__new__(Sge)
    piece._region, piece._offset, piece._length, piece._memory = region, offset, length, memory
    piece._shortened, piece._part_of = shortened, None
    return piece


def _foreign(memory: Pin) -> Pin | None:
    """Returns memory that a finalizer frees, as a tensor's is, or None for a Python buffer."""
    return memory if memory.view is None or isinstance(memory.view.obj, ffi.buffer) else None


class MR(Owned):
    """A registered buffer or tensor, which cannot be resized or freed until this is closed.

    `access` is by default `LOCAL_WRITE`, or none for a read-only buffer. With `iova`, requests and
    peers know the first byte by that address. Closing withdraws the keys at once, so requests that
    are still in flight may fail; they keep the buffer until they have completed.
    """

    _shown = ("length", "access")

    pd: PD
    """Its protection domain."""

    _span: Span | None = None
    _implicit = False
    _swapping = False

    def __init__(
        self, pd: PD, buffer: object, access: Access | None = None, *, iova: int | None = None
    ) -> None:
        memory = pin_memory(buffer)
        if access is None:
            access = Access.NONE if memory.read_only else Access.LOCAL_WRITE
        _require_writable(memory, access)
        span = Span(0, memory.length, access, memory, _foreign(memory))
        self._register_range(pd, memory.address, span, iova)

    @classmethod
    def from_address(
        cls,
        pd: PD,
        address: int,
        length: int,
        access: Access = Access.LOCAL_WRITE,
        *,
        iova: int | None = None,
        owner: object = None,
    ) -> MR:
        """Registers memory by its address, such as a GPU's, which is never read here.

        This is the one call that takes you at your word: the memory must stay allocated for as
        long as `owner` lives, or else until the region is closed.
        """
        address = unsigned("address", address, 64)
        region = cls.__new__(cls)
        region._register_range(pd, address, Span(0, length, access, owner=owner), iova)
        return region

    @classmethod
    def from_dmabuf(
        cls,
        pd: PD,
        fd: int,
        length: int,
        access: Access = Access.LOCAL_WRITE,
        *,
        offset: int = 0,
        iova: int | None = None,
    ) -> MR:
        """Registers part of a dma-buf. `iova` is by default `offset`, and `fd` stays yours."""
        start = offset if iova is None else iova
        span = Span(start, length, access)
        return cls._made(pd, span, lib.fv_reg_dmabuf_mr, offset, length, start, fd, access)

    @classmethod
    def from_dm(
        cls,
        pd: PD,
        dm: DM,
        access: Access = Access.LOCAL_WRITE,
        *,
        offset: int = 0,
        length: int | None = None,
    ) -> MR:
        """Registers memory on the device. Such a region is always zero-based."""
        size = require(dm, DM, "dm").length - offset if length is None else length
        require_within(offset, size, dm.length, "device memory")
        span = Span(0, size, access | Access.ZERO_BASED)
        return cls._made(pd, span, lib.fv_reg_dm_mr, dm._pointer, offset, size, span.access, on=dm)

    @classmethod
    def implicit(cls, pd: PD) -> MR:
        """Registers the whole process on demand, for local use. `sge` names buffers in it."""
        span = Span(0, _EVERYTHING, Access.LOCAL_WRITE | Access.ON_DEMAND)
        region = cls._made(pd, span, lib.fv_reg_mr, ffi.NULL, span.length, span.access)
        region._implicit = True
        return region

    @classmethod
    def null(cls, pd: PD) -> MR:
        """Returns a region of any length, which reads as zeros and discards what is written."""
        return cls._made(pd, Span(0, _EVERYTHING, Access.LOCAL_WRITE), lib.fv_alloc_null_mr)

    @classmethod
    def imported(cls, pd: PD, handle: int, address: int, access: Access) -> MR:
        """Returns a view of a region of an imported domain, given its `address` and `access`."""
        region = cls.__new__(cls)
        region._register(pd, Span(address, 0, access), lib.fv_import_mr, handle, view=True)
        region._span = region._current()._replace(length=region._call(lib.fv_mr_length))
        return region

    @classmethod
    def _made(
        cls, pd: PD, span: Span, call: Callable[..., int], *args: object, on: DM | None = None
    ) -> MR:
        region = cls.__new__(cls)
        region._register(pd, span, call, *args, on=on)
        return region

    def _register_range(self, pd: PD, address: int, span: Span, iova: int | None) -> None:
        span = span._replace(address=_first_address(address, iova, span.access))
        start = ffi.cast("void *", address)
        if iova is None:
            self._register(pd, span, lib.fv_reg_mr, start, span.length, span.access)
        else:
            self._register(pd, span, lib.fv_reg_mr_iova, start, span.length, iova, span.access)

    def _register(
        self,
        pd: PD,
        span: Span,
        call: Callable[..., int],
        *args: object,
        on: DM | None = None,
        view: bool = False,
    ) -> None:
        self.pd = require(pd, PD, "pd")
        self._changing = threading.Lock()
        self._requests: WeakValues[Posted] = WeakValues()

        def create(out: Any) -> int:
            self._keep(span)
            return call(pd._pointer, *args, out)

        destroy = lib.fv_unimport_mr if view else lib.fv_dereg_mr
        self._create_on(pd.context, "fv_mr", create, destroy, pd, on)
        self._use(self._adopt, span)

    def _keep(self, span: Span) -> None:
        """A buffer may refer to its own region, and be collected with it. An owner may not, since
        its finalizer could free the memory first."""
        self._claim.kept = [*(self._claim.kept or ()), span]
        if span.owner is not None:
            self._claim.root()

    def _adopt(self, mr: Any, span: Span) -> None:
        self._span = span._replace(
            access=int(span.access), lkey=lib.fv_mr_lkey(mr), rkey=lib.fv_mr_rkey(mr)
        )
        del self._claim.kept[:-1]

    def _let_go(self) -> None:
        self._span = None

    def _current(self) -> Span:
        span = self._span
        if span is None or self._closed:
            raise self._closed_error()
        return span

    def _sliced(self) -> Span:
        if self._implicit:
            raise InvalidArgument("an implicit region covers all memory; use its sge(buffer)")
        return self._current()

    @property
    def address(self) -> int:
        """The address by which requests and peers know the first byte."""
        return self._current().address

    @property
    def length(self) -> int:
        """Its size in bytes."""
        return self._current().length

    @property
    def access(self) -> Access:
        """What may be done to it."""
        return Access(self._current().access)

    @property
    def lkey(self) -> int:
        """Its local key."""
        return self._current().lkey

    @property
    def rkey(self) -> int:
        """Its remote key, which is a password to all of it."""
        return self._current().rkey

    @property
    def handle(self) -> int:
        """The kernel's number for it, which `imported` takes."""
        return self._call(lib.fv_mr_handle)

    @property
    def remote(self) -> RemoteRegion:
        """The region as a peer names it."""
        return self[:].remote

    def __getitem__(self, part: slice) -> Sge:
        return _piece(self, *bounds(part, self._sliced().length, False))

    def sge(self, view: object) -> Sge:
        """Returns the range that a part of the registered buffer takes up, such as `array[3]`."""
        inner, outer = pin_memory(view), self._current().memory
        if self._implicit:
            return _piece(self, inner.address, inner.length, False, inner)
        if outer is None:
            raise InvalidArgument("this region was not made from a buffer; slice it instead")
        piece = Sge(self, inner.address - outer.address, inner.length)
        piece._part_of = weakref.ref(outer)
        return piece

    def rereg(
        self, *, buffer: object = None, pd: PD | None = None, access: Access | None = None
    ) -> None:
        """Changes what is given. The keys may change. After a failure, close the region.

        Another `buffer` is refused with `Busy` while a request or a window uses the present one.
        """
        self._sliced()
        with self._changing:
            try:
                self._swapping = buffer is not None
                if self._swapping:
                    self._require_unused()
                self._use(self._change, None if buffer is None else pin_memory(buffer), pd, access)
            finally:
                self._swapping = False

    def _require_unused(self) -> None:
        if self._dependants() or any(request.kept for request in self._requests.values()):
            raise Busy(
                "cannot give the region another buffer while a request or a window uses it; "
                "poll the request's completion, or invalidate the window, first"
            )

    def _change(self, mr: Any, memory: Pin | None, pd: PD | None, access: int | None) -> None:
        span = self._current()
        if access is not None:
            span = span._replace(access=access)
        if memory is not None:
            address = _first_address(memory.address, None, span.access)
            span = Span(address, memory.length, span.access, memory, _foreign(memory))
        _require_writable(span.memory, span.access)
        old_domains = [token for token, parent in self._parents.items() if isinstance(parent, PD)]
        domain = pointer_of(pd, PD, "pd")
        if pd is not None:
            pd._require_context(self.context)
        new_domain = None if pd is None else self._depend_on(pd)
        flags = mask_of("FV_REREG_MR_CHANGE_", TRANSLATION=memory, PD=pd, ACCESS=access)
        start, length = (0, 0) if memory is None else (memory.address, memory.length)
        # A failure does not say which of the two buffers the device is left with.
        self._keep(span)
        try:
            arguments = flags, domain, ffi.cast("void *", start), length, access or 0
            self._call(lib.fv_rereg_mr, *arguments)
        except Unsupported:
            self._claim.kept.pop()
            self._leave(new_domain)
            raise
        self._adopt(mr, span)
        if pd is not None:
            self.pd = pd
            for token in old_domains:
                self._leave(token)

    def advise(self, advice: Advice, *ranges: Sge, wait: bool = False) -> None:
        """Fetches pages of an on-demand region: those of `ranges`, or else all."""
        entries = []
        for piece in ranges or (self[:],):
            span, address = require(piece, Sge, "a range")._locate()
            entries.append(new("fv_sge", addr=address, length=len(piece), lkey=span.lkey))
        sg_list = ffi.new("fv_sge[]", [entry[0] for entry in entries])
        flags = lib.FV_ADVISE_MR_FLAG_FLUSH if wait else 0
        self.pd._call(lib.fv_advise_mr, advice, flags, sg_list, len(entries))
