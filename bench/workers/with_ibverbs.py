"""The worker for PyPI's ibverbs, after its quickstart. Constants are looked up only once."""

from collections.abc import Callable

import ibverbs as ib  # type: ignore[import-untyped]
import numpy as np

from .serve import LENGTH, MESSAGE, SIZE, port, scattered, serve

WRITE, SEND, SIGNALED = ib.WROpcode.RDMA_WRITE, ib.WROpcode.SEND, ib.SendFlags.SIGNALED
RECEIVED = ib.WCOpcode.RECV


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

    outgoing, incoming = np.frombuffer(bytearray(MESSAGE), np.uint8), np.zeros(SIZE, np.uint8)
    outbox, inbox = (ib.reg_tensor(pd, array, access) for array in (outgoing, incoming))
    arrived, length = incoming.data, len(MESSAGE)
    send = ib.SendWR(sg_list=[ib.SGE(outbox, length)], opcode=SEND, send_flags=SIGNALED)
    receive = ib.RecvWR(sg_list=[ib.SGE(inbox, SIZE)])
    qp.post_recv(receive)

    def send_recv(count: int, _: int) -> Callable[[], None]:
        def run() -> None:
            for _ in range(count):
                qp.post_send(send)
                left = 2
                while left:
                    for done in cq.poll(2):
                        done.raise_for_status()
                        left -= 1
                        if done.opcode == RECEIVED:
                            _received = arrived[: done.byte_len].tobytes()
                qp.post_recv(receive)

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

    serve(write=write, send_recv=send_recv, batch=batch)


main()
