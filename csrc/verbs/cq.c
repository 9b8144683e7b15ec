/* Completion queues and their channels. */
#include "verbs/call.h"
#include "verbs/events.h"
#include "verbs/explain.h"
#include "verbs/shortage.h"

int fv_create_comp_channel(fv_context *context, fv_comp_channel **channel)
{
    *channel = FVI_MAKE(context, create_comp_channel, context);
    return fvi_made(context, *channel, "create a completion channel");
}

int fv_destroy_comp_channel(fv_comp_channel *channel)
{
    fv_context *context = channel->context;

    return fvi_done(context, FVI_CALL(context, destroy_comp_channel, channel),
                    "destroy a completion channel");
}

static int created(fv_context *context, const void *cq, const fv_cq_init_attr_ex *asked)
{
    if (cq)
        return 0;
    return fvi_failed(context, fvi_explain_cq(context, errno, asked),
                      "create a completion queue of %d entries", (int)asked->cqe);
}

int fv_create_cq(fv_context *context, int cqe, void *cq_context, fv_comp_channel *channel,
                 int comp_vector, fv_cq **cq)
{
    const fv_cq_init_attr_ex asked = {.cqe = (uint32_t)cqe, .comp_vector = (uint32_t)comp_vector};

    *cq = FVI_MAKE(context, create_cq, context, cqe, cq_context, channel, comp_vector);
    return created(context, *cq, &asked);
}

int fv_create_cq_ex(fv_context *context, fv_cq_init_attr_ex *attr, fv_cq_ex **cq)
{
    const uint32_t known = FV_CQ_INIT_ATTR_MASK_FLAGS | FV_CQ_INIT_ATTR_MASK_PD;

    *cq = fvi_mask_is_known(attr->comp_mask, known)
              ? FVI_MAKE_EX(context, create_cq_ex, context, attr)
              : NULL;
    return created(context, *cq, attr);
}

int fv_resize_cq(fv_cq *cq, int cqe)
{
    const fv_cq_init_attr_ex asked = {.cqe = (uint32_t)cqe};
    int result = FVI_CALL(cq->context, resize_cq, cq, cqe);

    if (!result)
        return 0;
    return fvi_failed(cq->context, fvi_explain_cq(cq->context, result, &asked),
                      "resize a completion queue to %d entries", cqe);
}

int fv_modify_cq(fv_cq *cq, fv_modify_cq_attr *attr)
{
    return fvi_done(cq->context, FVI_CALL_EX(cq->context, modify_cq, cq, attr),
                    "moderate a completion queue");
}

int fv_destroy_cq(fv_cq *cq)
{
    fv_context *context = cq->context;

    fvi_events_settle(cq, FVI_ANY_EVENT_TYPE);
    return fvi_done(context, FVI_CALL(context, destroy_cq, cq), "destroy a completion queue");
}

int fv_poll_cq(fv_cq *cq, int num_entries, fv_wc *wc)
{
    int count = cq->context->ops.poll_cq(cq, num_entries, wc);

    return FVI_LIKELY(count >= 0) ? count : fvi_poll_failed(cq, count);
}

int fv_req_notify_cq(fv_cq *cq, int solicited_only)
{
    return fvi_done(cq->context, cq->context->ops.req_notify_cq(cq, solicited_only),
                    "arm a completion queue");
}

static void acknowledge(const fvi_event *event, uint32_t count)
{
    fv_cq *cq = event->subject;

    fvi_driver_of(cq->context)->ack_cq_events(cq, count);
}

int fv_get_cq_event(fv_comp_channel *channel, fv_cq **cq, void **cq_context)
{
    void *user_context = NULL;
    int result = FVI_CALL(channel->context, get_cq_event, channel, cq, &user_context);

    if (cq_context)
        *cq_context = user_context;
    if (result) {
        *cq = NULL;
        return fvi_failed(channel->context, fvi_explain_wait(result), "get a completion event");
    }
    fvi_event event = {acknowledge, *cq, 0};

    if (!fvi_event_taken(*cq, event))
        acknowledge(&event, 1);
    return 0;
}

void fv_ack_cq_events(fv_cq *cq, uint32_t nevents)
{
    fvi_event_acknowledge((fvi_event){acknowledge, cq, 0}, nevents);
}
