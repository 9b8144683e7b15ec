#include "progress/event_fd.h"

#include <sys/epoll.h>
#include <unistd.h>

#include "base/descriptor.h"
#include "progress/poll.h"
#include "progress/wake.h"

void fvi_event_fd_init(fvi_event_fd *self)
{
    self->fd = -1;
    fvi_list_init(&self->sleeper.in_subject);
    fvi_list_init(&self->sleeper.in_threads);
}

void fvi_event_fd_close(const fvi_event_fd *self)
{
    if (self->fd < 0)
        return;
    close(self->fd);
    close(self->sleeper.fd);
}

int fvi_event_fd_open(const fvi_engine *engine, fvi_event_fd *self)
{
    struct epoll_event readable = {.events = EPOLLIN};

    if (self->fd >= 0)
        return self->fd;

    int wakeup = fvi_eventfd_open();

    if (wakeup < 0)
        return wakeup;

    int fd = epoll_create1(EPOLL_CLOEXEC);

    if (fd < 0 || epoll_ctl(fd, EPOLL_CTL_ADD, wakeup, &readable) ||
        (engine->channel &&
         epoll_ctl(fd, EPOLL_CTL_ADD, fv_comp_channel_fd(engine->channel), &readable))) {
        int code = fvi_descriptor_failure("make a descriptor for an event loop");

        if (fd >= 0)
            close(fd);
        close(wakeup);
        return code;
    }
    self->sleeper.fd = wakeup;
    return self->fd = fd;
}

void fvi_event_fd_arm(fvi_engine *engine, fvi_event_fd *self)
{
    fvi_sleeper *sleeper = &self->sleeper;

    if (fvi_list_is_empty(&sleeper->in_subject))
        fvi_eventfd_clear(sleeper->fd);
    fvi_list_remove(&sleeper->in_subject);
    engine->user_polls[FVI_OUTGOING]++;
    engine->user_polls[FVI_INCOMING]++;
    fvi_engine_arm(engine);
    fvi_list_append(&engine->sleepers, &sleeper->in_subject);
}

void fvi_event_fd_signal(fvi_event_fd *self)
{
    if (!fvi_list_is_empty(&self->sleeper.in_subject))
        fvi_sleeper_wake(&self->sleeper);
}

int fvi_engine_event_loop_fd(fvi_engine *engine)
{
    int result = fvi_engine_enter(engine);

    if (result)
        return result;
    result = fvi_event_fd_open(engine, &engine->event_loop);
    fvi_engine_unlock(engine);
    return result;
}

int fvi_engine_arm_event_loop(fvi_engine *engine)
{
    int result = fvi_engine_enter(engine);

    if (result)
        return result;
    result = fvi_event_fd_open(engine, &engine->event_loop);
    if (result >= 0)
        fvi_event_fd_arm(engine, &engine->event_loop);
    fvi_engine_unlock(engine);
    return FVI_MIN(result, 0);
}
