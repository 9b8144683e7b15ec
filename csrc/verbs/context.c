/* An open device's attributes and asynchronous events. */
#include <string.h>

#include "verbs/call.h"
#include "verbs/events.h"

int fv_query_device(fv_context *context, fv_device_attr *attr, size_t size)
{
    /* libibverbs treats the argument as the start of an extended struct. */
    fv_device_attr_ex answer;

    memset(&answer, 0, sizeof(answer));
    int result = FVI_CALL(context, query_device, context, &answer.orig_attr);

    return fvi_answer(fvi_done(context, result, "query the device"), attr, size, &answer.orig_attr,
                      sizeof(answer.orig_attr));
}

static int query_extended(fv_context *context, fv_device_attr_ex *answer)
{
    int result = FVI_CALL_EX(context, query_device_ex, context, NULL, answer, sizeof(*answer));

    if (!result || fvi_errnum(result) != EOPNOTSUPP)
        return result;
    memset(answer, 0, sizeof(*answer));
    return FVI_CALL(context, query_device, context, &answer->orig_attr);
}

int fv_query_device_ex(fv_context *context, const fv_query_device_ex_input *input,
                       fv_device_attr_ex *attr, size_t size)
{
    fv_device_attr_ex answer;

    memset(&answer, 0, sizeof(answer));
    int result = !input || fvi_mask_is_known(input->comp_mask, 0) ? query_extended(context, &answer)
                                                                  : EINVAL;

    return fvi_answer(fvi_done(context, result, "query the device"), attr, size, &answer,
                      sizeof(answer));
}

int fv_is_qpt_supported(uint32_t caps, uint32_t qp_type)
{
    return qp_type < 32 && caps >> qp_type & 1;
}

int fv_query_rt_values_ex(fv_context *context, fv_values_ex *values, size_t size)
{
    fv_values_ex answer;

    memset(&answer, 0, sizeof(answer));
    memcpy(&answer.comp_mask, values, FVI_MIN(size, sizeof(answer.comp_mask)));
    int result = fvi_mask_is_known(answer.comp_mask, FV_VALUES_MASK_RAW_CLOCK)
                     ? FVI_CALL_EX(context, query_rt_values, context, &answer)
                     : EINVAL;

    return fvi_answer(fvi_done(context, result, "read the clock"), values, size, &answer,
                      sizeof(answer));
}

/* Events about a port or the device hold nothing, so there is nothing to acknowledge. */
static bool is_about_an_object(uint32_t event_type)
{
    switch (event_type) {
    case FV_EVENT_CQ_ERR:
    case FV_EVENT_QP_FATAL:
    case FV_EVENT_QP_REQ_ERR:
    case FV_EVENT_QP_ACCESS_ERR:
    case FV_EVENT_COMM_EST:
    case FV_EVENT_SQ_DRAINED:
    case FV_EVENT_PATH_MIG:
    case FV_EVENT_PATH_MIG_ERR:
    case FV_EVENT_QP_LAST_WQE_REACHED:
    case FV_EVENT_SRQ_ERR:
    case FV_EVENT_SRQ_LIMIT_REACHED:
    case FV_EVENT_WQ_FATAL:
        return true;
    default:
        return false;
    }
}

static void acknowledge(const fvi_event *event, uint32_t count)
{
    /* Every kind of object starts with its context. */
    const fvi_driver *driver = fvi_driver_of(*(fv_context **)event->subject);
    fv_async_event native = {.element.qp = event->subject, .event_type = event->type};

    while (count--)
        driver->ack_async_event(&native);
}

static fvi_event ledger_entry(const fv_async_event *event)
{
    return (fvi_event){acknowledge, event->element.qp, event->event_type};
}

int fv_get_async_event(fv_context *context, fv_async_event *event)
{
    memset(event, 0, sizeof(*event));
    int result = FVI_CALL(context, get_async_event, context, event);

    if (result)
        return fvi_failed(context, fvi_explain_wait(result), "get an asynchronous event");
    fvi_event entry = ledger_entry(event);

    if (is_about_an_object(entry.type) && !fvi_event_taken(entry.subject, entry))
        acknowledge(&entry, 1);
    return 0;
}

void fv_ack_async_event(fv_async_event *event)
{
    if (is_about_an_object(event->event_type))
        fvi_event_acknowledge(ledger_entry(event), 1);
}
