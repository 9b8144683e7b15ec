#include "soft/transport/responder.h"

#include <inttypes.h>

#include "soft/transport/multicast.h"
#include "soft/transport/path.h"

/* One packet's way through the responder. */
typedef struct arrival {
    soft_rx_lane *in;
    soft_qp *qp;
    const soft_decoded *decoded;
    const soft_packet *packet;
    soft_reason *why;
} arrival;

/* An error that is the message's fault or the receive's, as each party learns of it. */
typedef struct violation {
    uint32_t requester, receive;
    int event;
} violation;

enum { NO_EVENT = -1 };

static const violation bad_access = {FV_WC_REM_ACCESS_ERR, FV_WC_REM_ACCESS_ERR,
                                     FV_EVENT_QP_ACCESS_ERR};
static const violation bad_request = {FV_WC_REM_INV_REQ_ERR, FV_WC_REM_INV_REQ_ERR,
                                      FV_EVENT_QP_REQ_ERR};
static const violation short_receive = {FV_WC_REM_INV_REQ_ERR, FV_WC_LOC_LEN_ERR, NO_EVENT};
static const violation bad_receive = {FV_WC_REM_OP_ERR, FV_WC_LOC_PROT_ERR, NO_EVENT};
static const violation full_cq = {FV_WC_REM_OP_ERR, FV_WC_GENERAL_ERR, FV_EVENT_QP_FATAL};

static const soft_verdict done = {0};

static bool is_reliable(const arrival *a)
{
    return a->in->terms.qp_type == FV_QPT_RC;
}

/* The rest of the message is dropped too, since it is no longer the one being received. */
static FVI_COLD soft_verdict drop(const arrival *a)
{
    if (a->qp->receiving == a->in)
        a->qp->receiving = NULL;
    fvi_soft_trace("QP %#x dropped a %s of %u bytes from QP %#x: %s", soft_qp_num(a->qp),
                   fvi_soft_op_name(a->packet->op), a->packet->length, a->in->terms.from_qp,
                   a->why->text);
    return done;
}

static FVI_COLD soft_verdict ignore(const arrival *a)
{
    return is_reliable(a) ? (soft_verdict){.hold = SOFT_HOLD_DEAF} : drop(a);
}

static soft_verdict lack_receive(const arrival *a)
{
    if (is_reliable(a))
        return (soft_verdict){.hold = SOFT_HOLD_RNR};
    *a->why = fvi_soft_reason("it has no receive posted");
    return drop(a);
}

/* NULL if there is none. One that a lost message had taken serves the next. */
static inline const soft_receive *next_receive(const soft_qp *qp)
{
    if (FVI_UNLIKELY(qp->has_taken))
        return qp->taken;
    return qp->rq->head != qp->rq->tail ? soft_receive_at(qp->rq, qp->rq->head) : NULL;
}

static inline uint64_t room_of(const soft_receive *receive)
{
    uint64_t room = 0;

    for (uint32_t i = 0; i < receive->count; i++)
        room += receive->entries[i].length;
    return room;
}

/* Takes next_receive() off its queue. Its memory stays good until the lock is released. */
static inline void consume_receive(soft_qp *qp)
{
    soft_srq *srq = (soft_srq *)qp->native.qp_base.srq;

    if (FVI_UNLIKELY(qp->has_taken)) {
        qp->has_taken = false;
        return;
    }
    qp->rq->head++;
    if (srq && srq->queue.tail - srq->queue.head < srq->limit) {
        srq->limit = 0;
        fvi_soft_raise(srq->native.context, FV_EVENT_SRQ_LIMIT_REACHED, srq);
    }
}

