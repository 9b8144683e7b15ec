/* libibverbs' exported verbs, served by soft0. The inline ones reach it through the context.
 *
 * soft0 is the only device that a program sees, so every handle here is one of its own. */
#include <errno.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "native/refusal.h"
#include "soft/soft.h"

#define FORWARD_AS(name, type, verb, parameters, ...)                                              \
    type name parameters                                                                           \
    {                                                                                              \
        return fvi_soft_driver.verb(__VA_ARGS__);                                                  \
    }
#define FORWARD(type, verb, ...) FORWARD_AS(ibv_##verb, type, verb, __VA_ARGS__)

// clang-format off
FORWARD(fv_verbs_device **, get_device_list, (int *count), count)
FORWARD(uint64_t, get_device_guid, (fv_verbs_device *device), device)
FORWARD(int, close_device, (fv_context *context), context)
FORWARD(int, get_async_event, (fv_context *context, fv_async_event *event), context, event)
FORWARD(int, query_device, (fv_context *context, fv_device_attr *attr), context, attr)
FORWARD(int, query_port,
        (fv_context *context, uint8_t port_num, fv_port_attr *attr), context, port_num, attr)
FORWARD(int, query_gid,
        (fv_context *context, uint8_t port_num, int index, fv_gid *gid),
        context, port_num, index, gid)
FORWARD(fv_pd *, alloc_pd, (fv_context *context), context)
FORWARD(int, dealloc_pd, (fv_pd *pd), pd)
FORWARD(fv_mr *, reg_mr,
        (fv_pd *pd, void *addr, size_t length, int access), pd, addr, length, access)
FORWARD(int, dereg_mr, (fv_mr *mr), mr)
FORWARD(fv_comp_channel *, create_comp_channel, (fv_context *context), context)
FORWARD(int, destroy_comp_channel, (fv_comp_channel *channel), channel)
FORWARD(fv_cq *, create_cq,
        (fv_context *context, int cqe, void *cq_context, fv_comp_channel *channel, int comp_vector),
        context, cqe, cq_context, channel, comp_vector)
FORWARD(int, destroy_cq, (fv_cq *cq), cq)
FORWARD(int, get_cq_event,
        (fv_comp_channel *channel, fv_cq **cq, void **cq_context), channel, cq, cq_context)
FORWARD(fv_qp *, create_qp, (fv_pd *pd, fv_qp_init *init), pd, init)
FORWARD(int, modify_qp, (fv_qp *qp, fv_qp_attr *attr, int attr_mask), qp, attr, attr_mask)
FORWARD(int, query_qp,
        (fv_qp *qp, fv_qp_attr *attr, int attr_mask, fv_qp_init *init), qp, attr, attr_mask, init)
FORWARD(int, destroy_qp, (fv_qp *qp), qp)
FORWARD(int, fork_init, (void), )
FORWARD(int, is_fork_initialized, (void), )
FORWARD_AS(_ibv_query_gid_ex, int, query_gid_ex,
        (fv_context *context, uint32_t port_num, uint32_t gid_index, fv_gid_entry *entry, uint32_t
         flags, size_t size),
        context, port_num, gid_index, entry, flags, size)
FORWARD_AS(_ibv_query_gid_table, ssize_t, query_gid_table,
        (fv_context *context, fv_gid_entry *entries, size_t max_entries, uint32_t flags, size_t
         size),
        context, entries, max_entries, flags, size)
FORWARD(int, query_pkey,
        (fv_context *context, uint8_t port_num, int index, uint16_t *pkey),
        context, port_num, index, pkey)
FORWARD(int, get_pkey_index,
        (fv_context *context, uint8_t port_num, uint16_t pkey), context, port_num, pkey)
FORWARD(fv_mr *, reg_mr_iova,
        (fv_pd *pd, void *addr, size_t length, uint64_t iova, int access),
        pd, addr, length, iova, access)
FORWARD(fv_mr *, reg_mr_iova2,
        (fv_pd *pd, void *addr, size_t length, uint64_t iova, unsigned int access),
        pd, addr, length, iova, access)
FORWARD(int, rereg_mr,
        (fv_mr *mr, int flags, fv_pd *pd, void *addr, size_t length, int access),
        mr, flags, pd, addr, length, access)
FORWARD(int, resize_cq, (fv_cq *cq, int cqe), cq, cqe)
FORWARD(fv_srq *, create_srq, (fv_pd *pd, fv_srq_init_attr *attr), pd, attr)
FORWARD(int, modify_srq, (fv_srq *srq, fv_srq_attr *attr, int attr_mask), srq, attr, attr_mask)
FORWARD(int, query_srq, (fv_srq *srq, fv_srq_attr *attr), srq, attr)
FORWARD(int, destroy_srq, (fv_srq *srq), srq)
FORWARD(fv_qp_ex *, qp_to_qp_ex, (fv_qp *qp), qp)
FORWARD(int, query_qp_data_in_order,
        (fv_qp *qp, uint32_t opcode, uint32_t flags), qp, opcode, flags)
FORWARD(int, attach_mcast, (fv_qp *qp, const fv_gid *gid, uint16_t lid), qp, gid, lid)
FORWARD(int, detach_mcast, (fv_qp *qp, const fv_gid *gid, uint16_t lid), qp, gid, lid)
FORWARD(fv_ah *, create_ah, (fv_pd *pd, fv_ah_attr *attr), pd, attr)
FORWARD(int, init_ah_from_wc,
        (fv_context *context, uint8_t port_num, fv_wc *wc, fv_grh *grh, fv_ah_attr *attr),
        context, port_num, wc, grh, attr)
FORWARD(fv_ah *, create_ah_from_wc,
        (fv_pd *pd, fv_wc *wc, fv_grh *grh, uint8_t port_num), pd, wc, grh, port_num)
FORWARD(int, destroy_ah, (fv_ah *ah), ah)
// clang-format on

void ibv_free_device_list(fv_verbs_device **list)
{
    fvi_soft_driver.free_device_list(list);
}

void ibv_ack_async_event(fv_async_event *event)
{
    fvi_soft_driver.ack_async_event(event);
}

void ibv_ack_cq_events(fv_cq *cq, unsigned int nevents)
{
    fvi_soft_driver.ack_cq_events(cq, nevents);
}

const char *ibv_get_device_name(fv_verbs_device *device)
{
    return device->name;
}

/* It has no index in the kernel. */
int ibv_get_device_index(fv_verbs_device *device)
{
    (void)device;
    return -1;
}

/* Private to rdma-core, whose tools and pyverbs call it. It numbers the types as sysfs does. */
int ibv_query_gid_type(fv_context *context, uint8_t port_num, unsigned int index, int *type)
{
    enum { SYSFS_ROCE_V2 = 1 };
    fv_gid gid;

    if (fvi_soft_driver.query_gid(context, port_num, (int)index, &gid))
        return -1;
    *type = SYSFS_ROCE_V2;
    return 0;
}

/* A program that knows only libibverbs cannot ask why, and would report a bare errno. Variables
 * are set on purpose, so a mistake in one is worth a line even while the trace is off. */
fv_context *ibv_open_device(fv_verbs_device *device)
{
    fv_context *context = fvi_soft_driver.open_device(device);
    int error = errno;
    const char *why = context ? NULL : fvi_take_refusal();

    if (why && strstr(why, "FLATVERBS_"))
        dprintf(STDERR_FILENO, "cannot open soft0: %s\n", why);
    errno = error;
    return context;
}
