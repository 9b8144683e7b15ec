/* Memory regions, memory windows, and memory on the device. */
#include <inttypes.h>

#include "verbs/call.h"
#include "verbs/explain.h"
#include "verbs/fork.h"
#include "verbs/shortage.h"

/* Only ibv_reg_mr_iova2() takes the optional flags. Being hints, they are dropped without it. */
static fv_mr *register_at(fv_pd *pd, void *addr, size_t length, uint64_t iova, uint32_t access)
{
    int plain_access = (int)(access & ~(uint32_t)FV_ACCESS_OPTIONAL_RANGE);
    bool is_moved = iova != (uintptr_t)addr;

    if ((is_moved || access & FV_ACCESS_OPTIONAL_RANGE) && fvi_driver_of(pd->context)->reg_mr_iova2)
        return FVI_MAKE(pd->context, reg_mr_iova2, pd, addr, length, iova, access);
    if (is_moved)
        return FVI_MAKE(pd->context, reg_mr_iova, pd, addr, length, iova, plain_access);
    return FVI_MAKE(pd->context, reg_mr, pd, addr, length, plain_access);
}

/* A card may refuse a kind of access that its attributes claim, and its errno does not say which.
 * Returns EOPNOTSUPP, with a refusal, if the memory registers without one. Else returns `result`.
 */
FVI_COLD static int blame_access(fv_pd *pd, void *addr, size_t length, uint64_t iova,
                                 uint32_t access, int result)
{
    static const struct {
        uint32_t flag;
        const char *use;
    } kinds[] = {{FV_ACCESS_REMOTE_ATOMIC, "remote atomics"},
                 {FV_ACCESS_MW_BIND, "grants (memory windows)"}};
    int errnum = result ? fvi_errnum(result) : EINVAL;

    if (fvi_has_refusal() || (errnum != EINVAL && errnum != EOPNOTSUPP) ||
        (access & FV_ACCESS_REMOTE_ATOMIC && !(access & FV_ACCESS_LOCAL_WRITE)))
        return result;
    for (size_t i = 0; i < FVI_COUNT(kinds); i++) {
        if (!(access & kinds[i].flag))
            continue;
        access &= ~kinds[i].flag;
        fv_mr *mr = register_at(pd, addr, length, iova, access);

        if (mr) {
            (void)fv_dereg_mr(mr);
            return fvi_refuse(EOPNOTSUPP,
                              "unsupported: the device takes this memory, but not for %s",
                              kinds[i].use);
        }
    }
    return result;
}

int fv_reg_mr(fv_pd *pd, void *addr, size_t length, uint32_t access, fv_mr **mr)
{
    return fv_reg_mr_iova(pd, addr, length, (uintptr_t)addr, access, mr);
}

int fv_reg_mr_iova(fv_pd *pd, void *addr, size_t length, uint64_t iova, uint32_t access, fv_mr **mr)
{
    *mr = register_at(pd, addr, length, iova, access);
    if (*mr) {
        fvi_fork_keep_pages(pd->context, addr, length);
        return 0;
    }
    int errnum = blame_access(pd, addr, length, iova, access, errno);

    errnum = fvi_explain_registration(pd->context, errnum, addr, length, access);
    if (errnum == EFAULT)
        return fvi_failed(pd->context, errnum, "register %s at %p", fvi_size_text(length).text,
                          addr);
    return fvi_failed(pd->context, errnum, "register %s", fvi_size_text(length).text);
}

int fv_reg_dmabuf_mr(fv_pd *pd, uint64_t offset, size_t length, uint64_t iova, int fd,
                     uint32_t access, fv_mr **mr)
{
    *mr = FVI_MAKE(pd->context, reg_dmabuf_mr, pd, offset, length, iova, fd, (int)access);
    if (*mr)
        return 0;
    int errnum = fvi_explain_creation(errno, 0);

    return fvi_failed(pd->context, errnum, "register %s of the dma-buf with descriptor %d",
                      fvi_size_text(length).text, fd);
}

int fv_alloc_null_mr(fv_pd *pd, fv_mr **mr)
{
    *mr = FVI_MAKE_EX(pd->context, alloc_null_mr, pd);
    return fvi_made(pd->context, *mr, "allocate a null region");
}

int fv_rereg_mr(fv_mr *mr, uint32_t flags, fv_pd *pd, void *addr, size_t length, uint32_t access)
{
    bool moves = flags & FV_REREG_MR_CHANGE_TRANSLATION;
    int result = FVI_CALL(mr->context, rereg_mr, mr, (int)flags, pd, addr, length, (int)access);

    if (!result || result == FVI_REREG_MR_ERR_DO_FORK_OLD) {
        if (moves)
            fvi_fork_keep_pages(mr->context, addr, length);
        return 0;
    }
    /* Here EBUSY means that windows are bound to it. */
    int errnum = errno == EBUSY
                     ? EBUSY
                     : fvi_explain_registration(mr->context, errno, moves ? addr : mr->addr,
                                                moves ? length : mr->length,
                                                flags & FV_REREG_MR_CHANGE_ACCESS ? access : 0);

    return fvi_failed(mr->context, errnum, "re-register the region at %p", mr->addr);
}

