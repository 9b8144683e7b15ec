/* The objects of level 1, and their fields. Reading a field cannot fail, and lends what it gives.
 * The user_context of an object is the pointer that its creator passed as qp_context, cq_context
 * and so on. A handle is the kernel's number for the object, as the fv_import calls take it. */
#ifndef FLATVERBS_VERBS_HANDLES_H
#define FLATVERBS_VERBS_HANDLES_H

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

typedef struct fv_verbs_device fv_verbs_device; /* a device that can be opened: struct ibv_device */
typedef struct fv_context fv_context;           /* an open device */
typedef struct fv_pd fv_pd;                     /* a protection domain or parent domain */
typedef struct fv_td fv_td;                     /* a thread domain */
typedef struct fv_xrcd fv_xrcd;                 /* an XRC domain */
typedef struct fv_mr fv_mr;                     /* a memory region */
typedef struct fv_mw fv_mw;                     /* a memory window */
typedef struct fv_dm fv_dm;                     /* memory on the device */
typedef struct fv_comp_channel fv_comp_channel; /* a source of completion events */
typedef struct fv_cq fv_cq;                     /* a completion queue */
typedef struct fv_cq_ex fv_cq_ex;               /* one that is read field by field */
typedef struct fv_qp fv_qp;                     /* a queue pair */
typedef struct fv_qp_ex fv_qp_ex;               /* its view for the fv_wr calls */
typedef struct fv_srq fv_srq;                   /* a shared receive queue */
typedef struct fv_wq fv_wq;                     /* a work queue */
typedef struct fv_rwq_ind_table fv_rwq_ind_table; /* work queues to spread packets over */
typedef struct fv_ah fv_ah;                       /* an address handle */
typedef struct fv_flow fv_flow;                   /* a steering rule */
typedef struct fv_counters fv_counters;           /* counters of a flow's traffic */

int32_t fv_verbs_device_node_type(const fv_verbs_device *device);      /* FV_NODE_ */
int32_t fv_verbs_device_transport_type(const fv_verbs_device *device); /* FV_TRANSPORT_ */
const char *fv_verbs_device_dev_name(const fv_verbs_device *device);   /* such as "uverbs0" */
const char *fv_verbs_device_ibdev_path(const fv_verbs_device *device); /* its folder in sysfs */

/* 1 for soft0, which runs inside this library; 0 for a device of libibverbs. */
int fv_verbs_device_is_embedded(const fv_verbs_device *device);

fv_verbs_device *fv_context_device(const fv_context *context);
int fv_context_cmd_fd(const fv_context *context);
int fv_context_async_fd(const fv_context *context); /* readable when an event waits */
int fv_context_num_comp_vectors(const fv_context *context);

fv_context *fv_pd_context(const fv_pd *pd);
uint32_t fv_pd_handle(const fv_pd *pd);

fv_context *fv_mr_context(const fv_mr *mr);
fv_pd *fv_mr_pd(const fv_mr *mr);
void *fv_mr_addr(const fv_mr *mr);
size_t fv_mr_length(const fv_mr *mr);
uint32_t fv_mr_handle(const fv_mr *mr);
uint32_t fv_mr_lkey(const fv_mr *mr);
uint32_t fv_mr_rkey(const fv_mr *mr);

fv_pd *fv_mw_pd(const fv_mw *mw);
uint32_t fv_mw_rkey(const fv_mw *mw);
uint32_t fv_mw_type(const fv_mw *mw); /* FV_MW_TYPE_ */

/* Gives a type 2 window the key of a binding that was just posted. fv_bind_mw() does this itself
 * for a type 1. Providers read the key when they post the window's next binding. */
void fv_mw_set_rkey(fv_mw *mw, uint32_t rkey);

uint32_t fv_dm_handle(const fv_dm *dm);

fv_context *fv_comp_channel_context(const fv_comp_channel *channel);
int fv_comp_channel_fd(const fv_comp_channel *channel); /* readable when an event waits */

fv_context *fv_cq_context(const fv_cq *cq);
fv_comp_channel *fv_cq_channel(const fv_cq *cq);
void *fv_cq_user_context(const fv_cq *cq);
int fv_cq_cqe(const fv_cq *cq); /* the granted number of entries */

fv_context *fv_qp_context(const fv_qp *qp);
void *fv_qp_user_context(const fv_qp *qp);
fv_pd *fv_qp_pd(const fv_qp *qp);
fv_cq *fv_qp_send_cq(const fv_qp *qp);
fv_cq *fv_qp_recv_cq(const fv_qp *qp);
fv_srq *fv_qp_srq(const fv_qp *qp);
uint32_t fv_qp_num(const fv_qp *qp);
uint32_t fv_qp_state(const fv_qp *qp); /* FV_QPS_, as last set or queried */
uint32_t fv_qp_type(const fv_qp *qp);  /* FV_QPT_ */

fv_context *fv_srq_context(const fv_srq *srq);
void *fv_srq_user_context(const fv_srq *srq);
fv_pd *fv_srq_pd(const fv_srq *srq);

void *fv_wq_user_context(const fv_wq *wq);
uint32_t fv_wq_num(const fv_wq *wq);
uint32_t fv_wq_state(const fv_wq *wq); /* FV_WQS_ */

#ifdef __cplusplus
}
#endif

#endif
