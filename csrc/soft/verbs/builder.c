/* The wr_* interface. Its calls build ordinary work requests, and wr_complete() posts them. */
#include <stdlib.h>

#include "soft/verbs/verbs.h"

/* Guarded by the native QP's mutex, which is held from wr_start() to the batch's end. */
struct soft_builder {
    fv_send_wr *batch;
    fv_sge *entries;     /* max_send_sge for each request */
    unsigned char *data; /* max_inline_data for each request */
    uint32_t count;
    int error;       /* the batch's first */
    fv_send_wr sink; /* takes the fields of a request after that */
};

static soft_qp *qp_of(fv_qp_ex *handle)
{
    return (soft_qp *)handle;
}

static fv_send_wr *add(fv_qp_ex *handle, uint32_t opcode)
{
    soft_qp *qp = qp_of(handle);
    soft_builder *builder = qp->builder;

    if (!builder->error && !(qp->send_ops >> opcode & 1))
        builder->error =
            soft_fail(EOPNOTSUPP, "opcode %u is not among the send_ops_flags of QP %#x", opcode,
                      soft_qp_num(qp));
    if (!builder->error && builder->count == qp->attr.cap.max_send_wr)
        builder->error = soft_fail(ENOMEM, "the batch is longer than the send queue of QP %#x: %u",
                                   soft_qp_num(qp), builder->count);
    if (builder->error)
        return &builder->sink;
    builder->batch[builder->count] = (fv_send_wr){
        .wr_id = handle->wr_id, .opcode = opcode, .send_flags = handle->wr_flags & ~FV_SEND_INLINE};
    return &builder->batch[builder->count++];
}

/* The request that a setter applies to, or NULL. */
static fv_send_wr *latest(soft_builder *builder)
{
    if (!builder->error && !builder->count)
        builder->error = soft_fail(EINVAL, "a wr_set_ call came before any operation");
    return builder->error ? NULL : &builder->batch[builder->count - 1];
}

static fv_send_wr *add_rdma(fv_qp_ex *qp, uint32_t opcode, uint32_t rkey, uint64_t address)
{
    fv_send_wr *wr = add(qp, opcode);

    wr->wr.rdma = (fv_send_wr_rdma){.remote_addr = address, .rkey = rkey};
    return wr;
}

static void compare_swap(fv_qp_ex *qp, uint32_t rkey, uint64_t address, uint64_t compare,
                         uint64_t swap)
{
    add(qp, FV_WR_ATOMIC_CMP_AND_SWP)->wr.atomic =
        (fv_send_wr_atomic){address, compare, swap, rkey};
}

static void fetch_add(fv_qp_ex *qp, uint32_t rkey, uint64_t address, uint64_t addend)
{
    add(qp, FV_WR_ATOMIC_FETCH_AND_ADD)->wr.atomic = (fv_send_wr_atomic){address, addend, 0, rkey};
}

static void bind_window(fv_qp_ex *qp, fv_mw *mw, uint32_t rkey, const fv_mw_bind_info *info)
{
    add(qp, FV_WR_BIND_MW)->bind_mw_tso_union.bind_mw = (fv_send_wr_bind_mw){mw, rkey, *info};
}

static void invalidate(fv_qp_ex *qp, uint32_t rkey)
{
    add(qp, FV_WR_LOCAL_INV)->imm_data_invalidated_rkey_union.invalidated_rkey = rkey;
}

static void rdma_read(fv_qp_ex *qp, uint32_t rkey, uint64_t address)
{
    add_rdma(qp, FV_WR_RDMA_READ, rkey, address);
}

static void rdma_write(fv_qp_ex *qp, uint32_t rkey, uint64_t address)
{
    add_rdma(qp, FV_WR_RDMA_WRITE, rkey, address);
}

static void rdma_write_imm(fv_qp_ex *qp, uint32_t rkey, uint64_t address, uint32_t imm)
{
    add_rdma(qp, FV_WR_RDMA_WRITE_WITH_IMM, rkey, address)
        ->imm_data_invalidated_rkey_union.imm_data = imm;
}

static void send_plain(fv_qp_ex *qp)
{
    add(qp, FV_WR_SEND);
}

static void send_imm(fv_qp_ex *qp, uint32_t imm)
{
    add(qp, FV_WR_SEND_WITH_IMM)->imm_data_invalidated_rkey_union.imm_data = imm;
}

static void send_invalidate(fv_qp_ex *qp, uint32_t rkey)
{
    add(qp, FV_WR_SEND_WITH_INV)->imm_data_invalidated_rkey_union.invalidated_rkey = rkey;
}

