/* Receiving from any rank, and what event loops need for that. */
#include "connection/receive.h"

#include <stdio.h>
#include <string.h>

#include "group/group.h"
#include "poller/ready.h"
#include "progress/poll.h"
#include "progress/wait.h"

static bool is_alone(const fv_group *group)
{
    const fv_connection *self = group->to_self;

    return group->last_ended && group->others_ended == group->own.size - 1 &&
           (!self || fvi_has_ended(self) || fvi_send_queue_is_idle(&self->member.sends));
}

static bool can_receive(const void *subject)
{
    const fv_group *group = subject;

    return !fvi_list_is_empty(&group->poller.engine->arrivals) || group->poller.is_closed ||
           is_alone(group) || group->poller.engine->has_failed;
}

static void compose_silence(const void *failure, char *text, size_t capacity)
{
    snprintf(text, capacity, "timed out in recv: no message has come from any rank%s%s",
             *(const char *)failure ? "; note that " : "", (const char *)failure);
}

static int explain_silence(const fv_group *group)
{
    const char *failure = group->last_ended ? group->last_ended->ending.error.text : "";
    char start[FVI_DETAILS_MAX];
    size_t length = strnlen(failure, sizeof(start) - 1);

    if (*group->trouble)
        return fvi_fail(ETIMEDOUT,
                        "timed out in recv: no message has come from any rank; note that one has "
                        "been kept waiting: %s",
                        group->trouble);
    memcpy(start, failure, length);
    start[length] = '\0';
    fvi_set_lazy_error(compose_silence, start, length + 1);
    return -ETIMEDOUT;
}

/* Returns 0 if another call has reported it already, and this one need not. */
static int report_end(fvi_arrival *end, fv_message *message)
{
    fv_connection *connection = fvi_sender_of(end);
    fvi_ending *ending = &connection->ending;

    fvi_list_remove(&end->in_order);
    if (ending->reported && ending->error.code != -ECONNRESET)
        return 0;
    ending->reported = true;
    *message = (fv_message){.kind = FV_MESSAGE_ENDED, .rank = connection->rank};
    return fvi_fail(-ending->error.code, "cannot recv: %s", ending->error.text);
}

static int report_alone(const fv_group *group, fv_message *message)
{
    const fv_connection *last = group->last_ended;

    *message = (fv_message){.kind = FV_MESSAGE_ENDED, .rank = last->rank};
    return fvi_fail(ECONNRESET, "cannot recv: every other rank has ended%s%s",
                    last->ending.error.code ? "; last of all, " : "", last->ending.error.text);
}

static int receive(fv_group *group, fv_message *message, void *data, size_t capacity,
                   int64_t timeout_ns)
{
    fvi_engine *engine = group->poller.engine;
    const fvi_awaited any = {can_receive, group, &engine->sleepers, FVI_INCOMING};
    int code = 0;

    while (!code) {
        code = fvi_engine_wait(engine, &any, timeout_ns);
        if (code)
            return code == -ETIMEDOUT ? explain_silence(group) : code;
        if (group->poller.is_closed)
            return fvi_group_refuse_closed();
        /* A message to ourselves may have come with the completion of its send. */
        if (fvi_list_is_empty(&engine->arrivals))
            fvi_engine_poll_dry(engine, FVI_INCOMING);
        if (fvi_list_is_empty(&engine->arrivals))
            return engine->has_failed ? fvi_engine_check(engine) : report_alone(group, message);

        fvi_arrival *arrival = FVI_CONTAINER_OF(engine->arrivals.next, fvi_arrival, in_order);

        if (arrival->kind != FV_MESSAGE_ENDED)
            return fvi_receive(arrival, message, data, capacity);
        code = report_end(arrival, message);
    }
    return code;
}

int fv_group_recv(fv_group *group, fv_message *message, void *data, size_t capacity,
                  int64_t timeout_ns)
{
    int code = fvi_engine_enter(group->poller.engine);

    message->kind = 0;
    if (code)
        return code;
    code = receive(group, message, data, capacity, timeout_ns);
    fvi_engine_unlock(group->poller.engine);
    return code;
}

int fv_group_fd(fv_group *group)
{
    return fvi_engine_event_loop_fd(group->poller.engine);
}

int fv_group_arm(fv_group *group)
{
    return fvi_engine_arm_event_loop(group->poller.engine);
}

int fv_group_changed(fv_group *group, uint32_t *ranks, size_t capacity)
{
    int count = fvi_engine_enter(group->poller.engine);

    if (count)
        return count;
    for (const fvi_poller_member *member;
         (size_t)count < capacity && (member = fvi_poller_next_changed(&group->poller));)
        ranks[count++] = member->connection.rank;
    fvi_engine_unlock(group->poller.engine);
    return count;
}
