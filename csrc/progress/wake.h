/* Telling those who wait that something has changed. */
#ifndef FVI_PROGRESS_WAKE_H
#define FVI_PROGRESS_WAKE_H

#include "progress/engine.h"

void fvi_sleeper_wake(fvi_sleeper *sleeper);

/* Wakes those on a member's list of sleepers, or on the engine's. */
void fvi_sleepers_wake(fvi_list *sleepers);

void fvi_engine_wake_all(fvi_engine *engine);

/* Wakes only who waits on this member, or on all. */
static inline void fvi_member_notify(fvi_member *member)
{
    fvi_engine *engine = member->engine;

    fvi_assert_holds(FVI_ENGINE_LOCK, engine);
    fvi_list_join(&engine->changed, &member->in_changed);
    if (FVI_UNLIKELY(!fvi_list_is_empty(&member->sleepers)))
        fvi_sleepers_wake(&member->sleepers);
    if (FVI_UNLIKELY(!fvi_list_is_empty(&engine->sleepers)))
        fvi_sleepers_wake(&engine->sleepers);
}

#endif
