#include "device/parent.h"

#include "base/clock.h"
#include "base/lock_order.h"

/* Nothing tells when one of many has finished and can say goodbye. So while a shutdown waits for
 * one of them, it looks at the others this often. */
#define ROUND (10 * FVI_MILLISECOND)

static void lock(fvi_parent *parent)
{
    fvi_note_locking(FVI_PARENT_LOCK, parent);
    pthread_mutex_lock(&parent->lock);
}

static void unlock(fvi_parent *parent)
{
    pthread_mutex_unlock(&parent->lock);
    fvi_note_unlocking(FVI_PARENT_LOCK, parent);
}

void fvi_parent_init(fvi_parent *parent, void (*destroy)(fvi_parent *parent))
{
    parent->generation = fvi_generation;
    atomic_init(&parent->references, 1);
    parent->destroy = destroy;
    pthread_mutex_init(&parent->lock, NULL);
    pthread_cond_init(&parent->visit_ended, NULL);
    fvi_list_init(&parent->children);
}

void fvi_parent_hold(fvi_parent *parent)
{
    atomic_fetch_add_explicit(&parent->references, 1, memory_order_relaxed);
}

void fvi_parent_drop(fvi_parent *parent)
{
    if (atomic_fetch_sub_explicit(&parent->references, 1, memory_order_acq_rel) == 1)
        parent->destroy(parent);
}

/* ---- All children ---- */

/* Calls `act` for each child with no lock held, until it returns a failure. */
static int visit(fvi_parent *parent, int (*act)(fvi_child *child, void *context), void *context)
{
    int code = 0;

    lock(parent);
    parent->is_ending = true;
    for (fvi_list *node = parent->children.next; node != &parent->children && !code;
         node = node->next) {
        fvi_child *child = FVI_CONTAINER_OF(node, fvi_child, node);

        child->visitors++;
        unlock(parent);
        code = act(child, context);
        lock(parent);
        child->visitors--;
        pthread_cond_broadcast(&parent->visit_ended);
    }
    unlock(parent);
    return code;
}

/* One look at each child. Those with unfinished work are waited for, up to one deadline. */
typedef struct shutdown_round {
    int64_t deadline;
    int code;
} shutdown_round;

static int finish_child(fvi_child *child, void *context)
{
    shutdown_round *round = context;
    int code = child->kind->finish ? child->kind->finish(child, fvi_time_left(round->deadline)) : 0;

    round->code = code ? code : round->code;
    return code == -ETIMEDOUT ? 0 : code;
}

int fvi_parent_finish(fvi_parent *parent, int64_t timeout_ns)
{
    int64_t deadline = fvi_deadline(fvi_now(), timeout_ns);
    /* The first round waits for none, so that all refuse new posts from the start. */
    shutdown_round round = {0};

    for (;;) {
        visit(parent, finish_child, &round);

        int64_t now = fvi_now();

        if (round.code != -ETIMEDOUT || now >= deadline)
            return round.code;
        round = (shutdown_round){.deadline = FVI_MIN(deadline, now + ROUND)};
    }
}

static int report_loss(fvi_child *child, void *unused)
{
    (void)unused;
    return child->kind->report_loss ? child->kind->report_loss(child) : 0;
}

int fvi_parent_report_loss(fvi_parent *parent)
{
    return visit(parent, report_loss, NULL);
}

static int abort_child(fvi_child *child, void *unused)
{
    (void)unused;
    child->kind->abort(child);
    return 0;
}

void fvi_parent_abort(fvi_parent *parent)
{
    visit(parent, abort_child, NULL);
}

/* ---- One child ---- */

int fvi_child_add(fvi_parent *parent, fvi_child *child, fvi_error *error)
{
    lock(parent);
    bool is_ending = parent->is_ending;

    if (!is_ending) {
        child->parent = parent;
        fvi_list_append(&parent->children, &child->node);
        fvi_parent_hold(parent);
    }
    unlock(parent);
    return is_ending ? fvi_error_set(error, EBADF, "the device, poller or group is being closed")
                     : 0;
}

fvi_parent *fvi_child_remove(fvi_child *child)
{
    fvi_parent *parent = child->parent;

    child->kind->abort(child);
    lock(parent);
    while (child->visitors)
        pthread_cond_wait(&parent->visit_ended, &parent->lock);
    fvi_list_remove(&child->node);
    unlock(parent);
    return parent;
}

int fvi_child_shutdown(fvi_child *child, int64_t timeout_ns)
{
    if (fvi_parent_is_inherited(child->parent))
        return 0;

    int code = child->kind->finish(child, timeout_ns);

    return code ? code : child->kind->report_loss(child);
}

int fvi_child_close(fvi_child *child, int64_t timeout_ns)
{
    int64_t deadline = fvi_deadline(fvi_now(), timeout_ns);
    fvi_error error;
    int code;

    do
        code = fvi_child_shutdown(child, fvi_time_left(deadline));
    while (code == -EINTR);
    fvi_error_keep(&error, code);
    fvi_child_abort(child);
    if (code == -ETIMEDOUT)
        return fvi_fail(ETIMEDOUT, "closed with work unfinished: %s", error.text);
    return code ? fvi_error_report(&error) : 0;
}

void fvi_child_abort(fvi_child *child)
{
    if (!fvi_parent_is_inherited(child->parent))
        child->kind->abort(child);
}
