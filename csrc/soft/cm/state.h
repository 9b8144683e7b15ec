/* The objects of rdma_cm, and the one lock over them. Each starts with its native struct.
 *
 * The lock is never held over a verb, and guards the fields after `native`. The native fields are
 * the program's, and change only in its own calls, as with librdmacm. */
#ifndef FVI_SOFT_CM_STATE_H
#define FVI_SOFT_CM_STATE_H

#include "base/clock.h"
#include "base/list.h"
#include "native/librdmacm.h"
#include "soft/cm/message.h"
#include "soft/cm/port.h"
#include "soft/report.h"

typedef enum soft_cm_state {
    SOFT_ID_IDLE,
    SOFT_ID_BOUND,
    SOFT_ID_LISTENING,
    SOFT_ID_ADDR_RESOLVED,
    SOFT_ID_ROUTE_RESOLVED,
    SOFT_ID_INCOMING, /* a listener's new socket, whose request has not come */
    SOFT_ID_REQ_SENT,
    SOFT_ID_REQ_RECEIVED,
    SOFT_ID_REP_SENT,
    SOFT_ID_REP_RECEIVED,
    SOFT_ID_ESTABLISHED,
    SOFT_ID_DREQ_SENT,
    SOFT_ID_DREQ_RECEIVED,
    SOFT_ID_TIME_WAIT,
    SOFT_ID_CLOSED,
} soft_cm_state;

typedef struct soft_cm_channel {
    fv_cm_event_channel native; /* an eventfd that counts `events` */
    unsigned generation;
    unsigned users;    /* threads that wait on it, and identifiers that outlive it */
    bool is_destroyed; /* the last user frees it */
    fvi_list events;
} soft_cm_channel;

/* A context that the identifiers share, and their default protection domain. */
typedef struct soft_cm_device {
    fv_context *context;
    fv_pd *pd;
    fv_gid gid;
} soft_cm_device;

typedef struct soft_cm_id {
    fv_cm_id native;
    unsigned generation;
    soft_cm_device device;
    soft_cm_state state;
    soft_binding binding;
    fvi_address peer_address;
    bool is_synchronous, has_afonly, has_peer;
    uint8_t traffic_class, ack_timeout;
    fvi_sa_path_rec path;

    int port_fd;      /* holds its port */
    int socket_fd;    /* to its peer, or that it listens on */
    int64_t deadline; /* of its state, or FVI_NEVER */
    int64_t requested_at;

    /* The request and the reply, one of them ours. */
    soft_cm_message ours, theirs;
    uint8_t responder_resources, initiator_depth, retry_count;

    unsigned backlog, waiting;   /* of a listener */
    struct soft_cm_id *listener; /* of a request that the program has not yet taken */
    fv_pd *qp_pd;                /* these three are of a passive endpoint */
    fv_qp_init qp_init;
    bool has_qp_init;

    unsigned unacknowledged;
    fvi_list spare_events, groups, in_manager;
} soft_cm_id;

typedef struct soft_cm_manager {
    pthread_mutex_t lock;
    unsigned generation; /* rises in a forked child, whose inherited objects are then of no use */
    soft_cm_device device;
    fvi_list ids;
    soft_cm_id **by_socket; /* by descriptor */
    size_t sockets;
    int epoll_fd, timer_fd; /* -1 until the thread runs */
    int64_t wake_at;
} soft_cm_manager;

extern soft_cm_manager fvi_soft_cm;

/* The lock also holds off cancellation. */
void fvi_soft_cm_lock(void);
void fvi_soft_cm_unlock(void);

/* Each gives ECHILD for an object of another generation. If not, the second takes the lock. */
int fvi_soft_cm_check_generation(unsigned generation);
int fvi_soft_cm_enter(unsigned generation);

/* These need the lock. */

soft_cm_id *fvi_soft_cm_new_id(soft_cm_device device, uint32_t space, uint32_t qp_type);

/* Closes its sockets, which tells its peer. It must have no events or groups. */
void fvi_soft_cm_free_id(soft_cm_id *id);
void fvi_soft_cm_free_port(soft_cm_id *id);

/* Gives the identifier a socket, which the thread then reads. If it fails, it closes that. */
int fvi_soft_cm_take_socket(soft_cm_id *id, int fd);
void fvi_soft_cm_close_socket(soft_cm_id *id);
void fvi_soft_cm_set_deadline(soft_cm_id *id, int64_t deadline);

static inline bool soft_is_datagram(const soft_cm_id *id)
{
    return id->native.qp_type == FV_QPT_UD;
}

/* librdmacm's way of returning: 0, or -1 and errno. */
static inline int soft_cm_result(int error)
{
    if (!error)
        return 0;
    errno = error;
    return -1;
}

#endif
