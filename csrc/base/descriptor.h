/* Small helpers for file descriptors. */
#ifndef FVI_BASE_DESCRIPTOR_H
#define FVI_BASE_DESCRIPTOR_H

#include <poll.h>
#include <signal.h>
#include <stdbool.h>
#include <stdint.h>

#include "base/error.h"

void fvi_describe_descriptor_failure(const char *action);

/* Reports errno as the reason why we cannot `action`, with the remedy if descriptors ran out. */
static inline int fvi_descriptor_failure(const char *action)
{
    fvi_describe_descriptor_failure(action);
    return fvi_code(errno);
}

/* An eventfd is readable from when it is signalled until it is cleared. */
int fvi_eventfd_open(void);
void fvi_eventfd_signal(int fd);
void fvi_eventfd_clear(int fd);

bool fvi_set_nonblocking(int fd);
bool fvi_is_readable(int fd, int timeout_ms);

/* ppoll() up to a deadline. Returns how many are ready, 0 at the deadline, or a negative errno. */
int fvi_poll_until(struct pollfd *fds, nfds_t count, int64_t deadline, const sigset_t *mask);

/* Whether this process or machine has run out of memory or descriptors. */
static inline bool fvi_is_shortage(int errnum)
{
    /* ENOSPC is epoll's, at fs.epoll.max_user_watches. */
    return errnum == ENOMEM || errnum == ENOBUFS || errnum == EMFILE || errnum == ENFILE ||
           errnum == ENOSPC;
}

#endif
