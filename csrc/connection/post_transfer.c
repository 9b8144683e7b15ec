/* Posting sends, writes and reads. */
#include <stdlib.h>
#include <string.h>

#include "connection/admit.h"
#include "connection/checks.h"
#include "connection/reserved.h"
#include "progress/poll.h"
#include "progress/post.h"
#include "progress/wake.h"
#include "queue/chain.h"
#include "queue/request.h"

/* The far end of a transfer; all zero for a send. */
typedef struct target {
    uint64_t address;
    uint32_t rkey;
} target;

static target target_of(const fv_remote_region *remote, uint64_t offset)
{
    return (target){remote->address + offset, remote->rkey};
}

/* Fills in the next entry. The caller sets what its source needs. */
static FVI_INLINE fvi_op *note_transfer(fv_connection *connection, const fvi_op *op)
{
    fvi_op *entry = fvi_send_queue_next(&connection->member.sends, op->kind, op->source, op->flags);

    entry->piece = op->piece;
    entry->rkey = op->rkey;
    entry->imm = op->imm;
    return entry;
}

/* Does for a simple transfer what fvi_submit() would. */
static FVI_INLINE int64_t submit_simple(fv_connection *connection, const fvi_op *op, fvi_op *entry,
                                        const fv_region *region)
{
    fvi_member *member = &connection->member;
    int64_t ticket = (int64_t)member->sends.last + 1;

    if (FVI_UNLIKELY(fvi_post_simple(&member->sends, op, entry, region)))
        fvi_member_fail_verb(member);
    fvi_engine_unlock(member->engine);
    return ticket;
}

/* ---- From a region ---- */

