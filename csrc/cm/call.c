#include "cm/call.h"

#include <arpa/inet.h>
#include <stdio.h>

int fv_load_librdmacm(const char **path)
{
    return fvi_library_status(fvi_librdmacm_library(), path);
}

int fvi_cm_lacks_entry(const char *entry)
{
    const fvi_library *library = fvi_librdmacm_library();

    if (library->handle)
        fvi_refuse(EOPNOTSUPP, "unsupported by %s, which has no rdma_%s; upgrade rdma-core",
                   library->path, entry);
    else
        fvi_refuse(EOPNOTSUPP, "%s", library->failure);
    return -1;
}

/* " 192.0.2.1:7471", with the space that parts it from the action. */
static fvi_text address_text(const struct sockaddr *address)
{
    const struct sockaddr_in *ipv4 = (const void *)address;
    const struct sockaddr_in6 *ipv6 = (const void *)address;
    char host[INET6_ADDRSTRLEN];
    fvi_text out = {""};

    if (!address)
        return out;
    if (address->sa_family == AF_INET)
        snprintf(out.text, sizeof(out.text), " %s:%u",
                 inet_ntop(AF_INET, &ipv4->sin_addr, host, sizeof(host)), ntohs(ipv4->sin_port));
    else if (address->sa_family == AF_INET6)
        snprintf(out.text, sizeof(out.text), " [%s]:%u",
                 inet_ntop(AF_INET6, &ipv6->sin6_addr, host, sizeof(host)), ntohs(ipv6->sin6_port));
    else if (address->sa_family == AF_UNSPEC)
        snprintf(out.text, sizeof(out.text), " an unset address");
    else
        snprintf(out.text, sizeof(out.text), " an address of family %u", address->sa_family);
    return out;
}

int fvi_cm_done(const fv_cm_id *id, int result, const char *action, const void *address)
{
    if (!result)
        return 0;
    int errnum = fvi_errnum(result);

    if (!fvi_has_refusal() && address && (errnum == ENODEV || errnum == EADDRNOTAVAIL))
        fvi_refuse(errnum, "no RDMA device serves that address; use one on an RDMA port's network");
    if (!fvi_has_refusal() && id && errnum == EINVAL)
        fvi_refuse(errnum, "the id is not at that step, or an argument is out of range");
    return fvi_failed(id ? id->verbs : NULL, errnum, "%s%s by rdma_cm", action,
                      address_text(address).text);
}

int fvi_cm_started(int result, const char *action)
{
    if (!result)
        return 0;
    int errnum = fvi_errnum(result);

    if (!fvi_has_refusal() && (errnum == ENODEV || errnum == ENOENT || errnum == EOPNOTSUPP))
        errnum = fvi_refuse(ENODEV, "it needs an RDMA device and /dev/infiniband/rdma_cm "
                                    "(`modprobe rdma_ucm`), or FLATVERBS_DEVICE=soft0");
    return fvi_cm_done(NULL, errnum, action, NULL);
}

bool fvi_cm_has_device(const fv_cm_id *id)
{
    if (!id->verbs)
        fvi_refuse(EINVAL, "the id has no device yet; bind it or resolve an address first");
    return id->verbs != NULL;
}
