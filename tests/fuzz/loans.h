/* Buffers that a queue pair may touch only from the post of a request until its completion. At any
 * other time, and beyond the length that was posted, they are poison to ASan. */
#ifndef TESTS_FUZZ_LOANS_H
#define TESTS_FUZZ_LOANS_H

#include <sanitizer/asan_interface.h>

#include "fuzz.h"
#include "soft/rig.h"
#include "soft/transport/requester.h"
#include "soft/transport/serve.h"

enum { LOANS = 16, LOAN_SIZE = 1 << 17 };

typedef struct loans {
    host host;
    uint32_t lengths[LOANS];
    unsigned made, returned;
} loans;

static inline void open_loans(loans *all)
{
    all->host = open_host("soft0", (size_t)LOANS * LOAN_SIZE);
    ASAN_POISON_MEMORY_REGION(all->host.memory, all->host.size);
}

/* Returns the buffer's offset, which the rig makes the request's wr_id. */
static inline size_t lend(loans *all, uint32_t length)
{
    size_t offset = (size_t)(all->made % LOANS) * LOAN_SIZE;

    all->lengths[all->made++ % LOANS] = length;
    ASAN_UNPOISON_MEMORY_REGION(all->host.memory + offset, length);
    return offset;
}

static inline bool can_lend(const loans *all)
{
    return all->made - all->returned < LOANS;
}

/* Requests complete once each, and in order. Returns the length that was lent. */
static inline uint32_t take_back(loans *all, const fv_wc *wc)
{
    unsigned oldest = all->returned % LOANS;

    require(all->returned++ != all->made && wc->wr_id == (uint64_t)oldest * LOAN_SIZE);
    ASAN_POISON_MEMORY_REGION(all->host.memory + wc->wr_id, (all->lengths[oldest] + 7) & ~7U);
    return all->lengths[oldest];
}

static inline void flush(const end *e)
{
    require(fv_modify_qp(e->qp, &(fv_qp_attr){.qp_state = FV_QPS_ERR}, FV_QP_STATE) == 0);
}

#endif
