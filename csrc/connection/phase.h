/* A connection's phase, and what starts its end. */
#ifndef FVI_CONNECTION_PHASE_H
#define FVI_CONNECTION_PHASE_H

#include "connection/connection.h"

/* Enters a phase, or with the present one, takes in a fact that has changed. Works out what may be
 * posted, and wakes those who wait. */
void fvi_connection_set_phase(fv_connection *connection, fvi_phase phase);

/* Unless it has ended already, starts draining. */
void fvi_connection_end(fv_connection *connection, enum fvi_cause cause);
void fvi_connection_fail(fv_connection *connection, const fvi_error *error);

/* The engine's callback. */
void fvi_connection_on_fault(fvi_member *member, const fvi_fault *fault);

/* A step that has failed for good must not give a code that says "the work goes on". */
static inline int fvi_final_code(int code)
{
    if (code == -EAGAIN)
        return -ENOMEM;
    return code == -ETIMEDOUT || code == -EINTR ? -EHOSTUNREACH : code;
}

#endif
