/* The requester's end of a lane: opening, closing, and getting the peer's attention. */
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

#include "base/cancel.h"
#include "soft/queues.h"

/* A process that polled a moment ago and has stopped would take milliseconds to notice by itself.
 */
#define NUDGE_AFTER  (30 * FVI_MICROSECOND)
#define REMIND_EVERY (200 * FVI_MILLISECOND)

/* A card answers for a process that is slow or stopped, so mere silence never fails an RC request.
 * UC and UD may lose packets, and give them up after this long. */
#define UNRELIABLE_WAIT (30 * FVI_SECOND)

/* A card reports a peer that is gone only when its retries are spent, and programs rely on it: one
 * that sent more than its peer waited for takes its other completions, and ends. */
#define LONGEST_STRANDING (100 * FVI_MILLISECOND)

static void close_lane_fd(soft_outlet *out)
{
    FVI_UNCANCELLABLE;
    if (out->fd >= 0)
        close(out->fd);
    out->fd = -1;
}

static bool is_dead(const soft_outlet *out)
{
    return !out->link ||
           atomic_load_explicit(&out->lane->attention, memory_order_relaxed) == SOFT_GONE;
}

void fvi_soft_lose_outlet(soft_outlet *out, const char *why)
{
    close_lane_fd(out);
    fvi_list_remove(&out->in_link);
    out->link = NULL;
    out->lost = why;
}

static void offer(soft_outlet *out, soft_link *link)
{
    out->link = link;
    fvi_list_append(&link->outlets, &out->in_link);
    if (link != &link->engine->self) {
        fvi_soft_flush_link(link);
        return;
    }
    close_lane_fd(out);
    if ((out->twin = fvi_soft_open_inlet(link, &out->terms, out->lane)))
        out->twin->twin = out;
    else
        fvi_soft_lose_outlet(out, soft_find_qp(link->engine, out->terms.to_qp)
                                      ? "there is no memory for the lane"
                                      : "this process has no such QP");
}

static soft_terms terms_for(soft_qp *qp, uint32_t to_qp)
{
    return (soft_terms){.lane_id = qp->lanes_made++,
                        .from_qp = soft_qp_num(qp),
                        .to_qp = to_qp,
                        .qp_type = soft_qp_type(qp),
                        .psn = qp->attr.sq_psn,
                        .mtu = qp->attr.path_mtu,
                        .timeout = qp->attr.timeout,
                        .retry_cnt = qp->attr.retry_cnt,
                        .rnr_retry = qp->attr.rnr_retry};
}

static soft_outlet *fail_to_open(soft_qp *qp, uint32_t to_qp, int error)
{
    qp->halted =
        fvi_soft_reason("there is no way to QP %#x: %s%s", to_qp, fvi_errno_text(error).text,
                        error == EMFILE ? "; raise the limit with `ulimit -n`" : "");
    errno = error;
    return NULL;
}

soft_outlet *fvi_soft_open_outlet(soft_qp *qp, uint32_t to_qp)
{
    soft_link *link;
    int error = fvi_soft_reach(qp->engine, to_qp >> SOFT_INDEX_BITS, &link);
    soft_outlet *out;

    if (error && error != ECONNREFUSED && error != EPERM)
        return fail_to_open(qp, to_qp, error);
    if (!(out = calloc(1, sizeof *out)))
        return fail_to_open(qp, to_qp, ENOMEM);
    if (!(out->lane = fvi_soft_share("flatverbs-lane", sizeof *out->lane, &out->fd))) {
        error = errno;
        free(out);
        return fail_to_open(qp, to_qp, error);
    }
    soft_prefault(out->lane);
    out->qp = qp;
    out->terms = terms_for(qp, to_qp);
    fvi_list_init(&out->in_busy);
    fvi_list_init(&out->in_link);
    fvi_list_append(&qp->outlets, &out->in_qp);
    if (error)
        fvi_soft_lose_outlet(out, "no process of this user has such a QP");
    else
        offer(out, link);
    return out;
}

