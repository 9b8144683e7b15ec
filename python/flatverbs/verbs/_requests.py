"""Work requests: plain descriptions, which can be posted any number of times."""

from __future__ import annotations

import functools
import socket
import sys
from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass, field
from typing import TYPE_CHECKING, Any, ClassVar, TypeAlias

from .._arguments import unsigned, word
from .._endpoint import RemoteRegion
from .._errors import AccessDenied, InvalidArgument, MessageTooLong, OutOfBounds, Unsupported, check
from .._memory import bytes_of, short_destination
from .._native import ffi, lib
from ._address import AH, Destination
from ._enums import Access, Placement, QPType, SendOps, WROpcode
from ._ledger import Posted
from ._memory import MR, Sge
from ._resource import Hold, require
from ._windows import MW, Binding

if TYPE_CHECKING:
    from ._qp import QP

Memory: TypeAlias = MR | Sge | Sequence[MR | Sge]
"""A region, a slice of one, or a list of those."""

Data: TypeAlias = Memory | bytes | bytearray | memoryview
"""Registered memory, or else bytes, which go inline."""

_SGE_LIST = ffi.typeof("fv_sge[]")
_UNREGISTERED = (bytes, bytearray, memoryview)


def _pieces(memory: Memory) -> Sequence[Sge]:
    if isinstance(memory, Sge):
        return (memory,)
    if isinstance(memory, MR):
        return (memory[:],)
    if not isinstance(memory, (list, tuple)):
        raise TypeError(
            f"expected an MR, a slice of one, or a list of those, not {type(memory).__name__}; "
            f"register the buffer with MR(pd, buffer)"
        )
    return [piece for part in memory for piece in _pieces(part)]


def _gather(memory: Memory, wr: Any, posted: Posted, *, written: bool = False) -> int:
    """Gives `wr` its scatter/gather list, and returns the number of bytes in it."""
    entries, total = [], 0
    for piece in _pieces(memory):
        span, address = piece._locate_for(posted)
        if written and not span.access & lib.FV_ACCESS_LOCAL_WRITE:
            raise AccessDenied(f"{piece!r} is read-only: a destination needs Access.LOCAL_WRITE")
        if written and piece._memory is not None and piece._memory.read_only:
            raise AccessDenied("a read-only buffer cannot be a destination")
        # To some devices, an entry of 0 bytes means 2 GiB.
        if piece._length:
            entries.append((address, piece._length, span.lkey))
            total += piece._length
    wr.sg_list = sg_list = ffi.new(_SGE_LIST, entries)
    wr.num_sge = len(entries)
    posted.scratch.append(sg_list)
    return total


def _copy(data: Data, wr: Any, posted: Posted, qp: QP) -> int:
    """Gives `wr` a copy of the bytes as its inline data, so that only memory of ours is read."""
    pieces = () if isinstance(data, _UNREGISTERED) else _pieces(data)
    view = memoryview(data if isinstance(data, _UNREGISTERED) else b"")
    size = view.nbytes + sum(piece._length for piece in pieces)
    if size > qp.cap.max_inline_data:
        raise MessageTooLong(
            f"cannot send {size} bytes inline: this QP's max_inline_data is "
            f"{qp.cap.max_inline_data}; ask for more, or send from a registered MR"
        )
    copy = view.tobytes() + b"".join(piece._read() for piece in pieces)
    if copy:
        pointer = ffi.from_buffer(copy)
        sg_list = ffi.new(_SGE_LIST, [(int(ffi.cast("uintptr_t", pointer)), len(copy), 0)])
        wr.sg_list, wr.num_sge = sg_list, 1
        wr.send_flags |= lib.FV_SEND_INLINE
        posted.scratch += pointer, sg_list
    return len(copy)


def _aim(arm: Any, remote: RemoteRegion, length: int) -> None:
    if length > require(remote, RemoteRegion, "remote").length:
        raise OutOfBounds(f"{length} bytes do not fit in a remote range of {remote.length}")
    arm.remote_addr, arm.rkey = remote.address, remote.rkey


