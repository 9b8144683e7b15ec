/* Serving the lanes that lead to a QP: running their packets, acknowledging them, and holding them
 * back.
 *
 * Nothing is ever sent twice. Where a card would drop a packet or answer "receiver not ready", the
 * packet stays in the lane for as long as the requester's retries would have lasted. */
#ifndef FVI_SOFT_TRANSPORT_SERVE_H
#define FVI_SOFT_TRANSPORT_SERVE_H

#include "soft/transport/qp.h"

soft_adopter fvi_soft_adopt_lane;

/* As fvi_soft_close_rx(), for a lane that a QP has adopted. */
void fvi_soft_refuse_lane(soft_rx_lane *in, uint32_t status, const char *why);

/* Runs a bounded number of packets. Either may free this lane, but no other. The second is for
 * when the reason may be another than a packet: it also notices that the lane has closed. */
void fvi_soft_serve(soft_rx_lane *in);
void fvi_soft_visit(soft_rx_lane *in);

/* Ends holds that have lasted too long, and stops polling quiet lanes. Returns the next deadline.
 */
int64_t fvi_soft_watch_rx_lanes(soft_nic *nic, int64_t now);

#endif
