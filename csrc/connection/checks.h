/* What posting checks before it adds anything to the backlog. None of it needs a lock. */
#ifndef FVI_CONNECTION_CHECKS_H
#define FVI_CONNECTION_CHECKS_H

#include <inttypes.h>

#include "connection/connection.h"

static inline bool fvi_fits(uint64_t offset, uint64_t length, uint64_t size)
{
    return offset <= size && length <= size - offset;
}

static inline int fvi_refuse_range(uint8_t kind, const char *where, uint64_t offset,
                                   uint64_t length, uint64_t size)
{
    return fvi_fail(ERANGE,
                    "cannot %s %" PRIu64 " bytes at offset %" PRIu64 ": out of bounds of the %s, "
                    "which has %" PRIu64,
                    fvi_kind_name(kind), length, offset, where, size);
}

static inline int fvi_check_flags(uint8_t kind, uint32_t flags)
{
    uint32_t known = FV_POST_NO_FENCE | FV_POST_NO_WAIT |
                     (kind == FVI_OP_SEND || kind == FVI_OP_WRITE ? FV_POST_IMM : 0);

    if (FVI_UNLIKELY(flags & ~known))
        return fvi_fail(EINVAL, "cannot %s with flags %#x", fvi_kind_name(kind), flags & ~known);
    return 0;
}

static inline int fvi_check_local(const fv_connection *connection, uint8_t kind,
                                  const fv_region *region, uint64_t offset, uint64_t length)
{
    if (FVI_UNLIKELY(region->device != connection->engine->device))
        return fvi_fail(EINVAL,
                        "cannot %s: the region was registered on another open device; register it "
                        "on the connection's",
                        fvi_kind_name(kind));
    if (FVI_UNLIKELY(!fvi_fits(offset, length, region->length)))
        return fvi_refuse_range(kind, "local region", offset, length, region->length);
    if (FVI_UNLIKELY(kind == FVI_OP_READ && region->access & FV_REGION_READ_ONLY))
        return fvi_fail(EACCES, "cannot read into a read-only region");
    return 0;
}

static inline int fvi_check_remote(uint8_t kind, const fv_remote_region *remote, uint64_t offset,
                                   uint64_t length)
{
    uint32_t needed = kind == FVI_OP_WRITE  ? FV_REMOTE_WRITE
                      : kind == FVI_OP_READ ? FV_REMOTE_READ
                                            : FV_REMOTE_ATOMIC;

    if (FVI_UNLIKELY(!(remote->access & needed)))
        return fvi_fail(
            EACCES,
            "cannot %s: the remote region lacks that permission; the peer must register "
            "it for remote %s",
            fvi_kind_name(kind),
            needed == FV_REMOTE_WRITE  ? "writes"
            : needed == FV_REMOTE_READ ? "reads"
                                       : "atomics");
    if (FVI_UNLIKELY(!fvi_fits(offset, length, remote->length)))
        return fvi_refuse_range(kind, "remote region", offset, length, remote->length);
    if (FVI_UNLIKELY(remote->length > UINT64_MAX - remote->address))
        return fvi_fail(EINVAL, "cannot %s: the remote region ends past the last address",
                        fvi_kind_name(kind));
    return 0;
}

#endif
