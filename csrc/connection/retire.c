/* Finishing tickets as their requests complete, and giving back what they held. */
#include <stdlib.h>
#include <string.h>

#include "connection/connection.h"

uint64_t fvi_masked_apply(const fvi_op *op, uint64_t word)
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

static uint64_t result_of(const fvi_op *op)
{
    uint64_t word;

    memcpy(&word, op->atomic.result->data, sizeof(word));
    return word;
}

void fvi_window_destroy(fvi_window *window)
{
    if (window->mw)
        fv_dealloc_mw(window->mw);
    fvi_list_remove(&window->node);
    free(window);
}

/* One array is kept, so that a steady stream of batches allocates nothing. */
static void recycle_pieces(fv_connection *connection, fvi_pieces *pieces)
{
    enum { MOST_KEPT = 3 << 20 }; /* words: 24 MiB */
    fvi_pieces *spare = connection->spare_pieces;

    if (pieces->capacity <= MOST_KEPT && (!spare || spare->capacity < pieces->capacity)) {
        connection->spare_pieces = pieces;
        pieces = spare;
    }
    free(pieces);
}

static void release(fv_connection *connection, const fvi_op *op)
{
    if (op->source == FVI_FROM_BATCH) {
        recycle_pieces(connection, op->pieces);
    } else if (op->source == FVI_FROM_BYTES && op->copy) {
        connection->copied_bytes -= op->piece.length;
        free(op->copy);
    }
}

static void succeed(fv_connection *connection, const fvi_op *op)
{
    if (op->source != FVI_NO_BYTES)
        release(connection, op);
    else if (op->kind == FVI_OP_REVOKE)
        fvi_window_destroy(op->window);
    else if (fvi_is_atomic(op) && op->atomic.old)
        *op->atomic.old = result_of(op);
}

/* An attempt settles it if the guess was right, or if the word that it saw would not change anyway.
 */
static void judge_masked_attempt(fv_connection *connection, fvi_op *op)
{
    uint64_t seen = result_of(op);

    connection->awaits_masked = false;
    if (seen == op->atomic.guess || fvi_masked_apply(op, seen) == seen) {
        connection->pumped++;
        return;
    }
    op->atomic.guess = seen;
    /* The first guess is blind, so it is no lost race. */
    if (op->retries++ > connection->engine->options.masked_retries)
        fvi_connection_fail(connection,
                            fvi_fail(EBUSY,
                                     "a %s on %s lost %u races for its word; lessen the contention "
                                     "or raise masked_retries",
                                     fvi_kind_name(op->kind), connection->peer, op->retries - 1));
}

static void free_up_to(fv_connection *connection, uint64_t request)
{
    fvi_engine *engine = connection->engine;

    engine->credits += (uint32_t)(request - connection->requests_done);
    connection->requests_done = request;
    while (connection->held_count) {
        fvi_list *node = connection->held_buffers.next;

        if (FVI_CONTAINER_OF(node, fvi_buffer, node)->request > request)
            break;
        fvi_list_remove(node);
        fvi_list_append(&engine->free_buffers, node);
        connection->held_count--;
    }
}

void fvi_retire(fv_connection *connection, uint64_t request)
{
    uint64_t ticket = connection->succeeded;

    if (FVI_UNLIKELY(connection->awaits_masked) && request == connection->requests_posted)
        judge_masked_attempt(connection, fvi_op_at(connection, connection->pumped + 1));
    while (ticket < connection->pumped && fvi_op_at(connection, ticket + 1)->end <= request)
        succeed(connection, fvi_op_at(connection, ++ticket));
    connection->succeeded = ticket;
    atomic_store_explicit(&connection->finished, ticket, memory_order_release);
    free_up_to(connection, request);
}

void fvi_retire_all(fv_connection *connection)
{
    for (uint64_t ticket = connection->succeeded; ticket < connection->last_ticket;)
        release(connection, fvi_op_at(connection, ++ticket));
    free(connection->spare_pieces);
    connection->spare_pieces = NULL;
    free_up_to(connection, connection->requests_posted);
    connection->pumped = connection->last_ticket;
    fvi_note_backlog(connection);
    fvi_list_remove(&connection->waiting);
    atomic_store_explicit(&connection->finished, connection->last_ticket, memory_order_release);
}
