/* Setting connections up through rdma_cm. It has its own context, so we bring our queue pair and
 * move it through its states ourselves. Our endpoint rides as private data, for its limits; a peer
 * that sends none is served too. */
#ifndef FVI_SETUP_CM_H
#define FVI_SETUP_CM_H

#include "setup/cm_id.h"

/* rdma_cm on Ethernet has no loopback, so that stands for the port's own address. Returns whether
 * it has replaced it. Needs no lock. */
bool fvi_cm_replace_loopback(const fv_device *device, fvi_addresses *addresses);

/* Takes a connection from new to connecting; from then on any failure is the connection's. */
int fvi_cm_dial(fv_connection *connection, const fvi_addresses *addresses, int64_t retry_until,
                fvi_error *error);

/* Answers a request with the connection that its server has admitted. Takes over its identifier. */
void fvi_cm_serve(fvi_server *server, fv_connection *connection, const fvi_cm_event *request);

#endif
