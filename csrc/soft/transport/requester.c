#include "soft/transport/requester.h"

#include <inttypes.h>

#include "soft/shm/emit.h"
#include "soft/transport/inject.h"
#include "soft/transport/multicast.h"

enum { LOOK_AHEAD = 4 }; /* requests */

/* How an attempt to send a request ended. */
typedef enum step { SENT, BLOCKED, FAILED } step;

static inline bool brings_data_back(const soft_request *request)
{
    return request->op >= SOFT_OP_READ && request->op <= SOFT_OP_FETCH_ADD;
}

static inline soft_buffers buffers_of(const soft_qp *qp, const soft_request *request)
{
    return (soft_buffers){qp->native.qp_base.pd, request->entries, request->count,
                          brings_data_back(request), &qp->tx->filler};
}

/* Fails the oldest request, if there is one, and the QP with it. */
static FVI_COLD void fail_oldest(soft_qp *qp, uint32_t status, const char *why)
{
    const soft_request *request = soft_request_at(&qp->sq, qp->sq.finished);

    if (qp->sq.finished == qp->sq.posted) {
        fvi_soft_blame(qp, "%s", why);
        fvi_soft_raise(qp->native.qp_base.context, FV_EVENT_QP_FATAL, qp);
    } else {
        fvi_soft_blame(qp, "request %#" PRIx64 ", a %s of %u bytes, failed with %s: %s",
                       request->wr_id, fvi_soft_op_name(request->op), request->length,
                       fvi_soft_status_name(status), why);
        soft_complete(qp, status);
    }
    fvi_soft_stop_qp(qp);
}

static FVI_INLINE void complete_acknowledged(soft_qp *qp, uint64_t acked)
{
    soft_send_queue *sq = &qp->sq;

    while (sq->finished != sq->sent) {
        const soft_request *request = soft_request_at(sq, sq->finished);

        if (request->end > acked)
            break;
        sq->reads -= brings_data_back(request);
        soft_complete(qp, FV_WC_SUCCESS);
    }
}

static inline bool gather(soft_qp *qp, const soft_request *request, unsigned char *data,
                          uint32_t size)
{
    if (!request->is_inline)
        return soft_copy(qp->nic, buffers_of(qp, request), qp->sq.offset, data, size, &qp->halted);
    soft_move(data, request->entries, size, NULL);
    return true;
}

/* Long chunks copy faster, and short ones let the peer start on a short message sooner. */
static inline uint32_t chunk_of(const soft_request *request)
{
    return request->length > 2 * SOFT_CHUNK ? SOFT_CHUNK : SOFT_CHUNK / 4;
}

/* Puts the request's next packet in the lane. */
static FVI_INLINE step send_packet(soft_qp *qp, soft_tx_lane *out, const soft_request *request)
{
    uint32_t offset = qp->sq.offset, size = FVI_MIN(request->length - offset, chunk_of(request)),
             at = 0;
    bool in_bulk = request->flags & SOFT_IN_BULK, returns = brings_data_back(request);
    soft_packet *packet;

    if (!soft_has_free_slot(out) || (in_bulk && !soft_reserve_bulk(out, size, &at)))
        return BLOCKED;
    packet = soft_next_packet(out);
    if (!returns && !gather(qp, request, in_bulk ? out->lane->bulk + at : packet->body.data, size))
        return FAILED;
    if (in_bulk)
        packet->body.span = (soft_span){at, size, offset, request->compare, request->swap};
    packet->op = request->op;
    packet->length = request->length;
    packet->imm = request->imm;
    packet->target = request->target;
    packet->key = request->key;
    soft_emit(out, qp->receipt, request->flags,
              (soft_flight){out->bulk_head, returns ? size : 0, qp->sq.sent, offset});
    out->returning += returns && size;
    qp->sq.offset += size;
    return SENT;
}

static FVI_COLD step halt(soft_request *request, uint32_t status)
{
    request->status = (uint8_t)status;
    return FAILED;
}

