"""The worker for rdma-core's pyverbs, which runs on the system's Python."""

# mypy: disable-error-code="import-not-found"

from collections.abc import Callable

from pyverbs import enums as e
from pyverbs.addr import AHAttr, GlobalRoute
from pyverbs.cq import CQ
from pyverbs.device import Context
from pyverbs.mr import MR
from pyverbs.pd import PD
from pyverbs.qp import QP, QPAttr, QPCap, QPInitAttr
from pyverbs.wr import SGE, SendWR

from .serve import LENGTH, SIZE, port, scattered, serve

WRITE, SIGNALED = e.IBV_WR_RDMA_WRITE, e.IBV_SEND_SIGNALED


def connect_to_itself(ctx: Context, qp: QP) -> None:
    _, number, gid_index = port()
    lid = ctx.query_port(number).lid
    route = GlobalRoute(dgid=ctx.query_gid(number, gid_index), sgid_index=gid_index)
    attr = QPAttr(port_num=number)
    attr.ah_attr = AHAttr(dlid=lid, is_global=int(not lid), gr=route, port_num=number)
    attr.dest_qp_num = qp.qp_num
    attr.qp_access_flags = e.IBV_ACCESS_REMOTE_WRITE
    attr.timeout, attr.retry_cnt = 18, 6
    qp.to_rts(attr)


def main() -> None:
    ctx = Context(name=port()[0])
    pd, cq = PD(ctx), CQ(ctx, 64)
    access = e.IBV_ACCESS_LOCAL_WRITE | e.IBV_ACCESS_REMOTE_WRITE
    mr, target = MR(pd, LENGTH, access), MR(pd, LENGTH, access)
    base, lkey, address, rkey = mr.buf, mr.lkey, target.buf, target.rkey
    qp = QP(pd, QPInitAttr(qp_type=e.IBV_QPT_RC, scq=cq, rcq=cq, cap=QPCap(), sq_sig_all=0))
    connect_to_itself(ctx, qp)

    def write(count: int, _: int) -> Callable[[], None]:
        offsets = scattered(count)

        def run() -> None:
            for at in offsets:
                sge = SGE(base + at, SIZE, lkey)
                request = SendWR(opcode=WRITE, num_sge=1, sg=[sge], send_flags=SIGNALED)
                request.set_wr_rdma(rkey, address + at)
                qp.post_send(request)
                while not (done := cq.poll(1)[1]):
                    pass
                if done[0].status:
                    raise RuntimeError(f"a write failed with status {done[0].status}")

        return run

    serve(write=write)


main()
