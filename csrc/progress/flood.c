#include "progress/flood.h"

#include "base/clock.h"
#include "progress/post.h"

/* Several looks, so that one long pause of the program's counts for little. */
#define LOOK       (250 * FVI_MILLISECOND)
#define MOST_LOOKS 4

static void time_floods(fvi_engine *engine)
{
    fvi_background *background = &engine->background;

    if (background->times_floods || fvi_list_is_empty(&engine->flooding))
        return;
    background->times_floods = true;
    background->polls_at_floods = engine->user_polls[FVI_INCOMING];
    fvi_timer_start(&engine->device->service, &background->floods, fvi_now() + LOOK);
}

/* A peer that has not used up its window may send one message more. One that has gone has no more
 * than the buffers held. */
static bool may_copy_out(fvi_engine *engine, const fvi_arrival *arrival)
{
    fvi_member *member = FVI_CONTAINER_OF(arrival->inbox, fvi_member, inbox);
    const fvi_engine_shape *shape = &engine->shape;
    const bool has_room = engine->shared_receives.cost_copied < shape->all_windows;

    if (member->inbox.cost_copied + fvi_arrival_cost(arrival) <=
        shape->window + shape->max_message + FVI_MESSAGE_OVERHEAD)
        return has_room;
    if (!shape->disconnects_floods)
        return false;
    if (!member->bound_at)
        return has_room;
    fvi_list_join(&engine->flooding, &member->in_flooding);
    time_floods(engine);
    return false;
}

/* The newest, since the oldest are read first. */
fvi_recv_buffer *fvi_engine_next_to_move(fvi_engine *engine)
{
    fvi_recv_queue *queue = &engine->shared_receives;

    while (fvi_recv_queue_runs_low(queue)) {
        fvi_recv_buffer *buffer = FVI_CONTAINER_OF(queue->movable.previous, fvi_recv_buffer, node);

        if (may_copy_out(engine, &buffer->arrival))
            return buffer;
        fvi_list_remove(&buffer->node);
        fvi_list_append(&buffer->arrival.inbox->over_cap, &buffer->node);
    }
    return NULL;
}

void fvi_flood_end(fvi_member *member)
{
    fvi_list_remove(&member->in_flooding);
    fvi_list_splice(&member->receives->movable, &member->inbox.over_cap);
}

static void look_at(fvi_member *member, bool keeps_others_out)
{
    const fvi_inbox *inbox = &member->inbox;

    if (inbox->cost_read != member->read_when_flooding)
        member->looks_unread = 0;
    else
        member->looks_unread += keeps_others_out;
    member->read_when_flooding = inbox->cost_read;
    if (fvi_list_is_empty(&inbox->over_cap))
        fvi_list_remove(&member->in_flooding);
    else if (member->looks_unread >= MOST_LOOKS)
        fvi_member_fault(member, &(fvi_fault){.kind = FVI_FLOODED});
}

void fvi_flood_look(fvi_engine *engine)
{
    const bool wants_messages =
        engine->user_polls[FVI_INCOMING] != engine->background.polls_at_floods ||
        !fvi_list_is_empty(&engine->threads) || !fvi_list_is_empty(&engine->sleepers);
    const bool is_full = !fvi_recv_queue_free_buffers(&engine->shared_receives);

    FVI_LIST_FOR_EACH (node, &engine->flooding)
        look_at(FVI_CONTAINER_OF(node, fvi_member, in_flooding), wants_messages && is_full);
    engine->background.times_floods = false;
    time_floods(engine);
}
