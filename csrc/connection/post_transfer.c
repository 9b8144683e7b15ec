/* Posting sends, writes, reads and batches. */
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "connection/backlog.h"
#include "connection/checks.h"
#include "connection/pump.h"

/* Admits the operation, if it is no send that is too long for the limit agreed with the peer. */
static FVI_INLINE int admit_transfer(fv_connection *connection, uint8_t kind, uint64_t length,
                                     fvi_needs needs)
{
    int code = fvi_backlog_admit(connection, needs);

    if (code || kind != FVI_OP_SEND || FVI_LIKELY(length <= connection->max_message))
        return code;
    code = fvi_fail(EMSGSIZE,
                    "cannot send %" PRIu64 " bytes to %s: the message is too long for max_message, "
                    "%u; raise that on both sides, or write the data instead",
                    length, connection->peer, connection->max_message);
    fvi_engine_leave(connection->engine);
    return code;
}

/* The far end of a transfer; all zero for a send. */
typedef struct target {
    uint64_t address;
    uint32_t rkey;
} target;

static target target_of(const fv_remote_region *remote, uint64_t offset)
{
    return (target){remote->address + offset, remote->rkey};
}

/* Fills in the next entry. The caller sets what its source needs in the union. */
static FVI_INLINE fvi_op *note_transfer(fv_connection *connection, const fvi_op *op)
{
    fvi_op *entry = fvi_backlog_next(connection, op->kind, op->source, op->flags);

    entry->region = op->region;
    entry->piece = op->piece;
    entry->rkey = op->rkey;
    entry->imm = op->imm;
    return entry;
}

/* Whether the operation is one request that needs no buffer, no fence and no wait. Most are. */
static FVI_INLINE bool is_simple(const fv_connection *connection, const fvi_op *op)
{
    uint64_t longest =
        op->source == FVI_FROM_BYTES ? connection->max_inline : connection->engine->max_transfer;

    return op->piece.length <= longest && fvi_pump_is_clear(connection) &&
           !(fvi_reads_in_flight(connection) && fvi_needs_fence(op));
}

/* Does for a simple operation what fvi_backlog_submit() would. It reads `op` and not the entry, so
 * that once inlined it has the kind and source as constants, and the rest in registers. */
static FVI_INLINE int64_t submit_simple(fv_connection *connection, const fvi_op *op, fvi_op *entry)
{
    const bool is_bytes = op->source == FVI_FROM_BYTES;
    fv_sge sge = {op->piece.local, (uint32_t)op->piece.length, is_bytes ? 0 : op->region->lkey};
    bool inlines = sge.length && (is_bytes || sge.length <= fvi_inline_limit(connection, op));
    fvi_engine *engine = connection->engine;
    fv_send_wr *wr = engine->chain;
    int64_t ticket = fvi_backlog_add(connection);
    uint64_t request = entry->end = ++connection->requests_posted;

    if (inlines && !is_bytes)
        sge.addr += fvi_to_pointer(op->region);
    fvi_fill_request(wr, request, fvi_opcodes[op->kind], sge, inlines ? FV_SEND_INLINE : 0);
    wr->wr.rdma.remote_addr = op->piece.remote;
    wr->wr.rdma.rkey = op->rkey;
    if (op->kind == FVI_OP_READ)
        connection->last_read = request;
    fvi_mark_last(connection, op, wr);
    connection->pumped++;
    fvi_post_chain(connection, 1);
    fvi_engine_settle(engine);
    fvi_engine_leave(engine);
    return ticket;
}

static FVI_INLINE int64_t post_region(fv_connection *connection, uint8_t kind, fv_region *region,
                                      uint64_t offset, uint64_t length, target to, uint32_t flags,
                                      uint32_t imm)
{
    int code = fvi_check_flags(kind, flags);

    if (!code)
        code = fvi_check_local(connection, kind, region, offset, length);
    if (!code)
        code = admit_transfer(connection, kind, length, (fvi_needs){region, 0, flags});
    if (FVI_UNLIKELY(code))
        return code;

    const fvi_op op = {.kind = kind,
                       .source = FVI_FROM_REGION,
                       .flags = (uint8_t)flags,
                       .imm = imm,
                       .rkey = to.rkey,
                       .region = region,
                       .piece = {region->address + offset, to.address, length}};
    fvi_op *entry = note_transfer(connection, &op);

    if (FVI_LIKELY(is_simple(connection, &op)))
        return submit_simple(connection, &op, entry);
    return fvi_backlog_submit(connection);
}

int64_t fv_connection_send(fv_connection *connection, fv_region *region, uint64_t offset,
                           uint64_t length, uint32_t flags, uint32_t imm)
{
    return post_region(connection, FVI_OP_SEND, region, offset, length, (target){0}, flags, imm);
}

