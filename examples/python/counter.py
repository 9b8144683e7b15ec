"""A counter and a lock on remote atomics. The server's CPU takes no part in either.

Usage: counter.py serve HOST PORT CLIENTS
       counter.py work HOST PORT ROUNDS

In each round a client adds one to the counter, and adds one to a balance by reading it and writing
it back, which is safe only under the lock.
"""

import struct
import sys
from collections.abc import Iterator
from contextlib import contextmanager

import flatverbs as fv

COUNTER, LOCK, BALANCE = slice(0, 8), slice(8, 16), slice(16, 24)


def serve(host: str, port: str, clients: str) -> None:
    with fv.open() as dev, dev.listen(host, int(port)) as listener:
        words = dev.alloc(24, remote="rwa")
        print(f"listening on port {listener.port}", flush=True)
        conns = [listener.accept() for _ in range(int(clients))]
        for conn in conns:
            conn.send(words.remote.to_bytes())
        for conn in conns:
            conn.recv()
        counter, _, balance = struct.unpack("3Q", words.memory)
        print(f"counter {counter}, balance {balance}")
        for conn in conns:
            conn.close()


@contextmanager
def locked(conn: fv.Connection, lock: fv.RemoteRegion) -> Iterator[None]:
    while conn.compare_swap(lock, 0, 1).wait() != 0:
        pass
    try:
        yield
    finally:
        # Effects come in order, so the next holder sees everything that was posted before this.
        conn.compare_swap(lock, 1, 0).wait()


def work(host: str, port: str, rounds: str) -> None:
    with fv.open() as dev, dev.dial(host, int(port)) as conn:
        words = fv.RemoteRegion.from_bytes(conn.recv().data)
        balance = dev.alloc(8)
        for _ in range(int(rounds)):
            conn.fetch_add(words[COUNTER], 1)
            with locked(conn, words[LOCK]):
                conn.read(balance, words[BALANCE]).wait()
                balance.memory.cast("Q")[0] += 1
                conn.write(balance, words[BALANCE])
        conn.send(b"done")


if __name__ == "__main__":
    match sys.argv[1:]:
        case "serve", host, port, clients:
            serve(host, port, clients)
        case "work", host, port, rounds:
            work(host, port, rounds)
        case _:
            sys.exit(__doc__)