static FVI_INLINE step send_packets(soft_qp *qp, soft_tx_lane *out, soft_request *request)
{
    /* A lone entry that is read from is checked by its first copy. */
    if (!qp->sq.offset && (request->count > 1 || brings_data_back(request)) &&
        !fvi_soft_check_buffers(qp->nic, buffers_of(qp, request), &qp->halted))
        return halt(request, FV_WC_LOC_PROT_ERR);
    for (;;) {
        step result = send_packet(qp, out, request);

        if (result != SENT)
            return result == FAILED ? halt(request, FV_WC_LOC_PROT_ERR) : result;
        if (qp->sq.offset == request->length)
            break;
        /* The peer empties one chunk while we fill the next. */
        soft_announce(out);
    }
    qp->sq.offset = 0;
    qp->attr.sq_psn = soft_next_psn(
        qp->attr.sq_psn, request->op > SOFT_OP_READ ? 0 : request->length, out->terms.mtu);
    return SENT;
}

static step send_to_qp(soft_qp *qp, soft_request *request, uint32_t to_qp)
{
    if (!qp->tx || qp->tx->terms.to_qp != to_qp) {
        if (qp->tx)
            soft_announce(qp->tx);
        if (!(qp->tx = fvi_soft_find_lane(qp, to_qp)))
            return halt(request, FV_WC_LOC_QP_OP_ERR);
    }
    return send_packets(qp, qp->tx, request);
}

static step send_to_group(soft_qp *qp, soft_request *request)
{
    const fv_gid group = {.global = {request->compare, request->swap}};
    soft_fanout *fanout = &qp->fanout;

    if (!fanout->sent && !fvi_soft_find_members(qp, &group))
        return halt(request, FV_WC_LOC_QP_OP_ERR);
    /* A bad key fails the request even if the group is empty. */
    if (!fvi_soft_check_buffers(qp->nic,
                                (soft_buffers){.pd = qp->native.qp_base.pd,
                                               .entries = request->entries,
                                               .count = request->count},
                                &qp->halted))
        return halt(request, FV_WC_LOC_PROT_ERR);
    for (; fanout->sent < fanout->members.count; fanout->sent++) {
        step result = send_to_qp(qp, request, fanout->members.numbers[fanout->sent]);

        if (result != SENT)
            return result;
    }
    fanout->sent = 0;
    return SENT;
}

static bool is_for_group(const soft_qp *qp, const soft_request *request)
{
    return soft_qp_type(qp) == FV_QPT_UD && request->target.route.gid_indexes & SOFT_TO_GROUP;
}

static const char *reason_to_drop(soft_qp *qp, const soft_request *request)
{
    if (qp->nic->faults.port_down)
        return "the port is down";
    if (soft_qp_type(qp) != FV_QPT_UD)
        return NULL;
    if (request->length > SOFT_MTU)
        return "it is longer than the MTU of 4096";
    if (is_for_group(qp, request) && request->to_qp != SOFT_MULTICAST_QP)
        return "a datagram for a group must name QP 0xffffff";
    return fvi_soft_loses_datagram(qp->nic) ? "a fault was injected" : NULL;
}

/* UC and UD requests are complete once they have left, whether they arrive or not. */
static FVI_NOINLINE step send_unreliably(soft_qp *qp, soft_request *request)
{
    const char *dropped;

    /* Once for each request, so that timing does not change which ones a seed loses. */
    if (request->spared || !(dropped = reason_to_drop(qp, request))) {
        request->spared = true;
        return is_for_group(qp, request) ? send_to_group(qp, request)
                                         : send_to_qp(qp, request, request->to_qp);
    }
    fvi_soft_trace("QP %#x dropped request %#" PRIx64 ": %s", soft_qp_num(qp), request->wr_id,
                   dropped);
    return SENT;
}

static FVI_COLD step wait_for_port(soft_qp *qp)
{
    if (fvi_list_is_empty(&qp->in_awaiting_port)) {
        qp->port_deadline =
            fvi_deadline(fvi_now(), soft_retry_time(qp->attr.timeout, qp->attr.retry_cnt));
        fvi_list_append(&qp->nic->awaiting_port, &qp->in_awaiting_port);
        soft_need_timer(&qp->nic->node, qp->port_deadline);
    }
    return BLOCKED;
}

static inline step send_reliably(soft_qp *qp, soft_request *request)
{
    bool returns = brings_data_back(request);
    step result;

    if (qp->sq.posted - qp->sq.sent > LOOK_AHEAD) {
        const soft_request *later = soft_request_at(&qp->sq, qp->sq.sent + LOOK_AHEAD);

        if (later->op == SOFT_OP_WRITE && later->count && !later->is_inline)
            soft_prefetch(later->entries->addr, later->entries->length);
    }
    if (FVI_UNLIKELY(qp->nic->faults.port_down))
        return wait_for_port(qp);
    if (returns && qp->sq.reads >= FVI_MAX(qp->attr.max_rd_atomic, 1U))
        return BLOCKED;
    if ((result = send_packets(qp, qp->tx, request)) == SENT) {
        request->end = qp->tx->next;
        qp->sq.reads += returns;
    }
    return result;
}

