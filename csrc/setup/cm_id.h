/* An rdma_cm identifier with an event channel of its own, which the service thread can watch. */
#ifndef FVI_SETUP_CM_ID_H
#define FVI_SETUP_CM_ID_H

#include <flatverbs/cm.h>

#include "setup/setup.h"
#include "setup/trailer.h"

typedef struct fvi_cm_id {
    fv_device *device;
    fv_cm_event_channel *channel;
    fv_cm_id *id;
    fvi_watch watch;
    fvi_unshared unshared;
} fvi_cm_id;

/* The private data that a rejection can carry on InfiniBand, which has the least. */
#define FVI_CM_REFUSAL_MAX 148

/* What we keep of an event, which must be acknowledged before its identifier can move or go. */
typedef struct fvi_cm_event {
    uint32_t kind;
    int status;
    fv_cm_id *id;
    fv_endpoint endpoint; /* zero unless the peer sent one */
    bool has_mailbox;
    fvi_mailbox_address mailbox;
    uint8_t max_rd_atomic; /* that we may have in flight */
    uint8_t refusal_size;  /* 0 unless a flatverbs server has said why it rejects us */
    uint8_t refusal[FVI_CM_REFUSAL_MAX];
} fvi_cm_event;

/* Makes a new identifier, unless `id` is set already. Close it even after a failure. Neither of
 * these needs a lock, and the watch must be stopped before closing. */
int fvi_cm_id_open(fvi_cm_id *self, fv_device *device, void (*on_ready)(fvi_watch *watch),
                   fvi_error *error);
void fvi_cm_id_close(fvi_cm_id *self);

/* Gives -EAGAIN if there is none. The removal of the device fails that, and is passed on too. */
int fvi_cm_id_take_event(const fvi_cm_id *self, fvi_cm_event *event, fvi_error *error);

/* Rejects a request, with as much of the reason as fits. */
void fvi_cm_refuse(fv_cm_id *id, const fvi_error *reason);

/* rdma_cm picks the device by the IP route, but our queue pair and regions are on one port. */
int fvi_cm_check_port(const fvi_port *port, const fv_cm_id *id, fvi_error *error);

/* On RoCE the kernel takes the VLAN's priority from it too. A listener's is inherited. */
int fvi_cm_set_traffic_class(const fvi_cm_id *cm, fvi_error *error);

/* The best of `addresses` for a port: one of its own address's family, if it has an address. */
const fvi_address *fvi_cm_choose(const fvi_addresses *addresses, const fvi_address *own);

#endif
