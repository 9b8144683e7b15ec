"""An open port, and everything that is made from one."""

from __future__ import annotations

import os
from collections.abc import Iterable, Mapping
from functools import partial
from typing import TYPE_CHECKING, Any, TypedDict

from ._arguments import c_string, nanoseconds, sized, unsigned
from ._blocks import Blocks
from ._closing import Draining
from ._connection import Connection, ConnectionClaim
from ._dialing import DIAL_TIMEOUT, dial, dial_async
from ._enums import Access, access_of
from ._errors import OutOfBounds, check
from ._exit import watch_child_exit
from ._group import Group, GroupClaim
from ._info import DeviceInfo, address_of, device_info
from ._lifetime import Claim, devices, sweep
from ._listener import Listener
from ._memory import Pin, pin_memory, words_of
from ._named import Tensors
from ._native import ffi, lib
from ._options import ConnectionOptions, Settings
from ._poller import Poller
from ._region import Region, RegionSlice, make_region, unpin_all
from ._survey import device_options

if TYPE_CHECKING:
    from typing_extensions import Buffer, Unpack

_REGION_FLAGS = {
    "read_only": lib.FV_REGION_READ_ONLY,
    "grantable": lib.FV_REGION_GRANTABLE,
    "relaxed_ordering": lib.FV_REGION_RELAXED_ORDERING,
    "on_demand": lib.FV_REGION_ON_DEMAND,
}


class RegionOptions(TypedDict, total=False):
    """What every kind of registration takes as keywords. Each is off by default."""

    read_only: bool
    """Never written. Memory that is read-only itself needs no telling."""
    grantable: bool
    """`Connection.grant` may open parts of it to a peer."""
    relaxed_ordering: bool
    """Faster on some cards, and ignored by the others."""
    on_demand: bool
    """Paged in on use instead of pinned."""


def _access(remote: Access | str, options: RegionOptions, read_only: bool = False) -> int:
    access = access_of(remote) | (lib.FV_REGION_READ_ONLY if read_only else 0)
    for name, wanted in options.items():
        if name not in _REGION_FLAGS:
            raise TypeError(f"a region has no option {name!r}; it has {', '.join(_REGION_FLAGS)}")
        access |= _REGION_FLAGS[name] if wanted else 0
    return int(access)


def _pin(source: object) -> Pin:
    return pin_memory(source.memory if isinstance(source, RegionSlice) else source)


def open(
    name: str | None = None,
    *,
    gid: int | str | None = None,
    traffic_class: int | None = None,
    service_level: int | None = None,
    pkey: int | None = None,
    near: object = None,
) -> Device:
    """Opens the best active port among those that `name` lists, as in `"mlx5_0:1,mlx5_1"`.

    With no name it takes `FLATVERBS_DEVICE`, else any hardware port, else `soft0` if the machine
    has no RDMA hardware at all. `gid` is an index, a network device or a subnet. `pkey` is the key
    of an InfiniBand partition. `near` prefers the card that is closest to a tensor, a GPU such as
    `"cuda:3"`, a PCI address, or `"numa:1"`.
    """
    options, texts = device_options(gid, pkey, near, traffic_class, service_level)
    create = partial(lib.fv_device_open, c_string("name", name), options)
    claim = Claim("fv_device", lib.fv_device_release, texts)
    handle = claim.acquire(lambda out: check(create(out)))
    devices[int(ffi.cast("uintptr_t", handle))] = handle
    watch_child_exit()
    return Device(handle)


