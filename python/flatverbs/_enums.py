"""The named values of level 2."""

from __future__ import annotations

import enum

from ._errors import InvalidArgument
from ._native import lib


class Access(enum.IntFlag):
    """What a peer may do to a region. Wherever one is taken, so are letters such as `"rw"`."""

    NONE = 0
    READ = lib.FV_REMOTE_READ
    WRITE = lib.FV_REMOTE_WRITE
    ATOMIC = lib.FV_REMOTE_ATOMIC


class EndpointFlags(enum.IntFlag):
    """An endpoint's kind of link, if it is known, and its habits."""

    NONE = 0
    INFINIBAND = lib.FV_ENDPOINT_INFINIBAND
    ETHERNET = lib.FV_ENDPOINT_ETHERNET
    SOFT = lib.FV_ENDPOINT_SOFT
    LITTLE_ENDIAN_IMM = lib.FV_ENDPOINT_LITTLE_ENDIAN_IMM
    ACCEPTS_PROBES = lib.FV_ENDPOINT_ACCEPTS_PROBES


class Link(enum.IntEnum):
    """What a port is attached to."""

    INFINIBAND = lib.FV_ENDPOINT_INFINIBAND
    ETHERNET = lib.FV_ENDPOINT_ETHERNET
    SOFT = lib.FV_ENDPOINT_SOFT


class Features(enum.IntFlag):
    """What a device can do beyond sends, writes and reads."""

    NONE = 0
    ATOMICS = lib.FV_FEATURE_ATOMICS
    GRANTS = lib.FV_FEATURE_GRANTS
    SHARED_RECVS = lib.FV_FEATURE_SHARED_RECVS
    IMMEDIATES = lib.FV_FEATURE_IMMEDIATES
    ENDPOINTS = lib.FV_FEATURE_ENDPOINTS


class MessageKind(enum.IntEnum):
    """Whether a message is a send, or the notification of a write with `imm`."""

    SEND = lib.FV_MESSAGE_SEND
    WRITE = lib.FV_MESSAGE_WRITE


class ConnectionState(enum.IntEnum):
    """Where a connection stands. `FAILED` includes a peer that has closed."""

    NEW = lib.FV_CONNECTION_NEW
    CONNECTING = lib.FV_CONNECTION_CONNECTING
    CONNECTED = lib.FV_CONNECTION_CONNECTED
    FAILED = lib.FV_CONNECTION_FAILED
    CLOSED = lib.FV_CONNECTION_CLOSED


class Ready(enum.IntFlag):
    """What `Poller.wait` reports. All but `FINISHED` stay set until they are dealt with."""

    NONE = 0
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
    RDMA_CM = lib.FV_SETUP_RDMA_CM
    PINGPONG = lib.FV_SETUP_PINGPONG
    ASYNC_RDMA = lib.FV_SETUP_ASYNC_RDMA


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
