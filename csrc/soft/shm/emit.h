/* Putting a packet in a lane, and telling the peer of it. */
#ifndef FVI_SOFT_SHM_EMIT_H
#define FVI_SOFT_SHM_EMIT_H

#include "soft/shm/tx.h"

_Static_assert((int)SOFT_SLOT_DATA <= SOFT_SHORT_COPY, "soft_move_short() fills a slot");

static inline bool soft_is_watched(const soft_tx_lane *out)
{
    return atomic_load_explicit(&out->lane->attention, memory_order_relaxed) == SOFT_WATCHED;
}

static inline bool soft_has_free_slot(const soft_tx_lane *out)
{
    return out->next - out->acked != SOFT_SLOTS;
}

static inline uint32_t soft_whole_lines(uint32_t size)
{
    return (size + 63) & ~UINT32_C(63);
}

/* Sets aside `size` contiguous bytes, which then end at the ring's head. */
static inline bool soft_reserve_bulk(soft_tx_lane *out, uint32_t size, uint32_t *at)
{
    uint32_t start = out->bulk_head, end = start % SOFT_BULK + size;

    if (end > SOFT_BULK || (end > SOFT_NARROW_BULK && !out->wide && !fvi_soft_widen(out)))
        start += SOFT_BULK - start % SOFT_BULK;
    if (start + soft_whole_lines(size) - out->bulk_tail > SOFT_BULK)
        return false;
    out->bulk_head = start + soft_whole_lines(size);
    *at = start % SOFT_BULK;
    return true;
}

/* The packet in the free slot, whose body is the caller's to fill. */
static inline soft_packet *soft_next_packet(const soft_tx_lane *out)
{
    if (FVI_UNLIKELY(!soft_is_watched(out)) && out->peer && out->peer->doorbell)
        soft_claim_line(out->peer->doorbell->words);
    return &out->lane->slots[out->next % SOFT_SLOTS].packet;
}

/* Wins the cache lines of free slots all at once, where each packet would wait for its own. It
 * takes stores: AMD's CPUs ignore a prefetch of a line that they hold only for reading. */
static inline void soft_claim_group(soft_slot *slots)
{
#pragma GCC unroll 16
    for (int i = 0; i < SOFT_GROUP; i++)
        *(volatile uint8_t *)&slots[i].packet.op = 0;
}

/* Adds the lane's part to that packet, and hands it over. */
static FVI_INLINE void soft_emit(soft_tx_lane *out, soft_receipt receipt, uint8_t flags,
                                 soft_flight flight)
{
    uint64_t index = out->next, flying = index - out->receipted;
    soft_slot *slots = out->lane->slots, *slot = &slots[index % SOFT_SLOTS];

    slot->packet.flags = flags | (flying ? SOFT_FOLLOWS : 0);
    slot->packet.receipt_lane = receipt.lane;
    slot->packet.receipt_done = receipt.done;
    atomic_store_explicit(&slot->raw.stamp, soft_stamp(index), memory_order_release);

    /* In a stream only: a peer that is keeping up would have to fetch the lines back. */
    if (index % SOFT_GROUP == SOFT_GROUP - 1 && flying >= 2 &&
        index - out->acked < SOFT_SLOTS - SOFT_GROUP)
        soft_claim_group(&slots[(index + 1) % SOFT_SLOTS]);
    out->flights[index % SOFT_SLOTS] = flight;
    out->next = index + 1;
}

/* Sees to it that the peer looks at what was emitted, and that we look for its answer. */
static FVI_INLINE void soft_announce(soft_tx_lane *out)
{
    if (out->announced == out->next)
        return;
    if (out->announced <= out->receipted)
        out->sent_at = soft_polls(out->node);
    out->announced = out->next;
    if (fvi_list_is_empty(&out->in_busy)) {
        soft_node *node = out->node;

        fvi_list_append(&node->busy, &out->in_busy);
        out->silent_since = 0;
        soft_need_timer(node, SOFT_SOMETIME);
    }
    /* Only an answer from after the fence counts. The first look spares a cold lane the fence. */
    if (soft_is_watched(out)) {
        soft_fence();
        if (FVI_LIKELY(soft_is_watched(out) && out->peer && out->peer->doorbell)) {
            soft_wake(out->peer);
            return;
        }
    }
    fvi_soft_ring(out);
}

#endif
