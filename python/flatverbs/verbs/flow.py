"""Flow steering: rules that send packets to a queue pair, and counters of what they match."""

from __future__ import annotations

import ipaddress
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple, TypeAlias

from .._errors import InvalidArgument
from .._native import ffi, lib
from ._context import Context
from ._enums import CounterKind, FlowFlags, FlowType
from ._qp import QP
from ._resource import Owned, require
from ._structs import new

__all__ = [
    "Counters",
    "Drop",
    "Esp",
    "Eth",
    "Flow",
    "FlowSpec",
    "Gre",
    "Ipv4",
    "Ipv6",
    "Masked",
    "Match",
    "Mpls",
    "Tag",
    "Tcp",
    "Udp",
    "Vxlan",
]


class Masked(NamedTuple):
    """A value that counts only in the bits that `mask` sets."""

    value: int | str
    mask: int | str


Match: TypeAlias = int | str | Masked | None
"""A number, a MAC or IP address, a subnet such as "10.0.0.0/8", or None for anything."""

# The kernel refuses a mask that is wider than these fields are on the wire.
_NARROW = {"flow_label": 20, "tunnel_id": 24}


def _number(name: str, value: int | str, size: int) -> int:
    try:
        if not isinstance(value, str):
            return int.from_bytes(value.to_bytes(size, "big"), "big")
        mac = name.endswith("_mac")
        packed = (
            bytes.fromhex(value.replace(":", "")) if mac else ipaddress.ip_address(value).packed
        )
    except (OverflowError, ValueError):
        packed = b""
    if len(packed) != size:
        raise InvalidArgument(f"{value!r} is no {name}, which takes {size} bytes")
    return int.from_bytes(packed, "big")


def _value_and_mask(name: str, match: int | str | Masked, size: int) -> tuple[int, int]:
    width = _NARROW.get(name, 8 * size)
    everything = (1 << width) - 1
    if isinstance(match, Masked):
        return _number(name, match.value, size), _number(name, match.mask, size)
    if isinstance(match, str) and "/" in match:
        address, _, prefix = match.partition("/")
        if not prefix.isdecimal() or int(prefix) > width:
            raise InvalidArgument(f"{match!r} is no subnet: its prefix is 0 to {width} bits")
        return _number(name, address, size), everything ^ (everything >> int(prefix))
    return _number(name, match, size), everything


def _spec(ctype: str, kind: int, **fields: object) -> Any:
    return new(ctype, type=kind, size=ffi.sizeof(ctype), **fields)


class FlowSpec:
    """One part of a steering rule: a header to match, or an action to take."""

    def _pack(self) -> Any:
        raise TypeError("give one of the kinds of FlowSpec, such as Eth or Drop")


@dataclass(frozen=True, kw_only=True)
class _Header(FlowSpec):
    inner: bool = False
    """Whether to match inside a tunnel."""

    _layout: ClassVar[tuple[str, int]]

    def _pack(self) -> Any:
        return self._pack_as(*self._layout)

    def _pack_as(self, ctype: str, kind: int) -> Any:
        spec = _spec(ctype, kind | lib.FV_FLOW_SPEC_INNER if self.inner else kind)
        for name, field in ffi.typeof(spec.val).fields:
            if (match := getattr(self, name)) is not None:
                size = ffi.sizeof(field.type)
                value, mask = _value_and_mask(name, match, size)
                for side, bits in ((spec.val, value & mask), (spec.mask, mask)):
                    ffi.memmove(ffi.addressof(side, name), bits.to_bytes(size, "big"), size)
        return spec


@dataclass(frozen=True, kw_only=True)
class Eth(_Header):
    """Matches an Ethernet header."""

    dst_mac: Match = None
    src_mac: Match = None
    ether_type: Match = None
    vlan_tag: Match = None

    _layout = "fv_flow_spec_eth", lib.FV_FLOW_SPEC_ETH


@dataclass(frozen=True, kw_only=True)
class Ipv4(_Header):
    """Matches an IPv4 header."""

    src_ip: Match = None
    dst_ip: Match = None
    proto: Match = None
    tos: Match = None
    ttl: Match = None
    flags: Match = None

    def _pack(self) -> Any:
        if (self.proto, self.tos, self.ttl, self.flags) == (None,) * 4:
            return self._pack_as("fv_flow_spec_ipv4", lib.FV_FLOW_SPEC_IPV4)
        return self._pack_as("fv_flow_spec_ipv4_ext", lib.FV_FLOW_SPEC_IPV4_EXT)


@dataclass(frozen=True, kw_only=True)
class Ipv6(_Header):
    """Matches an IPv6 header."""

    src_ip: Match = None
    dst_ip: Match = None
    flow_label: Match = None
    next_hdr: Match = None
    traffic_class: Match = None
    hop_limit: Match = None

    _layout = "fv_flow_spec_ipv6", lib.FV_FLOW_SPEC_IPV6