/* Fails the QP, and `receive` first if the message had one. */
static FVI_COLD soft_verdict violate(const arrival *a, const violation *kind,
                                     const soft_receive *receive)
{
    soft_qp *qp = a->qp;

    if (!is_reliable(a) && kind->event != NO_EVENT && kind != &full_cq)
        return drop(a);
    fvi_soft_blame(qp, "refused a %s of %u bytes from QP %#x: %s", fvi_soft_op_name(a->packet->op),
                   a->packet->length, a->in->terms.from_qp, a->why->text);
    if (receive) {
        consume_receive(qp);
        fvi_soft_fail_receive(qp, receive->wr_id, kind->receive);
    }
    if (kind->event != NO_EVENT)
        fvi_soft_raise(qp->native.qp_base.context, (uint32_t)kind->event, qp);
    fvi_soft_stop_qp(qp);
    return is_reliable(a) ? (soft_verdict){.refusal = kind->requester} : done;
}

/* Completes the receive in `entry`, which is reserved. */
static FVI_INLINE void deliver(const soft_rx_lane *in, const soft_packet *packet,
                               const soft_receive *receive, soft_completion *entry, uint32_t opcode,
                               uint32_t header)
{
    soft_qp *qp = soft_qp_of(in);

    consume_receive(qp);
    *entry =
        (soft_completion){.wc = {.wr_id = receive->wr_id,
                                 .opcode = opcode,
                                 .byte_len = header + packet->length,
                                 .imm_data_invalidated_rkey_union.imm_data = packet->imm,
                                 .qp_num = soft_qp_num(qp),
                                 .src_qp = in->terms.from_qp,
                                 .wc_flags = (packet->flags & SOFT_WITH_IMM ? FV_WC_WITH_IMM : 0) |
                                             (packet->flags & SOFT_WITH_INV ? FV_WC_WITH_INV : 0) |
                                             (header ? FV_WC_GRH : 0),
                                 .sl = header ? packet->target.route.sl : 0},
                          .solicited = packet->flags & SOFT_SOLICITED};
    soft_cq_publish(soft_recv_cq(qp));
}

static soft_verdict complete_receive(const arrival *a, const soft_receive *receive, uint32_t opcode,
                                     uint32_t header)
{
    soft_completion *entry = soft_cq_reserve(soft_recv_cq(a->qp));

    if (FVI_UNLIKELY(!entry)) {
        *a->why = fvi_soft_reason("its receive CQ has overrun");
        return violate(a, &full_cq, receive);
    }
    deliver(a->in, a->packet, receive, entry, opcode, header);
    return done;
}

static inline bool scatter(const arrival *a, const soft_receive *receive, uint32_t offset,
                           unsigned char *data, uint32_t size)
{
    soft_buffers list = {a->qp->rq->pd, receive->entries, receive->count, true, NULL};

    return soft_copy(a->qp->nic, list, offset, data, size, a->why);
}

/* A shared receive queue moves on to serve other QPs while this message is under way. */
static void keep_receive(soft_qp *qp, const soft_receive *receive)
{
    if (qp->has_taken)
        return;
    memcpy(qp->taken, receive, qp->rq->stride);
    consume_receive(qp);
    qp->has_taken = true;
}

static inline soft_verdict run_send(const arrival *a)
{
    const soft_receive *receive = next_receive(a->qp);
    const soft_packet *packet = a->packet;

    if (FVI_UNLIKELY(!receive))
        return lack_receive(a);
    if (FVI_UNLIKELY(packet->length > room_of(receive))) {
        *a->why = fvi_soft_reason("receive %#" PRIx64 " has room for only %" PRIu64 " bytes",
                                  receive->wr_id, room_of(receive));
        return violate(a, &short_receive, receive);
    }
    if (FVI_UNLIKELY(!scatter(a, receive, a->decoded->offset, a->decoded->data, a->decoded->size)))
        return violate(a, &bad_receive, receive);
    if (!a->decoded->last) {
        keep_receive(a->qp, receive);
        return done;
    }
    if (packet->flags & SOFT_WITH_INV && !fvi_soft_invalidate(a->qp, packet->imm, true, a->why))
        return violate(a, &bad_request, receive);
    return complete_receive(a, receive, FV_WC_RECV, 0);
}

