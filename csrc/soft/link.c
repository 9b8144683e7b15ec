/* Sockets between processes. They carry shared memory, kicks, and by closing, news of a death.
 *
 * The names are abstract, so no file is left behind, and anyone may connect to them or bind them:
 * both ends check the other's user before they send or take anything. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include "base/cancel.h"
#include "soft/lane.h"

#define SOCKET_TYPE (SOCK_SEQPACKET | SOCK_CLOEXEC | SOCK_NONBLOCK)

enum { GREETING, OFFER, DECLINE, KICK };
enum { EVENTS_AT_ONCE = 64, NOTES_AT_ONCE = 256 };

typedef struct note {
    uint32_t version;
    uint16_t kind, node;
    soft_terms terms; /* of an offer, and of the offer that is declined */
} note;

typedef union attachment {
    struct cmsghdr header;
    char room[CMSG_SPACE(sizeof(int))];
} attachment;

static socklen_t name_node(struct sockaddr_un *name, uint32_t node)
{
    *name = (struct sockaddr_un){.sun_family = AF_UNIX};
    return (socklen_t)(offsetof(struct sockaddr_un, sun_path) + 1) +
           (socklen_t)snprintf(name->sun_path + 1, sizeof name->sun_path - 1,
                               "flatverbs/soft0/%u/%u", (unsigned)geteuid(), node);
}

/* Starts anywhere, so that a dead process's QP numbers seldom come back soon. */
static int claim_node(soft_engine *engine)
{
    uint32_t start = (uint32_t)(soft_random(&engine->random) % SOFT_NODES);

    for (uint32_t i = 0; i < SOFT_NODES; i++) {
        struct sockaddr_un name;
        socklen_t length;

        engine->node = engine->self.node = 1 + (start + i) % SOFT_NODES;
        length = name_node(&name, engine->node);
        if (!bind(engine->listen_fd, (struct sockaddr *)&name, length))
            return 0;
        if (errno != EADDRINUSE)
            break;
    }
    return -1;
}

int fvi_soft_listen(soft_engine *engine)
{
    /* On edges, so that a lack of descriptors does not make the thread spin. */
    struct epoll_event event = {.events = EPOLLIN | EPOLLET, .data.ptr = &engine->listen_fd};

    if ((engine->listen_fd = socket(AF_UNIX, SOCKET_TYPE, 0)) >= 0 && !claim_node(engine) &&
        !listen(engine->listen_fd, SOMAXCONN) &&
        !epoll_ctl(engine->epoll_fd, EPOLL_CTL_ADD, engine->listen_fd, &event))
        return 0;
    if (errno == EADDRINUSE)
        return soft_fail(EADDRINUSE,
                         "%d processes of this user have soft0 open, which is the limit",
                         SOFT_NODES);
    return soft_fail(errno, "cannot listen on an abstract Unix socket: %s",
                     fvi_errno_text(errno).text);
}

static bool send_note(soft_link *link, uint16_t kind, const soft_terms *terms, int fd)
{
    note body = {.version = SOFT_WIRE_VERSION, .kind = kind, .node = (uint16_t)link->engine->node};
    struct iovec part = {&body, sizeof body};
    struct msghdr message = {.msg_iov = &part, .msg_iovlen = 1};
    attachment attached = {0};

    if (terms)
        body.terms = *terms;
    if (fd >= 0) {
        attached.header.cmsg_len = CMSG_LEN(sizeof fd);
        attached.header.cmsg_level = SOL_SOCKET;
        attached.header.cmsg_type = SCM_RIGHTS;
        memcpy(attached.room + CMSG_LEN(0), &fd, sizeof fd);
        message.msg_control = &attached;
        message.msg_controllen = sizeof attached;
    }
    /* sendmsg() could cancel the thread, which holds the lock. */
    return syscall(SYS_sendmsg, link->fd, &message, MSG_NOSIGNAL) > 0;
}

/* A full socket is readable, which is all that a kick is for. */
void fvi_soft_kick(soft_link *link)
{
    int saved = errno;

    if (link->fd < 0)
        soft_count_up(link->engine->wake_fd);
    else
        send_note(link, KICK, NULL, -1);
    errno = saved;
}

static void try_again_later(soft_engine *engine)
{
    engine->unsettled = true;
    soft_need_timer(engine, SOFT_SOMETIME);
}

