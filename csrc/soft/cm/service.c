#include "soft/cm/service.h"

#include <semaphore.h>
#include <sys/epoll.h>
#include <sys/timerfd.h>

#include "base/cancel.h"
#include "base/thread.h"
#include "soft/cm/handshake.h"
#include "soft/soft.h"
#include "soft/verbs/verbs.h"

enum { EVENTS_AT_ONCE = 64 };

static sem_t started;

/* A listener's turn adds identifiers at the end and frees only those, so the walk is safe. */
static void expire_all(soft_cm_manager *manager)
{
    int64_t now = fvi_now();
    uint64_t expirations;

    if (read(manager->timer_fd, &expirations, sizeof expirations) < 0)
        return;
    manager->wake_at = FVI_NEVER;
    FVI_LIST_FOR_EACH (node, &manager->ids) {
        soft_cm_id *id = FVI_CONTAINER_OF(node, soft_cm_id, in_manager);

        if (id->deadline <= now)
            fvi_soft_cm_expire(id);
        else
            fvi_soft_cm_set_deadline(id, id->deadline);
    }
}

static void *run(void *argument)
{
    soft_cm_manager *manager = argument;
    struct epoll_event events[EVENTS_AT_ONCE];

    pthread_setname_np(pthread_self(), "flatverbs-cm");
    sem_post(&started);
    for (;;) {
        int count = epoll_wait(manager->epoll_fd, events, EVENTS_AT_ONCE, -1);

        if (count < 0 && errno != EINTR)
            return NULL; /* the program has closed our descriptor */
        fvi_soft_cm_lock();
        /* A number may be another socket's by now, which then just has nothing to read. */
        for (int i = 0; i < count; i++) {
            if (events[i].data.fd == manager->timer_fd)
                expire_all(manager);
            else if (manager->by_socket[events[i].data.fd])
                fvi_soft_cm_serve(manager->by_socket[events[i].data.fd]);
        }
        fvi_soft_cm_unlock();
    }
}

static int open_and_run(soft_cm_manager *manager)
{
    pthread_t thread;
    int error;

    if ((manager->epoll_fd = epoll_create1(EPOLL_CLOEXEC)) < 0 ||
        (manager->timer_fd = timerfd_create(CLOCK_MONOTONIC, TFD_CLOEXEC | TFD_NONBLOCK)) < 0 ||
        epoll_ctl(manager->epoll_fd, EPOLL_CTL_ADD, manager->timer_fd,
                  &(struct epoll_event){.events = EPOLLIN, .data.fd = manager->timer_fd}))
        return soft_fail(errno, "cannot make rdma_cm's descriptors: %s",
                         fvi_errno_text(errno).text);
    sem_init(&started, 0, 0);
    if ((error = fvi_thread_start(&thread, run, manager)))
        return soft_fail(ENOMEM, "cannot start rdma_cm's thread: %s; check `ulimit -u`",
                         fvi_errno_text(error).text);
    pthread_detach(thread);
    /* A thread that is starting holds locks of the runtime, which a fork() would copy as held. */
    while (sem_wait(&started)) {
    }
    return 0;
}

static int start_thread(soft_cm_manager *manager)
{
    int error = manager->epoll_fd < 0 ? open_and_run(manager) : 0;

    if (!error)
        return 0;
    if (manager->epoll_fd >= 0)
        close(manager->epoll_fd);
    if (manager->timer_fd >= 0)
        close(manager->timer_fd);
    manager->epoll_fd = manager->timer_fd = -1;
    return error;
}

static int open_device(soft_cm_device *device)
{
    int error;

    if (!(device->context = fvi_soft_open_device(fvi_soft_driver.get_device_list(NULL)[0])))
        return errno;
    fvi_soft_query_gid(device->context, SOFT_CM_PORT, SOFT_CM_GID_INDEX, &device->gid);
    if ((device->pd = fvi_soft_alloc_pd(device->context)))
        return 0;
    error = errno;
    fvi_soft_close_device(device->context);
    return error;
}

/* One that has failed stays open, since identifiers still lend it to the program. */
static bool is_usable(const soft_cm_device *device)
{
    return device->context && !soft_context_of(device->context)->has_failed;
}

int fvi_soft_cm_start(soft_cm_device *device)
{
    FVI_UNCANCELLABLE;
    soft_cm_device opened;
    int error;

    fvi_soft_cm_lock();
    *device = fvi_soft_cm.device;
    fvi_soft_cm_unlock();
    if (is_usable(device))
        return 0;
    if ((error = open_device(&opened)))
        return error;
    fvi_soft_cm_lock();
    if (!(error = start_thread(&fvi_soft_cm)) && !is_usable(&fvi_soft_cm.device))
        fvi_soft_cm.device = opened;
    *device = fvi_soft_cm.device;
    fvi_soft_cm_unlock();
    if (device->context != opened.context)
        fvi_soft_close_device(opened.context);
    return error;
}