class Device(Draining):
    """An open port, from `flatverbs.open`.

    What is made from it keeps it open, so it may be dropped. Closing it closes all of that. A
    `with` block closes it, or aborts it if the block raises anything but `SystemExit`.
    """

    __slots__ = ("__weakref__", "_closed", "_handle", "_name", "_port")

    def __init__(self, handle: Any) -> None:
        if not isinstance(handle, ffi.CData):
            raise TypeError(f"a Device comes from flatverbs.open({handle!r})")
        info = device_info(handle)
        self._handle = handle
        self._name, self._port = info.name, info.port
        self._closed = False

    @property
    def name(self) -> str:
        """The device's name, such as `"mlx5_0"`."""
        return self._name

    @property
    def port(self) -> int:
        """The number of the port."""
        return self._port

    @property
    def host(self) -> str:
        """An address of this machine that peers can dial: where a group listens by default."""
        struct = ffi.new("fv_address *")
        check(lib.fv_device_host(self._handle, struct))
        return address_of(struct)[0]

    @property
    def info(self) -> DeviceInfo:
        """The port's addresses and limits, and how much is registered now."""
        return device_info(self._handle)

    @property
    def closed(self) -> bool:
        """Whether it has been closed or aborted."""
        return self._closed

    def _region(self, pin: Pin | None, access: int, register: Any, *arguments: Any) -> Region:
        sweep()
        return make_region(self._handle, pin, access, partial(register, self._handle, *arguments))

    def _register_pin(self, pin: Pin, remote: Access | str, options: RegionOptions) -> Region:
        access = _access(remote, options, pin.read_only)
        if pin.view is None:
            register, start = lib.fv_region_register_address, pin.address
        else:
            register, start = lib.fv_region_register, ffi.cast("void *", pin.address)
        return self._region(pin, access, register, start, pin.length)

    def register(
        self, memory: object, remote: Access | str = "", **options: Unpack[RegionOptions]
    ) -> Region:
        """Registers a contiguous buffer, DLPack tensor or `__cuda_array_interface__` array.

        `remote` is what peers may do: any of `"r"` (read), `"w"` (write) and `"a"` (atomics). The
        region keeps the memory alive, and stops it from being resized. Call a torch tensor's
        `share_memory_` before registering it. For a CUDA array, this waits for the
        work that is filling it.
        """
        return self._register_pin(_pin(memory), remote, options)

    def register_address(
        self,
        address: int,
        length: int,
        remote: Access | str = "",
        *,
        owner: object = None,
        **options: Unpack[RegionOptions],
    ) -> Region:
        """Registers memory by its address, such as a GPU's. The CPU never touches it.

        Nothing can check an address: the memory must be yours for as long as the region is open
        or in use. The region keeps `owner` alive for that long.
        """
        extent = unsigned("address", address, 64), unsigned("length", length, 64)
        return self._register_pin(Pin(*extent, False, owner, None), remote, options)

    def register_dmabuf(
        self,
        fd: int,
        length: int,
        remote: Access | str = "",
        *,
        offset: int = 0,
        iova: int | None = None,
        owner: object = None,
        **options: Unpack[RegionOptions],
    ) -> Region:
        """Registers `length` bytes of a dma-buf from `offset` on. The descriptor stays yours.

        Peers address them from `iova`, which is `offset` unless given, and must equal it within a
        page. The region keeps `owner` alive.
        """
        extent = unsigned("offset", offset, 64), unsigned("length", length, 64)
        start = unsigned("iova", offset if iova is None else iova, 64)
        pin, access = Pin(start, length, False, owner, None), _access(remote, options)
        register = lib.fv_region_register_dmabuf
        return self._region(pin, access, register, unsigned("fd", fd, 31), *extent, start)

    def register_pages(
        self,
        memory: RegionSlice | Buffer,
        offsets: Iterable[int],
        remote: Access | str = "",
        *,
        page_size: int | None = None,
        iova: int = 0,
        **options: Unpack[RegionOptions],
    ) -> Region:
        """Registers scattered pages of shared memory as one range that peers address from `iova`.

        `memory` is a shared `mmap`, or comes from `alloc(shared=True)`. Each page starts at one of
        the byte `offsets`, and has `page_size` bytes: the system's, or a multiple of that.
        """
        pin = _pin(memory)
        size = os.sysconf("SC_PAGE_SIZE") if page_size is None else page_size
        size = unsigned("page_size", size, 64)
        starts = list(words_of("offsets", offsets))
        if starts and max(starts) + size > pin.length:
            raise OutOfBounds(
                f"cannot register the page of {size} bytes at offset {max(starts)}: "
                f"the memory has only {pin.length} bytes"
            )
        pages = ffi.cast("void *", pin.address), ffi.new("uint64_t[]", starts), len(starts), size
        access = _access(remote, options, pin.read_only)
        register = lib.fv_region_register_pages
        return self._region(None, access, register, *pages, unsigned("iova", iova, 64))

    def register_blocks(
        self,
        pools: Iterable[object],
        remote: Access | str = "",
        *,
        block_bytes: int | None = None,
        **options: Unpack[RegionOptions],
    ) -> Blocks:
        """Registers arrays or tensors for `write_blocks`. Block `i` of a pool is `pool[i]`.

        Each block must be contiguous, but they may lie apart. With `block_bytes`, a pool is any
        buffer or region, cut into blocks of that size. Views of one storage share a registration,
        whose key opens all from their first byte to their last.
        """
        from ._pools import register_blocks

        register = partial(self._register_pin, remote=remote, options=options)
        return register_blocks(self._handle, register, pools, block_bytes, _access(remote, options))

    def register_tensors(
        self,
        tensors: Mapping[str, object],
        remote: Access | str = "",
        **options: Unpack[RegionOptions],
    ) -> Tensors:
        """Registers named arrays or tensors, such as a `state_dict()`, for `write_tensors`.

        Each must have no gaps. Views of one storage share a registration, as for `register_blocks`.
        """
        from ._pools import register_tensors

        register = partial(self._register_pin, remote=remote, options=options)
        return register_tensors(self._handle, register, tensors)

    def alloc(
        self,
        length: int,
        remote: Access | str = "",
        *,
        shared: bool = False,
        **options: Unpack[RegionOptions],
    ) -> Region:
        """Allocates zeroed, page-aligned memory and registers it. `region.memory` views it.

        `shared` makes it fit for `register_pages`.
        """
        access = _access(remote, options) | (lib.FV_REGION_SHARED if shared else 0)
        return self._region(None, access, lib.fv_region_alloc, unsigned("length", length, 64))

    def connection(self, **options: Unpack[ConnectionOptions]) -> Connection:
        """Makes a connection that has no peer yet. Exchange its `endpoint`, and `connect` it."""
        settings, claim = Settings(options), ConnectionClaim(self._handle)
        create = partial(lib.fv_connection_create, self._handle, settings.struct)
        handle = claim.acquire(lambda out: check(create(out)))
        return claim.wrap(handle, settings.post_timeout)

    def dial(
        self,
        host: str,
        port: int,
        timeout: float | None = DIAL_TIMEOUT,
        *,
        retry_for: float = 0,
        **options: Unpack[ConnectionOptions],
    ) -> Connection:
        """Connects to a listener. The connection raises `PeerClosed` when that side goes away.

        While nothing listens there, it tries again for `retry_for` seconds, which `timeout` does
        not count.
        """
        return dial(partial(self.connection, **options), host, port, timeout, retry_for)

    async def dial_async(
        self,
        host: str,
        port: int,
        timeout: float | None = DIAL_TIMEOUT,
        *,
        retry_for: float = 0,
        **options: Unpack[ConnectionOptions],
    ) -> Connection:
        """As `dial`, on the running event loop, which also resolves the name."""
        return await dial_async(partial(self.connection, **options), host, port, timeout, retry_for)

    def listen(self, host: str, port: int = 0, **options: Unpack[ConnectionOptions]) -> Listener:
        """Listens on `host` alone (`"0.0.0.0"` or `"::"` for all). Port 0 takes a free one."""
        settings = Settings(options)
        address = c_string("host", host), unsigned("port", port, 16)
        create = partial(lib.fv_device_listen, self._handle, *address, settings.struct)
        claim = Claim("fv_listener", lib.fv_listener_release, device=self._handle)
        handle = claim.acquire(lambda out: check(create(out)))
        return Listener(self, handle, host, settings.post_timeout)

    def poller(
        self, *, private_recvs: bool = False, **options: Unpack[ConnectionOptions]
    ) -> Poller:
        """Makes a set of connections and listeners that one thread can serve.

        The options are every member's. `send_depth` is 16 by default, and `recv_depth`, which
        counts for the whole poller, is what fits in 2 MiB. With `private_recvs`, or if the device
        cannot share them, each member has receive buffers of its own: what fits in 32 KiB.
        """
        settings, flags = Settings(options), lib.FV_POLLER_PRIVATE_RECVS if private_recvs else 0
        create = partial(lib.fv_poller_create, self._handle, settings.struct, flags)
        claim = Claim("fv_poller", lib.fv_poller_release, device=self._handle)
        return Poller(self, claim.acquire(lambda out: check(create(out))), settings.post_timeout)

    def group(
        self,
        rank: int,
        size: int,
        *,
        host: str | None = None,
        port: int = 0,
        connect_timeout: float | None = 60.0,
        private_recvs: bool = False,
        **options: Unpack[ConnectionOptions],
    ) -> Group:
        """Makes rank `rank` of a job of `size`. Gather every rank's `address`, and `join`.

        It listens for peers on `host` (default: `FLATVERBS_HOST`, else an address that suits the
        device), who have `connect_timeout` seconds to answer. With `private_recvs`, each
        connection has receive buffers of its own. All ranks must use the same options.
        """
        settings, struct = Settings(options), sized("fv_group_options")
        struct.host = host_text = c_string("host", host)
        struct.connection = settings.struct
        struct.port = unsigned("port", port, 16)
        struct.flags = lib.FV_GROUP_PRIVATE_RECVS if private_recvs else 0
        patience = float("inf") if connect_timeout is None else connect_timeout
        struct.connect_timeout_ns = nanoseconds("connect_timeout", patience) or 1
        place = unsigned("rank", rank, 32), unsigned("size", size, 32)
        claim = GroupClaim(self._handle)
        handle = claim.acquire(
            lambda out: check(lib.fv_group_create(self._handle, *place, struct, out))
        )
        del host_text  # C has read it
        return Group(self, claim, handle, settings.post_timeout)

    def _shutdown(self, timeout_ns: int) -> int:
        return int(lib.fv_device_shutdown(self._handle, timeout_ns))

    async def _shutdown_async(self, timeout: float | None) -> int:
        from ._aio import poll

        return await poll(self._shutdown, timeout)

    def abort(self) -> None:
        """Closes all that was made from it at once. Unfinished work may or may not take effect."""
        self._closed = True
        lib.fv_device_close(self._handle)
        unpin_all(self._handle)
        sweep()

    def __repr__(self) -> str:
        return f"<flatverbs.Device {self._name}:{self._port}{', closed' if self._closed else ''}>"