static soft_verdict run_datagram(const arrival *a)
{
    const soft_receive *receive = next_receive(a->qp);
    const soft_packet *packet = a->packet;
    fv_grh grh = fvi_soft_make_grh(a->qp->nic, packet->target.route, packet->length);

    if (packet->target.route.gid_indexes & SOFT_TO_GROUP) {
        grh.dgid = (fv_gid){.global = {packet->body.span.compare, packet->body.span.swap}};
        if (!fvi_soft_is_attached(a->qp, &grh.dgid)) {
            *a->why = fvi_soft_reason("it is not attached to that group");
            return drop(a);
        }
    }
    if (packet->key != a->qp->attr.qkey) {
        *a->why = fvi_soft_reason("its Q_Key is %#x, not %#x", a->qp->attr.qkey, packet->key);
        return drop(a);
    }
    if (!receive)
        return lack_receive(a);
    if (sizeof grh + packet->length > room_of(receive)) {
        *a->why = fvi_soft_reason("receive %#" PRIx64 " has room for only %" PRIu64
                                  " bytes, and the first %zu are for the GRH",
                                  receive->wr_id, room_of(receive), sizeof grh);
        return drop(a);
    }
    if (!scatter(a, receive, 0, (unsigned char *)&grh, sizeof grh) ||
        !scatter(a, receive, sizeof grh, a->decoded->data, packet->length))
        return violate(a, &bad_receive, receive);
    return complete_receive(a, receive, FV_WC_RECV, sizeof grh);
}

/* Checks the whole message's range at each packet, and yields this packet's memory or NULL. */
static inline unsigned char *reach_memory(const arrival *a, uint32_t access)
{
    soft_claim claim = {.pd = a->qp->native.qp_base.pd,
                        .qp = a->qp,
                        .number = a->packet->key,
                        .access = access,
                        .address = a->packet->target.address,
                        .length = a->packet->length};
    unsigned char *memory = soft_resolve(a->qp->nic, claim);

    if (FVI_LIKELY(memory))
        return memory + a->decoded->offset;
    *a->why = fvi_soft_explain_claim(a->qp->nic, claim);
    return NULL;
}

/* Programs watch the end of a buffer to learn that a write has come, so the end lands last. */
static inline void place(unsigned char *memory, const unsigned char *data, uint32_t size)
{
    uint32_t body = size - (uint32_t)sizeof(uint64_t);

    if (size < sizeof(uint64_t)) {
        for (uint32_t i = 0; i < size; i++)
            __atomic_store_n(&memory[i], data[i], __ATOMIC_RELEASE);
        return;
    }
    soft_move(memory, data, body, NULL);
    soft_order_stores();
    memcpy(memory + body, data + body, sizeof(uint64_t));
}

static inline soft_verdict run_write(const arrival *a)
{
    const soft_receive *receive = NULL;

    if (a->packet->flags & SOFT_WITH_IMM && a->decoded->last && !(receive = next_receive(a->qp)))
        return lack_receive(a);
    if (a->packet->length) {
        unsigned char *memory = reach_memory(a, FV_ACCESS_REMOTE_WRITE);

        if (FVI_UNLIKELY(!memory))
            return violate(a, &bad_access, receive);
        place(memory, a->decoded->data, a->decoded->size);
    }
    return receive ? complete_receive(a, receive, FV_WC_RECV_RDMA_WITH_IMM, 0) : done;
}

static soft_verdict run_read(const arrival *a)
{
    const unsigned char *memory;

    if (!a->packet->length)
        return done;
    if (!(memory = reach_memory(a, FV_ACCESS_REMOTE_READ)))
        return violate(a, &bad_access, NULL);
    soft_move(a->decoded->data, memory, a->decoded->size, &a->in->filler);
    return done;
}

