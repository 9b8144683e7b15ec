"""All ranks of a job, with one connection to each."""

from __future__ import annotations

import errno
import operator
from collections.abc import Iterable
from functools import partial
from typing import TYPE_CHECKING, Any, Protocol

from ._closing import Draining, Resource
from ._connection import Connection
from ._errors import DecodeError, Error, OutOfBounds, check, failure, text_of
from ._exit import WorkClaim
from ._info import GroupInfo, failure_of, group_info, query_connection
from ._lifetime import sweep, tie
from ._memory import copy_of
from ._message import Inbox, Message
from ._native import ffi, lib
from ._operation import Cells
from ._waiting import Descriptor, list_changed, persist

if TYPE_CHECKING:
    from typing_extensions import Buffer

    from ._store import Store


class Communicator(Protocol):
    """What `Group.join_mpi` uses of an mpi4py communicator."""

    def allgather(self, value: Any, /) -> Iterable[Any]: ...


def _connection(group: Any, rank: int) -> Any:
    out = ffi.new("fv_connection **")
    check(lib.fv_group_connection(group, rank, out))
    return out[0]


def _recv_failure(group: Any, result: int, rank: int | None) -> Error:
    """Returns the exception for a receive. A `result` of 0 stands for what ended that rank."""
    if rank is None:
        return failure(result)
    message = text_of(lib.fv_last_error())
    try:
        member = _connection(group, rank)
    except Error:  # it has not joined yet, or has just been closed
        member = None
    result = result or (member and query_connection(member).error) or -errno.ECONNRESET
    error = failure_of(member, rank, result, message) if member else failure(result, message)
    error.rank = rank
    return error


class GroupClaim(WorkClaim):
    """The claim for a group, which keeps the pointer and cells of each member that Python uses."""

    __slots__ = ()

    noun = "group"
    shutdown = lib.fv_group_shutdown

    def __init__(self, device: Any) -> None:
        super().__init__(lib.fv_group_release, {}, device)

    def connections(self) -> list[Any]:
        return [pointer for pointer, _ in self.kept.copy().values()]


class Group(Draining):
    """One rank of a job, from `Device.group`. `group[rank]` is the connection to that rank.

    A connection is made at its first use on either side, whatever the other side is doing. A rank
    that fails ends only its own connections. A `with` block closes them all, or aborts them if the
    block raises anything but `SystemExit`.
    """

    __slots__ = (
        *("__weakref__", "_cells", "_closed", "_descriptor", "_device", "_handle", "_inbox"),
        *("_members", "_post_timeout", "_rank", "_size"),
    )

    def __init__(
        self, device: Resource, claim: GroupClaim, handle: Any, post_timeout: float | None
    ) -> None:
        info = group_info(handle)
        self._device, self._closed = device, False
        self._rank, self._size = info.rank, info.size
        self._handle = handle
        self._cells: dict[int, tuple[Any, Cells]] = claim.kept
        self._post_timeout = post_timeout
        changed = partial(list_changed, partial(lib.fv_group_changed, handle), "uint32_t")
        self._descriptor = Descriptor(handle, lib.fv_group_fd, lib.fv_group_arm, changed)
        self._inbox = Inbox(
            handle,
            lib.fv_group_recv,
            self._descriptor,
            partial(_recv_failure, handle),
            has_shortcuts=False,
        )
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

        The keys start with `prefix/`, and stay in the store. It waits for a rank to replace what an
        earlier group or run has left there. A store whose `get` waits applies its own timeout.
        """
        from ._store import Rendezvous

        self.join(Rendezvous(store, prefix, self.address, timeout).gather(self._rank, self._size))

    def __len__(self) -> int:
        return self._size

    def __getitem__(self, rank: int) -> Connection:
        rank = operator.index(rank)
        return self._members.get(rank) or self._members.setdefault(rank, self._member(rank))

    def _member(self, rank: int) -> Connection:
        if not 0 <= rank < self._size:
            raise OutOfBounds(f"the group has ranks 0 to {self._size - 1}, and no rank {rank}")
        _, cells = self._cells.setdefault(rank, (_connection(self._handle, rank), Cells()))
        handle = tie(_connection(self._handle, rank), self._handle)
        return Connection(handle, self._descriptor.for_rank(rank), cells, self._post_timeout)

    def connect_all(self, timeout: float | None = None) -> None:
        """Connects to every other rank now. Raises a failure once the rest are done."""
        check(persist(partial(lib.fv_group_connect_all, self._handle), timeout))

    async def connect_all_async(self, timeout: float | None = None) -> None:
        """As `connect_all`, on the running event loop."""
        attempt = partial(lib.fv_group_connect_all, self._handle)
        check(await self._descriptor.persist(attempt, timeout, line=self))

    def recv(self, timeout: float | None = None) -> Message:
        """Blocks for the oldest message from any rank, which its `rank` names.

        Raises `PeerClosed` once for each connected rank that dies or aborts, and then serves the
        others. Once every other rank has connected and ended, it raises that every time.
        """
        return self._inbox.take(timeout)

    async def recv_async(self, timeout: float | None = None) -> Message:
        """As `recv`, on the running event loop. Cancelling it loses no message."""
        return await self._inbox.take_async(timeout)

    def _shutdown(self, timeout_ns: int) -> int:
        return int(lib.fv_group_shutdown(self._handle, timeout_ns))

    async def _shutdown_async(self, timeout: float | None) -> int:
        return await self._descriptor.persist(self._shutdown, timeout, line="shutdown")

    def abort(self) -> None:
        """Closes at once. Unfinished operations may or may not have taken effect."""
        self._closed = True
        lib.fv_group_abort(self._handle)
        for member in self._members.copy().values():
            member._forget()
        self._inbox.rescued.clear()
        sweep()

    def __repr__(self) -> str:
        state = ", closed" if self.closed else ""
        return f"<flatverbs.Group, rank {self._rank} of {self._size}{state}>"
