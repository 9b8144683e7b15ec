"""Completion queues, their entries, and their events."""

from __future__ import annotations

import errno
import socket
import threading
from collections import deque
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from .._errors import Busy, InvalidArgument, check, failure
from .._fast import uninterrupted
from .._native import ffi, lib
from .._waiting import Arrivals, polling
from ._context import Context
from ._domains import ParentDomain
from ._enums import CQFlags, WCFields, WCFlags, WCOpcode, WCStatus
from ._ledger import find, finish
from ._resource import Owned, address_of, nonblocking, pointer_of, require, undisturbed
from ._structs import mask_of, new

_SOFT_ROCE_VENDOR = 0xFFFFFF
_BATCH = 64
_OPCODES = {int(opcode): opcode for opcode in WCOpcode}
_FLAGS = tuple(WCFlags(bits) for bits in range(128))


@dataclass(slots=True)
class WC:
    """A completion. After a failure, only the first four fields mean anything."""

    wr_id: Any
    """The very object that the request had as its `wr_id`."""
    status: WCStatus
    qp_num: int = 0
    vendor_err: int = 0
    opcode: WCOpcode | None = None
    byte_len: int = 0
    flags: WCFlags = _FLAGS[0]
    src_qp: int = 0
    pkey_index: int = 0
    slid: int = 0
    sl: int = 0
    dlid_path_bits: int = 0
    imm: int | None = None
    """The immediate as a plain integer, or None if there was none."""
    invalidated_rkey: int | None = None
    timestamp: int | None = None
    """In ticks of `hca_core_clock`. This and the rest need an `ExtendedCQ` that carries them."""
    wallclock_ns: int | None = None
    cvlan: int | None = None
    flow_tag: int | None = None
    tag: int | None = None
    tag_priv: int | None = None

    @property
    def ok(self) -> bool:
        """Whether the request succeeded."""
        return self.status is WCStatus.SUCCESS

    def check(self) -> WC:
        """Returns this completion, or raises `RequestFailed` if it is a failure."""
        if self.ok:
            return self
        what = f"request {self.wr_id!r} of QP {self.qp_num:#x} failed with {self.status}"
        raise failure(-errno.EIO, f"{what}: {self.status.description}", self.status)

    def __repr__(self) -> str:
        shown = {name: getattr(self, name) for name in self.__dataclass_fields__}
        told = {"wr_id", "status", "opcode", "imm", "timestamp"}
        text = {n: repr(v) for n, v in shown.items() if v or (n in told and v is not None)}
        text |= {name: hex(shown[name]) for name in ("qp_num", "src_qp") if name in text}
        text.pop("invalidated_rkey", None)
        return f"WC({', '.join(map('='.join, text.items()))})"


class CompChannel(Owned):
    """A descriptor to sleep on until a completion queue has news."""

    def __init__(self, context: Context) -> None:
        self._create_on(
            require(context, Context, "context"),
            "fv_comp_channel",
            lambda out: lib.fv_create_comp_channel(context._pointer, out),
            lib.fv_destroy_comp_channel,
        )
        self._events: Arrivals[CQ] = Arrivals()
        nonblocking(self.fileno())

    def fileno(self) -> int:
        """Returns a descriptor that is readable while an event waits."""
        return self._call(lib.fv_comp_channel_fd)

    def get_event(self, timeout: float | None = None) -> CQ:
        """Returns the next queue that `req_notify` has woken, or raises `Timeout`.

        The event has been acknowledged already. Arm the queue again, and then poll it.
        """
        fetch = polling(lambda: undisturbed(lambda: self._use(self._fetch)), self.fileno())
        return self._events.take(fetch, timeout, "no completion event came")

    def _fetch(self, channel: Any) -> int:
        out = ffi.new("fv_cq **")
        try:
            return int(lib.fv_get_cq_event(channel, out, ffi.NULL))
        finally:
            if out[0]:
                try:
                    self._keep(out[0])
                finally:
                    lib.fv_ack_cq_events(out[0], 1)

    @uninterrupted
    def _keep(self, pointer: Any) -> None:
        cq = self.context._sources.get(address_of(pointer))
        if isinstance(cq, CQ) and not cq.closed:
            self._events += [cq]


