"""The constants of verbs, named as in C without their prefixes."""

# Written by python/generate_enums.py from the C headers. Run that rather than edit this.

from .._errors import text_of
from .._native import lib
from ._constant import Constant, Flags


class NodeType(Constant):
    """What a device is."""

    UNKNOWN = -1
    CA = 1
    SWITCH = 2
    ROUTER = 3
    RNIC = 4
    USNIC = 5
    USNIC_UDP = 6
    UNSPECIFIED = 7

    @property
    def description(self) -> str:
        """The words that libibverbs has for it."""
        return text_of(lib.fv_node_type_str(self))


class TransportType(Constant):
    """The protocol family of a device. RoCE counts as `IB`."""

    UNKNOWN = -1
    IB = 0
    IWARP = 1
    USNIC = 2
    USNIC_UDP = 3
    UNSPECIFIED = 4


class ForkStatus(Constant):
    """Whether registered pages are kept out of forked children."""

    DISABLED = 0
    ENABLED = 1
    UNNEEDED = 2


class DeviceCap(Flags):
    """What a device can do."""

    RESIZE_MAX_WR = 0x1
    BAD_PKEY_CNTR = 0x2
    BAD_QKEY_CNTR = 0x4
    RAW_MULTI = 0x8
    AUTO_PATH_MIG = 0x10
    CHANGE_PHY_PORT = 0x20
    UD_AV_PORT_ENFORCE = 0x40
    CURR_QP_STATE_MOD = 0x80
    SHUTDOWN_PORT = 0x100
    INIT_TYPE = 0x200
    PORT_ACTIVE_EVENT = 0x400
    SYS_IMAGE_GUID = 0x800
    RC_RNR_NAK_GEN = 0x1000
    SRQ_RESIZE = 0x2000
    N_NOTIFY_CQ = 0x4000
    MEM_WINDOW = 0x20000
    UD_IP_CSUM = 0x40000
    XRC = 0x100000
    MEM_MGT_EXTENSIONS = 0x200000
    MEM_WINDOW_TYPE_2A = 0x800000
    MEM_WINDOW_TYPE_2B = 0x1000000
    RC_IP_CSUM = 0x2000000
    RAW_IP_CSUM = 0x4000000
    MANAGED_FLOW_STEERING = 0x20000000
    RAW_SCATTER_FCS = 0x400000000
    PCI_WRITE_END_PADDING = 0x1000000000


class AtomicCap(Constant):
    """Among whom a device's atomics are atomic."""

    NONE = 0
    HCA = 1
    GLOB = 2


class EventType(Constant):
    """The kind of an asynchronous event."""

    CQ_ERR = 0
    QP_FATAL = 1
    QP_REQ_ERR = 2
    QP_ACCESS_ERR = 3
    COMM_EST = 4
    SQ_DRAINED = 5
    PATH_MIG = 6
    PATH_MIG_ERR = 7
    DEVICE_FATAL = 8
    PORT_ACTIVE = 9
    PORT_ERR = 10
    LID_CHANGE = 11
    PKEY_CHANGE = 12
    SM_CHANGE = 13
    SRQ_ERR = 14
    SRQ_LIMIT_REACHED = 15
    QP_LAST_WQE_REACHED = 16
    CLIENT_REREGISTER = 17
    GID_CHANGE = 18
    WQ_FATAL = 19
    DEVICE_SPEED_CHANGE = 20

    @property
    def description(self) -> str:
        """The words that libibverbs has for it."""
        return text_of(lib.fv_event_type_str(self))


class PortState(Constant):
    """The logical state of a port."""

    NOP = 0
    DOWN = 1
    INIT = 2
    ARMED = 3
    ACTIVE = 4
    ACTIVE_DEFER = 5

    @property
    def description(self) -> str:
        """The words that libibverbs has for it."""
        return text_of(lib.fv_port_state_str(self))


class LinkLayer(Constant):
    """What a port is plugged into."""

    UNSPECIFIED = 0
    INFINIBAND = 1
    ETHERNET = 2


