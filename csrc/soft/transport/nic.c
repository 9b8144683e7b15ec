/* The NIC's life: it starts with the first context, ends with the last, and stays with the
 * parent at a fork. */
#include "soft/transport/nic.h"

#include <stdlib.h>

#include "base/cancel.h"
#include "base/thread.h"
#include "soft/faults/setting.h"
#include "soft/transport/inject.h"
#include "soft/transport/multicast.h"
#include "soft/transport/path.h"
#include "soft/transport/progress.h"
#include "soft/transport/serve.h"

/* Taken before the NIC's lock. */
static pthread_mutex_t lifecycle = PTHREAD_MUTEX_INITIALIZER;
static soft_nic *current;
static soft_nic *inherited; /* the handles that a child inherits point into these */

soft_nic *fvi_soft_pin(void)
{
    pthread_mutex_lock(&lifecycle);
    if (current)
        fvi_lock_take(&current->lock);
    return current;
}

void fvi_soft_unpin(soft_nic *nic)
{
    if (nic)
        soft_leave(nic);
    pthread_mutex_unlock(&lifecycle);
}

static void before_fork(void)
{
    fvi_soft_pin();
}

static void after_fork_in_parent(void)
{
    fvi_soft_unpin(current);
}

static void after_fork_in_child(void)
{
    FVI_UNCANCELLABLE;
    if (current) {
        current->lock.abandoned = true;
        fvi_soft_disown_node(&current->node);
        for (int index = 0; index < SOFT_MAX_QPS; index++)
            if (current->qps[index])
                fvi_soft_detach_all(current->qps[index]);
        current->ancestor = inherited;
        inherited = current;
        current = NULL;
    }
    fvi_soft_unpin(NULL);
}

__attribute__((constructor)) static void watch_forks(void)
{
    pthread_atfork(before_fork, after_fork_in_parent, after_fork_in_child);
}

static soft_nic *make_nic(void)
{
    soft_nic *nic = calloc(1, sizeof *nic);

    if (!nic)
        return soft_fail_null(ENOMEM, "there is no memory for the device");
    fvi_list_init(&nic->held);
    fvi_list_init(&nic->delaying);
    fvi_list_init(&nic->awaiting_port);
    fvi_list_init(&nic->contexts);
    fvi_soft_init_node(&nic->node, fvi_soft_adopt_lane);
    nic->random = (uint64_t)fvi_now() ^ (uint64_t)getpid() << 32;
    nic->next_index = (uint32_t)soft_random(&nic->random);
    fvi_soft_make_gids(nic->gids);
    return nic;
}

static void free_nic(soft_nic *nic)
{
    fvi_soft_close_node(&nic->node);
    free(nic->keys.buckets);
    free(nic);
}

static int start_thread(soft_nic *nic)
{
    int error;

    sem_init(&nic->started, 0, 0);
    if ((error = fvi_thread_start(&nic->thread, fvi_soft_run_thread, nic)))
        return soft_fail(ENOMEM, "cannot start the device's thread: %s; check `ulimit -u`",
                         fvi_errno_text(error).text);
    /* A thread that is starting holds locks of the runtime, which a fork() would copy as held. */
    while (sem_wait(&nic->started)) {
    }
    return 0;
}

/* Returns it locked. */
static soft_nic *start_nic(void)
{
    soft_nic *nic = make_nic();
    fv_soft_faults faults;
    int error;

    if (!nic)
        return NULL;
    fvi_lock_take(&nic->lock);
    if ((error = fvi_soft_check_trace_variable()) || (error = fvi_soft_load_faults(&faults)) ||
        (error = fvi_soft_init_keys(nic)) ||
        (error = fvi_soft_open_node(&nic->node, soft_random(&nic->random))) ||
        (error = start_thread(nic))) {
        free_nic(nic);
        errno = error;
        return NULL;
    }
    fvi_soft_apply_faults(nic, &faults);
    return nic;
}

soft_nic *fvi_soft_join(fvi_list *context)
{
    soft_nic *nic = fvi_soft_pin();

    if (!nic)
        nic = current = start_nic();
    if (nic) {
        fvi_list_append(&nic->contexts, context);
        FVI_CONTAINER_OF(context, soft_context, in_nic)->has_failed = nic->faults.has_failed;
    }
    fvi_soft_unpin(nic);
    return nic;
}

void fvi_soft_quit(soft_nic *nic, fvi_list *context)
{
    fvi_soft_pin();
    fvi_list_remove(context);
    if (!fvi_list_is_empty(&nic->contexts)) {
        fvi_soft_unpin(nic);
        return;
    }
    nic->stopping = true;
    fvi_soft_kick(&nic->node.self);
    soft_leave(nic);
    pthread_join(nic->thread, NULL);
    free_nic(nic);
    current = NULL;
    fvi_soft_unpin(NULL);
}
