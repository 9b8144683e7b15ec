/* The messages on a peer's socket, and waking a peer with one. */
#ifndef FVI_SOFT_SHM_NOTE_H
#define FVI_SOFT_SHM_NOTE_H

#include "soft/shm/node.h"

enum { SOFT_GREETING, SOFT_OFFER, SOFT_DECLINE, SOFT_KICK };

typedef struct soft_note {
    uint32_t version;
    uint16_t kind, node;
    soft_terms terms; /* of an offer, and of the offer that is declined */
} soft_note;

/* `terms` may be NULL, and `fd`, the descriptor to attach, -1. Neither call blocks. */
bool fvi_soft_send_note(soft_peer *peer, uint16_t kind, const soft_terms *terms, int fd);
ssize_t fvi_soft_receive_note(const soft_peer *peer, soft_note *body, int *fd);
void fvi_soft_kick(soft_peer *peer);

/* Wakes the peer's thread, unless its doorbell says it will look anyway. Needs a fence before it.
 */
static inline void soft_wake(soft_peer *peer)
{
    uint32_t asleep = SOFT_DOORBELL_ASLEEP;

    if (FVI_UNLIKELY(atomic_load_explicit(&peer->doorbell->state, memory_order_relaxed) ==
                     asleep) &&
        atomic_compare_exchange_strong(&peer->doorbell->state, &asleep, SOFT_DOORBELL_KICKED))
        fvi_soft_kick(peer);
}

/* Makes sure that someone sweeps at `deadline`. */
static inline void soft_need_timer(soft_node *node, int64_t deadline)
{
    node->wants_timer = true;
    if (FVI_UNLIKELY(deadline < node->wake_at)) {
        node->wake_at = 0;
        fvi_soft_kick(&node->self);
    }
}

static inline void soft_try_again_later(soft_node *node)
{
    node->must_retry = true;
    soft_need_timer(node, SOFT_SOMETIME);
}

#endif
