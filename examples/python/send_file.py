"""Sends a file by RDMA write. ../README.md has the protocol."""

import itertools
import sys
import time
import zlib
from io import BufferedReader

import flatverbs as fv

SLOTS = 4
SLOT_SIZE = 256 * 1024


def send_pieces(device: fv.Device, conn: fv.Connection, file: BufferedReader) -> tuple[int, int]:
    """Returns the file's size and checksum, once the receiver has confirmed them."""
    memory = memoryview(bytearray(SLOTS * SLOT_SIZE))
    ring = device.register(memory)
    peer_ring = fv.RemoteRegion.from_bytes(conn.recv().data)
    has_imm = fv.Features.IMMEDIATES in device.info.features  # iWARP has none
    size = crc = unanswered = 0
    for start in itertools.cycle(range(0, len(memory), SLOT_SIZE)):
        # An answer means that the oldest piece has landed, which frees its slot on both sides.
        if unanswered == SLOTS:
            conn.recv()
            unanswered -= 1
        length = file.readinto(memory[start : start + SLOT_SIZE])
        if length == 0:
            break
        piece = slice(start, start + length)
        conn.write(ring[piece], peer_ring[piece], imm=length if has_imm else None)
        if not has_imm:
            conn.send(b"P" + length.to_bytes(4, "big"))
        unanswered += 1
        crc = zlib.crc32(memory[piece], crc)
        size += length
    if has_imm:
        conn.send(b"", imm=crc)
    else:
        conn.send(b"E" + crc.to_bytes(4, "big"))
    for _ in range(unanswered + 1):
        conn.recv()
    return size, crc


def send_file(host: str, port: int, path: str) -> None:
    with open(path, "rb") as file, fv.open() as device:
        conn = device.dial(host, port, timeout=5)
        start = time.perf_counter()
        size, crc = send_pieces(device, conn, file)
        seconds = time.perf_counter() - start
        print(
            f"sent {size} bytes over {device.name} in {seconds:.3f} s "
            f"({size / seconds / 1e6:.1f} MB/s), crc32 {crc:08x}"
        )


if __name__ == "__main__":
    if len(sys.argv) != 4 or not sys.argv[2].isdecimal() or int(sys.argv[2]) > 65535:
        print("usage: send_file HOST PORT FILE", file=sys.stderr)
        sys.exit(2)
    try:
        send_file(sys.argv[1], int(sys.argv[2]), sys.argv[3])
    except (fv.Error, OSError) as error:
        sys.exit(f"send_file: {error}")
    except KeyboardInterrupt:
        sys.exit(130)
