/* What the device's threads do for an engine that no user polls, as after write_many and then an
 * MPI barrier: drain backlogs, finish the work that a closing region waits for, and keep shared
 * buffers free. */
#ifndef FVI_PROGRESS_BACKGROUND_H
#define FVI_PROGRESS_BACKGROUND_H

#include "progress/engine.h"

/* These two need no lock. Stopping comes after the engine's channel is taken away. */
void fvi_background_init(fvi_engine *engine);
void fvi_background_stop(fvi_engine *engine);

FVI_COLD void fvi_background_start(fvi_engine *engine);

/* There is now such work. */
static inline void fvi_engine_attend(fvi_engine *engine)
{
    if (engine->background.mode != FVI_LOOKS_OFTEN)
        fvi_background_start(engine);
}

#endif