class CQ(Owned):
    """A completion queue with room for at least `cqe` entries.

    Polling is what releases the buffers of finished requests. Completions of a queue that has been
    closed or reset since are dropped. Those of an SRQ outlast the queue pair that they came by.
    """

    _shown = ("cqe",)

    channel: CompChannel | None
    """Where its completion events arrive."""

    def __init__(
        self, context: Context, cqe: int, channel: CompChannel | None = None, comp_vector: int = 0
    ) -> None:
        wakes = pointer_of(channel, CompChannel, "channel")

        def create(out: Any) -> int:
            return check(lib.fv_create_cq(context._pointer, cqe, ffi.NULL, wakes, comp_vector, out))

        self._start(context, create, channel)

    def _start(
        self, context: Context, create: Any, channel: CompChannel | None, pd: Owned | None = None
    ) -> None:
        self.channel = channel
        self._lock = threading.RLock()
        self._polling = False
        self._entries = ffi.new("fv_wc[]", _BATCH)
        self._completions: Arrivals[WC] = Arrivals()
        require(context, Context, "context")
        self._create_on(context, "fv_cq", create, lib.fv_destroy_cq, channel, pd)
        context._remember(self)

    @property
    def cqe(self) -> int:
        """The number of entries that was granted."""
        return self._call(lib.fv_cq_cqe)

    def poll(self, limit: int = _BATCH) -> list[WC]:
        """Returns the completions that are there, up to `limit`, without waiting."""
        if limit < 0:
            raise InvalidArgument(f"cannot poll for {limit} completions")
        found: list[WC] = []
        try:
            check(self._use(self._poll, limit, found))
            return found
        except BaseException:
            self._completions.extendleft(found[::-1])
            raise

    def wait(self, timeout: float | None = None) -> WC:
        """Returns the next completion, be it a failure, or raises `Timeout`.

        It polls, with naps that grow to a millisecond. To sleep until woken, use a `CompChannel`.
        """
        fetch = polling(lambda: self._use(self._poll, 1) or self._pending())
        return self._completions.take(fetch, timeout, "no completion came")

    def _pending(self) -> int:
        return 0 if self._completions else -errno.EAGAIN

    def _let_go(self) -> None:
        self._completions.clear()

    def req_notify(self, *, solicited_only: bool = False) -> None:
        """Asks for one event on the channel, at the next completion. Poll afterwards."""
        self._call(lib.fv_req_notify_cq, solicited_only)

    def resize(self, cqe: int) -> None:
        """Makes room for at least `cqe` entries."""

        def resize(cq: Any) -> int:
            with self._lock:
                return check(lib.fv_resize_cq(cq, cqe))

        self._use(resize)

    def moderate(self, count: int, period_us: int) -> None:
        """Holds events back until there are `count` completions, or the period has passed."""
        moderate = {"cq_count": count, "cq_period": period_us}
        attr = new("fv_modify_cq_attr", attr_mask=lib.FV_CQ_ATTR_MODERATE, moderate=moderate)
        self._call(lib.fv_modify_cq, attr)

    def _save_completions(self) -> None:
        """Takes all entries off the device's queue, and keeps them for `poll`."""
        self._poll(self._pointer, len(self._completions) + lib.fv_cq_cqe(self._pointer))

    def _poll(self, cq: Any, limit: int, found: list[WC] | None = None) -> int:
        # Destroying a queue pair may poll, so a finalizer must not do that in the middle.
        return undisturbed(lambda: self._collect(cq, limit, found))

    def _collect(self, cq: Any, limit: int, found: list[WC] | None) -> int:
        """Fetches until `limit` completions wait or no more come, and moves those to `found`."""
        waiting, result = self._completions, 1
        with self._lock:
            if self._polling:
                raise Busy("a signal handler or finalizer polled a CQ in the middle of a poll")
            try:
                self._polling = True
                while result > 0 and (wanted := limit - len(waiting)) > 0:
                    result = self._fetch(cq, wanted)
            finally:
                self._polling = False
            if not waiting:
                return min(result, 0)
            if found is not None:
                # One C call takes and stores them. Another thread's `wait` may have had some.
                with suppress(IndexError):
                    found.extend(map(deque.popleft, [waiting] * min(limit, len(waiting))))
        return 0

    def _fetch(self, cq: Any, limit: int) -> int:
        """Adds to the waiting completions. Returns 1 if there may be more, 0, or a failure."""
        asked = min(limit, _BATCH)
        counts: list[int] = []
        try:
            # No signal handler runs between a call made by map() and the storing of its result.
            counts.extend(map(lib.fv_poll_cq, [cq], [asked], [self._entries]))
        finally:
            if counts and counts[0] > 0:
                self._deliver(lambda: map(_decode, self._entries[0 : counts[0]]), [])
        return min(counts[0], 0) or counts[0] == asked

    @uninterrupted
    def _deliver(self, read: Callable[[], Iterable[WC]], matched: list[tuple[int, WC]]) -> None:
        """Swaps each token for the user's wr_id, and lets go of what its request kept."""
        if not matched:
            matched += [pair for wc in read() if (pair := self._match(wc))]
        for token, wc in matched:
            # A matched tag can complete twice: when it matches, and when its data has landed.
            if wc.opcode is not WCOpcode.TM_RECV or WCFlags.TM_DATA_VALID in wc.flags:
                finish(token, not wc.status)
        self._completions += [wc for _, wc in matched]

    def _match(self, wc: WC) -> tuple[int, WC] | None:
        if wc.invalidated_rkey is not None:
            window = self.context._windows.get(wc.invalidated_rkey >> 8)
            if window is not None:
                window._unbind(window._bindings_of(wc.invalidated_rkey))
        token = wc.wr_id
        if (request := find(token)) is None:
            return None
        wc.wr_id = request.wr_id
        return token, wc


