#include "soft/transport/serve.h"

#include "soft/transport/requester.h"
#include "soft/transport/responder.h"

enum {
    STREAM = 4,        /* short packets in a row that make one */
    LONGEST_REST = 48, /* in polls */
    LOOK_AHEAD = 4,    /* packets */
    RETRY_FOR_EVER = 7,
};

#define LANE_CLOSED "the lane has been closed"

static void end_hold(soft_rx_lane *in)
{
    in->hold = SOFT_HOLD_NONE;
    fvi_list_remove(&in->in_held);
    fvi_list_remove(&in->in_starved);
    fvi_soft_offer_receive(soft_qp_of(in)->rq);
}

bool fvi_soft_adopt_lane(soft_rx_lane *in)
{
    soft_qp *qp = soft_find_qp(FVI_CONTAINER_OF(in->node, soft_nic, node), in->terms.to_qp);

    if (!qp)
        return false;
    in->owner = qp;
    in->psn = in->terms.psn;
    fvi_list_init(&in->in_held);
    fvi_list_init(&in->in_starved);
    fvi_list_append(&qp->rx_lanes, &in->in_owner);
    return true;
}

void fvi_soft_refuse_lane(soft_rx_lane *in, uint32_t status, const char *why)
{
    end_hold(in);
    if (soft_qp_of(in)->receiving == in)
        soft_qp_of(in)->receiving = NULL;
    fvi_soft_close_rx(in, status, why);
}

/* The encoding of min_rnr_timer: 10 us, then from 20 us two steps to each doubling; 0 is last. */
static int64_t rnr_delay(uint8_t timer)
{
    unsigned step = timer ? timer : 32;

    return 10 * FVI_MICROSECOND * (step == 1 ? 1 : (int64_t)(2 + step % 2) << (step / 2 - 1));
}

static int64_t hold_time(const soft_rx_lane *in, soft_hold hold)
{
    if (hold == SOFT_HOLD_DEAF)
        return soft_retry_time(in->terms.timeout, in->terms.retry_cnt);
    if (in->terms.rnr_retry >= RETRY_FOR_EVER)
        return -1;
    return in->terms.rnr_retry * rnr_delay(soft_qp_of(in)->attr.min_rnr_timer);
}

/* False if the requester's retries have run out. */
static bool keep_holding(soft_rx_lane *in, soft_hold hold)
{
    int64_t time = hold_time(in, hold);
    int64_t now = time < 0 ? 0 : fvi_now();

    if (in->hold != hold) {
        end_hold(in);
        in->hold = hold;
        in->give_up_at = fvi_deadline(now, time);
        if (hold == SOFT_HOLD_RNR)
            fvi_list_append(&soft_qp_of(in)->rq->starved, &in->in_starved);
        if (time >= 0) {
            fvi_list_append(&soft_qp_of(in)->nic->held, &in->in_held);
            soft_need_timer(in->node, in->give_up_at);
        }
    }
    return now < in->give_up_at;
}

static FVI_COLD void reject_garbage(soft_rx_lane *in, const char *flaw)
{
    soft_qp *qp = soft_qp_of(in);
    soft_reason why = fvi_soft_reason("the shared ring from QP %#x is corrupt: a packet has %s",
                                      in->terms.from_qp, flaw);
    bool is_peer = soft_qp_type(qp) != FV_QPT_UD && qp->attr.dest_qp_num == in->terms.from_qp &&
                   qp->state >= FV_QPS_RTR && qp->state != FV_QPS_ERR;

    fvi_soft_refuse_lane(in, FV_WC_REM_INV_REQ_ERR, why.text);
    if (!is_peer) {
        fvi_soft_trace("QP %#x: %s", soft_qp_num(qp), why.text);
        return;
    }
    fvi_soft_blame(qp, "%s", why.text);
    fvi_soft_raise(qp->native.qp_base.context, FV_EVENT_QP_FATAL, qp);
    fvi_soft_stop_qp(qp);
}

/* Deals with a packet that did not run. False if that freed the lane. */
static bool put_off(soft_rx_lane *in, soft_verdict verdict, const soft_reason *why)
{
    if (verdict.hold && keep_holding(in, verdict.hold))
        return true;
    if (verdict.hold == SOFT_HOLD_RNR)
        fvi_soft_refuse_lane(in, FV_WC_RNR_RETRY_EXC_ERR, "it has no receive posted");
    else
        fvi_soft_refuse_lane(in, verdict.hold ? FV_WC_RETRY_EXC_ERR : verdict.refusal, why->text);
    return false;
}

