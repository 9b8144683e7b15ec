#include "progress/post.h"

#include "base/clock.h"
#include "queue/chain.h"

void fvi_member_fault(fvi_member *member, const fvi_fault *fault)
{
    member->sends.allowed = 0;
    member->engine->on_fault(member, fault);
}

void fvi_member_fail_verb(fvi_member *member)
{
    fvi_error error;

    fvi_error_keep(&error, -EIO);
    fvi_member_fault(member, &(fvi_fault){.kind = FVI_DEVICE_ERROR, .error = &error});
}

void fvi_engine_fail_verb(fvi_engine *engine)
{
    FVI_LIST_FOR_EACH (node, &engine->members)
        fvi_member_fail_verb(FVI_CONTAINER_OF(node, fvi_member, node));
}

static FVI_COLD void provide(fvi_member *member, int need)
{
    fvi_engine *engine = member->engine;
    fvi_background *background = &engine->background;

    if (need < 0) {
        fvi_member_fail_verb(member);
    } else if (need == FVI_NEEDS_LONG_COPY) {
        fvi_job_submit(&engine->device->workers, &member->job);
    } else if (need == FVI_NEEDS_NEWS) {
        if (!member->awaits_news)
            fvi_timer_start(&engine->device->service, &member->read_news,
                            fvi_now() + fvi_mailbox_back_off(member->sends.mailbox));
        member->awaits_news = true;
    } else {
        fvi_list_join(&engine->starved, &member->in_starved);
        if (background->times_starvation)
            return;
        background->times_starvation = true;
        background->returns_seen = engine->pool.returns;
        fvi_timer_start(&engine->device->service, &background->starvation,
                        fvi_now() + FVI_STARVATION);
    }
}

void fvi_member_post(fvi_member *member)
{
    fvi_assert_holds(FVI_ENGINE_LOCK, member->engine);

    int need = fvi_post_backlog(&member->sends);
    bool has_backlog = fvi_send_queue_must_post(&member->sends);

    member->engine->backlogs += (uint32_t)(has_backlog - member->has_backlog);
    member->has_backlog = has_backlog;
    if (FVI_UNLIKELY(need))
        provide(member, need);
}

void fvi_engine_post_starved(fvi_engine *engine)
{
    while (engine->pool.free_count && !fvi_list_is_empty(&engine->starved)) {
        fvi_member *member = FVI_CONTAINER_OF(engine->starved.next, fvi_member, in_starved);

        fvi_list_remove(&member->in_starved);
        fvi_member_post(member);
    }
}
