#include "setup/tcp_listen.h"

#include <fcntl.h>
#include <stdlib.h>
#include <sys/epoll.h>
#include <unistd.h>

#include "base/descriptor.h"
#include "setup/handshake.h"

/* Besides a group's own ranks. So that silent clients cannot use up the usual 1024 descriptors. */
#define PENDING_MAX 256

#define REST (100 * FVI_MILLISECOND)

typedef struct tcp_acceptor {
    fvi_acceptor acceptor;
    fvi_server *server;
    fvi_watch watch;
    fvi_unshared unshared;
    fvi_timer rest;
    int spare_fd; /* to accept a client by when there is no other, and tell it so; or -1 */
    fvi_pending_clients pending;
} tcp_acceptor;

static fvi_service *service_of(const tcp_acceptor *self)
{
    return &self->server->device->service;
}

/* The clients stay in the kernel's queue meanwhile. */
static void rest(tcp_acceptor *self)
{
    fvi_watch_stop(service_of(self), &self->watch);
    fvi_timer_start(service_of(self), &self->rest, fvi_now() + REST);
}

static void on_rested(fvi_timer *timer)
{
    tcp_acceptor *self = FVI_CONTAINER_OF(timer, tcp_acceptor, rest);
    fvi_error unused;

    if (fvi_watch_start(service_of(self), &self->watch, EPOLLIN, &unused))
        rest(self);
}

/* A true client greets at once, so only one that has been silent for a while makes way. */
static bool make_way(tcp_acceptor *self, unsigned tolerated)
{
    return fvi_pending_drop_silent(&self->pending, fvi_now() - REST, tolerated);
}

static bool refuse(tcp_acceptor *self, const fvi_error *error)
{
    uint8_t bytes[FVI_REFUSAL_MAX], greeting[FVI_GREETING_MAX];

    if (self->spare_fd < 0)
        return false;
    close(self->spare_fd);

    int fd = accept4(self->watch.fd, NULL, NULL, SOCK_NONBLOCK | SOCK_CLOEXEC);

    if (fd >= 0 && self->server->setup == FV_SETUP_TCP) {
        recv(fd, greeting, sizeof(greeting), 0);
        send(fd, bytes, fvi_refusal_write(error->text, bytes), MSG_NOSIGNAL);
    }
    if (fd >= 0)
        close(fd);
    self->spare_fd = -1;
    return fd >= 0;
}

/* Another thread may take its number first, so it is asked for at each turn. */
static void keep_spare(tcp_acceptor *self)
{
    if (self->server->refuses_when_full && self->spare_fd < 0)
        self->spare_fd = open("/dev/null", O_RDONLY | O_CLOEXEC);
}

/* Takes one client a turn, so that those already here are heard in between. */
static void on_client(fvi_watch *watch)
{
    tcp_acceptor *self = FVI_CONTAINER_OF(watch, tcp_acceptor, watch);
    fvi_address client;
    fvi_error error;

    /* If most are waiting to be admitted, the few silent ones are in nobody's way. */
    if (self->pending.count >= PENDING_MAX + self->server->ranks &&
        !make_way(self, PENDING_MAX / 2)) {
        rest(self);
        return;
    }

    int fd =
        accept4(watch->fd, &client.any, &(socklen_t){sizeof(client)}, SOCK_NONBLOCK | SOCK_CLOEXEC);

    if (fd >= 0) {
        if (fvi_tcp_serve(self->server, &self->pending, fd, &client, &error))
            self->server->on_trouble(self->server, &error);
    } else if (fvi_is_shortage(errno)) {
        fvi_error_keep(&error, fvi_descriptor_failure("accept a client"));
        if (make_way(self, 0))
            return;
        self->server->on_trouble(self->server, &error);
        if (!refuse(self, &error))
            rest(self);
    }
    keep_spare(self);
}

static void close_acceptor(fvi_acceptor *acceptor)
{
    tcp_acceptor *self = FVI_CONTAINER_OF(acceptor, tcp_acceptor, acceptor);

    fvi_service_lock(service_of(self));
    fvi_pending_drop_all(&self->pending);
    fvi_timer_stop(service_of(self), &self->rest);
    fvi_watch_stop(service_of(self), &self->watch);
    fvi_service_unlock(service_of(self));
    fvi_unshared_stop(&self->unshared);
    /* close() alone would not end it while a child that is about to exec has a copy. */
    shutdown(self->watch.fd, SHUT_RDWR);
    close(self->watch.fd);
    if (self->spare_fd >= 0)
        close(self->spare_fd);
    free(self);
}

static int listen_on(fvi_address *address, fvi_error *error)
{
    int fd = socket(address->any.sa_family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);

    if (fd < 0)
        return fvi_error_keep(error, fvi_descriptor_failure("make a socket"));
    setsockopt(fd, SOL_SOCKET, SO_REUSEADDR, &(int){1}, sizeof(int));
    if (!bind(fd, &address->any, fvi_address_size(address)) && !listen(fd, SOMAXCONN) &&
        !getsockname(fd, &address->any, &(socklen_t){sizeof(*address)}))
        return fd;

    int errnum = errno;

    close(fd);
    return fvi_error_set(error, errnum, "cannot listen on %s: %s", fvi_address_text(address).text,
                         fvi_errno_text(errnum).text);
}

int fvi_tcp_listen(fvi_server *server, const fvi_addresses *addresses, fvi_acceptor **acceptor,
                   fvi_error *error)
{
    fvi_address address = addresses->each[0];
    int fd = listen_on(&address, error);

    /* A name may stand for an address of a family that this machine lacks. */
    for (unsigned i = 1; (fd == -EADDRNOTAVAIL || fd == -EAFNOSUPPORT) && i < addresses->count;
         i++) {
        address = addresses->each[i];
        fd = listen_on(&address, error);
    }
    if (fd < 0)
        return fd;

    tcp_acceptor *self = calloc(1, sizeof(*self));

    if (!self) {
        close(fd);
        return fvi_error_set(error, ENOMEM, "cannot listen: out of memory");
    }
    self->acceptor = (fvi_acceptor){address, close_acceptor};
    self->server = server;
    self->watch = (fvi_watch){.on_ready = on_client, .fd = fd};
    self->rest.on_due = on_rested;
    self->spare_fd = -1;
    keep_spare(self);
    fvi_unshared_start(&self->unshared, fd, false);
    fvi_list_init(&self->pending.handshakes);
    fvi_service_lock(service_of(self));
    int code = fvi_watch_start(service_of(self), &self->watch, EPOLLIN, error);
    fvi_service_unlock(service_of(self));

    if (code)
        close_acceptor(&self->acceptor);
    else
        *acceptor = &self->acceptor;
    return code;
}