def _set_immediate(wr: Any, imm: int) -> None:
    wr.imm_data_invalidated_rkey_union.imm_data = socket.htonl(unsigned("imm", imm, 32))


@dataclass(slots=True)
class Recv:
    """A place for one incoming message. On UD its first `GRH_SIZE` bytes take the header."""

    data: Memory = ()
    _: KW_ONLY
    wr_id: object = 0

    def _fill(self, wr: Any, posted: Posted, queue: object) -> None:
        _gather(self.data, wr, posted, written=True)


@dataclass(slots=True, kw_only=True)
class SendRequest:
    """What all requests of a send queue have in common."""

    wr_id: object = 0
    """Any object. It comes back in the completion, and need not be unique."""
    signaled: bool = True
    """If false, success makes no completion, and the memory is held until a later one."""
    fence: bool = False
    """Whether to wait for earlier reads and atomics."""
    remote_srqn: int = 0
    """On XRC, the number of the peer's shared receive queue."""

    _datagram: ClassVar[bool] = False

    def _fill(self, wr: Any, posted: Posted, qp: QP) -> None:
        # On UD the provider reads the remote address as a pointer to an address handle.
        if qp.qp_type is QPType.UD and not self._datagram:
            raise InvalidArgument(f"a UD queue pair can only send: it has no {type(self).__name__}")
        flags = lib.FV_SEND_SIGNALED if self.signaled else 0
        wr.send_flags = flags | lib.FV_SEND_FENCE if self.fence else flags
        if self.remote_srqn:
            wr.qp_type.xrc.remote_srqn = self.remote_srqn
        wr.opcode = self._describe(wr, posted, qp)

    def _describe(self, wr: Any, posted: Posted, qp: QP) -> Any:
        """Fills in what is its own, and returns the opcode."""
        raise TypeError("post one of the kinds of SendRequest, such as Send or Write")

    def _begin(self, qp: Any, wr: Any) -> Any:
        """Makes the fv_wr call that stands for what `_describe` wrote, and returns its result."""


@dataclass(slots=True, kw_only=True)
class _Outgoing(SendRequest):
    inline: bool = False
    """Whether to copy the data while posting, which frees its memory at once."""
    solicited: bool = False
    """Whether to wake a receiver that waits for solicited completions only."""
    ip_csum: bool = False
    """Whether the device computes the IP and TCP or UDP checksums."""

    def _load(self, data: Data, wr: Any, posted: Posted, qp: QP) -> int:
        if self.solicited:
            wr.send_flags |= lib.FV_SEND_SOLICITED
        if self.ip_csum:
            wr.send_flags |= lib.FV_SEND_IP_CSUM
        if self.inline or isinstance(data, _UNREGISTERED):
            return _copy(data, wr, posted, qp)
        return _gather(data, wr, posted)


def _address(to: Destination | None, wr: Any, posted: Posted, qp: QP) -> None:
    if (to is None) == (qp.qp_type is QPType.UD):
        raise InvalidArgument(
            f"a send has to=Destination(...) on UD and nowhere else, and this QP is {qp.qp_type}"
        )
    if to is not None:
        ah = require(require(to, Destination, "to").ah, AH, "to.ah")
        posted.kept.append(Hold(ah, qp.context))
        wr.wr.ud = {"ah": ah._pointer, "remote_qpn": to.qp_num, "remote_qkey": to.qkey}


