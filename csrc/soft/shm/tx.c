#include "soft/shm/tx.h"

#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

#include <flatverbs/verbs.h>

#include "base/cancel.h"
#include "soft/shm/memfd.h"

/* A process that polled a moment ago and has stopped would take milliseconds to notice by itself.
 */
#define NUDGE_AFTER  (30 * FVI_MICROSECOND)
#define REMIND_EVERY (200 * FVI_MILLISECOND)

/* A card answers for a process that is slow or stopped, so mere silence never fails an RC request.
 * UC and UD may lose packets, and give them up after this long. */
#define UNRELIABLE_WAIT (30 * FVI_SECOND)

/* A card reports a peer that is gone only when its retries are spent, and programs rely on it: one
 * that sent more than its peer waited for takes its other completions, and ends. */
#define LONGEST_DELAY (100 * FVI_MILLISECOND)

static void close_lane_fd(soft_tx_lane *out)
{
    FVI_UNCANCELLABLE;
    if (out->fd >= 0)
        close(out->fd);
    out->fd = -1;
}

void fvi_soft_lose_tx(soft_tx_lane *out, const char *why)
{
    close_lane_fd(out);
    fvi_list_remove(&out->in_peer);
    out->peer = NULL;
    out->lost = why;
}

static bool send_backlog(soft_peer *peer)
{
    if (!peer->greeted &&
        !(peer->greeted = fvi_soft_send_note(peer, SOFT_GREETING, NULL, peer->node->doorbell_fd)))
        return false;
    FVI_LIST_FOR_EACH (each, &peer->tx_lanes) {
        soft_tx_lane *out = FVI_CONTAINER_OF(each, soft_tx_lane, in_peer);

        if (out->fd < 0)
            continue;
        if (!fvi_soft_send_note(peer, SOFT_OFFER, &out->terms, out->fd))
            return false;
        close(out->fd);
        out->fd = -1;
    }
    return true;
}

void fvi_soft_flush_peer(soft_peer *peer)
{
    FVI_UNCANCELLABLE;
    if (!send_backlog(peer))
        soft_try_again_later(peer->node);
}

static void offer(soft_tx_lane *out, soft_peer *peer)
{
    out->peer = peer;
    fvi_list_append(&peer->tx_lanes, &out->in_peer);
    if (peer != &peer->node->self) {
        fvi_soft_flush_peer(peer);
        return;
    }
    close_lane_fd(out);
    if ((out->twin = fvi_soft_open_rx(peer, &out->terms, out->lane)))
        out->twin->twin = out;
    else
        fvi_soft_lose_tx(out, "this process has no such QP, or no memory left");
}

soft_tx_lane *fvi_soft_open_tx(soft_node *node, soft_peer *peer, const soft_terms *terms)
{
    soft_tx_lane *out = calloc(1, sizeof *out);

    if (!out)
        return NULL;
    if (!(out->lane = fvi_soft_share("flatverbs-lane", sizeof *out->lane, &out->fd))) {
        int error = errno;

        free(out);
        errno = error;
        return NULL;
    }
    soft_prefault(out->lane);
    out->node = node;
    out->terms = *terms;
    fvi_list_init(&out->in_busy);
    fvi_list_init(&out->in_peer);
    fvi_list_init(&out->in_owner);
    if (peer)
        offer(out, peer);
    else
        fvi_soft_lose_tx(out, "no process of this user has such a QP");
    return out;
}

void fvi_soft_rest_tx(soft_tx_lane *out)
{
    soft_node *node = out->node;

    if (node->next_busy == &out->in_busy)
        node->next_busy = out->in_busy.next;
    fvi_list_remove(&out->in_busy);
}

void fvi_soft_close_tx(soft_tx_lane *out)
{
    atomic_store_explicit(&out->lane->closed, 1, memory_order_release);
    fvi_soft_ring(out);
    fvi_soft_rest_tx(out);
    fvi_soft_lose_tx(out, NULL);
    fvi_list_remove(&out->in_owner);
    out->node->wide_tx_lanes -= out->wide;
    if (out->twin)
        out->twin->twin = NULL;
    else
        munmap(out->lane, sizeof *out->lane);
    free(out);
}

