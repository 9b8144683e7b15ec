#include "connection/admit.h"

#include "connection/diagnose.h"
#include "connection/outcome.h"
#include "progress/background.h"
#include "progress/poll.h"
#include "progress/post.h"
#include "progress/wait.h"

typedef struct applicant {
    fv_connection *connection;
    fvi_needs needs;
} applicant;

static bool awaits_limit(const applicant *self)
{
    return self->needs.message > self->connection->longest_send &&
           self->needs.message <= self->connection->max_message;
}

static bool has_room(const applicant *self)
{
    const fvi_send_queue *queue = &self->connection->member.sends;

    if (self->needs.flags & FVI_POST_UNLIMITED)
        return true;
    return self->needs.flags & FV_POST_OVERFLOW
               ? fvi_send_queue_can_overflow(queue, self->needs.copied_bytes)
               : fvi_send_queue_has_room(queue, self->needs.copied_bytes) && !awaits_limit(self);
}

static bool may_go_on(const void *subject)
{
    const applicant *self = subject;

    return !self->connection->accepts_posts || has_room(self);
}

static int await_room(const applicant *self)
{
    fv_connection *connection = self->connection;
    const fvi_awaited room = {may_go_on, self, &connection->member.sleepers, FVI_OUTGOING};
    bool waits = !(self->needs.flags & (FV_POST_NO_WAIT | FV_POST_OVERFLOW));
    int code = fvi_engine_wait(fvi_engine_of(connection), &room,
                               waits ? connection->options.post_timeout_ns : 0);

    if (code != -ETIMEDOUT)
        return code;
    if (self->needs.flags & FV_POST_OVERFLOW)
        return fvi_fail(ENOBUFS,
                        "nothing was posted: unfinished work for %s has reached the hard limit of "
                        "%s; wait for some of it first",
                        connection->peer.name, fvi_size_text(FVI_HARD_LIMIT).text);
    /* An idle queue is full only of another thread's copy, which is still being made. */
    if (!waits || (fvi_send_queue_is_idle(&connection->member.sends) && !awaits_limit(self)))
        return fvi_explain_full_backlog(connection);
    return awaits_limit(self)
               ? fvi_explain_slow_setup(connection)
               : fvi_explain_stall(connection, "room in the backlog, so nothing was posted");
}

/* Waiting gives up the lock, so after each step all is checked again. */
int fvi_admit_slowly(fv_connection *connection, fvi_needs needs)
{
    fvi_region_user *regions = &fvi_engine_of(connection)->regions;
    fvi_send_queue *queue = &connection->member.sends;
    const applicant self = {connection, needs};
    fvi_error error;
    int code = 0;

    while (!code) {
        if (!connection->accepts_posts) {
            code = fvi_connection_require_peer(connection);
        } else if (needs.message > connection->max_message) {
            fvi_describe_too_long(connection, needs.message, &error);
            code = fvi_error_report(&error);
        } else if (needs.region && !fvi_region_find_use(regions, needs.region)) {
            code = fvi_region_add_use(regions, needs.region, &error) ? fvi_error_report(&error) : 0;
        } else if (!has_room(&self)) {
            code = await_room(&self);
        } else if (fvi_send_queue_has_entry(queue) || fvi_send_queue_grow(queue)) {
            break;
        } else {
            code = fvi_fail(ENOMEM, "nothing was posted: no memory for a longer backlog");
        }
    }
    return code;
}

int64_t fvi_submit(fv_connection *connection)
{
    fvi_member *member = &connection->member;
    int64_t ticket = (int64_t)++member->sends.last;

    fvi_member_post(member);
    if (member->has_backlog)
        fvi_engine_progress(member->engine, FVI_OUTGOING);
    /* Someone has to finish what is still left. */
    if (member->has_backlog)
        fvi_engine_attend(member->engine);
    fvi_engine_unlock(member->engine);
    return ticket;
}
