/* Level 1: the RDMA connection manager. fv_cm_X is rdma_X, and FV_CM_X is RDMA_X or RDMA_CM_X, so
 * the man pages apply, with the differences that <flatverbs/verbs.h> lists.
 *
 * An address is a pointer to a struct sockaddr_in, sockaddr_in6 or sockaddr_ib. An id with a
 * channel reports each step there as an event. One without blocks in the call, and keeps the event
 * in fv_cm_id_event(). One thread at a time may use an id.
 *
 * The first call chooses the process's connection manager: soft0's where there is no RDMA hardware
 * or FLATVERBS_DEVICE names only soft0, and else the system's librdmacm. */
#ifndef FLATVERBS_CM_H
#define FLATVERBS_CM_H

#include <flatverbs/verbs.h>

#ifdef __cplusplus
extern "C" {
#endif

typedef struct fv_cm_event_channel fv_cm_event_channel; /* a source of events */
typedef struct fv_cm_id fv_cm_id;                       /* what a socket is to TCP */

/* As fv_load_libibverbs(), for librdmacm or the file that FLATVERBS_LIBRDMACM names. */
int fv_load_librdmacm(const char **path);

/* Lists the contexts that librdmacm keeps open, and returns their number. Never close them. */
int fv_cm_get_devices(fv_context ***list);
void fv_cm_free_devices(fv_context **list);

/* Destroy a channel after its ids. */
int fv_cm_create_event_channel(fv_cm_event_channel **channel);
void fv_cm_destroy_event_channel(fv_cm_event_channel *channel);
int fv_cm_event_channel_fd(const fv_cm_event_channel *channel); /* readable when an event waits */

#define FV_CM_PS_IPOIB 0x2
#define FV_CM_PS_TCP   0x106
#define FV_CM_PS_UDP   0x111
#define FV_CM_PS_IB    0x13f

#define FV_CM_UDP_QKEY 0x1234567

/* `channel` may be NULL. `context` is the caller's own, and `ps` is an FV_CM_PS_. */
int fv_cm_create_id(fv_cm_event_channel *channel, void *context, uint32_t ps, fv_cm_id **id);

/* Each acknowledges the id's events that this thread took, which frees them, and blocks until
 * other threads have acknowledged theirs. Destroy the id's queue pair before the id. */
int fv_cm_destroy_id(fv_cm_id *id);
int fv_cm_migrate_id(fv_cm_id *id, fv_cm_event_channel *channel);

/* `level` */
#define FV_CM_OPTION_ID 0
#define FV_CM_OPTION_IB 1

/* `optname`. TOS and ACK_TIMEOUT take a uint8_t, REUSEADDR and AFONLY an int. */
#define FV_CM_OPTION_ID_TOS         0
#define FV_CM_OPTION_ID_REUSEADDR   1
#define FV_CM_OPTION_ID_AFONLY      2
#define FV_CM_OPTION_ID_ACK_TIMEOUT 3
#define FV_CM_OPTION_IB_PATH        1

int fv_cm_set_option(fv_cm_id *id, int level, int optname, const void *optval, size_t optlen);

int fv_cm_bind_addr(fv_cm_id *id, const void *addr);
int fv_cm_listen(fv_cm_id *id, int backlog);

/* `src_addr` may be NULL. */
int fv_cm_resolve_addr(fv_cm_id *id, const void *src_addr, const void *dst_addr, int timeout_ms);
int fv_cm_resolve_route(fv_cm_id *id, int timeout_ms);

/* Gives the id a queue pair, fv_cm_id_qp(), which librdmacm then moves through its states. It makes
 * a PD and CQs where they are NULL. The first call reads `init` up to sq_sig_all. */
int fv_cm_create_qp(fv_cm_id *id, fv_pd *pd, fv_qp_init *init);
int fv_cm_create_qp_ex(fv_cm_id *id, fv_qp_init *init);
void fv_cm_destroy_qp(fv_cm_id *id);

/* Gives the id a shared receive queue, fv_cm_id_srq(), which its later queue pair then uses. A NULL
 * PD means the id's. The second call needs FV_SRQ_INIT_ATTR_TYPE. Destroy the queue pair first. */
int fv_cm_create_srq(fv_cm_id *id, fv_pd *pd, fv_srq_init_attr *attr);
int fv_cm_create_srq_ex(fv_cm_id *id, fv_srq_init_attr_ex *attr);
void fv_cm_destroy_srq(fv_cm_id *id);

/* Each blocks until a CQ that fv_cm_create_qp() made has a completion, and returns 1; see its
 * status. A signal gives -EINTR, and a channel that was made non-blocking -EAGAIN. */
int fv_cm_get_send_comp(fv_cm_id *id, fv_wc *wc);
int fv_cm_get_recv_comp(fv_cm_id *id, fv_wc *wc);

/* For a queue pair of the caller's: fills `attr` and `attr_mask` for the move to attr->qp_state. */
int fv_cm_init_qp_attr(fv_cm_id *id, fv_qp_attr *attr, uint32_t *attr_mask);

/* As many reads and atomics as the device allows. */
#define FV_CM_MAX_RESP_RES   255
#define FV_CM_MAX_INIT_DEPTH 255

/* On InfiniBand and RoCE, FV_CM_PS_TCP carries 56 bytes of private data in a request, 196 in an
 * acceptance and 148 in a rejection. It arrives padded with zeros to that length. */
typedef struct fv_cm_conn_param {
    const void *private_data;
    uint8_t private_data_len;
    uint8_t responder_resources; /* the peer's reads and atomics in flight */
    uint8_t initiator_depth;     /* ours */
    uint8_t flow_control;
    uint8_t retry_count; /* ignored when accepting */
    uint8_t rnr_retry_count;
    uint8_t srq;     /* for a queue pair of the caller's: whether it has one */
    uint32_t qp_num; /* for a queue pair of the caller's */
} fv_cm_conn_param;

/* `param` may be NULL if the id has a queue pair. */
int fv_cm_connect(fv_cm_id *id, fv_cm_conn_param *param);
int fv_cm_accept(fv_cm_id *id, fv_cm_conn_param *param);
int fv_cm_reject(fv_cm_id *id, const void *private_data, uint8_t private_data_len);

/* Answers FV_CM_EVENT_CONNECT_RESPONSE, once a queue pair of the caller's is ready to send. */
int fv_cm_establish(fv_cm_id *id);

/* Passes on FV_EVENT_COMM_EST, when data has overtaken the handshake. */
int fv_cm_notify(fv_cm_id *id, uint32_t event_type);
int fv_cm_disconnect(fv_cm_id *id);

/* Enhanced connection establishment, for a queue pair of the caller's: see fv_set_ece(). */
int fv_cm_set_local_ece(fv_cm_id *id, fv_ece *ece);
int fv_cm_get_remote_ece(fv_cm_id *id, fv_ece *ece, size_t size);
int fv_cm_reject_ece(fv_cm_id *id, const void *private_data, uint8_t private_data_len);

#define FV_CM_JOIN_MC_ATTR_ADDRESS    0x1
#define FV_CM_JOIN_MC_ATTR_JOIN_FLAGS 0x2

#define FV_CM_MC_JOIN_FLAG_FULLMEMBER          0
#define FV_CM_MC_JOIN_FLAG_SENDONLY_FULLMEMBER 1

typedef struct fv_cm_join_mc_attr_ex {
    uint32_t comp_mask;  /* FV_CM_JOIN_MC_ATTR_ */
    uint32_t join_flags; /* one FV_CM_MC_JOIN_FLAG_ */
    const void *addr;
} fv_cm_join_mc_attr_ex;

/* Taking the event attaches the id's queue pair. `context` is its param.ud.private_data. */
int fv_cm_join_multicast(fv_cm_id *id, const void *addr, void *context);
int fv_cm_join_multicast_ex(fv_cm_id *id, fv_cm_join_mc_attr_ex *attr, void *context);

/* Treats the id's multicast events as fv_cm_destroy_id() does. */
int fv_cm_leave_multicast(fv_cm_id *id, const void *addr);

#define FV_CM_EVENT_ADDR_RESOLVED     0
#define FV_CM_EVENT_ADDR_ERROR        1
#define FV_CM_EVENT_ROUTE_RESOLVED    2
#define FV_CM_EVENT_ROUTE_ERROR       3
#define FV_CM_EVENT_CONNECT_REQUEST   4
#define FV_CM_EVENT_CONNECT_RESPONSE  5
#define FV_CM_EVENT_CONNECT_ERROR     6
#define FV_CM_EVENT_UNREACHABLE       7
#define FV_CM_EVENT_REJECTED          8
#define FV_CM_EVENT_ESTABLISHED       9
#define FV_CM_EVENT_DISCONNECTED      10
#define FV_CM_EVENT_DEVICE_REMOVAL    11
#define FV_CM_EVENT_MULTICAST_JOIN    12
#define FV_CM_EVENT_MULTICAST_ERROR   13
#define FV_CM_EVENT_ADDR_CHANGE       14
#define FV_CM_EVENT_TIMEWAIT_EXIT     15
#define FV_CM_EVENT_ADDRINFO_RESOLVED 16
#define FV_CM_EVENT_ADDRINFO_ERROR    17
#define FV_CM_EVENT_USER              18
#define FV_CM_EVENT_INTERNAL          19

typedef struct fv_cm_ud_param {
    const void *private_data;
    uint8_t private_data_len;
    fv_ah_attr ah_attr;
    uint32_t qp_num;
    uint32_t qkey;
} fv_cm_ud_param;

typedef union fv_cm_event_param {
    fv_cm_conn_param conn;
    fv_cm_ud_param ud;
} fv_cm_event_param;

typedef struct fv_cm_event {
    fv_cm_id *id;        /* for a connection request, a new id that the caller now owns */
    fv_cm_id *listen_id; /* for a connection request */
    uint32_t event;      /* FV_CM_EVENT_ */
    int32_t status;      /* 0, a negative errno, or the transport's reason for a rejection */
    fv_cm_event_param param;
} fv_cm_event;

/* Blocks until there is an event, or a signal comes (-EINTR). Gives -EAGAIN instead if the
 * descriptor was made non-blocking. The event and its private data are lent until acknowledged. */
int fv_cm_get_cm_event(fv_cm_event_channel *channel, fv_cm_event **event);
int fv_cm_ack_cm_event(fv_cm_event *event);

/* Static text, "unknown" for a value with no name. */
const char *fv_cm_event_str(uint32_t event);

#define FV_CM_RAI_PASSIVE     0x1
#define FV_CM_RAI_NUMERICHOST 0x2
#define FV_CM_RAI_NOROUTE     0x4
#define FV_CM_RAI_FAMILY      0x8

typedef struct fv_cm_addrinfo {
    int32_t ai_flags; /* FV_CM_RAI_ */
    int32_t ai_family;
    int32_t ai_qp_type;    /* FV_QPT_ */
    int32_t ai_port_space; /* FV_CM_PS_ */
    uint32_t ai_src_len;
    uint32_t ai_dst_len;
    void *ai_src_addr;
    void *ai_dst_addr;
    char *ai_src_canonname;
    char *ai_dst_canonname;
    size_t ai_route_len;
    void *ai_route;
    size_t ai_connect_len;
    void *ai_connect;
    struct fv_cm_addrinfo *ai_next;
} fv_cm_addrinfo;

/* May block on the name service. A name that does not resolve gives -EADDRNOTAVAIL. */
int fv_cm_getaddrinfo(const char *node, const char *service, const fv_cm_addrinfo *hints,
                      fv_cm_addrinfo **result);
void fv_cm_freeaddrinfo(fv_cm_addrinfo *result);

/* Makes an id with no channel: bound if `info` is passive, else resolved, which blocks. `pd` and
 * `init` are as for fv_cm_create_qp(), and a NULL `init` makes no queue pair. */
int fv_cm_create_ep(fv_cm_addrinfo *info, fv_pd *pd, fv_qp_init *init, fv_cm_id **id);
void fv_cm_destroy_ep(fv_cm_id *id);

/* Blocks until a listening id with no channel has a request. The caller owns the new id. */
int fv_cm_get_request(fv_cm_id *listen_id, fv_cm_id **id);

typedef struct fv_cm_ib_addr {
    fv_gid sgid;
    fv_gid dgid;
    uint16_t pkey; /* in network order */
} fv_cm_ib_addr;

/* The fields of an id, which it lends. Those that it does not have yet are NULL or 0. */
const void *fv_cm_get_local_addr(const fv_cm_id *id);
const void *fv_cm_get_peer_addr(const fv_cm_id *id);
uint16_t fv_cm_get_src_port(fv_cm_id *id); /* in network order */
uint16_t fv_cm_get_dst_port(fv_cm_id *id); /* in network order */
const fv_cm_ib_addr *fv_cm_id_ibaddr(const fv_cm_id *id);
fv_context *fv_cm_id_verbs(const fv_cm_id *id); /* librdmacm's own context: never close it */
uint8_t fv_cm_id_port_num(const fv_cm_id *id);
uint32_t fv_cm_id_ps(const fv_cm_id *id);
uint32_t fv_cm_id_qp_type(const fv_cm_id *id);
fv_cm_event_channel *fv_cm_id_channel(const fv_cm_id *id);
fv_cm_event *fv_cm_id_event(const fv_cm_id *id);
fv_qp *fv_cm_id_qp(const fv_cm_id *id);
fv_srq *fv_cm_id_srq(const fv_cm_id *id);
fv_pd *fv_cm_id_pd(const fv_cm_id *id);
fv_cq *fv_cm_id_send_cq(const fv_cm_id *id);
fv_cq *fv_cm_id_recv_cq(const fv_cm_id *id);
fv_comp_channel *fv_cm_id_send_cq_channel(const fv_cm_id *id);
fv_comp_channel *fv_cm_id_recv_cq_channel(const fv_cm_id *id);

/* The caller's own pointer, id->context. A connection request's id starts with its listener's. */
void *fv_cm_id_user_context(const fv_cm_id *id);
void fv_cm_id_set_user_context(fv_cm_id *id, void *context);

#ifdef __cplusplus
}
#endif

#endif
