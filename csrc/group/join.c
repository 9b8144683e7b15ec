/* Joining a group, and connecting its ranks. */
#include <stdlib.h>

#include "group/member.h"

/* Takes the service's lock, unless the group cannot be used. */
static int enter(fv_group *group)
{
    int code = fvi_device_check_open(group->server.device);

    if (code)
        return code;
    fvi_service_lock(fvi_service_of(group));
    if (!group->is_closed)
        return 0;
    fvi_service_unlock(fvi_service_of(group));
    return fvi_group_refuse_closed();
}

int fv_group_address(fv_group *group, void *bytes, size_t capacity)
{
    if (capacity < FV_GROUP_ADDRESS_SIZE)
        return fvi_fail(EMSGSIZE, "a group address takes %d bytes, and does not fit in %zu",
                        FV_GROUP_ADDRESS_SIZE, capacity);
    fvi_rank_address_write(&group->own, bytes);
    return FV_GROUP_ADDRESS_SIZE;
}

static int read_address(const fv_group *group, const uint8_t *bytes, uint32_t rank,
                        fvi_rank_address *address)
{
    const fvi_rank_address *own = &group->own;
    int code = fvi_rank_address_read(bytes, address);

    if (code)
        return fvi_fail(-code, "cannot join, because of address %u: %s", rank, fv_last_error());
    if (address->credentials.rank != rank || address->size != own->size)
        return fvi_fail(
            EINVAL,
            "cannot join: address %u of %u is that of rank %u of %u; list them in order "
            "of rank",
            rank, own->size, address->credentials.rank, address->size);
    if (address->max_message != own->max_message)
        return fvi_fail(
            EINVAL, "cannot join: max_message is %u here and %u on rank %u; it must be the same",
            own->max_message, address->max_message, rank);
    if (rank == own->credentials.rank &&
        !fvi_tokens_match(&address->credentials, &own->credentials))
        return fvi_fail(
            EINVAL,
            "cannot join: address %u is not this group's own; the list may be left from "
            "an earlier run",
            rank);
    return 0;
}

static int read_addresses(const fv_group *group, const uint8_t *bytes, size_t length,
                          fvi_rank_address **addresses)
{
    uint32_t size = group->own.size;
    int code = 0;

    if (length != (size_t)size * FV_GROUP_ADDRESS_SIZE)
        return fvi_fail(EINVAL, "cannot join: %zu bytes are not the addresses of %u ranks, %d each",
                        length, size, FV_GROUP_ADDRESS_SIZE);
    *addresses = calloc(size, sizeof(**addresses));
    if (!*addresses)
        return fvi_fail(ENOMEM, "cannot join: out of memory");
    for (uint32_t rank = 0; rank < size && !code; rank++)
        code = read_address(group, bytes + (size_t)rank * FV_GROUP_ADDRESS_SIZE, rank,
                            &(*addresses)[rank]);
    return code;
}

/* With NULL, only checks that it could. */
static int take_addresses(fv_group *group, fvi_rank_address *addresses)
{
    int code = enter(group);

    if (code)
        return code;
    if (group->addresses)
        code = fvi_fail(EISCONN, "the group has joined already");
    else
        group->addresses = addresses;
    fvi_service_unlock(fvi_service_of(group));
    return code;
}

int fv_group_join(fv_group *group, const void *addresses, size_t length)
{
    fvi_rank_address *read = NULL;
    int code = take_addresses(group, NULL);

    if (!code)
        code = read_addresses(group, addresses, length, &read);
    if (!code)
        code = take_addresses(group, read);
    if (code)
        free(read);
    return code;
}

int fv_group_connection(fv_group *group, uint32_t rank, fv_connection **connection)
{
    fvi_error error;
    int code = enter(group);

    *connection = NULL;
    if (code)
        return code;
    if (rank >= group->own.size)
        code = fvi_fail(ERANGE, "there is no rank %u in a group of %u", rank, group->own.size);
    else if (!group->addresses)
        code =
            fvi_fail(ENOTCONN, "the group has not joined yet; give it the ranks' addresses first");
    else if (fvi_group_member(group, rank, connection, &error))
        code = fvi_error_report(&error);
    fvi_service_unlock(fvi_service_of(group));
    return code;
}

static int dial_all(fv_group *group)
{
    const fvi_rank_address *own = &group->own;
    int code = 0;

    /* From the next rank on, so that the job's calls do not all land on rank 0 at once. */
    for (uint32_t step = 1; step < own->size && !code; step++) {
        fv_connection *connection;

        code = fv_group_connection(group, (own->credentials.rank + step) % own->size, &connection);
        if (!code)
            fvi_group_connect(connection);
    }
    return code;
}

static bool has_ended(fv_connection *connection)
{
    fvi_engine_lock(fvi_engine_of(connection));
    bool ended = fvi_has_ended(connection);
    fvi_engine_unlock(fvi_engine_of(connection));

    return ended;
}

int fv_group_connect_all(fv_group *group, int64_t timeout_ns)
{
    int64_t deadline = fvi_deadline(fvi_now(), timeout_ns);
    fv_connection *failed = NULL;
    int code = dial_all(group);

    for (uint32_t rank = 0; rank < group->own.size && !code; rank++) {
        if (rank == group->own.credentials.rank)
            continue;

        int result = fv_connection_wait_connected(group->members[rank], fvi_time_left(deadline));

        /* If the connection goes on, it is the wait itself that has failed. */
        if (result && !has_ended(group->members[rank]))
            code = result;
        else if (result && !failed)
            failed = group->members[rank];
    }
    return code || !failed ? code : fv_connection_wait_connected(failed, 0);
}
