#include "soft/cm/port.h"

#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "base/clock.h"
#include "soft/report.h"
#include "soft/shm/socket.h"

enum {
    FIRST_UNPRIVILEGED = 1024,
    FIRST_EPHEMERAL = 32768,
    EPHEMERAL_PORTS = 28232, /* Linux's usual range */
    SHARERS = 16,            /* who hold the places after 0, which is a sole holder's */
};

/* Datagram sockets, because connecting to one shows that it is there and does nothing to it. */
#define CLAIM_TYPE (SOCK_DGRAM | SOCK_CLOEXEC)

#define EVERY_IPV4 "any4"
#define EVERY_IPV6 "any6"
#define EVERY_HOST "any"

typedef struct claim {
    const soft_binding *binding;
    unsigned place;
    bool must_be_alone;
    int probe;
} claim;

static soft_socket_name name_of(uint32_t space, const fvi_address *address, const char *host,
                                unsigned place)
{
    return fvi_soft_socket_name("cm/%u/%u/%s/%u", space, ntohs(address->v4.sin_port), host, place);
}

static bool covers_all(const fvi_address *address)
{
    return fvi_soft_is_wildcard(address) || fvi_soft_is_loopback(address);
}

static const char *every_host_like(const fvi_address *address)
{
    return address->any.sa_family == AF_INET ? EVERY_IPV4 : EVERY_IPV6;
}

static fvi_text host_of(const soft_binding *binding)
{
    fvi_text host;

    if (!covers_all(&binding->address))
        return fvi_soft_host_text(&binding->address);
    snprintf(host.text, sizeof host.text, "%s",
             binding->is_single_stack ? every_host_like(&binding->address) : EVERY_HOST);
    return host;
}

static bool is_held(const claim *ours, const char *host)
{
    const soft_binding *binding = ours->binding;
    bool is_ours = !strcmp(host, host_of(binding).text);

    for (unsigned place = 0; place <= (ours->must_be_alone ? SHARERS : 0); place++) {
        soft_socket_name name = name_of(binding->space, &binding->address, host, place);

        if (!(is_ours && place == ours->place) &&
            !connect(ours->probe, (struct sockaddr *)&name.address, name.length))
            return true;
    }
    return false;
}

static int check_host(const fvi_address *host, const void *argument)
{
    const claim *ours = argument;

    if (covers_all(host) || (ours->binding->is_single_stack &&
                             host->any.sa_family != ours->binding->address.any.sa_family))
        return 0;
    return is_held(ours, fvi_soft_host_text(host).text) ? EADDRNOTAVAIL : 0;
}

/* The kernel's errnos: EADDRINUSE for the same host, and EADDRNOTAVAIL where one is a wildcard. */
static int check_rivals(const claim *ours)
{
    const soft_binding *binding = ours->binding;

    if (is_held(ours, EVERY_HOST) || is_held(ours, every_host_like(&binding->address)) ||
        (!binding->is_single_stack && is_held(ours, EVERY_IPV4)))
        return EADDRNOTAVAIL;
    if (covers_all(&binding->address))
        return fvi_soft_visit_addresses(check_host, ours);
    return is_held(ours, host_of(binding).text) ? EADDRINUSE : 0;
}

/* It claims before it looks, so of two rivals that come at once, both cannot win. */
static int try_port(const soft_binding *binding, bool must_be_alone, int *fd)
{
    claim ours = {.binding = binding, .place = binding->is_shared, .must_be_alone = must_be_alone};
    int error;

    while ((*fd = fvi_soft_bind_socket(CLAIM_TYPE, name_of(binding->space, &binding->address,
                                                           host_of(binding).text, ours.place))) <
           0) {
        if (errno != EADDRINUSE)
            return errno;
        if (!binding->is_shared || ++ours.place > SHARERS)
            return covers_all(&binding->address) ? EADDRNOTAVAIL : EADDRINUSE;
    }
    if ((ours.probe = socket(AF_UNIX, CLAIM_TYPE, 0)) < 0) {
        error = errno;
    } else {
        error = check_rivals(&ours);
        close(ours.probe);
    }
    if (error) {
        close(*fd);
        *fd = -1;
    }
    return error;
}

static bool is_taken(int error)
{
    return error == EADDRINUSE || error == EADDRNOTAVAIL;
}

static int try_any_port(soft_binding *binding, int *fd)
{
    uint64_t start = (uint64_t)fvi_now();
    int error = EADDRNOTAVAIL;

    for (unsigned i = 0; i < EPHEMERAL_PORTS && is_taken(error); i++) {
        binding->address.v4.sin_port = htons(FIRST_EPHEMERAL + (start + i) % EPHEMERAL_PORTS);
        error = try_port(binding, true, fd);
    }
    return error;
}

int fvi_soft_claim_port(soft_binding *binding, int *fd)
{
    unsigned port = ntohs(binding->address.v4.sin_port);
    int error;

    if (port && port < FIRST_UNPRIVILEGED && geteuid())
        return soft_fail(EACCES, "a port under %d needs root, as on a card", FIRST_UNPRIVILEGED);
    if (!(error = port ? try_port(binding, !binding->is_shared, fd) : try_any_port(binding, fd)))
        return 0;
    if (!is_taken(error))
        return soft_fail(error, "cannot hold a port: %s", fvi_errno_text(error).text);
    /* For soft0 it is a real address, and a program that looks for a free port expects this. */
    if (fvi_soft_is_loopback(&binding->address))
        error = EADDRINUSE;
    return soft_fail(error, "another identifier holds that port");
}

int fvi_soft_listen_at(const soft_binding *binding)
{
    int fd = fvi_soft_bind_socket(
        SOFT_SOCKET_TYPE, name_of(binding->space, &binding->address, host_of(binding).text, 0));
    int error;

    if (fd < 0 || !listen(fd, SOMAXCONN))
        return fd;
    error = errno;
    close(fd);
    errno = error;
    return -1;
}

int fvi_soft_dial(uint32_t space, const fvi_address *target)
{
    const fvi_text host = fvi_soft_host_text(target);
    const char *hosts[] = {host.text, every_host_like(target), EVERY_HOST};

    for (size_t i = 0; i < FVI_COUNT(hosts); i++) {
        int fd = fvi_soft_connect_socket(SOFT_SOCKET_TYPE, name_of(space, target, hosts[i], 0));

        if (fd < 0 && errno != ECONNREFUSED)
            return -1;
        if (fd >= 0 && fvi_soft_socket_peer(fd) >= 0)
            return fd;
        if (fd >= 0)
            close(fd);
    }
    errno = ECONNREFUSED;
    return -1;
}
