"""Receive queues that stand apart from a queue pair: shared ones, and the work queues of RSS."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from .._errors import InvalidArgument
from .._native import ffi, lib
from ._attributes import SRQAttr
from ._completion import CQ
from ._domains import PD, XRCD
from ._enums import HashFields, WQFlags, WQState
from ._ledger import Ledger
from ._requests import Recv
from ._resource import Owned, pointer_of, require
from ._structs import load, mask_of, new


class Receiver(Owned):
    """What has a receive queue."""

    _receives: Ledger

    def _post_receives(self, submit: Callable[..., int], requests: tuple[Recv, ...]) -> None:
        for request in requests:
            require(request, Recv, "a request")
        self._use(self._receives.post, self, requests, submit)

    def _let_go(self) -> None:
        self._receives.clear()


class SRQ(Receiver):
    """A receive queue that queue pairs share. With `xrcd` and `cq`, it is one for XRC."""

    _shown = ("max_wr", "max_sge")

    pd: PD
    """Its protection domain."""

    cq: CQ | None
    """Where its receives complete, with XRC or tag matching."""

    max_wr: int
    """How many receives it can hold, as granted."""

    max_sge: int
    """The most scatter/gather entries of one receive, as granted."""

    def __init__(
        self,
        pd: PD,
        max_wr: int = 128,
        max_sge: int = 1,
        *,
        xrcd: XRCD | None = None,
        cq: CQ | None = None,
    ) -> None:
        if (xrcd is None) != (cq is None):
            raise InvalidArgument("an SRQ for XRC needs both xrcd and cq, and a plain one neither")
        self._start(pd, {"max_wr": max_wr, "max_sge": max_sge}, cq, xrcd, None)

    def _start(
        self,
        pd: PD,
        sizes: dict[str, int],
        cq: CQ | None,
        xrcd: XRCD | None,
        tags: tuple[int, int] | None,
    ) -> None:
        self.pd, self.cq = require(pd, PD, "pd"), cq
        if cq is None:
            call, first, init = lib.fv_create_srq, pd._pointer, new("fv_srq_init_attr", attr=sizes)
        else:
            call, first = lib.fv_create_srq_ex, pd.context._pointer
            init = new(
                "fv_srq_init_attr_ex",
                attr=sizes,
                comp_mask=mask_of("FV_SRQ_INIT_ATTR_", TYPE=True, PD=pd, XRCD=xrcd, CQ=cq, TM=tags),
                srq_type=lib.FV_SRQT_XRC if tags is None else lib.FV_SRQT_TM,
                pd=pd._pointer,
                xrcd=pointer_of(xrcd, XRCD, "xrcd"),
                cq=pointer_of(cq, CQ, "cq"),
                tm_cap=tags or (),
            )
        self._receives = Ledger("fv_recv_wr", ordered=False)
        self._create_on(
            pd.context,
            "fv_srq",
            lambda out: call(first, init, out),
            lib.fv_destroy_srq,
            pd,
            xrcd,
            cq,
        )
        self.max_wr = init.attr.max_wr
        self.max_sge = init.attr.max_sge
        pd.context._remember(self)

    @property
    def srq_num(self) -> int:
        """The number by which senders name a queue for XRC."""
        number = ffi.new("uint32_t *")
        self._call(lib.fv_get_srq_num, number)
        return int(number[0])

    def post_recv(self, *requests: Recv) -> None:
        """Posts receives. If it fails, the exception's `posted` says how many went."""
        self._post_receives(lib.fv_post_srq_recv, requests)

    def query(self) -> SRQAttr:
        """Returns its sizes and its limit."""
        attr = new("fv_srq_attr")
        self._call(lib.fv_query_srq, attr, ffi.sizeof(attr[0]))
        return load(SRQAttr, attr)

    def modify(self, *, max_wr: int | None = None, srq_limit: int | None = None) -> None:
        """Resizes it, or asks for one event when fewer than `srq_limit` receives are left."""
        attr = new("fv_srq_attr", max_wr=max_wr or 0, srq_limit=srq_limit or 0)
        mask = mask_of("FV_SRQ_", MAX_WR=max_wr, LIMIT=srq_limit)
        self._use(lambda _: self._receives.exclusively(self._call, lib.fv_modify_srq, attr, mask))
        if max_wr is not None:
            self.max_wr = attr.max_wr


