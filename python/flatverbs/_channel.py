"""The posting half of a connection."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from functools import partial
from typing import TYPE_CHECKING, Any, SupportsIndex, TypeVar

from ._arguments import integer, unsigned, word
from ._blocks import Blocks, RemoteBlocks, block_arguments
from ._endpoint import RemoteRegion
from ._enums import Access, access_of
from ._errors import InvalidArgument, OutOfBounds
from ._fast import Poster, with_shortcut
from ._info import connection_info, failure_of, query_connection
from ._memory import bytes_of, short_destination, words_of
from ._named import RemoteTensors, Tensors, tensor_blocks
from ._native import ffi, lib
from ._operation import Cells, Operation, Yielding
from ._region import RegionSlice
from ._waiting import UNFINISHED, Descriptor, persist, runs_event_loop

if TYPE_CHECKING:
    from typing_extensions import Buffer

_O = TypeVar("_O", bound=Operation[Any])

_BATCH = ffi.typeof("fv_batch *")
_IMM: int = lib.FV_POST_IMM
_NO_FENCE: int = lib.FV_POST_NO_FENCE


Tail = tuple[int] | tuple[int, int]
"""The last arguments of a post: its flags, and then its immediate if it can have one."""


def _flags(fence: bool) -> Tail:
    return (0 if fence else _NO_FENCE,)


def _flags_and_imm(fence: bool, imm: int | None) -> Tail:
    flags = 0 if fence else _NO_FENCE
    return (flags, 0) if imm is None else (flags | _IMM, unsigned("imm", imm, 32))


def _require_local(verb: str, local: object) -> None:
    if not isinstance(local, RegionSlice):
        raise TypeError(
            f"{verb} needs a Region or a slice of one, not {type(local).__name__}; "
            "get one from Device.register"
        )


def _require_remote(verb: str, remote: object) -> None:
    if not isinstance(remote, RemoteRegion):
        raise TypeError(
            f"{verb} needs the peer's RemoteRegion or a slice of it, not {type(remote).__name__}"
        )


def _unregistered(verb: str, data: Any) -> memoryview:
    """Returns a view for C, which copies it only once it has accepted its length."""
    try:
        return bytes_of(data)
    except TypeError:
        raise TypeError(
            f"{verb} needs a Region, a slice of one, or bytes, not {type(data).__name__}"
        ) from None


def _batch(offsets: Iterable[int], remote_offsets: Iterable[int], sizes: Any) -> tuple[Any, object]:
    """Returns an `fv_batch`, and the arrays that must outlive it."""
    here, there = words_of("offsets", offsets), words_of("remote_offsets", remote_offsets)
    count = len(here)
    if len(there) != count:
        raise InvalidArgument(f"the batch has {count} offsets, but {len(there)} remote_offsets")
    if type(sizes) is int and 0 <= sizes < 1 << 64:
        lengths, length = ffi.NULL, sizes
    elif not hasattr(sizes, "__iter__") or getattr(sizes, "ndim", 1) == 0:
        lengths, length = ffi.NULL, unsigned("sizes", integer("sizes", sizes), 64)
    else:
        lengths, length = words_of("sizes", sizes), 0
        if len(lengths) != count:
            raise InvalidArgument(f"the batch has {count} offsets, but {len(lengths)} sizes")
    return ffi.new(_BATCH, (count, here, there, lengths, length)), (here, there, lengths)


class Channel(Poster):
    """Posts operations.

    Each method checks its arguments and returns an `Operation`. One that raises has done nothing,
    and the connection goes on. They block only while the backlog is full, and never on a thread
    that runs an event loop. Effects come in the order of posting, except that `fence=False` lets
    one overtake earlier reads and atomics.
    """

    __slots__ = ("_cells", "_descriptor", "_granted", "_post_timeout")

    def __init__(
        self, handle: Any, descriptor: Descriptor, cells: Cells, post_timeout: float | None
    ) -> None:
        super().__init__(handle, int(ffi.cast("uintptr_t", handle)))
        self._descriptor = descriptor
        self._cells = cells
        self._post_timeout = post_timeout
        self._granted: dict[int, object] = {}

    def _check(self, result: int) -> int:
        if result < 0:
            raise failure_of(self._handle, self._descriptor.rank, result)
        return result

    def _post(
        self, operation: _O, region: object, post: Callable[..., int], tail: Tail, *arguments: Any
    ) -> _O:
        """Posts by any C function. If the backlog is full, it waits or goes beyond the limit."""
        ticket = post(self._handle, *arguments, *tail)
        if ticket in UNFINISHED:
            again = partial(post, self._handle, *arguments)
            if runs_event_loop():
                ticket = again(tail[0] | lib.FV_POST_OVERFLOW, *tail[1:])
            else:
                ticket = self._post_when_there_is_room(partial(again, *tail))
        operation._ticket = self._check(ticket)
        operation._channel = self
        operation._region = region
        return operation

    def _post_when_there_is_room(self, post: Callable[[], int]) -> int:
        """A post takes no timeout, so this waits for the oldest operation, which makes room."""
        handle, oldest = self._handle, 0

        def attempt(timeout_ns: int) -> int:
            nonlocal oldest
            result: int = lib.fv_connection_wait(handle, oldest, timeout_ns) if oldest else 0
            # Read before posting, so that room which comes just after a refusal is not missed.
            finished = lib.fv_connection_finished(handle)
            if finished < oldest and result < 0 and result not in UNFINISHED:
                return result
            oldest = finished + 1
            return post()

        return persist(attempt, self._post_timeout)

    def _require_room(self, verb: str, length: int, remote: RemoteRegion) -> None:
        """Checks against a slice's bounds. C sees only those of the whole remote region."""
        _require_remote(verb, remote)
        if length > remote._length:
            peer = connection_info(self._handle).peer
            raise OutOfBounds(
                f"cannot {verb} {length} bytes at offset {remote._offset} of a region of {peer}: "
                f"out of bounds, as the remote range has {remote._length} bytes; "
                "slice both sides to the same length"
            )

    @with_shortcut
    def send(
        self, data: RegionSlice | Buffer, *, imm: int | None = None, fence: bool = True
    ) -> Operation[None]:
        """Sends one message of at most `max_message` bytes, with the 32-bit `imm` if given.

        Unregistered data is copied, and may be reused at once.
        """
        tail = _flags_and_imm(fence, imm)
        if isinstance(data, RegionSlice):
            return self._post_from(Operation(), lib.fv_connection_send, tail, data)
        with _unregistered("send", data) as view, ffi.from_buffer(view) as start:
            post = lib.fv_connection_send_bytes
            return self._post(Operation(), None, post, tail, start, len(view))

    @with_shortcut
    def write(
        self,
        local: RegionSlice | Buffer,
        remote: RemoteRegion,
        *,
        imm: int | None = None,
        fence: bool = True,
    ) -> Operation[None]:
        """Copies all of `local` to the start of `remote`. Any length is allowed.

        With `imm`, the peer receives a message once every byte has landed. Unregistered data is
        copied, and may be reused at once.
        """
        tail = _flags_and_imm(fence, imm)
        if isinstance(local, RegionSlice):
            return self._transfer("write", lib.fv_connection_write, local, remote, tail)
        with _unregistered("write", local) as view, ffi.from_buffer(view) as start:
            self._require_room("write", len(view), remote)
            target = remote._owner, remote._offset
            post = lib.fv_connection_write_bytes
            return self._post(Operation(), None, post, tail, start, len(view), *target)

    @with_shortcut
    def read(
        self, local: RegionSlice, remote: RemoteRegion, *, fence: bool = True
    ) -> Operation[None]:
        """Fills all of `local` from the start of `remote`. Any length is allowed.

        A `local` slice that reached past its region's end must still be as long as `remote`.
        """
        _require_local("read", local)
        _require_remote("read", remote)
        if local._shortened and local._length < remote._length:
            raise short_destination(local._length, remote._length)
        return self._transfer("read", lib.fv_connection_read, local, remote, _flags(fence))

    def _transfer(
        self,
        verb: str,
        post: Callable[..., int],
        local: RegionSlice,
        remote: RemoteRegion,
        tail: Tail,
    ) -> Operation[None]:
        self._require_room(verb, local._length, remote)
        return self._post_from(Operation(), post, tail, local, remote._owner, remote._offset)

    def _post_from(
        self, operation: _O, post: Callable[..., int], tail: Tail, local: RegionSlice, *rest: Any
    ) -> _O:
        held = local._owner
        extent = local._offset, local._length
        return self._post(operation, held, post, tail, held.handle, *extent, *rest)

    @with_shortcut
    def write_many(
        self,
        local: RegionSlice,
        offsets: Iterable[int],
        remote: RemoteRegion,
        remote_offsets: Iterable[int],
        sizes: Iterable[int] | SupportsIndex,
        *,
        imm: int | None = None,
        fence: bool = True,
    ) -> Operation[None]:
        """Writes `sizes[i]` bytes from `offsets[i]` to `remote_offsets[i]`, for each i.

        `sizes` may be one integer. Arrays of 64-bit integers are fastest, and all may be reused at
        once. If any transfer is out of bounds, none is made. With `imm`, the peer receives one
        message when all have landed.
        """
        _require_local("write_many", local)
        _require_remote("write_many", remote)
        batch, _arrays = _batch(offsets, remote_offsets, sizes)
        post, tail = lib.fv_connection_write_many, _flags_and_imm(fence, imm)
        return self._post_from(Operation(), post, tail, local, remote._struct(), batch)

    @with_shortcut
    def read_many(
        self,
        local: RegionSlice,
        offsets: Iterable[int],
        remote: RemoteRegion,
        remote_offsets: Iterable[int],
        sizes: Iterable[int] | SupportsIndex,
        *,
        fence: bool = True,
    ) -> Operation[None]:
        """As `write_many`, in the other direction."""
        _require_local("read_many", local)
        _require_remote("read_many", remote)
        batch, _arrays = _batch(offsets, remote_offsets, sizes)
        post = lib.fv_connection_read_many
        return self._post_from(Operation(), post, _flags(fence), local, remote._struct(), batch)

    @with_shortcut
    def write_blocks(
        self,
        local: Blocks,
        ids: Iterable[int],
        remote: RemoteBlocks,
        remote_ids: Iterable[int],
        *,
        imm: int | None = None,
        fence: bool = True,
    ) -> Operation[None]:
        """Writes block `ids[i]` of every pool to block `remote_ids[i]` of the peer's, for each i.

        Both sides need as many pools, with the same block sizes. If anything does not fit, nothing
        moves. Arrays of 64-bit integers are fastest, and may be reused at once. With `imm`, the
        peer receives one message when all have landed.
        """
        arguments, tail = (
            block_arguments(local, ids, remote, remote_ids),
            _flags_and_imm(fence, imm),
        )
        return self._post(Operation(), local, lib.fv_connection_write_blocks, tail, *arguments)

    @with_shortcut
    def read_blocks(
        self,
        local: Blocks,
        ids: Iterable[int],
        remote: RemoteBlocks,
        remote_ids: Iterable[int],
        *,
        fence: bool = True,
    ) -> Operation[None]:
        """As `write_blocks`, in the other direction."""
        arguments, tail = block_arguments(local, ids, remote, remote_ids), _flags(fence)
        return self._post(Operation(), local, lib.fv_connection_read_blocks, tail, *arguments)

    def write_tensors(
        self,
        local: Tensors,
        remote: RemoteTensors,
        *,
        names: Iterable[str] | None = None,
        imm: int | None = None,
        fence: bool = True,
    ) -> Operation[None]:
        """Writes each tensor, or those of `names`, to the peer's of the same name.

        If a name, dtype, shape or stride differs, nothing moves. What is tied on both sides moves
        once, and targets may be tied only if their sources are. With `imm`, the peer receives one
        message when all have landed.
        """
        arguments = tensor_blocks(local, remote, names, reads=False)
        return self.write_blocks(*arguments, imm=imm, fence=fence)

    def read_tensors(
        self,
        local: Tensors,
        remote: RemoteTensors,
        *,
        names: Iterable[str] | None = None,
        fence: bool = True,
    ) -> Operation[None]:
        """As `write_tensors`, in the other direction."""
        return self.read_blocks(*tensor_blocks(local, remote, names, reads=True), fence=fence)

    def _atomic(
        self, post: Callable[..., int], remote: RemoteRegion, fence: bool, *operands: int
    ) -> Operation[int]:
        _require_remote("an atomic", remote)
        self._require_room("use an atomic on", 8, remote)
        cell = self._cells.new(self._handle)
        operation: Yielding[int] = Yielding()
        operation._value = cell.word
        target = remote._owner, remote._offset
        try:
            self._post(operation, None, post, _flags(fence), *target, *operands, cell.word)
        except BaseException:
            # An interrupt may have come just after the post succeeded.
            cell.ticket = query_connection(self._handle).last_ticket
            raise
        cell.ticket = operation._ticket
        return operation

    def fetch_add(self, remote: RemoteRegion, add: int, *, fence: bool = True) -> Operation[int]:
        """Adds to the aligned 64-bit word at the start of `remote`. `add` may be negative.

        The result of every atomic is the word's earlier value, unsigned.
        """
        return self._atomic(lib.fv_connection_fetch_add, remote, fence, word("add", add))

    def compare_swap(
        self, remote: RemoteRegion, expected: int, desired: int, *, fence: bool = True
    ) -> Operation[int]:
        """Sets the word to `desired` if it equals `expected`."""
        operands = word("expected", expected), word("desired", desired)
        return self._atomic(lib.fv_connection_compare_swap, remote, fence, *operands)

    def masked_fetch_add(
        self, remote: RemoteRegion, add: int, boundaries: int, *, fence: bool = True
    ) -> Operation[int]:
        """Adds field by field: each bit of `boundaries` tops a field, and no carry leaves it."""
        operands = word("add", add), word("boundaries", boundaries)
        return self._atomic(lib.fv_connection_masked_fetch_add, remote, fence, *operands)

    def masked_compare_swap(
        self,
        remote: RemoteRegion,
        expected: int,
        compare_mask: int,
        desired: int,
        swap_mask: int,
        *,
        fence: bool = True,
    ) -> Operation[int]:
        """If the word equals `expected` in `compare_mask`, sets it to `desired` in `swap_mask`."""
        compare = word("expected", expected), word("compare_mask", compare_mask)
        swap = word("desired", desired), word("swap_mask", swap_mask)
        return self._atomic(lib.fv_connection_masked_compare_swap, remote, fence, *compare, *swap)

    def grant(
        self, local: RegionSlice, access: Access | str, *, fence: bool = True
    ) -> Operation[RemoteRegion]:
        """Opens `local`, of a region registered as `grantable`, to this connection's peer alone.

        The result is what to send to the peer. The region is in use until that has been revoked,
        or the connection has ended.
        """
        _require_local("grant", local)
        granted = ffi.new("fv_remote_region *")
        operation: Yielding[RemoteRegion] = Yielding()
        post = lib.fv_connection_grant
        self._post_from(operation, post, _flags(fence), local, access_of(access), granted)
        operation._value = [RemoteRegion._of(granted)]
        self._granted[granted.rkey] = local._owner
        return operation

    def revoke(self, granted: RemoteRegion, *, fence: bool = True) -> Operation[None]:
        """Withdraws a grant. Once that has finished, using its key fails the peer's connection."""
        _require_remote("revoke", granted)
        operation: Operation[None] = Operation()
        self._post(operation, None, lib.fv_connection_revoke, _flags(fence), granted._owner)
        operation._region = self._granted.pop(granted.rkey, None)
        return operation
