"""Gathers a group's addresses through a store, which may hold those of earlier groups and runs.

- `PREFIX/RANK` is that rank's address in hex. A rank of any release sets it, and reads the others'.
- `PREFIX/joined/DIGEST` is for the address with that digest. Its owner sets it to "-" before it
  publishes the address. A rank that has gathered a list with the address sets the list's digest.
- `PREFIX/list/DIGEST` is that list.

An address is an earlier one if nobody listens there, or if another group has gathered it.
The lists are for a slow rank, whose peers may have ended or gone on to their next group by the time
it looks. Ranks of release 1.0 set only the first key, and `get` may block on one that is missing.
"""

from __future__ import annotations

import hashlib
import ipaddress
import socket
import time
from contextlib import suppress
from typing import Any, Protocol

from ._errors import DecodeError, Timeout
from ._native import lib
from ._waiting import Deadline, call_aside

_SIZE: int = lib.FV_GROUP_ADDRESS_SIZE
_HOST, _PORT = slice(32, 48), slice(48, 50)
_NOT_YET = "-"
_LONGEST_PAUSE = 0.1
_PROBE_TIMEOUT = 2.0
_PEEK_TIMEOUT = 1.0

_published: set[str] = set()
"""The keys of this process's own addresses. A peer may have set one since a call timed out."""

_gathered: set[str] = set()
"""The digests of the addresses that this process has gathered, which need no look at a store."""


class Store(Protocol):
    """What `Group.join_store` uses of a store. For a missing key, `get` waits or gives None."""

    def set(self, key: str, value: Any, /) -> object: ...

    def get(self, key: str, /) -> Any: ...


def _digest(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()[:32]


def _addresses(key: str, text: str, count: int) -> list[bytes]:
    try:
        data = bytes.fromhex(text)
    except ValueError:
        data = b""
    if len(data) != count * _SIZE or not data.startswith(b"FVG"):
        raise DecodeError(f"cannot join the group: {key!r} in the store is no address")
    return [data[at : at + _SIZE] for at in range(0, len(data), _SIZE)]


def _silence(address: bytes, patience: float) -> str | None:
    """Returns where and how an address's listener fails to answer, if it does."""
    host, port = ipaddress.IPv6Address(address[_HOST]), int.from_bytes(address[_PORT], "big")
    name = str(host.ipv4_mapped or host)
    try:
        socket.create_connection((name, port), patience).close()
    except OSError as error:
        return f"{name} port {port} ({error})"
    return None


class Rendezvous:
    """One rank's turn at a store."""

    def __init__(self, store: Store, prefix: str, own: bytes, timeout: float | None) -> None:
        self._store = store
        self._prefix = prefix
        self._own = own
        self._deadline = Deadline(timeout)
        self._can_peek = True

    def gather(self, rank: int, size: int) -> list[bytes]:
        """Publishes this rank's address, and returns those of all ranks."""
        key = self._joined_key(self._own)
        if key not in _published or self._peek(key) is None:
            self._store.set(key, _NOT_YET)
            _published.add(key)
        self._store.set(f"{self._prefix}/{rank}", self._own.hex())
        addresses = self._collect(rank, size)
        whole = b"".join(addresses)
        name = _digest(whole)
        self._store.set(f"{self._prefix}/list/{name}", whole.hex())
        for address in addresses:
            self._store.set(self._joined_key(address), name)
        _gathered.update(map(_digest, addresses))
        return addresses

    def _joined_key(self, address: bytes) -> str:
        return f"{self._prefix}/joined/{_digest(address)}"

    def _get(self, key: str) -> str | None:
        value = self._store.get(key)
        return value if value is None or isinstance(value, str) else value.decode(errors="replace")

    def _peek(self, key: str) -> str | None:
        """Reads a key that nobody may ever set."""
        # While a `get` of torch's waits, so does every other call on that store.
        if check := getattr(self._store, "check", None):
            return self._get(key) if check([key]) else None
        found: list[str | None] = []
        with suppress(Exception):  # as from a store whose `get` gives up
            if not call_aside(lambda: found.append(self._get(key)), Deadline(_PEEK_TIMEOUT)):
                self._can_peek = False
                self._store.set(key, _NOT_YET)  # which ends that `get`
        return found[0] if found else None

    def _is_gathered(self, address: bytes) -> bool:
        return _digest(address) in _gathered or (
            self._can_peek and self._peek(self._joined_key(address)) not in (None, _NOT_YET)
        )

    def _address(self, rank: int) -> bytes | str:
        """Returns a rank's address, or why the store has none to join."""
        key = f"{self._prefix}/{rank}"
        if (text := self._get(key)) is None:
            return (
                f"nobody has set {key!r} in the store; "
                "check that this rank has started, and uses the same prefix"
            )
        [address] = _addresses(key, text, 1)
        left = self._deadline.left()
        patience = _PROBE_TIMEOUT if left is None else min(left + _LONGEST_PAUSE, _PROBE_TIMEOUT)
        if silence := _silence(address, patience):
            cause = f"may be left from an earlier run, as nobody answers at {silence}"
        elif self._is_gathered(address):
            cause = "is still the address of an earlier group"
        else:
            return address
        return (
            f"{key!r} in the store {cause}; "
            "check that this rank is running, or give each group and each run a prefix of its own"
        )

    def _list_of_a_peer(self, size: int) -> list[bytes] | None:
        name = self._get(self._joined_key(self._own))
        if name in (None, _NOT_YET):
            return None
        key = f"{self._prefix}/list/{name}"
        return _addresses(key, self._get(key) or "", size)

    def _collect(self, rank: int, size: int) -> list[bytes]:
        found: list[bytes] = []
        pause = 0.001
        while len(found) < size:
            address = self._own if len(found) == rank else self._address(len(found))
            if isinstance(address, bytes):
                found.append(address)
            elif addresses := self._list_of_a_peer(size):
                return addresses
            elif self._deadline.left() == 0:
                raise Timeout(f"cannot join the group: {address}")
            else:
                time.sleep(pause)
                pause = min(2 * pause, _LONGEST_PAUSE)
        return self._list_of_a_peer(size) or found
