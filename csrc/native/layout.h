/* The objects behind level 1's handles, laid out as libibverbs lays them out. Providers and soft0
 * make them, each inside a larger struct of its own; level 1 only reads them.
 *
 * Operations return as a provider's do: an object or NULL with errno set, else 0 or an errno. */
#ifndef FVI_NATIVE_LAYOUT_H
#define FVI_NATIVE_LAYOUT_H

#include <pthread.h>

#include <flatverbs/verbs.h>

_Static_assert(sizeof(void *) == 8, "flatverbs runs on 64-bit Linux");

struct fv_verbs_device {
    void *unused_ops[2];
    int32_t node_type;
    int32_t transport_type;
    char name[64];
    char dev_name[64];
    char dev_path[256];
    char ibdev_path[256];
};

/* The unused slots served libibverbs 1.0. The first two still serve old programs' queries. */
typedef struct fvi_context_ops {
    int (*compat_query_device)(fv_context *context, fv_device_attr *attr);
    int (*compat_query_port)(fv_context *context, uint8_t port_num, fv_port_attr *attr);
    void *unused_memory[5];
    fv_mw *(*alloc_mw)(fv_pd *pd, uint32_t type);
    int (*bind_mw)(fv_qp *qp, fv_mw *mw, fv_mw_bind *bind);
    int (*dealloc_mw)(fv_mw *mw);
    void *unused_create_cq;
    int (*poll_cq)(fv_cq *cq, int num_entries, fv_wc *wc); /* a count, or negative */
    int (*req_notify_cq)(fv_cq *cq, int solicited_only);
    void *unused_cq_and_srq[7];
    int (*post_srq_recv)(fv_srq *srq, fv_recv_wr *wr, fv_recv_wr **bad_wr);
    void *unused_qp[4];
    int (*post_send)(fv_qp *qp, fv_send_wr *wr, fv_send_wr **bad_wr);
    int (*post_recv)(fv_qp *qp, fv_recv_wr *wr, fv_recv_wr **bad_wr);
    void *unused_ah_and_events[5];
} fvi_context_ops;

/* The abi_compat of a context that is the last member of an fvi_verbs_context. */
#define FVI_ABI_IS_EXTENDED ((void *)UINTPTR_MAX)

struct fv_context {
    fv_verbs_device *device;
    fvi_context_ops ops;
    int cmd_fd;
    int async_fd;
    int num_comp_vectors;
    pthread_mutex_t mutex;
    void *abi_compat;
};

/* struct verbs_context. It grows at the front, so only the last `sz` bytes exist. */
typedef struct fvi_verbs_context {
    int (*query_port)(fv_context *context, uint8_t port_num, fv_port_attr *attr, size_t size);
    int (*advise_mr)(fv_pd *pd, uint32_t advice, uint32_t flags, fv_sge *sg_list, uint32_t num_sge);
    fv_mr *(*alloc_null_mr)(fv_pd *pd);
    int (*read_counters)(fv_counters *counters, uint64_t *values, uint32_t ncounters,
                         uint32_t flags);
    int (*attach_counters_point_flow)(fv_counters *counters, fv_counter_attach_attr *attr,
                                      fv_flow *flow);
    fv_counters *(*create_counters)(fv_context *context, fv_counters_init_attr *attr);
    int (*destroy_counters)(fv_counters *counters);
    fv_mr *(*reg_dm_mr)(fv_pd *pd, fv_dm *dm, uint64_t dm_offset, size_t length, uint32_t access);
    fv_dm *(*alloc_dm)(fv_context *context, fv_alloc_dm_attr *attr);
    int (*free_dm)(fv_dm *dm);
    void *unused_flow_actions[3];
    int (*modify_qp_rate_limit)(fv_qp *qp, fv_qp_rate_limit_attr *attr);
    fv_pd *(*alloc_parent_domain)(fv_context *context, fv_parent_domain_init_attr *attr);
    int (*dealloc_td)(fv_td *td);
    fv_td *(*alloc_td)(fv_context *context, fv_td_init_attr *attr);
    int (*modify_cq)(fv_cq *cq, fv_modify_cq_attr *attr);
    int (*post_srq_ops)(fv_srq *srq, fv_ops_wr *wr, fv_ops_wr **bad_wr);
    int (*destroy_rwq_ind_table)(fv_rwq_ind_table *table);
    fv_rwq_ind_table *(*create_rwq_ind_table)(fv_context *context,
                                              fv_rwq_ind_table_init_attr *attr);
    int (*destroy_wq)(fv_wq *wq);
    int (*modify_wq)(fv_wq *wq, fv_wq_attr *attr);
    fv_wq *(*create_wq)(fv_context *context, fv_wq_init_attr *attr);
    int (*query_rt_values)(fv_context *context, fv_values_ex *values);
    fv_cq_ex *(*create_cq_ex)(fv_context *context, fv_cq_init_attr_ex *attr);
    void *priv;
    int (*query_device_ex)(fv_context *context, const fv_query_device_ex_input *input,
                           fv_device_attr_ex *attr, size_t size);
    int (*destroy_flow)(fv_flow *flow);
    void *unused_placeholder2;
    fv_flow *(*create_flow)(fv_qp *qp, fv_flow_attr *attr);
    void *unused_placeholder1;
    fv_qp *(*open_qp)(fv_context *context, fv_qp_open_attr *attr);
    fv_qp *(*create_qp_ex)(fv_context *context, fv_qp_init *init);
    int (*get_srq_num)(fv_srq *srq, uint32_t *srq_num);
    fv_srq *(*create_srq_ex)(fv_context *context, fv_srq_init_attr_ex *attr);
    fv_xrcd *(*open_xrcd)(fv_context *context, fv_xrcd_init_attr *attr);
    int (*close_xrcd)(fv_xrcd *xrcd);
    uint64_t unused_placeholder3;
    size_t sz;
    fv_context context;
} fvi_verbs_context;