static FVI_INLINE int64_t post_region(fv_connection *connection, uint8_t kind, fv_region *region,
                                      uint64_t offset, uint64_t length, target to, uint32_t flags,
                                      uint32_t imm)
{
    fvi_needs needs = {region, 0, kind == FVI_OP_SEND ? length : 0, flags, NULL};
    int code = fvi_check_flags(connection, kind, flags);

    if (!code)
        code = fvi_check_local(connection, kind, region, offset, length);
    if (!code)
        code = fvi_admit(connection, &needs);
    if (FVI_UNLIKELY(code))
        return code;

    const fvi_op op = {.kind = kind,
                       .source = FVI_FROM_REGION,
                       .flags = (uint8_t)flags,
                       .imm = imm,
                       .rkey = to.rkey,
                       .piece = {region->address + offset, to.address, length}};
    fvi_op *entry = note_transfer(connection, &op);

    entry->use = needs.use;
    needs.use->count++;
    if (FVI_LIKELY(fvi_is_simple(&connection->member.sends, &op)))
        return submit_simple(connection, &op, entry, region);
    return fvi_submit(connection);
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
    const target to = target_of(remote, remote_offset);

    if (FVI_UNLIKELY(code))
        return code;
    /* With no flags it is no message, and the compiler drops all that concerns one. */
    return FVI_LIKELY(!flags)
               ? post_region(connection, FVI_OP_WRITE, region, offset, length, to, 0, 0)
               : post_region(connection, FVI_OP_WRITE, region, offset, length, to, flags, imm);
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

/* ---- From unregistered bytes. These start admitted, and end without the lock ---- */

static const void *bytes_of(const fvi_op *op)
{
    return (const void *)(uintptr_t)op->piece.local;
}

/* After a long copy, which is made without the lock. Returns with it, even after a failure. */
static int admit_again(fv_connection *connection, const fvi_op *op)
{
    fvi_needs needs = {.message = op->kind == FVI_OP_SEND ? op->piece.length : 0,
                       .flags = op->flags};
    int code = fvi_admit(connection, &needs);

    if (code)
        fvi_engine_lock(fvi_engine_of(connection));
    return code;
}

static int64_t submit_from_buffer(fv_connection *connection, fvi_op *op)
{
    fvi_send_queue *queue = &connection->member.sends;
    fvi_send_buffer *buffer = fvi_send_pool_take(queue->pool);
    fvi_buffers *set = buffer->set;

    fvi_buffers_hold(set);
    fvi_engine_unlock(fvi_engine_of(connection));
    memcpy(buffer->data, bytes_of(op), op->piece.length);

    int64_t result = admit_again(connection, op);

    if (result) {
        fvi_send_queue_return_buffer(queue, buffer);
        fvi_engine_unlock(fvi_engine_of(connection));
    } else {
        op->source = FVI_FROM_BUFFER;
        note_transfer(connection, op)->buffer = buffer;
        result = fvi_submit(connection);
    }
    fvi_buffers_drop(set);
    return result;
}

static int64_t submit_copy(fv_connection *connection, fvi_op *op)
{
    fvi_send_queue *queue = &connection->member.sends;
    size_t length = op->piece.length;
    bool is_long = length > FVI_SHORT_COPY;

    queue->copied_bytes += length;
    if (is_long)
        fvi_engine_unlock(fvi_engine_of(connection));

    void *copy = malloc(length);

    if (copy)
        memcpy(copy, bytes_of(op), length);

    int code = is_long ? admit_again(connection, op) : 0;

    if (!code && !copy)
        code = fvi_fail(ENOMEM, "nothing was posted: no memory to copy %s",
                        fvi_size_text(length).text);
    if (!code) {
        op->piece.local = (uintptr_t)copy;
        note_transfer(connection, op)->copy = copy;
        return fvi_submit(connection);
    }
    queue->copied_bytes -= length;
    fvi_member_notify(&connection->member);
    fvi_engine_unlock(fvi_engine_of(connection));
    free(copy);
    return code;
}

static FVI_INLINE fvi_op op_of_bytes(uint8_t kind, const void *data, size_t length, target to,
                                     uint32_t flags, uint32_t imm)
{
    return (fvi_op){.kind = kind,
                    .source = FVI_FROM_BYTES,
                    .flags = (uint8_t)flags,
                    .imm = imm,
                    .rkey = to.rkey,
                    .piece = {(uintptr_t)data, to.address, length}};
}

/* It takes no fvi_op, which a simple transfer would then have to build in memory. */
static FVI_NOINLINE int64_t submit_bytes(fv_connection *connection, uint8_t kind, const void *data,
                                         size_t length, target to, uint32_t flags, uint32_t imm)
{
    const fvi_send_queue *queue = &connection->member.sends;
    fvi_op op = op_of_bytes(kind, data, length, to, flags, imm);

    if (op.piece.length && !fvi_takes_bytes_at_once(queue, &op)) {
        /* Finished work may be all that is in the way. */
        fvi_engine_poll(fvi_engine_of(connection), FVI_OUTGOING);
        if (!fvi_takes_bytes_at_once(queue, &op))
            return submit_copy(connection, &op);
    }
    if (fvi_is_long_copy(queue, &op))
        return fvi_send_pool_offers(queue->pool, queue->held_count)
                   ? submit_from_buffer(connection, &op)
                   : submit_copy(connection, &op);
    note_transfer(connection, &op)->copy = NULL;
    return fvi_submit(connection);
}

static FVI_INLINE int64_t post_bytes(fv_connection *connection, uint8_t kind, const void *data,
                                     size_t length, target to, uint32_t flags, uint32_t imm)
{
    fvi_needs needs = {NULL, length, kind == FVI_OP_SEND ? length : 0, flags, NULL};
    int code = fvi_admit(connection, &needs);

    if (FVI_UNLIKELY(code))
        return code;

    const fvi_op op = op_of_bytes(kind, data, length, to, flags, imm);

    if (FVI_UNLIKELY(!fvi_is_simple(&connection->member.sends, &op)))
        return submit_bytes(connection, kind, data, length, to, flags, imm);

    fvi_op *entry = note_transfer(connection, &op);

    entry->copy = NULL;
    return submit_simple(connection, &op, entry, NULL);
}

int64_t fvi_connection_send_bytes(fv_connection *connection, const void *data, size_t length,
                                  uint32_t flags, uint32_t imm)
{
    return post_bytes(connection, FVI_OP_SEND, data, length, (target){0}, flags, imm);
}

int64_t fv_connection_send_bytes(fv_connection *connection, const void *data, size_t length,
                                 uint32_t flags, uint32_t imm)
{
    int code = fvi_check_flags(connection, FVI_OP_SEND, flags);

    return code ? code : fvi_connection_send_bytes(connection, data, length, flags, imm);
}

int64_t fv_connection_write_bytes(fv_connection *connection, const void *data, size_t length,
                                  const fv_remote_region *remote, uint64_t remote_offset,
                                  uint32_t flags, uint32_t imm)
{
    int code = fvi_check_remote(connection, FVI_OP_WRITE, remote, remote_offset, length);

    if (!code)
        code = fvi_check_flags(connection, FVI_OP_WRITE, flags);
    return code ? code
                : post_bytes(connection, FVI_OP_WRITE, data, length,
                             target_of(remote, remote_offset), flags, imm);
}
