"""The worker for flatverbs' blocks between two processes."""

from collections.abc import Callable
from multiprocessing.connection import Connection

import flatverbs as fv

from .serve import port
from .two_sides import Ids, Pools, serve_shapes

HOST = "127.0.0.1"


def open_device() -> fv.Device:
    name, number, _ = port()
    return fv.open(f"{name}:{number}")


def sender(pipe: Connection, pools: Pools, ids: Ids, their_ids: Ids) -> Callable[[], None]:
    dev, (number, theirs) = open_device(), pipe.recv()
    conn, kv = dev.dial(HOST, number), dev.register_blocks(pools)
    return lambda: conn.write_blocks(kv, ids, theirs, their_ids, imm=1).wait()


def receiver(pipe: Connection, pools: Pools) -> Callable[[int], None]:
    dev = open_device()
    kv = dev.register_blocks(pools, remote="w")
    with dev.listen(HOST) as listener:
        pipe.send((listener.port, kv.remote))
        conn = listener.accept(timeout=60)

    def await_notices(count: int, _kept: object = kv) -> None:
        for _ in range(count):
            conn.recv()

    return await_notices


if __name__ == "__main__":
    serve_shapes(sender, receiver)
