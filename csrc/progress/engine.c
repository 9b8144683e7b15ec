#include "progress/engine.h"

#include <stdlib.h>
#include <unistd.h>

#include "base/descriptor.h"
#include "progress/background.h"
#include "progress/event_fd.h"
#include "progress/poll.h"
#include "progress/post.h"
#include "progress/wake.h"

/* A pair of completion queues serves as many members as have this many requests between them. */
#define PAIR_REQUESTS 65536

/* Every pair is polled, so each is this much larger than the last, as far as that allows. */
#define GROWTH 4

#define MOST_SEND_BUFFERS 1024

static void drop(fvi_engine *engine)
{
    if (atomic_fetch_sub(&engine->regions.references, 1) == 1)
        free(engine);
}

static int withdraw_region(fvi_region_user *user, fv_region *region, bool later)
{
    fvi_engine *engine = FVI_CONTAINER_OF(user, fvi_engine, regions);

    fvi_engine_lock(engine);
    const fvi_region_use *use = fvi_region_find_use(user, region);

    /* The work may be done, with nobody having looked. */
    if (!use || use->count)
        fvi_engine_poll_dry(engine, FVI_OUTGOING);

    int code = fvi_region_withdraw(user, region, later);

    if (user->awaited)
        fvi_engine_attend(engine);
    fvi_engine_unlock(engine);
    drop(engine);
    return code;
}

static bool all_depend_on(const fvi_engine *engine, const void *object)
{
    for (const fvi_cq_pair *pair = engine->cqs; pair; pair = pair->next)
        if (object == pair->cq[FVI_OUTGOING] || object == pair->cq[FVI_INCOMING])
            return true;
    return !object || object == engine->shared_receives.srq;
}

static void on_failure(fvi_observer *observer, const void *object, const fvi_error *error)
{
    fvi_engine *engine = FVI_CONTAINER_OF(observer, fvi_engine, observer);

    fvi_engine_lock(engine);
    bool hits_all = all_depend_on(engine, object);

    if (hits_all)
        engine->has_failed = true;
    /* A failed completion, if there is one, says more about a queue pair. */
    if (!hits_all)
        fvi_engine_poll_all(engine);
    FVI_LIST_FOR_EACH (node, &engine->members) {
        fvi_member *member = FVI_CONTAINER_OF(node, fvi_member, node);

        if (hits_all || object == member->sends.qp)
            fvi_member_fault(member, &(fvi_fault){.kind = FVI_DEVICE_ERROR, .error = error});
    }
    if (hits_all)
        fvi_engine_wake_all(engine);
    fvi_engine_unlock(engine);
}

int fvi_engine_check(const fvi_engine *engine)
{
    if (!engine->has_failed)
        return 0;
    if (fvi_device_has_failed(engine->device))
        return fvi_error_report(&engine->device->failure);
    return fvi_fail(
        EIO,
        "%s has reported an error of a queue that these connections share; the kernel's "
        "log may say why. Close them, and make new ones",
        engine->device->port.name);
}

fvi_engine *fvi_engine_new(fv_device *device, const fvi_engine_shape *shape,
                           void (*on_fault)(fvi_member *member, const fvi_fault *fault))
{
    fvi_engine *engine = calloc(1, sizeof(*engine));

    if (!engine)
        return NULL;

    fvi_list *lists[] = {&engine->members,  &engine->starved, &engine->changed, &engine->arrivals,
                         &engine->sleepers, &engine->threads, &engine->flooding};

    for (size_t i = 0; i < FVI_COUNT(lists); i++)
        fvi_list_init(lists[i]);
    engine->device = device;
    engine->shape = *shape;
    engine->on_fault = on_fault;
    engine->observer.on_failure = on_failure;
    /* Each member may leave a buffer in doubt, whose replacement needs a slot. */
    engine->shared_slots = FVI_MIN(shape->recv_depth + FVI_MIN(shape->members, PAIR_REQUESTS),
                                   device->card.max_shared_recvs);
    fvi_event_fd_init(&engine->event_loop);
    engine->own_eventfd = -1;
    pthread_mutex_init(&engine->growing, NULL);
    sem_init(&engine->leader_awake, 0, 0);
    fvi_hash_init(&engine->by_qp_num);
    fvi_region_user_init(&engine->regions, withdraw_region);
    fvi_recv_queue_init(&engine->shared_receives);
    fvi_background_init(engine);
    return engine;
}

