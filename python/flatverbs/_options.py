"""The keyword arguments that shape a connection."""

from __future__ import annotations

from typing import Any, TypedDict

from ._arguments import nanoseconds, sized, unsigned
from ._enums import Setup, setup_of
from ._native import lib

_POST_TIMEOUT = 30.0


class ConnectionOptions(TypedDict, total=False):
    """What `connection`, `dial`, `listen`, `poller` and `group` take. Times are in seconds."""

    send_depth: int
    """Requests in the device at once: 128."""
    recv_depth: int
    """Messages that can wait unread: 128, or what fits in 512 KiB."""
    max_message: int
    """The longest send, either way: 4096; at most 1 GiB."""
    max_inline: int
    """Bytes that travel in the request: 128, or what the device grants."""
    backlog: int
    """Unfinished operations before posting has to wait: 65536."""
    post_timeout: float | None
    """How long posting off an event loop waits for room in the backlog: 30. None is forever."""
    setup: Setup | str
    """How `dial` and `listen` exchange endpoints: `"tcp"`."""
    spin: float
    """How long a wait spins before it sleeps: 50e-6."""
    keepalive: float | None
    """Probes an idle flatverbs peer this often: 4, unless a socket tells. None is never."""
    mtu: int
    """In bytes: the port's."""
    psn: int
    """The first packet number: random if dialled or accepted, else 0."""
    max_rd_atomic: int
    """Reads and atomics in flight: 16, or the device's limit."""
    ack_timeout: int
    """`timeout` of ibv_modify_qp(3), 4.096 us * 2**n: 18."""
    retry_cnt: int
    """Retries before the peer counts as dead: 6."""
    rnr_retry: int
    """Retries while the peer has no room for a message: 7, which is forever."""
    min_rnr_timer: int
    """The code of the pause between those: 12, which is 0.64 ms."""
    masked_retries: int
    """Lost races before a masked atomic fails the connection: 65536."""


class Settings:
    """Options, split into the struct for C and what Python does itself."""

    __slots__ = ("post_timeout", "struct")

    def __init__(self, options: ConnectionOptions) -> None:
        self.post_timeout = options.get("post_timeout", _POST_TIMEOUT)
        self.struct = sized("fv_connection_options")
        self.struct.post_timeout_ns = 1  # the least: a channel does its own waiting
        for name, value in options.items():
            if name not in ConnectionOptions.__annotations__:
                known = ", ".join(ConnectionOptions.__annotations__)
                raise TypeError(f"a connection has no option {name!r}; it has {known}")
            if value is not None:
                self._set(name, value)
        if not options.get("keepalive", True):
            self.struct.keepalive_ns = lib.FV_FOREVER

    def _set(self, name: str, value: Any) -> None:
        # To C, 0 means the default.
        if name == "setup":
            self.struct.setup = setup_of(value)
        elif name == "post_timeout":
            nanoseconds(name, value)  # only to check it
        elif name == "spin":
            self.struct.spin_ns = nanoseconds(name, value) or 1
        elif name == "keepalive":
            self.struct.keepalive_ns = nanoseconds(name, value) or 1
        else:
            setattr(self.struct, name, unsigned(name, value, 31) or lib.FV_OPTION_ZERO)
