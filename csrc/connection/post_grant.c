/* Granting and revoking remote access, through memory windows of type 2. */
#include <inttypes.h>
#include <stdlib.h>

#include "connection/backlog.h"
#include "connection/checks.h"

static int check_grant(const fv_region *region, uint64_t length, uint32_t access)
{
    if (!(fvi_device_features(region->device) & FV_FEATURE_GRANTS))
        return fvi_fail(EOPNOTSUPP, "cannot grant: %s has no memory windows of type 2",
                        region->device->port.name);
    if (!length || !access || access & ~(uint32_t)FVI_REMOTE_ALL)
        return fvi_fail(EINVAL,
                        "cannot grant access %#x to %" PRIu64 " bytes: a grant needs at least one "
                        "byte, and some of read, write and atomic access",
                        access, length);
    if (!(region->access & FV_REGION_GRANTABLE))
        return fvi_fail(EACCES, "cannot grant: the region was not registered as grantable");
    if (region->access & FV_REGION_READ_ONLY && access != FV_REMOTE_READ)
        return fvi_fail(EACCES, "cannot grant writes or atomics on a read-only region");
    return 0;
}

/* Each grant has a new window. A reused one would repeat a revoked key after 256 grants. */
static int make_window(fv_connection *connection, fv_region *region, fvi_window **window)
{
    fvi_window *made = calloc(1, sizeof(*made));
    int code = made ? fv_alloc_mw(region->device->pd, FV_MW_TYPE_2, &made->mw)
                    : fvi_fail(ENOMEM, "cannot grant: out of memory");

    if (code) {
        free(made);
        return code;
    }
    made->region = region;
    fvi_list_append(&connection->windows, &made->node);
    *window = made;
    return 0;
}

int64_t fv_connection_grant(fv_connection *connection, fv_region *region, uint64_t offset,
                            uint64_t length, uint32_t access, fv_remote_region *granted,
                            uint32_t flags)
{
    fvi_window *window;
    int code = fvi_check_flags(FVI_OP_GRANT, flags);

    if (!code)
        code = fvi_check_local(connection, FVI_OP_GRANT, region, offset, length);
    if (!code)
        code = check_grant(region, length, access);
    if (!code)
        code = fvi_backlog_admit(connection, (fvi_needs){region, 0, flags});
    if (code)
        return code;
    code = make_window(connection, region, &window);
    if (code) {
        fvi_engine_leave(connection->engine);
        return code;
    }
    *granted = window->granted = (fv_remote_region){
        .address = region->address + offset,
        .length = length,
        .rkey = fv_inc_rkey(fv_mw_rkey(window->mw)),
        .access = access,
    };
    fvi_backlog_next(connection, FVI_OP_GRANT, FVI_NO_BYTES, flags)->window = window;
    return fvi_backlog_submit(connection);
}

int64_t fv_connection_revoke(fv_connection *connection, const fv_remote_region *granted,
                             uint32_t flags)
{
    int code = fvi_check_flags(FVI_OP_REVOKE, flags);

    if (!code)
        code = fvi_backlog_admit(connection, (fvi_needs){NULL, 0, flags});
    if (code)
        return code;
    FVI_LIST_FOR_EACH (node, &connection->windows) {
        fvi_window *window = FVI_CONTAINER_OF(node, fvi_window, node);

        if (window->granted.rkey == granted->rkey && !window->revoked) {
            window->revoked = true;
            fvi_backlog_next(connection, FVI_OP_REVOKE, FVI_NO_BYTES, flags)->window = window;
            return fvi_backlog_submit(connection);
        }
    }
    fvi_engine_leave(connection->engine);
    return fvi_fail(EINVAL,
                    "cannot revoke key %#x: this connection did not grant it, or has revoked it",
                    granted->rkey);
}
