/* Posting to a send queue: what is refused at once, and what is kept of a work request. */
#include <inttypes.h>

#include "soft/shm/emit.h"
#include "soft/transport/inject.h"
#include "soft/verbs/verbs.h"

enum { RC = 1 << FV_QPT_RC, UC = 1 << FV_QPT_UC, UD = 1 << FV_QPT_UD };

/* A Q_Key with this bit stands for the sending QP's own. */
#define OWN_QKEY UINT32_C(0x80000000)

/* An opcode's number is also that of its FV_QP_EX_WITH_ bit. */
static const struct {
    uint8_t op, flags, transports;
} opcodes[] = {
    [FV_WR_RDMA_WRITE] = {SOFT_OP_WRITE, 0, RC | UC},
    [FV_WR_RDMA_WRITE_WITH_IMM] = {SOFT_OP_WRITE, SOFT_WITH_IMM, RC | UC},
    [FV_WR_SEND] = {SOFT_OP_SEND, 0, RC | UC | UD},
    [FV_WR_SEND_WITH_IMM] = {SOFT_OP_SEND, SOFT_WITH_IMM, RC | UC | UD},
    [FV_WR_RDMA_READ] = {SOFT_OP_READ, SOFT_IN_BULK, RC},
    [FV_WR_ATOMIC_CMP_AND_SWP] = {SOFT_OP_COMPARE_SWAP, SOFT_IN_BULK, RC},
    [FV_WR_ATOMIC_FETCH_AND_ADD] = {SOFT_OP_FETCH_ADD, SOFT_IN_BULK, RC},
    [FV_WR_LOCAL_INV] = {SOFT_OP_INVALIDATE, SOFT_WITH_INV, RC | UC},
    [FV_WR_BIND_MW] = {SOFT_OP_BIND, 0, RC | UC},
    [FV_WR_SEND_WITH_INV] = {SOFT_OP_SEND, SOFT_WITH_INV, RC},
};

uint64_t fvi_soft_send_ops(uint32_t qp_type)
{
    uint64_t all = 0;

    for (size_t i = 0; i < FVI_COUNT(opcodes); i++)
        if (opcodes[i].transports >> qp_type & 1)
            all |= UINT64_C(1) << i;
    return all;
}

static inline bool has_room(const soft_qp *qp)
{
    return qp->sq.posted - qp->sq.released < qp->attr.cap.max_send_wr;
}

static inline bool is_signaled(const soft_qp *qp, const fv_send_wr *wr)
{
    return wr->send_flags & FV_SEND_SIGNALED || qp->signals_all;
}

static inline int check_room(const soft_qp *qp, const fv_send_wr *wr)
{
    if (FVI_UNLIKELY(qp->state < FV_QPS_RTS))
        return soft_fail(EINVAL, "QP %#x is in %s, and sends need RTS", soft_qp_num(qp),
                         fvi_soft_state_name(qp->state));
    if (FVI_UNLIKELY(wr->opcode >= FVI_COUNT(opcodes)))
        return soft_fail(EOPNOTSUPP, "opcode %u is unsupported", wr->opcode);
    if (FVI_UNLIKELY(!(opcodes[wr->opcode].transports >> soft_qp_type(qp) & 1)))
        return soft_fail(EINVAL, "the transport of QP %#x has no opcode %u, a %s", soft_qp_num(qp),
                         wr->opcode, fvi_soft_op_name(opcodes[wr->opcode].op));
    if (FVI_UNLIKELY(!has_room(qp)))
        return soft_fail(ENOMEM,
                         "the send queue of QP %#x is full, with %u requests; room comes back only "
                         "when the completion of a signaled one is polled",
                         soft_qp_num(qp), qp->attr.cap.max_send_wr);
    return 0;
}

static FVI_COLD void doom(soft_request *request, uint32_t status, const char *flaw)
{
    request->status = (uint8_t)status;
    request->flaw = flaw;
}

