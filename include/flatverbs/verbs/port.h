/* Ports, their GIDs and partition keys, and the addresses of peers. */
#ifndef FLATVERBS_VERBS_PORT_H
#define FLATVERBS_VERBS_PORT_H

#include <flatverbs/verbs/completion.h>
#include <flatverbs/verbs/handles.h>

#ifdef __cplusplus
extern "C" {
#endif

#define FV_MTU_256  1
#define FV_MTU_512  2
#define FV_MTU_1024 3
#define FV_MTU_2048 4
#define FV_MTU_4096 5

#define FV_PORT_NOP          0
#define FV_PORT_DOWN         1
#define FV_PORT_INIT         2
#define FV_PORT_ARMED        3
#define FV_PORT_ACTIVE       4
#define FV_PORT_ACTIVE_DEFER 5

#define FV_LINK_LAYER_UNSPECIFIED 0
#define FV_LINK_LAYER_INFINIBAND  1
#define FV_LINK_LAYER_ETHERNET    2

/* port_cap_flags */
#define FV_PORT_SM                        0x2
#define FV_PORT_NOTICE_SUP                0x4
#define FV_PORT_TRAP_SUP                  0x8
#define FV_PORT_OPT_IPD_SUP               0x10
#define FV_PORT_AUTO_MIGR_SUP             0x20
#define FV_PORT_SL_MAP_SUP                0x40
#define FV_PORT_MKEY_NVRAM                0x80
#define FV_PORT_PKEY_NVRAM                0x100
#define FV_PORT_LED_INFO_SUP              0x200
#define FV_PORT_SYS_IMAGE_GUID_SUP        0x800
#define FV_PORT_PKEY_SW_EXT_PORT_TRAP_SUP 0x1000
#define FV_PORT_EXTENDED_SPEEDS_SUP       0x4000
#define FV_PORT_CAP_MASK2_SUP             0x8000
#define FV_PORT_CM_SUP                    0x10000
#define FV_PORT_SNMP_TUNNEL_SUP           0x20000
#define FV_PORT_REINIT_SUP                0x40000
#define FV_PORT_DEVICE_MGMT_SUP           0x80000
#define FV_PORT_VENDOR_CLASS_SUP          0x100000
#define FV_PORT_DR_NOTICE_SUP             0x200000
#define FV_PORT_CAP_MASK_NOTICE_SUP       0x400000
#define FV_PORT_BOOT_MGMT_SUP             0x800000
#define FV_PORT_LINK_LATENCY_SUP          0x1000000
#define FV_PORT_CLIENT_REG_SUP            0x2000000
#define FV_PORT_IP_BASED_GIDS             0x4000000

/* port_cap_flags2 */
#define FV_PORT_SET_NODE_DESC_SUP           0x1
#define FV_PORT_INFO_EXT_SUP                0x2
#define FV_PORT_VIRT_SUP                    0x4
#define FV_PORT_SWITCH_PORT_STATE_TABLE_SUP 0x8
#define FV_PORT_LINK_WIDTH_2X_SUP           0x10
#define FV_PORT_LINK_SPEED_HDR_SUP          0x20
#define FV_PORT_LINK_SPEED_NDR_SUP          0x400
#define FV_PORT_LINK_SPEED_XDR_SUP          0x1000

#define FV_QPF_GRH_REQUIRED 0x1

typedef struct fv_port_attr {
    uint32_t state;      /* FV_PORT_DOWN, FV_PORT_ACTIVE, ... */
    uint32_t max_mtu;    /* FV_MTU_ */
    uint32_t active_mtu; /* FV_MTU_ */
    int32_t gid_tbl_len;
    uint32_t port_cap_flags;
    uint32_t max_msg_sz; /* the longest request, in bytes */
    uint32_t bad_pkey_cntr;
    uint32_t qkey_viol_cntr;
    uint16_t pkey_tbl_len;
    uint16_t lid;
    uint16_t sm_lid;
    uint8_t lmc;
    uint8_t max_vl_num;
    uint8_t sm_sl;
    uint8_t subnet_timeout;
    uint8_t init_type_reply;
    uint8_t active_width;
    uint8_t active_speed;
    uint8_t phys_state;
    uint8_t link_layer; /* FV_LINK_LAYER_ */
    uint8_t flags;      /* FV_QPF_ */
    uint16_t port_cap_flags2;
    uint32_t active_speed_ex; /* 0 if libibverbs is too old to say */
} fv_port_attr;

int fv_query_port(fv_context *context, uint8_t port_num, fv_port_attr *attr, size_t size);

/* Static text, "unknown" for a value with no name. */
const char *fv_port_state_str(uint32_t state);

/* Both halves are in network order. */
typedef struct fv_gid_global {
    uint64_t subnet_prefix;
    uint64_t interface_id;
} fv_gid_global;

typedef union fv_gid {
    uint8_t raw[16];
    fv_gid_global global;
} fv_gid;

#define FV_GID_TYPE_IB      0
#define FV_GID_TYPE_ROCE_V1 1
#define FV_GID_TYPE_ROCE_V2 2

typedef struct fv_gid_entry {
    fv_gid gid;
    uint32_t gid_index;
    uint32_t port_num;
    uint32_t gid_type;     /* FV_GID_TYPE_ */
    uint32_t ndev_ifindex; /* 0 if it has no network device that this process can see */
} fv_gid_entry;

/* An empty index gives a GID of zeros. */
int fv_query_gid(fv_context *context, uint8_t port_num, int index, fv_gid *gid);

/* An empty index gives -ENODATA. `flags` is 0. Reads sysfs if libibverbs is too old for the call.
 */
int fv_query_gid_ex(fv_context *context, uint32_t port_num, uint32_t gid_index, fv_gid_entry *entry,
                    uint32_t flags, size_t size);

/* Lists the entries of all ports, without the empty ones, and returns their number; -EINVAL if
 * they exceed `max_entries`. `size` is that of one entry. */
int fv_query_gid_table(fv_context *context, fv_gid_entry *entries, size_t max_entries,
                       uint32_t flags, size_t size);

/* Partition keys are in network order. */
int fv_query_pkey(fv_context *context, uint8_t port_num, int index, uint16_t *pkey);
int fv_get_pkey_index(fv_context *context, uint8_t port_num, uint16_t pkey);

#define FV_RATE_MAX       0
#define FV_RATE_2_5_GBPS  2
#define FV_RATE_5_GBPS    5
#define FV_RATE_10_GBPS   3
#define FV_RATE_20_GBPS   6
#define FV_RATE_30_GBPS   4
#define FV_RATE_40_GBPS   7
#define FV_RATE_60_GBPS   8
#define FV_RATE_80_GBPS   9
#define FV_RATE_120_GBPS  10
#define FV_RATE_14_GBPS   11
#define FV_RATE_56_GBPS   12
#define FV_RATE_112_GBPS  13
#define FV_RATE_168_GBPS  14
#define FV_RATE_25_GBPS   15
#define FV_RATE_100_GBPS  16
#define FV_RATE_200_GBPS  17
#define FV_RATE_300_GBPS  18
#define FV_RATE_28_GBPS   19
#define FV_RATE_50_GBPS   20
#define FV_RATE_400_GBPS  21
#define FV_RATE_600_GBPS  22
#define FV_RATE_800_GBPS  23
#define FV_RATE_1200_GBPS 24

/* A rate in Mbit/s, or in multiples of 2.5 Gbit/s; -EINVAL if it has no such value. */
int fv_rate_to_mbps(uint32_t rate);
int fv_rate_to_mult(uint32_t rate);

/* The way back; FV_RATE_MAX if no rate has this value. */
uint32_t fv_mbps_to_rate(int mbps);
uint32_t fv_mult_to_rate(int mult);

typedef struct fv_global_route {
    fv_gid dgid;
    uint32_t flow_label;
    uint8_t sgid_index;
    uint8_t hop_limit;
    uint8_t traffic_class;
} fv_global_route;

typedef struct fv_ah_attr {
    fv_global_route grh; /* read if is_global */
    uint16_t dlid;
    uint8_t sl;
    uint8_t src_path_bits;
    uint8_t static_rate; /* FV_RATE_ */
    uint8_t is_global;   /* RoCE needs 1 */
    uint8_t port_num;
} fv_ah_attr;

/* The 40 bytes before a UD message in its receive buffer, in network order. */
typedef struct fv_grh {
    uint32_t version_tclass_flow;
    uint16_t paylen;
    uint8_t next_hdr;
    uint8_t hop_limit;
    fv_gid sgid;
    fv_gid dgid;
} fv_grh;

/* On RoCE these may block while the kernel resolves the neighbour. */
int fv_create_ah(fv_pd *pd, fv_ah_attr *attr, fv_ah **ah);
int fv_create_ah_from_wc(fv_pd *pd, fv_wc *wc, fv_grh *grh, uint8_t port_num, fv_ah **ah);
int fv_destroy_ah(fv_ah *ah);

/* The address that answers a received UD message. */
int fv_init_ah_from_wc(fv_context *context, uint8_t port_num, fv_wc *wc, fv_grh *grh,
                       fv_ah_attr *attr);

/* The UDP source port that RoCE v2 derives from a flow label. */
uint16_t fv_flow_label_to_udp_sport(uint32_t flow_label);

#ifdef __cplusplus
}
#endif

#endif
