"""Snapshots of a device, a connection and a group. `vars(info)` gives one as a dict."""

from __future__ import annotations

from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

from ._endpoint import Endpoint, Gid, gid_of
from ._enums import ConnectionState, Features, Link
from ._errors import Error, PeerClosed, check, failure, text_of
from ._native import ffi, lib

_CLEAN = {lib.FV_PEER_END_CLEAN: True, lib.FV_PEER_END_ABRUPT: False}


class DeviceInfo(SimpleNamespace):
    """An open port."""

    name: str
    """The device's, such as `"mlx5_0"`."""
    port: int
    """The port's number, from 1."""
    link: Link
    """What the port is attached to."""
    lid: int
    """The InfiniBand address; 0 on Ethernet."""
    gid: Gid
    """The routable address that its connections use."""
    gid_index: int
    """Where the GID was when the device was opened."""
    mtu: int
    """In bytes."""
    features: Features
    """What it can do beyond sends, writes and reads."""
    max_transfer: int
    """Longer reads and writes are split."""
    registered: int
    """Bytes registered now, for regions and for connections' own buffers."""


class ConnectionInfo(SimpleNamespace):
    """A connection's state, its limits as granted and agreed, and its unfinished requests."""

    state: ConnectionState
    """Where it stands."""
    peer: str
    """The peer, as error messages name it."""
    local: Endpoint
    """This side's endpoint."""
    remote: Endpoint | None
    """The peer's endpoint, or None until it is connected."""
    errno: int | None
    """The first failure."""
    status: int | None
    """The status of the work completion behind that failure, if the device reported one."""
    send_depth: int
    """Requests that can be in the device at once."""
    recv_depth: int
    """Messages that can wait unread."""
    max_inline: int
    """Bytes that can travel in the request, as the device granted."""
    max_message: int
    """The longest send, as agreed with the peer."""
    mtu: int
    """In bytes, as agreed with the peer."""
    max_rd_atomic: int
    """Reads and atomics in flight, as agreed with the peer."""
    messages: int
    """Arrived, and not yet read."""
    pending_send: int
    """Unfinished sends."""
    pending_write: int
    """Unfinished writes. Each transfer of a batch counts as one."""
    pending_read: int
    """Unfinished reads, counted as writes are."""
    pending_atomic: int
    """Unfinished atomics."""
    pending_receive: int
    """Buffers that wait for a message."""


class GroupInfo(SimpleNamespace):
    """One rank's view of its group."""

    rank: int
    """This process's rank."""
    size: int
    """The number of ranks."""
    max_message: int
    """The longest send."""
    shared_recvs: bool
    """Whether the connections share their receive buffers."""
    connected: int
    """Connections that work now."""
    failed: int
    """Connections that have failed, or whose peer has closed."""


def _query(ctype: str, query: Callable[..., int], handle: Any) -> Any:
    struct = ffi.new(f"{ctype} *")
    check(query(handle, struct, ffi.sizeof(ctype)))
    return struct


def _fields(kind: type, struct: Any, **converted: object) -> dict[str, object]:
    return {
        name: converted[name] if name in converted else getattr(struct, name)
        for name in kind.__annotations__
    }


def query_connection(handle: Any) -> Any:
    """Returns the `fv_connection_info` as C has it."""
    return _query("fv_connection_info", lib.fv_connection_query, handle)


def failure_of(handle: Any, rank: int | None, result: int, message: str | None = None) -> Error:
    """Returns the exception for a connection's result, with what the connection knows of it."""
    error = failure(result, message)
    error.rank = rank
    try:
        info = query_connection(handle)
    except Error:
        return error
    if info.error == result:
        error.status = info.status or None
    if isinstance(error, PeerClosed):
        error.clean = _CLEAN.get(info.peer_end)
    return error


def address_of(struct: Any) -> tuple[str, int]:
    return text_of(struct.host), struct.port


def device_info(handle: Any) -> DeviceInfo:
    struct = _query("fv_device_info", lib.fv_device_query, handle)
    fields = _fields(
        DeviceInfo,
        struct,
        name=text_of(struct.name),
        link=Link(struct.link),
        gid=gid_of(struct.gid),
        features=Features(struct.features),
    )
    return DeviceInfo(**fields)


def connection_info(handle: Any) -> ConnectionInfo:
    struct = query_connection(handle)
    fields = _fields(
        ConnectionInfo,
        struct,
        state=ConnectionState(struct.state),
        peer=text_of(struct.peer),
        local=Endpoint._of(struct.local),
        remote=Endpoint._of(struct.remote) if struct.remote.qp_num else None,
        errno=-struct.error or None,
        status=struct.status or None,
    )
    return ConnectionInfo(**fields)


def group_info(handle: Any) -> GroupInfo:
    struct = _query("fv_group_info", lib.fv_group_query, handle)
    return GroupInfo(**_fields(GroupInfo, struct, shared_recvs=bool(struct.shared_recvs)))
