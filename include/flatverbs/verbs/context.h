/* Finding and opening devices, what they can do, and their asynchronous events. */
#ifndef FLATVERBS_VERBS_CONTEXT_H
#define FLATVERBS_VERBS_CONTEXT_H

#include <flatverbs/verbs/handles.h>

#ifdef __cplusplus
extern "C" {
#endif

/* Loads the system's libibverbs, or the one that FLATVERBS_LIBIBVERBS names; the first try stands.
 * Listing devices does this too: call it to learn why it failed (-EOPNOTSUPP), or which file was
 * loaded. `path` may be NULL, and the text is static. */
int fv_load_libibverbs(const char **path);

/* The number of devices that libibverbs lists, or the failure that fv_get_device_list() passes
 * over: -EOPNOTSUPP if it is not loaded, -ENOSYS if the kernel has no RDMA support. */
int fv_probe_libibverbs(void);

/* Lists the devices of libibverbs and then soft0, which is always there and always last. Returns
 * their number. The list ends with NULL, and only devices that are open outlive it. Fails
 * only for lack of memory or descriptors. */
int fv_get_device_list(fv_verbs_device ***list);
void fv_free_device_list(fv_verbs_device **list);

const char *fv_get_device_name(fv_verbs_device *device);
uint64_t fv_get_device_guid(fv_verbs_device *device); /* in network order */
int fv_get_device_index(fv_verbs_device *device);     /* the kernel's index, or -EOPNOTSUPP */

int fv_open_device(fv_verbs_device *device, fv_context **context);

/* Opens the context behind a duplicate of another's fv_context_cmd_fd(). Success closes the
 * duplicate, as the context has its own; after any failure it is still open, and the caller's. */
int fv_import_device(int cmd_fd, fv_context **context);
int fv_close_device(fv_context *context);

/* Keeps registered pages out of forked children. Call it before any registration. */
int fv_fork_init(void);

/* What fv_is_fork_initialized() returns when it does not fail. */
#define FV_FORK_DISABLED 0
#define FV_FORK_ENABLED  1
#define FV_FORK_UNNEEDED 2
int fv_is_fork_initialized(void);

#define FV_NODE_UNKNOWN     -1 // NOLINT(bugprone-macro-parentheses)
#define FV_NODE_CA          1
#define FV_NODE_SWITCH      2
#define FV_NODE_ROUTER      3
#define FV_NODE_RNIC        4
#define FV_NODE_USNIC       5
#define FV_NODE_USNIC_UDP   6
#define FV_NODE_UNSPECIFIED 7

#define FV_TRANSPORT_UNKNOWN     -1 // NOLINT(bugprone-macro-parentheses)
#define FV_TRANSPORT_IB          0
#define FV_TRANSPORT_IWARP       1
#define FV_TRANSPORT_USNIC       2
#define FV_TRANSPORT_USNIC_UDP   3
#define FV_TRANSPORT_UNSPECIFIED 4

/* device_cap_flags. Those above 32 bits are in device_cap_flags_ex alone. */
#define FV_DEVICE_RESIZE_MAX_WR         0x1
#define FV_DEVICE_BAD_PKEY_CNTR         0x2
#define FV_DEVICE_BAD_QKEY_CNTR         0x4
#define FV_DEVICE_RAW_MULTI             0x8
#define FV_DEVICE_AUTO_PATH_MIG         0x10
#define FV_DEVICE_CHANGE_PHY_PORT       0x20
#define FV_DEVICE_UD_AV_PORT_ENFORCE    0x40
#define FV_DEVICE_CURR_QP_STATE_MOD     0x80
#define FV_DEVICE_SHUTDOWN_PORT         0x100
#define FV_DEVICE_INIT_TYPE             0x200
#define FV_DEVICE_PORT_ACTIVE_EVENT     0x400
#define FV_DEVICE_SYS_IMAGE_GUID        0x800
#define FV_DEVICE_RC_RNR_NAK_GEN        0x1000
#define FV_DEVICE_SRQ_RESIZE            0x2000
#define FV_DEVICE_N_NOTIFY_CQ           0x4000
#define FV_DEVICE_MEM_WINDOW            0x20000
#define FV_DEVICE_UD_IP_CSUM            0x40000
#define FV_DEVICE_XRC                   0x100000
#define FV_DEVICE_MEM_MGT_EXTENSIONS    0x200000
#define FV_DEVICE_MEM_WINDOW_TYPE_2A    0x800000
#define FV_DEVICE_MEM_WINDOW_TYPE_2B    0x1000000
#define FV_DEVICE_RC_IP_CSUM            0x2000000
#define FV_DEVICE_RAW_IP_CSUM           0x4000000
#define FV_DEVICE_MANAGED_FLOW_STEERING 0x20000000
#define FV_DEVICE_RAW_SCATTER_FCS       0x400000000
#define FV_DEVICE_PCI_WRITE_END_PADDING 0x1000000000

#define FV_ATOMIC_NONE 0
#define FV_ATOMIC_HCA  1
#define FV_ATOMIC_GLOB 2

typedef struct fv_device_attr {
    char fw_ver[64];
    uint64_t node_guid;      /* in network order */
    uint64_t sys_image_guid; /* in network order */
    uint64_t max_mr_size;
    uint64_t page_size_cap;
    uint32_t vendor_id;
    uint32_t vendor_part_id;
    uint32_t hw_ver;
    int32_t max_qp;
    int32_t max_qp_wr;
    uint32_t device_cap_flags; /* FV_DEVICE_ */
    int32_t max_sge;
    int32_t max_sge_rd;
    int32_t max_cq;
    int32_t max_cqe;
    int32_t max_mr;
    int32_t max_pd;
    int32_t max_qp_rd_atom; /* reads and atomics that a QP serves at once */
    int32_t max_ee_rd_atom;
    int32_t max_res_rd_atom;
    int32_t max_qp_init_rd_atom; /* reads and atomics that a QP has in flight */
    int32_t max_ee_init_rd_atom;
    uint32_t atomic_cap; /* FV_ATOMIC_ */
    int32_t max_ee;
    int32_t max_rdd;
    int32_t max_mw;
    int32_t max_raw_ipv6_qp;
    int32_t max_raw_ethy_qp;
    int32_t max_mcast_grp;
    int32_t max_mcast_qp_attach;
    int32_t max_total_mcast_qp_attach;
    int32_t max_ah;
    int32_t max_fmr;
    int32_t max_map_per_fmr;
    int32_t max_srq;
    int32_t max_srq_wr;
    int32_t max_srq_sge;
    uint16_t max_pkeys;
    uint8_t local_ca_ack_delay;
    uint8_t phys_port_cnt; /* ports count from 1 */
} fv_device_attr;

int fv_query_device(fv_context *context, fv_device_attr *attr, size_t size);

/* general_caps of on-demand paging. */
#define FV_ODP_SUPPORT          0x1
#define FV_ODP_SUPPORT_IMPLICIT 0x2

/* The operations of a transport that may fault pages in. */
#define FV_ODP_SUPPORT_SEND         0x1
#define FV_ODP_SUPPORT_RECV         0x2
#define FV_ODP_SUPPORT_WRITE        0x4
#define FV_ODP_SUPPORT_READ         0x8
#define FV_ODP_SUPPORT_ATOMIC       0x10
#define FV_ODP_SUPPORT_SRQ_RECV     0x20
#define FV_ODP_SUPPORT_FLUSH        0x40
#define FV_ODP_SUPPORT_ATOMIC_WRITE 0x80

typedef struct fv_odp_transport_caps {
    uint32_t rc_odp_caps;
    uint32_t uc_odp_caps;
    uint32_t ud_odp_caps;
} fv_odp_transport_caps;

typedef struct fv_odp_caps {
    uint64_t general_caps;
    fv_odp_transport_caps per_transport_caps;
} fv_odp_caps;

typedef struct fv_tso_caps {
    uint32_t max_tso;        /* the longest payload, in bytes */
    uint32_t supported_qpts; /* for fv_is_qpt_supported() */
} fv_tso_caps;

typedef struct fv_rss_caps {
    uint32_t supported_qpts;
    uint32_t max_rwq_indirection_tables;
    uint32_t max_rwq_indirection_table_size;
    uint64_t rx_hash_fields_mask; /* FV_RX_HASH_ */
    uint8_t rx_hash_function;     /* FV_RX_HASH_FUNC_ */
} fv_rss_caps;

typedef struct fv_packet_pacing_caps {
    uint32_t qp_rate_limit_min; /* kbit/s */
    uint32_t qp_rate_limit_max; /* kbit/s */
    uint32_t supported_qpts;
} fv_packet_pacing_caps;

#define FV_RAW_PACKET_CAP_CVLAN_STRIPPING 0x1
#define FV_RAW_PACKET_CAP_SCATTER_FCS     0x2
#define FV_RAW_PACKET_CAP_IP_CSUM         0x4
#define FV_RAW_PACKET_CAP_DELAY_DROP      0x8

#define FV_TM_CAP_RC 0x1

typedef struct fv_tm_caps {
    uint32_t max_rndv_hdr_size;
    uint32_t max_num_tags;
    uint32_t flags; /* FV_TM_CAP_ */
    uint32_t max_ops;
    uint32_t max_sge;
} fv_tm_caps;

typedef struct fv_cq_moderation_caps {
    uint16_t max_cq_count;
    uint16_t max_cq_period; /* microseconds */
} fv_cq_moderation_caps;

#define FV_PCI_ATOMIC_OPERATION_4_BYTE_SIZE_SUP  0x1
#define FV_PCI_ATOMIC_OPERATION_8_BYTE_SIZE_SUP  0x2
#define FV_PCI_ATOMIC_OPERATION_16_BYTE_SIZE_SUP 0x4

/* Each field is a set of FV_PCI_ATOMIC_OPERATION_ sizes. */
typedef struct fv_pci_atomic_caps {
    uint16_t fetch_add;
    uint16_t swap;
    uint16_t compare_swap;
} fv_pci_atomic_caps;

typedef struct fv_device_attr_ex {
    fv_device_attr orig_attr;
    uint32_t comp_mask;
    fv_odp_caps odp_caps;
    uint64_t completion_timestamp_mask; /* 0 if completions carry no timestamp */
    uint64_t hca_core_clock;            /* kHz */
    uint64_t device_cap_flags_ex;       /* FV_DEVICE_ */
    fv_tso_caps tso_caps;
    fv_rss_caps rss_caps;
    uint32_t max_wq_type_rq;
    fv_packet_pacing_caps packet_pacing_caps;
    uint32_t raw_packet_caps; /* FV_RAW_PACKET_CAP_ */
    fv_tm_caps tm_caps;
    fv_cq_moderation_caps cq_mod_caps;
    uint64_t max_dm_size;
    fv_pci_atomic_caps pci_atomic_caps;
    uint32_t xrc_odp_caps;
    uint32_t phys_port_cnt_ex;
} fv_device_attr_ex;

typedef struct fv_query_device_ex_input {
    uint32_t comp_mask; /* 0 */
} fv_query_device_ex_input;

/* `input` may be NULL. A device with no extended attributes fills orig_attr and zeroes the rest. */
int fv_query_device_ex(fv_context *context, const fv_query_device_ex_input *input,
                       fv_device_attr_ex *attr, size_t size);

/* 1 if a supported_qpts field holds this FV_QPT_, else 0. */
int fv_is_qpt_supported(uint32_t caps, uint32_t qp_type);

#define FV_VALUES_MASK_RAW_CLOCK 0x1

typedef struct fv_timespec {
    int64_t tv_sec;
    int64_t tv_nsec;
} fv_timespec;

typedef struct fv_values_ex {
    uint32_t comp_mask; /* FV_VALUES_MASK_: in, what to read; out, what was read */
    fv_timespec raw_clock;
} fv_values_ex;

/* Reads the clock that stamps completions. */
int fv_query_rt_values_ex(fv_context *context, fv_values_ex *values, size_t size);

#define FV_EVENT_CQ_ERR              0
#define FV_EVENT_QP_FATAL            1
#define FV_EVENT_QP_REQ_ERR          2
#define FV_EVENT_QP_ACCESS_ERR       3
#define FV_EVENT_COMM_EST            4
#define FV_EVENT_SQ_DRAINED          5
#define FV_EVENT_PATH_MIG            6
#define FV_EVENT_PATH_MIG_ERR        7
#define FV_EVENT_DEVICE_FATAL        8
#define FV_EVENT_PORT_ACTIVE         9
#define FV_EVENT_PORT_ERR            10
#define FV_EVENT_LID_CHANGE          11
#define FV_EVENT_PKEY_CHANGE         12
#define FV_EVENT_SM_CHANGE           13
#define FV_EVENT_SRQ_ERR             14
#define FV_EVENT_SRQ_LIMIT_REACHED   15
#define FV_EVENT_QP_LAST_WQE_REACHED 16
#define FV_EVENT_CLIENT_REREGISTER   17
#define FV_EVENT_GID_CHANGE          18
#define FV_EVENT_WQ_FATAL            19
#define FV_EVENT_DEVICE_SPEED_CHANGE 20

/* What an event is about. Its type says which member holds. */
typedef union fv_async_event_element {
    fv_cq *cq;
    fv_qp *qp;
    fv_srq *srq;
    fv_wq *wq;
    int32_t port_num;
} fv_async_event_element;

typedef struct fv_async_event {
    fv_async_event_element element;
    uint32_t event_type; /* FV_EVENT_ */
} fv_async_event;

/* Blocks until the device has an event, or a signal comes (-EINTR). Gives -EAGAIN instead if
 * fv_context_async_fd() was made non-blocking. Until the event is acknowledged, other threads
 * that destroy its object wait; a destroy by this thread acknowledges it. */
int fv_get_async_event(fv_context *context, fv_async_event *event);
void fv_ack_async_event(fv_async_event *event);

/* Static text, "unknown" for a value with no name. */
const char *fv_event_type_str(uint32_t event_type);
const char *fv_node_type_str(int32_t node_type);

#ifdef __cplusplus
}
#endif

#endif
