/* Posting batches. Their arrays are copied and checked before the lock is taken. */
#include <inttypes.h>
#include <string.h>

#include "connection/admit.h"
#include "connection/checks.h"

typedef uint64_t two_offsets __attribute__((vector_size(16), aligned(8), may_alias));

/* Copies the lengths, and leaves room for the offsets. */
static fvi_pieces *take_pieces(fvi_send_pool *pool, fv_batch batch)
{
    const uint64_t count = batch.count, length_count = batch.lengths ? count : 1;
    const size_t word = sizeof(uint64_t);
    fvi_pieces *pieces =
        count < SIZE_MAX / 4 / word ? fvi_pieces_take(pool, 2 * count + length_count) : NULL;

    if (!pieces)
        return NULL;
    pieces->count = count;
    pieces->stride = batch.lengths != NULL;
    pieces->offsets = pieces->words;
    pieces->remote_offsets = pieces->words + count;
    pieces->lengths = memcpy(pieces->words + 2 * count,
                             batch.lengths ? batch.lengths : &batch.length, length_count * word);
    pieces->shortest = pieces->longest = pieces->lengths[0];
    for (uint64_t i = 1; i < length_count; i++) {
        pieces->shortest = FVI_MIN(pieces->shortest, pieces->lengths[i]);
        pieces->longest = FVI_MAX(pieces->longest, pieces->lengths[i]);
    }
    return pieces;
}

/* Returns true only if `length` bytes at each offset fit in `size`: among numbers below 2^63, one
 * beyond the last sets the top bit of the difference. Each is read once, so a thread that changes
 * the array cannot slip a number past. */
static bool copy_offsets(uint64_t *to, const volatile uint64_t *from, uint64_t count,
                         uint64_t length, uint64_t size)
{
    const uint64_t last = size - length;
    two_offsets bits = {size | length | last, 0};
    uint64_t done = 0;

#pragma GCC unroll 4
    for (; done + 2 <= count; done += 2) {
        const two_offsets two = *(const volatile two_offsets *)(from + done);

        *(two_offsets *)(to + done) = two;
        bits |= two | (last - two);
    }
    if (done < count) {
        to[done] = from[done];
        bits[0] |= to[done] | (last - to[done]);
    }
    return !((bits[0] | bits[1]) >> 63);
}

static FVI_COLD int refuse_piece(fv_connection *connection, uint8_t kind, uint64_t index,
                                 fvi_piece offsets, uint64_t local_size,
                                 const fv_remote_region *remote)
{
    if (fvi_fits(offsets.local, offsets.length, local_size))
        fvi_check_remote(connection, kind, remote, offsets.remote, offsets.length);
    else
        fvi_explain_range(kind, "the local region", offsets.local, offsets.length, local_size);
    return fvi_fail(ERANGE, "nothing was posted, because of transfer %" PRIu64 ": %s", index,
                    fv_last_error());
}

static int copy_and_check(fv_connection *connection, uint8_t kind, const fv_batch *batch,
                          fvi_pieces *pieces, uint64_t local_size, const fv_remote_region *remote)
{
    const uint64_t count = pieces->count, longest = pieces->longest;
    bool fits_here = copy_offsets(pieces->words, batch->offsets, count, longest, local_size);
    bool fits_there =
        copy_offsets(pieces->words + count, batch->remote_offsets, count, longest, remote->length);

    /* If the longest transfer would fit at every offset, there is no need to look at each. */
    if (fits_here && fits_there)
        return 0;
    for (uint64_t i = 0; i < count; i++) {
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
    fvi_send_queue *queue = &connection->member.sends;
    const fv_batch given = *batch;
    int code = fvi_check_flags(connection, kind, flags);

    if (!code)
        code = fvi_check_local(connection, kind, region, offset, length);
    if (!code)
        code = fvi_check_remote(connection, kind, remote, 0, 0);
    if (code)
        return code;
    /* An empty batch still takes its turn, and delivers its immediate. */
    if (!given.count)
        return kind == FVI_OP_READ
                   ? fv_connection_read(connection, region, offset, 0, remote, 0, flags)
                   : fv_connection_write(connection, region, offset, 0, remote, 0, flags, imm);

    fvi_pieces *pieces = take_pieces(queue->pool, given);

    if (!pieces)
        return fvi_fail(ENOMEM, "nothing was posted: no memory for %" PRIu64 " transfers",
                        given.count);

    fvi_needs needs = {.region = region, .copied_bytes = fvi_pieces_size(pieces), .flags = flags};

    code = copy_and_check(connection, kind, &given, pieces, length, remote);
    if (!code)
        code = fvi_admit(connection, &needs);
    if (code) {
        fvi_pieces_return(queue->pool, pieces);
        return code;
    }

    fvi_op *op = fvi_send_queue_next(queue, kind, FVI_FROM_BATCH, flags);

    op->use = needs.use;
    op->use->count++;
    op->piece = (fvi_piece){region->address + offset, remote->address, 0};
    op->pieces = pieces;
    op->rkey = remote->rkey;
    op->imm = imm;
    queue->copied_bytes += needs.copied_bytes;
    return fvi_submit(connection);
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
