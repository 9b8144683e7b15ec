"""Dask's comms over RDMA, for addresses such as `flatverbs://host:port`.

`distributed` finds this module by its entry point, so no program has to import it.
"""

from __future__ import annotations

import asyncio
import logging
import os
import struct
import threading
import weakref
from collections import deque
from collections.abc import Awaitable, Callable
from contextlib import suppress
from inspect import isawaitable
from typing import Any

import dask.config
from dask.utils import parse_bytes
from distributed.comm.addressing import parse_host_port, unparse_host_port
from distributed.comm.core import BaseListener, Comm, CommClosedError, Connector
from distributed.comm.tcp import BaseTCPBackend
from distributed.comm.utils import ensure_concrete_host, from_frames, to_frames
from distributed.utils import ensure_memoryview

from . import Closed, Connection, Error, Listener, Messenger, Poller, Timeout, open
from ._enums import ConnectionState
from ._info import query_connection

__all__ = ["Backend"]

_PREFIX = "flatverbs://"

_OWN_MESSAGE = 32 << 10
"""A frame of this size travels alone, so that Dask can free or spill its memory alone."""
_SHARING = 1000
"""So do all frames after this many."""
_UNSPLIT = 1 << 62
_POSITION = struct.Struct(">I")

_logger = logging.getLogger(__name__)
_pollers: dict[int, Poller] = {}
_opening = threading.Lock()
_tasks: set[asyncio.Future[None]] = set()


def _poller() -> Poller:
    """All comms of a process are members of one poller, and so register no buffers of their own."""
    with _opening:
        if os.getpid() not in _pollers:
            _pollers[os.getpid()] = open().poller()
        return _pollers[os.getpid()]


def _spawn(work: Awaitable[None]) -> asyncio.Future[None]:
    task = asyncio.ensure_future(work)
    _tasks.add(task)
    task.add_done_callback(_tasks.discard)
    return task


def _uri(address: tuple[str, int] | None) -> str:
    assert address, "a dialled connection has both its addresses"
    return _PREFIX + str(unparse_host_port(*address))


def _messages(frames: list[memoryview]) -> list[list[memoryview | bytes]]:
    """The first message has the positions of the frames that follow it, and then the others."""
    shared: list[memoryview | bytes] = []
    alone: list[list[memoryview | bytes]] = []
    positions = bytearray()
    for position, frame in enumerate(frames):
        if len(frame) < _OWN_MESSAGE and position < _SHARING:
            shared.append(frame)
        else:
            positions += _POSITION.pack(position)
            alone.append([frame])
    return [[bytes(positions), *shared], *alone]


class _Comm(Comm):
    """As over TCP, a write never waits for the peer: what cannot leave at once is queued."""

    def __init__(self, connection: Connection, peer: str, deserialize: bool) -> None:
        super().__init__(deserialize=deserialize)
        self._link = Messenger(connection, max_size=_UNSPLIT)
        self._local_addr, self._peer_addr = _uri(connection.local_address), peer
        self._outbox: deque[list[memoryview | bytes]] = deque()
        self._flusher: asyncio.Future[None] | None = None
        self._read_ahead: list[memoryview] | None = None
        self._is_reading = self._is_closed = False
        # The poller would keep the connection open.
        self._finalizer = weakref.finalize(self, self._link.abort)
        self._finalizer.atexit = False

    @property
    def local_address(self) -> str:
        return self._local_addr

    @property
    def peer_address(self) -> str:
        return self._peer_addr

    def _ended(self, error: BaseException) -> CommClosedError:
        self.abort()
        return CommClosedError(f"in {self}: {error}")

    async def _read_frames(self) -> list[memoryview]:
        first, self._read_ahead = self._read_ahead, None
        positions, *frames = first or await self._link.recv_multipart_async()
        for (position,) in _POSITION.iter_unpack(positions):
            frames.insert(position, await self._link.recv_async())
        return frames

    async def read(self, deserializers: Any = None) -> Any:
        if self._is_closed:
            raise CommClosedError(f"in {self}")
        self._is_reading = True
        try:
            frames = await self._read_frames()
        except Error as error:
            raise self._ended(error) from error
        except BaseException:
            self.abort()  # as over TCP, since a later read would take this one's reply
            raise
        finally:
            self._is_reading = False
        try:
            return await from_frames(frames, self.deserialize, deserializers, self.allow_offload)
        except EOFError as error:
            raise self._ended(error) from error

    async def write(self, msg: Any, serializers: Any = None, on_error: Any = "message") -> int:
        if self._is_closed:
            raise CommClosedError(f"in {self}")
        # Only compressors need a buffer in shards, and joining them again is a copy.
        compresses = self.handshake_options.get("compression")
        shard = parse_bytes(dask.config.get("distributed.comm.shard")) if compresses else _UNSPLIT
        serialized = await to_frames(
            msg,
            allow_offload=self.allow_offload,
            serializers=serializers,
            on_error=on_error,
            context={
                "sender": self.local_info,
                "recipient": self.remote_info,
                **self.handshake_options,
            },
            frame_split_size=shard,
        )
        frames = [ensure_memoryview(frame) for frame in serialized]
        try:
            self._queue(_messages(frames))
        except Error as error:
            raise self._ended(error) from error
        return sum(map(len, frames))

    def _queue(self, messages: list[list[memoryview | bytes]]) -> None:
        if self._is_closed:
            raise Closed("the comm is closed")
        if not self._flusher and len(messages) == 1:
            with suppress(Timeout):
                return self._link.send_multipart(messages[0], timeout=0)
        self._outbox += messages
        self._flusher = self._flusher or _spawn(self._flush())
        return None

    async def _flush(self) -> None:
        try:
            while self._outbox:
                await self._link.send_multipart_async(self._outbox.popleft())
        except Error:
            self._outbox.clear()  # the next call finds out, and what has arrived can still be read
        except BaseException:
            self.abort()
            raise
        finally:
            self._flusher = None

    async def close(self) -> None:
        self._is_closed = True
        try:
            if self._flusher:
                await asyncio.shield(self._flusher)
            with suppress(Error):
                await self._link.close_async()
        finally:
            self.abort()

    def abort(self) -> None:
        self._is_closed = True
        self._outbox.clear()
        self._finalizer()

    def closed(self) -> bool:
        """A comm whose peer has ended is closed once all that it sent has been read."""
        if self._is_closed or self._is_reading or self._read_ahead:
            return self._is_closed
        if query_connection(self._link.connection._handle).state >= ConnectionState.FAILED:
            try:
                self._read_ahead = self._link.recv_multipart(timeout=0)
            except Timeout:
                pass
            except Error:
                self.abort()
        return self._is_closed