@dataclass(frozen=True, kw_only=True)
class _Ports(_Header):
    dst_port: Match = None
    src_port: Match = None


class Tcp(_Ports):
    """Matches a TCP header."""

    _layout = "fv_flow_spec_tcp_udp", lib.FV_FLOW_SPEC_TCP


class Udp(_Ports):
    """Matches a UDP header."""

    _layout = "fv_flow_spec_tcp_udp", lib.FV_FLOW_SPEC_UDP


@dataclass(frozen=True, kw_only=True)
class Esp(_Header):
    """Matches an IPsec ESP header."""

    spi: Match = None
    seq: Match = None

    _layout = "fv_flow_spec_esp", lib.FV_FLOW_SPEC_ESP


@dataclass(frozen=True, kw_only=True)
class Gre(_Header):
    """Matches a GRE header."""

    c_ks_res0_ver: Match = None
    protocol: Match = None
    key: Match = None

    _layout = "fv_flow_spec_gre", lib.FV_FLOW_SPEC_GRE


@dataclass(frozen=True, kw_only=True)
class Mpls(_Header):
    """Matches an MPLS label."""

    label: Match = None

    _layout = "fv_flow_spec_mpls", lib.FV_FLOW_SPEC_MPLS


@dataclass(frozen=True, kw_only=True)
class Vxlan(_Header):
    """Matches a VXLAN header."""

    tunnel_id: Match = None

    _layout = "fv_flow_spec_tunnel", lib.FV_FLOW_SPEC_VXLAN_TUNNEL


@dataclass(frozen=True)
class Tag(FlowSpec):
    """Marks matching packets: `tag_id` comes back as `WC.flow_tag`."""

    tag_id: int

    def _pack(self) -> Any:
        return _spec("fv_flow_spec_action_tag", lib.FV_FLOW_SPEC_ACTION_TAG, tag_id=self.tag_id)


@dataclass(frozen=True)
class Drop(FlowSpec):
    """Drops matching packets."""

    def _pack(self) -> Any:
        return _spec("fv_flow_spec_action_drop", lib.FV_FLOW_SPEC_ACTION_DROP)


class Counters(Owned, FlowSpec):
    """One counter for each of `kinds`. As part of a rule, they count what it matches."""

    _shown = ("kinds",)

    kinds: tuple[CounterKind, ...]
    """What each counter counts."""

    def __init__(self, context: Context, *kinds: CounterKind) -> None:
        self.kinds = kinds
        init = new("fv_counters_init_attr")
        self._create_on(
            require(context, Context, "context"),
            "fv_counters",
            lambda out: lib.fv_create_counters(context._pointer, init, out),
            lib.fv_destroy_counters,
        )
        for index, kind in enumerate(kinds):
            attr = new("fv_counter_attach_attr", counter_desc=kind, index=index)
            self._call(lib.fv_attach_counters_point_flow, attr, ffi.NULL)

    def read(self, *, prefer_cached: bool = False) -> list[int]:
        """Returns the counts, in the order of `kinds`."""
        values = ffi.new("uint64_t[]", len(self.kinds))
        flags = lib.FV_READ_COUNTERS_ATTR_PREFER_CACHED if prefer_cached else 0
        self._call(lib.fv_read_counters, values, len(values), flags)
        return list(values)

    def _pack(self) -> Any:
        kind = lib.FV_FLOW_SPEC_ACTION_COUNT
        return _spec("fv_flow_spec_counter_action", kind, counters=self._pointer)


class Flow(Owned):
    """A rule that steers packets to a queue pair, until it is closed or dropped."""

    _shown = ("specs",)

    qp: QP
    """The queue pair that gets the packets."""

    specs: tuple[FlowSpec, ...]
    """What it matches, and what it does then."""

    def __init__(
        self,
        qp: QP,
        *specs: FlowSpec,
        type: FlowType = FlowType.NORMAL,
        priority: int = 0,
        port_num: int = 1,
        flags: FlowFlags | None = None,
    ) -> None:
        self.qp, self.specs = require(qp, QP, "qp"), specs
        parts = [require(spec, FlowSpec, "a specification")._pack() for spec in specs]
        attr = new(
            "fv_flow_attr",
            type=type,
            size=ffi.sizeof("fv_flow_attr") + sum(part.size for part in parts),
            priority=priority,
            num_of_specs=len(parts),
            port=port_num,
            flags=flags or 0,
        )
        rule = ffi.new("char[]", b"".join(bytes(ffi.buffer(part)) for part in (attr, *parts)))
        self._create_on(
            qp.context,
            "fv_flow",
            lambda out: lib.fv_create_flow(qp._pointer, ffi.cast("fv_flow_attr *", rule), out),
            lib.fv_destroy_flow,
            qp,
            *(spec for spec in specs if isinstance(spec, Counters)),
        )