static FVI_NOINLINE step run_locally(soft_qp *qp, soft_request *request)
{
    soft_bind bind;
    bool worked;

    memcpy(&bind, request->entries, sizeof bind);
    worked = request->op == SOFT_OP_BIND
                 ? fvi_soft_bind(qp, &bind, &qp->halted)
                 : fvi_soft_invalidate(qp, request->imm, false, &qp->halted);
    return worked ? SENT : halt(request, FV_WC_MW_BIND_ERR);
}

static inline step send_request(soft_qp *qp, soft_request *request)
{
    if (FVI_UNLIKELY(request->status))
        return FAILED;
    if (request->fenced && qp->sq.reads)
        return BLOCKED;
    if (FVI_UNLIKELY(request->op >= SOFT_OP_BIND))
        return run_locally(qp, request);
    return soft_qp_type(qp) == FV_QPT_RC ? send_reliably(qp, request)
                                         : send_unreliably(qp, request);
}

static FVI_COLD void fail_unsent(soft_qp *qp)
{
    const soft_request *request = soft_request_at(&qp->sq, qp->sq.sent);

    fail_oldest(qp, request->status, request->flaw ? request->flaw : qp->halted.text);
}

static FVI_COLD void finish_draining(soft_qp *qp)
{
    qp->attr.sq_draining = 0;
    if (qp->attr.en_sqd_async_notify)
        fvi_soft_raise(qp->native.qp_base.context, FV_EVENT_SQ_DRAINED, qp);
}

void fvi_soft_transmit(soft_qp *qp)
{
    soft_send_queue *sq = &qp->sq;
    step result = SENT;

    if (FVI_UNLIKELY(qp->state == FV_QPS_ERR)) {
        fvi_soft_flush_sends(qp);
        return;
    }
    /* In SQD only a message that has begun goes on. */
    while (sq->sent != sq->posted && (qp->state == FV_QPS_RTS || sq->offset) &&
           (result = send_request(qp, soft_request_at(sq, sq->sent))) == SENT)
        sq->sent++;
    if (qp->tx)
        soft_announce(qp->tx);
    complete_acknowledged(qp, qp->tx ? qp->tx->acked : 0);
    if (sq->finished != sq->sent)
        return;
    if (FVI_UNLIKELY(result == FAILED))
        fail_unsent(qp);
    else if (FVI_UNLIKELY(qp->attr.sq_draining) && !sq->offset)
        finish_draining(qp);
}

/* Copies out what reads and atomics brought back. False if that failed the QP. */
static bool land(soft_tx_lane *out, uint64_t done)
{
    soft_qp *qp = soft_qp_of(out);

    for (uint64_t index = out->acked; out->returning && index != done; index++) {
        const soft_flight *flight = &out->flights[index % SOFT_SLOTS];
        uint32_t at = (flight->bulk_end - soft_whole_lines(flight->returns)) % SOFT_BULK;
        soft_reason why;

        if (!flight->returns)
            continue;
        out->returning--;
        if (!soft_copy(qp->nic, buffers_of(qp, soft_request_at(&qp->sq, flight->request)),
                       flight->offset, out->lane->bulk + at, flight->returns, &why)) {
            complete_acknowledged(qp, index);
            fail_oldest(qp, FV_WC_LOC_PROT_ERR, why.text);
            return false;
        }
    }
    return true;
}

static bool is_refusal(uint32_t status)
{
    return status >= FV_WC_REM_INV_REQ_ERR && status <= FV_WC_RNR_RETRY_EXC_ERR;
}

/* The peer's words, made safe to show. */
static soft_reason read_reason(const soft_lane *lane)
{
    soft_reason reason;

    memcpy(reason.text, lane->reason, sizeof reason.text);
    reason.text[sizeof reason.text - 1] = '\0';
    for (char *at = reason.text; *at; at++)
        if (*at < ' ' || *at > '~')
            *at = '?';
    return reason;
}

