#include "soft/shm/group.h"

#include <errno.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/cancel.h"
#include "soft/shm/socket.h"

#define GROUP_NAME "group/%016" PRIx64 "%016" PRIx64 "/"

int fvi_soft_enter_group(const fv_gid *group, uint32_t number)
{
    FVI_UNCANCELLABLE;
    return fvi_soft_bind_socket(SOCK_DGRAM | SOCK_CLOEXEC,
                                fvi_soft_socket_name(GROUP_NAME "%u", group->global.subnet_prefix,
                                                     group->global.interface_id, number));
}

static int add(soft_members *members, uint32_t number)
{
    /* The kernel may list a socket twice while others come and go. */
    for (uint32_t i = 0; i < members->count; i++)
        if (members->numbers[i] == number)
            return 0;
    if (members->count == members->room) {
        uint32_t room = 2 * members->room + 8;
        uint32_t *numbers = realloc(members->numbers, room * sizeof *numbers);

        if (!numbers)
            return ENOMEM;
        members->numbers = numbers;
        members->room = room;
    }
    members->numbers[members->count++] = number;
    return 0;
}

int fvi_soft_list_group(const fv_gid *group, soft_members *members)
{
    FVI_UNCANCELLABLE;
    soft_socket_name name =
        fvi_soft_socket_name(GROUP_NAME, group->global.subnet_prefix, group->global.interface_id);
    const char *prefix = name.address.sun_path + 1;
    FILE *sockets = fopen("/proc/net/unix", "re");
    char line[256];
    int error = 0;

    members->count = 0;
    if (!sockets)
        return errno;
    while (!error && fgets(line, sizeof line, sockets)) {
        const char *found = strstr(line, prefix);

        if (found)
            error = add(members, strtoul(found + strlen(prefix), NULL, 10) & 0xffffff);
    }
    fclose(sockets);
    return error;
}
