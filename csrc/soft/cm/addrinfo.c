/* rdma_getaddrinfo(): the first answer of getaddrinfo(), with the hints filled in. */
#include <netdb.h>
#include <stdlib.h>
#include <string.h>

#include "soft/cm/calls.h"

typedef struct answer {
    fv_cm_addrinfo native;
    struct sockaddr_storage source, target;
} answer;

static void keep(struct sockaddr_storage *place, void **address, uint32_t *length,
                 const void *given, uint32_t given_length)
{
    if (*length || !given_length)
        return;
    *length = FVI_MIN(given_length, (uint32_t)sizeof *place);
    *address = memcpy(place, given, *length);
}

/* Returns 0 or an EAI_ code. */
static int look_up(const char *node, const char *service, const fv_cm_addrinfo *hints, answer *out)
{
    fv_cm_addrinfo *info = &out->native;
    bool is_passive = hints->ai_flags & FV_CM_RAI_PASSIVE;
    bool is_datagram = hints->ai_qp_type == FV_QPT_UD || hints->ai_port_space == FV_CM_PS_UDP ||
                       hints->ai_port_space == FV_CM_PS_IPOIB;
    const struct addrinfo wanted = {
        .ai_flags = (is_passive ? AI_PASSIVE : 0) |
                    (hints->ai_flags & FV_CM_RAI_NUMERICHOST ? AI_NUMERICHOST : 0),
        .ai_family = hints->ai_family,
        .ai_socktype = is_datagram ? SOCK_DGRAM : SOCK_STREAM};
    struct addrinfo *found;
    int code = getaddrinfo(node, service, &wanted, &found);

    if (code)
        return code;
    info->ai_flags = is_passive ? FV_CM_RAI_PASSIVE : 0;
    info->ai_family = found->ai_family;
    if (!info->ai_qp_type)
        info->ai_qp_type = is_datagram ? FV_QPT_UD : FV_QPT_RC;
    if (!info->ai_port_space)
        info->ai_port_space = is_datagram ? FV_CM_PS_UDP : FV_CM_PS_TCP;
    if (is_passive)
        keep(&out->source, &info->ai_src_addr, &info->ai_src_len, found->ai_addr,
             found->ai_addrlen);
    else
        keep(&out->target, &info->ai_dst_addr, &info->ai_dst_len, found->ai_addr,
             found->ai_addrlen);
    freeaddrinfo(found);
    return 0;
}

int fvi_soft_cm_getaddrinfo(const char *node, const char *service, const fv_cm_addrinfo *hints,
                            fv_cm_addrinfo **result)
{
    static const fv_cm_addrinfo no_hints;
    fv_cm_addrinfo *info;
    answer *out;
    int code;

    if (!node && !service && !hints)
        return soft_cm_result(soft_fail(EINVAL, "give a host, a port or hints"));
    if (!(out = calloc(1, sizeof *out)))
        return soft_cm_result(soft_fail(ENOMEM, "there is no memory for an address"));
    hints = hints ? hints : &no_hints;
    info = &out->native;
    *info = (fv_cm_addrinfo){.ai_flags = hints->ai_flags,
                             .ai_family = hints->ai_family,
                             .ai_qp_type = hints->ai_qp_type,
                             .ai_port_space = hints->ai_port_space};
    if (!node && !service) {
        keep(&out->target, &info->ai_dst_addr, &info->ai_dst_len, hints->ai_dst_addr,
             hints->ai_dst_len);
    } else if ((code = look_up(node, service, hints, out))) {
        free(out);
        return code;
    }
    keep(&out->source, &info->ai_src_addr, &info->ai_src_len, hints->ai_src_addr,
         hints->ai_src_len);
    *result = info;
    return 0;
}

void fvi_soft_cm_freeaddrinfo(fv_cm_addrinfo *result)
{
    free(result);
}
