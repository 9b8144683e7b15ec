/* The calls of <flatverbs/soft.h> that act on a running device. */
#include <stdio.h>

#include "soft/faults/setting.h"
#include "soft/transport/inject.h"
#include "soft/verbs/verbs.h"

int fv_soft_set_faults(const fv_soft_faults *faults)
{
    soft_nic *nic = fvi_soft_pin();
    fv_soft_faults chosen;
    int error = fvi_soft_choose_faults(faults, &chosen);

    if (!error && nic) {
        int64_t now = fvi_now();

        fvi_soft_apply_faults(nic, &chosen);
        /* What the old faults held back goes on at once. */
        fvi_soft_watch_cqs(nic, now);
        fvi_soft_watch_port(nic, now);
    }
    fvi_soft_unpin(nic);
    return error;
}

int fv_soft_explain(uint32_t qp_num, char *text, size_t size)
{
    soft_nic *nic = fvi_soft_pin();
    const soft_qp *qp = nic ? soft_find_qp(nic, qp_num) : NULL;
    int length = snprintf(text, text ? size : 0, "%s", qp ? qp->failure : "");

    fvi_soft_unpin(nic);
    return length;
}