static bool send_backlog(soft_link *link)
{
    if (!link->greeted && !(link->greeted = send_note(link, GREETING, NULL, link->engine->bell_fd)))
        return false;
    FVI_LIST_FOR_EACH (node, &link->outlets) {
        soft_outlet *out = FVI_CONTAINER_OF(node, soft_outlet, in_link);

        if (out->fd < 0)
            continue;
        if (!send_note(link, OFFER, &out->terms, out->fd))
            return false;
        close(out->fd);
        out->fd = -1;
    }
    return true;
}

void fvi_soft_flush_link(soft_link *link)
{
    FVI_UNCANCELLABLE;
    if (!send_backlog(link))
        try_again_later(link->engine);
}

/* Takes over the socket. Returns 0 or an errno. */
static int add_link(soft_engine *engine, int fd, uint32_t node, soft_link **made)
{
    struct ucred peer = {0};
    socklen_t size = sizeof peer;
    soft_link *link;

    if (getsockopt(fd, SOL_SOCKET, SO_PEERCRED, &peer, &size) || peer.uid != geteuid()) {
        fvi_soft_trace("turned away process %d, which belongs to user %u", (int)peer.pid,
                       (unsigned)peer.uid);
        close(fd);
        return EPERM;
    }
    link = calloc(1, sizeof *link);
    if (!link || epoll_ctl(engine->epoll_fd, EPOLL_CTL_ADD, fd,
                           &(struct epoll_event){.events = EPOLLIN, .data.ptr = link})) {
        free(link);
        close(fd);
        return ENOMEM;
    }
    *link = (soft_link){.engine = engine, .fd = fd, .node = node, .pid = peer.pid};
    fvi_list_init(&link->outlets);
    fvi_list_init(&link->inlets);
    fvi_list_append(&engine->links, &link->in_engine);
    fvi_soft_flush_link(link);
    *made = link;
    return 0;
}

void fvi_soft_close_link(soft_link *link)
{
    FVI_LIST_FOR_EACH (node, &link->outlets)
        fvi_soft_lose_outlet(FVI_CONTAINER_OF(node, soft_outlet, in_link),
                             "its process has ended or closed soft0");
    FVI_LIST_FOR_EACH (node, &link->inlets) {
        soft_inlet *in = FVI_CONTAINER_OF(node, soft_inlet, in_link);

        fvi_list_remove(node);
        in->link = NULL;
        fvi_soft_queue_inlet(in);
    }
    /* Closing is not enough while a child that is just being forked holds a copy. */
    epoll_ctl(link->engine->epoll_fd, EPOLL_CTL_DEL, link->fd, NULL);
    close(link->fd);
    if (link->bell)
        munmap(link->bell, sizeof *link->bell);
    fvi_list_remove(&link->in_engine);
    free(link);
}

void fvi_soft_disown_link(soft_link *link)
{
    close(link->fd);
    FVI_LIST_FOR_EACH (node, &link->outlets) {
        soft_outlet *out = FVI_CONTAINER_OF(node, soft_outlet, in_link);

        if (out->fd >= 0)
            close(out->fd);
    }
}

static bool take_greeting(soft_link *link, const note *greeting, int fd)
{
    if (link->bell || !(link->bell = fvi_soft_map(fd, sizeof *link->bell)))
        return false;
    link->node = greeting->node;
    FVI_LIST_FOR_EACH (node, &link->outlets)
        fvi_soft_ring(FVI_CONTAINER_OF(node, soft_outlet, in_link));
    return true;
}

static bool take_offer(soft_link *link, const soft_terms *terms, int fd)
{
    soft_lane *lane;

    if (!link->bell || terms->from_qp >> SOFT_INDEX_BITS != link->node || terms->mtu > FV_MTU_4096)
        return false;
    lane = fvi_soft_map(fd, sizeof *lane);
    if (lane && fvi_soft_open_inlet(link, terms, lane))
        return true;
    if (lane)
        munmap(lane, sizeof *lane);
    send_note(link, DECLINE, terms, -1);
    return true;
}

static void take_decline(soft_link *link, const soft_terms *terms)
{
    FVI_LIST_FOR_EACH (node, &link->outlets) {
        soft_outlet *out = FVI_CONTAINER_OF(node, soft_outlet, in_link);

        if (out->terms.from_qp == terms->from_qp && out->terms.lane_id == terms->lane_id)
            fvi_soft_lose_outlet(out, "its process has no such QP, or no descriptor left");
    }
}