struct fv_pd {
    fv_context *context;
    uint32_t handle;
};

struct fv_td {
    fv_context *context;
};

struct fv_xrcd {
    fv_context *context;
};

struct fv_mr {
    fv_context *context;
    fv_pd *pd;
    void *addr;
    size_t length;
    uint32_t handle;
    uint32_t lkey;
    uint32_t rkey;
};

struct fv_mw {
    fv_context *context;
    fv_pd *pd;
    uint32_t rkey;
    uint32_t handle;
    uint32_t type;
};

#define FVI_DM_MASK_HANDLE 0x1

struct fv_dm {
    fv_context *context;
    int (*memcpy_to_dm)(fv_dm *dm, uint64_t dm_offset, const void *host_addr, size_t length);
    int (*memcpy_from_dm)(void *host_addr, fv_dm *dm, uint64_t dm_offset, size_t length);
    uint32_t comp_mask;
    uint32_t handle;
};

struct fv_comp_channel {
    fv_context *context;
    int fd;
    int refcnt;
};

struct fv_cq {
    fv_context *context;
    fv_comp_channel *channel;
    void *cq_context;
    uint32_t handle;
    int cqe;
    pthread_mutex_t mutex;
    pthread_cond_t cond;
    uint32_t comp_events_completed;
    uint32_t async_events_completed;
};

/* The native struct repeats the fields of a CQ where this one embeds it. */
struct fv_cq_ex {
    fv_cq cq_base;
    uint32_t comp_mask;
    uint32_t status;
    uint64_t wr_id;
    int (*start_poll)(fv_cq_ex *cq, fv_poll_cq_attr *attr);
    int (*next_poll)(fv_cq_ex *cq);
    void (*end_poll)(fv_cq_ex *cq);
    uint32_t (*read_opcode)(fv_cq_ex *cq);
    uint32_t (*read_vendor_err)(fv_cq_ex *cq);
    uint32_t (*read_byte_len)(fv_cq_ex *cq);
    uint32_t (*read_imm_data)(fv_cq_ex *cq);
    uint32_t (*read_qp_num)(fv_cq_ex *cq);
    uint32_t (*read_src_qp)(fv_cq_ex *cq);
    uint32_t (*read_wc_flags)(fv_cq_ex *cq);
    uint32_t (*read_slid)(fv_cq_ex *cq);
    uint8_t (*read_sl)(fv_cq_ex *cq);
    uint8_t (*read_dlid_path_bits)(fv_cq_ex *cq);
    uint64_t (*read_completion_ts)(fv_cq_ex *cq);
    uint16_t (*read_cvlan)(fv_cq_ex *cq);
    uint32_t (*read_flow_tag)(fv_cq_ex *cq);
    void (*read_tm_info)(fv_cq_ex *cq, fv_wc_tm_info *tm_info);
    uint64_t (*read_completion_wallclock_ns)(fv_cq_ex *cq);
};

