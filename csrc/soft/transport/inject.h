/* What the injected faults do to the device and to its requests. */
#ifndef FVI_SOFT_TRANSPORT_INJECT_H
#define FVI_SOFT_TRANSPORT_INJECT_H

#include "soft/transport/nic.h"

void fvi_soft_apply_faults(soft_nic *nic, const fv_soft_faults *faults);

/* Counts a posted request, and returns the status that it must fail with, or 0. */
uint32_t fvi_soft_count_request(soft_nic *nic);
bool fvi_soft_loses_datagram(soft_nic *nic);

#endif
