#include "progress/wake.h"

#include "base/descriptor.h"

void fvi_sleeper_wake(fvi_sleeper *sleeper)
{
    fvi_list_remove(&sleeper->in_subject);
    fvi_list_remove(&sleeper->in_threads);
    fvi_eventfd_signal(sleeper->fd);
}

void fvi_sleepers_wake(fvi_list *sleepers)
{
    FVI_LIST_FOR_EACH (node, sleepers)
        fvi_sleeper_wake(FVI_CONTAINER_OF(node, fvi_sleeper, in_subject));
}

void fvi_engine_wake_all(fvi_engine *engine)
{
    fvi_sleepers_wake(&engine->sleepers);
    FVI_LIST_FOR_EACH (node, &engine->threads)
        fvi_sleeper_wake(FVI_CONTAINER_OF(node, fvi_sleeper, in_threads));
}
