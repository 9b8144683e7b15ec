"""Event channels, their events, and the devices that librdmacm keeps open."""

from __future__ import annotations

import errno
import os
import threading
from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar, TypeVar

from .._errors import Error, check, failure
from .._fast import uninterrupted
from .._lifetime import WeakValues
from .._native import ffi, lib
from .._waiting import Arrivals, polling
from ..verbs import AHAttr, Context
from ..verbs._resource import Resource, address_of, nonblocking, undisturbed
from ..verbs._structs import load
from ._enums import EventType, PortSpace

if TYPE_CHECKING:
    from ._id import Id

T = TypeVar("T")


class Library:
    """librdmacm lets one thread at a time use an id, and taking an event uses any id of a channel.

    So all calls take turns. None of them waits for a peer, because every id has a channel.
    """

    _lock: ClassVar[threading.RLock] = threading.RLock()
    _contexts: ClassVar[WeakValues[Context]] = WeakValues()
    ids: ClassVar[WeakValues[Id]] = WeakValues()

    @classmethod
    def call(cls, function: Callable[[], T]) -> T:
        with cls._lock:
            return undisturbed(function)

    @classmethod
    def context(cls, pointer: Any) -> Context:
        """Returns the object for a context of librdmacm's. Closing it leaves the device open."""

        def lend(out: Any) -> int:
            out[0] = pointer
            return 0

        with cls._lock:
            context = cls._contexts.get(address_of(pointer))
            if context is None or context.closed:
                context = Context.__new__(Context)
                context._start(lend, lambda pointer: None)
                cls._contexts[address_of(pointer)] = context
            return context

    @classmethod
    def _after_fork(cls) -> None:
        cls._lock = threading.RLock()


os.register_at_fork(after_in_child=Library._after_fork)


def get_devices() -> list[Context]:
    """Returns the devices that ids can be bound to, as the contexts that those ids will have."""
    out = ffi.new("fv_context ***")
    count = check(lib.fv_cm_get_devices(out))
    try:
        return [Library.context(pointer) for pointer in out[0][0:count]]
    finally:
        lib.fv_cm_free_devices(out[0])


@dataclass(frozen=True, kw_only=True)
class ConnParam:
    """What one side offers for a connection. In an event, the first two are seen from our side."""

    responder_resources: int = 1
    """The peer's reads and atomics in flight."""
    initiator_depth: int = 1
    """Ours."""
    flow_control: bool = True
    retry_count: int = 6
    rnr_retry_count: int = 7
    srq: bool = False
    qp_num: int = 0
    """With `srq`, describes a queue pair that was not made with `cm_id`."""


@dataclass(frozen=True)
class UDParam:
    """How to reach a UD peer or a multicast group."""

    ah_attr: AHAttr
    qp_num: int
    qkey: int


_FAILURES = {
    EventType.ADDR_ERROR: (errno.ENETUNREACH, "no RDMA device reaches that address"),
    EventType.ROUTE_ERROR: (errno.ENETUNREACH, "there is no route to the peer"),
    EventType.UNREACHABLE: (errno.ENETUNREACH, "the peer does not answer"),
    EventType.REJECTED: (errno.ECONNREFUSED, "nobody listens there, or the listener refused"),
    EventType.DISCONNECTED: (errno.ECONNRESET, "the connection has ended"),
    EventType.DEVICE_REMOVAL: (errno.ENODEV, "the device has gone"),
}


@dataclass(frozen=True)
class Event:
    """A step in the life of an id. It is a copy, and has been acknowledged already."""

    type: EventType
    id: Id
    """For a `CONNECT_REQUEST`, a new id: accept it, or reject or drop it."""
    status: int = 0
    """0, a negative errno, or the transport's reason for a rejection."""
    private_data: bytes = b""
    """The peer's bytes, which InfiniBand and RoCE pad with zeros."""
    listen_id: Id | None = None
    conn: ConnParam | None = None
    ud: UDParam | None = None

    def _instead_of(self, wanted: EventType) -> Error:
        code, why = _FAILURES.get(self.type, (errno.EPROTO, "it came out of turn or failed"))
        status = os.strerror(-self.status) if self.status < 0 else f"status {self.status}"
        what = f"expected {wanted}, but {self.id!r} got {self.type} ({status})"
        return failure(-code, f"{what}: {why}")


class EventChannel(Resource):
    """Where the events of some ids arrive."""

    def __init__(self) -> None:
        self._events: Arrivals[Event] = Arrivals()
        self._create(
            "fv_cm_event_channel", lib.fv_cm_create_event_channel, lib.fv_cm_destroy_event_channel
        )
        nonblocking(self.fileno())

    def fileno(self) -> int:
        """Returns a descriptor that is readable while an event waits."""
        return self._call(lib.fv_cm_event_channel_fd)

    def get_event(self, timeout: float | None = None) -> Event:
        """Returns the next event, or raises `Timeout`."""
        return self._wait(lambda: self._use(self._fetch), timeout)

    def _wait(self, fetch: Callable[[], int], timeout: float | None) -> Event:
        attempt = polling(lambda: Library.call(fetch), self.fileno())
        return self._events.take(attempt, timeout, "no rdma_cm event came")

    def _let_go(self) -> None:
        self._events.clear()

    def _fetch(self, channel: Any) -> int:
        out = ffi.new("fv_cm_event **")
        orphans: list[Any] = []
        try:
            return int(lib.fv_cm_get_cm_event(channel, out))
        finally:
            if out[0]:
                try:
                    self._keep(out[0], orphans)
                finally:
                    try:
                        lib.fv_cm_ack_cm_event(out[0])
                    finally:
                        if orphans:
                            lib.fv_cm_destroy_id(orphans[0])

    @uninterrupted
    def _keep(self, raw: Any, orphans: list[Any]) -> None:
        """Copies an event. The new id of a request that nobody listens for joins `orphans`."""
        is_request = raw.event == lib.FV_CM_EVENT_CONNECT_REQUEST
        known = Library.ids.get(address_of(raw.listen_id if is_request else raw.id))
        if known is None or known.closed:
            orphans += [raw.id] if is_request else []
        elif is_request:
            event = _copy(raw, known._borrow(raw.id, self), known)
            event.id._claim.out[0] = raw.id  # from now on the object owns it
            self._events += [event]
        else:
            self._events += [_copy(raw, known, None)]


def _copy(raw: Any, id: Id, listen_id: Id | None) -> Event:
    kind, conn, ud = EventType(raw.event), None, None
    data, length = raw.param.conn.private_data, raw.param.conn.private_data_len
    if id.port_space in (PortSpace.UDP, PortSpace.IPOIB):
        if kind in (EventType.ESTABLISHED, EventType.MULTICAST_JOIN):
            ud = load(UDParam, raw.param.ud)
    elif kind in (EventType.CONNECT_REQUEST, EventType.CONNECT_RESPONSE, EventType.ESTABLISHED):
        conn = load(ConnParam, raw.param.conn)
    private_data = ffi.unpack(ffi.cast("char *", data), length) if data and length else b""
    return Event(kind, id, raw.status, private_data, listen_id, conn, ud)
