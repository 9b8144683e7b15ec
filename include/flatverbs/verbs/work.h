/* Work requests, posted as a list of structs or built by calls. */
#ifndef FLATVERBS_VERBS_WORK_H
#define FLATVERBS_VERBS_WORK_H

#include <flatverbs/verbs/completion.h>
#include <flatverbs/verbs/handles.h>
#include <flatverbs/verbs/memory.h>

#ifdef __cplusplus
extern "C" {
#endif

#define FV_WR_RDMA_WRITE           0
#define FV_WR_RDMA_WRITE_WITH_IMM  1
#define FV_WR_SEND                 2
#define FV_WR_SEND_WITH_IMM        3
#define FV_WR_RDMA_READ            4
#define FV_WR_ATOMIC_CMP_AND_SWP   5
#define FV_WR_ATOMIC_FETCH_AND_ADD 6
#define FV_WR_LOCAL_INV            7
#define FV_WR_BIND_MW              8
#define FV_WR_SEND_WITH_INV        9
#define FV_WR_TSO                  10
#define FV_WR_DRIVER1              11
#define FV_WR_FLUSH                14
#define FV_WR_ATOMIC_WRITE         15

/* Static text, "unknown" for a value with no name. */
const char *fv_wr_opcode_str(uint32_t opcode);

#define FV_SEND_FENCE     0x1
#define FV_SEND_SIGNALED  0x2
#define FV_SEND_SOLICITED 0x4
#define FV_SEND_INLINE    0x8
#define FV_SEND_IP_CSUM   0x10

typedef struct fv_send_wr_rdma {
    uint64_t remote_addr;
    uint32_t rkey;
} fv_send_wr_rdma;

typedef struct fv_send_wr_atomic {
    uint64_t remote_addr; /* a multiple of 8 */
    uint64_t compare_add;
    uint64_t swap;
    uint32_t rkey;
} fv_send_wr_atomic;

typedef struct fv_send_wr_ud {
    fv_ah *ah;
    uint32_t remote_qpn;
    uint32_t remote_qkey;
} fv_send_wr_ud;

typedef union fv_send_wr_union {
    fv_send_wr_rdma rdma;
    fv_send_wr_atomic atomic;
    fv_send_wr_ud ud;
} fv_send_wr_union;

typedef struct fv_send_wr_xrc {
    uint32_t remote_srqn;
} fv_send_wr_xrc;

typedef union fv_send_wr_qp_type {
    fv_send_wr_xrc xrc;
} fv_send_wr_qp_type;

typedef struct fv_send_wr_bind_mw {
    fv_mw *mw;
    uint32_t rkey; /* from fv_inc_rkey(); after posting, give it to fv_mw_set_rkey() */
    fv_mw_bind_info bind_info;
} fv_send_wr_bind_mw;

typedef struct fv_send_wr_tso {
    void *hdr;
    uint16_t hdr_sz;
    uint16_t mss;
} fv_send_wr_tso;

typedef union fv_bind_mw_tso_union {
    fv_send_wr_bind_mw bind_mw;
    fv_send_wr_tso tso;
} fv_bind_mw_tso_union;

/* struct ibv_send_wr, with the names that the rdma-sys crate gives its unions. */
typedef struct fv_send_wr {
    uint64_t wr_id;          /* comes back in the completion */
    struct fv_send_wr *next; /* or NULL */
    fv_sge *sg_list;
    int32_t num_sge;
    uint32_t opcode;     /* FV_WR_ */
    uint32_t send_flags; /* FV_SEND_ */
    fv_imm_data_invalidated_rkey_union imm_data_invalidated_rkey_union;
    fv_send_wr_union wr;
    fv_send_wr_qp_type qp_type;
    fv_bind_mw_tso_union bind_mw_tso_union;
} fv_send_wr;

typedef struct fv_recv_wr {
    uint64_t wr_id;          /* comes back in the completion */
    struct fv_recv_wr *next; /* or NULL */
    fv_sge *sg_list;
    int32_t num_sge;
} fv_recv_wr;

/* Each posts a list. The structs are the caller's again on return, and so is inline data; other
 * buffers are the device's until their request completes. On failure, the requests before
 * `*bad_wr` were posted and the rest were not; all were if it is NULL. `bad_wr` may be NULL. */
int fv_post_send(fv_qp *qp, fv_send_wr *wr, fv_send_wr **bad_wr);
int fv_post_recv(fv_qp *qp, fv_recv_wr *wr, fv_recv_wr **bad_wr);
int fv_post_srq_recv(fv_srq *srq, fv_recv_wr *wr, fv_recv_wr **bad_wr);
int fv_post_wq_recv(fv_wq *wq, fv_recv_wr *wr, fv_recv_wr **bad_wr);

#define FV_WR_TAG_ADD  0
#define FV_WR_TAG_DEL  1
#define FV_WR_TAG_SYNC 2

#define FV_OPS_SIGNALED 0x1
#define FV_OPS_TM_SYNC  0x2

typedef struct fv_ops_wr_add {
    uint64_t recv_wr_id;
    fv_sge *sg_list;
    int32_t num_sge;
    uint64_t tag;
    uint64_t mask;
} fv_ops_wr_add;

typedef struct fv_ops_wr_tm {
    uint32_t unexpected_cnt;
    uint32_t handle; /* out for FV_WR_TAG_ADD, in for FV_WR_TAG_DEL */
    fv_ops_wr_add add;
} fv_ops_wr_tm;

typedef struct fv_ops_wr {
    uint64_t wr_id;
    struct fv_ops_wr *next; /* or NULL */
    uint32_t opcode;        /* FV_WR_TAG_ */
    int32_t flags;          /* FV_OPS_ */
    fv_ops_wr_tm tm;
} fv_ops_wr;

/* Changes the tag list of an FV_SRQT_TM queue. */
int fv_post_srq_ops(fv_srq *srq, fv_ops_wr *wr, fv_ops_wr **bad_wr);

/* Lends the view of a queue pair that was made with send_ops_flags. */
int fv_qp_to_qp_ex(fv_qp *qp, fv_qp_ex **qp_ex);

/* fv_wr_start() locks the send queue, until the same thread posts all that it built or none. */
void fv_wr_start(fv_qp_ex *qp);
int fv_wr_complete(fv_qp_ex *qp);
void fv_wr_abort(fv_qp_ex *qp);

/* The wr_id and the FV_SEND_ flags of the requests that are begun from now on. */
void fv_qp_ex_set_wr_id(fv_qp_ex *qp, uint64_t wr_id);
void fv_qp_ex_set_wr_flags(fv_qp_ex *qp, uint32_t wr_flags);

#define FV_FLUSH_GLOBAL     0x1
#define FV_FLUSH_PERSISTENT 0x2

#define FV_FLUSH_RANGE 0
#define FV_FLUSH_MR    1

/* Each begins a request, or gives -EOPNOTSUPP if the queue pair has no such operation; then call
 * fv_wr_abort(). fv_wr_complete() reports all other faults. `imm_data` is in network order. */
int fv_wr_send(fv_qp_ex *qp);
int fv_wr_send_imm(fv_qp_ex *qp, uint32_t imm_data);
int fv_wr_send_inv(fv_qp_ex *qp, uint32_t invalidate_rkey);
int fv_wr_send_tso(fv_qp_ex *qp, void *hdr, uint16_t hdr_sz, uint16_t mss);
int fv_wr_rdma_read(fv_qp_ex *qp, uint32_t rkey, uint64_t remote_addr);
int fv_wr_rdma_write(fv_qp_ex *qp, uint32_t rkey, uint64_t remote_addr);
int fv_wr_rdma_write_imm(fv_qp_ex *qp, uint32_t rkey, uint64_t remote_addr, uint32_t imm_data);
int fv_wr_atomic_cmp_swp(fv_qp_ex *qp, uint32_t rkey, uint64_t remote_addr, uint64_t compare,
                         uint64_t swap);
int fv_wr_atomic_fetch_add(fv_qp_ex *qp, uint32_t rkey, uint64_t remote_addr, uint64_t add);
int fv_wr_atomic_write(fv_qp_ex *qp, uint32_t rkey, uint64_t remote_addr, const void *atomic_wr);
int fv_wr_flush(fv_qp_ex *qp, uint32_t rkey, uint64_t remote_addr, size_t length, uint8_t type,
                uint8_t level);
int fv_wr_bind_mw(fv_qp_ex *qp, fv_mw *mw, uint32_t rkey, const fv_mw_bind_info *bind_info);
int fv_wr_local_inv(fv_qp_ex *qp, uint32_t invalidate_rkey);

typedef struct fv_data_buf {
    void *addr;
    size_t length;
} fv_data_buf;

/* Each adds to the request last begun, and fails likewise. Inline data is copied at once. */
int fv_wr_set_sge(fv_qp_ex *qp, uint32_t lkey, uint64_t addr, uint32_t length);
int fv_wr_set_sge_list(fv_qp_ex *qp, size_t num_sge, const fv_sge *sg_list);
int fv_wr_set_inline_data(fv_qp_ex *qp, void *addr, size_t length);
int fv_wr_set_inline_data_list(fv_qp_ex *qp, size_t num_buf, const fv_data_buf *buf_list);
int fv_wr_set_ud_addr(fv_qp_ex *qp, fv_ah *ah, uint32_t remote_qpn, uint32_t remote_qkey);
int fv_wr_set_xrc_srqn(fv_qp_ex *qp, uint32_t remote_srqn);

#ifdef __cplusplus
}
#endif

#endif
