/* A descriptor on which an event loop waits for an engine. */
#ifndef FVI_PROGRESS_EVENT_FD_H
#define FVI_PROGRESS_EVENT_FD_H

#include "progress/engine.h"

/* These two need no lock. */
void fvi_event_fd_init(fvi_event_fd *self);
void fvi_event_fd_close(const fvi_event_fd *self);

/* Returns the descriptor, which is made at the first call. Reports through fv_last_error(). */
int fvi_event_fd_open(const fvi_engine *engine, fvi_event_fd *self);

/* Makes it readable at the next change to any member; or at once. */
void fvi_event_fd_arm(fvi_engine *engine, fvi_event_fd *self);
void fvi_event_fd_signal(fvi_event_fd *self);

/* The public calls for the engine's own. They take the lock themselves. */
int fvi_engine_event_loop_fd(fvi_engine *engine);
int fvi_engine_arm_event_loop(fvi_engine *engine);

#endif
