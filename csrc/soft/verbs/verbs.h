/* The verbs. Those that take native handles take the NIC's lock. */
#ifndef FVI_SOFT_VERBS_VERBS_H
#define FVI_SOFT_VERBS_VERBS_H

#include "soft/transport/path.h"
#include "soft/transport/progress.h"
#include "soft/transport/requester.h"

/* object.c */

/* Returns 0, or EIO after an injected fatal error. */
int fvi_soft_check_alive(fv_context *context);

/* Zeroed memory for an object, with the NIC entered. On failure it is not, and errno is set. */
void *fvi_soft_begin_object(fv_context *context, size_t size, const char *what);

/* Unlists an object that has no `users`, and stays in the NIC. Else gives EBUSY or ECHILD. */
int fvi_soft_end_object(fv_context *context, soft_member *member, const unsigned *users,
                        const char *what);

/* Like libibverbs, waits until every event taken is acknowledged. It lets go of the lock meanwhile.
 */
void fvi_soft_await_acks(fv_context *context, const soft_tally *tally, const char *what);

/* context.c */

fv_context *fvi_soft_open_device(fv_verbs_device *device);
int fvi_soft_close_device(fv_context *handle);

/* query.c */

int fvi_soft_query_device(fv_context *context, fv_device_attr *attr);
int fvi_soft_query_device_ex(fv_context *context, const fv_query_device_ex_input *input,
                             fv_device_attr_ex *attr, size_t size);
int fvi_soft_query_port(fv_context *context, uint8_t port_num, fv_port_attr *attr);
int fvi_soft_query_port_ex(fv_context *context, uint8_t port_num, fv_port_attr *attr, size_t size);
int fvi_soft_query_gid(fv_context *context, uint8_t port_num, int index, fv_gid *gid);
int fvi_soft_query_gid_ex(fv_context *context, uint32_t port_num, uint32_t index,
                          fv_gid_entry *entry, uint32_t flags, size_t size);
ssize_t fvi_soft_query_gid_table(fv_context *context, fv_gid_entry *entries, size_t max_entries,
                                 uint32_t flags, size_t size);
int fvi_soft_query_pkey(fv_context *context, uint8_t port_num, int index, uint16_t *pkey);
int fvi_soft_get_pkey_index(fv_context *context, uint8_t port_num, uint16_t pkey);
uint64_t fvi_soft_get_device_guid(fv_verbs_device *device);

/* address.c */

fv_ah *fvi_soft_create_ah(fv_pd *pd, fv_ah_attr *attr);
int fvi_soft_init_ah_from_wc(fv_context *context, uint8_t port_num, fv_wc *wc, fv_grh *grh,
                             fv_ah_attr *attr);
fv_ah *fvi_soft_create_ah_from_wc(fv_pd *pd, fv_wc *wc, fv_grh *grh, uint8_t port_num);
int fvi_soft_destroy_ah(fv_ah *ah);

/* events.c */

fv_comp_channel *fvi_soft_create_comp_channel(fv_context *context);
int fvi_soft_destroy_comp_channel(fv_comp_channel *handle);
int fvi_soft_get_cq_event(fv_comp_channel *handle, fv_cq **out, void **cq_context);
void fvi_soft_ack_cq_events(fv_cq *cq, unsigned int count);
int fvi_soft_get_async_event(fv_context *context, fv_async_event *event);
void fvi_soft_ack_async_event(fv_async_event *event);

/* region.c */

fv_pd *fvi_soft_alloc_pd(fv_context *context);
int fvi_soft_dealloc_pd(fv_pd *handle);
fv_mr *fvi_soft_reg_mr(fv_pd *pd, void *addr, size_t length, int access);
fv_mr *fvi_soft_reg_mr_iova(fv_pd *pd, void *addr, size_t length, uint64_t iova, int access);
fv_mr *fvi_soft_reg_mr_iova2(fv_pd *pd, void *addr, size_t length, uint64_t iova, unsigned access);
int fvi_soft_rereg_mr(fv_mr *mr, int flags, fv_pd *pd, void *addr, size_t length, int access);
int fvi_soft_dereg_mr(fv_mr *handle);

/* window.c */

fv_mw *fvi_soft_alloc_mw(fv_pd *pd, uint32_t type);
int fvi_soft_dealloc_mw(fv_mw *handle);

/* cq.c */

fv_cq *fvi_soft_create_cq(fv_context *context, int cqe, void *cq_context, fv_comp_channel *channel,
                          int comp_vector);
int fvi_soft_resize_cq(fv_cq *handle, int cqe);
int fvi_soft_destroy_cq(fv_cq *handle);
int fvi_soft_poll_cq(fv_cq *handle, int count, fv_wc *wc);
int fvi_soft_req_notify_cq(fv_cq *handle, int solicited_only);

/* cq_ex.c */

fv_cq_ex *fvi_soft_create_cq_ex(fv_context *context, fv_cq_init_attr_ex *attr);

/* receive.c */

/* Returns 0 or ENOMEM. */
int fvi_soft_init_receive_queue(soft_receive_queue *rq, const fv_pd *pd, uint32_t max_wr,
                                uint32_t max_sge);
int fvi_soft_post_recv(fv_qp *handle, fv_recv_wr *wr, fv_recv_wr **bad_wr);
int fvi_soft_post_srq_recv(fv_srq *srq, fv_recv_wr *wr, fv_recv_wr **bad_wr);

/* srq.c */

fv_srq *fvi_soft_create_srq(fv_pd *pd, fv_srq_init_attr *init);
fv_srq *fvi_soft_create_srq_ex(fv_context *context, fv_srq_init_attr_ex *init);
int fvi_soft_modify_srq(fv_srq *srq, fv_srq_attr *attr, int mask);
int fvi_soft_query_srq(fv_srq *handle, fv_srq_attr *attr);
int fvi_soft_destroy_srq(fv_srq *handle);

/* qp.c */

fv_qp *fvi_soft_create_qp(fv_pd *pd, fv_qp_init *init);
fv_qp *fvi_soft_create_qp_ex(fv_context *context, fv_qp_init *init);
int fvi_soft_query_qp(fv_qp *handle, fv_qp_attr *attr, int mask, fv_qp_init *init);
int fvi_soft_destroy_qp(fv_qp *handle);
int fvi_soft_attach_mcast(fv_qp *qp, const fv_gid *gid, uint16_t lid);
int fvi_soft_detach_mcast(fv_qp *qp, const fv_gid *gid, uint16_t lid);

/* modify.c */

int fvi_soft_modify_qp(fv_qp *handle, fv_qp_attr *attr, int mask);

/* send.c */

int fvi_soft_post_send(fv_qp *handle, fv_send_wr *wr, fv_send_wr **bad_wr);
int fvi_soft_bind_mw(fv_qp *qp, fv_mw *mw, fv_mw_bind *bind);

/* Posts all of an array or none of it. Takes the lock itself. */
int fvi_soft_post_batch(soft_qp *qp, const fv_send_wr *batch, uint32_t count);

/* The FV_QP_EX_WITH_ bits that a transport has. */
uint64_t fvi_soft_send_ops(uint32_t qp_type);

/* builder.c */

/* Gives the QP the wr_* operations. Returns 0 or ENOMEM. */
int fvi_soft_init_builder(soft_qp *qp);
void fvi_soft_free_builder(soft_builder *builder);
fv_qp_ex *fvi_soft_qp_to_qp_ex(fv_qp *qp);

#endif
