#include "messenger/core.h"

#include "connection/drain.h"
#include "connection/phase.h"
#include "poller/poller.h"
#include "progress/wait.h"
#include "progress/wake.h"

typedef struct waiter {
    const fv_connection *connection;
    const fvi_wakeups *wakeups;
    unsigned seen;
    bool reads;
} waiter;

fv_device *fvi_core_device(const fv_connection *connection)
{
    return fvi_device_of(connection);
}

bool fvi_core_reserve(fv_connection *connection, bool reserves)
{
    return atomic_exchange(&connection->has_messenger, reserves);
}

static int count_readable(const waiter *self)
{
    const fv_connection *connection = self->connection;

    return self->reads ? (int)connection->member.inbox.count + fvi_has_ended(connection) : 0;
}

static bool has_news(const void *subject)
{
    const waiter *self = subject;
    uint64_t ticket = self->wakeups->ticket;

    return count_readable(self) || self->wakeups->changes != self->seen ||
           (ticket && self->connection->member.sends.finished >= ticket);
}

int fvi_core_wait(fv_connection *connection, const fvi_wakeups *wakeups, unsigned seen, bool reads,
                  int64_t timeout_ns)
{
    fvi_engine *engine = fvi_engine_of(connection);
    const waiter self = {connection, wakeups, seen, reads};
    const fvi_awaited news = {has_news, &self, &connection->member.sleepers,
                              wakeups->ticket ? FVI_OUTGOING : FVI_INCOMING};

    fvi_engine_lock(engine);
    int result = fvi_engine_wait(engine, &news, timeout_ns);

    if (!result)
        result = count_readable(&self);
    fvi_engine_unlock(engine);
    return result;
}

void fvi_core_announce(fv_connection *connection, fvi_wakeups *wakeups)
{
    fvi_engine_lock(fvi_engine_of(connection));
    wakeups->changes++;
    fvi_member_notify(&connection->member);
    fvi_engine_unlock(fvi_engine_of(connection));
}

void fvi_core_set_reader(fv_connection *connection, bool (*has_message)(void *reader), void *reader)
{
    fvi_poller_set_reader(connection, has_message, reader);
}

void fvi_core_mark_expendable(fv_connection *connection, uint64_t after, uint64_t through)
{
    fvi_engine_lock(fvi_engine_of(connection));
    connection->expendable.after = after;
    connection->expendable.through = through;
    fvi_engine_unlock(fvi_engine_of(connection));
}

void fvi_core_fail(fv_connection *connection, const fvi_error *error)
{
    fvi_engine_lock(fvi_engine_of(connection));
    fvi_connection_fail(connection, error);
    fvi_connection_await_end(connection);
    fvi_engine_unlock(fvi_engine_of(connection));
}