static void set_ud_address(fv_qp_ex *qp, fv_ah *ah, uint32_t qp_num, uint32_t qkey)
{
    fv_send_wr *wr = latest(qp_of(qp)->builder);

    if (wr)
        wr->wr.ud = (fv_send_wr_ud){ah, qp_num, qkey};
}

static void set_entries(fv_qp_ex *handle, size_t count, const fv_sge *entries)
{
    soft_builder *builder = qp_of(handle)->builder;
    size_t limit = qp_of(handle)->attr.cap.max_send_sge;
    fv_send_wr *wr = latest(builder);

    if (!wr)
        return;
    if (count > limit) {
        builder->error =
            soft_fail(ENOSPC, "the request has too many SGEs: %zu, and QP %#x takes %zu", count,
                      handle->qp_base.qp_num, limit);
        return;
    }
    wr->sg_list = builder->entries + (builder->count - 1) * limit;
    wr->num_sge = (int32_t)count;
    for (size_t i = 0; i < count; i++)
        wr->sg_list[i] = entries[i];
}

static void set_entry(fv_qp_ex *qp, uint32_t lkey, uint64_t address, uint32_t length)
{
    set_entries(qp, 1, &(fv_sge){address, length, lkey});
}

static void set_inline_list(fv_qp_ex *handle, size_t count, const fv_data_buf *parts)
{
    soft_builder *builder = qp_of(handle)->builder;
    size_t limit = qp_of(handle)->attr.cap.max_inline_data, length = 0;
    fv_send_wr *wr = latest(builder);
    unsigned char *data;

    if (!wr)
        return;
    data = builder->data + (builder->count - 1) * limit;
    for (size_t i = 0; i < count; length += parts[i++].length) {
        if (parts[i].length > limit - length) {
            builder->error =
                soft_fail(ENOSPC, "the inline data is too long: QP %#x takes %zu bytes",
                          handle->qp_base.qp_num, limit);
            return;
        }
        if (parts[i].length)
            memcpy(data + length, parts[i].addr, parts[i].length);
    }
    wr->send_flags |= FV_SEND_INLINE;
    set_entry(handle, 0, (uintptr_t)data, (uint32_t)length);
}

static void set_inline(fv_qp_ex *qp, void *address, size_t length)
{
    set_inline_list(qp, 1, &(fv_data_buf){address, length});
}

static void start(fv_qp_ex *qp)
{
    pthread_mutex_lock(&qp->qp_base.mutex);
    qp_of(qp)->builder->count = 0;
    qp_of(qp)->builder->error = 0;
}

static void abandon(fv_qp_ex *qp)
{
    pthread_mutex_unlock(&qp->qp_base.mutex);
}

static int complete(fv_qp_ex *qp)
{
    const soft_builder *builder = qp_of(qp)->builder;
    int error = builder->error;

    if (!error)
        error = fvi_soft_post_batch(qp_of(qp), builder->batch, builder->count);
    abandon(qp);
    return error;
}

int fvi_soft_init_builder(soft_qp *qp)
{
    const fv_qp_cap *cap = &qp->attr.cap;
    size_t depth = FVI_MAX(cap->max_send_wr, 1U);
    soft_builder *builder = qp->builder = calloc(1, sizeof *builder);
    fv_qp_ex *ex = &qp->native;

    if (!builder || !(builder->batch = calloc(depth, sizeof *builder->batch)) ||
        !(builder->entries = calloc(depth, cap->max_send_sge * sizeof *builder->entries)) ||
        !(builder->data = calloc(depth, FVI_MAX(cap->max_inline_data, 1U))))
        return ENOMEM;
    ex->wr_atomic_cmp_swp = compare_swap;
    ex->wr_atomic_fetch_add = fetch_add;
    ex->wr_bind_mw = bind_window;
    ex->wr_local_inv = invalidate;
    ex->wr_rdma_read = rdma_read;
    ex->wr_rdma_write = rdma_write;
    ex->wr_rdma_write_imm = rdma_write_imm;
    ex->wr_send = send_plain;
    ex->wr_send_imm = send_imm;
    ex->wr_send_inv = send_invalidate;
    ex->wr_set_ud_addr = set_ud_address;
    ex->wr_set_inline_data = set_inline;
    ex->wr_set_inline_data_list = set_inline_list;
    ex->wr_set_sge = set_entry;
    ex->wr_set_sge_list = set_entries;
    ex->wr_start = start;
    ex->wr_complete = complete;
    ex->wr_abort = abandon;
    return 0;
}

void fvi_soft_free_builder(soft_builder *builder)
{
    if (!builder)
        return;
    free(builder->batch);
    free(builder->entries);
    free(builder->data);
    free(builder);
}

fv_qp_ex *fvi_soft_qp_to_qp_ex(fv_qp *qp)
{
    return ((soft_qp *)qp)->builder ? (fv_qp_ex *)qp : NULL;
}
