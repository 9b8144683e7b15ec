/* Protection domains and memory regions. Registering pins nothing. */
#include <inttypes.h>
#include <stdlib.h>
#include <unistd.h>

#include "native/driver.h"
#include "soft/verbs/maps.h"
#include "soft/verbs/verbs.h"

#define KNOWN_ACCESS                                                                               \
    (FV_ACCESS_LOCAL_WRITE | SOFT_ACCESS_REMOTE | FV_ACCESS_MW_BIND | FV_ACCESS_ZERO_BASED |       \
     FV_ACCESS_HUGETLB | FV_ACCESS_OPTIONAL_RANGE)
#define UNSUPPORTED_ACCESS                                                                         \
    (FV_ACCESS_ON_DEMAND | FV_ACCESS_FLUSH_GLOBAL | FV_ACCESS_FLUSH_PERSISTENT)

fv_pd *fvi_soft_alloc_pd(fv_context *context)
{
    soft_pd *pd = fvi_soft_begin_object(context, sizeof *pd, "a protection domain");

    if (!pd)
        return NULL;
    pd->native = (fv_pd){context, soft_enrol(context, SOFT_PD, &pd->member, pd)};
    soft_leave(soft_nic_of(context));
    return &pd->native;
}

int fvi_soft_dealloc_pd(fv_pd *handle)
{
    soft_pd *pd = (soft_pd *)handle;
    int error = fvi_soft_end_object(handle->context, &pd->member, &pd->users, "protection domain");

    if (error)
        return error;
    soft_leave(soft_nic_of(handle->context));
    free(pd);
    return 0;
}

static int check_access(uint32_t access)
{
    if (access & UNSUPPORTED_ACCESS)
        return soft_fail(EOPNOTSUPP, "on-demand paging and flushing are unsupported");
    if (access & ~KNOWN_ACCESS)
        return soft_fail(EINVAL, "the access flags %#x are unknown", access & ~KNOWN_ACCESS);
    if (access & (FV_ACCESS_REMOTE_WRITE | FV_ACCESS_REMOTE_ATOMIC) &&
        !(access & FV_ACCESS_LOCAL_WRITE))
        return soft_fail(EINVAL, "REMOTE_WRITE and REMOTE_ATOMIC need LOCAL_WRITE too");
    return 0;
}

/* Describes the region in `key`, all but its number. Returns 0 or an errno. */
static int describe(soft_key *key, const fv_pd *pd, void *addr, size_t length, uint64_t iova,
                    uint32_t access)
{
    uintptr_t start = (uintptr_t)addr;
    /* As in the kernel, since a window could be given the right to write later. */
    bool writes = access & (FV_ACCESS_LOCAL_WRITE | FV_ACCESS_MW_BIND);
    int error = check_access(access);

    if (error)
        return error;
    if (access & FV_ACCESS_ZERO_BASED)
        iova = 0;
    else if ((iova ^ start) % (uint64_t)sysconf(_SC_PAGESIZE))
        return soft_fail(EINVAL,
                         "the iova %#" PRIx64 " and the address %p must lie alike in their pages",
                         iova, addr);
    if (!length || length > UINTPTR_MAX - start || length - 1 > UINT64_MAX - iova)
        return soft_fail(EINVAL, "%zu bytes at %p are empty, or wrap around", length, addr);
    error = fvi_soft_check_pages(start, start + length, writes);
    if (error == EFAULT)
        return soft_fail(EFAULT, "%zu bytes at %p are not all mapped for %s", length, addr,
                         writes ? "writing" : "reading");
    if (error)
        return soft_fail(error,
                         "%zu bytes at %p map a file that is too short, or whose file system is "
                         "full; enlarge that (Docker's /dev/shm: --shm-size)",
                         length, addr);
    *key = (soft_key){.access = access | SOFT_ACCESS_LOCAL,
                      .pd = pd,
                      .start = iova,
                      .length = length,
                      .memory = addr};
    return 0;
}

/* As the kernel counts: whole pages, and again for each region that has them. */
static uint64_t pinned_by(const soft_key *key)
{
    uint64_t page = (uint64_t)sysconf(_SC_PAGESIZE);

    return ((uintptr_t)key->memory % page + key->length + page - 1) / page * page;
}

/* Returns 0, or ENOMEM if `wanted` more bytes would pass the injected limit. */
static int check_memlock(const soft_nic *nic, uint64_t pinned, uint64_t wanted)
{
    uint64_t limit = nic->faults.wanted.memlock;

    if (!limit || pinned + wanted <= limit)
        return 0;
    return soft_fail(ENOMEM,
                     "the locked-memory limit is %s, with %s pinned already, because a fault was "
                     "injected; on a card, raise it with `ulimit -l` (Docker: --ulimit memlock=-1)",
                     fvi_size_text(limit).text, fvi_size_text(pinned).text);
}

