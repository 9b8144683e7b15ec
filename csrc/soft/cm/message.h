/* What two identifiers say over their socket: the messages of InfiniBand's connection manager. */
#ifndef FVI_SOFT_CM_MESSAGE_H
#define FVI_SOFT_CM_MESSAGE_H

#include <flatverbs/cm.h>

#include "soft/cm/address.h"

enum { SOFT_CM_VERSION = 1, SOFT_CM_MAX_DATA = 196 };

typedef enum soft_cm_kind {
    SOFT_CM_REQ,
    SOFT_CM_REP,
    SOFT_CM_RTU, /* ready to use */
    SOFT_CM_REJ,
    SOFT_CM_DREQ,
    SOFT_CM_DREP,
    SOFT_CM_KINDS,
} soft_cm_kind;

/* The reasons of a rejection, and of a refusal in the UDP port space. */
enum {
    SOFT_REJ_NO_LISTENER = 8,
    SOFT_REJ_CONSUMER = 28,
    SOFT_REJ_VENDOR_OPTION = 35,
    SOFT_SIDR_NO_LISTENER = 1,
    SOFT_SIDR_REJECT = 2,
};

typedef struct soft_cm_message {
    uint8_t version, kind, reason, qp_type;
    uint8_t responder_resources, initiator_depth, flow_control, retry_count, rnr_retry_count, srq;
    uint8_t traffic_class, zero;
    uint32_t qp_num, psn;
    uint32_t ece_vendor, ece_options;
    fvi_address source, target;
    unsigned char data[SOFT_CM_MAX_DATA];
} soft_cm_message;

/* The bytes of private data that such a message carries, padded with zeros. */
uint8_t fvi_soft_cm_room(soft_cm_kind kind, uint32_t qp_type);

/* Never blocks. If the peer is gone, that shows when the socket is read. */
void fvi_soft_cm_send(int fd, const soft_cm_message *message);

/* Returns 0 with a message that is checked, EAGAIN, or EPIPE if the peer is gone or unsound. */
int fvi_soft_cm_receive(int fd, soft_cm_message *message);

#endif