static soft_verdict run_atomic(const arrival *a)
{
    const soft_span *operands = &a->packet->body.span;
    unsigned char *memory = reach_memory(a, FV_ACCESS_REMOTE_ATOMIC);
    uint64_t old = operands->compare, *word;

    if (!memory)
        return violate(a, &bad_access, NULL);
    if ((uintptr_t)memory % sizeof old) {
        *a->why = fvi_soft_reason("%#" PRIx64 " stands for memory at %p, which is not 8-aligned",
                                  a->packet->target.address, (void *)memory);
        return violate(a, &bad_request, NULL);
    }
    word = (uint64_t *)(void *)memory;
    if (a->packet->op == SOFT_OP_FETCH_ADD)
        old = __atomic_fetch_add(word, operands->compare, __ATOMIC_SEQ_CST);
    else
        __atomic_compare_exchange_n(word, &old, operands->swap, false, __ATOMIC_SEQ_CST,
                                    __ATOMIC_SEQ_CST);
    memcpy(a->decoded->data, &old, sizeof old);
    return done;
}

/* Whether a card would take notice of a message that starts with this packet. */
static FVI_INLINE bool is_listening(const arrival *a)
{
    const soft_terms *terms = &a->in->terms;
    const soft_qp *qp = a->qp;

    if (FVI_UNLIKELY(qp->state < FV_QPS_RTR || qp->state == FV_QPS_ERR))
        *a->why = fvi_soft_reason("it is in %s", fvi_soft_state_name(qp->state));
    else if (FVI_UNLIKELY(qp->nic->faults.port_down))
        *a->why = fvi_soft_reason("its port is down");
    else if (FVI_UNLIKELY(soft_qp_type(qp) != terms->qp_type))
        *a->why = fvi_soft_reason("it is of another transport");
    else if (FVI_UNLIKELY(terms->qp_type != FV_QPT_UD && qp->attr.dest_qp_num != terms->from_qp))
        *a->why = fvi_soft_reason("it is connected to QP %#x", qp->attr.dest_qp_num);
    else if (FVI_UNLIKELY(is_reliable(a) && qp->attr.rq_psn != a->in->psn))
        *a->why = fvi_soft_reason("it expects PSN %#x, not %#x", qp->attr.rq_psn, a->in->psn);
    else
        return true;
    return false;
}

static inline bool is_allowed(const arrival *a)
{
    static const struct {
        uint32_t access;
        const char *name;
    } needs[] = {
        [SOFT_OP_SEND] = {0, ""},
        [SOFT_OP_WRITE] = {FV_ACCESS_REMOTE_WRITE, "REMOTE_WRITE"},
        [SOFT_OP_READ] = {FV_ACCESS_REMOTE_READ, "REMOTE_READ"},
        [SOFT_OP_COMPARE_SWAP] = {FV_ACCESS_REMOTE_ATOMIC, "REMOTE_ATOMIC"},
        [SOFT_OP_FETCH_ADD] = {FV_ACCESS_REMOTE_ATOMIC, "REMOTE_ATOMIC"},
    };
    const fv_qp_attr *attr = &a->qp->attr;
    uint32_t op = a->packet->op, mtu = a->in->terms.mtu;

    if (FVI_UNLIKELY(needs[op].access & ~attr->qp_access_flags))
        *a->why = fvi_soft_reason("its qp_access_flags lack %s", needs[op].name);
    else if (FVI_UNLIKELY(op >= SOFT_OP_READ && !attr->max_dest_rd_atomic))
        *a->why = fvi_soft_reason("its max_dest_rd_atomic is 0");
    else if (FVI_UNLIKELY(mtu != attr->path_mtu) &&
             a->packet->length > 128U << FVI_MIN(mtu, attr->path_mtu))
        *a->why = fvi_soft_reason("its path MTU is %u, and the requester's is %u",
                                  128U << attr->path_mtu, 128U << mtu);
    else
        return true;
    return false;
}

