/* Protection domains, regions, windows and their keys. */
#ifndef FVI_SOFT_TRANSPORT_MEMORY_H
#define FVI_SOFT_TRANSPORT_MEMORY_H

#include "soft/transport/objects.h"

/* Every region has this right and no window does, so only a region's key is a local key. */
#define SOFT_ACCESS_LOCAL (UINT32_C(1) << 31)
#define SOFT_ACCESS_REMOTE                                                                         \
    (FV_ACCESS_REMOTE_WRITE | FV_ACCESS_REMOTE_READ | FV_ACCESS_REMOTE_ATOMIC)

typedef struct soft_pd {
    fv_pd native;
    unsigned users;
    soft_member member;
} soft_pd;

/* What a key grants. Its number is an index of 24 bits, then a byte of tag. */
struct soft_key {
    uint32_t number;
    uint32_t access; /* none while a window is unbound */
    const fv_pd *pd;
    const soft_qp *only_for; /* the QP that bound a type 2 window */
    uint64_t start, length;  /* as requests address it */
    unsigned char *memory;
    soft_key *next; /* in its bucket */
};

typedef struct soft_mr {
    fv_mr native;
    soft_key key;
    unsigned windows;
    soft_member member;
} soft_mr;

typedef struct soft_mw {
    fv_mw native;
    soft_key key;
    soft_mr *region; /* NULL while unbound */
    fvi_list in_qp;
    soft_member member;
} soft_mw;

/* A request to bind a window. It holds keys, since the objects may be gone when it runs. */
typedef struct soft_bind {
    uint64_t address, length;
    uint32_t window_key, region_key, new_key, access;
    uint32_t type;
} soft_bind;

static inline void soft_hold_pd(fv_pd *pd)
{
    ((soft_pd *)pd)->users++;
}

static inline void soft_release_pd(fv_pd *pd)
{
    ((soft_pd *)pd)->users--;
}

static inline soft_key *soft_first_in_bucket(const soft_nic *nic, uint32_t number)
{
    return nic->keys.buckets[number >> 8 & nic->keys.mask];
}

/* The key with the same index as `number`, whatever its tag. */
static inline soft_key *soft_key_by_index(const soft_nic *nic, uint32_t number)
{
    soft_key *key = soft_first_in_bucket(nic, number);

    while (key && key->number >> 8 != number >> 8)
        key = key->next;
    return key;
}

static inline bool soft_key_covers(const soft_key *key, uint64_t address, uint64_t length)
{
    return address - key->start <= key->length && length <= key->length - (address - key->start);
}

/* A use of a key. */
typedef struct soft_claim {
    const fv_pd *pd;
    const soft_qp *qp;
    uint32_t number, access;
    uint64_t address, length;
} soft_claim;

/* The claimed memory, or NULL. */
static inline unsigned char *soft_resolve(const soft_nic *nic, soft_claim claim)
{
    const soft_key *key = soft_first_in_bucket(nic, claim.number);

    while (FVI_UNLIKELY(key && key->number != claim.number))
        key = key->next;
    if (FVI_UNLIKELY(!key || key->pd != claim.pd || (key->access & claim.access) != claim.access ||
                     (key->only_for && key->only_for != claim.qp) ||
                     !soft_key_covers(key, claim.address, claim.length)))
        return NULL;
    return key->memory + (claim.address - key->start);
}

/* keys.c */

/* Returns 0 or ENOMEM. */
int fvi_soft_init_keys(soft_nic *nic);

/* Gives `key` a number. Returns 0 or ENOMEM. */
int fvi_soft_add_key(soft_nic *nic, soft_key *key);
void fvi_soft_remove_key(soft_nic *nic, const soft_key *key);

/* Why soft_resolve() refused. */
FVI_COLD soft_reason fvi_soft_explain_claim(const soft_nic *nic, soft_claim claim);

/* A scatter/gather list, and how it is to be used. */
typedef struct soft_buffers {
    const fv_pd *pd;
    const fv_sge *entries;
    uint32_t count;
    bool writes;
    soft_filler *filler; /* of the ring that it is copied to, or NULL */
} soft_buffers;

static inline soft_claim soft_claim_entry(const soft_buffers *list, const fv_sge *entry)
{
    return (soft_claim){.pd = list->pd,
                        .number = entry->lkey,
                        .access = SOFT_ACCESS_LOCAL | (list->writes ? FV_ACCESS_LOCAL_WRITE : 0),
                        .address = entry->addr,
                        .length = entry->length};
}

/* Copies `size` bytes between `data` and the list from `offset` on, which must have that many.
 * Keys are checked each time, so a region is not touched after it is deregistered. */
static inline bool soft_copy(const soft_nic *nic, soft_buffers list, uint32_t offset,
                             unsigned char *data, uint32_t size, soft_reason *why)
{
    for (const fv_sge *entry = list.entries; size; entry++) {
        unsigned char *memory;
        uint32_t part;

        if (offset >= entry->length) {
            offset -= entry->length;
            continue;
        }
        if (!(memory = soft_resolve(nic, soft_claim_entry(&list, entry)))) {
            *why = fvi_soft_explain_claim(nic, soft_claim_entry(&list, entry));
            return false;
        }
        part = FVI_MIN(size, entry->length - offset);
        if (list.writes)
            soft_move(memory + offset, data, part, NULL);
        else
            soft_move(data, memory + offset, part, list.filler);
        data += part;
        size -= part;
        offset = 0;
    }
    return true;
}

/* Checks every entry, so that a bad one late in the list fails the request before it starts. */
bool fvi_soft_check_buffers(const soft_nic *nic, soft_buffers list, soft_reason *why);

/* window.c */

bool fvi_soft_bind(soft_qp *qp, const soft_bind *bind, soft_reason *why);
bool fvi_soft_invalidate(soft_qp *qp, uint32_t number, bool by_peer, soft_reason *why);
void fvi_soft_unbind(soft_mw *mw);
void fvi_soft_unbind_all(soft_qp *qp);

#endif
