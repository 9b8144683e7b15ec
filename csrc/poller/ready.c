#include "poller/ready.h"

#include "progress/poll.h"
#include "progress/wait.h"
#include "progress/wake.h"

static void take_changes(fv_poller *poller)
{
    FVI_LIST_FOR_EACH (node, &poller->engine->changed) {
        fvi_poller_member *member =
            fvi_poller_member_of(fvi_connection_of(FVI_CONTAINER_OF(node, fvi_member, in_changed)));

        fvi_list_remove(node);
        if (!member->is_users)
            continue;
        fvi_list_join(&poller->ready, &member->in_ready);
        fvi_list_join(&poller->unlisted, &member->in_unlisted);
    }
}

fvi_poller_member *fvi_poller_next_changed(fv_poller *poller)
{
    take_changes(poller);

    fvi_list *node = poller->unlisted.next;

    if (node == &poller->unlisted)
        return NULL;
    fvi_list_remove(node);
    return FVI_CONTAINER_OF(node, fvi_poller_member, in_unlisted);
}

int fv_poller_changed(fv_poller *poller, void **contexts, size_t capacity)
{
    int count = fvi_engine_enter(poller->engine);

    if (count)
        return count;
    for (const fvi_poller_member *member;
         (size_t)count < capacity && (member = fvi_poller_next_changed(poller));)
        contexts[count++] = member->context;
    fvi_engine_unlock(poller->engine);
    return count;
}

int fv_poller_watch(fv_connection *member, uint32_t events, void *context)
{
    if (!member->owner || fvi_is_rank(member))
        return fvi_fail(EINVAL, "cannot watch a connection that is no poller's member");
    if (events & ~(uint32_t)FV_READY_FINISHED)
        return fvi_fail(EINVAL, "a member can ask for FV_READY_FINISHED alone, and not %#x",
                        events);

    int code = fvi_engine_enter(fvi_engine_of(member));

    if (code)
        return code;
    fvi_poller_member_of(member)->wants_finished = events;
    fvi_poller_member_of(member)->context = context;
    fvi_member_notify(&member->member);
    fvi_engine_unlock(fvi_engine_of(member));
    return 0;
}

/* ---- Waiting ---- */

static bool is_closed(const fv_connection *connection)
{
    return connection->phase == FVI_CLOSED ||
           (fvi_has_ended(connection) && connection->ending.cause == FVI_BY_CLOSING);
}

/* Whether a reader has a message is for it to say. */
static uint32_t events_of(const fvi_poller_member *member)
{
    const fv_connection *connection = &member->connection;
    const fvi_send_queue *sends = &connection->member.sends;
    bool has_ended = fvi_has_ended(connection);
    bool can_answer = has_ended || member->wants_finished ||
                      fvi_send_queue_has_room(sends, connection->max_message);

    if (is_closed(connection))
        return 0;
    return (has_ended ? FV_READY_ENDED : 0) |
           (connection->member.inbox.count && can_answer && !member->has_message ? FV_READY_MESSAGE
                                                                                 : 0) |
           (member->wants_finished && sends->finished != member->finished_reported
                ? FV_READY_FINISHED
                : 0);
}

static fvi_poller_member *member_at(const fvi_list *node)
{
    return FVI_CONTAINER_OF(node, fvi_poller_member, in_ready);
}

/* Drops from the front of the list those that are no longer ready. */
static bool has_news(const void *subject)
{
    fv_poller *poller = (fv_poller *)subject;

    take_changes(poller);
    FVI_LIST_FOR_EACH (node, &poller->ready) {
        if (member_at(node)->has_message || events_of(member_at(node)))
            return true;
        fvi_list_remove(node);
    }
    return !fvi_list_is_empty(&poller->listeners) || poller->is_closed ||
           poller->engine->has_failed;
}

/* Needs readers_lock too, which keeps the member from being freed. */
static uint32_t ask_reader(const fvi_poller_member *member)
{
    fvi_engine *engine = fvi_engine_of(&member->connection);

    fvi_engine_unlock(engine);
    bool has_message = member->has_message(member->reader);
    fvi_engine_lock(engine);

    return has_message && !is_closed(&member->connection) ? FV_READY_MESSAGE : 0;
}

