/* What a messenger needs of its connection beyond the public API. None of these needs a lock. */
#ifndef FVI_MESSENGER_CORE_H
#define FVI_MESSENGER_CORE_H

#include <stdatomic.h>
#include <stdbool.h>

#include <flatverbs/connection.h>

#include "base/error.h"
#include "connection/reserved.h"

/* What wakes a messenger's waiters, beside frames. They read it without the messenger's lock. */
typedef struct fvi_wakeups {
    _Atomic uint64_t ticket; /* when it finishes; or 0 */
    atomic_uint changes;     /* counts fvi_core_announce() */
} fvi_wakeups;

fv_device *fvi_core_device(const fv_connection *connection);

/* Sets whether the connection refuses the user's own messages, and returns whether it did. */
bool fvi_core_reserve(fv_connection *connection, bool reserves);

/* Waits for the ticket, for `changes` to differ from `seen`, or, with `reads`, until a receive
 * would not block. Returns how many receives would not; or -EINTR, or -ETIMEDOUT with no message.
 */
int fvi_core_wait(fv_connection *connection, const fvi_wakeups *wakeups, unsigned seen, bool reads,
                  int64_t timeout_ns);

/* Wakes the threads, event loops and poller that wait on the connection. */
void fvi_core_announce(fv_connection *connection, fvi_wakeups *wakeups);

/* If the connection is a poller's, has that ask `has_message` whether it is ready. After a call
 * with NULL it no longer does. The messenger's lock must not be held. */
void fvi_core_set_reader(fv_connection *connection, bool (*has_message)(void *reader),
                         void *reader);

/* Closing the connection need not wait for these tickets, nor report their loss. */
void fvi_core_mark_expendable(fv_connection *connection, uint64_t after, uint64_t through);

/* Ends the connection with `error`. On return the device is done with all memory. */
void fvi_core_fail(fv_connection *connection, const fvi_error *error);

#endif