static inline int keep_inline(const soft_qp *qp, soft_request *request, const fv_send_wr *wr)
{
    unsigned char *data = (unsigned char *)request->entries;
    uint32_t room = qp->attr.cap.max_inline_data;

    for (int i = 0; i < wr->num_sge; i++) {
        const fv_sge *entry = &wr->sg_list[i];

        if (FVI_UNLIKELY(entry->length > room - request->length))
            return soft_fail(EINVAL, "the inline data is too long: QP %#x takes %u bytes",
                             soft_qp_num(qp), room);
        soft_move(data + request->length, (const void *)(uintptr_t)entry->addr, entry->length,
                  NULL);
        request->length += entry->length;
    }
    request->is_inline = true;
    if (FVI_UNLIKELY(request->op > SOFT_OP_WRITE))
        doom(request, FV_WC_LOC_PROT_ERR, "only sends and writes can be inline");
    return 0;
}

static inline int keep_data(const soft_qp *qp, soft_request *request, const fv_send_wr *wr)
{
    uint64_t length = 0;

    if (FVI_UNLIKELY((uint32_t)wr->num_sge > qp->attr.cap.max_send_sge))
        return soft_fail(EINVAL, "the request has too many SGEs: %d, and QP %#x takes %u",
                         wr->num_sge, soft_qp_num(qp), qp->attr.cap.max_send_sge);
    if (wr->send_flags & FV_SEND_INLINE)
        return keep_inline(qp, request, wr);
    for (int i = 0; i < wr->num_sge; i++) {
        request->entries[i] = wr->sg_list[i];
        length += wr->sg_list[i].length;
    }
    request->count = (uint8_t)wr->num_sge;
    request->length = (uint32_t)FVI_MIN(length, UINT32_MAX);
    if (FVI_UNLIKELY(length > SOFT_MAX_MESSAGE))
        doom(request, FV_WC_LOC_LEN_ERR, "a message can have at most 2 GiB");
    return 0;
}

static int keep_atomic(soft_request *request, const fv_send_wr_atomic *atomic)
{
    if (request->length < sizeof(uint64_t))
        return soft_fail(EINVAL, "an atomic needs 8 bytes for its result, not %u", request->length);
    if (atomic->remote_addr % sizeof(uint64_t))
        return soft_fail(EINVAL, "an atomic needs an 8-aligned address, not %#" PRIx64,
                         atomic->remote_addr);
    request->length = sizeof(uint64_t);
    request->target.address = atomic->remote_addr;
    request->key = atomic->rkey;
    request->compare = atomic->compare_add;
    request->swap = atomic->swap;
    return 0;
}

static int keep_destination(const soft_qp *qp, soft_request *request, const fv_send_wr_ud *ud)
{
    const soft_ah *ah = (const soft_ah *)ud->ah;

    if (!ah)
        return soft_fail(EINVAL, "a send on a UD QP needs an address handle");
    if (ud->ah->pd != qp->native.qp_base.pd)
        return soft_fail(EINVAL, "the address handle is of another protection domain");
    request->target.route = ah->route;
    if (ah->route.gid_indexes & SOFT_TO_GROUP) {
        request->flags |= SOFT_IN_BULK;
        request->compare = ah->destination.global.subnet_prefix;
        request->swap = ah->destination.global.interface_id;
    }
    request->to_qp = ud->remote_qpn & 0xffffff;
    request->key = ud->remote_qkey & OWN_QKEY ? qp->attr.qkey : ud->remote_qkey;
    return 0;
}

static int keep_bind(soft_request *request, const fv_send_wr_bind_mw *wr, uint32_t type)
{
    const fv_mw_bind_info *info = &wr->bind_info;
    soft_bind bind;

    if (!wr->mw || wr->mw->type != type)
        return soft_fail(EINVAL, "a work request binds only a window of type 2, and bind_mw only "
                                 "one of type 1");
    if (info->length && !info->mr)
        return soft_fail(EINVAL, "binding a window needs a region");
    bind = (soft_bind){.address = info->addr,
                       .length = info->length,
                       .window_key = ((soft_mw *)wr->mw)->key.number,
                       .region_key = info->mr ? info->mr->lkey : 0,
                       .new_key = wr->rkey,
                       .access = info->mw_access_flags,
                       .type = type};
    memcpy(request->entries, &bind, sizeof bind);
    return 0;
}

