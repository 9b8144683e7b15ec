/* An operation: what a user posts, and what has a ticket. It becomes one or more work requests,
 * which are numbered too, from 1; that number is the request's wr_id. */
#ifndef FVI_QUEUE_OP_H
#define FVI_QUEUE_OP_H

#include <flatverbs/connection.h>

#include "device/region.h"
#include "queue/send_pool.h"

enum fvi_op_kind {
    FVI_OP_SEND,
    FVI_OP_WRITE,
    FVI_OP_READ,
    FVI_OP_FETCH_ADD,
    FVI_OP_COMPARE_SWAP,
    FVI_OP_MASKED_FETCH_ADD,
    FVI_OP_MASKED_COMPARE_SWAP,
    FVI_OP_GRANT,
    FVI_OP_REVOKE,
};

/* Where a send, write or read has its local bytes. */
enum fvi_op_source {
    FVI_NO_BYTES,
    FVI_FROM_REGION,
    FVI_FROM_BATCH,
    FVI_FROM_BLOCKS,
    FVI_FROM_BYTES,  /* unregistered ones: the caller's while it is posting, else a copy */
    FVI_FROM_BUFFER, /* a long send that has been copied into a send buffer already */
};

/* In fvi_op.flags, beside the FV_POST_ ones. */
#define FVI_CANCELLED 0x40

/* One transfer, with both addresses as the devices know them. */
typedef struct fvi_piece {
    uint64_t local, remote, length;
} fvi_piece;

/* A copy of an fv_batch, whose arrays are in `words`. */
typedef struct fvi_pieces {
    uint64_t count;
    const uint64_t *offsets, *remote_offsets, *lengths;
    uint64_t stride;            /* of `lengths`: 1, or 0 if all share one */
    uint64_t shortest, longest; /* of the lengths */
    uint64_t capacity, words[];
} fvi_pieces;

/* The memory window of a grant. */
typedef struct fvi_window {
    fvi_hash_node by_key; /* until a revoke is posted */
    fvi_list node;
    fvi_list in_revoked; /* once that has finished */
    fv_mw *mw;
    fvi_region_use *use; /* NULL by then */
    fv_remote_region granted;
} fvi_window;

typedef struct fvi_atomic {
    uint64_t operand, operand_mask; /* what to add, and the boundaries; or what to expect */
    uint64_t desired, swap_mask;
    uint64_t guess; /* of a masked atomic: what the word held when last seen */
    uint64_t *old;
    const fvi_send_buffer *result;
} fvi_atomic;

typedef struct fvi_op {
    uint8_t kind, source, flags;
    bool is_simple; /* it went at once as one request, with no buffer and no mailbox */
    uint32_t imm;
    uint32_t rkey;
    uint32_t retries;
    fvi_region_use *use; /* of a region or a batch */
    fvi_piece piece;     /* of a batch: what offsets count from. Of bytes: `local` points to them */
    uint64_t index;      /* the piece of a batch, or the run of a pool, that is next */
    uint64_t offset;     /* how much of the next piece is posted */
    uint64_t end;        /* its latest request, or 0 */
    union {
        fvi_pieces *pieces;
        struct fvi_block_batch *blocks;
        void *copy;              /* of bytes that could not be posted at once; or NULL */
        fvi_send_buffer *buffer; /* until it is posted */
        fvi_window *window;
        fvi_atomic atomic;
    };
} fvi_op;

static inline bool fvi_is_atomic(uint8_t kind)
{
    return kind >= FVI_OP_FETCH_ADD && kind <= FVI_OP_MASKED_COMPARE_SWAP;
}

/* Whether the peer checks it against a remote key. */
static inline bool fvi_is_one_sided(uint8_t kind)
{
    return kind >= FVI_OP_WRITE && kind <= FVI_OP_MASKED_COMPARE_SWAP;
}

/* Whether it was cancelled before any of it was posted. It then holds nothing. */
static inline bool fvi_is_void(const fvi_op *op)
{
    return op->flags & FVI_CANCELLED && !op->end;
}

/* The FV_REMOTE_ permission that a write, read or atomic needs. */
static inline uint32_t fvi_remote_access_for(uint8_t kind)
{
    if (kind == FVI_OP_WRITE)
        return FV_REMOTE_WRITE;
    return kind == FVI_OP_READ ? FV_REMOTE_READ : FV_REMOTE_ATOMIC;
}

/* What it takes of the peer's window: nothing, unless the peer gets a message. */
static FVI_INLINE uint64_t fvi_op_cost(const fvi_op *op)
{
    if (op->kind == FVI_OP_SEND)
        return op->piece.length + FVI_MESSAGE_OVERHEAD;
    return op->flags & FV_POST_IMM ? FVI_MESSAGE_OVERHEAD : 0;
}

static inline uint64_t fvi_pieces_size(const fvi_pieces *pieces)
{
    return sizeof(*pieces) + pieces->capacity * sizeof(pieces->words[0]);
}

/* What a masked atomic makes of a word. */
static inline uint64_t fvi_masked_apply(const fvi_op *op, uint64_t word)
{
    const fvi_atomic *atomic = &op->atomic;
    uint64_t operand = atomic->operand, mask = atomic->operand_mask;

    /* With the top bit of each field cleared no carry can leave it; those bits then add by XOR. */
    if (op->kind == FVI_OP_MASKED_FETCH_ADD)
        return ((word & ~mask) + (operand & ~mask)) ^ ((word ^ operand) & mask);
    if ((word ^ operand) & mask)
        return word;
    return (word & ~atomic->swap_mask) | (atomic->desired & atomic->swap_mask);
}

#endif
