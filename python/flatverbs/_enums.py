"""The named values of level 2."""

from __future__ import annotations

import enum

from ._errors import InvalidArgument
from ._native import lib


class Access(enum.IntFlag):
    """What a peer may do to a region. Wherever one is taken, so are letters such as `"rw"`."""

    NONE = 0
    """Nothing: only this process can use the region."""
    READ = lib.FV_REMOTE_READ
    """Read it: `"r"`."""
    WRITE = lib.FV_REMOTE_WRITE
    """Write it: `"w"`."""
    ATOMIC = lib.FV_REMOTE_ATOMIC
    """Use atomics on it: `"a"`."""


class EndpointFlags(enum.IntFlag):
    """An endpoint's kind of link, if it is known, and its habits."""

    NONE = 0
    """The kind of link is unknown."""
    INFINIBAND = lib.FV_ENDPOINT_INFINIBAND
    """It is on InfiniBand."""
    ETHERNET = lib.FV_ENDPOINT_ETHERNET
    """It is on Ethernet."""
    SOFT = lib.FV_ENDPOINT_SOFT
    """It is on `soft0`."""
    LITTLE_ENDIAN_IMM = lib.FV_ENDPOINT_LITTLE_ENDIAN_IMM
    """Its immediates are not in network order."""
    ACCEPTS_PROBES = lib.FV_ENDPOINT_ACCEPTS_PROBES
    """A keepalive probe, which is a write of zero bytes, does it no harm."""


class Link(enum.IntEnum):
    """What a port is attached to."""

    INFINIBAND = lib.FV_ENDPOINT_INFINIBAND
    """An InfiniBand fabric."""
    ETHERNET = lib.FV_ENDPOINT_ETHERNET
    """Ethernet, by RoCE or iWARP."""
    SOFT = lib.FV_ENDPOINT_SOFT
    """The processes of this machine, by `soft0`."""


class Features(enum.IntFlag):
    """What a device can do beyond sends, writes and reads."""

    NONE = 0
    """None of these."""
    ATOMICS = lib.FV_FEATURE_ATOMICS
    """Remote atomics."""
    GRANTS = lib.FV_FEATURE_GRANTS
    """`Connection.grant`, which needs memory windows."""
    SHARED_RECVS = lib.FV_FEATURE_SHARED_RECVS
    """One receive queue (SRQ) for a whole group or poller."""
    IMMEDIATES = lib.FV_FEATURE_IMMEDIATES
    """The `imm` of a send or a write."""
    ENDPOINTS = lib.FV_FEATURE_ENDPOINTS
    """`Connection.connect`, groups, and the set-ups by TCP."""


class MessageKind(enum.IntEnum):
    """Whether a message is a send, or the notification of a write with `imm`."""

    SEND = lib.FV_MESSAGE_SEND
    """It carries data."""
    WRITE = lib.FV_MESSAGE_WRITE
    """It has no data, and says that a write has landed."""


class ConnectionState(enum.IntEnum):
    """Where a connection stands. `FAILED` includes a peer that has closed."""

    NEW = lib.FV_CONNECTION_NEW
    """It has no peer yet."""
    CONNECTING = lib.FV_CONNECTION_CONNECTING
    """It is being set up. Posts wait in the backlog."""
    CONNECTED = lib.FV_CONNECTION_CONNECTED
    """It works."""
    FAILED = lib.FV_CONNECTION_FAILED
    """It has failed, or its peer has ended. Messages that had arrived can be read."""
    CLOSED = lib.FV_CONNECTION_CLOSED
    """It has been closed or aborted on this side."""


class Ready(enum.IntFlag):
    """What `Poller.wait` reports. All but `FINISHED` stay set until they are dealt with."""

    NONE = 0
    """Nothing."""
    CLIENT = lib.FV_READY_CLIENT
    """The listener's `accept` would not wait."""
    MESSAGE = lib.FV_READY_MESSAGE
    """The member's `recv` would give a message."""
    ENDED = lib.FV_READY_ENDED
    """The member has failed or its peer has ended. Read what is left, and close it."""
    FINISHED = lib.FV_READY_FINISHED
    """More of the member's operations have finished. Ask for it with `Poller.watch`."""


class Setup(enum.IntEnum):
    """How `dial` and `listen` exchange endpoints. Names such as `"rdma_cm"` are taken too."""

    TCP = lib.FV_SETUP_TCP
    """flatverbs' own handshake; on iWARP, rdma_cm. It notices when the peer goes away."""
    RDMA_CM = lib.FV_SETUP_RDMA_CM
    """rdma_cm, which notices that too. The host is an address of the RDMA port."""
    PINGPONG = lib.FV_SETUP_PINGPONG
    """The TCP handshake of `ibv_rc_pingpong`."""
    ASYNC_RDMA = lib.FV_SETUP_ASYNC_RDMA
    """The TCP handshake of the async-rdma crate."""


_LETTERS = {"r": Access.READ, "w": Access.WRITE, "a": Access.ATOMIC}


def access_of(value: Access | str | int) -> int:
    """Returns the bits that letters or flags stand for."""
    if isinstance(value, str):
        if set(value) <= _LETTERS.keys():
            return sum(_LETTERS[letter] for letter in set(value))
    elif type(value) in (int, Access) and 0 <= value <= sum(_LETTERS.values()):
        return int(value)
    raise InvalidArgument(
        f'access is any of the letters "r" (read), "w" (write) and "a" (atomics), not {value!r}'
    )


def letters_of(access: int) -> str:
    """Returns access bits as letters."""
    return "".join(letter for letter, bit in _LETTERS.items() if access & bit)


def setup_of(value: Setup | str) -> Setup:
    """Returns the set-up that a name stands for."""
    try:
        return Setup[value.upper().replace("-", "_")] if isinstance(value, str) else Setup(value)
    except (KeyError, ValueError):
        raise InvalidArgument(
            f'setup is "tcp", "rdma_cm", "pingpong" or "async-rdma", not {value!r}'
        ) from None
