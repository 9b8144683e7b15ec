/* Domains, regions, windows and device memory. */
#include "recording.h"

#undef ibv_reg_mr
#undef ibv_reg_mr_iova

typedef struct recorded_dm {
    struct ibv_dm dm;
    size_t length;
    uint8_t bytes[];
} recorded_dm;

/* An object that starts with its context. */
static void *make_in(struct ibv_context *context, int errnum, size_t size)
{
    struct ibv_context **object = make(errnum, size);

    if (object)
        *object = context;
    return object;
}

static struct ibv_pd *make_pd(struct ibv_context *context, int errnum)
{
    struct ibv_pd *pd = make_in(context, errnum, sizeof(*pd));

    if (pd)
        pd->handle = next_number();
    return pd;
}

struct ibv_pd *ibv_alloc_pd(struct ibv_context *context)
{
    return make_pd(context, RECORD("alloc_pd", P(context)));
}

struct ibv_pd *ibv_import_pd(struct ibv_context *context, uint32_t pd_handle)
{
    return make_pd(context, RECORD("import_pd", P(context), pd_handle));
}

static struct ibv_pd *alloc_parent_domain(struct ibv_context *context,
                                          struct ibv_parent_domain_init_attr *attr)
{
    return make_pd(context, RECORD("alloc_parent_domain", P(attr->pd), P(attr->td), attr->comp_mask,
                                   P(attr->alloc), P(attr->free), P(attr->pd_context)));
}

int ibv_dealloc_pd(struct ibv_pd *pd)
{
    return destroy(RECORD("dealloc_pd", P(pd)), pd);
}

void ibv_unimport_pd(struct ibv_pd *pd)
{
    destroy(RECORD("unimport_pd", P(pd)), pd);
}

static struct ibv_td *alloc_td(struct ibv_context *context, struct ibv_td_init_attr *attr)
{
    return make_in(context, RECORD("alloc_td", P(context), attr->comp_mask), sizeof(struct ibv_td));
}

static int dealloc_td(struct ibv_td *td)
{
    return destroy(RECORD("dealloc_td", P(td)), td);
}

static struct ibv_xrcd *open_xrcd(struct ibv_context *context, struct ibv_xrcd_init_attr *attr)
{
    return make_in(context, RECORD("open_xrcd", attr->comp_mask, attr->fd, attr->oflags),
                   sizeof(struct ibv_xrcd));
}

static int close_xrcd(struct ibv_xrcd *xrcd)
{
    return destroy(RECORD("close_xrcd", P(xrcd)), xrcd);
}

static struct ibv_mr *make_mr(int errnum, struct ibv_pd *pd, void *addr, size_t length,
                              unsigned access)
{
    if (!errnum && access & IBV_ACCESS_REMOTE_ATOMIC && !config_of(pd->context)->remote_atomics)
        errnum = EINVAL;
    struct ibv_mr *mr = make(errnum, sizeof(*mr));
    uint32_t number = next_number();

    if (mr)
        *mr = (struct ibv_mr){pd->context, pd, addr, length, number, number << 8, number << 8 | 1};
    return mr;
}

/* Kernels that predate the optional flags refuse them, and this call does not filter them. */
struct ibv_mr *ibv_reg_mr(struct ibv_pd *pd, void *addr, size_t length, int access)
{
    int errnum = RECORD("reg_mr", P(pd), P(addr), length, access);

    return make_mr(access & IBV_ACCESS_OPTIONAL_RANGE ? EINVAL : errnum, pd, addr, length,
                   (unsigned)access);
}

struct ibv_mr *ibv_reg_mr_iova2(struct ibv_pd *pd, void *addr, size_t length, uint64_t iova,
                                unsigned int access)
{
    int errnum = RECORD("reg_mr_iova2", P(pd), P(addr), length, iova, access);

    return make_mr(errnum, pd, addr, length, access);
}

struct ibv_mr *ibv_reg_dmabuf_mr(struct ibv_pd *pd, uint64_t offset, size_t length, uint64_t iova,
                                 int fd, int access)
{
    int errnum = RECORD("reg_dmabuf_mr", P(pd), offset, length, iova, fd, access);

    return make_mr(errnum, pd, (void *)(uintptr_t)offset, length, (unsigned)access);
}

struct ibv_mr *ibv_import_mr(struct ibv_pd *pd, uint32_t mr_handle)
{
    return make_mr(RECORD("import_mr", P(pd), mr_handle), pd, NULL, 0, 0);
}

static struct ibv_mr *alloc_null_mr(struct ibv_pd *pd)
{
    return make_mr(RECORD("alloc_null_mr", P(pd)), pd, NULL, SIZE_MAX, 0);
}

