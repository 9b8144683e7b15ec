/* What posting checks before it adds anything to the backlog. Call it without the lock. */
#ifndef FVI_CONNECTION_CHECKS_H
#define FVI_CONNECTION_CHECKS_H

#include "connection/diagnose.h"

static inline bool fvi_fits(uint64_t offset, uint64_t length, uint64_t size)
{
    return offset <= size && length <= size - offset;
}

static inline int fvi_check_flags(uint8_t kind, uint32_t flags)
{
    uint32_t known = FV_POST_NO_FENCE | FV_POST_NO_WAIT | FV_POST_OVERFLOW |
                     (kind == FVI_OP_SEND || kind == FVI_OP_WRITE ? FV_POST_IMM : 0);

    if (FVI_UNLIKELY(flags & ~known))
        return fvi_fail(EINVAL, "cannot %s with flags %#x", fvi_kind_name(kind), flags & ~known);
    return 0;
}

static inline int fvi_check_local(const fv_connection *connection, uint8_t kind,
                                  const fv_region *region, uint64_t offset, uint64_t length)
{
    if (FVI_UNLIKELY(region->device != fvi_device_of(connection)))
        return fvi_fail(EINVAL,
                        "cannot %s: the region was registered on another open device; register it "
                        "on the connection's",
                        fvi_kind_name(kind));
    if (FVI_UNLIKELY(!fvi_fits(offset, length, region->length)))
        return fvi_explain_range(kind, "the local region", offset, length, region->length);
    if (FVI_UNLIKELY(kind == FVI_OP_READ && region->access & FV_REGION_READ_ONLY))
        return fvi_fail(EACCES, "cannot read into a read-only region");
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
