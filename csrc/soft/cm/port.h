/* The ports of rdma_cm, which are not TCP's or UDP's. A port is held by binding an abstract socket
 * whose name has the port space, the port and the host, so it is free again when its process ends.
 *
 * As in the kernel, a loopback address stands for every address, like the wildcard. */
#ifndef FVI_SOFT_CM_PORT_H
#define FVI_SOFT_CM_PORT_H

#include "soft/cm/address.h"

typedef struct soft_binding {
    uint32_t space; /* FV_CM_PS_ */
    fvi_address address;
    bool is_shared;       /* REUSEADDR */
    bool is_single_stack; /* AFONLY */
} soft_binding;

/* Gives a descriptor that holds the port, and picks one if it is 0. Returns 0 or an errno. */
int fvi_soft_claim_port(soft_binding *binding, int *fd);

/* Each gives a socket, or -1 with errno set. A dial gives ECONNREFUSED if nobody listens. */
int fvi_soft_listen_at(const soft_binding *binding);
int fvi_soft_dial(uint32_t space, const fvi_address *target);

#endif
