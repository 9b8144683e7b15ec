"""Queue pairs: making them, moving them through their states, and posting to them."""

from __future__ import annotations

import errno
import functools
from collections.abc import Callable
from contextlib import suppress
from typing import TYPE_CHECKING, Any

from .._endpoint import Gid
from .._errors import Error, InvalidArgument, Unsupported, check
from .._lifetime import once
from .._native import ffi, lib
from ._address import AHAttr
from ._attributes import Ece, QPCap
from ._completion import CQ
from ._domains import PD, XRCD
from ._enums import Access, QPFlags, QPState, QPType, SendOps, WROpcode
from ._ledger import Ledger
from ._qp_attr import QUERY_MASK, QPAttr, load_qp_attr, store_qp_attr
from ._receive import SRQ, IndirectionTable, Receiver, Rss
from ._requests import AtomicWrite, Bind, Flush, Recv, SendRequest, build, post_singly
from ._resource import Resource, pointer_of, require, undisturbed
from ._structs import load, mask_of, new, store_gid
from ._windows import MW

if TYPE_CHECKING:
    from typing_extensions import Unpack

_RELIABLE = (QPType.RC, QPType.XRC_SEND, QPType.XRC_RECV)
_READ_WRITE = Access.REMOTE_READ | Access.REMOTE_WRITE


class Manager(Resource):
    """What makes a queue pair and moves it through its states: a `flatverbs.cm.Id`."""

    qp_type: QPType

    def _create_qp(self, qp: QP, init: Any, out: Any) -> int:
        raise NotImplementedError

    def _destroy_qp(self) -> int:
        raise NotImplementedError


