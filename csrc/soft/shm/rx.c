#include "soft/shm/rx.h"

#include <stdio.h>
#include <stdlib.h>

#include "soft/shm/tx.h"

#define COOL_AFTER FVI_MILLISECOND

soft_rx_lane *fvi_soft_open_rx(soft_peer *peer, const soft_terms *terms, soft_lane *lane)
{
    soft_node *node = peer->node;
    soft_rx_lane *in = calloc(1, sizeof *in);

    if (!in)
        return NULL;
    *in = (soft_rx_lane){.lane = lane, .peer = peer, .node = node, .terms = *terms};
    if (!node->adopt(in)) {
        free(in);
        return NULL;
    }
    in->cursor.qp_type = terms->qp_type;
    soft_prefault(lane);
    fvi_list_append(&peer->rx_lanes, &in->in_peer);
    fvi_list_append(&node->doorbell_lanes[soft_doorbell_bit(terms->to_qp)], &in->in_doorbell);
    fvi_list_append(&node->due, &in->in_due);
    return in;
}

void fvi_soft_queue_rx(soft_rx_lane *in)
{
    if (fvi_list_is_empty(&in->in_due))
        fvi_list_append(&in->node->due, &in->in_due);
}

static void cool(soft_rx_lane *in)
{
    soft_node *node = in->node;

    for (unsigned i = 0; i < node->hot_count; i++)
        if (node->hot[i] == in)
            node->hot[i] = node->hot[--node->hot_count];
    in->hot = false;
    atomic_store_explicit(&in->lane->attention, SOFT_UNWATCHED, memory_order_relaxed);
}

void fvi_soft_close_rx(soft_rx_lane *in, uint32_t status, const char *why)
{
    fvi_list *entries[] = {&in->in_due, &in->in_doorbell, &in->in_owner, &in->in_peer};

    cool(in);
    soft_acknowledge(in);
    snprintf(in->lane->reason, sizeof in->lane->reason, "%s", why);
    atomic_store_explicit(&in->lane->refusal, status, memory_order_release);
    atomic_store_explicit(&in->lane->attention, SOFT_GONE, memory_order_release);
    soft_wake_requester(in);
    for (size_t i = 0; i < FVI_COUNT(entries); i++)
        fvi_list_remove(entries[i]);
    in->node->wide_rx_lanes -= in->wide;
    if (in->twin)
        in->twin->twin = NULL;
    else
        munmap(in->lane, sizeof *in->lane);
    free(in);
}

static void cool_if_quiet(soft_rx_lane *in, int64_t now)
{
    if (in->cursor.index != in->index_at_sweep) {
        in->index_at_sweep = in->cursor.index;
        in->active_at = now;
    } else if (now - in->active_at > COOL_AFTER) {
        cool(in);
        soft_fence();
        if (soft_has_news(in->lane, in->cursor.index))
            soft_queue_and_wake(in);
    }
}

void fvi_soft_cool_lanes(soft_node *node, int64_t now)
{
    if (node->hot_count == SOFT_HOT_LANES)
        for (unsigned i = SOFT_HOT_LANES; i--;)
            cool_if_quiet(node->hot[i], now);
}
