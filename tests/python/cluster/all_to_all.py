"""One rank of a job in which each rank writes a block to every rank, and checks those it gets.

all_to_all.py mpi
all_to_all.py redis PORT RANK SIZE
"""

import json
import os
import random
import sys

import flatverbs as fv

BLOCK = 20_011
PATIENCE = 120


def block(source, target):
    return random.Random(f"{source} to {target}").randbytes(BLOCK)


def join_by_mpi(device):
    from mpi4py import MPI

    group = device.group(MPI.COMM_WORLD.rank, MPI.COMM_WORLD.size)
    group.join_mpi(MPI.COMM_WORLD)
    return group, MPI.COMM_WORLD.Barrier


def join_by_redis(device, port, rank, size):
    import redis

    store = redis.Redis("127.0.0.1", int(port), socket_timeout=PATIENCE)
    group = device.group(int(rank), int(size))
    group.join_store(store, timeout=PATIENCE)

    def barrier():
        if store.incr("arrived") == group.size:
            store.rpush("leave", *range(group.size))
        store.blpop("leave")

    return group, barrier


def exchange(device, group):
    """Returns the ranks whose blocks arrived intact."""
    ranks = range(group.size)
    memory = bytearray(group.size * BLOCK)
    inbox = device.register(memory, remote="w")
    outbox = device.register(bytearray().join(block(group.rank, rank) for rank in ranks))
    places = [slice(rank * BLOCK, (rank + 1) * BLOCK) for rank in ranks]

    for rank in ranks:
        group[rank].send(inbox.remote[places[rank]].to_bytes())
    intact = []
    for _ in range(2 * group.size):
        message = group.recv(timeout=PATIENCE)
        rank = message.rank
        if message.data:
            place = fv.RemoteRegion.from_bytes(message.data)
            group[rank].write(outbox[places[rank]], place, imm=group.rank)
        elif message.imm == rank and memory[places[rank]] == block(rank, group.rank):
            intact.append(rank)
    for rank in ranks:
        group[rank].drain(timeout=PATIENCE)
    return sorted(intact)


def main(launcher, *arguments):
    with fv.open() as device:
        group, barrier = {"mpi": join_by_mpi, "redis": join_by_redis}[launcher](device, *arguments)
        intact = exchange(device, group)
        report = {"rank": group.rank, "intact": intact, "registered": device.info.registered}
        barrier()
    # One write, so that the ranks' lines cannot mix.
    os.write(1, f"{json.dumps(report)}\n".encode())


if __name__ == "__main__":
    main(*sys.argv[1:])
