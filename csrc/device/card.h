/* What this card can do. Level 2 reads limits and quirks here, and nowhere else. */
#ifndef FVI_DEVICE_CARD_H
#define FVI_DEVICE_CARD_H

#include "select/port.h"

typedef struct fvi_card {
    uint32_t features;     /* FV_FEATURE_* */
    uint32_t max_transfer; /* the longest single request */
    uint32_t max_queue_depth, max_shared_recvs, max_completions;
    uint32_t max_rd_atomic;

    bool explains_faults; /* fv_soft_explain() says which key or bounds a request broke */
    bool fence_can_hang;  /* so what needs one waits in the backlog for the reads before it */
} fvi_card;

fvi_card fvi_card_of(const fvi_port *port);

#endif
