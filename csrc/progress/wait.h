/* Waiting on an engine: spinning, then sleeping. */
#ifndef FVI_PROGRESS_WAIT_H
#define FVI_PROGRESS_WAIT_H

#include "progress/engine.h"

typedef struct fvi_awaited {
    bool (*is_ready)(const void *subject); /* must hold once the engine has stopped */
    const void *subject;
    fvi_list *sleepers; /* of the member whose changes matter, or the engine's */
    int direction;      /* which is polled most */
} fvi_awaited;

/* Makes progress until it is ready, and gives up the lock meanwhile. Returns 0, or -ETIMEDOUT with
 * no message, or reports -EINTR or a lack of descriptors through fv_last_error(). */
int fvi_engine_wait(fvi_engine *engine, const fvi_awaited *awaited, int64_t timeout_ns);

#endif