class PortCap(Flags):
    """What a port can do."""

    SM = 0x2
    NOTICE_SUP = 0x4
    TRAP_SUP = 0x8
    OPT_IPD_SUP = 0x10
    AUTO_MIGR_SUP = 0x20
    SL_MAP_SUP = 0x40
    MKEY_NVRAM = 0x80
    PKEY_NVRAM = 0x100
    LED_INFO_SUP = 0x200
    SYS_IMAGE_GUID_SUP = 0x800
    PKEY_SW_EXT_PORT_TRAP_SUP = 0x1000
    EXTENDED_SPEEDS_SUP = 0x4000
    CAP_MASK2_SUP = 0x8000
    CM_SUP = 0x10000
    SNMP_TUNNEL_SUP = 0x20000
    REINIT_SUP = 0x40000
    DEVICE_MGMT_SUP = 0x80000
    VENDOR_CLASS_SUP = 0x100000
    DR_NOTICE_SUP = 0x200000
    CAP_MASK_NOTICE_SUP = 0x400000
    BOOT_MGMT_SUP = 0x800000
    LINK_LATENCY_SUP = 0x1000000
    CLIENT_REG_SUP = 0x2000000
    IP_BASED_GIDS = 0x4000000


class GidType(Constant):
    """The wire protocol that a GID selects."""

    IB = 0
    ROCE_V1 = 1
    ROCE_V2 = 2


class Access(Flags):
    """What may be done to memory. Remote writes and atomics need `LOCAL_WRITE` too."""

    NONE = 0x0
    LOCAL_WRITE = 0x1
    REMOTE_WRITE = 0x2
    REMOTE_READ = 0x4
    REMOTE_ATOMIC = 0x8
    MW_BIND = 0x10
    ZERO_BASED = 0x20
    ON_DEMAND = 0x40
    HUGETLB = 0x80
    FLUSH_GLOBAL = 0x100
    FLUSH_PERSISTENT = 0x200
    RELAXED_ORDERING = 0x100000


class Advice(Constant):
    """How to fetch the pages of an on-demand region."""

    PREFETCH = 0
    PREFETCH_WRITE = 1
    PREFETCH_NO_FAULT = 2


class WCStatus(Constant):
    """How a request ended."""

    SUCCESS = 0
    LOC_LEN_ERR = 1
    LOC_QP_OP_ERR = 2
    LOC_EEC_OP_ERR = 3
    LOC_PROT_ERR = 4
    WR_FLUSH_ERR = 5
    MW_BIND_ERR = 6
    BAD_RESP_ERR = 7
    LOC_ACCESS_ERR = 8
    REM_INV_REQ_ERR = 9
    REM_ACCESS_ERR = 10
    REM_OP_ERR = 11
    RETRY_EXC_ERR = 12
    RNR_RETRY_EXC_ERR = 13
    LOC_RDD_VIOL_ERR = 14
    REM_INV_RD_REQ_ERR = 15
    REM_ABORT_ERR = 16
    INV_EECN_ERR = 17
    INV_EEC_STATE_ERR = 18
    FATAL_ERR = 19
    RESP_TIMEOUT_ERR = 20
    GENERAL_ERR = 21
    TM_ERR = 22
    TM_RNDV_INCOMPLETE = 23

    @property
    def description(self) -> str:
        """The words that libibverbs has for it."""
        return text_of(lib.fv_wc_status_str(self))


class WCOpcode(Constant):
    """The kind of request that completed."""

    SEND = 0
    RDMA_WRITE = 1
    RDMA_READ = 2
    COMP_SWAP = 3
    FETCH_ADD = 4
    BIND_MW = 5
    LOCAL_INV = 6
    TSO = 7
    FLUSH = 8
    ATOMIC_WRITE = 9
    RECV = 128
    RECV_RDMA_WITH_IMM = 129
    TM_ADD = 130
    TM_DEL = 131
    TM_SYNC = 132
    TM_RECV = 133
    TM_NO_TAG = 134
    DRIVER1 = 135
    DRIVER2 = 136
    DRIVER3 = 137


class WCFlags(Flags):
    """What came with a completion."""

    GRH = 0x1
    WITH_IMM = 0x2
    IP_CSUM_OK = 0x4
    WITH_INV = 0x8
    TM_SYNC_REQ = 0x10
    TM_MATCH = 0x20
    TM_DATA_VALID = 0x40


class WCFields(Flags):
    """What the completions of an extended queue carry."""

    BYTE_LEN = 0x1
    IMM = 0x2
    QP_NUM = 0x4
    SRC_QP = 0x8
    SLID = 0x10
    SL = 0x20
    DLID_PATH_BITS = 0x40
    COMPLETION_TIMESTAMP = 0x80
    CVLAN = 0x100
    FLOW_TAG = 0x200
    TM_INFO = 0x400
    COMPLETION_TIMESTAMP_WALLCLOCK = 0x800
    STANDARD = 0x7F