/* ---- Completion queues ---- */

static void destroy_pair(fvi_cq_pair *pair)
{
    for (int direction = 0; direction < FVI_DIRECTIONS; direction++)
        if (pair->cq[direction] && pair->depth[direction])
            fv_destroy_cq(pair->cq[direction]);
    free(pair);
}

static int add_pair(fvi_engine *engine, fvi_error *error)
{
    const fvi_engine_shape *shape = &engine->shape;
    const bool shares = fvi_engine_shares_receives(engine);
    const uint32_t receives = shape->recv_depth + shape->recv_spares;
    uint32_t deepest = FVI_MAX(shape->send_depth, shares ? 1 : receives);
    /* Some cards take twice the entries that are asked for out of their stated limit. */
    uint32_t fit = FVI_MIN(PAIR_REQUESTS, engine->device->card.max_completions / 2) / deepest;
    fvi_cq_pair *pair = calloc(1, sizeof(*pair));
    int code = 0;

    fvi_assert_may_block();
    if (!pair)
        return fvi_error_set(error, ENOMEM, "cannot make completion queues: out of memory");
    /* Only who holds `growing` changes the list. */
    pair->members = pair->vacancies =
        FVI_MIN(engine->cqs ? GROWTH * engine->cqs->members : shape->members, FVI_MAX(fit, 1));
    pair->depth[FVI_OUTGOING] = shape->send_depth * pair->vacancies;
    pair->depth[FVI_INCOMING] = shares ? engine->shared_slots : receives * pair->vacancies;
    if (shares && engine->cqs) {
        pair->cq[FVI_INCOMING] = engine->cqs->cq[FVI_INCOMING];
        pair->depth[FVI_INCOMING] = 0;
        pair->armed[FVI_INCOMING] = true; /* its events name the first pair */
    }
    for (int direction = 0; direction < FVI_DIRECTIONS && pair->depth[direction] && !code;
         direction++)
        code = fv_create_cq(engine->device->port.context, (int)pair->depth[direction], pair,
                            engine->channel, 0, &pair->cq[direction]);
    if (code) {
        destroy_pair(pair);
        return fvi_error_set(error, -code,
                             "cannot make room for send_depth %u and recv_depth %u: %s",
                             shape->send_depth, shape->recv_depth, fv_last_error());
    }
    fvi_engine_lock(engine);
    pair->next = engine->cqs;
    engine->cqs = pair;
    /* Whoever sleeps on the channel already must hear of this pair's completions too. */
    if (pair->next)
        fvi_engine_arm(engine);
    fvi_engine_unlock(engine);
    return 0;
}

static bool take_vacancy(fvi_member *member)
{
    fvi_engine_lock(member->engine);
    fvi_cq_pair *pair = member->engine->cqs;

    while (pair && !pair->vacancies)
        pair = pair->next;
    if (pair)
        pair->vacancies--;
    member->cqs = pair;
    fvi_engine_unlock(member->engine);
    return pair != NULL;
}

int fvi_engine_place(fvi_member *member, fvi_error *error)
{
    fvi_engine *engine = member->engine;
    int code = fvi_error_keep(error, fvi_engine_check(engine));

    if (code || take_vacancy(member))
        return code;
    pthread_mutex_lock(&engine->growing);
    while (!code && !take_vacancy(member))
        code = add_pair(engine, error);
    pthread_mutex_unlock(&engine->growing);
    return code;
}

/* ---- Opening and stopping ---- */

static int open_channel(fvi_engine *engine, fvi_error *error)
{
    fv_comp_channel *channel;

    if (fvi_error_keep(error, fv_create_comp_channel(engine->device->port.context, &channel)))
        return error->code;
    fvi_set_nonblocking(fv_comp_channel_fd(channel));
    fvi_engine_lock(engine);
    engine->channel = channel;
    fvi_engine_unlock(engine);
    return 0;
}

