#include "setup/tcp_link.h"

#include <netinet/tcp.h>
#include <unistd.h>

#include "connection/peer.h"

#define SILENCE_MS 30000

static void hang_up(fvi_link *link)
{
    fvi_tcp_link *self = FVI_CONTAINER_OF(link, fvi_tcp_link, link);

    if (self->owes_answer)
        self->owes_hang_up = true;
    else if (self->watch.fd >= 0)
        shutdown(self->watch.fd, SHUT_WR);
}

/* The socket's buffer has room for these few bytes: a peer that reads no credit can use none. */
static void say(fvi_link *link, fvi_signal signal, uint64_t value)
{
    fvi_tcp_link *self = FVI_CONTAINER_OF(link, fvi_tcp_link, link);
    uint8_t bytes[FVI_SIGNAL_MAX];

    if (!self->may_speak)
        self->owes_goodbye |= signal == FVI_GOODBYE;
    else if (signal == FVI_GOODBYE && !(self->features & FVI_GREETS_GOODBYE))
        hang_up(link);
    else
        fvi_tcp_link_send(self, bytes, fvi_signal_write(signal, value, bytes));
}

void fvi_tcp_link_init(fvi_tcp_link *self, fv_device *device)
{
    *self = (fvi_tcp_link){.link = {say, hang_up, NULL}, .device = device, .watch.fd = -1};
}

static void tune(int fd)
{
    /* Keepalive finds a machine that has vanished without closing, in half a minute. */
    static const int settings[][3] = {
        {IPPROTO_TCP, TCP_NODELAY, 1},   {SOL_SOCKET, SO_KEEPALIVE, 1},
        {IPPROTO_TCP, TCP_KEEPIDLE, 10}, {IPPROTO_TCP, TCP_KEEPINTVL, 5},
        {IPPROTO_TCP, TCP_KEEPCNT, 4},
    };

    for (size_t i = 0; i < FVI_COUNT(settings); i++)
        setsockopt(fd, settings[i][0], settings[i][1], &settings[i][2], sizeof(int));
}

void fvi_tcp_link_set_socket(fvi_tcp_link *self, int fd)
{
    int old = self->watch.fd;

    fvi_watch_stop(&self->device->service, &self->watch);
    fvi_unshared_stop(&self->unshared);
    if (fd >= 0) {
        fvi_unshared_start(&self->unshared, fd, false);
        tune(fd);
    }
    if (self->connection)
        fvi_engine_lock(fvi_engine_of(self->connection));
    self->watch.fd = fd;
    self->may_speak = false;
    if (self->connection)
        fvi_engine_unlock(fvi_engine_of(self->connection));
    if (old >= 0) {
        /* close() alone would not end it while a child that is about to exec has a copy. */
        shutdown(old, SHUT_RDWR);
        close(old);
    }
}

bool fvi_tcp_link_send(const fvi_tcp_link *self, const void *bytes, size_t length)
{
    return send(self->watch.fd, bytes, length, MSG_NOSIGNAL) == (ssize_t)length;
}

bool fvi_tcp_link_send_last(fvi_tcp_link *self, const void *bytes, size_t length, uint32_t features)
{
    /* No keepalive goes out while a signal is unacknowledged, so that needs the same limit. It is
     * set only now, since it would also cut connecting short. */
    setsockopt(self->watch.fd, IPPROTO_TCP, TCP_USER_TIMEOUT, &(int){SILENCE_MS}, sizeof(int));
    fvi_engine_lock(fvi_engine_of(self->connection));
    bool is_sent = fvi_tcp_link_send(self, bytes, length);

    self->may_speak = true;
    self->owes_answer = false;
    self->features = features;
    if (self->owes_goodbye)
        say(&self->link, FVI_GOODBYE, 0);
    if (self->owes_hang_up)
        hang_up(&self->link);
    fvi_engine_unlock(fvi_engine_of(self->connection));
    return is_sent;
}

static void hear(fvi_tcp_link *self, uint8_t byte)
{
    fvi_signal signal;
    uint64_t value;

    self->heard[self->heard_size++] = byte;

    int result = fvi_signal_read(self->heard, self->heard_size, &signal, &value);

    if (result)
        self->heard_size = 0;
    if (result > 0)
        fvi_peer_signals(self->connection, signal, value);
}

void fvi_tcp_link_on_ready(fvi_watch *watch)
{
    fvi_tcp_link *self = FVI_CONTAINER_OF(watch, fvi_tcp_link, watch);
    uint8_t bytes[8 * FVI_SIGNAL_MAX];
    ssize_t count = recv(watch->fd, bytes, sizeof(bytes), 0);

    if (count < 0 && errno == EAGAIN)
        return;
    if (count <= 0)
        fvi_watch_stop(&self->device->service, watch);
    fvi_engine_lock(fvi_engine_of(self->connection));
    /* From a peer that has announced no signals, bytes mean nothing. */
    for (ssize_t i = 0; i < count && self->features; i++)
        hear(self, bytes[i]);
    if (count <= 0)
        fvi_peer_hangs_up(self->connection, self->features & FVI_GREETS_GOODBYE
                                                ? FV_PEER_END_ABRUPT
                                                : FV_PEER_END_UNKNOWN);
    fvi_engine_unlock(fvi_engine_of(self->connection));
}
