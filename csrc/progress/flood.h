/* Keeping one peer's unread messages from filling a shared receive queue.
 *
 * They are copied out of the buffers, up to the peer's window. A peer that obeys its window stops
 * there. Any other's messages then keep their buffers, and each that is read frees one. That is
 * all that a fast and honest sender needs. But one that is not being read would keep out the
 * others for good, so an engine may disconnect it. */
#ifndef FVI_PROGRESS_FLOOD_H
#define FVI_PROGRESS_FLOOD_H

#include "progress/engine.h"

/* The shared buffer whose message should be copied out next, or NULL. */
fvi_recv_buffer *fvi_engine_next_to_move(fvi_engine *engine);

/* The member's queue pair has gone, so it can send no more. */
void fvi_flood_end(fvi_member *member);

/* For the engine's timer, after polling: disconnects those that have been in the way too long. */
void fvi_flood_look(fvi_engine *engine);

#endif