class QP(Receiver):
    """A queue pair. `cap` holds the sizes that were granted.

    `recv_cq` is by default `send_cq`. `qp_type` is by default RC, or what the other arguments
    imply: XRC_RECV in an `XRCD`, RAW_PACKET with `rss`, and the type of `cm_id`, which then moves
    it through its states. `send_ops` names the requests that `post_batch` will be given.
    """

    qp_num: int
    """The number by which peers know it."""

    cap: QPCap
    """The sizes that were granted."""

    send_cq: CQ | None
    """Where its sends complete."""

    recv_cq: CQ | None
    """Where its receives complete."""

    srq: SRQ | None
    """The shared receive queue that it uses, if any."""

    max_tso_header: int
    """The longest header of a `Tso` request, in bytes."""

    def __init__(
        self,
        domain: PD | XRCD,
        send_cq: CQ | None = None,
        recv_cq: CQ | None = None,
        *,
        qp_type: QPType | None = None,
        srq: SRQ | None = None,
        max_send_wr: int = 128,
        max_recv_wr: int = 128,
        max_send_sge: int = 1,
        max_recv_sge: int = 1,
        max_inline_data: int = 0,
        sq_sig_all: bool = False,
        send_ops: SendOps | None = None,
        flags: QPFlags | None = None,
        max_tso_header: int | None = None,
        source_qpn: int | None = None,
        rss: Rss | None = None,
        cm_id: Manager | None = None,
    ) -> None:
        pd, xrcd = (
            (None, domain) if isinstance(domain, XRCD) else (require(domain, PD, "domain"), None)
        )
        qp_type = _implied_type(xrcd, rss, cm_id) if qp_type is None else QPType(qp_type)
        has_queues = rss is None and qp_type is not QPType.XRC_RECV
        if has_queues and send_cq is None:
            raise InvalidArgument(f"a queue pair of type {qp_type} needs a send_cq")
        if recv_cq is None and qp_type is not QPType.XRC_SEND:
            recv_cq = send_cq
        if srq is not None or recv_cq is None:
            max_recv_wr = max_recv_sge = 0
        if source_qpn is not None:
            flags = QPFlags.SOURCE_QPN | (flags or 0)
        table = None if rss is None else require(rss, Rss, "rss").table
        key = ffi.new("uint8_t[]", [] if rss is None else list(rss.key))
        sizes = (max_send_wr, max_recv_wr, max_send_sge, max_recv_sge, max_inline_data)
        init = new(
            "fv_qp_init",
            send_cq=pointer_of(send_cq, CQ, "send_cq"),
            recv_cq=pointer_of(recv_cq, CQ, "recv_cq"),
            srq=pointer_of(srq, SRQ, "srq"),
            cap=sizes if has_queues else (),
            qp_type=qp_type,
            sq_sig_all=sq_sig_all,
            comp_mask=mask_of(
                "FV_QP_INIT_ATTR_",
                PD=pd,
                XRCD=xrcd,
                CREATE_FLAGS=flags,
                MAX_TSO_HEADER=max_tso_header,
                IND_TABLE=rss,
                RX_HASH=rss,
                SEND_OPS_FLAGS=send_ops,
            ),
            pd=pointer_of(pd, PD, "pd"),
            xrcd=pointer_of(xrcd, XRCD, "xrcd"),
            create_flags=flags or 0,
            max_tso_header=max_tso_header or 0,
            rwq_ind_tbl=pointer_of(table, IndirectionTable, "rss.table"),
            rx_hash_conf=() if rss is None else rss._store(key),
            source_qpn=source_qpn or 0,
            send_ops_flags=send_ops or 0,
        )

        def create(out: Any) -> int:
            if cm_id is not None:
                return cm_id._create_qp(self, init, out)
            return check(lib.fv_create_qp(domain.context._pointer, init, out))

        self.send_cq, self.recv_cq = (send_cq, recv_cq) if has_queues else (None, None)
        self.srq, self.send_ops, self.max_tso_header = srq, send_ops, max_tso_header or 0
        self._start(domain, qp_type, create, cm_id, send_cq, recv_cq, srq, table)
        self.cap = load(QPCap, init.cap)

    @classmethod
    def open(cls, xrcd: XRCD, qp_num: int) -> QP:
        """Opens a receiving XRC queue pair that exists in the domain."""
        attr = new(
            "fv_qp_open_attr",
            comp_mask=mask_of("FV_QP_OPEN_ATTR_", NUM=qp_num, XRCD=xrcd, TYPE=True),
            qp_num=qp_num,
            xrcd=require(xrcd, XRCD, "xrcd")._pointer,
            qp_type=QPType.XRC_RECV,
        )
        qp = cls.__new__(cls)
        qp.send_cq = qp.recv_cq = qp.srq = qp.send_ops = None
        qp.cap, qp.max_tso_header = QPCap(0, 0, 0, 0, 0), 0
        context = xrcd.context
        qp._start(xrcd, QPType.XRC_RECV, lambda out: lib.fv_open_qp(context._pointer, attr, out))
        return qp

    def _start(
        self,
        domain: PD | XRCD,
        qp_type: QPType,
        create: Callable[[Any], int],
        manager: Manager | None = None,
        *parents: Resource | None,
    ) -> None:
        if hasattr(self, "_qp_type"):
            raise InvalidArgument("this QP has been made already")
        self.domain, self._qp_type = domain, qp_type
        self._sends = Ledger("fv_send_wr", ordered=True)
        self._receives = Ledger("fv_recv_wr", ordered=False)
        groups: list[tuple[Any, int]] = []
        self._groups = groups
        shared_cq, sends = None if self.srq is None else self.recv_cq, self._sends
        destroy_qp, stopped = once(lib.fv_destroy_qp), False

        def destroy(qp: Any) -> int | None:
            nonlocal stopped
            if not stopped:  # else an interrupted call may have destroyed it already
                _return_shared_receives(qp, sends, shared_cq)
                stopped = True
            while groups:
                lib.fv_detach_mcast(qp, *groups.pop())
            return destroy_qp(qp) if manager is None else manager._destroy_qp()

        self._create_on(domain.context, "fv_qp", create, destroy, domain, manager, *parents)
        self.qp_num = self._call(lib.fv_qp_num)
        domain.context._remember(self)

    def _let_go(self) -> None:
        self._sends.clear()
        self._receives.clear()

    def __repr__(self) -> str:
        if self.closed:
            return super().__repr__()
        fields = f"qp_num={self.qp_num:#x} qp_type={self.qp_type!r} state={self.state!r}"
        return f"<{type(self).__name__} {fields}>"

    @property
    def qp_type(self) -> QPType:
        """Its transport."""
        return self._qp_type

    @property
    def state(self) -> QPState:
        """The state that the device reports or, if it has no such query, the one set last."""
        try:
            return self._query(lib.FV_QP_STATE)["qp_state"]
        except Unsupported:
            return QPState(self._call(lib.fv_qp_state))

    def query(self) -> QPAttr:
        """Returns its attributes, by the names that `modify` takes."""
        return self._query(QUERY_MASK)

    def _query(self, mask: int) -> QPAttr:
        attr = new("fv_qp_attr")
        self._call(lib.fv_query_qp, attr, mask, ffi.NULL, ffi.sizeof(attr[0]))
        return load_qp_attr(attr, mask)

    def modify(self, **attributes: Unpack[QPAttr]) -> None:
        """Sets the attributes that are given. `RESET` drops all requests that are posted."""
        attr, mask = store_qp_attr(attributes)

        def modify() -> None:
            resets = attributes.get("qp_state") == QPState.RESET
            if resets and self.srq is not None and attributes.keys() == {"qp_state"}:
                _return_shared_receives(self._pointer, self._sends, self.recv_cq)
            self._call(lib.fv_modify_qp, attr, mask)
            if resets:
                self._let_go()

        self._use(lambda _: self._sends.exclusively(self._receives.exclusively, modify))

    def to_init(
        self,
        *,
        port_num: int = 1,
        pkey_index: int = 0,
        access: Access | None = None,
        qkey: int = 0,
    ) -> None:
        """Moves it from RESET to INIT. Only UD uses `qkey`, and only connected types `access`.

        By default the peer may read and write, and use atomics if the device allows that.
        """
        attr = QPAttr(qp_state=QPState.INIT, port_num=port_num)
        if self.qp_type is QPType.UD:
            attr.update({"pkey_index": pkey_index, "qkey": qkey})
        elif self.qp_type is not QPType.RAW_PACKET:
            attr["pkey_index"] = pkey_index
            if access is None:
                attr["qp_access_flags"] = _READ_WRITE | Access.REMOTE_ATOMIC
                with suppress(InvalidArgument, Unsupported):
                    self.modify(**attr)
                    return
            attr["qp_access_flags"] = _READ_WRITE if access is None else access
        self.modify(**attr)

    def to_rtr(
        self,
        dest_qp_num: int | None = None,
        ah_attr: AHAttr | None = None,
        *,
        path_mtu: int = 1024,
        rq_psn: int = 0,
        max_dest_rd_atomic: int = 1,
        min_rnr_timer: int = 12,
    ) -> None:
        """Makes it ready to receive. Connected types name their peer; UD and raw ones do not."""
        attr = QPAttr(qp_state=QPState.RTR)
        if self.qp_type not in (QPType.UD, QPType.RAW_PACKET):
            if dest_qp_num is None or ah_attr is None:
                raise InvalidArgument(f"{self.qp_type} needs the peer's dest_qp_num and ah_attr")
            attr.update({"dest_qp_num": dest_qp_num, "ah_attr": ah_attr})
            attr.update({"path_mtu": path_mtu, "rq_psn": rq_psn})
        if self.qp_type in (QPType.RC, QPType.XRC_RECV):
            attr.update({"max_dest_rd_atomic": max_dest_rd_atomic, "min_rnr_timer": min_rnr_timer})
        self.modify(**attr)

    def to_rts(
        self,
        *,
        sq_psn: int = 0,
        timeout: int = 18,
        retry_cnt: int = 6,
        rnr_retry: int = 7,
        max_rd_atomic: int = 1,
    ) -> None:
        """Makes it ready to send. Each type takes those of the arguments that it has."""
        attr = QPAttr(qp_state=QPState.RTS)
        if self.qp_type is not QPType.RAW_PACKET:
            attr["sq_psn"] = sq_psn
        if self.qp_type in _RELIABLE:
            attr["timeout"] = timeout
        if self.qp_type in (QPType.RC, QPType.XRC_SEND):
            attr.update({"retry_cnt": retry_cnt, "rnr_retry": rnr_retry})
            attr["max_rd_atomic"] = max_rd_atomic
        self.modify(**attr)

    def post_recv(self, *requests: Recv) -> None:
        """Posts receives. If it fails, the exception's `posted` says how many went."""
        if self.recv_cq is None or self.srq is not None:
            raise InvalidArgument("this QP has no receive queue; post to its SRQ or work queues")
        self._post_receives(lib.fv_post_recv, requests)

    def post_send(self, *requests: SendRequest) -> None:
        """Posts requests in order. If it fails, the exception's `posted` says how many went."""
        submit = lib.fv_post_send
        for request in requests:
            if isinstance(request, (AtomicWrite, Flush)):
                raise Unsupported(f"{type(request).__name__} is supported by post_batch only")
            if isinstance(request, Bind):
                submit = functools.partial(post_singly, requests=requests)
        self._post_sends(submit, requests)

    def post_batch(self, *requests: SendRequest) -> None:
        """Posts all of the requests or none, by the `ibv_wr_*` calls. It needs `send_ops`."""
        if self.send_ops is None:
            raise Unsupported("post_batch is not supported by a QP that was made without send_ops")

        def submit(qp: Any, wrs: Any, bad: Any) -> int:
            return undisturbed(lambda: self._submit_batch(qp, requests, wrs, bad))

        self._post_sends(submit, requests)

    def _submit_batch(self, qp: Any, requests: tuple[SendRequest, ...], wrs: Any, bad: Any) -> int:
        out = ffi.new("fv_qp_ex **")
        bad[0] = wrs
        check(lib.fv_qp_to_qp_ex(qp, out))
        extended = out[0]
        try:
            lib.fv_wr_start(extended)
            for request, wr in zip(requests, wrs, strict=True):
                build(extended, self.qp_type, int(self.send_ops or 0), request, wr)
        except BaseException:
            lib.fv_wr_abort(extended)
            raise
        bad[0] = ffi.NULL
        result: int = lib.fv_wr_complete(extended)
        if _is_refusal(qp, result):
            bad[0] = wrs
        return result

    def bind_mw(self, request: Bind) -> None:
        """Posts the binding of a type 1 window."""

        def submit(qp: Any, wr: Any, bad: Any) -> int:
            window, arm = request.window, wr[0].bind_mw_tso_union.bind_mw
            bind = ffi.new("fv_mw_bind *", (wr[0].wr_id, wr[0].send_flags, arm.bind_info))
            binding = window._bindings[-1]
            result: int = lib.fv_bind_mw(qp, arm.mw, bind)
            binding.rkey = window._latest_key = lib.fv_mw_rkey(arm.mw)
            if _is_refusal(qp, result):
                bad[0] = wr
            return result

        self._post_sends(submit, (require(request, Bind, "request"),), window_type=1)

    def _post_sends(
        self, submit: Callable[..., int], requests: tuple[SendRequest, ...], window_type: int = 2
    ) -> None:
        if self.send_cq is None:
            raise InvalidArgument("this QP only receives: it has no send queue")
        for request in requests:
            if not isinstance(request, SendRequest):
                require(request, SendRequest, "a request")
            if (
                isinstance(request, Bind)
                and require(request.window, MW, "window").type != window_type
            ):
                raise InvalidArgument(
                    "bind_mw binds windows of type 1, and posting those of type 2"
                )
        self._use(self._sends.post, self, requests, submit)

    def attach_mcast(self, gid: Gid | str, lid: int = 0) -> None:
        """Has a UD queue pair receive what is sent to a group, until it detaches or closes."""

        def attach(qp: Any) -> None:
            group = new("fv_gid", **store_gid(gid))
            check(lib.fv_attach_mcast(qp, group, lid))
            self._groups.append((group, lid))

        self._use(attach)

    def detach_mcast(self, gid: Gid | str, lid: int = 0) -> None:
        """Leaves a group."""
        group = new("fv_gid", **store_gid(gid))
        self._call(lib.fv_detach_mcast, group, lid)
        for joined in [*self._groups]:
            if (bytes(joined[0].raw), joined[1]) == (bytes(group.raw), lid):
                self._groups.remove(joined)

    def modify_rate_limit(
        self, rate_limit: int, *, max_burst_sz: int = 0, typical_pkt_sz: int = 0
    ) -> None:
        """Paces its packets to `rate_limit` kbit/s. The sizes are in bytes."""
        sizes = {"max_burst_sz": max_burst_sz, "typical_pkt_sz": typical_pkt_sz}
        attr = new("fv_qp_rate_limit_attr", rate_limit=rate_limit, **sizes)
        self._call(lib.fv_modify_qp_rate_limit, attr)

    def query_data_in_order(self, opcode: WROpcode) -> bool:
        """Tells whether the bytes of such a request land in order, so the last can be polled."""
        return bool(self._call(lib.fv_query_qp_data_in_order, opcode, 0))

    def query_ece(self) -> Ece:
        """Returns the vendor's options that it offers."""
        ece = new("fv_ece")
        self._call(lib.fv_query_ece, ece, ffi.sizeof(ece[0]))
        return load(Ece, ece)

    def set_ece(self, ece: Ece) -> Ece:
        """Sets the vendor's options, and returns those that were accepted."""
        native = new("fv_ece", **vars(ece))
        self._call(lib.fv_set_ece, native)
        return load(Ece, native)


