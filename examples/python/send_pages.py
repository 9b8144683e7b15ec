"""Sends a request's KV cache to scattered pages, as the prefill side of an LLM server would.

Usage: send_pages.py HOST PORT

The receiver is examples/rust/receive_pages.rs. It sends its cache's remote region and a block
table; the pages go in one batch, whose notification carries their checksum.
"""

import sys
import zlib

import numpy as np

import flatverbs as fv

PAGE = 4096


def main(host: str, port: str) -> None:
    random = np.random.default_rng()
    cache = random.integers(0, 256, (1536, PAGE), np.uint8)
    pages = random.choice(len(cache), 1000, replace=False)

    with fv.open() as dev, dev.dial(host, int(port), send_depth=128) as conn:
        peer = fv.RemoteRegion.from_bytes(conn.recv().data)
        table = np.frombuffer(conn.recv().data, "<u4").astype(np.int64)
        crc = zlib.crc32(cache[pages].data)
        conn.write_many(dev.register(cache), pages * PAGE, peer, table * PAGE, PAGE, imm=crc).wait()
        conn.recv()
        print(f"sent {len(pages)} pages over {dev.name}, crc32 {crc:08x}")


if __name__ == "__main__":
    if len(sys.argv) != 3:
        sys.exit(__doc__)
    main(*sys.argv[1:])