static struct ibv_mr *reg_dm_mr(struct ibv_pd *pd, struct ibv_dm *dm, uint64_t dm_offset,
                                size_t length, unsigned int access)
{
    return make_mr(RECORD("reg_dm_mr", P(pd), P(dm), dm_offset, length, access), pd, NULL, length,
                   access);
}

int ibv_rereg_mr(struct ibv_mr *mr, int flags, struct ibv_pd *pd, void *addr, size_t length,
                 int access)
{
    int errnum = RECORD("rereg_mr", P(mr), flags, P(pd), P(addr), length, access);

    if (errnum) {
        errno = errnum;
        return IBV_REREG_MR_ERR_CMD;
    }
    if (flags & IBV_REREG_MR_CHANGE_PD)
        mr->pd = pd;
    if (flags & IBV_REREG_MR_CHANGE_TRANSLATION) {
        mr->addr = addr;
        mr->length = length;
    }
    return 0;
}

int ibv_dereg_mr(struct ibv_mr *mr)
{
    return destroy(RECORD("dereg_mr", P(mr)), mr);
}

void ibv_unimport_mr(struct ibv_mr *mr)
{
    destroy(RECORD("unimport_mr", P(mr)), mr);
}

static int advise_mr(struct ibv_pd *pd, enum ibv_advise_mr_advice advice, uint32_t flags,
                     struct ibv_sge *sg_list, uint32_t num_sge)
{
    return RECORD("advise_mr", P(pd), advice, flags, P(sg_list), num_sge);
}

static struct ibv_mw *alloc_mw(struct ibv_pd *pd, enum ibv_mw_type type)
{
    struct ibv_mw *mw = make(RECORD("alloc_mw", P(pd), type), sizeof(*mw));
    uint32_t number = next_number();

    if (mw)
        *mw = (struct ibv_mw){pd->context, pd, number << 8, number, type};
    return mw;
}

static int dealloc_mw(struct ibv_mw *mw)
{
    return destroy(RECORD("dealloc_mw", P(mw)), mw);
}

static bool holds(const recorded_dm *dm, uint64_t offset, size_t length)
{
    return offset <= dm->length && length <= dm->length - offset;
}

static int memcpy_to_dm(struct ibv_dm *dm, uint64_t dm_offset, const void *host_addr, size_t length)
{
    if (!holds((recorded_dm *)dm, dm_offset, length))
        return EFAULT;
    memcpy(((recorded_dm *)dm)->bytes + dm_offset, host_addr, length);
    return RECORD("memcpy_to_dm", P(dm), dm_offset, P(host_addr), length);
}

static int memcpy_from_dm(void *host_addr, struct ibv_dm *dm, uint64_t dm_offset, size_t length)
{
    if (!holds((recorded_dm *)dm, dm_offset, length))
        return EFAULT;
    memcpy(host_addr, ((recorded_dm *)dm)->bytes + dm_offset, length);
    return RECORD("memcpy_from_dm", P(host_addr), P(dm), dm_offset, length);
}

static struct ibv_dm *make_dm(struct ibv_context *context, int errnum, size_t length)
{
    recorded_dm *made = make(errnum, sizeof(*made) + length);

    if (!made)
        return NULL;
    made->dm =
        (struct ibv_dm){context, memcpy_to_dm, memcpy_from_dm, IBV_DM_MASK_HANDLE, next_number()};
    made->length = length;
    return &made->dm;
}

static struct ibv_dm *alloc_dm(struct ibv_context *context, struct ibv_alloc_dm_attr *attr)
{
    return make_dm(context, RECORD("alloc_dm", attr->length, attr->log_align_req, attr->comp_mask),
                   attr->length);
}

struct ibv_dm *ibv_import_dm(struct ibv_context *context, uint32_t dm_handle)
{
    return make_dm(context, RECORD("import_dm", P(context), dm_handle), 0);
}

static int free_dm(struct ibv_dm *dm)
{
    return destroy(RECORD("free_dm", P(dm)), dm);
}

void ibv_unimport_dm(struct ibv_dm *dm)
{
    destroy(RECORD("unimport_dm", P(dm)), dm);
}

void add_memory_ops(struct verbs_context *ops)
{
    ops->alloc_parent_domain = alloc_parent_domain;
    ops->alloc_td = alloc_td;
    ops->dealloc_td = dealloc_td;
    ops->open_xrcd = open_xrcd;
    ops->close_xrcd = close_xrcd;
    ops->alloc_null_mr = alloc_null_mr;
    ops->advise_mr = advise_mr;
    ops->alloc_dm = alloc_dm;
    ops->free_dm = free_dm;
    ops->reg_dm_mr = reg_dm_mr;
    ops->context.ops.alloc_mw = config_of(&ops->context)->windows ? alloc_mw : NULL;
    ops->context.ops.dealloc_mw = dealloc_mw;
}
