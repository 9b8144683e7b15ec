/* The engine's life: it starts with the first context, ends with the last, and stays with the
 * parent at a fork. */
#include "soft/engine.h"
#include "soft/memory.h"

#include <signal.h>
#include <stdlib.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <sys/mman.h>
#include <unistd.h>

#include "base/cancel.h"

/* Taken before the engine's lock. */
static pthread_mutex_t lifecycle = PTHREAD_MUTEX_INITIALIZER;
static soft_engine *current;
static soft_engine *inherited; /* the handles that a child inherits point into these */

soft_engine *fvi_soft_pin(void)
{
    pthread_mutex_lock(&lifecycle);
    if (current)
        fvi_lock_take(&current->lock);
    return current;
}

void fvi_soft_unpin(soft_engine *engine)
{
    if (engine)
        soft_leave(engine);
    pthread_mutex_unlock(&lifecycle);
}

static void close_descriptors(soft_engine *engine)
{
    const int all[] = {engine->listen_fd, engine->epoll_fd, engine->wake_fd, engine->bell_fd};

    for (size_t i = 0; i < FVI_COUNT(all); i++)
        if (all[i] >= 0)
            close(all[i]);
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
        close_descriptors(current);
        FVI_LIST_FOR_EACH (node, &current->links)
            fvi_soft_disown_link(FVI_CONTAINER_OF(node, soft_link, in_engine));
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

void fvi_soft_complain_of_fork(void)
{
    fvi_soft_complain(ECHILD, "this object belongs to the parent process; after fork(), open soft0 "
                              "again and make new ones");
}

static soft_engine *make_engine(void)
{
    soft_engine *engine = calloc(1, sizeof *engine);

    if (!engine)
        return soft_fail_null(ENOMEM, "there is no memory for the device");
    fvi_list *lists[] = {&engine->due,        &engine->busy,     &engine->held,
                         &engine->delaying,   &engine->grounded, &engine->stranded,
                         &engine->links,      &engine->contexts, &engine->self.outlets,
                         &engine->self.inlets};

    for (size_t i = 0; i < FVI_COUNT(lists); i++)
        fvi_list_init(lists[i]);
    for (size_t i = 0; i < SOFT_BELL_BITS; i++)
        fvi_list_init(&engine->bell_lanes[i]);
    engine->bell_fd = engine->listen_fd = engine->epoll_fd = engine->wake_fd = engine->self.fd = -1;
    engine->random = (uint64_t)fvi_now() ^ (uint64_t)getpid() << 32;
    engine->next_index = (uint32_t)soft_random(&engine->random);
    engine->self.engine = engine;
    engine->self.pid = getpid();
    fvi_soft_make_gids(engine->gids);
    return engine;
}

static void free_engine(soft_engine *engine)
{
    FVI_LIST_FOR_EACH (node, &engine->links)
        fvi_soft_close_link(FVI_CONTAINER_OF(node, soft_link, in_engine));
    close_descriptors(engine);
    if (engine->bell)
        munmap(engine->bell, sizeof *engine->bell);
    free(engine->keys.buckets);
    free(engine);
}

static int open_descriptors(soft_engine *engine)
{
    struct epoll_event wake = {.events = EPOLLIN, .data.ptr = &engine->wake_fd};

    engine->bell = fvi_soft_share("flatverbs-bell", sizeof *engine->bell, &engine->bell_fd);
    engine->self.bell = engine->bell;
    if (!engine->bell || (engine->epoll_fd = epoll_create1(EPOLL_CLOEXEC)) < 0 ||
        (engine->wake_fd = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK)) < 0 ||
        epoll_ctl(engine->epoll_fd, EPOLL_CTL_ADD, engine->wake_fd, &wake))
        return soft_fail(errno, "cannot make the device's descriptors: %s",
                         fvi_errno_text(errno).text);
    return fvi_soft_listen(engine);
}

static int start_thread(soft_engine *engine)
{
    sigset_t all, before;
    int error;

    sem_init(&engine->started, 0, 0);
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    error = pthread_create(&engine->thread, NULL, fvi_soft_run_thread, engine);
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    if (error)
        return soft_fail(ENOMEM, "cannot start the device's thread: %s; check `ulimit -u`",
                         fvi_errno_text(error).text);
    /* A thread that is starting holds locks of the runtime, which a fork() would copy as held. */
    while (sem_wait(&engine->started)) {
    }
    return 0;
}

/* Returns it locked. */
static soft_engine *start_engine(void)
{
    soft_engine *engine = make_engine();
    int error;

    if (!engine)
        return NULL;
    fvi_lock_take(&engine->lock);
    if ((error = fvi_soft_check_trace_variable()) || (error = fvi_soft_load_faults(engine)) ||
        (error = fvi_soft_init_keys(engine)) || (error = open_descriptors(engine)) ||
        (error = start_thread(engine))) {
        free_engine(engine);
        errno = error;
        return NULL;
    }
    return engine;
}

soft_engine *fvi_soft_join(fvi_list *context)
{
    soft_engine *engine = fvi_soft_pin();

    if (!engine)
        engine = current = start_engine();
    if (engine)
        fvi_list_append(&engine->contexts, context);
    fvi_soft_unpin(engine);
    return engine;
}

void fvi_soft_quit(soft_engine *engine, fvi_list *context)
{
    fvi_soft_pin();
    fvi_list_remove(context);
    if (!fvi_list_is_empty(&engine->contexts)) {
        fvi_soft_unpin(engine);
        return;
    }
    engine->stopping = true;
    fvi_soft_kick(&engine->self);
    soft_leave(engine);
    pthread_join(engine->thread, NULL);
    free_engine(engine);
    current = NULL;
    fvi_soft_unpin(NULL);
}
