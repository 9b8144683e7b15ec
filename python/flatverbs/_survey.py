"""The machine's ports and GID tables, with the choice that `open` would make among them."""

from __future__ import annotations

from types import SimpleNamespace
from typing import Any

from ._arguments import c_string, sized, unsigned
from ._endpoint import Gid, gid_of
from ._enums import Link
from ._errors import check, text_of
from ._native import ffi, lib

_STATES = {
    lib.FV_PORT_DOWN: "down",
    lib.FV_PORT_INIT: "init",
    lib.FV_PORT_ARMED: "armed",
    lib.FV_PORT_ACTIVE: "active",
    lib.FV_PORT_ACTIVE_DEFER: "active",
}
_TRANSPORTS = {lib.FV_TRANSPORT_IB: "ib", lib.FV_TRANSPORT_IWARP: "iwarp"}
_GID_TYPES = {
    lib.FV_GID_TYPE_IB: "ib",
    lib.FV_GID_TYPE_ROCE_V1: "roce-v1",
    lib.FV_GID_TYPE_ROCE_V2: "roce-v2",
}


class GidEntry(SimpleNamespace):
    """One entry of a port's GID table."""

    index: int
    """Its place in the table."""
    gid: Gid
    """The address."""
    type: str
    """`"ib"`, `"roce-v1"` or `"roce-v2"`."""
    netdev: str | None
    """Its network device, if this process can see one."""
    chosen: bool
    """Whether its port would use it."""
    reason: str
    """What it is and, if it is chosen, why."""


class Port(SimpleNamespace):
    """One port, or one device that cannot be opened."""

    name: str
    """The device's."""
    port: int
    """0 if the device cannot be opened."""
    chosen: bool
    """Whether `open` would take it."""
    usable: bool
    """Whether `open` would take it if it were named."""
    reason: str
    """Why it is chosen, or why not."""
    state: str
    """`"active"`, `"down"`, `"init"`, `"armed"` or `"unknown"`."""
    link: Link | None
    """What it is attached to, if that is known."""
    transport: str
    """`"ib"` (RoCE too), `"iwarp"` (connects only by rdma_cm) or `"other"` (cannot connect)."""
    mtu: int
    """In bytes."""
    lid: int
    """The InfiniBand address; 0 on Ethernet."""
    mbps: int
    """The link's nominal rate, or 0 if unknown."""
    pci: str | None
    """The card's PCI address, such as `"0000:3b:00.0"`, if it is known."""
    numa_node: int | None
    """The card's NUMA node, if it is known."""
    gids: tuple[GidEntry, ...]
    """The entries that are in use."""

    def __str__(self) -> str:
        """Returns the name that `open` takes for it."""
        return f"{self.name}:{self.port}" if self.port else self.name


def _gid_entry(survey: Any, port_place: int, place: int) -> GidEntry:
    report = ffi.new("fv_gid_report *")
    check(lib.fv_survey_gid(survey, port_place, place, report, ffi.sizeof(report[0])))
    return GidEntry(
        index=report.index,
        gid=gid_of(report.gid),
        type=_GID_TYPES.get(report.type, "unknown"),
        netdev=text_of(report.netdev) or None,
        chosen=bool(report.chosen),
        reason=text_of(report.reason),
    )


def _port(survey: Any, place: int) -> Port:
    report = ffi.new("fv_port_report *")
    check(lib.fv_survey_port(survey, place, report, ffi.sizeof(report[0])))
    return Port(
        name=text_of(report.name),
        port=report.port,
        chosen=bool(report.chosen),
        usable=not report.error,
        reason=text_of(report.reason),
        state=_STATES.get(report.state, "unknown"),
        link=Link(report.link) if report.link else None,
        transport=_TRANSPORTS.get(report.transport, "other"),
        mtu=report.mtu,
        lid=report.lid,
        mbps=report.mbps,
        pci=text_of(report.pci) or None,
        numa_node=report.numa_node if report.numa_node >= 0 else None,
        gids=tuple(_gid_entry(survey, place, i) for i in range(report.gid_count)),
    )


def device_options(
    gid: int | str | None,
    pkey: int | None,
    near: object,
    traffic_class: int | None = None,
    service_level: int | None = None,
) -> tuple[Any, object]:
    """Returns an `fv_device_options`, and what must live while C reads it."""
    options = sized("fv_device_options")
    if near is not None and not isinstance(near, str):
        from ._tensors import place_of

        near = place_of(near)
    texts = c_string("gid", None if gid is None else str(gid)), c_string("near", near)
    options.gid, options.near = texts
    for field, value, bits in (
        ("pkey", pkey, 16),
        ("traffic_class", traffic_class, 8),
        ("service_level", service_level, 8),
    ):
        if value is not None:
            setattr(options, field, unsigned(field, value, bits) or lib.FV_OPTION_ZERO)
    return options, texts


def devices(
    name: str | None = None,
    *,
    gid: int | str | None = None,
    pkey: int | None = None,
    near: object = None,
) -> list[Port]:
    """Lists every port, `soft0`'s last, and marks what `open` would choose with these arguments.

    If `open` would fail, none is marked, and each `reason` says what stands in the way.
    """
    options, texts = device_options(gid, pkey, near)
    out = ffi.new("fv_survey **")
    try:
        count = check(lib.fv_survey_create(c_string("name", name), options, out))
        del texts  # C has read them
        return [_port(out[0], place) for place in range(count)]
    finally:
        lib.fv_survey_release(out[0])
