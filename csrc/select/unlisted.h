/* RDMA hardware that the machine has and libibverbs does not list. */
#ifndef FVI_SELECT_UNLISTED_H
#define FVI_SELECT_UNLISTED_H

#include <flatverbs/verbs.h>

/* Told each one's name, and a reason that is to follow the name. A failure ends the search. */
typedef int fvi_unlisted_found(void *state, const char *name, const char *reason);

/* `list` is that of fv_get_device_list(). */
int fvi_unlisted_find(fv_verbs_device **list, fvi_unlisted_found *found, void *state);

#endif
