/* What is common to the objects of a context. */
#include <poll.h>
#include <stdlib.h>

#include "soft/verbs/verbs.h"

int fvi_soft_check_alive(fv_context *context)
{
    if (soft_context_of(context)->has_failed)
        return soft_fail(EIO, "the device has failed, because a fault was injected");
    return 0;
}

void *fvi_soft_begin_object(fv_context *context, size_t size, const char *what)
{
    void *object = calloc(1, size);

    if (!object)
        return soft_fail_null(ENOMEM, "there is no memory for %s", what);
    if (soft_enter(soft_nic_of(context))) {
        if (!fvi_soft_check_alive(context))
            return object;
        soft_leave(soft_nic_of(context));
    }
    free(object);
    return NULL;
}

int fvi_soft_end_object(fv_context *context, soft_member *member, const unsigned *users,
                        const char *what)
{
    soft_nic *nic = soft_nic_of(context);

    if (!soft_enter(nic))
        return ECHILD;
    if (users && *users) {
        fvi_soft_complain(EBUSY, "the %s still has %u users; destroy them first", what, *users);
        soft_leave(nic);
        return EBUSY;
    }
    fvi_list_remove(&member->in_context);
    return 0;
}

void fvi_soft_await_acks(fv_context *context, const soft_tally *tally, const char *what)
{
    soft_nic *nic = soft_nic_of(context);

    if (soft_context_of(context)->closing || (int)(tally->taken - tally->acknowledged) <= 0)
        return;
    fvi_soft_trace("destroying %s waits until its %u events are acknowledged", what,
                   tally->taken - tally->acknowledged);
    while ((int)(tally->taken - tally->acknowledged) > 0) {
        soft_leave(nic);
        poll(NULL, 0, 1);
        soft_enter(nic);
    }
}
