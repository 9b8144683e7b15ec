"""Connections: setting one up, receiving, and ending it."""

from __future__ import annotations

import atexit
import errno
from contextlib import suppress
from functools import partial
from typing import Any
from weakref import WeakValueDictionary

from ._arguments import c_string, unsigned
from ._channel import Channel, failure_of
from ._closing import Draining
from ._endpoint import Endpoint
from ._enums import ConnectionState
from ._errors import Closed, Error, WrongProcess
from ._info import ConnectionInfo, connection_info, query_connection
from ._lifetime import Claim, sweep
from ._message import Inbox, Message
from ._native import ffi, lib
from ._operation import Cells, Operation
from ._waiting import NAP_NS, Deadline, Descriptor, persist

CLOSE_TIMEOUT = 10.0
LOOP_LINGER_NS = 5_000_000
"""How long closing may hold up an event loop, while it waits for the peer to hang up too."""
_EXIT_TIMEOUT = 1.0

_connections: WeakValueDictionary[int, Connection] = WeakValueDictionary()


class Connection(Channel, Draining):
    """A reliable connection to one peer. Any number of threads and tasks can share it.

    It comes from `Device.connection`, `Device.dial`, `Listener.accept` or a `Group`. The first
    failure ends it, and every later call raises that, once the messages that had arrived are read.
    A `with` block closes it, or aborts it if the block raises. Dropping it aborts it.
    """

    __slots__ = ("__weakref__", "_inbox")

    def __init__(
        self, handle: Any, descriptor: Descriptor, cells: Cells, post_timeout: float | None
    ) -> None:
        super().__init__(handle, descriptor, cells, post_timeout)
        self._inbox = Inbox(handle, lib.fv_connection_recv, descriptor, partial(failure_of, handle))
        _connections[id(self)] = self

    @property
    def endpoint(self) -> Endpoint:
        """What the peer needs for its `connect`. Send it over any channel."""
        struct = ffi.new("fv_endpoint *")
        self._check(lib.fv_connection_endpoint(self._handle, struct))
        return Endpoint._of(struct[0])

    @property
    def info(self) -> ConnectionInfo:
        """The state, the limits, and the count of pending requests of each kind, as of now."""
        return connection_info(self._handle)

    @property
    def closed(self) -> bool:
        """Whether it has been closed or aborted on this side."""
        return bool(query_connection(self._handle).state == ConnectionState.CLOSED)

    def connect(self, peer: Endpoint) -> None:
        """Connects to the peer's endpoint, with the smaller of each limit.

        It does not wait for the peer. Meet at a barrier afterwards, or an early send costs one
        retry timeout.
        """
        if not isinstance(peer, Endpoint):
            raise TypeError(
                f"connect needs an Endpoint, not {type(peer).__name__}; "
                "use Endpoint.from_bytes or Endpoint.parse"
            )
        self._check(lib.fv_connection_connect(self._handle, peer._struct))

    def _dial(self, host: str, port: int) -> None:
        address = c_string("host", host), unsigned("port", port, 16)
        self._check(lib.fv_connection_dial(self._handle, *address))

    def wait_connected(self, timeout: float | None = None) -> None:
        """Blocks until a group's connection is made, and starts that if need be."""
        self._check(persist(partial(lib.fv_connection_wait_connected, self._handle), timeout))

    async def wait_connected_async(self, timeout: float | None = None) -> None:
        """As `wait_connected`, on the running event loop."""
        attempt = partial(lib.fv_connection_wait_connected, self._handle)
        self._check(await self._descriptor.persist(attempt, timeout, line=self))

    def recv(self, timeout: float | None = None) -> Message:
        """Blocks until a message has arrived, or raises `Timeout`. Other threads run meanwhile."""
        return self._inbox.take(timeout)

    async def recv_async(self, timeout: float | None = None) -> Message:
        """As `recv`, on the running event loop. Cancelling it loses no message."""
        return await self._inbox.take_async(timeout)

    def _last(self, ticket: int) -> Operation[None]:
        operation: Operation[None] = Operation()
        operation._channel, operation._ticket = self, ticket
        return operation

    def drain(self, timeout: float | None = None) -> None:
        """Blocks until everything that has been posted so far has finished."""
        if ticket := query_connection(self._handle).last_ticket:
            self._last(ticket).wait(timeout)
        sweep(thorough=True)

    async def drain_async(self, timeout: float | None = None) -> None:
        """As `drain`, on the running event loop."""
        if ticket := query_connection(self._handle).last_ticket:
            await self._last(ticket).wait_async(timeout)
        sweep(thorough=True)

    def _unfinished(self) -> Operation[None] | None:
        """Returns the last operation if closing has to wait for it."""
        with suppress(WrongProcess):
            info = query_connection(self._handle)
            if info.finished_ticket < info.last_ticket and info.state < ConnectionState.FAILED:
                return self._last(info.last_ticket)
        return None

    def _finish(self, timeout: float | None) -> None:
        if operation := self._unfinished():
            with suppress(Closed, WrongProcess):
                operation.wait(timeout)

    async def _finish_async(self, timeout: float | None) -> None:
        if operation := self._unfinished():
            with suppress(Closed, WrongProcess):
                await operation.wait_async(timeout)

    def _close_now(self, linger_ns: int) -> None:
        # Only what other threads posted meanwhile can be unfinished, and their waits tell them.
        result = lib.fv_connection_close(self._handle, linger_ns)
        if result not in (-errno.ETIMEDOUT, -errno.EINTR):
            self._check(result)

    def close(self, timeout: float | None = CLOSE_TIMEOUT) -> None:
        """Waits for unfinished operations, and closes. Closing again does nothing.

        If one of them fails or the time runs out, it raises that, and is closed all the same.
        Waiters are woken, unread messages are dropped, and the device is done with all memory.
        """
        try:
            self._finish(timeout)
            self._close_now(NAP_NS)
        finally:
            self.abort()

    async def close_async(self, timeout: float | None = CLOSE_TIMEOUT) -> None:
        """As `close`, on the running event loop."""
        try:
            await self._finish_async(timeout)
            self._close_now(LOOP_LINGER_NS)
        finally:
            self.abort()

    def abort(self) -> None:
        """Closes at once. Unfinished operations may or may not have taken effect."""
        lib.fv_connection_abort(self._handle)
        self._forget()
        sweep(thorough=True)

    def _forget(self) -> None:
        self._granted.clear()
        self._inbox.rescued.clear()

    def __repr__(self) -> str:
        try:
            info = self.info
        except WrongProcess:
            return "<flatverbs.Connection of the parent process>"
        peer = f" to {info.peer}" if info.remote else ""
        return f"<flatverbs.Connection {info.local.qp_num:#x}{peer}, {info.state.name.lower()}>"


def connection_claim() -> Claim:
    """Returns the claim for a connection of the caller's, which keeps its cells alive."""
    return Claim("fv_connection", lib.fv_connection_release, Cells())


def own_connection(claim: Claim, handle: Any, post_timeout: float | None) -> Connection:
    """Wraps the handle that such a claim has acquired."""
    descriptor = Descriptor(handle, lib.fv_connection_fd, lib.fv_connection_arm)
    return Connection(handle, descriptor, claim.kept, post_timeout)


@atexit.register
def _finish_at_exit() -> None:
    """Gives a program's last, unwaited sends a moment to leave, as a socket's would."""
    deadline = Deadline(_EXIT_TIMEOUT)
    for reference in _connections.valuerefs():
        if connection := reference():
            with suppress(Error):
                connection._finish(deadline.left())
