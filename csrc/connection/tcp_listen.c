/* The listening socket of a listener or a group. */
#include <stdlib.h>
#include <sys/epoll.h>
#include <unistd.h>

#include "base/descriptor.h"
#include "connection/tcp.h"

/* Besides a group's own ranks. So that silent clients cannot use up the usual 1024 descriptors. */
#define LOBBY_MAX 256

#define REST (100 * FVI_MILLISECOND)

typedef struct tcp_acceptor {
    fvi_acceptor acceptor;
    fvi_host *host;
    fvi_watch watch;
    fvi_timer rest;
    fvi_lobby lobby;
} tcp_acceptor;

static void report(const tcp_acceptor *self, int code)
{
    if (self->host->troubled)
        self->host->troubled(self->host, code);
}

/* The clients stay in the kernel's queue meanwhile. */
static void rest(tcp_acceptor *self)
{
    fvi_watch_stop(self->host->device, &self->watch);
    fvi_timer_start(self->host->device, &self->rest, fvi_now() + REST);
}

static void on_rested(fvi_timer *timer)
{
    tcp_acceptor *self = FVI_CONTAINER_OF(timer, tcp_acceptor, rest);

    if (fvi_watch_start(self->host->device, &self->watch, EPOLLIN))
        rest(self);
}

/* A true client greets at once, so only one that has been silent for a while makes way. */
static bool make_way(tcp_acceptor *self, unsigned tolerated)
{
    return fvi_lobby_evict_silent(&self->lobby, fvi_now() - REST, tolerated);
}

/* Takes one client a turn, so that those already here are heard in between. */
static void on_client(fvi_watch *watch)
{
    tcp_acceptor *self = FVI_CONTAINER_OF(watch, tcp_acceptor, watch);
    fvi_address client;

    /* If most are waiting to be admitted, the few silent ones are in nobody's way. */
    if (self->lobby.count >= LOBBY_MAX + self->host->ranks && !make_way(self, LOBBY_MAX / 2)) {
        rest(self);
        return;
    }

    int fd =
        accept4(watch->fd, &client.any, &(socklen_t){sizeof(client)}, SOCK_NONBLOCK | SOCK_CLOEXEC);

    if (fd >= 0) {
        int code = fvi_tcp_serve(self->host, &self->lobby, fd, &client);

        if (code)
            report(self, code);
    } else if (fvi_is_shortage(errno)) {
        int code = fvi_descriptor_failure("accept a client");

        if (make_way(self, 0))
            return;
        report(self, code);
        rest(self);
    }
}

static void close_acceptor(fvi_acceptor *acceptor)
{
    tcp_acceptor *self = FVI_CONTAINER_OF(acceptor, tcp_acceptor, acceptor);

    fvi_lobby_clear(&self->lobby);
    fvi_timer_stop(self->host->device, &self->rest);
    fvi_watch_stop(self->host->device, &self->watch);
    /* close() alone would not end it while a forked child has a copy. */
    shutdown(self->watch.fd, SHUT_RDWR);
    close(self->watch.fd);
    free(self);
}

static int listen_on(fvi_address *address)
{
    int fd = socket(address->any.sa_family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);

    if (fd < 0)
        return fvi_descriptor_failure("make a socket");
    setsockopt(fd, SOL_SOCKET, SO_REUSEADDR, &(int){1}, sizeof(int));
    if (!bind(fd, &address->any, fvi_address_size(address)) && !listen(fd, SOMAXCONN) &&
        !getsockname(fd, &address->any, &(socklen_t){sizeof(*address)}))
        return fd;

    int errnum = errno;

    close(fd);
    return fvi_fail(errnum, "cannot listen on %s: %s", fvi_address_text(address).text,
                    fvi_errno_text(errnum).text);
}

int fvi_tcp_listen(fvi_host *host, const fvi_addresses *addresses, fvi_acceptor **acceptor)
{
    fvi_address address = addresses->each[0];
    int fd = listen_on(&address);

    /* A name may stand for an address of a family that this machine lacks. */
    for (unsigned i = 1; (fd == -EADDRNOTAVAIL || fd == -EAFNOSUPPORT) && i < addresses->count;
         i++) {
        address = addresses->each[i];
        fd = listen_on(&address);
    }
    if (fd < 0)
        return fd;

    tcp_acceptor *self = calloc(1, sizeof(*self));

    if (!self) {
        close(fd);
        return fvi_fail(ENOMEM, "cannot listen: out of memory");
    }
    self->acceptor = (fvi_acceptor){address, close_acceptor};
    self->host = host;
    self->watch = (fvi_watch){.on_ready = on_client, .fd = fd};
    fvi_timer_init(&self->rest, on_rested);
    fvi_list_init(&self->lobby.clients);

    int code = fvi_watch_start(host->device, &self->watch, EPOLLIN);

    if (code)
        close_acceptor(&self->acceptor);
    else
        *acceptor = &self->acceptor;
    return code;
}
