/* Flow steering: rules that send packets to a queue pair, and counters of what they match.
 *
 * A rule is an fv_flow_attr with its specifications packed right behind it. Each starts with its
 * type and its own size. A packet matches where it equals `val` in the bits that `mask` sets, and
 * both are in network order. */
#ifndef FLATVERBS_VERBS_FLOW_H
#define FLATVERBS_VERBS_FLOW_H

#include <flatverbs/verbs/handles.h>

#ifdef __cplusplus
extern "C" {
#endif

/* FV_FLOW_SPEC_INNER, added to another type, matches inside a tunnel. */
#define FV_FLOW_SPEC_ETH           0x20
#define FV_FLOW_SPEC_IPV4          0x30
#define FV_FLOW_SPEC_IPV6          0x31
#define FV_FLOW_SPEC_IPV4_EXT      0x32
#define FV_FLOW_SPEC_ESP           0x34
#define FV_FLOW_SPEC_TCP           0x40
#define FV_FLOW_SPEC_UDP           0x41
#define FV_FLOW_SPEC_VXLAN_TUNNEL  0x50
#define FV_FLOW_SPEC_GRE           0x51
#define FV_FLOW_SPEC_MPLS          0x60
#define FV_FLOW_SPEC_INNER         0x100
#define FV_FLOW_SPEC_ACTION_TAG    0x1000
#define FV_FLOW_SPEC_ACTION_DROP   0x1001
#define FV_FLOW_SPEC_ACTION_HANDLE 0x1002
#define FV_FLOW_SPEC_ACTION_COUNT  0x1003

typedef struct fv_flow_eth_filter {
    uint8_t dst_mac[6];
    uint8_t src_mac[6];
    uint16_t ether_type;
    uint16_t vlan_tag;
} fv_flow_eth_filter;

typedef struct fv_flow_spec_eth {
    uint32_t type; /* FV_FLOW_SPEC_ETH */
    uint16_t size;
    fv_flow_eth_filter val;
    fv_flow_eth_filter mask;
} fv_flow_spec_eth;

typedef struct fv_flow_ipv4_filter {
    uint32_t src_ip;
    uint32_t dst_ip;
} fv_flow_ipv4_filter;

typedef struct fv_flow_spec_ipv4 {
    uint32_t type; /* FV_FLOW_SPEC_IPV4 */
    uint16_t size;
    fv_flow_ipv4_filter val;
    fv_flow_ipv4_filter mask;
} fv_flow_spec_ipv4;

typedef struct fv_flow_ipv4_ext_filter {
    uint32_t src_ip;
    uint32_t dst_ip;
    uint8_t proto;
    uint8_t tos;
    uint8_t ttl;
    uint8_t flags;
} fv_flow_ipv4_ext_filter;

typedef struct fv_flow_spec_ipv4_ext {
    uint32_t type; /* FV_FLOW_SPEC_IPV4_EXT */
    uint16_t size;
    fv_flow_ipv4_ext_filter val;
    fv_flow_ipv4_ext_filter mask;
} fv_flow_spec_ipv4_ext;

typedef struct fv_flow_ipv6_filter {
    uint8_t src_ip[16];
    uint8_t dst_ip[16];
    uint32_t flow_label;
    uint8_t next_hdr;
    uint8_t traffic_class;
    uint8_t hop_limit;
} fv_flow_ipv6_filter;

typedef struct fv_flow_spec_ipv6 {
    uint32_t type; /* FV_FLOW_SPEC_IPV6 */
    uint16_t size;
    fv_flow_ipv6_filter val;
    fv_flow_ipv6_filter mask;
} fv_flow_spec_ipv6;

typedef struct fv_flow_esp_filter {
    uint32_t spi;
    uint32_t seq;
} fv_flow_esp_filter;

typedef struct fv_flow_spec_esp {
    uint32_t type; /* FV_FLOW_SPEC_ESP */
    uint16_t size;
    fv_flow_esp_filter val;
    fv_flow_esp_filter mask;
} fv_flow_spec_esp;

typedef struct fv_flow_tcp_udp_filter {
    uint16_t dst_port;
    uint16_t src_port;
} fv_flow_tcp_udp_filter;

typedef struct fv_flow_spec_tcp_udp {
    uint32_t type; /* FV_FLOW_SPEC_TCP or FV_FLOW_SPEC_UDP */
    uint16_t size;
    fv_flow_tcp_udp_filter val;
    fv_flow_tcp_udp_filter mask;
} fv_flow_spec_tcp_udp;

typedef struct fv_flow_gre_filter {
    uint16_t c_ks_res0_ver;
    uint16_t protocol;
    uint32_t key;
} fv_flow_gre_filter;

typedef struct fv_flow_spec_gre {
    uint32_t type; /* FV_FLOW_SPEC_GRE */
    uint16_t size;
    fv_flow_gre_filter val;
    fv_flow_gre_filter mask;
} fv_flow_spec_gre;

typedef struct fv_flow_mpls_filter {
    uint32_t label;
} fv_flow_mpls_filter;

typedef struct fv_flow_spec_mpls {
    uint32_t type; /* FV_FLOW_SPEC_MPLS */
    uint16_t size;
    fv_flow_mpls_filter val;
    fv_flow_mpls_filter mask;
} fv_flow_spec_mpls;

typedef struct fv_flow_tunnel_filter {
    uint32_t tunnel_id;
} fv_flow_tunnel_filter;

typedef struct fv_flow_spec_tunnel {
    uint32_t type; /* FV_FLOW_SPEC_VXLAN_TUNNEL */
    uint16_t size;
    fv_flow_tunnel_filter val;
    fv_flow_tunnel_filter mask;
} fv_flow_spec_tunnel;

typedef struct fv_flow_spec_action_tag {
    uint32_t type; /* FV_FLOW_SPEC_ACTION_TAG */
    uint16_t size;
    uint32_t tag_id; /* comes back from fv_wc_read_flow_tag() */
} fv_flow_spec_action_tag;

typedef struct fv_flow_spec_action_drop {
    uint32_t type; /* FV_FLOW_SPEC_ACTION_DROP */
    uint16_t size;
} fv_flow_spec_action_drop;

typedef struct fv_flow_spec_action_handle {
    uint32_t type; /* FV_FLOW_SPEC_ACTION_HANDLE */
    uint16_t size;
    const void *action; /* a struct ibv_flow_action from a vendor's library */
} fv_flow_spec_action_handle;

typedef struct fv_flow_spec_counter_action {
    uint32_t type; /* FV_FLOW_SPEC_ACTION_COUNT */
    uint16_t size;
    fv_counters *counters;
} fv_flow_spec_counter_action;

#define FV_FLOW_ATTR_NORMAL      0
#define FV_FLOW_ATTR_ALL_DEFAULT 1
#define FV_FLOW_ATTR_MC_DEFAULT  2
#define FV_FLOW_ATTR_SNIFFER     3

#define FV_FLOW_ATTR_FLAGS_DONT_TRAP 0x2
#define FV_FLOW_ATTR_FLAGS_EGRESS    0x4

typedef struct fv_flow_attr {
    uint32_t comp_mask; /* 0 */
    uint32_t type;      /* FV_FLOW_ATTR_NORMAL, ... */
    uint16_t size;
    uint16_t priority; /* lower goes first */
    uint8_t num_of_specs;
    uint8_t port;
    uint32_t flags; /* FV_FLOW_ATTR_FLAGS_ */
} fv_flow_attr;

int fv_create_flow(fv_qp *qp, fv_flow_attr *attr, fv_flow **flow);
int fv_destroy_flow(fv_flow *flow);

typedef struct fv_counters_init_attr {
    uint32_t comp_mask; /* 0 */
} fv_counters_init_attr;

int fv_create_counters(fv_context *context, fv_counters_init_attr *attr, fv_counters **counters);
int fv_destroy_counters(fv_counters *counters);

#define FV_COUNTER_PACKETS 0
#define FV_COUNTER_BYTES   1

typedef struct fv_counter_attach_attr {
    uint32_t counter_desc; /* FV_COUNTER_ */
    uint32_t index;        /* where fv_read_counters() puts it */
    uint32_t comp_mask;    /* 0 */
} fv_counter_attach_attr;

/* With a NULL `flow`, counts for the rules that name `counters` later. */
int fv_attach_counters_point_flow(fv_counters *counters, fv_counter_attach_attr *attr,
                                  fv_flow *flow);

#define FV_READ_COUNTERS_ATTR_PREFER_CACHED 0x1

int fv_read_counters(fv_counters *counters, uint64_t *values, uint32_t ncounters, uint32_t flags);

#ifdef __cplusplus
}
#endif

#endif
