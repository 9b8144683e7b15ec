/* Granting and revoking remote access, through memory windows of type 2. */
#include <inttypes.h>
#include <stdlib.h>

#include "connection/admit.h"
#include "connection/checks.h"

static int check_grant(const fv_region *region, uint64_t length, uint32_t access)
{
    if (!(region->device->card.features & FV_FEATURE_GRANTS))
        return fvi_fail(EOPNOTSUPP, "cannot grant: %s has no memory windows of type 2",
                        region->device->port.name);
    if (!length || !access || access & ~(uint32_t)FVI_REMOTE_ALL)
        return fvi_fail(EINVAL,
                        "cannot grant access %#x to %" PRIu64 " bytes: a grant needs at least one "
                        "byte, and some of read, write and atomic access",
                        access, length);
    if (length > region->device->card.max_grant)
        return fvi_fail(EINVAL,
                        "cannot grant %s: %s binds a window over at most %s; make several grants",
                        fvi_size_text(length).text, region->device->port.name,
                        fvi_size_text(region->device->card.max_grant).text);
    if (!(region->access & FV_REGION_GRANTABLE))
        return fvi_fail(EACCES, "cannot grant: the region was not registered as grantable");
    if (region->access & FV_REGION_READ_ONLY && access != FV_REMOTE_READ)
        return fvi_fail(EACCES, "cannot grant writes or atomics on a read-only region");
    return 0;
}

/* These two need no lock, and may block. */
static void destroy_window(fvi_window *window)
{
    // NOLINTNEXTLINE(clang-analyzer-security.ArrayBound): it takes the head of a list for a window
    fv_dealloc_mw(window->mw);
    free(window);
}

static void destroy_windows(fvi_list *windows)
{
    FVI_LIST_FOR_EACH (node, windows)
        destroy_window(FVI_CONTAINER_OF(node, fvi_window, node));
}

/* Each grant has a new window. A reused one would repeat a revoked key after 256 grants. */
static int make_window(fv_region *region, fvi_window **window)
{
    fvi_window *made = calloc(1, sizeof(*made));
    int code = made ? fv_alloc_mw(region->device->pd, FV_MW_TYPE_2, &made->mw)
                    : fvi_fail(ENOMEM, "cannot grant: out of memory");

    if (code)
        free(made);
    else
        *window = made;
    return code;
}

/* A revoke finishes under the lock, where its window cannot be destroyed. The next grant does that,
 * so there are never more windows than there have been grants at once. */
static void take_revoked(fvi_send_queue *queue, fvi_list *needless)
{
    FVI_LIST_FOR_EACH (node, &queue->revoked) {
        fvi_window *window = FVI_CONTAINER_OF(node, fvi_window, in_revoked);

        fvi_list_remove(node);
        fvi_list_remove(&window->node);
        fvi_list_append(needless, &window->node);
    }
}

int64_t fv_connection_grant(fv_connection *connection, fv_region *region, uint64_t offset,
                            uint64_t length, uint32_t access, fv_remote_region *granted,
                            uint32_t flags)
{
    fvi_send_queue *queue = &connection->member.sends;
    fvi_needs needs = {.region = region, .flags = flags};
    fvi_window *window;
    fvi_list needless;
    int64_t result = fvi_check_flags(connection, FVI_OP_GRANT, flags);

    if (!result)
        result = fvi_check_local(connection, FVI_OP_GRANT, region, offset, length);
    if (!result)
        result = check_grant(region, length, access);
    if (!result)
        result = fvi_device_check_open(region->device);
    if (!result)
        result = make_window(region, &window);
    if (result)
        return result;
    result = fvi_admit(connection, &needs);
    if (result) {
        destroy_window(window);
        return result;
    }
    *granted = window->granted = (fv_remote_region){
        .address = region->address + offset,
        .length = length,
        .rkey = fv_inc_rkey(fv_mw_rkey(window->mw)),
        .access = access,
    };
    window->use = needs.use;
    window->use->count++;
    fvi_hash_add(&connection->grants.by_key, &window->by_key, granted->rkey);
    fvi_list_append(&connection->grants.windows, &window->node);
    fvi_list_init(&needless);
    take_revoked(queue, &needless);
    fvi_send_queue_next(queue, FVI_OP_GRANT, FVI_NO_BYTES, flags)->window = window;
    result = fvi_submit(connection);
    destroy_windows(&needless);
    return result;
}

int64_t fv_connection_revoke(fv_connection *connection, const fv_remote_region *granted,
                             uint32_t flags)
{
    fvi_hash *grants = &connection->grants.by_key;
    int code = fvi_check_flags(connection, FVI_OP_REVOKE, flags);

    if (!code)
        code = fvi_admit(connection, &(fvi_needs){.flags = FVI_POST_UNLIMITED});
    if (code)
        return code;

    fvi_hash_node *node = fvi_hash_find(grants, granted->rkey);

    if (!node) {
        fvi_engine_unlock(fvi_engine_of(connection));
        return fvi_fail(EINVAL,
                        "cannot revoke the %s at %#" PRIx64
                        ": this connection did not grant it, or has revoked it",
                        fvi_size_text(granted->length).text, granted->address);
    }
    fvi_hash_remove(grants, node);
    fvi_send_queue_next(&connection->member.sends, FVI_OP_REVOKE, FVI_NO_BYTES, flags)->window =
        FVI_CONTAINER_OF(node, fvi_window, by_key);
    return fvi_submit(connection);
}