/* Those that are reported go to the back, behind those for which there was no room. */
static size_t list_members(fv_poller *poller, fv_ready *ready, size_t capacity)
{
    fvi_list reported;
    size_t count = 0;

    fvi_list_init(&reported);
    while (count < capacity && !fvi_list_is_empty(&poller->ready)) {
        fvi_poller_member *member = member_at(poller->ready.next);

        fvi_list_remove(&member->in_ready);

        uint32_t events = member->has_message ? ask_reader(member) : 0;

        events |= events_of(member);
        if (!events)
            continue;
        member->finished_reported = member->connection.member.sends.finished;
        ready[count++] = (fv_ready){&member->connection, NULL, member->context, events, 0};
        fvi_list_remove(&member->in_ready);
        fvi_list_append(&reported, &member->in_ready);
    }
    fvi_list_splice(&poller->ready, &reported);
    return count;
}

static size_t list_listeners(fv_poller *poller, fv_ready *ready, size_t capacity)
{
    fvi_list reported;
    size_t count = 0;

    fvi_list_init(&reported);
    while (count < capacity && !fvi_list_is_empty(&poller->listeners)) {
        fvi_list *node = poller->listeners.next;

        ready[count++] = (fv_ready){.listener = fvi_listener_of(node), .events = FV_READY_CLIENT};
        fvi_list_remove(node);
        fvi_list_append(&reported, node);
    }
    fvi_list_splice(&poller->listeners, &reported);
    return count;
}

/* Listeners and members come first in turn, so that neither kind can fill every call. */
static size_t list_all(fv_poller *poller, fv_ready *ready, size_t capacity)
{
    size_t count = 0;

    if ((poller->listeners_first = !poller->listeners_first))
        count = list_listeners(poller, ready, capacity);
    count += list_members(poller, ready + count, capacity - count);
    if (!poller->listeners_first)
        count += list_listeners(poller, ready + count, capacity - count);
    return count;
}

static size_t list_with_readers(fv_poller *poller, fv_ready *ready, size_t capacity)
{
    fvi_engine_unlock(poller->engine);
    pthread_mutex_lock(&poller->readers_lock);
    fvi_engine_lock(poller->engine);
    size_t count = list_all(poller, ready, capacity);

    pthread_mutex_unlock(&poller->readers_lock);
    /* Another thread may have found the list empty meanwhile. */
    if (count)
        fvi_sleepers_wake(&poller->engine->sleepers);
    return count;
}

static int wait_for_news(fv_poller *poller, fv_ready *ready, size_t capacity, int64_t timeout_ns)
{
    fvi_engine *engine = poller->engine;
    const fvi_awaited news = {has_news, poller, &engine->sleepers, FVI_INCOMING};
    int64_t deadline = poller->readers ? fvi_deadline(fvi_now(), timeout_ns) : 0;

    /* Waiting polls no more than it must, so those that are ready could keep others unheard. */
    const bool skipped_outgoing = engine->user_polls[FVI_OUTGOING] == poller->outgoing_polls;

    poller->outgoing_polls = engine->user_polls[FVI_OUTGOING];
    if (skipped_outgoing || has_news(poller))
        fvi_engine_progress_in_turn(engine);
    for (;;) {
        int code = fvi_engine_wait(engine, &news, timeout_ns);

        if (code)
            return code == -ETIMEDOUT ? 0 : code;
        if (poller->is_closed)
            return fvi_fail(EBADF, "the poller is closed");

        size_t count = (poller->readers ? list_with_readers : list_all)(poller, ready, capacity);

        if (count)
            return (int)count;
        if (engine->has_failed)
            return fvi_engine_check(engine);
        /* It was a reader's news, and made no whole message. */
        if (deadline && !(timeout_ns = fvi_time_left(deadline)))
            return 0;
    }
}

/* Readable while anything may be ready, and otherwise armed. */
static void update_fd(fv_poller *poller, bool has_reported)
{
    if (!has_reported)
        fvi_event_fd_arm(poller->engine, &poller->fd);
    if (has_reported || has_news(poller))
        fvi_event_fd_signal(&poller->fd);
}

int fv_poller_wait(fv_poller *poller, fv_ready *ready, size_t capacity, int64_t timeout_ns)
{
    if (!capacity)
        return fvi_fail(EINVAL, "cannot wait on a poller with room for no entry");

    int result = fvi_engine_enter(poller->engine);

    if (result)
        return result;
    result = wait_for_news(poller, ready, FVI_MIN(capacity, INT32_MAX), timeout_ns);
    if (poller->fd.fd >= 0)
        update_fd(poller, result != 0);
    fvi_engine_unlock(poller->engine);
    return result;
}

int fv_poller_fd(fv_poller *poller)
{
    int result = fvi_engine_enter(poller->engine);

    if (result)
        return result;

    bool is_new = poller->fd.fd < 0;

    result = fvi_event_fd_open(poller->engine, &poller->fd);
    if (is_new && result >= 0)
        update_fd(poller, false);
    fvi_engine_unlock(poller->engine);
    return result;
}
