"""Addresses as the socket module has them, and as C does."""

import socket
import struct
from typing import Any, TypeAlias

from .._arguments import c_string, unsigned
from .._errors import Unreachable
from .._native import ffi

Address: TypeAlias = tuple[str, int]
"""A host and a port. An IPv6 host may end in a scope, as in "fe80::1%eth0"."""

_FAMILY_AND_PORT = struct.Struct("=H2s")
_IPV4 = struct.Struct("=H2s4s8x")
_IPV6 = struct.Struct("=H2s4x16sI")
_STORAGE_SIZE = 128


def pack(address: Address) -> Any:
    """Returns the `struct sockaddr` of an address. Looking a name up may block."""
    host, number = address
    c_string("host", host)
    port = unsigned("port", number, 16).to_bytes(2, "big")
    try:
        family, *_, found = socket.getaddrinfo(host or "0.0.0.0", None, type=socket.SOCK_STREAM)[0]
    except (socket.gaierror, UnicodeError) as error:
        raise Unreachable(f"cannot look up the host {host!r}: {error}") from None
    raw = socket.inet_pton(family, str(found[0]).partition("%")[0])
    if family == socket.AF_INET:
        packed = _IPV4.pack(family, port, raw)
    else:
        packed = _IPV6.pack(family, port, raw, found[-1])
    storage = ffi.new("uint64_t[]", _STORAGE_SIZE // 8)
    ffi.memmove(storage, packed, len(packed))
    return storage


def unpack(sockaddr: Any) -> Address | None:
    """Returns the address in an id's `struct sockaddr_storage`, or None if it has none yet."""
    raw = bytes(ffi.buffer(ffi.cast("char *", sockaddr), _IPV6.size))
    family, port = _FAMILY_AND_PORT.unpack_from(raw)
    if family == socket.AF_INET:
        host = socket.inet_ntop(family, _IPV4.unpack_from(raw)[2])
    elif family == socket.AF_INET6:
        *_, packed, scope = _IPV6.unpack(raw)
        host = socket.inet_ntop(family, packed) + (f"%{scope}" if scope else "")
    else:
        return None
    return host, int.from_bytes(port, "big")
