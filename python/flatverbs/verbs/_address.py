"""The addresses of peers."""

from __future__ import annotations

from dataclasses import KW_ONLY, dataclass
from typing import Any

from .._endpoint import Gid, gid_of
from .._errors import InvalidArgument
from .._memory import bytes_of
from .._native import ffi, lib
from ._completion import WC
from ._context import Context
from ._domains import PD
from ._resource import Owned, require
from ._structs import load_rate, new, store_gid, store_rate

GRH_SIZE = 40
"""The bytes that come before a UD message in its receive buffer."""

_ROUTE = ("sgid_index", "flow_label", "hop_limit", "traffic_class")
_LINK = ("dlid", "port_num", "sl", "src_path_bits")


@dataclass(frozen=True)
class AHAttr:
    """The path to a peer. With a `dgid` it is global, as RoCE needs; InfiniBand needs `dlid`."""

    dgid: Gid | str | None = None
    _: KW_ONLY
    sgid_index: int = 0
    dlid: int = 0
    port_num: int = 1
    sl: int = 0
    src_path_bits: int = 0
    static_rate: int = 0
    """In Mbit/s; 0 is the link's own."""
    flow_label: int = 0
    hop_limit: int = 255
    traffic_class: int = 0

    @classmethod
    def from_wc(cls, context: Context, wc: WC, grh: object, *, port_num: int = 1) -> AHAttr:
        """Returns the path that answers a UD message. `grh` is the buffer that it came into."""
        header = bytes_of(grh)
        if len(header) < GRH_SIZE:
            raise InvalidArgument(f"a GRH takes {GRH_SIZE} bytes, but grh has {len(header)}")
        aligned = new("fv_grh")
        ffi.memmove(aligned, header, GRH_SIZE)
        kept = {name: getattr(wc, name) for name in ("src_qp", "slid", "sl", "dlid_path_bits")}
        attr = new("fv_ah_attr")
        native = new("fv_wc", wc_flags=wc.flags, **kept)
        context._call(lib.fv_init_ah_from_wc, port_num, native, aligned, attr)
        return cls._load(attr)

    @classmethod
    def _load(cls, raw: Any) -> AHAttr:
        fields = {name: getattr(raw, name) for name in _LINK}
        if raw.is_global:
            fields |= {name: getattr(raw.grh, name) for name in _ROUTE}
            fields["dgid"] = gid_of(raw.grh.dgid)
        return cls(static_rate=load_rate(raw.static_rate), **fields)

    def _store(self) -> dict[str, Any]:
        require(self, AHAttr, "a path")
        fields = {name: getattr(self, name) for name in _LINK}
        if self.dgid is not None:
            route = {name: getattr(self, name) for name in _ROUTE}
            fields |= {"is_global": 1, "grh": {"dgid": store_gid(self.dgid), **route}}
        return {"static_rate": store_rate(self.static_rate), **fields}


class AH(Owned):
    """An address handle, which says where a UD send goes. Sends in flight outlast its `close`."""

    _shown = ("attr",)

    pd: PD
    """Its protection domain."""

    attr: AHAttr
    """The address that it was made from."""

    def __init__(self, pd: PD, attr: AHAttr) -> None:
        self.pd = require(pd, PD, "pd")
        self.attr = attr
        native = new("fv_ah_attr", **AHAttr._store(attr))
        self._create_on(
            pd.context,
            "fv_ah",
            lambda out: lib.fv_create_ah(pd._pointer, native, out),
            lib.fv_destroy_ah,
            pd,
        )


@dataclass(frozen=True)
class Destination:
    """A UD queue pair to send to. For a multicast group, `qp_num` is 0xFFFFFF."""

    ah: AH
    qp_num: int
    qkey: int

    def __repr__(self) -> str:
        return f"Destination(ah={self.ah!r}, qp_num={self.qp_num:#x}, qkey={self.qkey:#x})"