def _return_shared_receives(qp: Any, sends: Ledger, cq: CQ | None) -> None:
    """Stops a queue pair of an SRQ, and saves the completions of the receives that it has taken.

    Destroying or resetting it removes them from `cq`, and the SRQ would never free their buffers.
    """
    if cq is None:
        return
    if lib.fv_modify_qp(qp, *store_qp_attr({"qp_state": QPState.ERR})) == 0:
        sends.clear()  # so that their flushes are dropped, as those of any closed queue are
    with suppress(Error):  # a CQ that has failed says so when it is polled
        cq._save_completions()


def _is_refusal(qp: Any, result: int) -> bool:
    """Whether a call that names no refused request is sure to have queued none.

    Soft-RoCE queues them first and then tells the kernel, which says EINVAL before RTS.
    """
    if result == -errno.EINVAL:
        return bool(lib.fv_qp_state(qp) >= QPState.RTS)
    return -result in (errno.ENOMEM, errno.ENOSPC, errno.EPERM, errno.EOPNOTSUPP)


def _implied_type(xrcd: XRCD | None, rss: Rss | None, manager: Manager | None) -> QPType:
    if manager is not None:
        return require(manager, Manager, "cm_id").qp_type
    if xrcd is not None:
        return QPType.XRC_RECV
    return QPType.RC if rss is None else QPType.RAW_PACKET
