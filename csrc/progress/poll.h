/* Polling completions, and handing each to the member that it belongs to. */
#ifndef FVI_PROGRESS_POLL_H
#define FVI_PROGRESS_POLL_H

#include "progress/engine.h"

/* Handles some of one direction's completions, and returns how many. */
int fvi_engine_poll(fvi_engine *engine, int direction);

/* Handles all that are there now, in one direction or in both. */
void fvi_engine_poll_dry(fvi_engine *engine, int direction);
void fvi_engine_poll_all(fvi_engine *engine);

/* A poll by a user's thread, which tells the service thread that it is not needed. */
static inline int fvi_engine_progress(fvi_engine *engine, int direction)
{
    engine->user_polls[direction]++;
    return fvi_engine_poll(engine, direction);
}

/* The same in both directions, for one pair of completion queues: the next at each call. */
void fvi_engine_progress_in_turn(fvi_engine *engine);

/* Makes the channel's descriptor readable at the next completion, and handles the earlier ones.
 * If it cannot, the present members have failed. */
bool fvi_engine_arm(fvi_engine *engine);

#endif