class CQFlags(Flags):
    """Options of an extended completion queue."""

    SINGLE_THREADED = 0x1
    IGNORE_OVERRUN = 0x2


class QPType(Constant):
    """The transport of a queue pair."""

    RC = 2
    UC = 3
    UD = 4
    RAW_PACKET = 8
    XRC_SEND = 9
    XRC_RECV = 10
    DRIVER = 255


class QPState(Constant):
    """The state of a queue pair."""

    RESET = 0
    INIT = 1
    RTR = 2
    RTS = 3
    SQD = 4
    SQE = 5
    ERR = 6
    UNKNOWN = 7


class QPFlags(Flags):
    """Options of a queue pair."""

    BLOCK_SELF_MCAST_LB = 0x2
    SCATTER_FCS = 0x100
    CVLAN_STRIPPING = 0x200
    SOURCE_QPN = 0x400
    PCI_WRITE_END_PADDING = 0x800


class MigrationState(Constant):
    """The state of automatic path migration."""

    MIGRATED = 0
    REARM = 1
    ARMED = 2


class SendOps(Flags):
    """The requests that `QP.post_batch` will be given."""

    RDMA_WRITE = 0x1
    RDMA_WRITE_WITH_IMM = 0x2
    SEND = 0x4
    SEND_WITH_IMM = 0x8
    RDMA_READ = 0x10
    ATOMIC_CMP_AND_SWP = 0x20
    ATOMIC_FETCH_AND_ADD = 0x40
    LOCAL_INV = 0x80
    BIND_MW = 0x100
    SEND_WITH_INV = 0x200
    TSO = 0x400
    FLUSH = 0x800
    ATOMIC_WRITE = 0x1000


class WROpcode(Constant):
    """The kind of a send request."""

    RDMA_WRITE = 0
    RDMA_WRITE_WITH_IMM = 1
    SEND = 2
    SEND_WITH_IMM = 3
    RDMA_READ = 4
    ATOMIC_CMP_AND_SWP = 5
    ATOMIC_FETCH_AND_ADD = 6
    LOCAL_INV = 7
    BIND_MW = 8
    SEND_WITH_INV = 9
    TSO = 10
    DRIVER1 = 11
    FLUSH = 14
    ATOMIC_WRITE = 15

    @property
    def description(self) -> str:
        """The words that libibverbs has for it."""
        return text_of(lib.fv_wr_opcode_str(self))


class Placement(Flags):
    """How far a `Flush` pushes earlier writes."""

    GLOBAL = 0x1
    PERSISTENT = 0x2


class HashFields(Flags):
    """The fields of a packet that choose its work queue."""

    SRC_IPV4 = 0x1
    DST_IPV4 = 0x2
    SRC_IPV6 = 0x4
    DST_IPV6 = 0x8
    SRC_PORT_TCP = 0x10
    DST_PORT_TCP = 0x20
    SRC_PORT_UDP = 0x40
    DST_PORT_UDP = 0x80
    IPSEC_SPI = 0x100
    INNER = 0x80000000


class WQState(Constant):
    """The state of a work queue."""

    RESET = 0
    RDY = 1
    ERR = 2
    UNKNOWN = 3


class WQFlags(Flags):
    """Options of a work queue."""

    CVLAN_STRIPPING = 0x1
    SCATTER_FCS = 0x2
    DELAY_DROP = 0x4
    PCI_WRITE_END_PADDING = 0x8


class FlowType(Constant):
    """Which packets a steering rule is about."""

    NORMAL = 0
    ALL_DEFAULT = 1
    MC_DEFAULT = 2
    SNIFFER = 3


class FlowFlags(Flags):
    """Options of a steering rule."""

    DONT_TRAP = 0x2
    EGRESS = 0x4


class CounterKind(Constant):
    """What a flow counter counts."""

    PACKETS = 0
    BYTES = 1


class OdpGeneralCap(Flags):
    """Whether a device pages on demand."""

    SUPPORT = 0x1
    SUPPORT_IMPLICIT = 0x2


class OdpOps(Flags):
    """The operations of a transport that may fault pages in."""

    SEND = 0x1
    RECV = 0x2
    WRITE = 0x4
    READ = 0x8
    ATOMIC = 0x10
    SRQ_RECV = 0x20
    FLUSH = 0x40
    ATOMIC_WRITE = 0x80


class RawPacketCap(Flags):
    """What a device can do to raw packets."""

    CVLAN_STRIPPING = 0x1
    SCATTER_FCS = 0x2
    IP_CSUM = 0x4
    DELAY_DROP = 0x8
