"""A client of examples/c/kv_server.c. examples/README.md has the protocol and the limits.

Usage: kv_client.py HOST PORT put KEY    stores standard input
       kv_client.py HOST PORT get KEY    writes the value to standard output
"""

import os
import sys

import flatverbs as fv


def ask(conn: fv.Connection, request: bytes) -> bytes:
    conn.send(request)
    reply = conn.recv().data
    if not reply.startswith(b"+"):
        raise ValueError(reply[1:].decode(errors="replace"))
    return reply[1:]


def put(dev: fv.Device, conn: fv.Connection, key: bytes, value: bytes) -> None:
    # The server answers once it has read the value, so the region must last until then.
    with dev.register(value, remote="r") as source:
        ask(conn, b"P" + source.remote.to_bytes() + key)


def get(dev: fv.Device, conn: fv.Connection, key: bytes) -> bytearray:
    # The server keeps this value until our next request, whatever others put meanwhile.
    remote = fv.RemoteRegion.from_bytes(ask(conn, b"G" + key))
    value = bytearray(remote.length)
    with dev.register(value) as destination:
        conn.read(destination, remote).wait()
    return value


def main(host: str, port: str, verb: str, key: str) -> None:
    with fv.open() as dev, dev.dial(host, int(port)) as conn:
        if verb == "put":
            put(dev, conn, os.fsencode(key), sys.stdin.buffer.read())
        else:
            sys.stdout.buffer.write(get(dev, conn, os.fsencode(key)))


if __name__ == "__main__":
    if len(sys.argv) != 5 or sys.argv[3] not in ("put", "get"):
        sys.exit(__doc__)
    try:
        main(*sys.argv[1:])
    except (fv.Error, ValueError) as error:
        sys.exit(f"kv_client: {error}")
