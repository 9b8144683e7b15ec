/* What posting checks before it adds anything to the backlog. Call it without the lock. */
#ifndef FVI_CONNECTION_CHECKS_H
#define FVI_CONNECTION_CHECKS_H

#include <inttypes.h>

#include "connection/diagnose.h"

static inline bool fvi_fits(uint64_t offset, uint64_t length, uint64_t size)
{
    return offset <= size && length <= size - offset;
}

static inline int fvi_refuse_ticket(const fvi_send_queue *queue, uint64_t ticket)
{
    return fvi_fail(EINVAL, "ticket %" PRIu64 " was never given; the last was %" PRIu64, ticket,
                    queue->last);
}

static inline bool fvi_has_messenger(const fv_connection *connection)
{
    return FVI_UNLIKELY(atomic_load_explicit(&connection->has_messenger, memory_order_relaxed));
}

static inline int fvi_check_flags(const fv_connection *connection, uint8_t kind, uint32_t flags)
{
    uint32_t unknown =
        flags & ~(kind <= FVI_OP_WRITE ? connection->message_flags : FVI_COMMON_FLAGS);

    if (FVI_UNLIKELY(unknown))
        return fvi_explain_flags(connection, kind, unknown);
    if ((kind == FVI_OP_SEND || flags & FV_POST_IMM) && fvi_has_messenger(connection))
        return fvi_explain_messenger(kind == FVI_OP_SEND ? "send" : "write with an immediate");
    return 0;
}

static inline int fvi_check_local(const fv_connection *connection, uint8_t kind, fv_region *region,
                                  uint64_t offset, uint64_t length)
{
    if (FVI_UNLIKELY(region->device != fvi_device_of(connection)))
        return fvi_fail(EINVAL,
                        "cannot %s: the region was registered on another open device; register it "
                        "on the connection's",
                        fvi_kind_name(kind));
    if (FVI_UNLIKELY(!fvi_fits(offset, length, region->length)))
        return fvi_explain_range(kind, "the local region", offset, length, region->length);
    if (FVI_UNLIKELY(kind == FVI_OP_READ && !region->takes_reads))
        return fvi_region_prepare_reads(region);
    return 0;
}

static inline int fvi_check_remote(fv_connection *connection, uint8_t kind,
                                   const fv_remote_region *remote, uint64_t offset, uint64_t length)
{
    if (FVI_LIKELY(remote->access & fvi_remote_access_for(kind) &&
                   fvi_fits(offset, length, remote->length) &&
                   remote->length <= UINT64_MAX - remote->address))
        return 0;

    int code = fvi_engine_enter(fvi_engine_of(connection));

    if (code)
        return code;
    code = fvi_explain_remote(connection, kind, remote, offset, length);
    fvi_engine_unlock(fvi_engine_of(connection));
    return code;
}

#endif
