#include "base/lock_order.h"

#ifdef FVI_DEBUG

#undef NDEBUG
#include <assert.h>
#include <stddef.h>

static _Thread_local const void *held[FVI_LOCK_RANKS];

void fvi_note_locking(enum fvi_lock_rank rank, const void *lock)
{
    for (unsigned later = rank; later < FVI_LOCK_RANKS; later++)
        assert(!held[later]);
    held[rank] = lock;
}

void fvi_note_unlocking(enum fvi_lock_rank rank, const void *lock)
{
    fvi_assert_holds(rank, lock);
    held[rank] = NULL;
}

void fvi_assert_holds(enum fvi_lock_rank rank, const void *lock)
{
    assert(held[rank] == lock);
}

void fvi_assert_may_block(void)
{
    for (unsigned rank = 0; rank < FVI_LOCK_RANKS; rank++)
        assert(!held[rank]);
}

#endif
