#include "base/descriptor.h"

#include <fcntl.h>
#include <sys/eventfd.h>

#include "base/clock.h"

void fvi_describe_descriptor_failure(const char *action)
{
    fvi_set_error("cannot %s: %s%s", action, fvi_errno_text(errno).text,
                  errno == EMFILE ? "; raise the limit with `ulimit -n`" : "");
}

int fvi_eventfd_open(void)
{
    int fd = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);

    return fd < 0 ? fvi_descriptor_failure("make a descriptor to wait on") : fd;
}

void fvi_eventfd_signal(int fd)
{
    eventfd_write(fd, 1);
}

void fvi_eventfd_clear(int fd)
{
    eventfd_t count;

    eventfd_read(fd, &count);
}

bool fvi_set_nonblocking(int fd)
{
    int flags = fcntl(fd, F_GETFL);

    return flags >= 0 && fcntl(fd, F_SETFL, flags | O_NONBLOCK) == 0;
}

bool fvi_is_readable(int fd, int timeout_ms)
{
    return poll(&(struct pollfd){.fd = fd, .events = POLLIN}, 1, timeout_ms) > 0;
}

int fvi_poll_until(struct pollfd *fds, nfds_t count, int64_t deadline, const sigset_t *mask)
{
    struct timespec timeout = fvi_timespec(fvi_time_left(deadline));
    int ready = ppoll(fds, count, deadline == FVI_NEVER ? NULL : &timeout, mask);

    if (ready >= 0)
        return ready;
    if (errno == EINTR)
        return fvi_fail(EINTR, "a signal interrupted the wait; the work goes on");
    return fvi_descriptor_failure("wait");
}
