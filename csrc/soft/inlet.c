/* The responder's end of a lane: running its packets, acknowledging them, and holding them back.
 *
 * Nothing is ever sent twice. Where a card would drop a packet or answer "receiver not ready", the
 * packet stays in the lane for as long as the requester's retries would have lasted. */
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>

#include "soft/queues.h"

enum {
    PACKETS_AT_ONCE = 4 * SOFT_GROUP,
    STREAM = 4,        /* short packets in a row that make one */
    LONGEST_REST = 48, /* in polls */
    RETRY_FOR_EVER = 7,
};

#define COOL_AFTER  FVI_MILLISECOND
#define LANE_CLOSED "the lane has been closed"

soft_inlet *fvi_soft_open_inlet(soft_link *link, const soft_terms *terms, soft_lane *lane)
{
    soft_engine *engine = link->engine;
    soft_qp *qp = soft_find_qp(engine, terms->to_qp);
    soft_inlet *in = qp ? calloc(1, sizeof *in) : NULL;

    if (!in)
        return NULL;
    *in = (soft_inlet){.lane = lane, .link = link, .qp = qp, .psn = terms->psn, .terms = *terms};
    in->cursor.qp_type = terms->qp_type;
    soft_prefault(lane);
    fvi_list_init(&in->in_held);
    fvi_list_init(&in->in_starved);
    fvi_list_append(&qp->inlets, &in->in_qp);
    fvi_list_append(&link->inlets, &in->in_link);
    fvi_list_append(&engine->bell_lanes[soft_bell_bit(terms->to_qp)], &in->in_bell);
    fvi_list_append(&engine->due, &in->in_due);
    return in;
}

void fvi_soft_queue_inlet(soft_inlet *in)
{
    if (fvi_list_is_empty(&in->in_due))
        fvi_list_append(&in->qp->engine->due, &in->in_due);
}

static void warm(soft_inlet *in)
{
    soft_engine *engine = in->qp->engine;

    if (in->hot || engine->hot_count == SOFT_HOT_LANES)
        return;
    engine->hot[engine->hot_count++] = in;
    in->hot = true;
    atomic_store_explicit(&in->lane->attention, SOFT_WATCHED, memory_order_relaxed);
}

static void cool(soft_inlet *in)
{
    soft_engine *engine = in->qp->engine;

    for (unsigned i = 0; i < engine->hot_count; i++)
        if (engine->hot[i] == in)
            engine->hot[i] = engine->hot[--engine->hot_count];
    in->hot = false;
    atomic_store_explicit(&in->lane->attention, SOFT_UNWATCHED, memory_order_relaxed);
}

static void wake_requester(const soft_inlet *in)
{
    soft_fence();
    if (in->link)
        soft_wake(in->link);
}

static void acknowledge(const soft_inlet *in)
{
    atomic_store_explicit(&in->lane->done, in->cursor.index, memory_order_release);
}

static void end_hold(soft_inlet *in)
{
    in->hold = SOFT_HOLD_NONE;
    fvi_list_remove(&in->in_held);
    fvi_list_remove(&in->in_starved);
    fvi_soft_offer_receive(in->qp->rq);
}

void fvi_soft_close_inlet(soft_inlet *in, uint32_t status, const char *why)
{
    fvi_list *nodes[] = {&in->in_due, &in->in_bell, &in->in_qp, &in->in_link};

    end_hold(in);
    cool(in);
    acknowledge(in);
    snprintf(in->lane->reason, sizeof in->lane->reason, "%s", why);
    atomic_store_explicit(&in->lane->refusal, status, memory_order_release);
    atomic_store_explicit(&in->lane->attention, SOFT_GONE, memory_order_release);
    wake_requester(in);
    for (size_t i = 0; i < FVI_COUNT(nodes); i++)
        fvi_list_remove(nodes[i]);
    in->qp->engine->wide_inlets -= in->wide;
    if (in->qp->receiving == in)
        in->qp->receiving = NULL;
    if (in->twin)
        in->twin->twin = NULL;
    else
        munmap(in->lane, sizeof *in->lane);
    free(in);
}

/* The encoding of min_rnr_timer: 10 us, then from 20 us two steps to each doubling; 0 is last. */
static int64_t rnr_delay(uint8_t timer)
{
    unsigned step = timer ? timer : 32;

    return 10 * FVI_MICROSECOND * (step == 1 ? 1 : (int64_t)(2 + step % 2) << (step / 2 - 1));
}

