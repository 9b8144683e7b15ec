/* Making and ending an engine. */
#include "connection/engine.h"

#include <stdlib.h>
#include <unistd.h>

#include "base/descriptor.h"
#include "base/error.h"
#include "connection/options.h"

/* A large group's connections are never all busy at once, so they share this many credits. */
#define MOST_CREDITS 65536

/* How many stalled peers it takes to tie up a group's send buffers. */
#define POOL_SHARES 16

static int create_queues(fvi_engine *engine, const fvi_engine_shape *shape)
{
    const fvi_port *port = &engine->device->port;
    const fv_connection_options *options = &engine->options;
    uint64_t sends = (uint64_t)options->send_depth * shape->members;
    uint64_t recvs = (uint64_t)options->recv_depth * (shape->shared_recvs ? 1 : shape->members);
    uint32_t most = (uint32_t)port->limits.max_cqe;

    if (recvs > most)
        return fvi_fail(EINVAL,
                        "%u ranks with recv_depth %u each need more than the %u entries of a "
                        "completion queue on %s; lower recv_depth",
                        shape->members, options->recv_depth, most, port->name);
    most = FVI_MAX(FVI_MIN(most, MOST_CREDITS), options->send_depth);
    engine->credits = (uint32_t)FVI_MIN(sends, most);
    engine->cq_depth[FVI_OUTGOING] = engine->credits;
    engine->cq_depth[FVI_INCOMING] = (uint32_t)recvs;

    int code = fv_create_comp_channel(port->context, &engine->channel);

    if (code)
        return code;
    engine->takeover.fd = fv_comp_channel_fd(engine->channel);
    fvi_set_nonblocking(engine->takeover.fd);
    code = fv_create_cq(port->context, (int)engine->credits, NULL, engine->channel, 0,
                        &engine->cq[FVI_OUTGOING]);
    return code ? code
                : fv_create_cq(port->context, (int)recvs, NULL, engine->channel, 0,
                               &engine->cq[FVI_INCOMING]);
}

static int create_pool(fvi_engine *engine, const fvi_engine_shape *shape)
{
    /* A buffer also takes the result of an atomic. */
    uint32_t size = FVI_MAX(engine->options.max_message, sizeof(uint64_t));
    uint32_t count = fvi_buffers_that_fit(shape->pool_bytes, size, FVI_MIN(engine->credits, 1024));
    int code = fvi_buffers_create(engine->device, count, size, "send", &engine->pool);

    if (code)
        return code;
    for (uint32_t i = 0; i < count; i++)
        fvi_list_append(&engine->free_buffers, &engine->pool->each[i].node);
    engine->pool_share = FVI_MAX(count / FVI_MIN(shape->members, POOL_SHARES), 1);
    return 0;
}

static int create_shared_ring(fvi_engine *engine)
{
    const fv_connection_options *options = &engine->options;
    fv_srq_init_attr init = {.attr = {.max_wr = options->recv_depth, .max_sge = 1}};
    int code = fvi_buffers_create(engine->device, options->recv_depth, options->max_message,
                                  "receive", &engine->shared_ring);

    if (!code)
        code = fv_create_srq(engine->device->pd, &init, &engine->srq);
    return code ? code : fvi_ring_fill(engine, NULL);
}

static int create_buckets(fvi_engine *engine, uint32_t members)
{
    uint32_t count = 1;

    while (count < members)
        count *= 2;
    engine->bucket_mask = count - 1;
    engine->buckets = calloc(count, sizeof(fv_connection *));
    return engine->buckets ? 0 : fvi_fail(ENOMEM, "cannot make a connection: out of memory");
}

static void destroy_resources(fvi_engine *engine)
{
    if (engine->srq)
        fv_destroy_srq(engine->srq);
    for (int queue = 0; queue < FVI_QUEUES; queue++)
        if (engine->cq[queue])
            fv_destroy_cq(engine->cq[queue]);
    if (engine->channel)
        fv_destroy_comp_channel(engine->channel);
    fvi_buffers_destroy(engine->shared_ring);
    fvi_buffers_destroy(engine->pool);
    free(engine->buckets);
}

static void initialise(fvi_engine *engine, fv_device *device, const fv_connection_options *options)
{
    fvi_list *lists[] = {&engine->free_buffers, &engine->arrivals, &engine->members,
                         &engine->waiting,      &engine->faulted,  &engine->sleepers,
                         &engine->user.node};

    for (size_t i = 0; i < FVI_COUNT(lists); i++)
        fvi_list_init(lists[i]);
    sem_init(&engine->all_awake, 0, 0);
    engine->device = device;
    engine->options = *options;
    engine->user_fd = -1;
    /* At least two chains fit in the queue: the device works on one while we build the next. */
    engine->chain_length = FVI_MIN(FVI_MAX(options->send_depth / 2, 1), FVI_CHAIN_MAX);
    engine->max_transfer = fvi_device_max_transfer(device);
    /* Soft-RoCE's fence waits for later reads too, so a fenced request that is retried can hang. */
    engine->fences_by_waiting = fvi_port_is_soft_roce(&device->port);
    for (size_t i = 0; i < FVI_CHAIN_MAX; i++) {
        engine->chain[i].next = &engine->chain[i + 1];
        engine->chain[i].sg_list = &engine->chain_sges[i];
    }
    fvi_engine_init_background(engine);
}

int fvi_engine_create(fv_device *device, const fv_connection_options *options,
                      const fvi_engine_shape *shape, fvi_engine **engine)
{
    fvi_engine *made = calloc(1, sizeof(*made));

    if (!made)
        return fvi_fail(ENOMEM, "cannot make a connection: out of memory");
    initialise(made, device, options);

    int code = create_buckets(made, shape->members);

    if (!code)
        code = create_queues(made, shape);
    if (!code)
        code = create_pool(made, shape);
    if (!code && shape->shared_recvs)
        code = create_shared_ring(made);
    if (code) {
        destroy_resources(made);
        free(made);
        return code;
    }
    fvi_device_hold(device);
    *engine = made;
    return 0;
}

void fvi_engine_stop(fvi_engine *engine)
{
    fvi_lock_take(&engine->lock);
    if (!engine->stopped) {
        engine->stopped = true;
        fvi_timer_stop(engine->device, &engine->look);
        fvi_watch_stop(engine->device, &engine->takeover);
        fvi_engine_notify(engine);
        while (engine->asleep) {
            fvi_lock_release(&engine->lock);
            sem_wait(&engine->all_awake);
            fvi_lock_take(&engine->lock);
        }
        destroy_resources(engine);
    }
    fvi_lock_release(&engine->lock);
}

void fvi_engine_destroy(fvi_engine *engine)
{
    if (engine->user_fd >= 0) {
        close(engine->user_fd);
        close(engine->user.bell);
    }
    fvi_device_drop(engine->device);
    free(engine);
}
