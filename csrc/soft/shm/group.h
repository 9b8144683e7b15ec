/* Who is in a multicast group. Each member is the name of a socket, so it ends with its process,
 * and /proc/net/unix lists them all. A name is only a hint: nothing is sent to these sockets. */
#ifndef FVI_SOFT_SHM_GROUP_H
#define FVI_SOFT_SHM_GROUP_H

#include <flatverbs/verbs.h>

typedef struct soft_members {
    uint32_t *numbers;
    uint32_t count, room;
} soft_members;

/* Gives a descriptor that keeps `number` in the group until it is closed, or -1 with errno set. */
int fvi_soft_enter_group(const fv_gid *group, uint32_t number);

/* Replaces the list. Returns 0 or an errno. */
int fvi_soft_list_group(const fv_gid *group, soft_members *members);

#endif