int fv_dereg_mr(fv_mr *mr)
{
    fv_context *context = mr->context;

    return fvi_done(context, FVI_CALL(context, dereg_mr, mr), "deregister a region");
}

int fv_import_mr(fv_pd *pd, uint32_t mr_handle, fv_mr **mr)
{
    *mr = FVI_MAKE(pd->context, import_mr, pd, mr_handle);
    return *mr ? 0 : fvi_failed(pd->context, errno, "import region %u", mr_handle);
}

int fv_unimport_mr(fv_mr *mr)
{
    fv_context *context = mr->context;

    return fvi_done(context, FVI_TELL(context, unimport_mr, mr), "unimport a region");
}

int fv_advise_mr(fv_pd *pd, uint32_t advice, uint32_t flags, fv_sge *sg_list, uint32_t num_sge)
{
    return fvi_done(pd->context,
                    FVI_CALL_EX(pd->context, advise_mr, pd, advice, flags, sg_list, num_sge),
                    "prefetch on-demand pages");
}

int fv_alloc_mw(fv_pd *pd, uint32_t type, fv_mw **mw)
{
    const fvi_context_ops *ops = &pd->context->ops;

    errno = ops->alloc_mw ? 0 : EOPNOTSUPP;
    *mw = ops->alloc_mw ? ops->alloc_mw(pd, type) : NULL;
    return *mw ? 0
               : fvi_failed(pd->context, fvi_explain_creation(errno, 0),
                            "allocate a type %u memory window", type);
}

int fv_dealloc_mw(fv_mw *mw)
{
    fv_context *context = mw->context;

    return fvi_done(context, context->ops.dealloc_mw(mw), "free a memory window");
}

/* Providers count on these checks, which <infiniband/verbs.h> makes inline. */
static int bind_window(fv_qp *qp, fv_mw *mw, fv_mw_bind *bind)
{
    const fv_mw_bind_info *info = &bind->bind_info;

    if (mw->type != FV_MW_TYPE_1)
        return fvi_refuse(EINVAL, "it is of type 2, which is bound by posting FV_WR_BIND_MW");
    if (!info->mr && (info->addr || info->length))
        return fvi_refuse(EINVAL, "bind_info has a range but no region");
    if (info->mr && info->mr->pd != mw->pd)
        return fvi_refuse(EPERM, "the region is in another protection domain");
    return mw->context->ops.bind_mw ? mw->context->ops.bind_mw(qp, mw, bind) : EOPNOTSUPP;
}

int fv_bind_mw(fv_qp *qp, fv_mw *mw, fv_mw_bind *bind)
{
    return fvi_done(mw->context, bind_window(qp, mw, bind), "bind a memory window");
}

/* The low byte is the caller's to choose, and the rest names the window. */
uint32_t fv_inc_rkey(uint32_t rkey)
{
    return (rkey & 0xffffff00) | ((rkey + 1) & 0xff);
}

int fv_alloc_dm(fv_context *context, fv_alloc_dm_attr *attr, fv_dm **dm)
{
    *dm = fvi_mask_is_known(attr->comp_mask, 0) ? FVI_MAKE_EX(context, alloc_dm, context, attr)
                                                : NULL;
    return *dm ? 0
               : fvi_failed(context, fvi_explain_creation(errno, 0),
                            "allocate %zu bytes of device memory", attr->length);
}

int fv_free_dm(fv_dm *dm)
{
    fv_context *context = dm->context;

    return fvi_done(context, FVI_CALL_EX(context, free_dm, dm), "free device memory");
}

static int copied(const fv_dm *dm, int result, uint64_t dm_offset, size_t length)
{
    if (!result)
        return 0;
    if (fvi_errnum(result) == EINVAL && (dm_offset | length) % 4)
        result = fvi_refuse(EINVAL, "the offset and the length must be multiples of 4");
    return fvi_failed(dm->context, result, "copy %zu bytes at offset %" PRIu64 " of device memory",
                      length, dm_offset);
}

int fv_memcpy_to_dm(fv_dm *dm, uint64_t dm_offset, const void *host_addr, size_t length)
{
    return copied(dm, dm->memcpy_to_dm(dm, dm_offset, host_addr, length), dm_offset, length);
}

int fv_memcpy_from_dm(void *host_addr, fv_dm *dm, uint64_t dm_offset, size_t length)
{
    return copied(dm, dm->memcpy_from_dm(host_addr, dm, dm_offset, length), dm_offset, length);
}

int fv_reg_dm_mr(fv_pd *pd, fv_dm *dm, uint64_t dm_offset, size_t length, uint32_t access,
                 fv_mr **mr)
{
    *mr = FVI_MAKE_EX(pd->context, reg_dm_mr, pd, dm, dm_offset, length, access);
    return fvi_made(pd->context, *mr, "register device memory");
}

int fv_import_dm(fv_context *context, uint32_t dm_handle, fv_dm **dm)
{
    *dm = FVI_MAKE(context, import_dm, context, dm_handle);
    return *dm ? 0 : fvi_failed(context, errno, "import device memory %u", dm_handle);
}

int fv_unimport_dm(fv_dm *dm)
{
    fv_context *context = dm->context;

    return fvi_done(context, FVI_TELL(context, unimport_dm, dm), "unimport device memory");
}