static int64_t hold_time(const soft_inlet *in, soft_hold hold)
{
    if (hold == SOFT_HOLD_DEAF)
        return soft_retry_time(in->terms.timeout, in->terms.retry_cnt);
    if (in->terms.rnr_retry >= RETRY_FOR_EVER)
        return -1;
    return in->terms.rnr_retry * rnr_delay(in->qp->attr.min_rnr_timer);
}

/* False if the requester's retries have run out. */
static bool keep_holding(soft_inlet *in, soft_hold hold)
{
    int64_t time = hold_time(in, hold);
    int64_t now = time < 0 ? 0 : fvi_now();

    if (in->hold != hold) {
        end_hold(in);
        in->hold = hold;
        in->give_up_at = fvi_deadline(now, time);
        if (hold == SOFT_HOLD_RNR)
            fvi_list_append(&in->qp->rq->starved, &in->in_starved);
        if (time >= 0) {
            fvi_list_append(&in->qp->engine->held, &in->in_held);
            soft_need_timer(in->qp->engine, in->give_up_at);
        }
    }
    return now < in->give_up_at;
}

static FVI_COLD void reject_garbage(soft_inlet *in, const char *flaw)
{
    soft_qp *qp = in->qp;
    soft_reason why = fvi_soft_reason("the shared ring from QP %#x is corrupt: a packet has %s",
                                      in->terms.from_qp, flaw);
    bool is_peer = soft_qp_type(qp) != FV_QPT_UD && qp->attr.dest_qp_num == in->terms.from_qp &&
                   qp->state >= FV_QPS_RTR && qp->state != FV_QPS_ERR;

    fvi_soft_close_inlet(in, FV_WC_REM_INV_REQ_ERR, why.text);
    if (!is_peer) {
        fvi_soft_trace("QP %#x: %s", soft_qp_num(qp), why.text);
        return;
    }
    fvi_soft_blame(qp, "%s", why.text);
    fvi_soft_raise(qp->native.qp_base.context, FV_EVENT_QP_FATAL, qp);
    fvi_soft_stop_qp(qp);
}

/* Deals with a packet that did not run. False if that freed the inlet. */
static bool put_off(soft_inlet *in, soft_verdict verdict, const soft_reason *why)
{
    if (verdict.hold && keep_holding(in, verdict.hold))
        return true;
    if (verdict.hold == SOFT_HOLD_RNR)
        fvi_soft_close_inlet(in, FV_WC_RNR_RETRY_EXC_ERR, "it has no receive posted");
    else
        fvi_soft_close_inlet(in, verdict.hold ? FV_WC_RETRY_EXC_ERR : verdict.refusal, why->text);
    return false;
}

static void fetch_slot(const soft_inlet *in, uint64_t index)
{
    __builtin_prefetch(&in->lane->slots[index % SOFT_SLOTS]);
}

/* Fetches the groups of slots that a stream's sender has filled, and gives the end of them. A look
 * at a slot that it is about to fill stalls it, so this looks only at the last of each group. */
static uint64_t survey_stream(const soft_inlet *in)
{
    uint64_t start = in->cursor.index, end = start, first = start | (SOFT_GROUP - 1);

    for (uint64_t last = first; last - start < PACKETS_AT_ONCE; last += SOFT_GROUP)
        fetch_slot(in, last);
    for (uint64_t last = first; last - start < PACKETS_AT_ONCE && soft_has_news(in->lane, last);
         last += SOFT_GROUP)
        while (end <= last)
            fetch_slot(in, end++);
    return end;
}

static void allow_widening(soft_inlet *in)
{
    soft_engine *engine = in->qp->engine;

    if (in->wide || engine->wide_inlets == SOFT_WIDE_LANES)
        return;
    engine->wide_inlets++;
    in->wide = true;
    atomic_store_explicit(&in->lane->may_widen, 1, memory_order_relaxed);
}

/* Runs the packet at the cursor, unless it is held. False if that freed the inlet. */
static FVI_NOINLINE bool run_packet(soft_inlet *in, soft_run *ran, uint32_t *bytes)
{
    soft_decoded decoded;
    soft_verdict verdict;
    soft_reason why;
    const char *flaw = fvi_soft_decode(in->lane, &in->cursor, &decoded);

    if (FVI_UNLIKELY(flaw)) {
        reject_garbage(in, flaw);
        return false;
    }
    verdict = fvi_soft_respond(in, &decoded, &why);
    if (FVI_UNLIKELY(verdict.hold || verdict.refusal))
        return put_off(in, verdict, &why);
    /* One that has waited goes on, so that its next packet joins the end of the line now. */
    *ran = (soft_run){.count = 1,
                      .follows = decoded.packet.flags & SOFT_FOLLOWS || in->hold,
                      .receipt = {decoded.packet.receipt_lane, decoded.packet.receipt_done}};
    *bytes += decoded.size;
    if (FVI_UNLIKELY(in->hold))
        end_hold(in);
    soft_advance(&in->cursor, &decoded);
    /* The requester refills the rings while we empty them. */
    if (decoded.size >= SOFT_MTU) {
        acknowledge(in);
        in->streak = 0;
    }
    if (decoded.packet.flags & SOFT_IN_BULK && decoded.packet.body.span.at >= SOFT_NARROW_BULK / 2)
        allow_widening(in);
    return true;
}

