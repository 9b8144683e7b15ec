"""Connections: setting one up, receiving, and ending it."""

from __future__ import annotations

import errno
from functools import partial
from typing import TYPE_CHECKING, Any

from ._channel import Channel
from ._closing import Draining
from ._endpoint import Endpoint
from ._enums import ConnectionState
from ._errors import WrongProcess
from ._exit import WorkClaim
from ._info import ConnectionInfo, address_of, connection_info, failure_of, query_connection
from ._lifetime import sweep
from ._message import Inbox, Message
from ._native import ffi, lib
from ._operation import Cells, Drain
from ._waiting import Descriptor, persist

if TYPE_CHECKING:
    from ._parts import Memory


class Connection(Channel, Draining):
    """A reliable connection to one peer. Any number of threads and tasks can share it.

    It comes from `Device.connection`, `Device.dial`, `Listener.accept`, a `Poller` or a `Group`.
    The first failure ends it, and every later call raises that, once the messages that had arrived
    are read.

    A `with` block closes it, or aborts it if the block raises anything but `SystemExit`.
    """

    __slots__ = ("__weakref__", "_inbox")

    def __init__(
        self, handle: Any, descriptor: Descriptor, cells: Cells, post_timeout: float | None
    ) -> None:
        super().__init__(handle, descriptor, cells, post_timeout)
        rank = descriptor.rank
        self._inbox = Inbox(
            handle,
            lib.fv_connection_recv,
            descriptor,
            lambda code, _: failure_of(handle, rank, code),
            has_shortcuts=True,
        )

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

    def _address(self, side: int) -> tuple[str, int] | None:
        both = ffi.new("fv_address[2]")
        result = lib.fv_connection_addresses(self._handle, both, both + 1)
        if result == -errno.ENOTCONN:
            return None
        self._check(result)
        return address_of(both[side])

    @property
    def local_address(self) -> tuple[str, int] | None:
        """This side's numeric host and port, if it was dialled or accepted."""
        return self._address(0)

    @property
    def peer_address(self) -> tuple[str, int] | None:
        """The peer's numeric host and port, if it was dialled or accepted. It outlasts the peer."""
        return self._address(1)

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

    def wait_connected(self, timeout: float | None = None) -> None:
        """Blocks until a group's connection is made, and starts that if need be."""
        self._check(persist(partial(lib.fv_connection_wait_connected, self._handle), timeout))

    async def wait_connected_async(self, timeout: float | None = None) -> None:
        """As `wait_connected`, on the running event loop."""
        attempt = partial(lib.fv_connection_wait_connected, self._handle)
        self._check(await self._descriptor.persist(attempt, timeout, line=self))

    def recv(self, timeout: float | None = None) -> Message:
        """Blocks until a message has arrived, or raises `Timeout`. Other threads run meanwhile."""
        return self._inbox[timeout] or self._inbox.take(timeout)

    async def recv_async(self, timeout: float | None = None) -> Message:
        """As `recv`, on the running event loop. Cancelling it loses no message."""
        inbox = self._inbox
        if self._descriptor.must_give_way(timeout):
            await self._descriptor.give_way()
        return inbox[0] or inbox.spin(timeout) or await inbox.watch(timeout)

    def recv_into(self, buffer: Memory, timeout: float | None = None) -> Message:
        """As `recv`, but a send's `length` bytes go to the start of `buffer`, and `data` is empty.

        That spares a long message a copy; up to 4096 bytes, `recv` is faster. `buffer` is any
        writable buffer, region or tensor in the CPU's memory. A message that does not fit
        raises `MessageTooLong`, and stays first in line. An interrupted call may change `buffer`.
        """
        slot = self._inbox.slot_over(buffer)
        try:
            return self._inbox.take(timeout, slot)
        except BaseException:
            slot.let_go()
            raise

    async def recv_into_async(self, buffer: Memory, timeout: float | None = None) -> Message:
        """As `recv_into`, on the running event loop. Cancelling it loses no message."""
        slot = self._inbox.slot_over(buffer)
        try:
            return await self._inbox.take_async(timeout, slot)
        except BaseException:
            slot.let_go()
            raise

    def recv_many(self, limit: int, timeout: float | None = None) -> list[Message]:
        """As `recv`, and adds messages that have come behind that one, up to `limit` in all.

        It waits only for the first, and takes the lock and polls once for all. So it may leave some
        for the next call, as it also does beyond 256 messages or 64 KiB.
        """
        return self._inbox.take_many(limit, timeout)

    async def recv_many_async(self, limit: int, timeout: float | None = None) -> list[Message]:
        """As `recv_many`, on the running event loop. Cancelling it loses no message."""
        return await self._inbox.take_many_async(limit, partial(self.recv_async, timeout))

    def _last(self, ticket: int) -> Drain:
        operation = Drain()
        operation._channel, operation._ticket = self, ticket
        return operation

    def drain(self, timeout: float | None = None) -> None:
        """Blocks until everything that has been posted so far has finished."""
        if ticket := query_connection(self._handle).last_ticket:
            self._last(ticket).wait(timeout)
        sweep()

    async def drain_async(self, timeout: float | None = None) -> None:
        """As `drain`, on the running event loop."""
        if ticket := query_connection(self._handle).last_ticket:
            await self._last(ticket).wait_async(timeout)
        sweep()

    def _shutdown(self, timeout_ns: int) -> int:
        return int(lib.fv_connection_shutdown(self._handle, timeout_ns))

    async def _shutdown_async(self, timeout: float | None) -> int:
        return await self._descriptor.persist(self._shutdown, timeout, line="shutdown")

    def abort(self) -> None:
        """Closes at once. Unfinished operations may or may not have taken effect."""
        lib.fv_connection_abort(self._handle)
        self._forget()
        sweep()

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


class ConnectionClaim(WorkClaim):
    """The claim for a connection of the caller's, which keeps its cells alive."""

    __slots__ = ()

    noun = "connection"
    shutdown = lib.fv_connection_shutdown

    def __init__(self, device: Any) -> None:
        super().__init__(lib.fv_connection_release, Cells(), device)

    def connections(self) -> list[Any]:
        return [self.out[0]]

    def wrap(self, handle: Any, post_timeout: float | None) -> Connection:
        """Returns the object for the handle that this watches."""
        descriptor = Descriptor(handle, lib.fv_connection_fd, lib.fv_connection_arm)
        return Connection(handle, descriptor, self.kept, post_timeout)
