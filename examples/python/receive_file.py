"""Receives one file by RDMA write. ../README.md has the protocol."""

import contextlib
import itertools
import os
import shutil
import stat
import sys
import tempfile
import time
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

import flatverbs as fv

SLOTS = 4
SLOT_SIZE = 256 * 1024


def receive_notice(conn: fv.Connection) -> tuple[bool, int]:
    """Returns whether a piece has landed, and then its length, or else the checksum."""
    message = conn.recv()
    if message.imm is not None:
        return message.kind == fv.MessageKind.WRITE, message.imm
    if len(message.data) != 5:
        raise ValueError("the sender announced neither a piece nor a checksum")
    return message.data[:1] == b"P", int.from_bytes(message.data[1:], "big")


def receive_pieces(device: fv.Device, conn: fv.Connection, file: BinaryIO) -> tuple[int, int]:
    """Returns the file's size and checksum, which is the sender's too."""
    memory = memoryview(bytearray(SLOTS * SLOT_SIZE))
    ring = device.register(memory, remote="w")
    conn.send(ring.remote.to_bytes())
    size = crc = 0
    for start in itertools.cycle(range(0, len(memory), SLOT_SIZE)):
        is_piece, number = receive_notice(conn)
        if not is_piece:
            break
        if not 0 < number <= SLOT_SIZE:
            raise ValueError(f"the sender announced a piece of {number} bytes")
        piece = memory[start : start + number]
        size += file.write(piece)
        crc = zlib.crc32(piece, crc)
        conn.send(b"")
    if number != crc:
        raise ValueError(f"checksum mismatch: the sender has {number:08x}, we have {crc:08x}")
    return size, crc


@contextlib.contextmanager
def new_file(path: str) -> Iterator[BinaryIO]:
    """A file that gets its name if the block succeeds."""
    partial = Path(os.path.dirname(path), f"{os.getpid()}.{time.monotonic_ns()}.part")
    file = partial.open("xb")
    try:
        with file:
            yield file
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


@contextlib.contextmanager
def new_contents(path: str) -> Iterator[BinaryIO]:
    """Renaming over an old file would lose its mode, its owner and its links, so this copies."""
    folder = os.path.dirname(path) or "."
    with (
        open(path, "ab") as old,
        tempfile.TemporaryFile(dir=folder if os.access(folder, os.W_OK) else None) as file,
    ):
        yield file
        file.seek(0)
        old.truncate(0)
        shutil.copyfileobj(file, old)


def open_output(path: str) -> contextlib.AbstractContextManager[BinaryIO]:
    try:
        os.lstat(path)
    except FileNotFoundError:
        return new_file(path)
    if not stat.S_ISREG(os.stat(path).st_mode):
        raise ValueError(f"cannot write {path}: it is not a regular file")
    return new_contents(path)


def receive_file(host: str, port: int, path: str) -> None:
    with fv.open() as device:
        with open_output(path) as file:
            with device.listen(host, port) as listener:
                print(f"listening on port {listener.port}", flush=True)
                conn = listener.accept()
            start = time.perf_counter()
            size, crc = receive_pieces(device, conn, file)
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
    except (fv.Error, ValueError) as error:
        sys.exit(f"receive_file: {error}")
    except OSError as error:
        sys.exit(f"receive_file: cannot write {sys.argv[3]}: {error.strerror}")
    except KeyboardInterrupt:
        sys.exit(130)