/* False if the inlet was freed. The acknowledgement goes out before the engine's lock is released,
 * so a program that has polled a receive can exit at once without failing the sender. */
static bool run_packets(soft_inlet *in)
{
    uint64_t start = in->cursor.index, known = in->streak >= STREAM ? survey_stream(in) : start;
    uint64_t end = known != start ? known : start + PACKETS_AT_ONCE;
    soft_receipt receipt = {0};
    uint32_t bytes = 0;
    soft_run ran;

    do {
        ran = fvi_soft_run_short_sends(in, end);
        if (!ran.count && !run_packet(in, &ran, &bytes))
            return false;
        if (!ran.count)
            break;
        receipt = ran.receipt;
        in->streak = ran.follows ? in->streak + ran.count : 0;
        /* After a lone packet, a look at the next slot would only delay the reply. */
    } while (ran.follows && in->cursor.index != end && bytes < SOFT_NARROW_BULK &&
             soft_has_news(in->lane, in->cursor.index));
    /* A long run leaves the program enough to do meanwhile. */
    in->rest = in->streak >= STREAM && in->cursor.index - start < PACKETS_AT_ONCE / 2
                   ? FVI_MIN(in->streak, LONGEST_REST)
                   : 0;
    in->served_at = soft_polls(in->qp->engine);

    atomic_store_explicit(&in->lane->holding, in->hold != SOFT_HOLD_NONE, memory_order_relaxed);
    acknowledge(in);
    if (in->cursor.index == start)
        return true;
    wake_requester(in);
    if (in->terms.qp_type == FV_QPT_RC) {
        in->qp->receipt = soft_make_receipt(in->terms.lane_id, in->cursor.index);
        fvi_soft_take_receipt(in->qp, receipt);
    }
    return true;
}

void fvi_soft_serve(soft_inlet *in)
{
    run_packets(in);
}

void fvi_soft_visit(soft_inlet *in)
{
    bool ended = !in->link || atomic_load_explicit(&in->lane->closed, memory_order_acquire);

    /* What was sent before the end still arrives, but what was being retried is no longer. */
    if (ended && in->hold) {
        fvi_soft_close_inlet(in, FV_WC_RETRY_EXC_ERR, LANE_CLOSED);
        return;
    }
    if (soft_has_news(in->lane, in->cursor.index)) {
        if (!run_packets(in))
            return;
        warm(in);
    } else if (atomic_load_explicit(&in->lane->done, memory_order_relaxed) != in->cursor.index ||
               in->hold) {
        reject_garbage(in, "been overwritten");
        return;
    }
    if (!in->hold && soft_has_news(in->lane, in->cursor.index))
        fvi_soft_queue_inlet(in);
    else if (ended)
        fvi_soft_close_inlet(in, FV_WC_RETRY_EXC_ERR, LANE_CLOSED);
}

static void queue_and_wake(soft_inlet *in)
{
    fvi_soft_queue_inlet(in);
    soft_wake(&in->qp->engine->self);
}

static void cool_if_quiet(soft_inlet *in, int64_t now)
{
    if (in->cursor.index != in->index_at_sweep) {
        in->index_at_sweep = in->cursor.index;
        in->active_at = now;
    } else if (now - in->active_at > COOL_AFTER) {
        cool(in);
        soft_fence();
        if (soft_has_news(in->lane, in->cursor.index))
            queue_and_wake(in);
    }
}

int64_t fvi_soft_watch_inlets(soft_engine *engine, int64_t now)
{
    int64_t next = FVI_NEVER;

    if (engine->hot_count == SOFT_HOT_LANES)
        for (unsigned i = SOFT_HOT_LANES; i--;)
            cool_if_quiet(engine->hot[i], now);
    FVI_LIST_FOR_EACH (node, &engine->held) {
        soft_inlet *in = FVI_CONTAINER_OF(node, soft_inlet, in_held);

        if (in->give_up_at <= now)
            queue_and_wake(in);
        next = FVI_MIN(next, in->give_up_at);
    }
    return next;
}