soft_outlet *fvi_soft_find_outlet(soft_qp *qp, uint32_t to_qp)
{
    FVI_LIST_FOR_EACH (node, &qp->outlets) {
        soft_outlet *out = FVI_CONTAINER_OF(node, soft_outlet, in_qp);

        if (out->terms.to_qp == to_qp && out->link)
            return out;
    }
    FVI_LIST_FOR_EACH (node, &qp->outlets) {
        soft_outlet *out = FVI_CONTAINER_OF(node, soft_outlet, in_qp);

        if (is_dead(out))
            fvi_soft_close_outlet(out);
    }
    return fvi_soft_open_outlet(qp, to_qp);
}

void fvi_soft_rest_outlet(soft_outlet *out)
{
    soft_engine *engine = out->qp->engine;

    if (engine->next_busy == &out->in_busy)
        engine->next_busy = out->in_busy.next;
    fvi_list_remove(&out->in_busy);
}

void fvi_soft_close_outlet(soft_outlet *out)
{
    atomic_store_explicit(&out->lane->closed, 1, memory_order_release);
    fvi_soft_ring(out);
    fvi_soft_rest_outlet(out);
    fvi_soft_lose_outlet(out, NULL);
    fvi_list_remove(&out->in_qp);
    out->qp->engine->wide_outlets -= out->wide;
    if (out->qp->outlet == out)
        out->qp->outlet = NULL;
    if (out->twin)
        out->twin->twin = NULL;
    else
        munmap(out->lane, sizeof *out->lane);
    free(out);
}

void fvi_soft_ring(soft_outlet *out)
{
    unsigned bit = soft_bell_bit(out->terms.to_qp);

    /* With no bell yet, the peer's greeting will bring us here again. */
    if (out->link && out->link->bell) {
        atomic_fetch_or(&out->link->bell->words[bit / 64], UINT64_C(1) << bit % 64);
        soft_fence_after_atomic();
        soft_wake(out->link);
    }
    /* If nobody will answer, it is for our own side to notice. */
    if (is_dead(out))
        soft_wake(&out->qp->engine->self);
}

static void nudge(soft_link *link)
{
    if (link->bell && atomic_exchange(&link->bell->state, SOFT_BELL_KICKED) != SOFT_BELL_KICKED)
        fvi_soft_kick(link);
}

static void give_up(soft_outlet *out, const char *why)
{
    fvi_soft_lose_outlet(out, why);
    soft_wake(&out->qp->engine->self);
}

/* Also mends whatever damage to shared memory would leave both ends waiting for each other. */
static void remind(soft_outlet *out, int64_t now)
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
            fvi_soft_kick(out->link);
    }
}

void fvi_soft_watch_outlet(soft_outlet *out, int64_t now)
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
        nudge(out->link);
    out->remind_at = now + REMIND_EVERY;
}

bool fvi_soft_strand_outlet(soft_outlet *out)
{
    soft_engine *engine = out->qp->engine;
    int64_t now = fvi_now(), retrying = soft_retry_time(out->terms.timeout, out->terms.retry_cnt);

    if (!out->stranded_until)
        out->stranded_until =
            now + (retrying < 0 ? LONGEST_STRANDING : FVI_MIN(retrying / 2, LONGEST_STRANDING));
    if (now >= out->stranded_until)
        return false;
    fvi_soft_rest_outlet(out);
    fvi_list_append(&engine->stranded, &out->in_busy);
    soft_need_timer(engine, out->stranded_until);
    return true;
}

int64_t fvi_soft_watch_stranded(soft_engine *engine, int64_t now)
{
    int64_t next = FVI_NEVER;

    FVI_LIST_FOR_EACH (node, &engine->stranded) {
        const soft_outlet *out = FVI_CONTAINER_OF(node, soft_outlet, in_busy);

        if (out->stranded_until > now) {
            next = FVI_MIN(next, out->stranded_until);
            continue;
        }
        fvi_list_remove(node);
        fvi_list_append(&engine->busy, node);
        soft_wake(&engine->self);
    }
    return next;
}
