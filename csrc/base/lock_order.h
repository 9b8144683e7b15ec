/* The order of level 2's locks, which debug and sanitizer builds assert. Other builds pay nothing.
 */
#ifndef FVI_BASE_LOCK_ORDER_H
#define FVI_BASE_LOCK_ORDER_H

/* The locks that many peers need. A thread takes them in this order, and holds one of each at most.
 */
enum fvi_lock_rank { FVI_SERVICE_LOCK, FVI_PARENT_LOCK, FVI_ENGINE_LOCK, FVI_LOCK_RANKS };

#ifdef FVI_DEBUG

void fvi_note_locking(enum fvi_lock_rank rank, const void *lock);
void fvi_note_unlocking(enum fvi_lock_rank rank, const void *lock);
void fvi_assert_holds(enum fvi_lock_rank rank, const void *lock);

/* For what sleeps, or calls a verb that takes milliseconds on a card: none of them may be held. */
void fvi_assert_may_block(void);

#else

#define fvi_note_locking(rank, lock)   ((void)(lock))
#define fvi_note_unlocking(rank, lock) ((void)(lock))
#define fvi_assert_holds(rank, lock)   ((void)(lock))
#define fvi_assert_may_block()         ((void)0)

#endif
#endif
