/* A region, who uses it, and closing it safely.
 *
 * Posting must not touch a counter that threads share, and closing must not ask every connection.
 * So each engine that has posted from a region keeps its own count, under its own lock, and the
 * region keeps a list of those counts. */
#ifndef FVI_DEVICE_REGION_H
#define FVI_DEVICE_REGION_H

#include "base/hash.h"
#include "device/device.h"

enum fvi_region_state {
    FVI_REGION_OPEN,
    FVI_REGION_CLOSES_LATER, /* it takes no new work, and some that it has is unfinished */
    FVI_REGION_DEREGISTERING,
    FVI_REGION_CLOSED,
};

struct fv_region {
    fv_device *device;
    uint32_t access, lkey, rkey;
    uint64_t address, length; /* as the device addresses it */
    char *data;               /* as the CPU does; NULL if it cannot */
    bool owns_mapping;
    bool is_dmabuf;
    atomic_bool takes_reads; /* it is writable, and has `read_lkey` */
    uint32_t read_lkey;

    /* Under the regions' lock. */
    atomic_int state;
    fv_mr *mr; /* NULL when empty or closed */
    fv_mr *read_mr;
    fvi_list uses;
    fvi_list node, in_due, in_unreported;
};

/* What posts from regions: an engine. */
typedef struct fvi_region_user {
    /* Takes its lock, looks for finished work, and calls fvi_region_withdraw(). Then drops one of
     * its references. */
    int (*withdraw)(struct fvi_region_user *user, fv_region *region, bool later);
    atomic_uint references;

    /* Under its own lock. */
    fvi_hash uses;    /* by the region's address */
    fvi_list all;     /* those too that are withdrawn */
    uint32_t awaited; /* withdrawn uses, whose regions close when they end */
} fvi_region_user;

typedef struct fvi_region_use {
    fvi_hash_node in_table;
    fv_region *region;
    uint64_t count; /* of unfinished operations and grants */
    bool withdrawn; /* changed under both locks */
    fvi_region_user *user;
    fvi_list in_user, in_region;
} fvi_region_use;

void fvi_regions_init(fvi_regions *regions);

/* Adds a new region to its device, unless that is closed. Reports through fv_last_error(). */
int fvi_regions_add(fv_region *region);

/* Closes all the regions that nothing uses. Needs no lock. */
void fvi_regions_close(fv_device *device);

/* For the first read into a region that does not take reads. On iWARP a read's target needs remote
 * write, which the region's own key must not allow: so it is registered once more, under a key that
 * only read requests carry. Needs no lock, and reports through fv_last_error(). */
FVI_COLD int fvi_region_prepare_reads(fv_region *region);

/* FV_ACCESS_REMOTE_* for FV_REMOTE_*. */
uint32_t fvi_remote_verbs_access(uint32_t access);

/* ---- The rest needs the user's lock ---- */

void fvi_region_user_init(fvi_region_user *user,
                          int (*withdraw)(fvi_region_user *user, fv_region *region, bool later));

/* Forgets the uses that have ended. */
void fvi_region_user_clear(fvi_region_user *user);

/* The user's count for a region. If it has one, the region is open. */
static inline fvi_region_use *fvi_region_find_use(const fvi_region_user *user,
                                                  const fv_region *region)
{
    _Static_assert(offsetof(fvi_region_use, in_table) == 0, "NULL stays NULL");
    return (fvi_region_use *)(void *)fvi_hash_find(&user->uses, (uintptr_t)region);
}

/* Makes that count, unless the region is closed. */
int fvi_region_add_use(fvi_region_user *user, fv_region *region, fvi_error *error);

/* Takes away the user's count, so that it cannot post from the region without asking again. If that
 * is not zero, it goes when it gets there if `later`, and otherwise this fails with -EBUSY. */
int fvi_region_withdraw(fvi_region_user *user, const fv_region *region, bool later);

FVI_COLD void fvi_region_remove_use(fvi_region_use *use);

static inline void fvi_region_end_use(fvi_region_use *use)
{
    if (!--use->count && FVI_UNLIKELY(use->withdrawn))
        fvi_region_remove_use(use);
}

#endif