def _decode(raw: Any) -> WC:
    if raw.status:
        return WC(raw.wr_id, WCStatus(raw.status), raw.qp_num, raw.vendor_err)
    flags, opcode = raw.wc_flags, _OPCODES.get(raw.opcode)
    wc = WC(raw.wr_id, WCStatus.SUCCESS, raw.qp_num, 0, opcode, raw.byte_len, _FLAGS[flags & 127])
    if raw.opcode & lib.FV_WC_RECV:
        wc.src_qp, wc.pkey_index, wc.slid = raw.src_qp, raw.pkey_index, raw.slid
        wc.sl, wc.dlid_path_bits = raw.sl, raw.dlid_path_bits
        if flags & lib.FV_WC_WITH_IMM:
            wc.imm = socket.ntohl(raw.imm_data_invalidated_rkey_union.imm_data)
        elif flags & lib.FV_WC_WITH_INV:
            wc.invalidated_rkey = raw.imm_data_invalidated_rkey_union.invalidated_rkey
    return wc


_READERS = (
    (WCFields.BYTE_LEN, "byte_len", lib.fv_wc_read_byte_len),
    (WCFields.SRC_QP, "src_qp", lib.fv_wc_read_src_qp),
    (WCFields.SLID, "slid", lib.fv_wc_read_slid),
    (WCFields.SL, "sl", lib.fv_wc_read_sl),
    (WCFields.DLID_PATH_BITS, "dlid_path_bits", lib.fv_wc_read_dlid_path_bits),
    (WCFields.COMPLETION_TIMESTAMP, "timestamp", lib.fv_wc_read_completion_ts),
    (
        WCFields.COMPLETION_TIMESTAMP_WALLCLOCK,
        "wallclock_ns",
        lib.fv_wc_read_completion_wallclock_ns,
    ),
    (WCFields.CVLAN, "cvlan", lib.fv_wc_read_cvlan),
    (WCFields.FLOW_TAG, "flow_tag", lib.fv_wc_read_flow_tag),
)


