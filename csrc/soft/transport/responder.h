/* What a packet does at its target: the checks of the transport, then the effect. */
#ifndef FVI_SOFT_TRANSPORT_RESPONDER_H
#define FVI_SOFT_TRANSPORT_RESPONDER_H

#include "soft/transport/qp.h"

/* What became of a packet. With neither a hold nor a refusal, it is done with. */
typedef struct soft_verdict {
    soft_hold hold;
    uint32_t refusal; /* the requester's status */
} soft_verdict;

/* Fills in `why` for a refusal, and for a hold. */
soft_verdict fvi_soft_respond(soft_rx_lane *in, const soft_decoded *decoded, soft_reason *why);

/* What running some packets has shown. All but the count is from the last of them. */
typedef struct soft_run {
    uint32_t count;
    bool follows;
    soft_receipt receipt;
} soft_run;

/* A short cut past decoding and responding, for RC sends that fit in their slots. It stops at
 * packet `end`, after a lone one, and before any that is of another kind or might wait or fail. */
soft_run fvi_soft_run_short_sends(soft_rx_lane *in, uint64_t end);

#endif