struct fv_srq {
    fv_context *context;
    void *srq_context;
    fv_pd *pd;
    uint32_t handle;
    pthread_mutex_t mutex;
    pthread_cond_t cond;
    uint32_t events_completed;
};

struct fv_wq {
    fv_context *context;
    void *wq_context;
    fv_pd *pd;
    fv_cq *cq;
    uint32_t wq_num;
    uint32_t handle;
    uint32_t state;
    uint32_t wq_type;
    int (*post_recv)(fv_wq *wq, fv_recv_wr *wr, fv_recv_wr **bad_wr);
    pthread_mutex_t mutex;
    pthread_cond_t cond;
    uint32_t events_completed;
    uint32_t comp_mask;
};

struct fv_rwq_ind_table {
    fv_context *context;
    int ind_tbl_handle;
    int ind_tbl_num;
    uint32_t comp_mask;
};

struct fv_qp {
    fv_context *context;
    void *qp_context;
    fv_pd *pd;
    fv_cq *send_cq;
    fv_cq *recv_cq;
    fv_srq *srq;
    uint32_t handle;
    uint32_t qp_num;
    uint32_t state;
    uint32_t qp_type;
    pthread_mutex_t mutex;
    pthread_cond_t cond;
    uint32_t events_completed;
};

/* It grows at the back: older libraries end before wr_atomic_write or wr_flush. */
struct fv_qp_ex {
    fv_qp qp_base;
    uint64_t comp_mask;
    uint64_t wr_id;
    uint32_t wr_flags;
    void (*wr_atomic_cmp_swp)(fv_qp_ex *qp, uint32_t rkey, uint64_t remote_addr, uint64_t compare,
                              uint64_t swap);
    void (*wr_atomic_fetch_add)(fv_qp_ex *qp, uint32_t rkey, uint64_t remote_addr, uint64_t add);
    void (*wr_bind_mw)(fv_qp_ex *qp, fv_mw *mw, uint32_t rkey, const fv_mw_bind_info *bind_info);
    void (*wr_local_inv)(fv_qp_ex *qp, uint32_t invalidate_rkey);
    void (*wr_rdma_read)(fv_qp_ex *qp, uint32_t rkey, uint64_t remote_addr);
    void (*wr_rdma_write)(fv_qp_ex *qp, uint32_t rkey, uint64_t remote_addr);
    void (*wr_rdma_write_imm)(fv_qp_ex *qp, uint32_t rkey, uint64_t remote_addr, uint32_t imm_data);
    void (*wr_send)(fv_qp_ex *qp);
    void (*wr_send_imm)(fv_qp_ex *qp, uint32_t imm_data);
    void (*wr_send_inv)(fv_qp_ex *qp, uint32_t invalidate_rkey);
    void (*wr_send_tso)(fv_qp_ex *qp, void *hdr, uint16_t hdr_sz, uint16_t mss);
    void (*wr_set_ud_addr)(fv_qp_ex *qp, fv_ah *ah, uint32_t remote_qpn, uint32_t remote_qkey);
    void (*wr_set_xrc_srqn)(fv_qp_ex *qp, uint32_t remote_srqn);
    void (*wr_set_inline_data)(fv_qp_ex *qp, void *addr, size_t length);
    void (*wr_set_inline_data_list)(fv_qp_ex *qp, size_t num_buf, const fv_data_buf *buf_list);
    void (*wr_set_sge)(fv_qp_ex *qp, uint32_t lkey, uint64_t addr, uint32_t length);
    void (*wr_set_sge_list)(fv_qp_ex *qp, size_t num_sge, const fv_sge *sg_list);
    void (*wr_start)(fv_qp_ex *qp);
    int (*wr_complete)(fv_qp_ex *qp);
    void (*wr_abort)(fv_qp_ex *qp);
    void (*wr_atomic_write)(fv_qp_ex *qp, uint32_t rkey, uint64_t remote_addr,
                            const void *atomic_wr);
    void (*wr_flush)(fv_qp_ex *qp, uint32_t rkey, uint64_t remote_addr, size_t length, uint8_t type,
                     uint8_t level);
};

struct fv_ah {
    fv_context *context;
    fv_pd *pd;
    uint32_t handle;
};

struct fv_flow {
    uint32_t comp_mask;
    fv_context *context;
    uint32_t handle;
};

struct fv_counters {
    fv_context *context;
};

#endif
