"""Sends a request's KV cache to scattered pages, from Python to a server in Rust.

Usage: send_pages.py HOST PORT

The receiver is examples/rust/receive_pages.rs. It sends its cache's remote blocks and a block
table; the pages of all layers go in one call, whose notification carries their checksum.
"""

import sys
import zlib

import numpy as np

import flatverbs as fv

LAYERS, PAGES, PAGE = 4, 384, 4096


def main(host: str, port: str) -> None:
    random = np.random.default_rng()
    cache = random.integers(0, 256, (LAYERS, PAGES, PAGE), np.uint8)
    pages = random.choice(PAGES, 250, replace=False)

    with fv.open() as dev, dev.dial(host, int(port)) as conn:
        peer = fv.RemoteBlocks.from_bytes(conn.recv().data)
        table = np.frombuffer(conn.recv().data, "<u4")
        crc = zlib.crc32(cache[:, pages].tobytes())
        conn.write_blocks(dev.register_blocks(list(cache)), pages, peer, table, imm=crc).wait()
        conn.recv()
        print(f"sent {LAYERS * len(pages)} pages over {dev.name}, crc32 {crc:08x}")


if __name__ == "__main__":
    if len(sys.argv) != 3:
        sys.exit(__doc__)
    main(*sys.argv[1:])