def _refuse_encryption(address: str, options: dict[str, Any]) -> None:
    if options.get("require_encryption"):
        raise RuntimeError(
            f"encryption required by Dask configuration, refusing communication from/to "
            f"'{_PREFIX}{address}': flatverbs encrypts nothing; use tls://"
        )


class _Connector(Connector):
    async def connect(self, address: str, deserialize: bool = True, **options: Any) -> Comm:
        _refuse_encryption(address, options)
        poller = _poller()
        try:
            connection = await poller.dial_async(*parse_host_port(address), timeout=None)
            return _Comm(connection, _PREFIX + address, deserialize)
        except Error as error:
            raise CommClosedError(f"cannot connect to {_PREFIX}{address}: {error}") from error


class _Listener(BaseListener):
    prefix = _PREFIX

    def __init__(
        self,
        address: str,
        comm_handler: Callable[[Comm], Any],
        deserialize: bool = True,
        allow_offload: bool = True,
        default_host: str | None = None,
        default_port: int = 0,
        **options: Any,
    ) -> None:
        super().__init__()
        _refuse_encryption(address, options)
        host, self._port = parse_host_port(address, default_port)
        self._host = host or "0.0.0.0"
        self._handler, self._default_host = comm_handler, default_host
        self._deserialize, self._allow_offload = deserialize, allow_offload
        self._listener: Listener | None = None

    async def start(self) -> None:
        self._listener = _poller().listen(self._host, self._port)
        self._host, self._port = self._listener.address
        _spawn(self._accept_all(self._listener))

    def stop(self) -> None:
        if self._listener:
            self._listener.close()

    async def _accept_all(self, listener: Listener) -> None:
        try:
            while True:
                _spawn(self._serve(await listener.accept_async()))
        except Error as error:
            if not listener.closed:
                _logger.error("%s accepts no more clients: %s", self.listen_address, error)

    async def _serve(self, connection: Connection) -> None:
        if self._listener and self._listener.closed:
            return connection.abort()
        comm = _Comm(connection, _uri(connection.peer_address), self._deserialize)
        comm.allow_offload = self._allow_offload
        try:
            await self.on_connection(comm)
        except CommClosedError as error:
            return _logger.info("A connection ended before its handshake: %s", error)
        if isawaitable(handling := self._handler(comm)):
            await handling
        return None

    def get_host_port(self) -> tuple[str, int]:
        return self._host, self._port

    @property
    def listen_address(self) -> str:
        return _uri(self.get_host_port())

    @property
    def contact_address(self) -> str:
        return _uri((ensure_concrete_host(self._host, self._default_host), self._port))


class Backend(BaseTCPBackend):
    """The scheme `flatverbs://`. Its addresses are TCP's, over which connections are set up."""

    _connector_class = _Connector
    _listener_class = _Listener
