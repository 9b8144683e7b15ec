/* Giving an identifier its addresses. Every route is within this machine, so nothing waits. */
#include <string.h>
#include <unistd.h>

#include "soft/cm/calls.h"

enum { MAX_BACKLOG = 1024 }; /* the kernel's default */

static int bind_to(soft_cm_id *id, fvi_address address)
{
    soft_binding binding = id->binding;
    int error = fvi_soft_is_wildcard(&address) ? 0 : fvi_soft_check_local(&address);

    if (id->state != SOFT_ID_IDLE)
        return fvi_soft_cm_out_of_order(id);
    if (error == ENODEV)
        return soft_fail(EADDRNOTAVAIL,
                         "no RDMA device serves that address: soft0 serves those of this machine");
    if (error)
        return error;
    binding.address = address;
    binding.is_single_stack |=
        address.any.sa_family == AF_INET || (!id->has_afonly && !fvi_soft_is_wildcard(&address));
    if ((error = fvi_soft_claim_port(&binding, &id->port_fd)))
        return error;
    id->binding = binding;
    id->state = SOFT_ID_BOUND;
    return 0;
}

int fvi_soft_cm_bind_addr(fv_cm_id *handle, const void *addr)
{
    soft_cm_id *id = (soft_cm_id *)handle;
    fvi_address address;
    int error;

    if (fvi_soft_read_address(addr, &address) || fvi_soft_cm_enter(id->generation))
        return -1;
    if (!(error = bind_to(id, address)))
        fvi_soft_cm_show_addresses(id);
    fvi_soft_cm_unlock();
    return soft_cm_result(error);
}

/* A listener shares its port with nobody. */
static int stop_sharing(soft_cm_id *id)
{
    soft_binding sole = id->binding;
    int error;

    sole.is_shared = false;
    close(id->port_fd);
    id->port_fd = -1;
    if (!(error = fvi_soft_claim_port(&sole, &id->port_fd)))
        id->binding = sole;
    else if (fvi_soft_claim_port(&id->binding, &id->port_fd))
        id->state = SOFT_ID_CLOSED;
    return error;
}

static int start_listening(soft_cm_id *id, int backlog)
{
    int error = 0, fd;

    if (id->state == SOFT_ID_IDLE)
        error = bind_to(id, (fvi_address){.v6.sin6_family = AF_INET});
    else if (id->state != SOFT_ID_BOUND)
        error = fvi_soft_cm_out_of_order(id);
    if (error || (id->binding.is_shared && (error = stop_sharing(id))))
        return error;
    if ((fd = fvi_soft_listen_at(&id->binding)) < 0 || (errno = fvi_soft_cm_take_socket(id, fd)))
        return soft_fail(errno, "cannot make a socket: %s", fvi_errno_text(errno).text);
    id->backlog = backlog > 0 && backlog < MAX_BACKLOG ? (unsigned)backlog : MAX_BACKLOG;
    id->state = SOFT_ID_LISTENING;
    fvi_soft_cm_show_addresses(id);
    return 0;
}

int fvi_soft_cm_listen(fv_cm_id *handle, int backlog)
{
    soft_cm_id *id = (soft_cm_id *)handle;
    int error;

    if (fvi_soft_cm_enter(id->generation))
        return -1;
    error = start_listening(id, backlog);
    fvi_soft_cm_unlock();
    return soft_cm_result(error);
}

static fvi_address with_port(fvi_address host, const fvi_address *other)
{
    host.v4.sin_port = other->v4.sin_port;
    return host;
}

static int resolve(soft_cm_id *id, const fvi_address *source, fvi_address target)
{
    fvi_address *own = &id->binding.address, loopback = fvi_soft_loopback(target.any.sa_family);
    int error;

    if (id->state > SOFT_ID_BOUND)
        return fvi_soft_cm_out_of_order(id);
    if ((id->state == SOFT_ID_IDLE ? source : own)->any.sa_family != target.any.sa_family)
        return soft_fail(EINVAL, "the source and the destination are of different families");
    if ((error = fvi_soft_cm_reserve(id, 1)) ||
        (id->state == SOFT_ID_IDLE && (error = bind_to(id, *source))))
        return error;
    if (fvi_soft_is_wildcard(&target))
        target = with_port(fvi_soft_is_wildcard(own) ? loopback : *own, &target);
    if (!fvi_soft_is_group(&target) && (error = fvi_soft_check_local(&target)) != 0) {
        if (error != ENODEV)
            return error;
        fvi_soft_trace("%s is not of this machine, and soft0 reaches no other",
                       fvi_soft_host_text(&target).text);
        fvi_soft_cm_post(id, FV_CM_EVENT_ADDR_ERROR, -EHOSTUNREACH);
        return 0;
    }
    if (fvi_soft_is_wildcard(own))
        *own = with_port(fvi_soft_is_group(&target) ? loopback : target, own);
    id->peer_address = target;
    id->state = SOFT_ID_ADDR_RESOLVED;
    fvi_soft_cm_post(id, FV_CM_EVENT_ADDR_RESOLVED, 0);
    return 0;
}

int fvi_soft_cm_resolve_addr(fv_cm_id *handle, const void *source, const void *target,
                             int timeout_ms)
{
    soft_cm_id *id = (soft_cm_id *)handle;
    fvi_address from, to;
    int error;

    (void)timeout_ms;
    if (fvi_soft_read_address(target, &to))
        return -1;
    from = (fvi_address){.v6.sin6_family = to.any.sa_family};
    if ((source && ((const struct sockaddr *)source)->sa_family &&
         fvi_soft_read_address(source, &from)) ||
        fvi_soft_cm_enter(id->generation))
        return -1;
    if (!(error = resolve(id, &from, to)))
        memcpy(&handle->route.dst_storage, &to, sizeof to);
    fvi_soft_cm_unlock();
    return fvi_soft_cm_complete(handle, error);
}

int fvi_soft_cm_resolve_route(fv_cm_id *handle, int timeout_ms)
{
    soft_cm_id *id = (soft_cm_id *)handle;
    int error;

    if (!timeout_ms)
        return soft_cm_result(soft_fail(EINVAL, "the timeout is 0, which Linux refuses"));
    if (fvi_soft_cm_enter(id->generation))
        return -1;
    if (id->state != SOFT_ID_ADDR_RESOLVED) {
        error = fvi_soft_cm_out_of_order(id);
    } else if (!(error = fvi_soft_cm_reserve(id, 1))) {
        id->state = SOFT_ID_ROUTE_RESOLVED;
        fvi_soft_cm_post(id, FV_CM_EVENT_ROUTE_RESOLVED, 0);
    }
    fvi_soft_cm_unlock();
    return fvi_soft_cm_complete(handle, error);
}
