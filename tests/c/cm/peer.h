/* One end of an rdma_cm connection on soft0 or in the test bed. Every helper asserts success. */
#ifndef TESTS_CM_PEER_H
#define TESTS_CM_PEER_H

#include <netinet/in.h>

#include "rig.h"

#define RXE0       test_address("192.0.2.1")
#define TIMEOUT_MS 20000

typedef struct peer {
    fv_cm_event_channel *channel;
    fv_cm_id *id;
    fv_pd *pd;
    side end; /* once equipped */
} peer;

struct sockaddr_in ipv4(const char *host, uint16_t port);

/* Waits for the channel's next event, which must be of this type. */
fv_cm_event *await_event(const peer *self, uint32_t type);
void pass_event(const peer *self, uint32_t type);

peer new_peer(uint32_t ps);
peer listening_peer(void);
peer resolved_peer(uint16_t port);
uint16_t port_of(const peer *listener);

/* Takes a connection request's id onto a channel of its own, and acknowledges the request. */
peer adopt(fv_cm_event *request);

/* Gives it a PD, a CQ and a registered buffer, and says how to make its queue pair. */
fv_qp_init equip(peer *self, uint32_t qp_type);
void equip_with_qp(peer *self, uint32_t qp_type);

fv_cm_conn_param usual_param(void);
void send_bytes(const peer *self, size_t offset, uint32_t length);
void close_peer(peer *self);

#endif
