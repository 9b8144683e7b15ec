"""What queries return. Fields have their names in C, so the man pages describe them."""

from dataclasses import dataclass

from .._endpoint import Gid
from ._enums import (
    AtomicCap,
    DeviceCap,
    GidType,
    HashFields,
    LinkLayer,
    NodeType,
    OdpGeneralCap,
    OdpOps,
    PortCap,
    PortState,
    RawPacketCap,
    TransportType,
)
from ._structs import Guid, Mtu


@dataclass(frozen=True)
class Device:
    """A device that `Context` can open."""

    name: str
    guid: int
    node_type: NodeType
    transport_type: TransportType
    index: int | None
    """The kernel's number for it, where there is one."""
    dev_name: str
    ibdev_path: str
    embedded: bool
    """True for soft0, which runs inside this library."""


@dataclass(frozen=True)
class OdpTransportCaps:
    """The operations that may fault pages in, by transport."""

    rc_odp_caps: OdpOps
    uc_odp_caps: OdpOps
    ud_odp_caps: OdpOps


@dataclass(frozen=True)
class OdpCaps:
    """Support for on-demand paging."""

    general_caps: OdpGeneralCap
    per_transport_caps: OdpTransportCaps


@dataclass(frozen=True)
class TsoCaps:
    """Support for TCP segmentation. `supported_qpts` has bit `1 << qp_type` for each type."""

    max_tso: int
    supported_qpts: int


@dataclass(frozen=True)
class RssCaps:
    """Support for spreading packets over work queues."""

    supported_qpts: int
    max_rwq_indirection_tables: int
    max_rwq_indirection_table_size: int
    rx_hash_fields_mask: HashFields
    rx_hash_function: int


@dataclass(frozen=True)
class PacketPacingCaps:
    """The range of rate limits, in kbit/s."""

    qp_rate_limit_min: int
    qp_rate_limit_max: int
    supported_qpts: int


@dataclass(frozen=True)
class TagMatchingCaps:
    """The limits of tag matching."""

    max_rndv_hdr_size: int
    max_num_tags: int
    flags: int
    max_ops: int
    max_sge: int


@dataclass(frozen=True)
class CQModerationCaps:
    """The limits of `CQ.moderate`."""

    max_cq_count: int
    max_cq_period: int


@dataclass(frozen=True)
class PciAtomicCaps:
    """The sizes of PCI atomics: bits 0, 1 and 2 stand for 4, 8 and 16 bytes."""

    fetch_add: int
    swap: int
    compare_swap: int


@dataclass(frozen=True)
class DeviceAttr:
    """A device's limits and abilities, plain and extended. Those that it does not report are 0."""

    fw_ver: str
    node_guid: Guid
    sys_image_guid: Guid
    max_mr_size: int
    page_size_cap: int
    vendor_id: int
    vendor_part_id: int
    hw_ver: int
    max_qp: int
    max_qp_wr: int
    device_cap_flags: DeviceCap
    max_sge: int
    max_sge_rd: int
    max_cq: int
    max_cqe: int
    max_mr: int
    max_pd: int
    max_qp_rd_atom: int
    max_ee_rd_atom: int
    max_res_rd_atom: int
    max_qp_init_rd_atom: int
    max_ee_init_rd_atom: int
    atomic_cap: AtomicCap
    max_ee: int
    max_rdd: int
    max_mw: int
    max_raw_ipv6_qp: int
    max_raw_ethy_qp: int
    max_mcast_grp: int
    max_mcast_qp_attach: int
    max_total_mcast_qp_attach: int
    max_ah: int
    max_fmr: int
    max_map_per_fmr: int
    max_srq: int
    max_srq_wr: int
    max_srq_sge: int
    max_pkeys: int
    local_ca_ack_delay: int
    phys_port_cnt: int
    odp_caps: OdpCaps
    completion_timestamp_mask: int
    hca_core_clock: int
    device_cap_flags_ex: DeviceCap
    tso_caps: TsoCaps
    rss_caps: RssCaps
    max_wq_type_rq: int
    packet_pacing_caps: PacketPacingCaps
    raw_packet_caps: RawPacketCap
    tm_caps: TagMatchingCaps
    cq_mod_caps: CQModerationCaps
    max_dm_size: int
    pci_atomic_caps: PciAtomicCaps
    xrc_odp_caps: OdpOps
    phys_port_cnt_ex: int


@dataclass(frozen=True)
class PortAttr:
    """A port's state and limits. MTUs are in bytes."""

    state: PortState
    max_mtu: Mtu
    active_mtu: Mtu
    gid_tbl_len: int
    port_cap_flags: PortCap
    max_msg_sz: int
    bad_pkey_cntr: int
    qkey_viol_cntr: int
    pkey_tbl_len: int
    lid: int
    sm_lid: int
    lmc: int
    max_vl_num: int
    sm_sl: int
    subnet_timeout: int
    init_type_reply: int
    active_width: int
    active_speed: int
    phys_state: int
    link_layer: LinkLayer
    flags: int
    port_cap_flags2: int
    active_speed_ex: int


@dataclass(frozen=True)
class GidEntry:
    """An entry of a port's GID table. `ndev_ifindex` is 0 if it has no visible network device."""

    gid: Gid
    gid_index: int
    port_num: int
    gid_type: GidType
    ndev_ifindex: int


@dataclass(frozen=True)
class QPCap:
    """The sizes of a queue pair."""

    max_send_wr: int
    max_recv_wr: int
    max_send_sge: int
    max_recv_sge: int
    max_inline_data: int


@dataclass(frozen=True)
class SRQAttr:
    """The sizes of a shared receive queue, and its limit, which is 0 unless it is armed."""

    max_wr: int
    max_sge: int
    srq_limit: int


@dataclass(frozen=True)
class Ece:
    """A vendor's options, which peers agree on by enhanced connection establishment."""

    vendor_id: int
    options: int
