#include "device/service.h"

#include <limits.h>
#include <signal.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/descriptor.h"
#include "base/error.h"
#include "device/device.h"

#define EVENTS_AT_ONCE 64

static void on_bell(fvi_watch *watch)
{
    fvi_bell_clear(watch->fd);
}

/* Failures reach users as completions. Events only have to be taken, or they pile up. */
static void on_event(fvi_watch *watch)
{
    fv_device *device = FVI_CONTAINER_OF(watch, fv_device, service.events);
    fv_async_event event;
    int code = fv_get_async_event(device->port.context, &event);

    if (code == 0)
        fv_ack_async_event(&event);
    else if (code != -EAGAIN)
        fvi_watch_stop(device, watch);
}

void fvi_service_init(fvi_service *service)
{
    *service = (fvi_service){.bell.on_ready = on_bell, .events.on_ready = on_event};
    pthread_mutex_init(&service->lock, NULL);
    fvi_list_init(&service->timers);
}

/* Takes the first timer if it is due. If not, notes when the thread has to wake. */
static fvi_timer *take_due_timer(fvi_service *service, int64_t now)
{
    fvi_timer *timer = NULL;

    pthread_mutex_lock(&service->lock);
    service->wakes_at = FVI_NEVER;
    if (!fvi_list_is_empty(&service->timers)) {
        fvi_timer *first = FVI_CONTAINER_OF(service->timers.next, fvi_timer, node);

        service->wakes_at = first->deadline;
        if (first->deadline <= now) {
            fvi_list_remove(&first->node);
            timer = first;
        }
    }
    pthread_mutex_unlock(&service->lock);
    return timer;
}

/* Gives how long to sleep, in epoll's terms, or false once the thread is to end. */
static bool next_sleep(fvi_service *service, int *timeout_ms)
{
    pthread_mutex_lock(&service->lock);
    bool goes_on = !service->stopped;
    int64_t left = FVI_MAX(service->wakes_at - fvi_now(), 0);

    *timeout_ms = (int)FVI_MIN(left / FVI_MILLISECOND + 1, INT_MAX);
    pthread_mutex_unlock(&service->lock);
    return goes_on;
}

static void *serve(void *argument)
{
    fv_device *device = argument;
    fvi_service *service = &device->service;
    struct epoll_event ready[EVENTS_AT_ONCE];
    int timeout_ms;

    pthread_mutex_lock(&device->lock);
    for (;;) {
        int64_t now = fvi_now();

        for (fvi_timer *timer; (timer = take_due_timer(service, now));)
            timer->on_due(timer);
        if (!next_sleep(service, &timeout_ms))
            break;

        uint64_t removals = service->removals;

        pthread_mutex_unlock(&device->lock);
        int count = epoll_wait(service->epoll_fd, ready, EVENTS_AT_ONCE, timeout_ms);
        pthread_mutex_lock(&device->lock);

        /* After a removal an entry may point to a freed watch. The live ones are reported again. */
        for (int i = 0; i < count && removals == service->removals; i++) {
            fvi_watch *watch = ready[i].data.ptr;

            watch->on_ready(watch);
        }
    }
    pthread_mutex_unlock(&device->lock);
    return NULL;
}

static int set_watch(fvi_service *service, fvi_watch *watch, uint32_t events)
{
    struct epoll_event event = {.events = events, .data.ptr = watch};

    if (epoll_ctl(service->epoll_fd, watch->active ? EPOLL_CTL_MOD : EPOLL_CTL_ADD, watch->fd,
                  &event))
        return fvi_descriptor_failure("watch a descriptor");
    watch->active = true;
    return 0;
}

/* Signals are the program's business, so the thread is born with all of them blocked. */
static int spawn(fv_device *device)
{
    sigset_t all, before;

    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    int errnum = pthread_create(&device->service.thread, NULL, serve, device);
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    if (errnum)
        return fvi_fail(ENOMEM, "cannot start the service thread of %s: %s; check `ulimit -u`",
                        device->port.name, fvi_errno_text(errnum).text);
    pthread_setname_np(device->service.thread, "fv-service");
    return 0;
}

/* Needs the service's lock. */
static int ensure_running(fv_device *device)
{
    fvi_service *service = &device->service;
    int code;

    if (service->stopped)
        return fvi_fail(EBADF, "device %s is closed", device->port.name);
    if (service->running)
        return 0;
    service->epoll_fd = epoll_create1(EPOLL_CLOEXEC);
    if (service->epoll_fd < 0)
        return fvi_descriptor_failure("start the service thread");
    code = service->bell.fd = fvi_bell_open();
    if (code < 0)
        goto close_epoll;
    service->bell.active = service->events.active = false;
    service->events.fd = fv_context_async_fd(device->port.context);
    code = set_watch(service, &service->bell, EPOLLIN);
    if (!code && fvi_set_nonblocking(service->events.fd))
        code = set_watch(service, &service->events, EPOLLIN);
    if (!code)
        code = spawn(device);
    if (code)
        goto close_bell;
    service->running = true;
    return 0;

close_bell:
    close(service->bell.fd);
close_epoll:
    close(service->epoll_fd);
    return code;
}

void fvi_service_stop(fv_device *device)
{
    fvi_service *service = &device->service;

    pthread_mutex_lock(&service->lock);
    bool ours_to_join = service->running && !service->stopped;

    service->stopped = true;
    pthread_mutex_unlock(&service->lock);
    if (!ours_to_join)
        return;
    fvi_bell_ring(service->bell.fd);
    pthread_join(service->thread, NULL);
    close(service->bell.fd);
    close(service->epoll_fd);
}

int fvi_watch_start(fv_device *device, fvi_watch *watch, uint32_t events)
{
    pthread_mutex_lock(&device->service.lock);
    int code = ensure_running(device);
    pthread_mutex_unlock(&device->service.lock);

    return code ? code : set_watch(&device->service, watch, events);
}

void fvi_watch_stop(fv_device *device, fvi_watch *watch)
{
    if (!watch->active)
        return;
    epoll_ctl(device->service.epoll_fd, EPOLL_CTL_DEL, watch->fd, NULL);
    watch->active = false;
    device->service.removals++;
}

void fvi_timer_init(fvi_timer *timer, void (*on_due)(fvi_timer *timer))
{
    timer->on_due = on_due;
    fvi_list_init(&timer->node);
}

int fvi_timer_start(fv_device *device, fvi_timer *timer, int64_t deadline)
{
    fvi_service *service = &device->service;

    pthread_mutex_lock(&service->lock);
    int code = ensure_running(device);

    if (!code) {
        fvi_list_remove(&timer->node);
        fvi_list *later = service->timers.next;

        while (later != &service->timers &&
               FVI_CONTAINER_OF(later, fvi_timer, node)->deadline <= deadline)
            later = later->next;
        timer->deadline = deadline;
        fvi_list_append(later, &timer->node); /* which puts it just before `later` */
        if (deadline < service->wakes_at) {
            service->wakes_at = deadline;
            fvi_bell_ring(service->bell.fd);
        }
    }
    pthread_mutex_unlock(&service->lock);
    return code;
}

void fvi_timer_stop(fv_device *device, fvi_timer *timer)
{
    pthread_mutex_lock(&device->service.lock);
    fvi_list_remove(&timer->node);
    pthread_mutex_unlock(&device->service.lock);
}
