#include "soft/shm/note.h"

#include <sys/socket.h>

typedef union attachment {
    struct cmsghdr header;
    char room[CMSG_SPACE(sizeof(int))];
} attachment;

bool fvi_soft_send_note(soft_peer *peer, uint16_t kind, const soft_terms *terms, int fd)
{
    soft_note body = {
        .version = SOFT_WIRE_VERSION, .kind = kind, .node = (uint16_t)peer->node->number};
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
    return syscall(SYS_sendmsg, peer->fd, &message, MSG_NOSIGNAL) > 0;
}

ssize_t fvi_soft_receive_note(const soft_peer *peer, soft_note *body, int *fd)
{
    attachment attached = {0};
    struct iovec part = {body, sizeof *body};
    /* Room for one descriptor exactly: the kernel closes any others. */
    struct msghdr message = {.msg_iov = &part,
                             .msg_iovlen = 1,
                             .msg_control = &attached,
                             .msg_controllen = CMSG_LEN(sizeof *fd)};
    ssize_t size = recvmsg(peer->fd, &message, MSG_CMSG_CLOEXEC);

    *fd = -1;
    if (size >= 0 && attached.header.cmsg_type == SCM_RIGHTS &&
        attached.header.cmsg_len == CMSG_LEN(sizeof *fd))
        memcpy(fd, attached.room + CMSG_LEN(0), sizeof *fd);
    return size;
}

/* A full socket is readable, which is all that a kick is for. */
void fvi_soft_kick(soft_peer *peer)
{
    int saved = errno;

    if (peer->fd < 0)
        soft_count_up(peer->node->wake_fd);
    else
        fvi_soft_send_note(peer, SOFT_KICK, NULL, -1);
    errno = saved;
}
