/* Queue pairs: making them, moving them through their states, and multicast. */
#ifndef FLATVERBS_VERBS_QP_H
#define FLATVERBS_VERBS_QP_H

#include <flatverbs/verbs/handles.h>
#include <flatverbs/verbs/port.h>

#ifdef __cplusplus
extern "C" {
#endif

#define FV_QPT_RC         2
#define FV_QPT_UC         3
#define FV_QPT_UD         4
#define FV_QPT_RAW_PACKET 8
#define FV_QPT_XRC_SEND   9
#define FV_QPT_XRC_RECV   10
#define FV_QPT_DRIVER     255

typedef struct fv_qp_cap {
    uint32_t max_send_wr;
    uint32_t max_recv_wr;
    uint32_t max_send_sge;
    uint32_t max_recv_sge;
    uint32_t max_inline_data; /* bytes */
} fv_qp_cap;

/* Which of fv_qp_init's later fields hold. */
#define FV_QP_INIT_ATTR_PD             0x1
#define FV_QP_INIT_ATTR_XRCD           0x2
#define FV_QP_INIT_ATTR_CREATE_FLAGS   0x4
#define FV_QP_INIT_ATTR_MAX_TSO_HEADER 0x8
#define FV_QP_INIT_ATTR_IND_TABLE      0x10
#define FV_QP_INIT_ATTR_RX_HASH        0x20
#define FV_QP_INIT_ATTR_SEND_OPS_FLAGS 0x40

#define FV_QP_CREATE_BLOCK_SELF_MCAST_LB   0x2
#define FV_QP_CREATE_SCATTER_FCS           0x100
#define FV_QP_CREATE_CVLAN_STRIPPING       0x200
#define FV_QP_CREATE_SOURCE_QPN            0x400
#define FV_QP_CREATE_PCI_WRITE_END_PADDING 0x800

/* The fv_wr calls that a queue pair will be given. */
#define FV_QP_EX_WITH_RDMA_WRITE           0x1
#define FV_QP_EX_WITH_RDMA_WRITE_WITH_IMM  0x2
#define FV_QP_EX_WITH_SEND                 0x4
#define FV_QP_EX_WITH_SEND_WITH_IMM        0x8
#define FV_QP_EX_WITH_RDMA_READ            0x10
#define FV_QP_EX_WITH_ATOMIC_CMP_AND_SWP   0x20
#define FV_QP_EX_WITH_ATOMIC_FETCH_AND_ADD 0x40
#define FV_QP_EX_WITH_LOCAL_INV            0x80
#define FV_QP_EX_WITH_BIND_MW              0x100
#define FV_QP_EX_WITH_SEND_WITH_INV        0x200
#define FV_QP_EX_WITH_TSO                  0x400
#define FV_QP_EX_WITH_FLUSH                0x800
#define FV_QP_EX_WITH_ATOMIC_WRITE         0x1000

#define FV_RX_HASH_FUNC_TOEPLITZ 0x1

/* The fields of a packet that choose its work queue. */
#define FV_RX_HASH_SRC_IPV4     0x1
#define FV_RX_HASH_DST_IPV4     0x2
#define FV_RX_HASH_SRC_IPV6     0x4
#define FV_RX_HASH_DST_IPV6     0x8
#define FV_RX_HASH_SRC_PORT_TCP 0x10
#define FV_RX_HASH_DST_PORT_TCP 0x20
#define FV_RX_HASH_SRC_PORT_UDP 0x40
#define FV_RX_HASH_DST_PORT_UDP 0x80
#define FV_RX_HASH_IPSEC_SPI    0x100
#define FV_RX_HASH_INNER        0x80000000

typedef struct fv_rx_hash_conf {
    uint8_t rx_hash_function; /* FV_RX_HASH_FUNC_ */
    uint8_t rx_hash_key_len;
    uint8_t *rx_hash_key;
    uint64_t rx_hash_fields_mask; /* FV_RX_HASH_ */
} fv_rx_hash_conf;

/* struct ibv_qp_init_attr_ex, which starts with struct ibv_qp_init_attr. */
typedef struct fv_qp_init {
    void *qp_context; /* the caller's own */
    fv_cq *send_cq;
    fv_cq *recv_cq;
    fv_srq *srq;        /* or NULL */
    fv_qp_cap cap;      /* in, what is asked; out, what was granted */
    uint32_t qp_type;   /* FV_QPT_ */
    int32_t sq_sig_all; /* whether requests complete without FV_SEND_SIGNALED */
    uint32_t comp_mask; /* FV_QP_INIT_ATTR_; 0 stands for FV_QP_INIT_ATTR_PD */
    fv_pd *pd;
    fv_xrcd *xrcd;
    uint32_t create_flags;   /* FV_QP_CREATE_ */
    uint16_t max_tso_header; /* bytes */
    fv_rwq_ind_table *rwq_ind_tbl;
    fv_rx_hash_conf rx_hash_conf;
    uint32_t source_qpn;     /* with FV_QP_CREATE_SOURCE_QPN */
    uint64_t send_ops_flags; /* FV_QP_EX_WITH_ */
} fv_qp_init;

/* The twin of both ibv_create_qp and ibv_create_qp_ex. With only a PD, it works on every device. */
int fv_create_qp(fv_context *context, fv_qp_init *init, fv_qp **qp);

/* Blocks until other threads have acknowledged the events that they took for it. */
int fv_destroy_qp(fv_qp *qp);

#define FV_QP_OPEN_ATTR_NUM     0x1
#define FV_QP_OPEN_ATTR_XRCD    0x2
#define FV_QP_OPEN_ATTR_CONTEXT 0x4
#define FV_QP_OPEN_ATTR_TYPE    0x8

typedef struct fv_qp_open_attr {
    uint32_t comp_mask; /* FV_QP_OPEN_ATTR_ */
    uint32_t qp_num;
    fv_xrcd *xrcd;
    void *qp_context;
    uint32_t qp_type;
} fv_qp_open_attr;

/* Opens a receiving XRC queue pair that exists in the domain. fv_destroy_qp() lets go of it. */
int fv_open_qp(fv_context *context, fv_qp_open_attr *attr, fv_qp **qp);

/* attr_mask: which fields of fv_qp_attr hold. */
#define FV_QP_STATE               0x1
#define FV_QP_CUR_STATE           0x2
#define FV_QP_EN_SQD_ASYNC_NOTIFY 0x4
#define FV_QP_ACCESS_FLAGS        0x8
#define FV_QP_PKEY_INDEX          0x10
#define FV_QP_PORT                0x20
#define FV_QP_QKEY                0x40
#define FV_QP_AV                  0x80
#define FV_QP_PATH_MTU            0x100
#define FV_QP_TIMEOUT             0x200
#define FV_QP_RETRY_CNT           0x400
#define FV_QP_RNR_RETRY           0x800
#define FV_QP_RQ_PSN              0x1000
#define FV_QP_MAX_QP_RD_ATOMIC    0x2000
#define FV_QP_ALT_PATH            0x4000
#define FV_QP_MIN_RNR_TIMER       0x8000
#define FV_QP_SQ_PSN              0x10000
#define FV_QP_MAX_DEST_RD_ATOMIC  0x20000
#define FV_QP_PATH_MIG_STATE      0x40000
#define FV_QP_CAP                 0x80000
#define FV_QP_DEST_QPN            0x100000
#define FV_QP_RATE_LIMIT          0x2000000

#define FV_QPS_RESET   0
#define FV_QPS_INIT    1
#define FV_QPS_RTR     2
#define FV_QPS_RTS     3
#define FV_QPS_SQD     4
#define FV_QPS_SQE     5
#define FV_QPS_ERR     6
#define FV_QPS_UNKNOWN 7

#define FV_MIG_MIGRATED 0
#define FV_MIG_REARM    1
#define FV_MIG_ARMED    2

typedef struct fv_qp_attr {
    uint32_t qp_state; /* FV_QPS_ */
    uint32_t cur_qp_state;
    uint32_t path_mtu;       /* FV_MTU_ */
    uint32_t path_mig_state; /* FV_MIG_ */
    uint32_t qkey;
    uint32_t rq_psn;
    uint32_t sq_psn;
    uint32_t dest_qp_num;
    uint32_t qp_access_flags; /* the FV_ACCESS_REMOTE_ operations that the peer may use */
    fv_qp_cap cap;
    fv_ah_attr ah_attr;
    fv_ah_attr alt_ah_attr;
    uint16_t pkey_index;
    uint16_t alt_pkey_index;
    uint8_t en_sqd_async_notify;
    uint8_t sq_draining;
    uint8_t max_rd_atomic;      /* our reads and atomics in flight */
    uint8_t max_dest_rd_atomic; /* the peer's */
    uint8_t min_rnr_timer;      /* a code: 1 is 0.01 ms, 12 is 0.64 ms, and 0 is 655 ms */
    uint8_t port_num;
    uint8_t timeout; /* 4.096 us times 2 to this power; 0 is forever */
    uint8_t retry_cnt;
    uint8_t rnr_retry; /* 7 is forever */
    uint8_t alt_port_num;
    uint8_t alt_timeout;
    uint32_t rate_limit; /* kbit/s */
} fv_qp_attr;

/* On RoCE, setting FV_QP_AV may block while the kernel resolves the neighbour. */
int fv_modify_qp(fv_qp *qp, fv_qp_attr *attr, uint32_t attr_mask);

/* `size` is that of `attr`. `init` may be NULL; its fields after `pd` come back as 0. */
int fv_query_qp(fv_qp *qp, fv_qp_attr *attr, uint32_t attr_mask, fv_qp_init *init, size_t size);

/* `flags` below, and what is returned when it asks for capabilities. */
#define FV_QUERY_QP_DATA_IN_ORDER_RETURN_CAPS       0x1
#define FV_QUERY_QP_DATA_IN_ORDER_DEVICE_ONLY       0x2
#define FV_QUERY_QP_DATA_IN_ORDER_WHOLE_MSG         0x1
#define FV_QUERY_QP_DATA_IN_ORDER_ALIGNED_128_BYTES 0x2

/* 1 if the bytes of one FV_WR_ `opcode` land in order, so that the last can be polled; else 0. */
int fv_query_qp_data_in_order(fv_qp *qp, uint32_t opcode, uint32_t flags);

typedef struct fv_qp_rate_limit_attr {
    uint32_t rate_limit;     /* kbit/s */
    uint32_t max_burst_sz;   /* bytes */
    uint16_t typical_pkt_sz; /* bytes */
    uint32_t comp_mask;      /* 0 */
} fv_qp_rate_limit_attr;

int fv_modify_qp_rate_limit(fv_qp *qp, fv_qp_rate_limit_attr *attr);

/* A vendor's options, which peers agree on by enhanced connection establishment. */
typedef struct fv_ece {
    uint32_t vendor_id;
    uint32_t options;
    uint32_t comp_mask; /* 0 */
} fv_ece;

int fv_set_ece(fv_qp *qp, fv_ece *ece);
int fv_query_ece(fv_qp *qp, fv_ece *ece, size_t size);

/* A UD queue pair must leave its groups before it is destroyed. */
int fv_attach_mcast(fv_qp *qp, const fv_gid *gid, uint16_t lid);
int fv_detach_mcast(fv_qp *qp, const fv_gid *gid, uint16_t lid);

#ifdef __cplusplus
}
#endif

#endif
