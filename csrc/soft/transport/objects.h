/* The objects of the verbs. Each starts with its native struct, so that a handle is the object.
 *
 * Functions that take native handles are the verbs, and take the NIC's lock. Those that take
 * soft_ objects expect it to be held. */
#ifndef FVI_SOFT_TRANSPORT_OBJECTS_H
#define FVI_SOFT_TRANSPORT_OBJECTS_H

#include <string.h>
#include <sys/types.h>

#include "soft/transport/nic.h"

enum {
    SOFT_MAX_WR = 1 << 16,
    SOFT_MAX_SRQ_WR = 1 << 20,
    SOFT_MAX_SGE = 32,
    SOFT_MAX_INLINE = 1024,
    SOFT_MAX_CQE = 1 << 22,
    SOFT_MAX_KEYS = 1 << 24,
    SOFT_MAX_RD_ATOMIC = 128,
};

/* In the order in which a closing context destroys what is left. */
typedef enum soft_kind {
    SOFT_QP,
    SOFT_MW,
    SOFT_MR,
    SOFT_AH,
    SOFT_SRQ,
    SOFT_CQ,
    SOFT_CHANNEL,
    SOFT_PD,
    SOFT_KINDS,
} soft_kind;

typedef struct soft_member {
    fvi_list in_context;
    void *object;
} soft_member;

typedef struct soft_context {
    soft_nic *nic;
    fvi_list in_nic;
    fvi_list members[SOFT_KINDS];
    fvi_list events;
    uint32_t handles;
    bool closing;
    _Atomic bool has_failed; /* it was open at a fatal error */
    fvi_verbs_context verbs;
} soft_context;

static inline soft_context *soft_context_of(fv_context *context)
{
    return FVI_CONTAINER_OF(context, soft_context, verbs.context);
}

static inline soft_nic *soft_nic_of(fv_context *context)
{
    return soft_context_of(context)->nic;
}

/* Lists a new object in its context, and returns its handle number. */
static inline uint32_t soft_enrol(fv_context *context, soft_kind kind, soft_member *member,
                                  void *object)
{
    member->object = object;
    fvi_list_append(&soft_context_of(context)->members[kind], &member->in_context);
    return soft_context_of(context)->handles++;
}

/* One less than the smallest power of two that holds `count` entries. */
static inline uint32_t soft_ring_mask(uint32_t count)
{
    return count > 1 ? UINT32_MAX >> __builtin_clz(count - 1) : 0;
}

typedef struct soft_ah {
    fv_ah native;
    soft_route route;
    fv_gid destination;
    soft_member member;
} soft_ah;

typedef struct soft_channel {
    fv_comp_channel native;
    fvi_list ready; /* CQs with events to give */
    unsigned users;
    soft_member member;
} soft_channel;

/* Counts the events of one object that the program has taken and has acknowledged. */
typedef struct soft_tally {
    unsigned taken;
    _Atomic unsigned acknowledged; /* changed without the lock */
} soft_tally;

typedef struct soft_cq soft_cq;

#endif
