/* Posting atomics. queue/chain.c and queue/retire.c run the loop of the masked ones. */
#include <inttypes.h>

#include "connection/admit.h"
#include "connection/checks.h"

static int64_t post_atomic(fv_connection *connection, uint8_t kind, const fv_remote_region *remote,
                           uint64_t offset, const fvi_atomic *atomic, uint32_t flags)
{
    const fv_device *device = fvi_device_of(connection);
    uint64_t address = remote->address + offset;
    int code = fvi_check_flags(connection, kind, flags);

    if (!code)
        code = fvi_check_remote(connection, kind, remote, offset, sizeof(uint64_t));
    if (code)
        return code;
    if (address % sizeof(uint64_t))
        return fvi_fail(EINVAL,
                        "cannot %s at remote address %#" PRIx64 ": it is not aligned to 8 bytes",
                        fvi_kind_name(kind), address);
    if (!(device->card.features & FV_FEATURE_ATOMICS))
        return fvi_fail(EOPNOTSUPP, "cannot %s: %s has no atomics", fvi_kind_name(kind),
                        device->port.name);
    code = fvi_admit(connection, &(fvi_needs){.flags = flags});
    if (code)
        return code;

    fvi_op *op = fvi_send_queue_next(&connection->member.sends, kind, FVI_NO_BYTES, flags);

    op->piece = (fvi_piece){0, address, sizeof(uint64_t)};
    op->rkey = remote->rkey;
    op->retries = 0;
    op->atomic = *atomic;
    return fvi_submit(connection);
}

int64_t fv_connection_fetch_add(fv_connection *connection, const fv_remote_region *remote,
                                uint64_t remote_offset, uint64_t add, uint64_t *old, uint32_t flags)
{
    fvi_atomic atomic = {.operand = add, .old = old};

    return post_atomic(connection, FVI_OP_FETCH_ADD, remote, remote_offset, &atomic, flags);
}

int64_t fv_connection_compare_swap(fv_connection *connection, const fv_remote_region *remote,
                                   uint64_t remote_offset, uint64_t expected, uint64_t desired,
                                   uint64_t *old, uint32_t flags)
{
    fvi_atomic atomic = {.operand = expected, .desired = desired, .old = old};

    return post_atomic(connection, FVI_OP_COMPARE_SWAP, remote, remote_offset, &atomic, flags);
}

int64_t fv_connection_masked_fetch_add(fv_connection *connection, const fv_remote_region *remote,
                                       uint64_t remote_offset, uint64_t add, uint64_t boundaries,
                                       uint64_t *old, uint32_t flags)
{
    fvi_atomic atomic = {.operand = add, .operand_mask = boundaries, .old = old};

    return post_atomic(connection, FVI_OP_MASKED_FETCH_ADD, remote, remote_offset, &atomic, flags);
}

int64_t fv_connection_masked_compare_swap(fv_connection *connection, const fv_remote_region *remote,
                                          uint64_t remote_offset, uint64_t expected,
                                          uint64_t compare_mask, uint64_t desired,
                                          uint64_t swap_mask, uint64_t *old, uint32_t flags)
{
    fvi_atomic atomic = {
        .operand = expected,
        .operand_mask = compare_mask,
        .desired = desired,
        .swap_mask = swap_mask,
        .guess = expected & compare_mask,
        .old = old,
    };

    return post_atomic(connection, FVI_OP_MASKED_COMPARE_SWAP, remote, remote_offset, &atomic,
                       flags);
}