@dataclass(slots=True)
class Send(_Outgoing):
    """A message for the peer's next receive, with `imm` or a key of its to `invalidate`."""

    data: Data = ()
    _: KW_ONLY
    imm: int | None = None
    invalidate: int | None = field(default=None, repr=False)
    to: Destination | None = None

    _datagram: ClassVar[bool] = True

    def _describe(self, wr: Any, posted: Posted, qp: QP) -> Any:
        self._load(self.data, wr, posted, qp)
        _address(self.to, wr, posted, qp)
        if self.invalidate is not None:
            if self.imm is not None:
                raise InvalidArgument("a send carries imm or invalidate, not both")
            wr.imm_data_invalidated_rkey_union.invalidated_rkey = self.invalidate
            return lib.FV_WR_SEND_WITH_INV
        if self.imm is None:
            return lib.FV_WR_SEND
        _set_immediate(wr, self.imm)
        return lib.FV_WR_SEND_WITH_IMM

    def _begin(self, qp: Any, wr: Any) -> Any:
        if self.invalidate is not None:
            return lib.fv_wr_send_inv(qp, self.invalidate)
        if self.imm is None:
            return lib.fv_wr_send(qp)
        return lib.fv_wr_send_imm(qp, wr.imm_data_invalidated_rkey_union.imm_data)


@dataclass(slots=True)
class Tso(_Outgoing):
    """A TCP payload that the device cuts into packets of `mss` bytes, each behind `header`."""

    data: Memory
    header: bytes
    mss: int
    _: KW_ONLY
    to: Destination | None = None

    _datagram: ClassVar[bool] = True

    def _describe(self, wr: Any, posted: Posted, qp: QP) -> Any:
        if not qp.max_tso_header:
            raise Unsupported("TSO is not supported by a QP that was made without max_tso_header")
        view = bytes_of(self.header)
        if len(view) > qp.max_tso_header:
            raise MessageTooLong(
                f"a header of {len(view)} bytes exceeds max_tso_header, {qp.max_tso_header}"
            )
        header = ffi.from_buffer(view.tobytes())
        self._load(self.data, wr, posted, qp)
        _address(self.to, wr, posted, qp)
        posted.kept.append(header)
        wr.bind_mw_tso_union.tso = (header, len(header), self.mss)
        return lib.FV_WR_TSO

    def _begin(self, qp: Any, wr: Any) -> Any:
        tso = wr.bind_mw_tso_union.tso
        return lib.fv_wr_send_tso(qp, tso.hdr, tso.hdr_sz, tso.mss)


@dataclass(slots=True)
class Write(_Outgoing):
    """An RDMA write to the start of `remote`. With `imm`, it takes one of the peer's receives."""

    data: Data
    remote: RemoteRegion
    _: KW_ONLY
    imm: int | None = None

    def _describe(self, wr: Any, posted: Posted, qp: QP) -> Any:
        _aim(wr.wr.rdma, self.remote, self._load(self.data, wr, posted, qp))
        if self.imm is None:
            return lib.FV_WR_RDMA_WRITE
        _set_immediate(wr, self.imm)
        return lib.FV_WR_RDMA_WRITE_WITH_IMM

    def _begin(self, qp: Any, wr: Any) -> Any:
        target = qp, self.remote.rkey, self.remote.address
        if self.imm is None:
            return lib.fv_wr_rdma_write(*target)
        return lib.fv_wr_rdma_write_imm(*target, wr.imm_data_invalidated_rkey_union.imm_data)


@dataclass(slots=True)
class Read(SendRequest):
    """An RDMA read that fills `data` from the start of `remote`."""

    data: Memory
    remote: RemoteRegion

    def _describe(self, wr: Any, posted: Posted, qp: QP) -> Any:
        length = _gather(self.data, wr, posted, written=True)
        _aim(wr.wr.rdma, self.remote, length)
        if length < self.remote.length and any(piece._shortened for piece in _pieces(self.data)):
            raise short_destination(length, self.remote.length)
        return lib.FV_WR_RDMA_READ

    def _begin(self, qp: Any, wr: Any) -> Any:
        return lib.fv_wr_rdma_read(qp, self.remote.rkey, self.remote.address)


