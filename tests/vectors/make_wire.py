"""Prints wire.json from the layouts in the manual, using none of flatverbs' own code."""

import ipaddress
import json
import struct
import zlib

FIELDS = ("qp_num", "lid", "gid", "psn", "mtu", "max_rd_atomic", "max_message", "port", "flags")
COUNTING_GID = "2001:db8:1011:1213:1415:1617:1819:1a1b"
FULL_GID = ":".join(["ffff"] * 8)
ENDPOINTS = {
    "roce": (0x12, 0, "::ffff:192.0.2.10", 0, 4096, 16, 4096, 1, 0x12),
    "infiniband": (0x4D2, 12, "fe80::200:5eff:fe00:5301", 0x5E5383, 2048, 4, 65536, 2, 0x11),
    "bytes_differ": (0x010203, 0x0405, COUNTING_GID, 0x060708, 256, 9, 0x0A0B0C0D, 14, 0x0C),
    "zero": (0, 0, "::", 0, 0, 0, 0, 0, 0),
    "largest": (0xFFFFFF, 0xFFFF, FULL_GID, 0xFFFFFF, 4096, 255, 2**32 - 1, 255, 0x1C),
    "three_fields": (0xABCDEF, 0x1234, "2001:db8::10", 0, 0, 0, 0, 0, 0),
}
REGIONS = {
    "read_write": (0x7F2E5F64B000, 65536, 0x2440, 3),
    "bytes_differ": (0x0102030405060708, 0x1112131415161718, 0x21222324, 7),
    "empty": (0, 0, 0, 1),
}
TOKEN = bytes(range(0xA0, 0xB0))
GROUP_ADDRESSES = {
    "ipv4": (3, 8, 4096, TOKEN.hex(), "::ffff:192.0.2.10", 7471),
    "bytes_differ": (0x010203, 0x040506, 0x0708090A, TOKEN.hex(), COUNTING_GID, 0x0B0C),
}
GREETINGS = {
    "alone": (0, bytes(16).hex(), "roce"),
    "bytes_differ": (0x01020304, TOKEN.hex(), "bytes_differ"),
}
POOL_REGIONS = [
    (0x0102030405060708, 0x1112131415, 0x21222324, 3),
    (0x7F2E5F64B000, 65536, 0x2440, 2),
]
POOLS = [(0, 1, 0x313233, 4096, 8192, 0x4142), (1, 0, 64, 256, 256, 16)]
TENSORS = {
    (0, 0, 8, 24, 24, 1): ("h.0.w\u00e9ight", "float32", [(2, 1), (3, 2)]),
    (1, 0, 0, 2, 2, 1): ("step", "bfloat16", []),
}
TRAILERS = {
    "usual": (0x7F2E5F64B000, 0x2440, 64),
    "bytes_differ": (0x0102030405060708, 0x11121314, 0x21222324),
}


def framed(magic, fields):
    body = magic + b"\x01" + fields
    body += struct.pack(">I", zlib.crc32(body))
    return {"native": body.hex(), "text": f"{magic.decode().lower()}-{body[3:].hex()}"}


def endpoint(name, values):
    qp_num, lid, gid_text, psn, mtu, reads, max_message, port, flags = values
    gid = ipaddress.IPv6Address(gid_text).packed
    native = struct.pack(">IIHH", qp_num << 8 | port, psn << 8 | reads, lid, mtu)
    native += struct.pack(">16sIH6x", gid, max_message, flags)
    pingpong = f"{lid:04x}:{qp_num:06x}:{psn:06x}:{gid.hex()}\0".encode()
    qp_info = (qp_num, psn, lid, gid, port or 1, mtu.bit_length() - 8)
    return {
        "name": name,
        "fields": dict(zip(FIELDS, values, strict=True)),
        "gid_bytes": gid.hex(),
        **framed(b"FVE", native),
        "async-rdma": None if psn else struct.pack("<IH16s", qp_num, lid, gid).hex(),
        "pingpong": pingpong.hex(),
        "py-ibverbs": struct.pack(">IIH16sBB", *qp_info).hex() if mtu else None,
    }


def region(name, values):
    return {
        "name": name,
        "fields": dict(zip(("address", "length", "rkey", "access"), values, strict=True)),
        **framed(b"FVR", struct.pack(">QQIB3x", *values)),
    }


def group_address(name, values):
    rank, size, max_message, token, host, port = values
    packed = bytes.fromhex(token), ipaddress.IPv6Address(host).packed
    fields = struct.pack(">III16s16sH10x", rank, size, max_message, *packed, port)
    labels = "rank", "size", "max_message", "token", "host", "port"
    return {
        "name": name,
        "fields": dict(zip(labels, values, strict=True)),
        "native": framed(b"FVG", fields)["native"],
    }


def greeting(name, values):
    rank, token, endpoint_name = values
    sender = endpoint(endpoint_name, ENDPOINTS[endpoint_name])["native"]
    fields = struct.pack(">I16s20x48s", rank, bytes.fromhex(token), bytes.fromhex(sender))
    return {
        "name": name,
        "fields": {"rank": rank, "token": token, "endpoint": sender},
        "native": framed(b"FVH", fields)["native"],
    }


def pools(magic, entries, labels=()):
    body = b"".join(struct.pack(">QQIB3x", *each) for each in POOL_REGIONS)
    body += b"".join(struct.pack(">IIQQQQ", *each) for each in entries)
    for name, dtype, dimensions in labels:
        body += f"{name}\0{dtype}\0".encode() + bytes([len(dimensions)])
        body += b"".join(struct.pack(">QQ", *each) for each in dimensions)
    counts = struct.pack(">QII", 24 + len(body), len(POOL_REGIONS), len(entries))
    return framed(magic, counts + body)["native"]


def trailer(name, values):
    return {
        "name": name,
        "fields": dict(zip(("address", "rkey", "buffers"), values, strict=True)),
        "native": framed(b"FVM", struct.pack(">QII8x", *values))["native"],
    }


if __name__ == "__main__":
    vectors = {
        "endpoints": [endpoint(*item) for item in ENDPOINTS.items()],
        "regions": [region(*item) for item in REGIONS.items()],
        "group_addresses": [group_address(*item) for item in GROUP_ADDRESSES.items()],
        "greetings": [greeting(*item) for item in GREETINGS.items()],
        "blocks": pools(b"FVK", POOLS),
        "tensors": pools(b"FVT", TENSORS, TENSORS.values()),
        "trailers": [trailer(*item) for item in TRAILERS.items()],
        "ready": b"R".hex(),
        "refusal": {"reason": "no room", "native": b"FVNno room".hex()},
    }
    print(json.dumps(vectors, indent=1))
