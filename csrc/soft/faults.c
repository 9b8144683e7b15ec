/* Injected faults: setting them, and applying them to requests. */
#include "base/environment.h"
#include "base/sized.h"
#include "soft/queues.h"

/* They outlive an engine. Guarded by fvi_soft_pin(). */
static fv_soft_faults chosen;
static bool was_set;

static void set_port(soft_engine *engine, bool down)
{
    if (engine->faults.port_down == down)
        return;
    engine->faults.port_down = down;
    fvi_soft_trace("the port is %s", down ? "down" : "up");
    FVI_LIST_FOR_EACH (node, &engine->contexts) {
        soft_context *context = FVI_CONTAINER_OF(node, soft_context, in_engine);

        if (!context->closing)
            fvi_soft_raise(&context->verbs.context, down ? FV_EVENT_PORT_ERR : FV_EVENT_PORT_ACTIVE,
                           NULL);
    }
    for (int index = 0; index < SOFT_MAX_QPS; index++)
        if (engine->qps[index])
            fvi_soft_review_holds(engine->qps[index]);
}

static void apply(soft_engine *engine, const fv_soft_faults *faults)
{
    soft_fault_state *state = &engine->faults;

    state->wanted = *faults;
    state->counts_requests = faults->fail_request || faults->port_down_at;
    state->requests = 0;
    state->random = faults->seed;
    set_port(engine, faults->port_down);
}

int fvi_soft_load_faults(soft_engine *engine)
{
    char text[1024];
    fv_soft_faults faults = chosen;

    faults.size = sizeof faults;
    if (!was_set && fvi_variable_read("FLATVERBS_SOFT_FAULTS", text, sizeof text) < 0)
        return soft_fail(EINVAL, "%s", fv_last_error());
    if (!was_set && fv_soft_parse_faults(text, &faults))
        return soft_fail(EINVAL, "in FLATVERBS_SOFT_FAULTS, %s", fv_last_error());
    apply(engine, &faults);
    return 0;
}

static int check(const fv_soft_faults *faults)
{
    if (!fvi_soft_status_name(faults->fail_status))
        return fvi_fail(EINVAL, "cannot set faults: fail_status %u is no status of a completion",
                        faults->fail_status);
    if (faults->port_down > 1)
        return fvi_fail(EINVAL, "cannot set faults: port_down is 0 or 1, not %u",
                        faults->port_down);
    if (faults->delay_ns < 0)
        return fvi_fail(EINVAL, "cannot set faults: the delay is negative");
    if (!(faults->lose_ud >= 0 && faults->lose_ud <= 1))
        return fvi_fail(EINVAL, "cannot set faults: lose_ud is a share from 0 to 1, not %g",
                        faults->lose_ud);
    return 0;
}

int fv_soft_set_faults(const fv_soft_faults *faults)
{
    fv_soft_faults ours;
    soft_engine *engine;
    int error;

    if ((error = fvi_sized_read(&ours, sizeof ours, faults, "fv_soft_faults")) ||
        (error = check(&ours)))
        return error;
    engine = fvi_soft_pin();
    chosen = ours;
    was_set = true;
    if (engine) {
        int64_t now = fvi_now();

        apply(engine, &ours);
        /* What the old faults held back goes on at once. */
        fvi_soft_watch_cqs(engine, now);
        fvi_soft_watch_grounded(engine, now);
    }
    fvi_soft_unpin(engine);
    return 0;
}

uint32_t fvi_soft_count_request(soft_engine *engine)
{
    const fv_soft_faults *wanted = &engine->faults.wanted;
    uint64_t number = ++engine->faults.requests;

    if (number == wanted->port_down_at)
        set_port(engine, true);
    if (number != wanted->fail_request)
        return 0;
    return wanted->fail_status ? wanted->fail_status : FV_WC_RETRY_EXC_ERR;
}

bool fvi_soft_loses_datagram(soft_engine *engine)
{
    soft_fault_state *state = &engine->faults;

    return state->wanted.lose_ud > 0 &&
           (double)(soft_random(&state->random) >> 11) * 0x1p-53 < state->wanted.lose_ud;
}