def _is_soft_roce(context: Context) -> bool:
    """Before rdma-core 55, it drops a completion after an `ibv_next_poll` that found nothing."""
    return context.name != "soft0" and context.query_device().vendor_id == _SOFT_ROCE_VENDOR


class ExtendedCQ(CQ):
    """A completion queue whose entries carry the chosen `fields`, such as timestamps."""

    fields: WCFields
    """The fields that its completions carry."""

    def __init__(
        self,
        context: Context,
        cqe: int,
        channel: CompChannel | None = None,
        comp_vector: int = 0,
        *,
        fields: WCFields = WCFields.STANDARD,
        flags: CQFlags | None = None,
        parent_domain: ParentDomain | None = None,
    ) -> None:
        attr = new(
            "fv_cq_init_attr_ex",
            cqe=cqe,
            channel=pointer_of(channel, CompChannel, "channel"),
            comp_vector=comp_vector,
            wc_flags=fields,
            comp_mask=mask_of("FV_CQ_INIT_ATTR_MASK_", FLAGS=flags, PD=parent_domain),
            flags=flags or 0,
            parent_domain=pointer_of(parent_domain, ParentDomain, "parent_domain"),
        )
        extended = self._extended = ffi.new("fv_cq_ex **")

        def create(out: Any) -> int:
            try:
                return check(lib.fv_create_cq_ex(context._pointer, attr, extended))
            finally:
                if extended[0]:
                    out[0] = lib.fv_cq_ex_to_cq(extended[0])

        self.fields = fields
        self._batch = 1 if _is_soft_roce(context) else _BATCH
        self._readers = [(name, read) for field, name, read in _READERS if fields & field]
        self._start(context, create, channel, parent_domain)

    def _fetch(self, cq: Any, limit: int) -> int:
        cq, asked = self._extended[0], min(limit, self._batch)
        results: list[int] = []
        try:
            self._step(cq, map(lib.fv_start_poll, [cq], [ffi.NULL]), results)
            while not results[-1] and len(results) < asked:
                self._step(cq, map(lib.fv_next_poll, [cq]), results)
        finally:
            if results[:1] == [0]:
                lib.fv_end_poll(cq)
        return 0 if results[-1] == -errno.ENOENT else results[-1] or 1

    def _step(self, cq: Any, call: Iterable[int], results: list[int]) -> None:
        before = len(results)
        try:
            # As its result is stored at once, Ctrl-C cannot leave the provider's lock held.
            results.extend(call)
        finally:
            if results[before:] == [0]:
                self._deliver(lambda: [self._read_entry(cq)], [])

    def _read_entry(self, cq: Any) -> WC:
        wc = WC(lib.fv_cq_ex_wr_id(cq), WCStatus(lib.fv_cq_ex_status(cq)))
        wc.qp_num = lib.fv_wc_read_qp_num(cq)
        if not wc.ok:
            wc.vendor_err = lib.fv_wc_read_vendor_err(cq)
            return wc
        wc.opcode = WCOpcode(lib.fv_wc_read_opcode(cq))
        wc.flags = WCFlags(lib.fv_wc_read_wc_flags(cq))
        for name, read in self._readers:
            setattr(wc, name, read(cq))
        if self.fields & WCFields.TM_INFO and wc.opcode is WCOpcode.TM_RECV:
            info = new("fv_wc_tm_info")
            lib.fv_wc_read_tm_info(cq, info)
            wc.tag, wc.tag_priv = info.tag, info.priv
        if self.fields & WCFields.IMM:
            if wc.flags & WCFlags.WITH_IMM:
                wc.imm = socket.ntohl(lib.fv_wc_read_imm_data(cq))
            elif wc.flags & WCFlags.WITH_INV:
                wc.invalidated_rkey = lib.fv_wc_read_invalidated_rkey(cq)
        return wc
