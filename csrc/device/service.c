#include "device/service.h"

#include <limits.h>
#include <sys/epoll.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/descriptor.h"
#include "base/thread.h"

#define EVENTS_AT_ONCE 64

static void on_wakeup(fvi_watch *watch)
{
    fvi_eventfd_clear(watch->fd);
}

void fvi_service_init(fvi_service *service)
{
    *service = (fvi_service){.wakeup.on_ready = on_wakeup};
    pthread_mutex_init(&service->lock, NULL);
    pthread_mutex_init(&service->timers_lock, NULL);
}

/* Takes the first timer if it is due. If not, gives the time at which the thread has to wake. */
static fvi_timer *take_due_timer(fvi_service *service, int64_t now, int64_t *wakes_at)
{
    pthread_mutex_lock(&service->timers_lock);
    fvi_heap_node *first = service->timers.first;
    bool is_due = first && first->key <= now;

    *wakes_at = service->wakes_at = first ? first->key : FVI_NEVER;
    if (is_due)
        fvi_heap_remove(&service->timers, first);
    pthread_mutex_unlock(&service->timers_lock);
    return is_due ? FVI_CONTAINER_OF(first, fvi_timer, node) : NULL;
}

/* Returns how long to sleep afterwards, in epoll's terms. */
static int run_timers(fvi_service *service)
{
    int64_t now = fvi_now(), wakes_at;

    for (fvi_timer *timer; (timer = take_due_timer(service, now, &wakes_at));)
        timer->on_due(timer);

    int64_t left = wakes_at - fvi_now();

    return left <= 0 ? 0 : (int)FVI_MIN(left / FVI_MILLISECOND + 1, INT_MAX);
}

static void *serve(void *argument)
{
    fvi_service *service = argument;
    struct epoll_event ready[EVENTS_AT_ONCE];

    pthread_setname_np(pthread_self(), "fv-service");
    fvi_service_lock(service);
    for (int timeout_ms = run_timers(service); !service->stopped;
         timeout_ms = run_timers(service)) {
        uint64_t removals = service->removals;

        fvi_service_unlock(service);
        int count = epoll_wait(service->epoll_fd, ready, EVENTS_AT_ONCE, timeout_ms);
        fvi_service_lock(service);

        /* After a removal an entry may point to a freed watch. The live ones are reported again. */
        for (int i = 0; i < count && removals == service->removals; i++) {
            fvi_watch *watch = ready[i].data.ptr;

            watch->on_ready(watch);
        }
    }
    fvi_service_unlock(service);
    return NULL;
}

int fvi_service_start(fvi_service *service, fvi_error *error)
{
    fvi_assert_holds(FVI_SERVICE_LOCK, service);
    if (service->stopped)
        return fvi_error_set(error, EBADF, "the device is closed");
    if (service->running)
        return 0;
    service->epoll_fd = epoll_create1(EPOLL_CLOEXEC);
    if (service->epoll_fd < 0)
        return fvi_error_keep(error, fvi_descriptor_failure("start the service thread"));

    int code = service->wakeup.fd = fvi_error_keep(error, fvi_eventfd_open());

    if (code < 0)
        goto close_epoll;
    service->wakeup.active = false;
    code = fvi_watch_start(service, &service->wakeup, EPOLLIN, error);
    if (code)
        goto close_wakeup;

    int errnum = fvi_thread_start(&service->thread, serve, service);

    service->running = !errnum;
    if (service->running)
        return 0;
    code = fvi_error_set(error, ENOMEM, "cannot start the service thread: %s; check `ulimit -u`",
                         fvi_errno_text(errnum).text);
close_wakeup:
    close(service->wakeup.fd);
close_epoll:
    close(service->epoll_fd);
    return code;
}

void fvi_service_stop(fvi_service *service)
{
    fvi_service_lock(service);
    bool ours_to_join = service->running && !service->stopped;

    service->stopped = true;
    fvi_service_unlock(service);
    if (!ours_to_join)
        return;
    fvi_eventfd_signal(service->wakeup.fd);
    pthread_join(service->thread, NULL);

    /* No deadline is earlier than this, so a timer that is started now signals nothing. */
    pthread_mutex_lock(&service->timers_lock);
    service->wakes_at = INT64_MIN;
    pthread_mutex_unlock(&service->timers_lock);
    close(service->wakeup.fd);
    close(service->epoll_fd);
}

int fvi_watch_start(fvi_service *service, fvi_watch *watch, uint32_t events, fvi_error *error)
{
    struct epoll_event event = {.events = events, .data.ptr = watch};

    fvi_assert_holds(FVI_SERVICE_LOCK, service);
    if (service->stopped)
        return fvi_error_set(error, EBADF, "the device is closed");
    if (epoll_ctl(service->epoll_fd, watch->active ? EPOLL_CTL_MOD : EPOLL_CTL_ADD, watch->fd,
                  &event))
        return fvi_error_keep(error, fvi_descriptor_failure("watch a descriptor"));
    watch->active = true;
    return 0;
}

void fvi_watch_stop(fvi_service *service, fvi_watch *watch)
{
    fvi_assert_holds(FVI_SERVICE_LOCK, service);
    if (!watch->active)
        return;
    if (!service->stopped)
        epoll_ctl(service->epoll_fd, EPOLL_CTL_DEL, watch->fd, NULL);
    watch->active = false;
    service->removals++;
}

void fvi_timer_start(fvi_service *service, fvi_timer *timer, int64_t deadline)
{
    pthread_mutex_lock(&service->timers_lock);
    fvi_heap_remove(&service->timers, &timer->node);
    fvi_heap_add(&service->timers, &timer->node, deadline);
    if (deadline < service->wakes_at) {
        service->wakes_at = deadline;
        fvi_eventfd_signal(service->wakeup.fd);
    }
    pthread_mutex_unlock(&service->timers_lock);
}

void fvi_timer_stop(fvi_service *service, fvi_timer *timer)
{
    fvi_assert_holds(FVI_SERVICE_LOCK, service);
    pthread_mutex_lock(&service->timers_lock);
    fvi_heap_remove(&service->timers, &timer->node);
    pthread_mutex_unlock(&service->timers_lock);
}