@dataclass(slots=True)
class _Atomic(SendRequest):
    result: MR | Sge
    remote: RemoteRegion

    def _operate(self, wr: Any, posted: Posted, compare_add: int, swap: int) -> None:
        if (size := _gather(self.result, wr, posted, written=True)) != 8:
            raise InvalidArgument(f"the result of an atomic takes 8 bytes, not {size}")
        _aim(wr.wr.atomic, self.remote, 8)
        wr.wr.atomic.compare_add, wr.wr.atomic.swap = compare_add, swap


@dataclass(slots=True)
class FetchAdd(_Atomic):
    """Adds to the 64-bit word at `remote`, and puts what it held in `result`."""

    add: int
    """May be negative."""

    def _describe(self, wr: Any, posted: Posted, qp: QP) -> Any:
        self._operate(wr, posted, word("add", self.add), 0)
        return lib.FV_WR_ATOMIC_FETCH_AND_ADD

    def _begin(self, qp: Any, wr: Any) -> Any:
        atomic = wr.wr.atomic
        return lib.fv_wr_atomic_fetch_add(qp, atomic.rkey, atomic.remote_addr, atomic.compare_add)


@dataclass(slots=True)
class CompareSwap(_Atomic):
    """Sets the word at `remote` to `swap` if it holds `compare`. `result` gets what it held."""

    compare: int
    swap: int

    def _describe(self, wr: Any, posted: Posted, qp: QP) -> Any:
        self._operate(wr, posted, word("compare", self.compare), word("swap", self.swap))
        return lib.FV_WR_ATOMIC_CMP_AND_SWP

    def _begin(self, qp: Any, wr: Any) -> Any:
        arm = wr.wr.atomic
        return lib.fv_wr_atomic_cmp_swp(qp, arm.rkey, arm.remote_addr, arm.compare_add, arm.swap)


@dataclass(slots=True)
class AtomicWrite(SendRequest):
    """Writes a 64-bit word at `remote` in one piece. Only `QP.post_batch` takes it."""

    remote: RemoteRegion
    value: int

    def _describe(self, wr: Any, posted: Posted, qp: QP) -> Any:
        _aim(wr.wr.atomic, self.remote, 8)
        wr.wr.atomic.swap = word("value", self.value)
        return lib.FV_WR_ATOMIC_WRITE

    def _begin(self, qp: Any, wr: Any) -> Any:
        value = wr.wr.atomic.swap.to_bytes(8, sys.byteorder)
        return lib.fv_wr_atomic_write(qp, self.remote.rkey, self.remote.address, value)


@dataclass(slots=True)
class Flush(SendRequest):
    """Pushes earlier writes to `remote`, or to its whole region. Only `QP.post_batch` takes it."""

    remote: RemoteRegion
    placement: Placement = Placement.GLOBAL
    _: KW_ONLY
    whole_region: bool = False

    def _describe(self, wr: Any, posted: Posted, qp: QP) -> Any:
        _aim(wr.wr.rdma, self.remote, 0)
        return lib.FV_WR_FLUSH

    def _begin(self, qp: Any, wr: Any) -> Any:
        remote, level = self.remote, lib.FV_FLUSH_MR if self.whole_region else lib.FV_FLUSH_RANGE
        return lib.fv_wr_flush(
            qp, remote.rkey, remote.address, remote.length, self.placement, level
        )


