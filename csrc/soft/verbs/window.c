/* Making and destroying memory windows. */
#include <stdlib.h>

#include "soft/verbs/verbs.h"

fv_mw *fvi_soft_alloc_mw(fv_pd *pd, uint32_t type)
{
    soft_nic *nic = soft_nic_of(pd->context);
    soft_mw *mw;

    if (type != FV_MW_TYPE_1 && type != FV_MW_TYPE_2)
        return soft_fail_null(EINVAL, "a window is of type 1 or 2, not %u", type);
    if (!(mw = fvi_soft_begin_object(pd->context, sizeof *mw, "a window")))
        return NULL;
    if (fvi_soft_add_key(nic, &mw->key)) {
        free(mw);
        mw = NULL;
    } else {
        mw->native = (fv_mw){.context = pd->context,
                             .pd = pd,
                             .rkey = mw->key.number,
                             .handle = soft_enrol(pd->context, SOFT_MW, &mw->member, mw),
                             .type = type};
        mw->key.pd = pd;
        fvi_list_init(&mw->in_qp);
        soft_hold_pd(pd);
    }
    soft_leave(nic);
    return (fv_mw *)mw;
}

int fvi_soft_dealloc_mw(fv_mw *handle)
{
    soft_nic *nic = soft_nic_of(handle->context);
    soft_mw *mw = (soft_mw *)handle;
    int error = fvi_soft_end_object(handle->context, &mw->member, NULL, "window");

    if (error)
        return error;
    fvi_soft_unbind(mw);
    fvi_soft_remove_key(nic, &mw->key);
    soft_release_pd(handle->pd);
    soft_leave(nic);
    free(mw);
    return 0;
}
