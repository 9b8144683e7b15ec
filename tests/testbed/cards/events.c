/* Completion events and asynchronous events.
 *
 * They wait in a list, not in a pipe, since destroying an object must take back its unread events.
 * Each descriptor is an eventfd, which is readable while the list holds something for it. */
#include "kernel.h"

#include <fcntl.h>
#include <poll.h>
#include <sys/eventfd.h>

struct event {
    TAILQ_ENTRY(event) link;
    int fd;
    struct object *object; /* or NULL for the device */
    enum ibv_event_type type;
};

enum health health_of[MAX_DESCRIPTORS];
static TAILQ_HEAD(, event) events = TAILQ_HEAD_INITIALIZER(events);
static int async_fd_of[MAX_DESCRIPTORS];

int open_channel(void)
{
    return assign_role(eventfd(0, EFD_CLOEXEC), COMPLETION_CHANNEL);
}

int open_async_events(int device)
{
    return async_fd_of[device] = assign_role(eventfd(0, EFD_CLOEXEC), ASYNC_EVENTS);
}

static struct event *first_on(int fd)
{
    struct event *event = TAILQ_FIRST(&events);

    while (event && event->fd != fd)
        event = TAILQ_NEXT(event, link);
    return event;
}

static void add(int fd, enum role role, struct object *object, enum ibv_event_type type)
{
    if (fd < 0 || roles[fd] != role)
        return;

    struct event *event = malloc(sizeof(*event));
    if (!event)
        abort();
    *event = (struct event){.fd = fd, .object = object, .type = type};
    TAILQ_INSERT_TAIL(&events, event, link);
    eventfd_write(fd, 1);
}

static void drop(struct event *event)
{
    eventfd_t count;

    TAILQ_REMOVE(&events, event, link);
    if (!first_on(event->fd) && health_of[event->fd] != REMOVED)
        eventfd_read(event->fd, &count);
    free(event);
}

void raise_completion_event(struct cq *cq)
{
    add(cq->channel, COMPLETION_CHANNEL, &cq->object, 0);
}

void raise_async_event(struct object *object, enum ibv_event_type type)
{
    add(async_fd_of[object->device], ASYNC_EVENTS, object, type);
}

static void end_open_devices(enum health health)
{
    pthread_mutex_lock(&kernel_lock);
    for (int fd = 0; fd < MAX_DESCRIPTORS; fd++) {
        if (roles[fd] == ORDINARY)
            continue;
        health_of[fd] = health;
        add(fd, ASYNC_EVENTS, NULL, IBV_EVENT_DEVICE_FATAL);
        if (health == REMOVED && roles[fd] == COMPLETION_CHANNEL)
            eventfd_write(fd, 1);
    }
    pthread_mutex_unlock(&kernel_lock);
}

/* The next three are for tests to call. To a device that is opened later, the card is back. */

/* The card stops, and every open device hears of it. */
EXPORT void fakecard_fail_device(void)
{
    end_open_devices(FAILED);
}

/* The same, and then every command, and every read of an event, gives EIO. */
EXPORT void fakecard_remove_device(void)
{
    end_open_devices(REMOVED);
}

/* Raises a CQ's, an SRQ's or a queue pair's error on the newest of its kind. */
EXPORT void fakecard_fail_newest(enum ibv_event_type type)
{
    enum kind kind = type == IBV_EVENT_CQ_ERR ? CQ : type == IBV_EVENT_SRQ_ERR ? SRQ : QP;

    pthread_mutex_lock(&kernel_lock);
    raise_async_event(LIST_FIRST(&objects[kind]), type);
    pthread_mutex_unlock(&kernel_lock);
}

void drop_events_of(const struct object *object)
{
    for (struct event *next, *event = TAILQ_FIRST(&events); event; event = next) {
        next = TAILQ_NEXT(event, link);
        if (event->object == object)
            drop(event);
    }
}

void drop_events_on(int fd)
{
    for (struct event *event; (event = first_on(fd));)
        drop(event);
}

/* For a forked child, which must leave alone the counters that it shares with its parent. */
void forget_events(void)
{
    TAILQ_INIT(&events);
}

/* A completion event is the first field of an asynchronous one. */
static ssize_t take(struct event *event, void *buffer, size_t size)
{
    struct object *object = event->object;
    struct ib_uverbs_async_event_desc text = {object ? object->user_handle : 0, event->type, 0};
    bool is_completion = roles[event->fd] == COMPLETION_CHANNEL;
    size_t length = is_completion ? sizeof(struct ib_uverbs_comp_event_desc) : sizeof(text);

    if (size < length)
        return -EINVAL;
    if (object)
        ++*(is_completion ? &object->completion_events_read : &object->async_events_read);
    memcpy(buffer, &text, length);
    drop(event);
    return (ssize_t)length;
}

ssize_t read_event(int fd, void *buffer, size_t size)
{
    for (;;) {
        pthread_mutex_lock(&kernel_lock);
        struct event *event = first_on(fd);
        ssize_t result = event                      ? take(event, buffer, size)
                         : health_of[fd] == REMOVED ? -EIO
                                                    : -EAGAIN;
        pthread_mutex_unlock(&kernel_lock);

        if (result >= 0)
            return result;
        if (result != -EAGAIN || (fcntl(fd, F_GETFL) & O_NONBLOCK)) {
            errno = (int)-result;
            return -1;
        }
        if (poll(&(struct pollfd){.fd = fd, .events = POLLIN}, 1, -1) < 0)
            return -1;
    }
}
