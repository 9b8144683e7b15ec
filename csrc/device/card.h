/* What this card can do. Level 2 reads limits and quirks here, and nowhere else. */
#ifndef FVI_DEVICE_CARD_H
#define FVI_DEVICE_CARD_H

#include "select/port.h"

/* The inline size that is asked for by default, and the most that an option may ask. */
#define FVI_USUAL_INLINE 128
#define FVI_MOST_INLINE  4096

typedef struct fvi_card {
    uint32_t features;     /* FV_FEATURE_* */
    uint32_t max_transfer; /* the longest single request */
    uint32_t max_inline;   /* that can be posted, whatever is granted */
    uint32_t max_queue_depth, max_shared_recvs, max_completions;
    uint32_t max_rd_atomic, max_ack_timeout;
    uint64_t max_grant;

    /* iWARP. It connects by rdma_cm alone, has no RNR NAK, completes a send or write before the
     * peer has seen it, and flushes both sides at any close. A read's target needs remote write. */
    bool is_iwarp;
    bool ignores_iova;     /* so peers must address a region where it is mapped */
    bool has_no_address;   /* that rdma_cm could bind, so loopback is taken as it is */
    bool explains_faults;  /* fv_soft_explain() says which key or bounds a request broke */
    bool fence_is_unsafe;  /* so what needs one waits in the backlog for the reads before it */
    bool atomics_go_alone; /* each waits in the backlog for all requests before it */
} fvi_card;

/* What the card states, corrected by what is known of its kind. */
fvi_card fvi_card_as_stated(const fvi_port *port);

/* The next inline size to ask for after one that was refused. */
static inline uint32_t fvi_less_inline(uint32_t size)
{
    return size > FVI_USUAL_INLINE ? FVI_MAX(size / 2, FVI_USUAL_INLINE) : (size - 1) / 16 * 16;
}

#endif