int64_t fv_connection_write(fv_connection *connection, fv_region *region, uint64_t offset,
                            uint64_t length, const fv_remote_region *remote, uint64_t remote_offset,
                            uint32_t flags, uint32_t imm)
{
    int code = fvi_check_remote(connection, FVI_OP_WRITE, remote, remote_offset, length);

    return code ? code
                : post_region(connection, FVI_OP_WRITE, region, offset, length,
                              target_of(remote, remote_offset), flags, imm);
}

int64_t fv_connection_read(fv_connection *connection, fv_region *region, uint64_t offset,
                           uint64_t length, const fv_remote_region *remote, uint64_t remote_offset,
                           uint32_t flags)
{
    int code = fvi_check_remote(connection, FVI_OP_READ, remote, remote_offset, length);

    return code ? code
                : post_region(connection, FVI_OP_READ, region, offset, length,
                              target_of(remote, remote_offset), flags, 0);
}

/* Has the entry point to a copy of its bytes, unless they can be posted at once. */
static int copy_if_delayed(fv_connection *connection, fvi_op *entry)
{
    size_t length = entry->piece.length;

    if (!length || fvi_pump_takes_bytes(connection, length))
        return 0;
    /* Finished work may be all that is in the way. A failure that this finds is settled later. */
    fvi_engine_reap(connection->engine, FVI_OUTGOING);
    if (fvi_pump_takes_bytes(connection, length))
        return 0;
    entry->copy = malloc(length);
    if (!entry->copy)
        return fvi_fail(ENOMEM, "nothing was posted: no memory to copy %s",
                        fvi_size_text(length).text);
    memcpy(entry->copy, (const void *)(uintptr_t)entry->piece.local, length);
    entry->piece.local = (uintptr_t)entry->copy;
    connection->copied_bytes += length;
    return 0;
}

static int64_t submit_bytes(fv_connection *connection, fvi_op *entry)
{
    int code = copy_if_delayed(connection, entry);

    if (!code)
        return fvi_backlog_submit(connection);
    fvi_engine_settle(connection->engine);
    fvi_engine_leave(connection->engine);
    return code;
}

static FVI_INLINE int64_t post_bytes(fv_connection *connection, uint8_t kind, const void *data,
                                     size_t length, target to, uint32_t flags, uint32_t imm)
{
    int code = fvi_check_flags(kind, flags);

    if (!code)
        code = admit_transfer(connection, kind, length, (fvi_needs){NULL, length, flags});
    if (FVI_UNLIKELY(code))
        return code;

    const fvi_op op = {.kind = kind,
                       .source = FVI_FROM_BYTES,
                       .flags = (uint8_t)flags,
                       .imm = imm,
                       .rkey = to.rkey,
                       .piece = {(uintptr_t)data, to.address, length}};
    fvi_op *entry = note_transfer(connection, &op);

    entry->copy = NULL;
    if (FVI_LIKELY(is_simple(connection, &op)))
        return submit_simple(connection, &op, entry);
    return submit_bytes(connection, entry);
}

int64_t fv_connection_send_bytes(fv_connection *connection, const void *data, size_t length,
                                 uint32_t flags, uint32_t imm)
{
    return post_bytes(connection, FVI_OP_SEND, data, length, (target){0}, flags, imm);
}

int64_t fv_connection_write_bytes(fv_connection *connection, const void *data, size_t length,
                                  const fv_remote_region *remote, uint64_t remote_offset,
                                  uint32_t flags, uint32_t imm)
{
    int code = fvi_check_remote(connection, FVI_OP_WRITE, remote, remote_offset, length);

    return code ? code
                : post_bytes(connection, FVI_OP_WRITE, data, length,
                             target_of(remote, remote_offset), flags, imm);
}

/* ---- Batches ---- */

static fvi_pieces *take_pieces(fv_connection *connection, uint64_t words)
{
    fvi_pieces *pieces = connection->spare_pieces;

    if (pieces && pieces->capacity >= words) {
        connection->spare_pieces = NULL;
        return pieces;
    }
    pieces = malloc(sizeof(*pieces) + words * sizeof(uint64_t));
    if (pieces)
        pieces->capacity = words;
    return pieces;
}

