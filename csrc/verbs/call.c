#include "verbs/call.h"

#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>

#include "base/sized.h"
#include "native/libibverbs.h"
#include "soft/soft.h"

/* The kernel's internal ENOTSUPP, which some of its drivers let out. */
#define KERNEL_ENOTSUPP 524

const fvi_driver *fvi_driver_of(const fv_context *context)
{
    return fvi_soft_owns(context) ? &fvi_soft_driver : fvi_libibverbs();
}

const fvi_verbs_context *fvi_extension_of(const fv_context *context, size_t offset)
{
    if (context->abi_compat != FVI_ABI_IS_EXTENDED)
        return NULL;
    const fvi_verbs_context *extension = FVI_CONTAINER_OF(context, fvi_verbs_context, context);

    return extension->sz >= sizeof(*extension) - offset ? extension : NULL;
}

int fvi_lacks_entry(const fv_context *context, const char *entry)
{
    if (context && fvi_soft_owns(context))
        return errno = EOPNOTSUPP;
    const fvi_library *library = fvi_libibverbs_library();

    if (!library->handle)
        return fvi_refuse(EOPNOTSUPP, "%s", library->failure);
    return fvi_refuse(EOPNOTSUPP, "unsupported by %s, which has no ibv_%s; upgrade rdma-core",
                      library->path, entry);
}

bool fvi_mask_is_known(uint64_t comp_mask, uint64_t known)
{
    if (!(comp_mask & ~known))
        return true;
    fvi_refuse(EINVAL,
               "comp_mask has the unknown bits %#" PRIx64 "; zero the struct before filling it",
               comp_mask & ~known);
    return false;
}

int fvi_errnum(int result)
{
    int errnum = result == -1 ? errno : result < 0 ? -result : result;

    if (errnum == ENOSYS || errnum == EPROTONOSUPPORT || errnum == KERNEL_ENOTSUPP)
        return EOPNOTSUPP;
    return errnum > 0 ? errnum : EIO;
}

fvi_text fvi_verbs_errno_text(int errnum)
{
    static const struct {
        int errnum;
        fvi_text words;
    } known[] = {
        {EOPNOTSUPP, {"unsupported by this device or its provider"}},
        {EBUSY, {"it is still in use; first destroy what was made from it"}},
        {EINTR, {"a signal interrupted it"}},
        {EMFILE, {"the process has too many open files; raise the limit with `ulimit -n`"}},
    };

    for (size_t i = 0; i < FVI_COUNT(known); i++)
        if (known[i].errnum == errnum)
            return known[i].words;
    return fvi_errno_text(errnum);
}

int fvi_failed(const fv_context *context, int result, const char *action, ...)
{
    int errnum = fvi_errnum(result);
    const char *refusal = fvi_take_refusal();
    char what[256];
    va_list values;

    va_start(values, action);
    vsnprintf(what, sizeof(what), action, values);
    va_end(values);
    return fvi_fail(errnum, "cannot %s%s%s: %s", what, context ? " on " : "",
                    context ? context->device->name : "",
                    refusal ? refusal : fvi_verbs_errno_text(errnum).text);
}

int fvi_explain_wait(int result)
{
    int errnum = result ? fvi_errnum(result) : 0;

    if (!fvi_has_refusal() && (errnum == EAGAIN || errnum == EINTR))
        fvi_refuse(errnum, errnum == EAGAIN ? "nothing is ready yet" : "a signal ended the wait");
    return errnum;
}

int fvi_answer(int result, void *out, size_t size, const void *answer, size_t answer_size)
{
    fvi_sized_write(out, size, answer, result < 0 ? 0 : answer_size);
    return result;
}