static FVI_INLINE int keep_transfer(const soft_qp *qp, soft_request *request, const fv_send_wr *wr)
{
    int error = keep_data(qp, request, wr);

    if (FVI_UNLIKELY(error))
        return error;
    if (request->length > SOFT_SLOT_DATA)
        request->flags |= SOFT_IN_BULK;
    if (wr->send_flags & FV_SEND_SOLICITED && request->op <= SOFT_OP_WRITE)
        request->flags |= SOFT_SOLICITED;
    if (request->op == SOFT_OP_SEND)
        return soft_qp_type(qp) == FV_QPT_UD ? keep_destination(qp, request, &wr->wr.ud) : 0;
    if (request->op > SOFT_OP_READ)
        return keep_atomic(request, &wr->wr.atomic);
    request->target.address = wr->wr.rdma.remote_addr;
    request->key = wr->wr.rdma.rkey;
    return 0;
}

static inline soft_request *next_request(soft_send_queue *sq)
{
    if (sq->finished == sq->posted)
        sq->origin = sq->posted;
    return soft_request_at(sq, sq->posted);
}

static FVI_INLINE int enqueue(soft_qp *qp, const fv_send_wr *wr, uint32_t window_type)
{
    int error = check_room(qp, wr);
    soft_request *request;

    if (FVI_UNLIKELY(error))
        return error;
    request = next_request(&qp->sq);
    *request = (soft_request){.wr_id = wr->wr_id,
                              .to_qp = qp->attr.dest_qp_num,
                              .op = opcodes[wr->opcode].op,
                              .flags = opcodes[wr->opcode].flags,
                              .signaled = is_signaled(qp, wr),
                              .fenced = wr->send_flags & FV_SEND_FENCE};
    if (request->flags & (SOFT_WITH_IMM | SOFT_WITH_INV))
        request->imm = wr->imm_data_invalidated_rkey_union.imm_data;
    if (FVI_LIKELY(request->op < SOFT_OP_BIND))
        error = keep_transfer(qp, request, wr);
    else if (request->op == SOFT_OP_BIND)
        error = keep_bind(request, &wr->bind_mw_tso_union.bind_mw, window_type);
    qp->sq.posted += !error;
    return error;
}

static FVI_COLD void inject_faults(soft_qp *qp, uint32_t first)
{
    for (uint32_t index = first; index != qp->sq.posted; index++) {
        uint32_t status = fvi_soft_count_request(qp->nic);

        if (status)
            doom(soft_request_at(&qp->sq, index), status, "a fault was injected");
    }
}

/* Starts the requests from `first` on, and leaves the NIC. */
static inline void launch(soft_qp *qp, uint32_t first)
{
    if (FVI_UNLIKELY(qp->nic->faults.counts_requests))
        inject_faults(qp, first);
    fvi_soft_transmit(qp);
    soft_leave(qp->nic);
}

static inline bool may_send_at_once(const soft_qp *qp)
{
    const soft_fault_state *faults = &qp->nic->faults;

    return qp->state == FV_QPS_RTS && soft_qp_type(qp) == FV_QPT_RC &&
           qp->sq.sent == qp->sq.posted && !faults->counts_requests && !faults->port_down;
}

/* The data of a sound send or write that fits in a slot, or NULL for any other request. */
static inline const void *short_data(const soft_qp *qp, const fv_send_wr *wr)
{
    const fv_sge *entry = wr->sg_list;

    if (wr->opcode > FV_WR_SEND_WITH_IMM || wr->num_sge != 1 || entry->length > SOFT_SLOT_DATA ||
        wr->send_flags & FV_SEND_FENCE)
        return NULL;
    if (!(wr->send_flags & FV_SEND_INLINE))
        return soft_resolve(qp->nic,
                            soft_claim_entry(&(soft_buffers){.pd = qp->native.qp_base.pd}, entry));
    return entry->length <= qp->attr.cap.max_inline_data ? (const void *)(uintptr_t)entry->addr
                                                         : NULL;
}

/* A short cut: a short request goes straight into the lane, and the queue keeps only what its
 * completion needs. False, with nothing done, for one that must wait, or fail, or is not short. */
