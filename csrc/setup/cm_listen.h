/* The listening rdma_cm identifier of a listener. */
#ifndef FVI_SETUP_CM_LISTEN_H
#define FVI_SETUP_CM_LISTEN_H

#include "setup/setup.h"

/* Needs no lock. */
int fvi_cm_listen(fvi_server *server, const fvi_addresses *addresses, fvi_acceptor **acceptor,
                  fvi_error *error);

#endif
