/* Completion queues, their entries, and their events. */
#ifndef FLATVERBS_VERBS_COMPLETION_H
#define FLATVERBS_VERBS_COMPLETION_H

#include <flatverbs/verbs/handles.h>

#ifdef __cplusplus
extern "C" {
#endif

/* status */
#define FV_WC_SUCCESS            0
#define FV_WC_LOC_LEN_ERR        1
#define FV_WC_LOC_QP_OP_ERR      2
#define FV_WC_LOC_EEC_OP_ERR     3
#define FV_WC_LOC_PROT_ERR       4
#define FV_WC_WR_FLUSH_ERR       5
#define FV_WC_MW_BIND_ERR        6
#define FV_WC_BAD_RESP_ERR       7
#define FV_WC_LOC_ACCESS_ERR     8
#define FV_WC_REM_INV_REQ_ERR    9
#define FV_WC_REM_ACCESS_ERR     10
#define FV_WC_REM_OP_ERR         11
#define FV_WC_RETRY_EXC_ERR      12
#define FV_WC_RNR_RETRY_EXC_ERR  13
#define FV_WC_LOC_RDD_VIOL_ERR   14
#define FV_WC_REM_INV_RD_REQ_ERR 15
#define FV_WC_REM_ABORT_ERR      16
#define FV_WC_INV_EECN_ERR       17
#define FV_WC_INV_EEC_STATE_ERR  18
#define FV_WC_FATAL_ERR          19
#define FV_WC_RESP_TIMEOUT_ERR   20
#define FV_WC_GENERAL_ERR        21
#define FV_WC_TM_ERR             22
#define FV_WC_TM_RNDV_INCOMPLETE 23

/* opcode. Those of receives have the bit FV_WC_RECV. */
#define FV_WC_SEND               0
#define FV_WC_RDMA_WRITE         1
#define FV_WC_RDMA_READ          2
#define FV_WC_COMP_SWAP          3
#define FV_WC_FETCH_ADD          4
#define FV_WC_BIND_MW            5
#define FV_WC_LOCAL_INV          6
#define FV_WC_TSO                7
#define FV_WC_FLUSH              8
#define FV_WC_ATOMIC_WRITE       9
#define FV_WC_RECV               128
#define FV_WC_RECV_RDMA_WITH_IMM 129
#define FV_WC_TM_ADD             130
#define FV_WC_TM_DEL             131
#define FV_WC_TM_SYNC            132
#define FV_WC_TM_RECV            133
#define FV_WC_TM_NO_TAG          134
#define FV_WC_DRIVER1            135
#define FV_WC_DRIVER2            136
#define FV_WC_DRIVER3            137

/* wc_flags */
#define FV_WC_GRH           0x1
#define FV_WC_WITH_IMM      0x2
#define FV_WC_IP_CSUM_OK    0x4
#define FV_WC_WITH_INV      0x8
#define FV_WC_TM_SYNC_REQ   0x10
#define FV_WC_TM_MATCH      0x20
#define FV_WC_TM_DATA_VALID 0x40

typedef union fv_imm_data_invalidated_rkey_union {
    uint32_t imm_data; /* in network order */
    uint32_t invalidated_rkey;
} fv_imm_data_invalidated_rkey_union;

/* Unless the status is FV_WC_SUCCESS, only wr_id, status, vendor_err and qp_num hold. */
typedef struct fv_wc {
    uint64_t wr_id;
    uint32_t status;
    uint32_t opcode;
    uint32_t vendor_err;
    uint32_t byte_len;
    fv_imm_data_invalidated_rkey_union imm_data_invalidated_rkey_union; /* as wc_flags says */
    uint32_t qp_num;
    uint32_t src_qp;
    uint32_t wc_flags;
    uint16_t pkey_index;
    uint16_t slid;
    uint8_t sl;
    uint8_t dlid_path_bits;
} fv_wc;

/* Static text, "unknown" for a value with no name. */
const char *fv_wc_status_str(uint32_t status);

int fv_create_comp_channel(fv_context *context, fv_comp_channel **channel);
int fv_destroy_comp_channel(fv_comp_channel *channel);

/* `channel` may be NULL. fv_cq_cqe() gives the size granted, which is at least `cqe`. */
int fv_create_cq(fv_context *context, int cqe, void *cq_context, fv_comp_channel *channel,
                 int comp_vector, fv_cq **cq);
int fv_resize_cq(fv_cq *cq, int cqe);

/* Blocks until other threads have acknowledged the events that they took for it. */
int fv_destroy_cq(fv_cq *cq);

/* Takes up to `num_entries` completions, and returns their number. */
int fv_poll_cq(fv_cq *cq, int num_entries, fv_wc *wc);

/* Asks for one event, at the next completion. Poll afterwards: earlier ones raise none. */
int fv_req_notify_cq(fv_cq *cq, int solicited_only);

/* Blocks until a queue has an event, or a signal comes (-EINTR). Gives -EAGAIN instead if
 * fv_comp_channel_fd() was made non-blocking. `cq_context` may be NULL. */
int fv_get_cq_event(fv_comp_channel *channel, fv_cq **cq, void **cq_context);

/* Acknowledges events that fv_get_cq_event() gave. Any beyond those are ignored. */
void fv_ack_cq_events(fv_cq *cq, uint32_t nevents);

#define FV_CQ_ATTR_MODERATE 0x1

typedef struct fv_moderate_cq {
    uint16_t cq_count;  /* completions to an event */
    uint16_t cq_period; /* microseconds */
} fv_moderate_cq;

typedef struct fv_modify_cq_attr {
    uint32_t attr_mask; /* FV_CQ_ATTR_ */
    fv_moderate_cq moderate;
} fv_modify_cq_attr;

int fv_modify_cq(fv_cq *cq, fv_modify_cq_attr *attr);

/* The fields that an extended queue's entries carry. */
#define FV_WC_EX_WITH_BYTE_LEN                       0x1
#define FV_WC_EX_WITH_IMM                            0x2
#define FV_WC_EX_WITH_QP_NUM                         0x4
#define FV_WC_EX_WITH_SRC_QP                         0x8
#define FV_WC_EX_WITH_SLID                           0x10
#define FV_WC_EX_WITH_SL                             0x20
#define FV_WC_EX_WITH_DLID_PATH_BITS                 0x40
#define FV_WC_EX_WITH_COMPLETION_TIMESTAMP           0x80
#define FV_WC_EX_WITH_CVLAN                          0x100
#define FV_WC_EX_WITH_FLOW_TAG                       0x200
#define FV_WC_EX_WITH_TM_INFO                        0x400
#define FV_WC_EX_WITH_COMPLETION_TIMESTAMP_WALLCLOCK 0x800
#define FV_WC_STANDARD_FLAGS                         0x7f

#define FV_CQ_INIT_ATTR_MASK_FLAGS 0x1
#define FV_CQ_INIT_ATTR_MASK_PD    0x2

#define FV_CREATE_CQ_ATTR_SINGLE_THREADED 0x1
#define FV_CREATE_CQ_ATTR_IGNORE_OVERRUN  0x2

typedef struct fv_cq_init_attr_ex {
    uint32_t cqe;
    void *cq_context;
    fv_comp_channel *channel; /* or NULL */
    uint32_t comp_vector;
    uint64_t wc_flags;  /* FV_WC_EX_WITH_ */
    uint32_t comp_mask; /* FV_CQ_INIT_ATTR_MASK_ */
    uint32_t flags;     /* FV_CREATE_CQ_ATTR_ */
    fv_pd *parent_domain;
} fv_cq_init_attr_ex;

int fv_create_cq_ex(fv_context *context, fv_cq_init_attr_ex *attr, fv_cq_ex **cq);

/* The same queue, for all calls that take an fv_cq, fv_destroy_cq() among them. */
fv_cq *fv_cq_ex_to_cq(fv_cq_ex *cq);

typedef struct fv_poll_cq_attr {
    uint32_t comp_mask; /* 0 */
} fv_poll_cq_attr;

/* Each moves to a completion, or gives -ENOENT and no message if there is none. A start that
 * succeeds locks the queue until the same thread calls fv_end_poll(). `attr` may be NULL. */
int fv_start_poll(fv_cq_ex *cq, fv_poll_cq_attr *attr);
int fv_next_poll(fv_cq_ex *cq);
void fv_end_poll(fv_cq_ex *cq);

typedef struct fv_wc_tm_info {
    uint64_t tag;
    uint32_t priv;
} fv_wc_tm_info;

/* The fields of the current completion. One that the queue does not carry reads as 0. */
uint64_t fv_cq_ex_wr_id(const fv_cq_ex *cq);
uint32_t fv_cq_ex_status(const fv_cq_ex *cq);
uint32_t fv_wc_read_opcode(fv_cq_ex *cq);
uint32_t fv_wc_read_vendor_err(fv_cq_ex *cq);
uint32_t fv_wc_read_byte_len(fv_cq_ex *cq);
uint32_t fv_wc_read_imm_data(fv_cq_ex *cq); /* in network order */
uint32_t fv_wc_read_invalidated_rkey(fv_cq_ex *cq);
uint32_t fv_wc_read_qp_num(fv_cq_ex *cq);
uint32_t fv_wc_read_src_qp(fv_cq_ex *cq);
uint32_t fv_wc_read_wc_flags(fv_cq_ex *cq);
uint32_t fv_wc_read_slid(fv_cq_ex *cq);
uint8_t fv_wc_read_sl(fv_cq_ex *cq);
uint8_t fv_wc_read_dlid_path_bits(fv_cq_ex *cq);
uint64_t fv_wc_read_completion_ts(fv_cq_ex *cq); /* ticks of hca_core_clock */
uint64_t fv_wc_read_completion_wallclock_ns(fv_cq_ex *cq);
uint16_t fv_wc_read_cvlan(fv_cq_ex *cq);
uint32_t fv_wc_read_flow_tag(fv_cq_ex *cq);
void fv_wc_read_tm_info(fv_cq_ex *cq, fv_wc_tm_info *tm_info);

#ifdef __cplusplus
}
#endif

#endif