static FVI_COLD void end_lane(soft_tx_lane *out, uint32_t refusal)
{
    soft_qp *qp = soft_qp_of(out);
    bool is_gone = !refusal || refusal == SOFT_DESTROYED;
    uint32_t status = is_gone ? FV_WC_RETRY_EXC_ERR : refusal;
    soft_reason cause =
        refusal && is_refusal(status)
            ? read_reason(out->lane)
            : fvi_soft_reason("%s", refusal ? "the shared ring is corrupt" : out->lost);
    soft_reason why = fvi_soft_reason("at QP %#x, %s", out->terms.to_qp, cause.text);

    if (soft_qp_type(qp) == FV_QPT_RC) {
        complete_acknowledged(qp, out->acked);
        if (!is_gone || !fvi_soft_delay_failure(out))
            fail_oldest(qp, is_refusal(status) ? status : FV_WC_BAD_RESP_ERR, why.text);
        return;
    }
    fvi_soft_trace("QP %#x lost packets: %s", soft_qp_num(qp), why.text);
    if (qp->sq.offset) {
        qp->sq.offset = 0;
        qp->sq.sent++;
    }
    fvi_soft_close_lane(out);
    fvi_soft_transmit(qp);
}

static inline void advance(soft_tx_lane *out, uint64_t done, uint32_t refusal)
{
    soft_qp *qp = soft_qp_of(out);
    if (out->returning && !land(out, done))
        return;
    if (done != out->acked)
        out->bulk_tail = out->flights[(done - 1) % SOFT_SLOTS].bulk_end;
    out->acked = done;
    out->receipted = FVI_MAX(out->receipted, done);
    if (done == out->next) {
        /* Starting over keeps a quiet lane to its first few pages. */
        out->bulk_head = out->bulk_tail = 0;
        fvi_soft_rest_tx(out);
    } else if (FVI_UNLIKELY(refusal || !out->peer)) {
        end_lane(out, refusal);
        return;
    }
    complete_acknowledged(qp, done);
    if (qp->sq.sent != qp->sq.posted || qp->attr.sq_draining)
        fvi_soft_transmit(qp);
}

void fvi_soft_take_acks(soft_tx_lane *out)
{
    /* In this order: all that was done before a refusal is then seen. */
    uint32_t refusal = atomic_load_explicit(&out->lane->refusal, memory_order_acquire);
    uint64_t done = atomic_load_explicit(&out->lane->done, memory_order_acquire);

    out->converses = false;
    if (FVI_UNLIKELY(done - out->acked > out->next - out->acked))
        end_lane(out, FV_WC_BAD_RESP_ERR);
    else
        advance(out, done, refusal);
}

void fvi_soft_take_receipt(soft_qp *qp, soft_receipt receipt)
{
    soft_tx_lane *out = qp->tx;

    /* Only one that acknowledges everything is of use. */
    if (!out || receipt.done != (uint32_t)out->next ||
        receipt.lane != soft_make_receipt(out->terms.lane_id, 0).lane)
        return;
    out->converses = soft_polls(&qp->nic->node) - out->sent_at < SOFT_POLLS_FOR_REPLY;
    /* The slot of the likely reply is on its way while the program makes that. */
    if (out->converses)
        soft_claim_line(&out->lane->slots[out->next % SOFT_SLOTS]);
    out->receipted = out->next;
    out->receipt_at = soft_polls(&qp->nic->node);
    /* The program's reply comes first, unless it would find the bulk ring taken. */
    if (out->bulk_head != out->bulk_tail)
        fvi_soft_honour_receipt(out);
}

void fvi_soft_honour_receipt(soft_tx_lane *out)
{
    advance(out, out->receipted, 0);
}

int64_t fvi_soft_watch_port(soft_nic *nic, int64_t now)
{
    int64_t next = FVI_NEVER;

    FVI_LIST_FOR_EACH (node, &nic->awaiting_port) {
        soft_qp *qp = FVI_CONTAINER_OF(node, soft_qp, in_awaiting_port);

        if (!nic->faults.port_down) {
            fvi_list_remove(node);
            fvi_soft_transmit(qp);
        } else if (qp->port_deadline <= now) {
            fail_oldest(qp, FV_WC_RETRY_EXC_ERR, "the port is down");
        } else {
            next = FVI_MIN(next, qp->port_deadline);
        }
    }
    return next;
}
