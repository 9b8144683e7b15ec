#include "soft/transport/path.h"

#include <arpa/inet.h>
#include <fcntl.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/cancel.h"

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

int fvi_soft_find_gid(const soft_nic *nic, const fv_gid *gid, size_t size)
{
    for (int index = 0; index < SOFT_GIDS; index++)
        if (!memcmp(gid->raw, nic->gids[index].raw, size))
            return index;
    return -1;
}

static int refuse_gid(const soft_nic *nic, const fv_gid *gid)
{
    char text[INET6_ADDRSTRLEN];
    uint32_t user;

    inet_ntop(AF_INET6, gid->raw, text, sizeof text);
    memcpy(&user, gid->raw + USER_AT, sizeof user);
    if (fvi_soft_find_gid(nic, gid, USER_AT) >= 0)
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

int fvi_soft_check_port(uint32_t port_num)
{
    return port_num == SOFT_PORT ? 0 : soft_fail(EINVAL, "the only port is 1, not %u", port_num);
}

int fvi_soft_route(const soft_nic *nic, const fv_ah_attr *path, soft_route *route)
{
    const fv_global_route *grh = &path->grh;
    int destination = fvi_soft_find_gid(nic, &grh->dgid, sizeof grh->dgid);

    if (fvi_soft_check_port(path->port_num))
        return EINVAL;
    if (!path->is_global)
        return soft_fail(EINVAL, "soft0 is a RoCE device, so a path needs is_global and a GID");
    if (grh->sgid_index >= SOFT_GIDS)
        return soft_fail(EINVAL, "the GID indexes are 0 and 1, not %u", grh->sgid_index);
    if (destination < 0)
        return refuse_gid(nic, &grh->dgid);
    *route = (soft_route){.flow_label = grh->flow_label,
                          .traffic_class = grh->traffic_class,
                          .hop_limit = grh->hop_limit,
                          .gid_indexes = (uint8_t)(grh->sgid_index | destination << 1),
                          .sl = path->sl};
    return 0;
}

fv_grh fvi_soft_make_grh(const soft_nic *nic, soft_route route, uint32_t length)
{
    return (fv_grh){.version_tclass_flow =
                        htonl(UINT32_C(6) << 28 | (uint32_t)route.traffic_class << 20 |
                              (route.flow_label & 0xfffff)),
                    .paylen = htons((uint16_t)length),
                    .next_hdr = NEXT_HEADER_BTH,
                    .hop_limit = route.hop_limit,
                    .sgid = nic->gids[route.gid_indexes & 1],
                    .dgid = nic->gids[route.gid_indexes >> 1 & 1]};
}
