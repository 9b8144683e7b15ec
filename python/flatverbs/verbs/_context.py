"""Devices: finding them, opening them, querying them, and their asynchronous events."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from .._endpoint import Gid, gid_of
from .._errors import NoDevice, check, text_of
from .._fast import uninterrupted
from .._lifetime import WeakValues
from .._native import ffi, lib
from .._waiting import Arrivals, polling
from ._attributes import Device, DeviceAttr, GidEntry, PortAttr
from ._enums import EventType, ForkStatus, NodeType, TransportType
from ._resource import Owned, Resource, address_of, nonblocking, undisturbed
from ._structs import load, network_order, new

if TYPE_CHECKING:
    from ._windows import MW

_PORT_EVENTS = {
    EventType.PORT_ACTIVE,
    EventType.PORT_ERR,
    EventType.LID_CHANGE,
    EventType.PKEY_CHANGE,
    EventType.SM_CHANGE,
    EventType.CLIENT_REREGISTER,
    EventType.GID_CHANGE,
}
_DEVICE_EVENTS = {EventType.DEVICE_FATAL, EventType.DEVICE_SPEED_CHANGE}
_UNLISTED = (
    "a card is listed only if its provider is installed (Debian: ibverbs-providers), "
    "and `flatverbs doctor` says what is missing"
)


@contextmanager
def _device_list() -> Iterator[list[Any]]:
    out = ffi.new("fv_verbs_device ***")
    count = check(lib.fv_get_device_list(out))
    try:
        yield list(out[0][0:count])
    finally:
        lib.fv_free_device_list(out[0])


def _describe(device: Any) -> Device:
    index = lib.fv_get_device_index(device)
    return Device(
        name=text_of(lib.fv_get_device_name(device)),
        guid=network_order(lib.fv_get_device_guid(device), 8),
        node_type=NodeType(lib.fv_verbs_device_node_type(device)),
        transport_type=TransportType(lib.fv_verbs_device_transport_type(device)),
        index=index if index >= 0 else None,
        dev_name=text_of(lib.fv_verbs_device_dev_name(device)),
        ibdev_path=text_of(lib.fv_verbs_device_ibdev_path(device)),
        embedded=bool(lib.fv_verbs_device_is_embedded(device)),
    )


def get_device_list() -> list[Device]:
    """Returns the devices of libibverbs, and then soft0, which is always there."""
    with _device_list() as devices:
        return [_describe(device) for device in devices]


def fork_init() -> None:
    """Keeps registered pages out of forked children. Call it before any registration."""
    check(lib.fv_fork_init())


def fork_status() -> ForkStatus:
    """Tells whether `fork_init` has been called, or is not needed on this kernel."""
    return ForkStatus(check(lib.fv_is_fork_initialized()))


def _open(name: str, out: Any) -> int:
    with _device_list() as devices:
        named = {text_of(lib.fv_get_device_name(device)): device for device in devices}
        if name in named:
            return check(lib.fv_open_device(named[name], out))
    why = text_of(lib.fv_last_error()) if lib.fv_probe_libibverbs() < 0 else _UNLISTED
    raise NoDevice(f"no device is called {name!r}: there is only {', '.join(named)}; {why}")


@dataclass(frozen=True)
class AsyncEvent:
    """Something that happened outside any request. It has been acknowledged already."""

    type: EventType
    source: Owned | None = None
    """The CQ, QP, SRQ or WQ that it is about, unless that has been dropped since."""
    port_num: int | None = None
    """The port that it is about."""


class Context(Resource):
    """An open device, given by name or as one of `get_device_list()`."""

    _shown = ("name",)

    device: Device
    """What was opened."""

    num_comp_vectors: int
    """How many values a CQ's `comp_vector` can take."""

    def __init__(self, device: Device | str) -> None:
        name = device.name if isinstance(device, Device) else device
        self._start(lambda out: _open(name, out), lib.fv_close_device)

    @classmethod
    def imported(cls, cmd_fd: int) -> Context:
        """Opens the context behind another's `cmd_fd`. The descriptor stays the caller's."""

        def create(out: Any) -> int:
            duplicate = os.dup(cmd_fd)
            result: int = lib.fv_import_device(duplicate, out)
            if result < 0:
                os.close(duplicate)
            return result

        context = cls.__new__(cls)
        context._start(create, lib.fv_close_device)
        return context

    def _start(self, create: Callable[[Any], int], destroy: Callable[[Any], int | None]) -> None:
        self._create("fv_context", create, destroy)
        self.device = _describe(lib.fv_context_device(self._pointer))
        self.num_comp_vectors = lib.fv_context_num_comp_vectors(self._pointer)
        self._sources: WeakValues[Owned] = WeakValues()
        self._windows: WeakValues[MW] = WeakValues()
        self._events: Arrivals[AsyncEvent] = Arrivals()

    @property
    def name(self) -> str:
        """The device's name."""
        return self.device.name

    @property
    def cmd_fd(self) -> int:
        """The descriptor that `imported` takes."""
        return int(self._use(lib.fv_context_cmd_fd))

    def query_device(self) -> DeviceAttr:
        """Returns the device's limits and abilities."""
        attr = new("fv_device_attr_ex")
        self._call(lib.fv_query_device_ex, ffi.NULL, attr, ffi.sizeof(attr[0]))
        return load(DeviceAttr, attr, attr.orig_attr)

    def query_port(self, port_num: int = 1) -> PortAttr:
        """Returns a port's state and limits. Ports count from 1."""
        attr = new("fv_port_attr")
        self._call(lib.fv_query_port, port_num, attr, ffi.sizeof(attr[0]))
        return load(PortAttr, attr)

    def query_gid(self, index: int, *, port_num: int = 1) -> Gid:
        """Returns a GID, which is all zeros if the index is empty."""
        gid = new("fv_gid")
        self._call(lib.fv_query_gid, port_num, index, gid)
        return gid_of(gid[0])

    def query_gid_entry(self, index: int, *, port_num: int = 1) -> GidEntry:
        """Returns a GID with its type and network device. Fails if the index is empty."""
        entry = new("fv_gid_entry")
        self._call(lib.fv_query_gid_ex, port_num, index, entry, 0, ffi.sizeof(entry[0]))
        return load(GidEntry, entry)

    def query_gid_table(self) -> list[GidEntry]:
        """Returns the GIDs of all ports, without the empty entries."""
        ports = range(1, self.query_device().phys_port_cnt + 1)
        room = max(1, sum(self.query_port(port).gid_tbl_len for port in ports))
        entries = ffi.new("fv_gid_entry[]", room)
        count = self._call(lib.fv_query_gid_table, entries, room, 0, ffi.sizeof(entries[0]))
        return [load(GidEntry, entry) for entry in entries[0:count]]

    def query_pkey(self, index: int, *, port_num: int = 1) -> int:
        """Returns a partition key."""
        pkey = ffi.new("uint16_t *")
        self._call(lib.fv_query_pkey, port_num, index, pkey)
        return network_order(pkey[0], 2)

    def get_pkey_index(self, pkey: int, *, port_num: int = 1) -> int:
        """Returns the index of a partition key."""
        return self._call(lib.fv_get_pkey_index, port_num, network_order(pkey, 2))

    def query_clock(self) -> int:
        """Returns the clock that stamps completions, in ticks of `hca_core_clock`."""
        values = new("fv_values_ex", comp_mask=lib.FV_VALUES_MASK_RAW_CLOCK)
        self._call(lib.fv_query_rt_values_ex, values, ffi.sizeof(values[0]))
        return int(values.raw_clock.tv_sec * 10**9 + values.raw_clock.tv_nsec)

    def fileno(self) -> int:
        """Returns a descriptor that is readable while an asynchronous event waits."""
        return self._use(lambda context: nonblocking(lib.fv_context_async_fd(context)))

    def get_async_event(self, timeout: float | None = None) -> AsyncEvent:
        """Waits for the device's next event, or raises `Timeout`."""
        fetch = polling(lambda: undisturbed(lambda: self._use(self._fetch)), self.fileno())
        return self._events.take(fetch, timeout, f"no event of {self.name} came")

    def _fetch(self, context: Any) -> int:
        event = new("fv_async_event")
        results: list[int] = []
        try:
            results.extend(map(lib.fv_get_async_event, [context], [event]))
            return results[0]
        finally:
            if results == [0]:
                try:
                    self._keep(event)
                finally:
                    lib.fv_ack_async_event(event)

    @uninterrupted
    def _keep(self, event: Any) -> None:
        kind = EventType(event.event_type)
        if kind in _PORT_EVENTS:
            copy = AsyncEvent(kind, port_num=event.element.port_num)
        elif kind in _DEVICE_EVENTS:
            copy = AsyncEvent(kind)
        else:
            copy = AsyncEvent(kind, self._sources.get(address_of(event.element.qp)))
        self._events += [copy]

    def _remember(self, source: Owned) -> None:
        """Lets events find their way back to a queue."""
        self._sources[address_of(source._pointer)] = source