static FVI_COLD void note_first_message(soft_qp *qp)
{
    qp->heard_peer = true;
    if (qp->state == FV_QPS_RTR)
        fvi_soft_raise(qp->native.qp_base.context, FV_EVENT_COMM_EST, qp);
}

static inline soft_verdict run(const arrival *a)
{
    if (a->packet->op == SOFT_OP_SEND)
        return run_send(a);
    if (a->packet->op == SOFT_OP_WRITE)
        return run_write(a);
    return a->packet->op == SOFT_OP_READ ? run_read(a) : run_atomic(a);
}

soft_verdict fvi_soft_respond(soft_rx_lane *in, const soft_decoded *decoded, soft_reason *why)
{
    const arrival a = {in, soft_qp_of(in), decoded, &decoded->packet, why};
    soft_qp *qp = soft_qp_of(in);
    soft_verdict verdict;

    if (FVI_UNLIKELY(!is_listening(&a)))
        return ignore(&a);
    if (in->terms.qp_type == FV_QPT_UD)
        return run_datagram(&a);
    if (!decoded->offset) {
        if (FVI_UNLIKELY(!qp->heard_peer))
            note_first_message(qp);
        if (FVI_UNLIKELY(!is_allowed(&a)))
            return violate(&a, &bad_request, NULL);
        qp->receiving = in;
    } else if (FVI_UNLIKELY(qp->receiving != in)) {
        *why = fvi_soft_reason("it was reset in the middle of the message");
        return is_reliable(&a) ? ignore(&a) : done;
    }
    verdict = run(&a);
    if (decoded->last && !verdict.hold && !verdict.refusal)
        qp->attr.rq_psn = in->psn = soft_next_psn(
            in->psn, a.packet->op > SOFT_OP_READ ? 0 : a.packet->length, in->terms.mtu);
    return verdict;
}

/* The first entry of the receive, if it can take that many bytes. */
static inline unsigned char *find_room(const soft_qp *qp, const soft_receive *receive,
                                       uint32_t length)
{
    soft_buffers list = {.pd = qp->rq->pd, .writes = true};

    if (!receive || !receive->count || length > receive->entries[0].length)
        return NULL;
    return soft_resolve(qp->nic, soft_claim_entry(&list, &receive->entries[0]));
}

/* Whether the lane's next message would be taken, as far as the QP goes. */
static inline bool is_under_way(soft_rx_lane *in)
{
    soft_reason unused;

    return in->terms.qp_type == FV_QPT_RC && !in->cursor.offset && !in->hold &&
           soft_qp_of(in)->heard_peer &&
           is_listening(&(arrival){.in = in, .qp = soft_qp_of(in), .why = &unused});
}

soft_run fvi_soft_run_short_sends(soft_rx_lane *in, uint64_t end)
{
    soft_qp *qp = soft_qp_of(in);
    soft_cq *cq = soft_recv_cq(qp);
    uint64_t index = in->cursor.index;
    soft_run ran = {0};
    soft_packet packet;
    const unsigned char *data = soft_decode_short_send(in->lane, index, &packet);

    if (!data || !is_under_way(in))
        return ran;
    do {
        const soft_receive *receive = next_receive(qp);
        unsigned char *memory = find_room(qp, receive, packet.length);

        if (!memory || !soft_cq_has_room(cq))
            break;

        soft_completion *entry = soft_cq_reserve(cq);

        soft_move_short(memory, data, packet.length);
        deliver(in, &packet, receive, entry, FV_WC_RECV, 0);
        ran = (soft_run){.count = ran.count + 1,
                         .follows = packet.flags & SOFT_FOLLOWS,
                         .receipt = {packet.receipt_lane, packet.receipt_done}};
        index++;
    } while (index != end && ran.follows &&
             (data = soft_decode_short_send(in->lane, index, &packet)));
    qp->receiving = in;
    in->cursor.index = index;
    qp->attr.rq_psn = in->psn = (in->psn + ran.count) & 0xffffff;
    return ran;
}
