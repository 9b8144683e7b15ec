#include "soft/cm/message.h"

#include <sys/socket.h>

#include "soft/report.h"

uint8_t fvi_soft_cm_room(soft_cm_kind kind, uint32_t qp_type)
{
    static const uint8_t connected[SOFT_CM_KINDS] = {
        [SOFT_CM_REQ] = 56, [SOFT_CM_REP] = SOFT_CM_MAX_DATA, [SOFT_CM_REJ] = 148};
    static const uint8_t datagram[SOFT_CM_KINDS] = {
        [SOFT_CM_REQ] = 180, [SOFT_CM_REP] = 136, [SOFT_CM_REJ] = 136};

    return (qp_type == FV_QPT_UD ? datagram : connected)[kind];
}

/* A socket has room for far more than the few messages of a connection's life. */
void fvi_soft_cm_send(int fd, const soft_cm_message *message)
{
    soft_cm_message stamped = *message;

    stamped.version = SOFT_CM_VERSION;
    if (send(fd, &stamped, sizeof stamped, MSG_NOSIGNAL) < 0)
        shutdown(fd, SHUT_WR);
}

static bool is_sound(const soft_cm_message *message)
{
    sa_family_t family = message->target.any.sa_family;

    if (message->version != SOFT_CM_VERSION || message->kind >= SOFT_CM_KINDS ||
        (message->qp_num | message->psn) >> 24 ||
        (message->retry_count | message->rnr_retry_count) >> 3)
        return false;
    if (message->kind == SOFT_CM_REJ)
        return message->reason;
    return message->kind != SOFT_CM_REQ ||
           ((family == AF_INET || family == AF_INET6) && message->source.any.sa_family == family);
}

int fvi_soft_cm_receive(int fd, soft_cm_message *message)
{
    ssize_t size;

    /* A reset is reported ahead of the messages that the peer sent before it ended. */
    do
        size = recv(fd, message, sizeof *message, MSG_TRUNC);
    while (size < 0 && errno == ECONNRESET);
    if (size < 0 && errno == EAGAIN)
        return EAGAIN;
    if (size == sizeof *message && is_sound(message))
        return 0;
    if (size > 0)
        fvi_soft_trace("hung up on a peer whose rdma_cm message is of another protocol");
    return EPIPE;
}
