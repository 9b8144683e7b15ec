#include "verbs/fork.h"

#include <stdatomic.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

#include "native/libibverbs.h"
#include "soft/soft.h"
#include "verbs/call.h"

static atomic_bool was_asked;

/* Without libibverbs there is only soft0, which pins no pages. */
int fv_fork_init(void)
{
    int result = fvi_libibverbs()->fork_init ? fvi_libibverbs()->fork_init() : 0;

    if (result == EINVAL)
        fvi_refuse(result, "memory has been registered already; call it first");
    if (!result)
        was_asked = true;
    return fvi_done(NULL, result, "prepare for fork");
}

int fv_is_fork_initialized(void)
{
    if (!fvi_libibverbs_library()->handle)
        return FV_FORK_UNNEEDED;
    if (fvi_libibverbs()->is_fork_initialized)
        return fvi_libibverbs()->is_fork_initialized();
    return fvi_failed(NULL, fvi_lacks_entry(NULL, "is_fork_initialized"), "tell if fork is safe");
}

/* libibverbs asks the kernel each time, by netlink. */
static bool kernel_copies_pinned_pages(void)
{
    static atomic_int status = -1;
    const fvi_driver *driver = fvi_libibverbs();

    if (status < 0)
        status = driver->is_fork_initialized ? driver->is_fork_initialized() : FV_FORK_DISABLED;
    return status == FV_FORK_UNNEEDED;
}

void fvi_fork_keep_pages(const fv_context *context, void *addr, size_t length)
{
    const uintptr_t page = (uintptr_t)sysconf(_SC_PAGESIZE);
    const uintptr_t start = (uintptr_t)addr, end = start + length;

    if (fvi_soft_owns(context) || !kernel_copies_pinned_pages())
        return;
    if (was_asked || getenv("RDMAV_FORK_SAFE") || getenv("IBV_FORK_SAFE")) {
        (void)madvise((void *)(start & -page), length + start % page, MADV_DOFORK);
        return;
    }
    /* Another library may have turned the mode on, as NCCL does, and no call tells. Or the program
     * has withheld the memory itself. So only pages that hold other things too are given back. */
    if (start % page)
        (void)madvise((void *)(start & -page), page, MADV_DOFORK);
    if (end % page)
        (void)madvise((void *)(end & -page), page, MADV_DOFORK);
}
