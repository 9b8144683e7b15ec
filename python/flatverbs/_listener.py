"""Listeners, which accept the connections that peers dial."""

from __future__ import annotations

from functools import partial
from typing import Any

from ._closing import Resource
from ._connection import Connection, connection_claim, own_connection
from ._errors import check
from ._native import lib
from ._waiting import Descriptor, persist


class Listener(Resource):
    """Connects clients in the background, from `Device.listen` until it is closed or dropped."""

    __slots__ = (
        *("__weakref__", "_closed", "_descriptor", "_device"),
        *("_handle", "_host", "_post_timeout"),
    )

    def __init__(
        self, device: Resource, handle: Any, host: str, post_timeout: float | None
    ) -> None:
        self._device = device
        self._handle = handle
        self._host = host
        self._post_timeout = post_timeout
        self._descriptor = Descriptor(handle, lib.fv_listener_fd, None)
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
    def closed(self) -> bool:
        """Whether it or its device has been closed."""
        return self._closed or self._device.closed

    def _attempt(self, accepted: list[Connection], timeout_ns: int) -> int:
        claim, results = connection_claim(), []
        accept = partial(lib.fv_listener_accept, self._handle, timeout_ns)
        if handle := claim.acquire(lambda out: results.append(accept(out))):
            accepted.append(own_connection(claim, handle, self._post_timeout))
        return int(results[0])

    def accept(self, timeout: float | None = None) -> Connection:
        """Blocks until a client is connected, or raises `Timeout`. Other threads run meanwhile."""
        accepted: list[Connection] = []
        check(persist(partial(self._attempt, accepted), timeout))
        return accepted[0]

    async def accept_async(self, timeout: float | None = None) -> Connection:
        """As `accept`, on the running event loop. Cancelling it loses no client."""
        accepted: list[Connection] = []
        check(await self._descriptor.persist(partial(self._attempt, accepted), timeout, self))
        return accepted[0]

    def close(self) -> None:
        """Wakes those who wait to accept, and aborts the clients that were not accepted."""
        self._closed = True
        lib.fv_listener_close(self._handle)

    def __repr__(self) -> str:
        state = ", closed" if self.closed else ""
        return f"<flatverbs.Listener on {self._host} port {self.port}{state}>"
