"""The worker for PyPI's ibverbs, after its quickstart. Constants are looked up only once."""

from collections.abc import Callable

import ibverbs as ib  # type: ignore[import-untyped]
import numpy as np

from .serve import LENGTH, SIZE, port, scattered, serve

WRITE, SIGNALED = ib.WROpcode.RDMA_WRITE, ib.SendFlags.SIGNALED


def main() -> None:
    name, number, gid_index = port()
    ctx = next(dev for dev in ib.get_device_list() if dev.name == name).open()
    pd, cq = ctx.alloc_pd(), ctx.create_cq(64)
    access = ib.AccessFlags.LOCAL_WRITE | ib.AccessFlags.REMOTE_WRITE
    mr, target = (ib.reg_tensor(pd, np.zeros(LENGTH, np.uint8), access) for _ in range(2))
    address, rkey = target.addr, target.rkey
    qp = pd.create_qp(ib.QPInitAttr(send_cq=cq, recv_cq=cq, max_send_wr=1024))
    gid = ctx.query_gid(number, gid_index)
    itself = ib.local_qp_info(qp, ctx.query_port(number), gid, port=number)
    ib.connect_rc(qp, itself, port=number, sgid_index=gid_index, access=access)

    def write(count: int, _: int) -> Callable[[], None]:
        offsets = scattered(count)

        def run() -> None:
            for at in offsets:
                qp.post_send(
                    ib.SendWR(
                        sg_list=[ib.SGE(mr, SIZE, offset=at)],
                        opcode=WRITE,
                        send_flags=SIGNALED,
                        remote_addr=address + at,
                        rkey=rkey,
                    )
                )
                while not (done := cq.poll(1)):
                    pass
                done[0].raise_for_status()

        return run

    def batch(count: int, width: int) -> Callable[[], None]:
        pairs = list(zip(scattered(width), scattered(width, 1), strict=True))

        def run() -> None:
            for _ in range(count):
                requests = [
                    ib.SendWR(
                        sg_list=[ib.SGE(mr, SIZE, offset=here)],
                        opcode=WRITE,
                        remote_addr=address + there,
                        rkey=rkey,
                    )
                    for here, there in pairs
                ]
                requests[-1].send_flags = SIGNALED
                qp.post_send(requests)
                while not (done := cq.poll(1)):
                    pass
                done[0].raise_for_status()

        return run

    serve(write=write, batch=batch)


main()
