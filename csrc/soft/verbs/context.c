/* Contexts. */
#include <stdlib.h>
#include <unistd.h>

#include "base/cancel.h"
#include "soft/verbs/verbs.h"

enum { COMPLETION_VECTORS = 8 }; /* all alike, for programs that spread their CQs */

static const fvi_verbs_context operations = {
    .query_port = fvi_soft_query_port_ex,
    .create_cq_ex = fvi_soft_create_cq_ex,
    .query_device_ex = fvi_soft_query_device_ex,
    .create_qp_ex = fvi_soft_create_qp_ex,
    .create_srq_ex = fvi_soft_create_srq_ex,
    .sz = sizeof(fvi_verbs_context),
    .context = {.ops = {.compat_query_device = fvi_soft_query_device,
                        .compat_query_port = fvi_soft_query_port,
                        .alloc_mw = fvi_soft_alloc_mw,
                        .bind_mw = fvi_soft_bind_mw,
                        .dealloc_mw = fvi_soft_dealloc_mw,
                        .poll_cq = fvi_soft_poll_cq,
                        .req_notify_cq = fvi_soft_req_notify_cq,
                        .post_srq_recv = fvi_soft_post_srq_recv,
                        .post_send = fvi_soft_post_send,
                        .post_recv = fvi_soft_post_recv},
                .num_comp_vectors = COMPLETION_VECTORS,
                .mutex = PTHREAD_MUTEX_INITIALIZER,
                .abi_compat = FVI_ABI_IS_EXTENDED},
};

fv_context *fvi_soft_open_device(fv_verbs_device *device)
{
    FVI_UNCANCELLABLE;
    soft_context *context = calloc(1, sizeof *context);
    fv_context *native;
    int error;

    if (!context)
        return soft_fail_null(ENOMEM, "there is no memory for a context");
    context->verbs = operations;
    native = &context->verbs.context;
    native->device = device;
    fvi_list_init(&context->events);
    for (int kind = 0; kind < SOFT_KINDS; kind++)
        fvi_list_init(&context->members[kind]);
    /* There are no commands to send, but programs expect a descriptor that they can dup(). */
    native->cmd_fd = native->async_fd = fvi_soft_open_event_fd();
    if (native->async_fd >= 0 && (context->nic = fvi_soft_join(&context->in_nic))) {
        if (!fvi_soft_check_alive(native))
            return native;
        fvi_soft_close_device(native);
        errno = EIO;
        return NULL;
    }
    error = errno;
    if (native->async_fd >= 0)
        close(native->async_fd);
    free(context);
    errno = error;
    return NULL;
}

static int destroy(soft_kind kind, void *object)
{
    switch (kind) {
    case SOFT_QP:
        return fvi_soft_destroy_qp(object);
    case SOFT_MW:
        return fvi_soft_dealloc_mw(object);
    case SOFT_MR:
        return fvi_soft_dereg_mr(object);
    case SOFT_AH:
        return fvi_soft_destroy_ah(object);
    case SOFT_SRQ:
        return fvi_soft_destroy_srq(object);
    case SOFT_CQ:
        return fvi_soft_destroy_cq(object);
    case SOFT_CHANNEL:
        return fvi_soft_destroy_comp_channel(object);
    default:
        return fvi_soft_dealloc_pd(object);
    }
}

/* As the kernel does for a card, it destroys what the program left, so that no peer can reach it.
 */
int fvi_soft_close_device(fv_context *handle)
{
    FVI_UNCANCELLABLE;
    soft_context *context = soft_context_of(handle);
    soft_nic *nic = context->nic;

    if (!soft_enter(nic))
        return -1;
    context->closing = true;
    fvi_soft_withdraw_events(handle, NULL);
    soft_leave(nic);
    for (int kind = 0; kind < SOFT_KINDS; kind++)
        FVI_LIST_FOR_EACH (node, &context->members[kind])
            destroy(kind, FVI_CONTAINER_OF(node, soft_member, in_context)->object);
    fvi_soft_quit(nic, &context->in_nic);
    close(handle->async_fd);
    free(context);
    return 0;
}