void fvi_soft_ring(soft_tx_lane *out)
{
    unsigned bit = soft_doorbell_bit(out->terms.to_qp);

    /* With no doorbell yet, the peer's greeting will bring us here again. */
    if (out->peer && out->peer->doorbell) {
        atomic_fetch_or(&out->peer->doorbell->words[bit / 64], UINT64_C(1) << bit % 64);
        soft_fence_after_atomic();
        soft_wake(out->peer);
    }
    /* If nobody will answer, it is for our own side to notice. */
    if (soft_is_dead(out))
        soft_wake(&out->node->self);
}

static void nudge(soft_peer *peer)
{
    if (peer->doorbell &&
        atomic_exchange(&peer->doorbell->state, SOFT_DOORBELL_KICKED) != SOFT_DOORBELL_KICKED)
        fvi_soft_kick(peer);
}

static void give_up(soft_tx_lane *out, const char *why)
{
    fvi_soft_lose_tx(out, why);
    soft_wake(&out->node->self);
}

/* Also mends whatever damage to shared memory would leave both ends waiting for each other. */
static void remind(soft_tx_lane *out, int64_t now)
{
    bool holding = atomic_load_explicit(&out->lane->holding, memory_order_relaxed);

    if (holding)
        out->silent_since = now;
    if (soft_read_stamp(out->lane, out->acked) != soft_stamp(out->acked)) {
        give_up(out, "the shared ring is corrupt");
    } else if (out->terms.qp_type != FV_QPT_RC && now - out->silent_since > UNRELIABLE_WAIT) {
        give_up(out, "its process is alive, but has stopped answering");
    } else {
        fvi_soft_ring(out);
        if (!holding)
            fvi_soft_kick(out->peer);
    }
}

void fvi_soft_watch_tx(soft_tx_lane *out, int64_t now)
{
    if (!out->silent_since || out->acked != out->acked_at_sweep) {
        out->acked_at_sweep = out->acked;
        out->silent_since = now;
        out->remind_at = 0;
    }
    if (now - out->silent_since < NUDGE_AFTER || now < out->remind_at || soft_has_answer(out))
        return;
    if (out->remind_at)
        remind(out, now);
    else if (!atomic_load_explicit(&out->lane->holding, memory_order_relaxed))
        nudge(out->peer);
    out->remind_at = now + REMIND_EVERY;
}

bool fvi_soft_delay_failure(soft_tx_lane *out)
{
    soft_node *node = out->node;
    int64_t now = fvi_now(), retrying = soft_retry_time(out->terms.timeout, out->terms.retry_cnt);

    if (!out->fail_at)
        out->fail_at = now + (retrying < 0 ? LONGEST_DELAY : FVI_MIN(retrying / 2, LONGEST_DELAY));
    if (now >= out->fail_at)
        return false;
    fvi_soft_rest_tx(out);
    fvi_list_append(&node->failing, &out->in_busy);
    soft_need_timer(node, out->fail_at);
    return true;
}

int64_t fvi_soft_watch_failing(soft_node *node, int64_t now)
{
    int64_t next = FVI_NEVER;

    FVI_LIST_FOR_EACH (each, &node->failing) {
        const soft_tx_lane *out = FVI_CONTAINER_OF(each, soft_tx_lane, in_busy);

        if (out->fail_at > now) {
            next = FVI_MIN(next, out->fail_at);
            continue;
        }
        fvi_list_remove(each);
        fvi_list_append(&node->busy, each);
        soft_wake(&node->self);
    }
    return next;
}

/* A wide ring rides out a pause at either end, and its lines have left the peer's own cache by the
 * time that they are written again, which makes that four times faster. */
bool fvi_soft_widen(soft_tx_lane *out)
{
    soft_node *node = out->node;

    if (node->wide_tx_lanes == SOFT_WIDE_LANES ||
        !atomic_load_explicit(&out->lane->may_widen, memory_order_relaxed))
        return false;
    node->wide_tx_lanes++;
    return out->wide = true;
}
