"""Messages of any size."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from itertools import count
from typing import TYPE_CHECKING, Any, TypeVar

from ._arguments import integer, nanoseconds, sized, unsigned
from ._closing import Draining
from ._connection import Connection
from ._errors import InvalidArgument, PeerClosed, Timeout
from ._info import failure_of
from ._lifetime import Claim
from ._native import lib
from ._parts import described, start_of, views_of
from ._region import RegionSlice
from ._transfer import Transfer
from ._waiting import persist

if TYPE_CHECKING:
    from ._parts import Memory

_T = TypeVar("_T")

_Start = Callable[[Transfer, Any], int]
_Finish = Callable[[Transfer], _T]

_OUT_OF_BAND = 16 << 10
"""A shorter buffer stays inside its pickle."""

_places = count()


def _start_send(transfer: Transfer, sources: Iterable[Memory]) -> int:
    parts = described(sources, transfer.kept)
    return transfer.start(lib.fv_messenger_start_send, parts, len(parts))


def _start_recv(transfer: Transfer, flags: int) -> int:
    return transfer.start(lib.fv_messenger_start_recv, flags)


def _start_recv_into(transfer: Transfer, buffer: Memory) -> int:
    start = start_of(buffer, transfer.kept, writable=True)
    return transfer.start(lib.fv_messenger_start_recv_into, start, len(start))


def _take_length(transfer: Transfer) -> int:
    length: int = lib.fv_transfer_length(transfer.out[0])
    transfer.finish()
    return length


def _take_parts(transfer: Transfer) -> list[memoryview]:
    owner: list[object] = [None]
    parts = views_of(transfer.out[0], owner)
    transfer.finish(owner)
    return parts


def _listed(parts: Iterable[Memory]) -> Iterable[Memory]:
    if isinstance(parts, (bytes, bytearray, memoryview, str, RegionSlice)):
        raise TypeError(f"a list of parts is needed, not one {type(parts).__name__}; use send")
    return parts


def _pickled(thing: object) -> list[Memory]:
    import pickle

    buffers: list[Memory] = []

    def stays_in_band(buffer: pickle.PickleBuffer) -> bool:
        if len(raw := buffer.raw()) >= _OUT_OF_BAND:
            buffers.append(raw)
        return len(raw) < _OUT_OF_BAND

    return [pickle.dumps(thing, protocol=5, buffer_callback=stays_in_band), *buffers]


def _unpickled(parts: list[memoryview]) -> Any:
    import pickle

    return pickle.loads(parts[0] if parts else b"", buffers=parts[1:])


class Messenger(Draining):
    """Messages of any size, over a connection whose other side has a messenger too.

    It takes over the connection's messages and immediates, and does not wait for the peer. Writes
    and reads still work, and a message that is sent behind them arrives after they have landed.
    The peer may send up to `max_size` bytes in one message.

    Messages arrive whole, once and in order, or not at all. Any number of threads and tasks can
    share it, and are served in the order of their calls. When a call ends, for any reason, no
    device touches its buffers. After `Timeout` a message was not sent, or is left for the next
    receive. Closing it closes the connection.
    """

    __slots__ = ("__weakref__", "_connection", "_handle")

    def __init__(self, connection: Connection, *, max_size: int = 4 << 30) -> None:
        if not isinstance(connection, Connection):
            raise TypeError(f"a Messenger needs a Connection, not {type(connection).__name__}")
        options = sized("fv_messenger_options")
        options.max_size = unsigned("max_size", integer("max_size", max_size), 64)
        if not options.max_size:
            raise InvalidArgument("max_size must be at least 1")
        self._connection = connection
        self._handle = Claim("fv_messenger", lib.fv_messenger_release, connection._handle).acquire(
            lambda out: connection._check(lib.fv_messenger_create(connection._handle, options, out))
        )

    @property
    def connection(self) -> Connection:
        """The connection, for writes and reads."""
        return self._connection

    @property
    def closed(self) -> bool:
        """Whether it or its connection has been closed or aborted on this side."""
        return self._connection.closed

    def _check(self, result: int) -> int:
        if result >= 0:
            return result
        error = failure_of(self._connection._handle, self._connection._descriptor.rank, result)
        if isinstance(error, PeerClosed) and not error.clean:
            said_goodbye = lib.fv_messenger_peer_end(self._handle) == lib.FV_PEER_END_CLEAN
            error.clean = said_goodbye or error.clean
        try:
            raise error
        finally:
            del error  # or its traceback would hold the connection in a cycle

    def _run(self, start: _Start, argument: Any, finish: _Finish[_T], timeout: float | None) -> _T:
        if timeout is not None:
            nanoseconds("timeout", timeout)  # a mistake here must not send the message
        transfer = Transfer(self._handle)
        try:
            self._check(start(transfer, argument))
            self._check(persist(transfer.attempt(), timeout))
            return finish(transfer)
        except BaseException as error:
            transfer.give_up()
            if transfer.result or not isinstance(error, Timeout):
                raise
        return finish(transfer)  # a send, which had left when its time was up

    async def _run_async(
        self, start: _Start, argument: Any, finish: _Finish[_T], timeout: float | None
    ) -> _T:
        if timeout is not None:
            nanoseconds("timeout", timeout)
        transfer, descriptor = Transfer(self._handle), self._connection._descriptor
        line = "sends" if start is _start_send else "receives"
        try:
            self._check(start(transfer, argument))
            attempt = transfer.attempt_for_a_loop(self._connection._handle)
            self._check(await descriptor.persist(attempt, timeout, line, next(_places)))
            return finish(transfer)
        except GeneratorExit:
            transfer.give_up(waits=False)
            raise
        except BaseException as error:
            await transfer.give_up_async(descriptor)
            if transfer.result or not isinstance(error, Timeout):
                raise
        return finish(transfer)

    def send(self, data: Memory, timeout: float | None = None) -> None:
        """Sends a buffer, a region or a tensor in the CPU's memory.

        It returns when `data` may be reused. Over 256 KiB, that is once the peer has received it.
        """
        self._run(_start_send, [data], Transfer.finish, timeout)

    async def send_async(self, data: Memory, timeout: float | None = None) -> None:
        """As `send`, on the running event loop. If cancelled, it is sent whole or not at all."""
        await self._run_async(_start_send, [data], Transfer.finish, timeout)

    def send_multipart(self, parts: Iterable[Memory], timeout: float | None = None) -> None:
        """Sends up to 2**20 parts as one message, which keeps their boundaries."""
        self._run(_start_send, _listed(parts), Transfer.finish, timeout)

    async def send_multipart_async(
        self, parts: Iterable[Memory], timeout: float | None = None
    ) -> None:
        """As `send_multipart`, on the running event loop."""
        await self._run_async(_start_send, _listed(parts), Transfer.finish, timeout)

    def send_object(self, thing: object, timeout: float | None = None) -> None:
        """Sends anything that can be pickled. Large arrays in it are not copied."""
        self.send_multipart(_pickled(thing), timeout)

    async def send_object_async(self, thing: object, timeout: float | None = None) -> None:
        """As `send_object`, on the running event loop."""
        await self.send_multipart_async(_pickled(thing), timeout)

    def recv(self, timeout: float | None = None) -> memoryview:
        """Blocks until a message has arrived, and returns its bytes, which are writable.

        A message of several parts raises `MessageTooLong`, and stays first in line.
        """
        return self._run(_start_recv, 0, _take_parts, timeout)[0]

    async def recv_async(self, timeout: float | None = None) -> memoryview:
        """As `recv`, on the running event loop. Cancelling it loses no message."""
        return (await self._run_async(_start_recv, 0, _take_parts, timeout))[0]

    def recv_into(self, buffer: Memory, timeout: float | None = None) -> int:
        """Receives into the start of `buffer`, and returns the count of bytes.

        A message that does not fit raises `MessageTooLong`, and stays first in line. A call that
        raises may have changed `buffer`.
        """
        return self._run(_start_recv_into, buffer, _take_length, timeout)

    async def recv_into_async(self, buffer: Memory, timeout: float | None = None) -> int:
        """As `recv_into`, on the running event loop. Cancelling it loses no message."""
        return await self._run_async(_start_recv_into, buffer, _take_length, timeout)

    def recv_multipart(self, timeout: float | None = None) -> list[memoryview]:
        """As `recv`, for any number of parts. They share one allocation."""
        return self._run(_start_recv, lib.FV_RECV_MULTIPART, _take_parts, timeout)

    async def recv_multipart_async(self, timeout: float | None = None) -> list[memoryview]:
        """As `recv_multipart`, on the running event loop."""
        return await self._run_async(_start_recv, lib.FV_RECV_MULTIPART, _take_parts, timeout)

    def recv_object(self, timeout: float | None = None) -> Any:
        """Receives what `send_object` sent. Unpickling runs the peer's code, so trust the peer.

        A message that is no pickle is consumed, and raises whatever `pickle.loads` does.
        """
        return _unpickled(self.recv_multipart(timeout))

    async def recv_object_async(self, timeout: float | None = None) -> Any:
        """As `recv_object`, on the running event loop."""
        return _unpickled(await self.recv_multipart_async(timeout))

    def _shutdown(self, timeout_ns: int) -> int:
        return int(lib.fv_messenger_shutdown(self._handle, timeout_ns))

    async def _shutdown_async(self, timeout: float | None) -> int:
        return await self._connection._descriptor.persist(self._shutdown, timeout, line=self)

    def abort(self) -> None:
        """Closes at once. The calls of other threads and tasks raise `Closed`."""
        lib.fv_messenger_abort(self._handle)
        self._connection.abort()

    def __repr__(self) -> str:
        return f"<flatverbs.Messenger on {self._connection!r}>"
