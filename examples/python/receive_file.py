"""Receives one file by RDMA write. ../README.md has the protocol."""

import contextlib
import itertools
import os
import stat
import sys
import time
import zlib
from pathlib import Path
from typing import BinaryIO

import flatverbs as fv

SLOTS = 4
SLOT_SIZE = 256 * 1024


def receive_pieces(device: fv.Device, conn: fv.Connection, file: BinaryIO) -> tuple[int, int]:
    """Returns the file's size and checksum, which is the sender's too."""
    memory = memoryview(bytearray(SLOTS * SLOT_SIZE))
    ring = device.register(memory, remote="w")
    conn.send(ring.remote.to_bytes())
    size = crc = 0
    for start in itertools.cycle(range(0, len(memory), SLOT_SIZE)):
        message = conn.recv()
        if message.kind != fv.MessageKind.WRITE:
            break
        if not message.imm or message.imm > SLOT_SIZE:
            raise ValueError(f"the sender announced a piece of {message.imm} bytes")
        piece = memory[start : start + message.imm]
        size += file.write(piece)
        crc = zlib.crc32(piece, crc)
        conn.send(b"")
    if message.imm != crc:
        raise ValueError(
            f"checksum mismatch: the sender has {message.imm or 0:08x}, we have {crc:08x}"
        )
    return size, crc


def receive_file(host: str, port: int, path: str) -> None:
    # Renaming would replace a link or a device, such as /dev/null, instead of writing to it.
    if os.path.lexists(path) and not stat.S_ISREG(os.lstat(path).st_mode):
        raise ValueError(f"cannot replace {path}: it is not a regular file")
    partial = Path(f"{path}.{os.getpid()}.part")
    with contextlib.ExitStack() as stack:
        file = stack.enter_context(partial.open("xb"))
        stack.callback(partial.unlink, missing_ok=True)
        device = stack.enter_context(fv.open())
        with device.listen(host, port) as listener:
            print(f"listening on port {listener.port}", flush=True)
            conn = listener.accept()

        start = time.perf_counter()
        size, crc = receive_pieces(device, conn, file)
        file.close()
        partial.replace(path)
        # The file is safe, so it is no failure if the sender leaves without acknowledging this.
        with contextlib.suppress(fv.Error):
            conn.send(b"").wait()
        seconds = time.perf_counter() - start
        print(
            f"received {size} bytes over {device.name} in {seconds:.3f} s "
            f"({size / seconds / 1e6:.1f} MB/s), crc32 {crc:08x}"
        )


if __name__ == "__main__":
    if len(sys.argv) != 4 or not sys.argv[2].isdecimal() or int(sys.argv[2]) > 65535:
        print("usage: receive_file HOST PORT OUTPUT", file=sys.stderr)
        sys.exit(2)
    try:
        receive_file(sys.argv[1], int(sys.argv[2]), sys.argv[3])
    except (fv.Error, OSError, ValueError) as error:
        sys.exit(f"receive_file: {error}")
    except KeyboardInterrupt:
        sys.exit(130)
