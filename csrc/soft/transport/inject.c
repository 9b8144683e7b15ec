#include "soft/transport/inject.h"

#include "soft/transport/qp.h"

static void set_port(soft_nic *nic, bool down)
{
    if (nic->faults.port_down == down)
        return;
    nic->faults.port_down = down;
    fvi_soft_trace("the port is %s", down ? "down" : "up");
    FVI_LIST_FOR_EACH (node, &nic->contexts) {
        soft_context *context = FVI_CONTAINER_OF(node, soft_context, in_nic);

        if (!context->closing)
            fvi_soft_raise(&context->verbs.context, down ? FV_EVENT_PORT_ERR : FV_EVENT_PORT_ACTIVE,
                           NULL);
    }
    for (int index = 0; index < SOFT_MAX_QPS; index++)
        if (nic->qps[index])
            fvi_soft_review_holds(nic->qps[index]);
}

/* As a ConnectX does: one event for each context, and then nothing ever completes. */
static void fail_device(soft_nic *nic)
{
    nic->faults.has_failed = true;
    fvi_soft_trace("the device has failed");
    FVI_LIST_FOR_EACH (node, &nic->contexts) {
        soft_context *context = FVI_CONTAINER_OF(node, soft_context, in_nic);

        if (!context->closing && !context->has_failed)
            fvi_soft_raise(&context->verbs.context, FV_EVENT_DEVICE_FATAL, NULL);
        context->has_failed = true;
    }
    for (int index = 0; index < SOFT_MAX_QPS; index++)
        if (nic->qps[index])
            fvi_soft_stop_qp(nic->qps[index]);
}

void fvi_soft_apply_faults(soft_nic *nic, const fv_soft_faults *faults)
{
    soft_fault_state *state = &nic->faults;

    state->wanted = *faults;
    state->counts_requests =
        faults->fail_request || faults->port_down_at || faults->device_fatal_at;
    state->has_failed = false;
    state->requests = 0;
    state->random = faults->seed;
    set_port(nic, faults->port_down);
    if (faults->device_fatal)
        fail_device(nic);
}

uint32_t fvi_soft_count_request(soft_nic *nic)
{
    const fv_soft_faults *wanted = &nic->faults.wanted;
    uint64_t number = ++nic->faults.requests;

    if (number == wanted->port_down_at)
        set_port(nic, true);
    if (number == wanted->device_fatal_at)
        fail_device(nic);
    if (number != wanted->fail_request)
        return 0;
    return wanted->fail_status ? wanted->fail_status : FV_WC_RETRY_EXC_ERR;
}

bool fvi_soft_loses_datagram(soft_nic *nic)
{
    soft_fault_state *state = &nic->faults;

    return state->wanted.lose_ud > 0 &&
           (double)(soft_random(&state->random) >> 11) * 0x1p-53 < state->wanted.lose_ud;
}
