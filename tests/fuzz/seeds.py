"""Writes each fuzz target's first inputs into FOLDER/TARGET, mostly from tests/vectors."""

import json
import struct
import sys
import zlib
from pathlib import Path

VECTORS = Path(__file__).parent.parent / "vectors"
WIRE = json.loads((VECTORS / "wire.json").read_text())
PASTED = json.loads((VECTORS / "pasted.json").read_text())
TOKEN = bytes(range(16))


def frame(magic, fields):
    body = magic + b"\x01" + fields
    return body + struct.pack(">I", zlib.crc32(body))


def endpoints(*formats):
    return [bytes.fromhex(e[name]) for e in WIRE["endpoints"] for name in formats if e[name]]


def gids():
    for endpoint in WIRE["endpoints"]:
        raw = bytes.fromhex(endpoint["gid_bytes"])
        yield from (endpoint["fields"]["gid"], raw.hex(), raw.hex(":"), str(list(raw)))


def soft_requests():
    """Each opcode on each transport: in a slot, in the bulk ring, and in two packets."""
    for transport, qp_type in enumerate((2, 3, 4)):
        terms = bytes([transport]) + struct.pack("<Q5I4B", 0, 0, 0, qp_type, 0, 3, 18, 6, 7, 0)
        receive = b"\x02" + (70000).to_bytes(3, "little")
        region = 4 if qp_type == 4 else 0
        for op in range(5):
            for flags, length, size in ((0, 8, 0), (8, 8, 8), (9, 40000, 32768)):
                packet = struct.pack("<BB6x2I12xI8x2Q4x", op, flags, length, 7, size, 1, 2)
                rest = b"\x01" + struct.pack("<H", length - size) if length > 8 else b""
                yield terms + receive + bytes([0, region]) + packet + rest + b"\x03"


def soft_replies():
    for opcode in range(4):
        for length in (8, 100000):
            posts = (bytes([0, opcode]) + length.to_bytes(3, "little")) * 4
            yield b"\x03" + posts + b"\x01\x01" * 16
            yield b"\x03" + posts + b"\x01\x01\x02\x0a\x06bad key"


def soft_notes():
    def note(kind, attachment=None, *, is_reply=False, qp_type=0):
        head = bytes([0, attachment is not None, 0, attachment or 0, is_reply])
        return head + struct.pack("<4xH18xI12x", kind, qp_type)

    greeting, offer, post, run = note(0, 0), note(1, 1, qp_type=2), b"\x01", b"\x02"
    yield greeting + post + offer + run + note(3) + run
    yield greeting + offer + run + post + note(2, is_reply=True) + run
    yield post + greeting + greeting


def soft_cm():
    def message(kind, reason=0):
        return bytes([0, 0, kind, reason]) + bytes(81)

    req, rep, rtu, rej, dreq, drep = (message(kind, 28 * (kind == 3)) for kind in range(6))
    tell, accept, reject, establish, notify, disconnect = (bytes([step]) for step in range(6))
    for udp in (0, 2):
        server, client = bytes([udp]) + req, bytes([udp | 1])
        yield server + accept + tell + rtu + tell + dreq + disconnect
        yield server + accept + notify + disconnect + tell + drep
        yield server + reject
        yield client + tell + rep + establish + disconnect + tell + dreq
        yield client + tell + rej


def handshakes():
    for role in range(9):
        yield from (bytes([role, style]) + bytes(100) for style in (20, 255))
    yield bytes([1, 20, 0, 0, ord("H") ^ ord("N")]) + bytes(600)


def frames():
    yield from endpoints("native", "async-rdma", "pingpong", "py-ibverbs")
    for native in endpoints("native"):
        yield frame(b"FVH", struct.pack(">I", 3) + TOKEN + bytes(20) + native)
    yield b"FVNthe token is wrong"
    for endpoint in WIRE["endpoints"]:
        host = bytes.fromhex(endpoint["gid_bytes"])
        yield frame(b"FVG", struct.pack(">3I16s16sH10x", 1, 4, 4096, TOKEN, host, 7471))
    for region in WIRE["regions"]:
        yield from (bytes.fromhex(region["native"]), region["native"], region["text"])
    yield from (bytes.fromhex(WIRE[name]) for name in ("blocks", "tensors"))


def texts():
    yield from (each["text"] for each in PASTED + WIRE["endpoints"])
    yield from gids()
    yield "fail_request=3,fail_status=REM_ACCESS_ERR,port_down_at=100,delay=5ms,lose_ud=0.1,seed=7"
    yield "memlock=8MiB,device_fatal=0,device_fatal_at=9"
    yield "port_down=1, fail_status=IBV_WC_RETRY_EXC_ERR, delay=1.5us, fail_status=12"
    yield from ("mlx5_0:1,mlx5_1", "^=mlx5_2", "0x3", "-1", "bond0", "192.0.2.0/24", "fe80::/64")


def messenger_frames():
    def framed(kind, layout="", *fields):
        payload = struct.pack(f">BBH{layout}", kind, 0, 0, *fields)
        return bytes([len(payload)]) + payload

    hello = b"\x10FVM\x01" + struct.pack(">IQ", 16, 1 << 32)
    table = struct.pack(">QQ", 3, 1) + b"abc".ljust(16, b"\0") + b"d"
    conversations = [
        [framed(1, "5s", b"hello"), framed(7, "Q", 0), framed(8)],
        [framed(2, "IQ2s", 1, 4, b"ab"), framed(3, "2s", b"cd"), framed(2, "IQ", 1, 9), framed(6)],
        [framed(2, "IQ33s", 2, 33, table)],
        [framed(2, "IQ", 1, 300_000), framed(3, "64s", b""), framed(5, "I", 299_936)],
        [framed(2, "IQ", 1, 5 << 20), *[framed(5, "I", 1 << 20)] * 5],
        [framed(4, "IIIQ", 1, 100, 0, 0), framed(4, "IIIQ", 1, 70_000, 7, 4096)],
    ]
    for frames in conversations:
        yield from (bytes([role, 2]) + hello + b"".join(frames) for role in range(4))


SEEDS = {
    "frames": frames(),
    "handshake": handshakes(),
    "messenger": messenger_frames(),
    "soft_cm": soft_cm(),
    "soft_notes": soft_notes(),
    "soft_replies": soft_replies(),
    "soft_requests": soft_requests(),
    "text": texts(),
}

if __name__ == "__main__":
    for target, seeds in SEEDS.items():
        folder = Path(sys.argv[1], target)
        folder.mkdir(parents=True, exist_ok=True)
        for number, seed in enumerate(seeds):
            data = seed if isinstance(seed, bytes) else seed.encode(errors="surrogatepass")
            (folder / str(number)).write_bytes(data)
