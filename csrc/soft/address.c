/* GIDs, paths and address handles.
 *
 * Index 0 is fe80::MMMM:MMMM:UUUU:UUUU and index 1 is fd66:7630:NNNN:NNNN:MMMM:MMMM:UUUU:UUUU.
 * U is the user. M and N stand for the running kernel and its network namespace, which is as far
 * as an abstract socket reaches. */
#include <arpa/inet.h>
#include <fcntl.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/cancel.h"
#include "soft/memory.h"

enum { USER_AT = 12, NEXT_HEADER_BTH = 0x1b };

static const uint8_t prefixes[SOFT_GIDS][4] = {{0xfe, 0x80}, {0xfd, 0x66, 0x76, 0x30}};

static uint64_t identify_machine(void)
{
    int fd = open("/proc/sys/kernel/random/boot_id", O_RDONLY | O_CLOEXEC);
    uint64_t words[8] = {0}, hash = 0;
    struct stat network;

    if (fd < 0 || read(fd, words, sizeof words) <= 0)
        gethostname((char *)words, sizeof words);
    if (fd >= 0)
        close(fd);
    if (!stat("/proc/self/ns/net", &network))
        hash = network.st_ino;
    for (size_t i = 0; i < FVI_COUNT(words); i++) {
        hash ^= words[i];
        hash = soft_random(&hash);
    }
    return hash;
}

void fvi_soft_make_gids(fv_gid gids[SOFT_GIDS])
{
    FVI_UNCANCELLABLE;
    uint64_t machine = identify_machine();

    for (int index = 0; index < SOFT_GIDS; index++) {
        uint32_t words[] = {0, index ? (uint32_t)(machine >> 32) : 0, (uint32_t)machine,
                            htonl(geteuid())};

        memcpy(words, prefixes[index], sizeof prefixes[index]);
        memcpy(gids[index].raw, words, sizeof words);
    }
}

/* The index of the GID that starts with the same `size` bytes, or -1. */
static int find_gid(const soft_engine *engine, const fv_gid *gid, size_t size)
{
    for (int index = 0; index < SOFT_GIDS; index++)
        if (!memcmp(gid->raw, engine->gids[index].raw, size))
            return index;
    return -1;
}

static int refuse_gid(const soft_engine *engine, const fv_gid *gid)
{
    char text[INET6_ADDRSTRLEN];
    uint32_t user;

    inet_ntop(AF_INET6, gid->raw, text, sizeof text);
    memcpy(&user, gid->raw + USER_AT, sizeof user);
    if (find_gid(engine, gid, USER_AT) >= 0)
        return soft_fail(ENETUNREACH,
                         "GID %s is the soft0 of another user (uid %u), and soft0 connects only "
                         "processes of one user",
                         text, ntohl(user));
    if (!memcmp(gid->raw, prefixes[1], sizeof prefixes[1]))
        return soft_fail(ENETUNREACH,
                         "GID %s is the soft0 of another machine or container, and soft0 connects "
                         "only processes that share a machine and a network namespace",
                         text);
    return soft_fail(ENETUNREACH,
                     "GID %s is of another device or another machine, and soft0 reaches only soft0 "
                     "on this machine; use an RDMA card or Soft-RoCE at both ends",
                     text);
}

int fvi_soft_route(const soft_engine *engine, const fv_ah_attr *path, soft_route *route)
{
    const fv_global_route *grh = &path->grh;
    int destination = find_gid(engine, &grh->dgid, sizeof grh->dgid);

    if (fvi_soft_check_port(path->port_num))
        return EINVAL;
    if (!path->is_global)
        return soft_fail(EINVAL, "soft0 is a RoCE device, so a path needs is_global and a GID");
    if (grh->sgid_index >= SOFT_GIDS)
        return soft_fail(EINVAL, "the GID indexes are 0 and 1, not %u", grh->sgid_index);
    if (destination < 0)
        return refuse_gid(engine, &grh->dgid);
    *route = (soft_route){.flow_label = grh->flow_label,
                          .traffic_class = grh->traffic_class,
                          .hop_limit = grh->hop_limit,
                          .gid_indexes = (uint8_t)(grh->sgid_index | destination << 1),
                          .sl = path->sl};
    return 0;
}

fv_grh fvi_soft_make_grh(const soft_engine *engine, soft_route route, uint32_t length)
{
    return (fv_grh){.version_tclass_flow =
                        htonl(UINT32_C(6) << 28 | (uint32_t)route.traffic_class << 20 |
                              (route.flow_label & 0xfffff)),
                    .paylen = htons((uint16_t)length),
                    .next_hdr = NEXT_HEADER_BTH,
                    .hop_limit = route.hop_limit,
                    .sgid = engine->gids[route.gid_indexes & 1],
                    .dgid = engine->gids[route.gid_indexes >> 1 & 1]};
}

fv_ah *fvi_soft_create_ah(fv_pd *pd, fv_ah_attr *attr)
{
    soft_engine *engine = soft_engine_of(pd->context);
    soft_route route;
    soft_ah *ah;

    if (fvi_soft_route(engine, attr, &route) ||
        !(ah = fvi_soft_begin_object(pd->context, sizeof *ah, "an address handle")))
        return NULL;
    ah->native = (fv_ah){pd->context, pd, soft_enrol(pd->context, SOFT_AH, &ah->member, ah)};
    ah->route = route;
    soft_hold_pd(pd);
    soft_leave(engine);
    return &ah->native;
}

int fvi_soft_init_ah_from_wc(fv_context *context, uint8_t port_num, fv_wc *wc, fv_grh *grh,
                             fv_ah_attr *attr)
{
    fv_grh header; /* the caller's lies in a receive buffer, with any alignment */
    uint32_t first;
    int index;

    *attr = (fv_ah_attr){.dlid = wc->slid, .sl = wc->sl, .port_num = port_num};
    if (!(wc->wc_flags & FV_WC_GRH))
        return 0;
    memcpy(&header, (const void *)grh, sizeof header);
    if ((index = find_gid(soft_engine_of(context), &header.dgid, sizeof header.dgid)) < 0) {
        fvi_soft_complain(EINVAL, "these 40 bytes are not the GRH of a message to soft0");
        return -1;
    }
    first = ntohl(header.version_tclass_flow);
    attr->is_global = 1;
    attr->grh = (fv_global_route){.dgid = header.sgid,
                                  .flow_label = first & 0xfffff,
                                  .sgid_index = (uint8_t)index,
                                  .hop_limit = header.hop_limit,
                                  .traffic_class = (uint8_t)(first >> 20)};
    return 0;
}

fv_ah *fvi_soft_create_ah_from_wc(fv_pd *pd, fv_wc *wc, fv_grh *grh, uint8_t port_num)
{
    fv_ah_attr attr;

    if (fvi_soft_init_ah_from_wc(pd->context, port_num, wc, grh, &attr))
        return NULL;
    return fvi_soft_create_ah(pd, &attr);
}

int fvi_soft_destroy_ah(fv_ah *ah)
{
    int error = fvi_soft_end_object(ah->context, &((soft_ah *)ah)->member, NULL, "address handle");

    if (error)
        return error;
    soft_release_pd(ah->pd);
    soft_leave(soft_engine_of(ah->context));
    free(ah);
    return 0;
}
