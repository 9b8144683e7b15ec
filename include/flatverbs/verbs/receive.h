/* Receive queues that stand apart from a queue pair: shared ones, and the work queues of RSS. */
#ifndef FLATVERBS_VERBS_RECEIVE_H
#define FLATVERBS_VERBS_RECEIVE_H

#include <flatverbs/verbs/handles.h>

#ifdef __cplusplus
extern "C" {
#endif

#define FV_SRQ_MAX_WR 0x1
#define FV_SRQ_LIMIT  0x2

typedef struct fv_srq_attr {
    uint32_t max_wr;
    uint32_t max_sge;
    uint32_t srq_limit; /* fewer receives than this raise one FV_EVENT_SRQ_LIMIT_REACHED */
} fv_srq_attr;

typedef struct fv_srq_init_attr {
    void *srq_context; /* the caller's own */
    fv_srq_attr attr;  /* in, what is asked; out, what was granted */
} fv_srq_init_attr;

#define FV_SRQT_BASIC 0
#define FV_SRQT_XRC   1
#define FV_SRQT_TM    2

#define FV_SRQ_INIT_ATTR_TYPE 0x1
#define FV_SRQ_INIT_ATTR_PD   0x2
#define FV_SRQ_INIT_ATTR_XRCD 0x4
#define FV_SRQ_INIT_ATTR_CQ   0x8
#define FV_SRQ_INIT_ATTR_TM   0x10

typedef struct fv_tm_cap {
    uint32_t max_num_tags;
    uint32_t max_ops;
} fv_tm_cap;

typedef struct fv_srq_init_attr_ex {
    void *srq_context;
    fv_srq_attr attr;
    uint32_t comp_mask; /* FV_SRQ_INIT_ATTR_ */
    uint32_t srq_type;  /* FV_SRQT_ */
    fv_pd *pd;
    fv_xrcd *xrcd;
    fv_cq *cq;
    fv_tm_cap tm_cap;
} fv_srq_init_attr_ex;

int fv_create_srq(fv_pd *pd, fv_srq_init_attr *attr, fv_srq **srq);
int fv_create_srq_ex(fv_context *context, fv_srq_init_attr_ex *attr, fv_srq **srq);
int fv_modify_srq(fv_srq *srq, fv_srq_attr *attr, uint32_t attr_mask);
int fv_query_srq(fv_srq *srq, fv_srq_attr *attr, size_t size);

/* The number by which senders name an XRC queue. */
int fv_get_srq_num(fv_srq *srq, uint32_t *srq_num);

/* Blocks until other threads have acknowledged the events that they took for it. */
int fv_destroy_srq(fv_srq *srq);

#define FV_WQT_RQ 0

#define FV_WQ_INIT_ATTR_FLAGS 0x1

#define FV_WQ_FLAGS_CVLAN_STRIPPING       0x1
#define FV_WQ_FLAGS_SCATTER_FCS           0x2
#define FV_WQ_FLAGS_DELAY_DROP            0x4
#define FV_WQ_FLAGS_PCI_WRITE_END_PADDING 0x8

typedef struct fv_wq_init_attr {
    void *wq_context; /* the caller's own */
    uint32_t wq_type; /* FV_WQT_ */
    uint32_t max_wr;  /* in, what is asked; out, what was granted */
    uint32_t max_sge; /* likewise */
    fv_pd *pd;
    fv_cq *cq;
    uint32_t comp_mask;    /* FV_WQ_INIT_ATTR_ */
    uint32_t create_flags; /* FV_WQ_FLAGS_ */
} fv_wq_init_attr;

#define FV_WQS_RESET   0
#define FV_WQS_RDY     1
#define FV_WQS_ERR     2
#define FV_WQS_UNKNOWN 3

#define FV_WQ_ATTR_STATE      0x1
#define FV_WQ_ATTR_CURR_STATE 0x2
#define FV_WQ_ATTR_FLAGS      0x4

typedef struct fv_wq_attr {
    uint32_t attr_mask; /* FV_WQ_ATTR_ */
    uint32_t wq_state;  /* FV_WQS_ */
    uint32_t curr_wq_state;
    uint32_t flags;      /* FV_WQ_FLAGS_ */
    uint32_t flags_mask; /* which of them to change */
} fv_wq_attr;

int fv_create_wq(fv_context *context, fv_wq_init_attr *attr, fv_wq **wq);
int fv_modify_wq(fv_wq *wq, fv_wq_attr *attr);

/* Blocks until other threads have acknowledged the events that they took for it. */
int fv_destroy_wq(fv_wq *wq);

typedef struct fv_rwq_ind_table_init_attr {
    uint32_t log_ind_tbl_size;
    fv_wq **ind_tbl;    /* 2 to the power log_ind_tbl_size of them */
    uint32_t comp_mask; /* 0 */
} fv_rwq_ind_table_init_attr;

int fv_create_rwq_ind_table(fv_context *context, fv_rwq_ind_table_init_attr *attr,
                            fv_rwq_ind_table **table);
int fv_destroy_rwq_ind_table(fv_rwq_ind_table *table);

#ifdef __cplusplus
}
#endif

#endif
