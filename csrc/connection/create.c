#include "connection/create.h"

#include <stdio.h>
#include <stdlib.h>

#include "connection/close.h"
#include "connection/drain.h"
#include "connection/options.h"
#include "connection/peer.h"
#include "connection/phase.h"
#include "connection/queue_pair.h"
#include "progress/member.h"

#define POOL_BYTES (256 << 10) /* with the spare receive buffers */

/* What a peer with the default options takes. */
#define LONGEST_EARLY_SEND 4096

#define LONGEST_SPARE 4096

static void drain(fvi_job *job)
{
    fvi_connection_drain(FVI_CONTAINER_OF(job, fv_connection, drain));
}

static fvi_send_limits limits_for(const fvi_card *card, const fv_connection_options *options)
{
    return (fvi_send_limits){
        .depth = options->send_depth,
        /* At least two chains fit in the queue: the device works on one while we build the next. */
        .chain_length = FVI_MIN(FVI_MAX(options->send_depth / 2, 1), FVI_CHAIN_MAX),
        .backlog = options->backlog,
        .max_transfer = card->max_transfer,
        .masked_retries = options->masked_retries,
        .is_iwarp = card->is_iwarp,
        .fences_by_waiting = card->fence_is_unsafe,
        .atomics_go_alone = card->atomics_go_alone,
    };
}

fv_connection *fvi_connection_new_member(fvi_engine *engine, const fv_connection_options *options,
                                         fvi_owner *owner, size_t size)
{
    const fvi_send_limits limits = limits_for(&engine->device->card, options);
    fv_connection *made = calloc(1, size);

    if (!made)
        return NULL;
    made->options = *options;
    made->owner = owner;
    made->message_flags = FVI_COMMON_FLAGS |
                          (engine->device->card.features & FV_FEATURE_IMMEDIATES ? FV_POST_IMM : 0);
    made->max_message = options->max_message;
    made->max_rd_atomic = options->max_rd_atomic;
    /* All the ranks of a group have one limit. */
    made->longest_send =
        FVI_MIN(options->max_message, fvi_is_rank(made) ? UINT32_MAX : LONGEST_EARLY_SEND);
    made->peer.credit_due = UINT64_MAX;
    made->peer.timer.on_due = fvi_peer_on_timer;
    snprintf(made->peer.name, sizeof(made->peer.name), "no peer");
    made->child.kind = &fvi_connection_kind;
    pthread_mutex_init(&made->qp_lock, NULL);
    pthread_mutex_init(&made->abort_lock, NULL);
    fvi_hash_init(&made->grants.by_key);
    fvi_list_init(&made->grants.windows);
    fvi_job_init(&made->drain, drain);
    if (fvi_member_attach(&made->member, engine, &limits))
        return made;
    free(made);
    return NULL;
}

/* Only short messages gain by them, and some cards state a depth that they fall short of. */
static uint32_t spares_for(const fvi_card *card, const fv_connection_options *options)
{
    return options->max_message <= LONGEST_SPARE && options->recv_depth < card->max_queue_depth / 2
               ? fvi_recv_spares(options->recv_depth)
               : 0;
}

fv_connection *fvi_connection_new(fv_device *device, const fv_connection_options *options)
{
    const uint32_t spares = spares_for(&device->card, options);
    const fvi_engine_shape shape = {
        .members = 1,
        .send_depth = options->send_depth + fvi_extra_slots(&device->card),
        .recv_depth = options->recv_depth,
        .max_message = options->max_message,
        .recv_spares = spares,
        .pool_bytes = POOL_BYTES - spares * options->max_message,
        .spin_ns = options->spin_ns,
    };
    fvi_engine *engine = fvi_engine_new(device, &shape, fvi_connection_on_fault);
    fv_connection *made =
        engine ? fvi_connection_new_member(engine, options, NULL, sizeof(*made)) : NULL;

    if (engine && !made)
        fvi_engine_free(engine);
    return made;
}

void fvi_connection_free(fv_connection *connection)
{
    if (connection->owner)
        connection->owner->on_free(connection);
    fvi_member_detach(&connection->member);
    if (!connection->owner)
        fvi_engine_free(fvi_engine_of(connection));
    free(connection);
}

int fv_connection_create(fv_device *device, const fv_connection_options *options,
                         fv_connection **connection)
{
    fv_connection_options resolved;
    fvi_error error;
    int code = fvi_device_check_open(device);

    *connection = NULL;
    if (!code)
        code = fvi_options_resolve(device, options, FVI_LONE_DEFAULTS, &resolved);
    if (code)
        return code;

    fv_connection *made = fvi_connection_new(device, &resolved);

    if (!made)
        return fvi_fail(ENOMEM, "cannot make a connection: out of memory");
    /* No other thread knows of it yet, so qp_lock is not needed. */
    if (fvi_queue_pair_create(made, true, &error) ||
        fvi_child_add(&device->parent, &made->child, &error)) {
        fvi_connection_abort(made);
        fvi_connection_free(made);
        return fvi_error_report(&error);
    }
    *connection = made;
    return 0;
}

void fvi_connection_release(fv_connection *connection)
{
    fvi_parent *parent = fvi_child_remove(&connection->child);

    fvi_connection_free(connection);
    fvi_parent_drop(parent);
}

void fv_connection_release(fv_connection *connection)
{
    if (connection && !fvi_is_rank(connection) &&
        !fvi_device_is_inherited(fvi_device_of(connection)))
        fvi_connection_release(connection);
}
