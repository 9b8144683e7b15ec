"""The worker for NIXL's UCX back end, used as vLLM does: descriptor lists are prepared once."""

import os
from collections.abc import Callable
from importlib import import_module
from multiprocessing.connection import Connection
from typing import Any

import numpy as np

from .two_sides import Ids, Pools, serve_shapes

nixl = import_module("nixl_cu12._api")


def agent_for(role: str, pools: Pools) -> tuple[Any, Any]:
    """Returns an agent that has registered the pools, and a descriptor for each of their blocks."""
    # Its progress thread would share a CPU with the thread that polls.
    config = nixl.nixl_agent_config(enable_prog_thread=False)
    agent = nixl.nixl_agent(f"{role}-{os.getpid()}-{pools[0].ctypes.data}", config)
    agent.register_memory([(pool.ctypes.data, pool.nbytes, 0, "") for pool in pools], "DRAM")
    rows = [(row.ctypes.data, row.nbytes, 0) for pool in pools for row in pool]
    return agent, np.array(rows, np.uint64)


def sender(pipe: Connection, pools: Pools, ids: Ids, their_ids: Ids) -> Callable[[], None]:
    (agent, blocks), (metadata, their_blocks) = agent_for("sender", pools), pipe.recv()
    here = agent.prep_xfer_dlist("", blocks, "DRAM")
    there = agent.prep_xfer_dlist(agent.add_remote_agent(metadata), their_blocks, "DRAM")
    firsts = np.arange(len(pools))[:, None] * len(pools[0])
    indices, their_indices = ((firsts + each).ravel().astype(np.int32) for each in (ids, their_ids))

    def transfer(_kept: object = pools) -> None:
        handle = agent.make_prepped_xfer("WRITE", here, indices, there, their_indices, b"done")
        state = agent.transfer(handle)
        while state == "PROC":
            state = agent.check_xfer_state(handle)
        if state != "DONE":
            raise RuntimeError("NIXL failed a transfer")
        handle.release()

    return transfer


def receiver(pipe: Connection, pools: Pools) -> Callable[[int], None]:
    agent, blocks = agent_for("receiver", pools)
    pipe.send((agent.get_agent_metadata(), blocks))

    def await_notices(count: int) -> None:
        while count:
            count -= sum(map(len, agent.get_new_notifs().values()))

    return await_notices


if __name__ == "__main__":
    serve_shapes(sender, receiver)
    os._exit(0)  # NIXL can crash as the interpreter ends