fv_mr *fvi_soft_reg_mr_iova2(fv_pd *pd, void *addr, size_t length, uint64_t iova, unsigned access)
{
    soft_nic *nic = soft_nic_of(pd->context);
    soft_key key;
    soft_mr *mr;

    if (describe(&key, pd, addr, length, iova, access) ||
        !(mr = fvi_soft_begin_object(pd->context, sizeof *mr, "a region")))
        return NULL;
    mr->key = key;
    if (check_memlock(nic, nic->pinned, pinned_by(&key)) || fvi_soft_add_key(nic, &mr->key)) {
        free(mr);
        mr = NULL;
    } else {
        mr->native = (fv_mr){.context = pd->context,
                             .pd = pd,
                             .addr = addr,
                             .length = length,
                             .handle = soft_enrol(pd->context, SOFT_MR, &mr->member, mr),
                             .lkey = mr->key.number,
                             .rkey = mr->key.number};
        soft_hold_pd(pd);
        nic->pinned += pinned_by(&key);
    }
    soft_leave(nic);
    return (fv_mr *)mr;
}

fv_mr *fvi_soft_reg_mr_iova(fv_pd *pd, void *addr, size_t length, uint64_t iova, int access)
{
    return fvi_soft_reg_mr_iova2(pd, addr, length, iova, (unsigned)access);
}

fv_mr *fvi_soft_reg_mr(fv_pd *pd, void *addr, size_t length, int access)
{
    return fvi_soft_reg_mr_iova(pd, addr, length, (uintptr_t)addr, access);
}

static int check_no_windows(const soft_mr *mr)
{
    if (mr->windows)
        return soft_fail(EINVAL, "%u windows are still bound to the region", mr->windows);
    return 0;
}

static int change(soft_mr *mr, int flags, fv_pd *pd, void *addr, size_t length, uint32_t access)
{
    soft_nic *nic = soft_nic_of(mr->native.context);
    uint64_t iova = (uintptr_t)addr, others = nic->pinned - pinned_by(&mr->key);
    soft_key key;
    int error;

    if (!(flags & FV_REREG_MR_CHANGE_PD))
        pd = mr->native.pd;
    if (!(flags & FV_REREG_MR_CHANGE_ACCESS))
        access = mr->key.access & ~SOFT_ACCESS_LOCAL;
    if (!(flags & FV_REREG_MR_CHANGE_TRANSLATION)) {
        addr = mr->native.addr;
        length = mr->native.length;
        iova = mr->key.access & FV_ACCESS_ZERO_BASED ? (uintptr_t)addr : mr->key.start;
    }
    if (!pd || pd->context != mr->native.context)
        return soft_fail(EINVAL, "a region needs a protection domain of its context");
    if ((error = check_no_windows(mr)) || (error = fvi_soft_check_alive(mr->native.context)) ||
        (error = describe(&key, pd, addr, length, iova, access)) ||
        (flags & FV_REREG_MR_CHANGE_TRANSLATION &&
         (error = check_memlock(nic, others, pinned_by(&key)))))
        return error;
    nic->pinned = others + pinned_by(&key);
    key.number = mr->key.number;
    key.next = mr->key.next;
    mr->key = key;
    soft_release_pd(mr->native.pd);
    soft_hold_pd(pd);
    mr->native.pd = pd;
    mr->native.addr = addr;
    mr->native.length = length;
    return 0;
}

int fvi_soft_rereg_mr(fv_mr *mr, int flags, fv_pd *pd, void *addr, size_t length, int access)
{
    int known = FV_REREG_MR_CHANGE_TRANSLATION | FV_REREG_MR_CHANGE_PD | FV_REREG_MR_CHANGE_ACCESS;
    soft_nic *nic = soft_nic_of(mr->context);
    int error;

    if (!flags || flags & ~known) {
        fvi_soft_complain(EINVAL, "the flags %#x name no change, or an unknown one",
                          (unsigned)flags);
        return FVI_REREG_MR_ERR_INPUT;
    }
    if (!soft_enter(nic))
        return FVI_REREG_MR_ERR_INPUT;
    error = change((soft_mr *)mr, flags, pd, addr, length, (uint32_t)access);
    soft_leave(nic);
    return error ? FVI_REREG_MR_ERR_INPUT : 0;
}

int fvi_soft_dereg_mr(fv_mr *handle)
{
    soft_nic *nic = soft_nic_of(handle->context);
    soft_mr *mr = (soft_mr *)handle;
    int error;

    if (!soft_enter(nic))
        return ECHILD;
    if (!(error = check_no_windows(mr))) {
        fvi_list_remove(&mr->member.in_context);
        nic->pinned -= pinned_by(&mr->key);
        fvi_soft_remove_key(nic, &mr->key);
        soft_release_pd(handle->pd);
        free(mr);
    }
    soft_leave(nic);
    return error;
}
