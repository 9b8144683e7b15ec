"""All ranks of a job, with one connection to each."""

from __future__ import annotations

import errno
import operator
import time
from collections.abc import Iterable
from functools import partial
from typing import TYPE_CHECKING, Any, Protocol

from ._closing import Draining, Resource
from ._connection import CLOSE_TIMEOUT, LOOP_LINGER_NS, Connection
from ._errors import DecodeError, Error, OutOfBounds, Timeout, check, failure
from ._info import GroupInfo, group_info
from ._lifetime import Claim, sweep, tie
from ._memory import copy_of
from ._message import Inbox, Message
from ._native import ffi, lib
from ._operation import Cells
from ._waiting import NAP_NS, Deadline, Descriptor, persist

if TYPE_CHECKING:
    from typing_extensions import Buffer


class Communicator(Protocol):
    """What `Group.join_mpi` uses of an mpi4py communicator."""

    def allgather(self, value: Any, /) -> Iterable[Any]: ...


class Store(Protocol):
    """What `Group.join_store` uses of a store. For a missing key, `get` waits or gives None."""

    def set(self, key: str, value: Any, /) -> object: ...

    def get(self, key: str, /) -> Any: ...


def _fetch(store: Store, key: str, deadline: Deadline) -> bytes:
    pause = 0.001
    while (value := store.get(key)) is None:
        if deadline.left() == 0:
            raise Timeout(
                f"cannot join the group: nobody has set {key!r} in the store; "
                "check that this rank has started, and uses the same prefix"
            )
        time.sleep(pause)
        pause = min(2 * pause, 0.1)
    try:
        return bytes.fromhex(value if isinstance(value, str) else value.decode())
    except ValueError:
        raise DecodeError(f"cannot join the group: {key!r} in the store is no address") from None