/* Runs the packet at the cursor, unless it is held. False if that freed the lane. */
static FVI_NOINLINE bool run_packet(soft_rx_lane *in, soft_run *ran, uint32_t *bytes)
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
        soft_acknowledge(in);
        in->streak = 0;
    }
    if (decoded.packet.flags & SOFT_IN_BULK && decoded.packet.body.span.at >= SOFT_NARROW_BULK / 2)
        soft_allow_widening(in);
    return true;
}

/* Only a hint is taken from the packet, so it need not be checked. */
static inline void prefetch_write(const soft_rx_lane *in, uint64_t index)
{
    const volatile soft_packet *packet = &in->lane->slots[index % SOFT_SLOTS].packet;

    if (packet->op != SOFT_OP_WRITE || !(packet->flags & SOFT_IN_BULK))
        return;
    soft_prefetch(packet->target.address, packet->length);
    soft_prefetch((uintptr_t)in->lane->bulk + packet->body.span.at, packet->length);
}

/* False if the lane was freed. The acknowledgement goes out before the NIC's lock is released,
 * so a program that has polled a receive can exit at once without failing the sender. */
static bool run_packets(soft_rx_lane *in)
{
    uint64_t start = in->cursor.index,
             known = in->streak >= STREAM ? soft_survey_stream(in) : start;
    uint64_t end = known != start ? known : start + SOFT_PACKETS_AT_ONCE;
    soft_receipt receipt = {0};
    uint32_t bytes = 0;
    soft_run ran;

    do {
        if (in->cursor.index + LOOK_AHEAD < known)
            prefetch_write(in, in->cursor.index + LOOK_AHEAD);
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
    in->rest = in->streak >= STREAM && in->cursor.index - start < SOFT_PACKETS_AT_ONCE / 2
                   ? FVI_MIN(in->streak, LONGEST_REST)
                   : 0;
    in->served_at = soft_polls(in->node);

    atomic_store_explicit(&in->lane->holding, in->hold != SOFT_HOLD_NONE, memory_order_relaxed);
    soft_acknowledge(in);
    if (in->cursor.index == start)
        return true;
    soft_wake_requester(in);
    if (in->terms.qp_type == FV_QPT_RC) {
        soft_qp_of(in)->receipt = soft_make_receipt(in->terms.lane_id, in->cursor.index);
        fvi_soft_take_receipt(soft_qp_of(in), receipt);
    }
    return true;
}

void fvi_soft_serve(soft_rx_lane *in)
{
    run_packets(in);
}

void fvi_soft_visit(soft_rx_lane *in)
{
    bool ended = !in->peer || atomic_load_explicit(&in->lane->closed, memory_order_acquire);

    /* What was sent before the end still arrives, but what was being retried is no longer. */
    if (ended && in->hold) {
        fvi_soft_refuse_lane(in, FV_WC_RETRY_EXC_ERR, LANE_CLOSED);
        return;
    }
    if (soft_has_news(in->lane, in->cursor.index)) {
        if (!run_packets(in))
            return;
        soft_warm(in);
    } else if (atomic_load_explicit(&in->lane->done, memory_order_relaxed) != in->cursor.index ||
               in->hold) {
        reject_garbage(in, "been overwritten");
        return;
    }
    if (!in->hold && soft_has_news(in->lane, in->cursor.index))
        fvi_soft_queue_rx(in);
    else if (ended)
        fvi_soft_refuse_lane(in, FV_WC_RETRY_EXC_ERR, LANE_CLOSED);
}

int64_t fvi_soft_watch_rx_lanes(soft_nic *nic, int64_t now)
{
    int64_t next = FVI_NEVER;

    fvi_soft_cool_lanes(&nic->node, now);
    FVI_LIST_FOR_EACH (node, &nic->held) {
        soft_rx_lane *in = FVI_CONTAINER_OF(node, soft_rx_lane, in_held);

        if (in->give_up_at <= now)
            soft_queue_and_wake(in);
        next = FVI_MIN(next, in->give_up_at);
    }
    return next;
}
