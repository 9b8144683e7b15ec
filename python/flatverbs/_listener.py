"""Listeners, which accept the connections that peers dial."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from ._closing import Resource
from ._connection import Connection, ConnectionClaim
from ._fast import uninterrupted
from ._info import address_of
from ._native import ffi, lib
from ._waiting import Arrivals, Descriptor

if TYPE_CHECKING:
    from ._device import Device


class Listener(Resource):
    """Connects clients in the background, from `Device.listen` until it is closed or dropped."""

    __slots__ = (
        *("__weakref__", "_accepted", "_closed", "_descriptor", "_device"),
        *("_handle", "_host", "_post_timeout"),
    )

    def __init__(self, device: Device, handle: Any, host: str, post_timeout: float | None) -> None:
        self._device = device
        self._handle = handle
        self._host = host
        self._post_timeout = post_timeout
        self._descriptor = Descriptor(handle, lib.fv_listener_fd)
        self._accepted: Arrivals[Connection] = Arrivals()
        self._closed = False

    @property
    def host(self) -> str:
        """The address that it was told to listen on."""
        return self._host

    @property
    def port(self) -> int:
        """The port that it listens on, which is the chosen one if it was given 0."""
        return int(lib.fv_listener_port(self._handle))

    @property
    def address(self) -> tuple[str, int]:
        """The numeric host and the port that it is bound to."""
        struct = ffi.new("fv_address *")
        lib.fv_listener_address(self._handle, struct)
        return address_of(struct)

    @property
    def closed(self) -> bool:
        """Whether it, its poller or its device has been closed."""
        return self._closed or self._device.closed

    def _claim(self) -> ConnectionClaim:
        return ConnectionClaim(self._device._handle)

    def _client(self, claim: ConnectionClaim, handle: Any) -> Connection:
        return claim.wrap(handle, self._post_timeout)

    def _fetch(self, timeout_ns: int) -> int:
        claim = self._claim()
        try:
            return int(lib.fv_listener_accept(self._handle, timeout_ns, claim.out))
        finally:
            if handle := claim.out[0]:
                self._keep(claim, handle)

    @uninterrupted
    def _keep(self, claim: ConnectionClaim, handle: Any) -> None:
        self._accepted += [self._client(claim, claim.watch(handle))]

    def accept(self, timeout: float | None = None) -> Connection:
        """Blocks until a client is connected, or raises `Timeout`. Other threads run meanwhile."""
        return self._accepted.take(self._fetch, timeout)

    async def accept_async(self, timeout: float | None = None) -> Connection:
        """As `accept`, on the running event loop. Cancelling it loses no client."""
        return await self._accepted.take_async(self._fetch, timeout, self._descriptor)

    def close(self) -> None:
        """Wakes those who wait to accept, and aborts the clients that were not accepted."""
        self._closed = True
        lib.fv_listener_close(self._handle)
        self._accepted.clear()

    def __repr__(self) -> str:
        state = ", closed" if self.closed else ""
        return f"<flatverbs.Listener on {self._host} port {self.port}{state}>"
