"""Ids, which are to RDMA what sockets are to TCP."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeVar

from .._arguments import nanoseconds
from .._errors import AlreadyConnected, InvalidArgument, MessageTooLong, NotConnected, check
from .._fast import uninterrupted
from .._lifetime import once
from .._memory import copy_of
from .._native import ffi, lib
from .._waiting import Deadline
from ..verbs import QP, Context, Ece, QPAttr, QPState, QPType
from ..verbs._qp import Manager
from ..verbs._qp_attr import load_qp_attr
from ..verbs._resource import address_of, require
from ..verbs._structs import load, new
from ._enums import EventType, PortSpace
from ._events import ConnParam, Event, EventChannel, Library
from ._sockaddr import Address, pack, unpack

T = TypeVar("T")

_MAX_PRIVATE_DATA = 255
_DEFAULTS = ConnParam()


def _milliseconds(timeout: float) -> int:
    return max(1, min(nanoseconds("timeout", timeout) // 10**6, 2**31 - 1))


def _private(data: bytes) -> bytes:
    copy = copy_of(data)
    if len(copy) > _MAX_PRIVATE_DATA:
        raise MessageTooLong(
            f"{len(copy)} bytes of private data are too many: InfiniBand and RoCE carry 56 in a "
            f"request, 196 in an acceptance and 148 in a rejection"
        )
    return copy


class Id(Manager):
    """An endpoint of the connection manager. With no `channel`, it makes one of its own.

    A method starts a step and returns, and the outcome comes as an event, which `expect` waits for.
    Give it a queue pair with `verbs.QP(pd, cq, cm_id=id)`, all made on `id.context`.
    """

    _shown = ("local_address", "peer_address")

    channel: EventChannel
    """Where its events arrive."""

    port_space: PortSpace
    """Its port space."""

    qp_type: QPType
    """The type of queue pair that it connects."""

    def __init__(
        self, channel: EventChannel | None = None, port_space: PortSpace = PortSpace.TCP
    ) -> None:
        home = EventChannel() if channel is None else require(channel, EventChannel, "channel")
        self._start(home, lambda out: lib.fv_cm_create_id(home._pointer, ffi.NULL, port_space, out))
        self._describe()

    def _start(self, channel: EventChannel, create: Callable[[Any], int]) -> None:
        self.channel = channel
        self._groups: dict[bytes, Any] = {}
        self._context: Context | None = None
        destroy = once(lib.fv_cm_destroy_id)
        self._create("fv_cm_id", create, lambda id: Library.call(lambda: destroy(id)), channel)

    def _describe(self) -> None:
        self.port_space = PortSpace(self._do(lib.fv_cm_id_ps))
        self.qp_type = QPType(self._do(lib.fv_cm_id_qp_type))
        Library.ids[address_of(self._pointer)] = self

    def _borrow(self, pointer: Any, channel: EventChannel) -> Id:
        """Returns an object for the new id of a request, whose claim does not have that id yet."""
        borrowed = Id.__new__(Id)
        borrowed._start(channel, lambda _: 0)
        borrowed._pointer = pointer
        borrowed._describe()
        return borrowed

    def _read(self, function: Callable[..., T], *arguments: object) -> T:
        return Library.call(lambda: self._use(function, *arguments))

    def _do(self, function: Callable[..., int], *arguments: object) -> int:
        return self._read(lambda id: check(function(id, *arguments)))

    @property
    def context(self) -> Context:
        """The device that it is bound to, which all ids on that device share."""
        pointer = self._read(lib.fv_cm_id_verbs)
        if not pointer:
            raise NotConnected("this Id has no device yet: resolve a peer, or bind to an address")
        self._context = Library.context(pointer)
        return self._context

    @property
    def port_num(self) -> int:
        """The port of the device that it is bound to, or 0."""
        return self._do(lib.fv_cm_id_port_num)

    @property
    def local_address(self) -> Address | None:
        """Its own host and port, once it has them."""
        return self._read(lambda id: unpack(lib.fv_cm_get_local_addr(id)))

    @property
    def peer_address(self) -> Address | None:
        """Its peer's host and port, once it has them."""
        return self._read(lambda id: unpack(lib.fv_cm_get_peer_addr(id)))

    def expect(self, type: EventType, timeout: float | None = None) -> Event:
        """Returns its next event if that is of this type, and else raises what it means.

        It must be alone on its channel. The id of a connection request gets a channel of its own.
        """
        event = self.channel._wait(lambda: self._use(self._fetch), timeout)
        if event.type != type:
            raise event._instead_of(EventType(type))
        return event

    def _require_own_channel(self) -> EventChannel:
        others = (id for id in self.channel._dependants() if id is not self)
        if any(id._claim.out[0] and not id.closed for id in others):
            raise InvalidArgument(
                "this Id shares its channel, and waiting here would take the events of others; "
                "call the channel's get_event, or migrate() the Id to a channel of its own"
            )
        return self.channel

    def _fetch(self, _: Any) -> int:
        channel = self._require_own_channel()
        try:
            return channel._use(channel._fetch)
        finally:
            self._separate_requests()

    @uninterrupted
    def _separate_requests(self) -> None:
        for event in [*self.channel._events]:
            if event.listen_id is self and self.channel in event.id._parents.values():
                event.id.migrate()

    def migrate(self, channel: EventChannel | None = None) -> None:
        """Moves its events to another channel, or to a new one of its own."""
        home = EventChannel() if channel is None else require(channel, EventChannel, "channel")

        def move(id: Any) -> None:
            leaving = list(self._parents)
            arriving = self._depend_on(home)
            try:
                check(lib.fv_cm_migrate_id(id, home._pointer))
            except Exception:
                self._leave(arriving)
                raise
            self.channel = home
            for token in leaving:
                self._leave(token)

        self._read(move)

    def set_options(
        self,
        *,
        tos: int | None = None,
        reuseaddr: bool | None = None,
        afonly: bool | None = None,
        ack_timeout: int | None = None,
    ) -> None:
        """Sets the options that are given. `ack_timeout` is a code, as a queue pair's is."""
        for option, ctype, value in (
            (lib.FV_CM_OPTION_ID_TOS, "uint8_t *", tos),
            (lib.FV_CM_OPTION_ID_REUSEADDR, "int *", reuseaddr),
            (lib.FV_CM_OPTION_ID_AFONLY, "int *", afonly),
            (lib.FV_CM_OPTION_ID_ACK_TIMEOUT, "uint8_t *", ack_timeout),
        ):
            if value is not None:
                self._do(_set_option, option, ctype, value)

    def bind(self, address: Address) -> None:
        """Binds it to a local address. The host "" means all, and the port 0 any that is free."""
        self._do(lib.fv_cm_bind_addr, pack(address))

    def listen(self, backlog: int = 128) -> None:
        """Starts taking `CONNECT_REQUEST` events."""
        self._do(lib.fv_cm_listen, backlog)

    def get_request(self, timeout: float | None = None) -> Event:
        """Waits for a connection request, and gives its new id a channel of its own."""
        return self.expect(EventType.CONNECT_REQUEST, timeout)

    def resolve_addr(
        self, peer: Address, source: Address | None = None, timeout: float = 5
    ) -> None:
        """Starts finding the device that reaches `peer`. `ADDR_RESOLVED` follows."""
        local = ffi.NULL if source is None else pack(source)
        self._do(lib.fv_cm_resolve_addr, local, pack(peer), _milliseconds(timeout))

    def resolve_route(self, timeout: float = 5) -> None:
        """Starts finding the path to the peer. `ROUTE_RESOLVED` follows."""
        self._do(lib.fv_cm_resolve_route, _milliseconds(timeout))

    def resolve(self, peer: Address, source: Address | None = None, timeout: float = 5) -> None:
        """Resolves the address and then the route, and waits for both."""
        self._read(lambda _: self._require_own_channel())
        deadline = Deadline(timeout)
        self.resolve_addr(peer, source, timeout)
        self.expect(EventType.ADDR_RESOLVED, deadline.left())
        self.resolve_route(timeout)
        self.expect(EventType.ROUTE_RESOLVED, deadline.left())

    def connect(self, private_data: bytes = b"", param: ConnParam = _DEFAULTS) -> None:
        """Asks for a connection. `ESTABLISHED` follows, or with no QP `CONNECT_RESPONSE`."""
        self._offer(lib.fv_cm_connect, private_data, param)

    def accept(self, private_data: bytes = b"", param: ConnParam = _DEFAULTS) -> None:
        """Accepts the request that made this id. On a connection, `ESTABLISHED` follows."""
        self._offer(lib.fv_cm_accept, private_data, param)

    def _offer(self, function: Callable[..., int], private_data: bytes, param: ConnParam) -> None:
        self._require_device()
        data = ffi.from_buffer(_private(private_data))
        fields = {"private_data": data, "private_data_len": len(data), **vars(param)}
        self._do(function, new("fv_cm_conn_param", **fields))

    def reject(self, private_data: bytes = b"", *, ece: bool = False) -> None:
        """Refuses the request that made this id; with `ece`, because of its vendor's options."""
        data = _private(private_data)
        self._do(lib.fv_cm_reject_ece if ece else lib.fv_cm_reject, data, len(data))

    def init_qp_attr(self, state: QPState) -> QPAttr:
        """Returns the keywords of `modify` that move a QP made without `cm_id` to a state."""
        attr, mask = new("fv_qp_attr", qp_state=state), ffi.new("uint32_t *")
        self._do(lib.fv_cm_init_qp_attr, attr, mask)
        return load_qp_attr(attr, mask[0] | lib.FV_QP_STATE)

    def establish(self) -> None:
        """Answers `CONNECT_RESPONSE`, once a QP made without `cm_id` is ready to send."""
        self._do(lib.fv_cm_establish)

    def notify_established(self) -> None:
        """Passes on the device's `COMM_EST` event, which says that data overtook the handshake."""
        self._do(lib.fv_cm_notify, lib.FV_EVENT_COMM_EST)

    def disconnect(self) -> None:
        """Ends the connection, and flushes its queue pair. Both sides get `DISCONNECTED`."""
        self._require_device()
        self._do(lib.fv_cm_disconnect)

    def set_local_ece(self, ece: Ece) -> None:
        """Sets the vendor's options that `connect` or `accept` offers for a QP without `cm_id`."""
        self._do(lib.fv_cm_set_local_ece, new("fv_ece", **vars(ece)))

    def get_remote_ece(self) -> Ece:
        """Returns the vendor's options that the peer offered to a QP without `cm_id`."""
        ece = new("fv_ece")
        self._do(lib.fv_cm_get_remote_ece, ece, ffi.sizeof(ece[0]))
        return load(Ece, ece)

    def join_multicast(self, group: str, *, send_only: bool = False) -> None:
        """Joins the group with that IP address. Taking `MULTICAST_JOIN` attaches its queue pair."""
        self._require_device()
        address = pack((group, 0))
        attr = new(
            "fv_cm_join_mc_attr_ex",
            comp_mask=lib.FV_CM_JOIN_MC_ATTR_ADDRESS | lib.FV_CM_JOIN_MC_ATTR_JOIN_FLAGS,
            join_flags=lib.FV_CM_MC_JOIN_FLAG_SENDONLY_FULLMEMBER if send_only else 0,
            addr=address,
        )
        self._do(lib.fv_cm_join_multicast_ex, attr, ffi.NULL)
        self._groups[bytes(ffi.buffer(address))] = address

    def leave_multicast(self, group: str) -> None:
        """Leaves a group. Closing the id or its queue pair leaves them all."""
        address = pack((group, 0))
        self._do(lib.fv_cm_leave_multicast, address)
        self._groups.pop(bytes(ffi.buffer(address)), None)

    def _require_device(self) -> Context:
        # Without one, librdmacm follows a null pointer in several calls.
        return self.context

    def _create_qp(self, qp: QP, init: Any, out: Any) -> int:
        if qp.context is not self.context:
            raise InvalidArgument("the PD and CQs of an id's queue pair must be made on id.context")
        if qp.send_cq is None:
            raise InvalidArgument("rdma_cm makes only queue pairs that can send")

        def create(id: Any) -> int:
            if lib.fv_cm_id_qp(id):
                raise AlreadyConnected("this Id has a queue pair already")
            try:
                return check(lib.fv_cm_create_qp_ex(id, init))
            finally:
                out[0] = lib.fv_cm_id_qp(id)

        return self._read(create)

    def _destroy_qp(self) -> int:
        def destroy() -> int:
            while self._groups:
                lib.fv_cm_leave_multicast(self._pointer, self._groups.popitem()[1])
            if lib.fv_cm_id_qp(self._pointer):
                lib.fv_cm_destroy_qp(self._pointer)
            return 0

        return Library.call(destroy)


def _set_option(id: Any, option: int, ctype: str, value: int) -> int:
    cell = ffi.new(ctype, value)
    size = ffi.sizeof(ffi.typeof(cell).item)
    return check(lib.fv_cm_set_option(id, lib.FV_CM_OPTION_ID, option, cell, size))
