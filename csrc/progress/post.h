/* Moving members' backlogs into the device, and reporting faults. */
#ifndef FVI_PROGRESS_POST_H
#define FVI_PROGRESS_POST_H

#include "progress/engine.h"

/* Posts as much of the member's backlog as can go now, and arranges for what else it needs. */
void fvi_member_post(fvi_member *member);

/* Lets the members that are in line for a send buffer post, while there are any. */
void fvi_engine_post_starved(fvi_engine *engine);

/* Stops the member's posting, and calls the engine's callback. */
FVI_COLD void fvi_member_fault(fvi_member *member, const fvi_fault *fault);

/* The same for a verb that has just failed on this thread, for one member or for all. */
FVI_COLD void fvi_member_fail_verb(fvi_member *member);
FVI_COLD void fvi_engine_fail_verb(fvi_engine *engine);

/* If the send pool has been still for this long, stalled peers are taken to hold it. */
#define FVI_STARVATION (10 * FVI_MILLISECOND)

#endif
