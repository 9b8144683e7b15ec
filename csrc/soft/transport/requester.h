/* The send queue's way through a lane: requests become packets, and acknowledgements completions.
 */
#ifndef FVI_SOFT_TRANSPORT_REQUESTER_H
#define FVI_SOFT_TRANSPORT_REQUESTER_H

#include "soft/transport/qp.h"

/* Takes acknowledgements, completes requests and sends more. It may free any lane of that QP. */
void fvi_soft_take_acks(soft_tx_lane *out);

/* Takes the receipt on a packet from the QP's peer. It may free the QP's lane. */
void fvi_soft_take_receipt(soft_qp *qp, soft_receipt receipt);

/* Completes the requests that the last receipt was for. */
void fvi_soft_honour_receipt(soft_tx_lane *out);

/* Sends what the state, the fences and the lane allow, and completes what is finished. */
void fvi_soft_transmit(soft_qp *qp);

/* Fails QPs that have waited out their retries on a port that is down. Returns the next deadline.
 */
int64_t fvi_soft_watch_port(soft_nic *nic, int64_t now);

#endif
