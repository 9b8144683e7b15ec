"""The attributes of a queue pair, and the bits of the mask that stand for them."""

from collections.abc import Mapping
from typing import Any, TypedDict

from .._native import lib
from ._address import AHAttr
from ._attributes import QPCap
from ._enums import Access, MigrationState, QPState
from ._structs import Mtu, encode, load, new


class QPAttr(TypedDict, total=False):
    """The keywords of `QP.modify`, which are the fields of `ibv_qp_attr`. The MTU is in bytes."""

    qp_state: QPState
    cur_qp_state: QPState
    en_sqd_async_notify: bool
    sq_draining: bool
    qp_access_flags: Access
    pkey_index: int
    port_num: int
    qkey: int
    ah_attr: AHAttr
    path_mtu: Mtu
    dest_qp_num: int
    rq_psn: int
    sq_psn: int
    timeout: int
    retry_cnt: int
    rnr_retry: int
    min_rnr_timer: int
    max_rd_atomic: int
    max_dest_rd_atomic: int
    alt_ah_attr: AHAttr
    alt_pkey_index: int
    alt_port_num: int
    alt_timeout: int
    path_mig_state: MigrationState
    cap: QPCap
    rate_limit: int


# All other fields have the bit of their own name.
_BIT_NAMES = {
    "qp_state": "STATE",
    "cur_qp_state": "CUR_STATE",
    "sq_draining": "STATE",
    "qp_access_flags": "ACCESS_FLAGS",
    "port_num": "PORT",
    "ah_attr": "AV",
    "dest_qp_num": "DEST_QPN",
    "max_rd_atomic": "MAX_QP_RD_ATOMIC",
    **dict.fromkeys(["alt_ah_attr", "alt_pkey_index", "alt_port_num", "alt_timeout"], "ALT_PATH"),
}
_BITS: dict[str, int] = {
    name: getattr(lib, "FV_QP_" + _BIT_NAMES.get(name, name.upper()))
    for name in QPAttr.__annotations__
}

# Providers refuse a query that names the rate limit.
QUERY_MASK = sum(set(_BITS.values()) - {lib.FV_QP_RATE_LIMIT})


def store_qp_attr(fields: Mapping[str, Any]) -> tuple[Any, int]:
    """Returns the C struct, and the mask of the fields that were given."""
    attr = new("fv_qp_attr", **encode(QPAttr, fields))
    return attr, sum({_BITS[name] for name in fields if name != "sq_draining"})


def load_qp_attr(attr: Any, mask: int) -> QPAttr:
    """Returns the fields of the C struct that `mask` names."""
    return load(QPAttr, attr, only={name for name, bit in _BITS.items() if mask & bit})
