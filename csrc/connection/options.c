#include "connection/options.h"

#include "base/clock.h"
#include "base/error.h"
#include "base/sized.h"
#include "device/trial.h"
#include "endpoint/formats.h"

typedef struct rule {
    const char *name;
    uint32_t *value;
    uint32_t usual, least, most;
} rule;

static int apply(const rule *rules, size_t count, const char *device_name)
{
    for (const rule *each = rules; each < rules + count; each++) {
        uint32_t *value = each->value;

        if (*value == 0)
            *value = FVI_MIN(each->usual, each->most);
        else if (*value == FV_OPTION_ZERO)
            *value = 0;
        if (*value < each->least || *value > each->most)
            return fvi_fail(EINVAL, "%s is %u, but on %s it must be from %u to %u", each->name,
                            *value, device_name, each->least, each->most);
    }
    return 0;
}

/* The limit of one queue's depth. If `asked` is over what is stated, the true one is found, for the
 * error to name. */
static uint32_t depth_limit(const fv_device *device, bool is_send, uint32_t asked, uint32_t stated)
{
    const uint32_t extra = is_send ? fvi_extra_slots(&device->card) : 0;

    if (asked <= stated - extra || asked == FV_OPTION_ZERO)
        return stated - extra;
    return fvi_deepest_queue(&device->port, device->pd, is_send, stated) - extra;
}

int fvi_options_blame_depth(const fv_device *device, const fv_connection_options *options,
                            fvi_error *error)
{
    for (int is_send = 1; is_send >= 0; is_send--) {
        const uint32_t asked = is_send ? options->send_depth : options->recv_depth;
        const uint32_t extra = is_send ? fvi_extra_slots(&device->card) : 0;
        const uint32_t most = fvi_deepest_queue(&device->port, device->pd, is_send, asked + extra);

        if (most < asked + extra && most > extra)
            return fvi_error_set(error, EINVAL, "%s is %u, but on %s it must be from 1 to %u",
                                 is_send ? "send_depth" : "recv_depth", asked, device->port.name,
                                 most - extra);
    }
    return error->code;
}

static int resolve_counts(const fv_device *device, const fvi_defaults *defaults, uint32_t mtu,
                          fv_connection_options *options)
{
    const fvi_port *port = &device->port;
    const fvi_card *card = &device->card;
    uint32_t reads = card->max_rd_atomic;
    const rule rules[] = {
        {"send_depth", &options->send_depth, defaults->send_depth, 1,
         depth_limit(device, true, options->send_depth, card->max_queue_depth)},
        {"max_message", &options->max_message, 4096, 1, card->max_transfer},
        {"max_inline", &options->max_inline, FVI_USUAL_INLINE, 0, FVI_MOST_INLINE},
        {"backlog", &options->backlog, 65536, 1, 1U << 30},
        {"setup", &options->setup, FV_SETUP_TCP, 0, FV_SETUP_ASYNC_RDMA},
        {"mtu", &options->mtu, 0, 0, mtu},
        {"psn", &options->psn, 0, 0, FVI_PSN_MAX},
        {"max_rd_atomic", &options->max_rd_atomic, 16, FVI_MIN(reads, 1), FVI_MIN(reads, 255)},
        {"ack_timeout", &options->ack_timeout, 18, 0, card->max_ack_timeout},
        /* Not 7: Soft-RoCE takes that to mean forever, and would never notice a dead peer. */
        {"retry_cnt", &options->retry_cnt, 6, 0, 7},
        {"rnr_retry", &options->rnr_retry, 7, 0, 7},
        {"min_rnr_timer", &options->min_rnr_timer, 12, 0, 31},
        {"masked_retries", &options->masked_retries, 65536, 0, UINT32_MAX - 1},
    };
    int code = apply(rules, FVI_COUNT(rules), port->name);

    if (code)
        return code;

    const rule depth = {
        "recv_depth", &options->recv_depth,
        fvi_buffers_that_fit(defaults->recv_bytes, options->max_message, defaults->recv_depth), 1,
        defaults->shares_receives
            ? card->max_shared_recvs
            : depth_limit(device, false, options->recv_depth, card->max_queue_depth)};

    return apply(&depth, 1, port->name);
}

int fvi_options_resolve(const fv_device *device, const fv_connection_options *given,
                        const fvi_defaults *defaults, fv_connection_options *options)
{
    int code = fvi_sized_read(options, sizeof(*options), given, "fv_connection_options");
    bool has_psn = options->psn != 0;
    fv_port_attr now;

    if (device->card.is_iwarp && options->setup == FV_SETUP_TCP)
        options->setup = FV_SETUP_RDMA_CM;
    if (!code && options->setup != FV_SETUP_RDMA_CM && options->setup <= FV_SETUP_ASYNC_RDMA)
        code = fvi_require_endpoints(device, "use that set-up");
    if (!code)
        code = fvi_port_check_connectable(&device->port);
    if (!code)
        code = fvi_device_port_now(device, &now);
    if (!code)
        code = resolve_counts(device, defaults, fvi_mtu_bytes(now.active_mtu), options);
    if (code)
        return code;
    if (options->mtu && !fvi_mtu_code(options->mtu))
        return fvi_fail(EINVAL, "mtu is %u, but must be 256, 512, 1024, 2048 or 4096",
                        options->mtu);
    if (options->spin_ns < 0 || options->keepalive_ns < 0)
        return fvi_fail(EINVAL, "the times to spin and between keepalives cannot be negative");
    if (!has_psn)
        options->psn = FVI_ANY_PSN;
    if (!options->post_timeout_ns)
        options->post_timeout_ns = 30 * FVI_SECOND;
    if (!options->spin_ns)
        options->spin_ns = 50 * FVI_MICROSECOND;
    return 0;
}
