#include "device/children.h"

#include "base/clock.h"

static void lock(fv_device *device)
{
    fvi_note_locking(FVI_DEVICE_LOCK, device);
    pthread_mutex_lock(&device->lock);
}

static void unlock(fv_device *device)
{
    pthread_mutex_unlock(&device->lock);
    fvi_note_unlocking(FVI_DEVICE_LOCK, device);
}

int fvi_child_add(fv_device *device, fvi_child *child, fvi_error *error)
{
    lock(device);
    int code = fvi_error_keep(error, fvi_device_check_open(device));

    if (!code) {
        fvi_list_append(&device->children, &child->node);
        fvi_device_hold(device);
    }
    unlock(device);
    return code;
}

void fvi_child_remove(fv_device *device, fvi_child *child)
{
    child->kind->abort(child);
    lock(device);
    while (child->visitors)
        pthread_cond_wait(&device->visit_ended, &device->lock);
    fvi_list_remove(&child->node);
    unlock(device);
}

/* Calls `act` for each child with no lock held, until it returns a failure. */
static int visit(fv_device *device, int (*act)(fvi_child *child, void *context), void *context)
{
    int code = 0;

    lock(device);
    for (fvi_list *node = device->children.next; node != &device->children && !code;
         node = node->next) {
        fvi_child *child = FVI_CONTAINER_OF(node, fvi_child, node);

        child->visitors++;
        unlock(device);
        code = act(child, context);
        lock(device);
        child->visitors--;
        pthread_cond_broadcast(&device->visit_ended);
    }
    unlock(device);
    return code;
}

static int abort_child(fvi_child *child, void *unused)
{
    (void)unused;
    child->kind->abort(child);
    return 0;
}

void fvi_children_abort(fv_device *device)
{
    lock(device);
    atomic_store(&device->closed, true);
    unlock(device);
    visit(device, abort_child, NULL);
}

int fvi_child_shutdown(const fv_device *device, fvi_child *child, int64_t timeout_ns)
{
    if (fvi_device_is_inherited(device))
        return 0;

    int code = child->kind->finish(child, timeout_ns);

    return code ? code : child->kind->report_loss(child);
}

int fvi_child_close(const fv_device *device, fvi_child *child, int64_t timeout_ns)
{
    int64_t deadline = fvi_deadline(fvi_now(), timeout_ns);
    fvi_error error;
    int code;

    if (fvi_device_is_inherited(device))
        return 0;
    do
        code = fvi_child_shutdown(device, child, fvi_time_left(deadline));
    while (code == -EINTR);
    fvi_error_keep(&error, code);
    child->kind->abort(child);
    if (code == -ETIMEDOUT)
        return fvi_fail(ETIMEDOUT, "closed with work unfinished: %s", error.text);
    return code ? fvi_error_report(&error) : 0;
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

static int report_loss(fvi_child *child, void *unused)
{
    (void)unused;
    return child->kind->report_loss ? child->kind->report_loss(child) : 0;
}

int fv_device_shutdown(fv_device *device, int64_t timeout_ns)
{
    int64_t deadline = fvi_deadline(fvi_now(), timeout_ns);
    /* The first round waits for none, so that all refuse new posts from the start. */
    shutdown_round round = {0};

    if (fvi_device_is_inherited(device))
        return 0;
    for (;;) {
        visit(device, finish_child, &round);
        if (!round.code)
            return visit(device, report_loss, NULL);

        int64_t left = fvi_time_left(deadline);

        if (round.code != -ETIMEDOUT || !left)
            return round.code;
        round = (shutdown_round){.deadline = fvi_now() + FVI_MIN(left, FVI_SHUTDOWN_ROUND)};
    }
}