class Group(Draining):
    """One rank of a job, from `Device.group`. `group[rank]` is the connection to that rank.

    A connection is made at its first use on either side, whatever the other side is doing. A rank
    that fails ends only its own connections. A `with` block closes them all, or aborts them if the
    block raises.
    """

    __slots__ = (
        *("__weakref__", "_cells", "_closed", "_descriptor", "_device", "_handle", "_inbox"),
        *("_members", "_post_timeout", "_rank", "_size"),
    )

    def __init__(
        self, device: Resource, claim: Claim, handle: Any, post_timeout: float | None
    ) -> None:
        info = group_info(handle)
        self._device, self._closed = device, False
        self._rank, self._size = info.rank, info.size
        self._handle = handle
        self._cells: dict[int, Cells] = claim.kept
        self._post_timeout = post_timeout
        self._descriptor = Descriptor(handle, lib.fv_group_fd, lib.fv_group_arm)
        self._inbox = Inbox(handle, lib.fv_group_recv, self._descriptor, failure)
        self._members: dict[int, Connection] = {}

    @property
    def rank(self) -> int:
        """This process's rank."""
        return self._rank

    @property
    def size(self) -> int:
        """The number of ranks."""
        return self._size

    @property
    def info(self) -> GroupInfo:
        """The limits and the count of connections, as of now."""
        return group_info(self._handle)

    @property
    def closed(self) -> bool:
        """Whether it has been closed or aborted, or its device has been closed."""
        return self._closed or self._device.closed

    @property
    def address(self) -> bytes:
        """What the other ranks need for `join`. It is a secret: whoever has it can connect."""
        room = ffi.new("char[]", lib.FV_GROUP_ADDRESS_SIZE)
        return bytes(ffi.unpack(room, check(lib.fv_group_address(self._handle, room, len(room)))))

    def join(self, addresses: Iterable[Buffer]) -> None:
        """Takes the addresses of all ranks, this one's too, in order of rank. Does not block."""
        each = [copy_of(address) for address in addresses]
        for rank, address in enumerate(each):
            if len(address) != lib.FV_GROUP_ADDRESS_SIZE:
                raise DecodeError(
                    f"cannot join the group: the address of rank {rank} has {len(address)} bytes, "
                    f"not {lib.FV_GROUP_ADDRESS_SIZE}; pass each rank's group.address unchanged"
                )
        joined = b"".join(each)
        check(lib.fv_group_join(self._handle, joined, len(joined)))

    def join_mpi(self, communicator: Communicator) -> None:
        """Joins through an mpi4py communicator. All of its ranks must call this."""
        self.join(communicator.allgather(self.address))

    def join_store(
        self, store: Store, *, prefix: str = "flatverbs", timeout: float | None = 300.0
    ) -> None:
        """Joins through a store with `set` and `get`, such as torch's `TCPStore` or Redis.

        The keys are `prefix/RANK`, and stay in the store: give each group its own prefix. A store
        whose `get` waits for the key applies its own timeout.
        """
        deadline = Deadline(timeout)
        store.set(f"{prefix}/{self._rank}", self.address.hex())
        self.join(_fetch(store, f"{prefix}/{rank}", deadline) for rank in range(self._size))

    def __len__(self) -> int:
        return self._size

    def __getitem__(self, rank: int) -> Connection:
        rank = operator.index(rank)
        return self._members.get(rank) or self._members.setdefault(rank, self._member(rank))

    def _member(self, rank: int) -> Connection:
        if not 0 <= rank < self._size:
            raise OutOfBounds(f"the group has ranks 0 to {self._size - 1}, and no rank {rank}")
        out = ffi.new("fv_connection **")
        check(lib.fv_group_connection(self._handle, rank, out))
        cells = self._cells.setdefault(rank, Cells())
        return Connection(tie(out[0], self._handle), self._descriptor, cells, self._post_timeout)

    def connect_all(self, timeout: float | None = None) -> None:
        """Connects to every other rank now. Raises a failure once the rest have settled."""
        check(persist(partial(lib.fv_group_connect_all, self._handle), timeout))

    async def connect_all_async(self, timeout: float | None = None) -> None:
        """As `connect_all`, on the running event loop."""
        attempt = partial(lib.fv_group_connect_all, self._handle)
        check(await self._descriptor.persist(attempt, timeout, line=self))

    def recv(self, timeout: float | None = None) -> Message:
        """Blocks for the oldest message from any rank, which its `rank` names."""
        return self._inbox.take(timeout)

    async def recv_async(self, timeout: float | None = None) -> Message:
        """As `recv`, on the running event loop. Cancelling it loses no message."""
        return await self._inbox.take_async(timeout)

    def _close_now(self, failures: list[Error], linger_ns: int) -> None:
        result = lib.fv_group_close(self._handle, linger_ns)
        if failures:
            raise failures[0]
        if result not in (-errno.ETIMEDOUT, -errno.EINTR):
            check(result)

    def close(self, timeout: float | None = CLOSE_TIMEOUT) -> None:
        """As `Connection.close`, for all ranks. One's failure does not cut the others short."""
        deadline, failures = Deadline(timeout), []
        try:
            for member in self._members.copy().values():
                try:
                    member._finish(deadline.left())
                except Error as error:
                    failures.append(error)
            self._close_now(failures, NAP_NS)
        finally:
            self.abort()

    async def close_async(self, timeout: float | None = CLOSE_TIMEOUT) -> None:
        """As `close`, on the running event loop."""
        deadline, failures = Deadline(timeout), []
        try:
            for member in self._members.copy().values():
                try:
                    await member._finish_async(deadline.left())
                except Error as error:
                    failures.append(error)
            self._close_now(failures, LOOP_LINGER_NS)
        finally:
            self.abort()

    def abort(self) -> None:
        """Closes at once. Unfinished operations may or may not have taken effect."""
        self._closed = True
        lib.fv_group_abort(self._handle)
        for member in self._members.copy().values():
            member._forget()
        self._inbox.rescued.clear()
        sweep(thorough=True)

    def __repr__(self) -> str:
        state = ", closed" if self.closed else ""
        return f"<flatverbs.Group, rank {self._rank} of {self._size}{state}>"