static FVI_INLINE bool send_at_once(soft_qp *qp, const fv_send_wr *wr)
{
    const void *data = short_data(qp, wr);
    soft_tx_lane *out = qp->tx;
    soft_send_queue *sq = &qp->sq;

    if (FVI_UNLIKELY(!data || !has_room(qp) || !soft_has_free_slot(out)))
        return false;

    const uint8_t op = opcodes[wr->opcode].op;
    const uint8_t flags =
        opcodes[wr->opcode].flags | (wr->send_flags & FV_SEND_SOLICITED ? SOFT_SOLICITED : 0);
    const uint32_t length = wr->sg_list->length;
    soft_request *kept = next_request(sq);

    kept->wr_id = wr->wr_id;
    kept->end = out->next + 1;
    kept->length = length;
    kept->op = op;
    kept->signaled = is_signaled(qp, wr);
    sq->sent = ++sq->posted;
    qp->attr.sq_psn = soft_next_psn(qp->attr.sq_psn, 0, 0);

    soft_packet *packet = soft_next_packet(out);

    packet->op = op;
    packet->length = length;
    packet->imm = flags & SOFT_WITH_IMM ? wr->imm_data_invalidated_rkey_union.imm_data : 0;
    packet->target.address = op == SOFT_OP_WRITE ? wr->wr.rdma.remote_addr : 0;
    packet->key = op == SOFT_OP_WRITE ? wr->wr.rdma.rkey : 0;
    soft_move_short(packet->body.data, data, length);
    soft_emit(out, qp->receipt, flags, (soft_flight){.bulk_end = out->bulk_head});
    return true;
}

static int refuse(fv_send_wr **bad_wr, fv_send_wr *wr, int error)
{
    if (bad_wr)
        *bad_wr = wr;
    return error;
}

/* Posts the list through the queue, and leaves the NIC. */
static FVI_NOINLINE int post_list(soft_qp *qp, fv_send_wr *wr, fv_send_wr **bad_wr)
{
    uint32_t first = qp->sq.posted;
    int error = 0;

    while (wr && !(error = enqueue(qp, wr, FV_MW_TYPE_2)))
        wr = wr->next;
    launch(qp, first);
    return error ? refuse(bad_wr, wr, error) : 0;
}

int fvi_soft_post_send(fv_qp *handle, fv_send_wr *wr, fv_send_wr **bad_wr)
{
    soft_qp *qp = (soft_qp *)handle;

    if (!soft_enter(qp->nic))
        return refuse(bad_wr, wr, ECHILD);
    if (FVI_UNLIKELY(!may_send_at_once(qp)))
        return post_list(qp, wr, bad_wr);
    while (wr && send_at_once(qp, wr))
        wr = wr->next;
    if (FVI_UNLIKELY(wr))
        return post_list(qp, wr, bad_wr);
    soft_announce(qp->tx);
    soft_leave(qp->nic);
    return 0;
}

static int post_all_or_none(soft_qp *qp, const fv_send_wr *batch, uint32_t count,
                            uint32_t window_type)
{
    uint32_t first;
    int error = 0;

    if (!soft_enter(qp->nic))
        return ECHILD;
    first = qp->sq.posted;
    for (uint32_t i = 0; i < count && !error; i++)
        error = enqueue(qp, &batch[i], window_type);
    if (error)
        qp->sq.posted = first;
    launch(qp, first);
    return error;
}

int fvi_soft_post_batch(soft_qp *qp, const fv_send_wr *batch, uint32_t count)
{
    return post_all_or_none(qp, batch, count, FV_MW_TYPE_2);
}

int fvi_soft_bind_mw(fv_qp *qp, fv_mw *mw, fv_mw_bind *bind)
{
    uint32_t key = (mw->rkey & ~UINT32_C(0xff)) | ((mw->rkey + 1) & 0xff);
    fv_send_wr wr = {.wr_id = bind->wr_id,
                     .opcode = FV_WR_BIND_MW,
                     .send_flags = bind->send_flags,
                     .bind_mw_tso_union.bind_mw = {mw, key, bind->bind_info}};
    int error = post_all_or_none((soft_qp *)qp, &wr, 1, FV_MW_TYPE_1);

    if (!error)
        mw->rkey = key;
    return error;
}
