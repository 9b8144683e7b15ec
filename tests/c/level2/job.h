/* The ranks of a group, all in this process and each on a device of its own. */
#ifndef TESTS_LEVEL2_JOB_H
#define TESTS_LEVEL2_JOB_H

#include "pair.h"

enum { RANKS = 4, MOST_RANKS = 8 };

typedef struct job {
    uint32_t size;
    fv_device *devices[MOST_RANKS];
    fv_group *groups[MOST_RANKS];
    uint8_t addresses[MOST_RANKS][FV_GROUP_ADDRESS_SIZE];
} job;

static inline void job_open(job *self, uint32_t size)
{
    *self = (job){.size = size};
    for (uint32_t rank = 0; rank < size; rank++)
        self->devices[rank] = open_device();
}

static inline void job_create(job *self, uint32_t flags, const fv_connection_options *connection)
{
    fv_group_options options = {.size = sizeof(options), .connection = connection, .flags = flags};

    for (uint32_t rank = 0; rank < self->size; rank++) {
        fv_group_release(self->groups[rank]);
        assert_ok(
            fv_group_create(self->devices[rank], rank, self->size, &options, &self->groups[rank]));
        assert_ok(
            fv_group_address(self->groups[rank], self->addresses[rank], FV_GROUP_ADDRESS_SIZE));
    }
}

static inline int join(job *self, uint32_t rank)
{
    return fv_group_join(self->groups[rank], self->addresses,
                         (size_t)self->size * FV_GROUP_ADDRESS_SIZE);
}

static inline void job_start(job *self, uint32_t flags, const fv_connection_options *connection)
{
    job_create(self, flags, connection);
    for (uint32_t rank = 0; rank < self->size; rank++)
        assert_ok(join(self, rank));
}

static inline void job_release(job *self)
{
    for (uint32_t rank = 0; rank < self->size; rank++) {
        fv_device_release(self->devices[rank]);
        fv_group_release(self->groups[rank]);
    }
}

static inline fv_connection *between(job *self, uint32_t from, uint32_t to)
{
    fv_connection *connection;

    assert_ok(fv_group_connection(self->groups[from], to, &connection));
    return connection;
}

static inline fv_group_info group_info(job *self, uint32_t rank)
{
    fv_group_info info;

    assert_ok(fv_group_query(self->groups[rank], &info, sizeof(info)));
    return info;
}

#endif