class WQ(Receiver):
    """A work queue: one of the receive queues that RSS spreads packets over."""

    _shown = ("wq_num", "state")

    pd: PD
    """Its protection domain."""

    cq: CQ
    """Where its receives complete."""

    max_wr: int
    """How many receives it can hold, as granted."""

    max_sge: int
    """The most scatter/gather entries of one receive, as granted."""

    wq_num: int
    """The device's number for it."""

    def __init__(
        self, pd: PD, cq: CQ, max_wr: int = 128, max_sge: int = 1, *, flags: WQFlags | None = None
    ) -> None:
        self.pd, self.cq = require(pd, PD, "pd"), require(cq, CQ, "cq")
        init = new(
            "fv_wq_init_attr",
            wq_type=lib.FV_WQT_RQ,
            max_wr=max_wr,
            max_sge=max_sge,
            pd=pd._pointer,
            cq=cq._pointer,
            comp_mask=mask_of("FV_WQ_INIT_ATTR_", FLAGS=flags),
            create_flags=flags or 0,
        )
        self._receives = Ledger("fv_recv_wr", ordered=False)
        self._create_on(
            pd.context,
            "fv_wq",
            lambda out: lib.fv_create_wq(pd.context._pointer, init, out),
            lib.fv_destroy_wq,
            pd,
            cq,
        )
        self.max_wr = init.max_wr
        self.max_sge = init.max_sge
        self.wq_num = self._call(lib.fv_wq_num)
        pd.context._remember(self)

    @property
    def state(self) -> WQState:
        """The state that was set last."""
        return WQState(self._call(lib.fv_wq_state))

    def post_recv(self, *requests: Recv) -> None:
        """Posts receives. If it fails, the exception's `posted` says how many went."""
        self._post_receives(lib.fv_post_wq_recv, requests)

    def modify(
        self,
        state: WQState | None = None,
        *,
        enable: WQFlags | None = None,
        disable: WQFlags | None = None,
    ) -> None:
        """Changes its state or its options. `RESET` drops the receives that are posted."""
        changed = (enable or 0) | (disable or 0)
        attr = new(
            "fv_wq_attr",
            attr_mask=mask_of("FV_WQ_ATTR_", STATE=state, FLAGS=changed or None),
            wq_state=state or 0,
            flags=enable or 0,
            flags_mask=changed,
        )

        def modify() -> None:
            self._call(lib.fv_modify_wq, attr)
            if state == WQState.RESET:
                self._receives.clear()

        self._use(lambda _: self._receives.exclusively(modify))


class IndirectionTable(Owned):
    """The work queues that a packet's hash chooses among. Their number is a power of two."""

    queues: tuple[WQ, ...]
    """The work queues that a hash chooses from."""

    def __init__(self, queues: Sequence[WQ]) -> None:
        self.queues = tuple(require(queue, WQ, "a queue") for queue in queues)
        if len(self.queues).bit_count() != 1:
            raise InvalidArgument(f"a table holds 1, 2, 4, 8 ... queues, not {len(self.queues)}")
        context = self.queues[0].context
        pointers = ffi.new("fv_wq *[]", [queue._pointer for queue in self.queues])
        size = len(self.queues).bit_length() - 1
        init = new("fv_rwq_ind_table_init_attr", log_ind_tbl_size=size, ind_tbl=pointers)
        self._create_on(
            context,
            "fv_rwq_ind_table",
            lambda out: lib.fv_create_rwq_ind_table(context._pointer, init, out),
            lib.fv_destroy_rwq_ind_table,
            *self.queues,
        )


@dataclass(frozen=True)
class Rss:
    """How a queue pair spreads packets over a table: by a Toeplitz hash of `fields` with `key`."""

    table: IndirectionTable
    key: bytes
    fields: HashFields

    def _store(self, key: Any) -> dict[str, Any]:
        return {
            "rx_hash_function": lib.FV_RX_HASH_FUNC_TOEPLITZ,
            "rx_hash_key_len": len(key),
            "rx_hash_key": key,
            "rx_hash_fields_mask": self.fields,
        }