static int open_pool(fvi_engine *engine, fvi_error *error)
{
    const fvi_engine_shape *shape = &engine->shape;
    /* A buffer also takes the result of an atomic. */
    uint32_t size = FVI_MAX(shape->max_message, sizeof(uint64_t));
    uint64_t most = FVI_MIN((uint64_t)shape->send_depth * shape->members, MOST_SEND_BUFFERS);
    fvi_buffers *buffers;
    int code = fvi_send_buffers_create(
        engine->device, fvi_buffers_that_fit(shape->pool_bytes, size, (uint32_t)most), size,
        &buffers, error);

    if (code)
        return code;
    fvi_engine_lock(engine);
    fvi_send_pool_open(&engine->pool, buffers, shape->members);
    fvi_engine_unlock(engine);
    return 0;
}

static int open_shared_receives(fvi_engine *engine, fvi_error *error)
{
    const fvi_engine_shape *shape = &engine->shape;
    fvi_recv_queue *queue = &engine->shared_receives;
    fv_srq_init_attr init = {.attr = {.max_wr = engine->shared_slots, .max_sge = 1}};
    fvi_buffers *buffers;
    fv_srq *srq;

    queue->depth = shape->recv_depth;
    queue->may_put_off = fvi_recv_spares(shape->recv_depth);
    if (fvi_error_keep(error, fv_create_srq(engine->device->pd, &init, &srq)))
        return error->code;

    int code = fvi_recv_buffers_create(engine->device, shape->recv_depth, shape->max_message,
                                       &buffers, error);

    fvi_engine_lock(engine);
    queue->srq = srq;
    if (!code)
        code = fvi_error_keep(error, fvi_recv_queue_add(queue, buffers));
    fvi_engine_attend(engine);
    fvi_engine_unlock(engine);
    return code;
}

int fvi_engine_open(fvi_engine *engine, fvi_error *error)
{
    fvi_assert_may_block();
    if (fvi_observer_add(engine->device, &engine->observer, error) || open_channel(engine, error) ||
        add_pair(engine, error) || open_pool(engine, error))
        return error->code;
    return fvi_engine_shares_receives(engine) ? open_shared_receives(engine, error) : 0;
}

void fvi_engine_stop(fvi_engine *engine)
{
    fvi_engine_lock(engine);
    fv_comp_channel *channel = engine->channel;
    fvi_cq_pair *pairs = engine->cqs;
    fv_srq *srq = engine->shared_receives.srq;
    fvi_buffers *send_buffers = fvi_send_pool_close(&engine->pool);
    bool has_leader = channel && engine->leader;

    engine->channel = NULL;
    engine->cqs = NULL;
    engine->next_in_turn = NULL;
    engine->shared_receives.srq = NULL;
    fvi_region_user_clear(&engine->regions);
    fvi_engine_wake_all(engine);
    fvi_engine_unlock(engine);

    fvi_background_stop(engine);
    while (has_leader && sem_wait(&engine->leader_awake))
        continue;
    free(atomic_exchange(&engine->pool.spare_pieces, NULL));
    if (engine->leaks)
        return;
    if (srq)
        fv_destroy_srq(srq);
    for (fvi_cq_pair *pair; (pair = pairs);) {
        pairs = pair->next;
        destroy_pair(pair);
    }
    /* A removed card's queues cannot be destroyed, and so they hold the channel forever. */
    if (channel && fv_destroy_comp_channel(channel) && fvi_device_is_gone(engine->device, -EIO))
        close(fv_comp_channel_fd(channel));
    fvi_recv_queue_free(&engine->shared_receives);
    fvi_buffers_destroy(send_buffers);
}

void fvi_engine_free(fvi_engine *engine)
{
    fvi_event_fd_close(&engine->event_loop);
    if (engine->own_eventfd >= 0)
        close(engine->own_eventfd);
    fvi_hash_clear(&engine->by_qp_num);
    free(atomic_exchange(&engine->pool.spare_pieces, NULL));
    if (!engine->leaks)
        drop(engine);
}