/* It is the copy that is checked, so a thread that changes the arrays cannot slip a number past. */
static fvi_pieces *copy_batch(fv_connection *connection, fv_batch batch)
{
    const uint64_t count = batch.count, length_count = batch.lengths ? count : 1;
    const size_t word = sizeof(uint64_t);
    fvi_pieces *pieces =
        count < SIZE_MAX / 4 / word ? take_pieces(connection, 2 * count + length_count) : NULL;

    if (!pieces)
        return NULL;
    pieces->count = count;
    pieces->stride = batch.lengths != NULL;
    pieces->offsets = memcpy(pieces->words, batch.offsets, count * word);
    pieces->remote_offsets = memcpy(pieces->words + count, batch.remote_offsets, count * word);
    pieces->lengths = memcpy(pieces->words + 2 * count,
                             batch.lengths ? batch.lengths : &batch.length, length_count * word);
    pieces->shortest = pieces->longest = pieces->lengths[0];
    for (uint64_t i = 1; i < length_count; i++) {
        pieces->shortest = FVI_MIN(pieces->shortest, pieces->lengths[i]);
        pieces->longest = FVI_MAX(pieces->longest, pieces->lengths[i]);
    }
    return pieces;
}

static bool all_fit(const uint64_t *offsets, uint64_t count, uint64_t length, uint64_t size)
{
    if (length > size)
        return false;
#pragma GCC unroll 8
    for (const uint64_t *offset = offsets; offset != offsets + count; offset++)
        if (FVI_UNLIKELY(*offset > size - length))
            return false;
    return true;
}

static FVI_COLD int refuse_piece(const fv_connection *connection, uint8_t kind, uint64_t index,
                                 fvi_piece offsets, uint64_t local_size,
                                 const fv_remote_region *remote)
{
    if (fvi_fits(offsets.local, offsets.length, local_size))
        fvi_explain_remote(connection, kind, remote, offsets.remote, offsets.length);
    else
        fvi_explain_range(kind, "the local region", offsets.local, offsets.length, local_size);
    return fvi_fail(ERANGE, "nothing was posted, because of transfer %" PRIu64 ": %s", index,
                    fv_last_error());
}

static int check_batch(const fv_connection *connection, uint8_t kind, const fvi_pieces *pieces,
                       uint64_t local_size, const fv_remote_region *remote)
{
    /* If the longest transfer would fit at every offset, there is no need to look at each. */
    if (all_fit(pieces->offsets, pieces->count, pieces->longest, local_size) &&
        all_fit(pieces->remote_offsets, pieces->count, pieces->longest, remote->length))
        return 0;
    for (uint64_t i = 0; i < pieces->count; i++) {
        fvi_piece at = {pieces->offsets[i], pieces->remote_offsets[i],
                        pieces->lengths[i * pieces->stride]};

        if (!fvi_fits(at.local, at.length, local_size) ||
            !fvi_fits(at.remote, at.length, remote->length))
            return refuse_piece(connection, kind, i, at, local_size, remote);
    }
    return 0;
}

static int64_t post_batch(fv_connection *connection, uint8_t kind, fv_region *region,
                          uint64_t offset, uint64_t length, const fv_remote_region *remote,
                          const fv_batch *batch, uint32_t flags, uint32_t imm)
{
    const fv_batch given = *batch;
    const uint64_t count = given.count;
    int code = fvi_check_flags(kind, flags);

    if (!code)
        code = fvi_check_local(connection, kind, region, offset, length);
    if (!code)
        code = fvi_check_remote(connection, kind, remote, 0, 0);
    if (code)
        return code;
    /* An empty batch still takes its turn, and delivers its immediate. */
    if (!count)
        return post_region(connection, kind, region, offset, 0, target_of(remote, 0), flags, imm);
    code = fvi_backlog_admit(connection, (fvi_needs){region, 0, flags});
    if (code)
        return code;

    fvi_pieces *pieces = copy_batch(connection, given);

    code = pieces
               ? check_batch(connection, kind, pieces, length, remote)
               : fvi_fail(ENOMEM, "nothing was posted: no memory for %" PRIu64 " transfers", count);
    if (code) {
        free(pieces);
        fvi_engine_leave(connection->engine);
        return code;
    }

    fvi_op *op = fvi_backlog_next(connection, kind, FVI_FROM_BATCH, flags);

    op->region = region;
    op->piece = (fvi_piece){region->address + offset, remote->address, 0};
    op->pieces = pieces;
    op->rkey = remote->rkey;
    op->imm = imm;
    return fvi_backlog_submit(connection);
}

int64_t fv_connection_write_many(fv_connection *connection, fv_region *region, uint64_t offset,
                                 uint64_t length, const fv_remote_region *remote,
                                 const fv_batch *batch, uint32_t flags, uint32_t imm)
{
    return post_batch(connection, FVI_OP_WRITE, region, offset, length, remote, batch, flags, imm);
}

int64_t fv_connection_read_many(fv_connection *connection, fv_region *region, uint64_t offset,
                                uint64_t length, const fv_remote_region *remote,
                                const fv_batch *batch, uint32_t flags)
{
    return post_batch(connection, FVI_OP_READ, region, offset, length, remote, batch, flags, 0);
}
