#include "soft/cm/state.h"

#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/timerfd.h>
#include <unistd.h>

#include "base/cancel.h"

enum { DEFAULT_ACK_TIMEOUT = 17 }; /* the kernel's for RoCE: 0.5 s */

soft_cm_manager fvi_soft_cm = {.lock = PTHREAD_MUTEX_INITIALIZER,
                               .ids = {&fvi_soft_cm.ids, &fvi_soft_cm.ids},
                               .epoll_fd = -1,
                               .timer_fd = -1,
                               .wake_at = FVI_NEVER};

static int holders_cancel_state;

void fvi_soft_cm_lock(void)
{
    int before = fvi_disable_cancellation();

    pthread_mutex_lock(&fvi_soft_cm.lock);
    holders_cancel_state = before;
}

void fvi_soft_cm_unlock(void)
{
    int before = holders_cancel_state;

    pthread_mutex_unlock(&fvi_soft_cm.lock);
    fvi_restore_cancellation(&before);
}

int fvi_soft_cm_check_generation(unsigned generation)
{
    if (generation == fvi_soft_cm.generation)
        return 0;
    fvi_soft_complain_of_fork();
    return ECHILD;
}

int fvi_soft_cm_enter(unsigned generation)
{
    if (fvi_soft_cm_check_generation(generation))
        return ECHILD;
    fvi_soft_cm_lock();
    return 0;
}

static void close_descriptor(int *fd)
{
    if (*fd >= 0)
        close(*fd);
    *fd = -1;
}

/* Copies of the sockets would keep the parent's ports and connections after its death. */
static void after_fork_in_child(void)
{
    soft_cm_manager *manager = &fvi_soft_cm;

    FVI_LIST_FOR_EACH (node, &manager->ids) {
        soft_cm_id *id = FVI_CONTAINER_OF(node, soft_cm_id, in_manager);

        close_descriptor(&id->port_fd);
        close_descriptor(&id->socket_fd);
    }
    close_descriptor(&manager->epoll_fd);
    close_descriptor(&manager->timer_fd);
    fvi_list_remove(&manager->ids);
    free(manager->by_socket);
    manager->by_socket = NULL;
    manager->sockets = 0;
    manager->device = (soft_cm_device){0};
    manager->wake_at = FVI_NEVER;
    manager->generation++;
    fvi_soft_cm_unlock();
}

__attribute__((constructor)) static void watch_forks(void)
{
    pthread_atfork(fvi_soft_cm_lock, fvi_soft_cm_unlock, after_fork_in_child);
}

soft_cm_id *fvi_soft_cm_new_id(soft_cm_device device, uint32_t space, uint32_t qp_type)
{
    soft_cm_id *id = calloc(1, sizeof *id);

    if (!id)
        return NULL;
    id->native.ps = id->binding.space = space;
    id->native.qp_type = qp_type;
    id->generation = fvi_soft_cm.generation;
    id->device = device;
    id->ack_timeout = DEFAULT_ACK_TIMEOUT;
    id->port_fd = id->socket_fd = -1;
    id->deadline = FVI_NEVER;
    id->ours.qp_type = (uint8_t)qp_type;
    id->ours.psn = (uint32_t)fvi_now() & 0xffffff;
    fvi_list_init(&id->spare_events);
    fvi_list_init(&id->groups);
    fvi_list_append(&fvi_soft_cm.ids, &id->in_manager);
    return id;
}

void fvi_soft_cm_free_port(soft_cm_id *id)
{
    close_descriptor(&id->port_fd);
}

void fvi_soft_cm_free_id(soft_cm_id *id)
{
    fvi_soft_cm_close_socket(id);
    fvi_soft_cm_free_port(id);
    fvi_list_remove(&id->in_manager);
    free(id);
}

static bool make_place(soft_cm_manager *manager, size_t fd)
{
    size_t count = 2 * fd + 1;
    soft_cm_id **table;

    if (fd < manager->sockets)
        return true;
    if (!(table = realloc(manager->by_socket, count * sizeof(void *))))
        return false;
    memset(table + manager->sockets, 0, (count - manager->sockets) * sizeof(void *));
    manager->by_socket = table;
    manager->sockets = count;
    return true;
}

int fvi_soft_cm_take_socket(soft_cm_id *id, int fd)
{
    /* On edges, so that a listener whose backlog is full does not make the thread spin. */
    struct epoll_event event = {.events = EPOLLIN | EPOLLET, .data.fd = fd};

    if (!make_place(&fvi_soft_cm, (size_t)fd) ||
        epoll_ctl(fvi_soft_cm.epoll_fd, EPOLL_CTL_ADD, fd, &event)) {
        close(fd);
        return ENOMEM;
    }
    fvi_soft_cm.by_socket[fd] = id;
    id->socket_fd = fd;
    return 0;
}

void fvi_soft_cm_close_socket(soft_cm_id *id)
{
    if (id->socket_fd < 0)
        return;
    /* Closing is not enough while a child that is just being spawned holds a copy. */
    epoll_ctl(fvi_soft_cm.epoll_fd, EPOLL_CTL_DEL, id->socket_fd, NULL);
    shutdown(id->socket_fd, SHUT_RDWR);
    fvi_soft_cm.by_socket[id->socket_fd] = NULL;
    close_descriptor(&id->socket_fd);
}

void fvi_soft_cm_set_deadline(soft_cm_id *id, int64_t deadline)
{
    id->deadline = deadline;
    if (deadline >= fvi_soft_cm.wake_at)
        return;
    fvi_soft_cm.wake_at = deadline;
    timerfd_settime(fvi_soft_cm.timer_fd, TFD_TIMER_ABSTIME,
                    &(struct itimerspec){.it_value = fvi_timespec(deadline)}, NULL);
}