@dataclass(slots=True)
class Bind(SendRequest):
    """Opens `memory`, registered with `MW_BIND`, through a window. `window.remote` then names it.

    Binding a type 1 window to an empty slice unbinds it.
    """

    window: MW
    memory: MR | Sge
    access: Access

    def _describe(self, wr: Any, posted: Posted, qp: QP) -> Any:
        window, (piece,) = require(self.window, MW, "window"), _pieces(self.memory)
        posted.scratch += Hold(window, qp.context), Hold(piece.region, qp.context)
        _, address = piece._locate_for(posted)
        start = 0 if self.access & Access.ZERO_BASED else address
        key = window._latest_key
        binding = Binding(start, len(piece), lib.fv_inc_rkey(key), self.access, key)
        replaced = [*window._bindings] if len(piece) else [*window._bindings, binding]
        posted.kept.append(window)
        posted.on_refusal = functools.partial(window._take_back, binding)
        posted.on_success = functools.partial(window._unbind, replaced)
        window._bind(binding, *([piece.region, qp] if window.type == 2 else [piece.region]))
        info = (piece.region._pointer, address, len(piece), self.access)
        wr.bind_mw_tso_union.bind_mw = (window._pointer, binding.rkey, info)
        return lib.FV_WR_BIND_MW

    def _begin(self, qp: Any, wr: Any) -> Any:
        bind = wr.bind_mw_tso_union.bind_mw
        self.window._announce(bind.rkey)
        return lib.fv_wr_bind_mw(qp, bind.mw, bind.rkey, ffi.addressof(bind, "bind_info"))


@dataclass(slots=True)
class Invalidate(SendRequest):
    """Withdraws the key of a type 2 window, given as the window or as the key itself."""

    key: MW | int = field(repr=False)

    def _describe(self, wr: Any, posted: Posted, qp: QP) -> Any:
        rkey = self.key.rkey if isinstance(self.key, MW) else self.key
        wr.imm_data_invalidated_rkey_union.invalidated_rkey = rkey
        if (window := qp.context._windows.get(rkey >> 8)) is not None:
            posted.kept.append(window)
            posted.on_success = functools.partial(window._unbind, window._bindings_of(rkey))
        return lib.FV_WR_LOCAL_INV

    def _begin(self, qp: Any, wr: Any) -> Any:
        return lib.fv_wr_local_inv(qp, wr.imm_data_invalidated_rkey_union.invalidated_rkey)


def post_singly(qp: Any, wrs: Any, bad: Any, *, requests: Sequence[SendRequest]) -> int:
    """Stands for fv_post_send on a list with bindings, each of which must first be announced."""
    for index, request in enumerate(requests):
        wrs[index].next = ffi.NULL
        if isinstance(request, Bind):
            request.window._announce(wrs[index].bind_mw_tso_union.bind_mw.rkey)
        if (result := lib.fv_post_send(qp, wrs + index, bad)) < 0:
            return int(result)
    return 0


_WITHOUT_DATA = (Bind, Invalidate, AtomicWrite, Flush)
_DECLARED_AS = {WROpcode[name]: op for name, op in SendOps.__members__.items()}


def build(qp: Any, qp_type: QPType, send_ops: int, request: SendRequest, wr: Any) -> None:
    """Repeats a filled-in request as fv_wr calls."""
    if not send_ops & int(needed := _DECLARED_AS[wr.opcode]):
        raise Unsupported(f"{needed.name} is not supported by this QP: add it to its send_ops")
    lib.fv_qp_ex_set_wr_id(qp, wr.wr_id)
    lib.fv_qp_ex_set_wr_flags(qp, wr.send_flags)
    check(request._begin(qp, wr))
    if qp_type is QPType.UD:
        check(lib.fv_wr_set_ud_addr(qp, wr.wr.ud.ah, wr.wr.ud.remote_qpn, wr.wr.ud.remote_qkey))
    elif qp_type is QPType.XRC_SEND:
        check(lib.fv_wr_set_xrc_srqn(qp, request.remote_srqn))
    if wr.send_flags & lib.FV_SEND_INLINE:
        check(lib.fv_wr_set_inline_data(qp, ffi.cast("void *", wr.sg_list.addr), wr.sg_list.length))
    elif wr.num_sge == 1:
        check(lib.fv_wr_set_sge(qp, wr.sg_list.lkey, wr.sg_list.addr, wr.sg_list.length))
    elif not isinstance(request, _WITHOUT_DATA):
        check(lib.fv_wr_set_sge_list(qp, wr.num_sge, wr.sg_list))