/* False if the link is of no more use. */
static bool take_note(soft_link *link, const note *body, int fd)
{
    if (body->version != SOFT_WIRE_VERSION) {
        fvi_soft_trace("process %d runs a soft0 of protocol %u, and this one of protocol %d",
                       (int)link->pid, body->version, SOFT_WIRE_VERSION);
        return false;
    }
    if (body->kind == GREETING)
        return take_greeting(link, body, fd);
    if (body->kind == OFFER)
        return take_offer(link, &body->terms, fd);
    if (body->kind == DECLINE)
        take_decline(link, &body->terms);
    return body->kind == DECLINE || body->kind == KICK;
}

static ssize_t receive_note(const soft_link *link, note *body, int *fd)
{
    attachment attached = {0};
    struct iovec part = {body, sizeof *body};
    /* Room for one descriptor exactly: the kernel closes any others. */
    struct msghdr message = {.msg_iov = &part,
                             .msg_iovlen = 1,
                             .msg_control = &attached,
                             .msg_controllen = CMSG_LEN(sizeof *fd)};
    ssize_t size = recvmsg(link->fd, &message, MSG_CMSG_CLOEXEC);

    *fd = -1;
    if (size >= 0 && attached.header.cmsg_type == SCM_RIGHTS &&
        attached.header.cmsg_len == CMSG_LEN(sizeof *fd))
        memcpy(fd, attached.room + CMSG_LEN(0), sizeof *fd);
    return size;
}

static void read_link(soft_link *link)
{
    for (int i = 0; i < NOTES_AT_ONCE; i++) {
        note body;
        int fd;
        ssize_t size = receive_note(link, &body, &fd);
        bool sound;

        if (size < 0 && errno == EAGAIN)
            return;
        /* A reset is reported ahead of the notes that the peer sent before it ended. */
        if (size < 0 && errno == ECONNRESET)
            continue;
        sound = size == sizeof body && take_note(link, &body, fd);
        if (fd >= 0)
            close(fd);
        if (!sound) {
            fvi_soft_close_link(link);
            return;
        }
    }
}

static void accept_links(soft_engine *engine)
{
    soft_link *link;
    int fd;

    while ((fd = accept4(engine->listen_fd, NULL, NULL, SOCK_CLOEXEC | SOCK_NONBLOCK)) >= 0)
        if (!add_link(engine, fd, 0, &link))
            read_link(link);
    if (errno != EAGAIN)
        try_again_later(engine);
}

static void serve_sockets(soft_engine *engine, bool takes_kicks)
{
    struct epoll_event events[EVENTS_AT_ONCE];
    int count = epoll_wait(engine->epoll_fd, events, EVENTS_AT_ONCE, 0);
    eventfd_t kicks;

    for (int i = 0; i < count; i++) {
        if (events[i].data.ptr == &engine->listen_fd)
            accept_links(engine);
        else if (events[i].data.ptr != &engine->wake_fd)
            read_link(events[i].data.ptr);
        else if (takes_kicks)
            eventfd_read(engine->wake_fd, &kicks);
    }
    /* What was read here was meant to wake the thread. */
    if (count > 0 && !takes_kicks)
        fvi_soft_kick(&engine->self);
}

void fvi_soft_serve_sockets(soft_engine *engine)
{
    serve_sockets(engine, true);
    if (!engine->unsettled)
        return;
    engine->unsettled = false;
    accept_links(engine);
    FVI_LIST_FOR_EACH (node, &engine->links)
        fvi_soft_flush_link(FVI_CONTAINER_OF(node, soft_link, in_engine));
}

static int dial(soft_engine *engine, uint32_t node, soft_link **link)
{
    struct sockaddr_un name;
    socklen_t length = name_node(&name, node);
    int fd = socket(AF_UNIX, SOCKET_TYPE, 0), error;

    if (fd < 0)
        return errno;
    if (!connect(fd, (struct sockaddr *)&name, length))
        return add_link(engine, fd, node, link);
    error = errno;
    close(fd);
    return error;
}

int fvi_soft_reach(soft_engine *engine, uint32_t node, soft_link **link)
{
    FVI_UNCANCELLABLE;
    *link = &engine->self;
    if (node == engine->node)
        return 0;
    /* The peer may just have dialled us, or have died and left its node to another. */
    serve_sockets(engine, false);
    FVI_LIST_FOR_EACH (each, &engine->links) {
        *link = FVI_CONTAINER_OF(each, soft_link, in_engine);
        if ((*link)->node == node)
            return 0;
    }
    return dial(engine, node, link);
}
