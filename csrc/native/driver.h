/* A driver: the functions that libibverbs exports, with their native signatures and ways of
 * failing. What <infiniband/verbs.h> does inline goes through the context's operations instead.
 *
 * Unless a line says otherwise, an entry returns an object or NULL with errno set, else 0 or a
 * positive errno. An entry after `optional` may be NULL, which means unsupported. Like libibverbs,
 * a driver fills in every field of the native objects that it makes. */
#ifndef FVI_NATIVE_DRIVER_H
#define FVI_NATIVE_DRIVER_H

#include <sys/types.h>

#include "native/layout.h"

/* What ibv_query_port() may write: the struct as it was before port_cap_flags2. */
#define FVI_COMPAT_PORT_ATTR_SIZE offsetof(fv_port_attr, port_cap_flags2)

/* What ibv_create_qp() and ibv_query_qp() may touch of an fv_qp_init: struct ibv_qp_init_attr. */
#define FVI_QP_INIT_BASE_SIZE offsetof(fv_qp_init, comp_mask)

typedef struct fvi_driver {
    fv_verbs_device **(*get_device_list)(int *count);
    void (*free_device_list)(fv_verbs_device **list);
    uint64_t (*get_device_guid)(fv_verbs_device *device);
    fv_context *(*open_device)(fv_verbs_device *device);
    int (*close_device)(fv_context *context);                           /* -1 and errno */
    int (*get_async_event)(fv_context *context, fv_async_event *event); /* -1 and errno */
    void (*ack_async_event)(fv_async_event *event);
    int (*query_device)(fv_context *context, fv_device_attr *attr);
    int (*query_port)(fv_context *context, uint8_t port_num, fv_port_attr *attr);
    int (*query_gid)(fv_context *context, uint8_t port_num, int index, fv_gid *gid); /* -1 */
    fv_pd *(*alloc_pd)(fv_context *context);
    int (*dealloc_pd)(fv_pd *pd);
    fv_mr *(*reg_mr)(fv_pd *pd, void *addr, size_t length, int access);
    int (*dereg_mr)(fv_mr *mr);
    fv_comp_channel *(*create_comp_channel)(fv_context *context);
    int (*destroy_comp_channel)(fv_comp_channel *channel);
    fv_cq *(*create_cq)(fv_context *context, int cqe, void *cq_context, fv_comp_channel *channel,
                        int comp_vector);
    int (*destroy_cq)(fv_cq *cq);
    int (*get_cq_event)(fv_comp_channel *channel, fv_cq **cq, void **cq_context); /* -1 and errno */
    void (*ack_cq_events)(fv_cq *cq, unsigned int nevents);
    fv_qp *(*create_qp)(fv_pd *pd, fv_qp_init *init);
    int (*modify_qp)(fv_qp *qp, fv_qp_attr *attr, int attr_mask);
    int (*query_qp)(fv_qp *qp, fv_qp_attr *attr, int attr_mask, fv_qp_init *init);
    int (*destroy_qp)(fv_qp *qp);

    /* optional */
    int (*get_device_index)(fv_verbs_device *device); /* the index, or -1 */
    int (*fork_init)(void);
    int (*is_fork_initialized)(void); /* an FV_FORK_ */
    int (*query_gid_ex)(fv_context *context, uint32_t port_num, uint32_t gid_index,
                        fv_gid_entry *entry, uint32_t flags, size_t size);
    /* A count, or a negative errno. */
    ssize_t (*query_gid_table)(fv_context *context, fv_gid_entry *entries, size_t max_entries,
                               uint32_t flags, size_t size);
    int (*query_pkey)(fv_context *context, uint8_t port_num, int index, uint16_t *pkey); /* -1 */
    int (*get_pkey_index)(fv_context *context, uint8_t port_num, uint16_t pkey); /* it, or -1 */
    fv_mr *(*reg_mr_iova)(fv_pd *pd, void *addr, size_t length, uint64_t iova, int access);
    fv_mr *(*reg_mr_iova2)(fv_pd *pd, void *addr, size_t length, uint64_t iova,
                           unsigned int access);
    fv_mr *(*reg_dmabuf_mr)(fv_pd *pd, uint64_t offset, size_t length, uint64_t iova, int fd,
                            int access);
    /* An FVI_REREG_MR_ERR_ and errno. */
    int (*rereg_mr)(fv_mr *mr, int flags, fv_pd *pd, void *addr, size_t length, int access);
    int (*resize_cq)(fv_cq *cq, int cqe);
    fv_srq *(*create_srq)(fv_pd *pd, fv_srq_init_attr *attr);
    int (*modify_srq)(fv_srq *srq, fv_srq_attr *attr, int attr_mask);
    int (*query_srq)(fv_srq *srq, fv_srq_attr *attr);
    int (*destroy_srq)(fv_srq *srq);
    fv_qp_ex *(*qp_to_qp_ex)(fv_qp *qp); /* NULL and no errno */
    int (*query_qp_data_in_order)(fv_qp *qp, uint32_t opcode, uint32_t flags); /* the answer */
    int (*set_ece)(fv_qp *qp, fv_ece *ece);
    int (*query_ece)(fv_qp *qp, fv_ece *ece);
    int (*attach_mcast)(fv_qp *qp, const fv_gid *gid, uint16_t lid);
    int (*detach_mcast)(fv_qp *qp, const fv_gid *gid, uint16_t lid);
    fv_ah *(*create_ah)(fv_pd *pd, fv_ah_attr *attr);
    /* -1 and errno. */
    int (*init_ah_from_wc)(fv_context *context, uint8_t port_num, fv_wc *wc, fv_grh *grh,
                           fv_ah_attr *attr);
    fv_ah *(*create_ah_from_wc)(fv_pd *pd, fv_wc *wc, fv_grh *grh, uint8_t port_num);
    int (*destroy_ah)(fv_ah *ah);
    fv_context *(*import_device)(int cmd_fd);
    fv_pd *(*import_pd)(fv_context *context, uint32_t pd_handle);
    fv_mr *(*import_mr)(fv_pd *pd, uint32_t mr_handle);
    fv_dm *(*import_dm)(fv_context *context, uint32_t dm_handle);
    void (*unimport_pd)(fv_pd *pd);
    void (*unimport_mr)(fv_mr *mr);
    void (*unimport_dm)(fv_dm *dm);
} fvi_driver;

#define FVI_REREG_MR_ERR_INPUT       (-1) /* the region is as it was */
#define FVI_REREG_MR_ERR_DO_FORK_OLD (-3) /* it changed, but its old pages stay out of children */

#endif
