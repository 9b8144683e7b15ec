/* The calls of rdma_cm: what librdmacm does for a card. Those that take native handles are the
 * driver's entries, and fail with -1 or NULL and errno. The rest return 0 or an errno. All take the
 * lock themselves. */
#ifndef FVI_SOFT_CM_CALLS_H
#define FVI_SOFT_CM_CALLS_H

#include "soft/cm/handshake.h"

/* channel.c */

fv_cm_event_channel *fvi_soft_cm_create_event_channel(void);
void fvi_soft_cm_destroy_event_channel(fv_cm_event_channel *handle);
int fvi_soft_cm_ack_cm_event(fv_cm_event *handle);
int fvi_soft_cm_migrate_id(fv_cm_id *handle, fv_cm_event_channel *channel);

/* Blocks as the channel's descriptor does. */
int fvi_soft_cm_take_event(soft_cm_channel *channel, soft_cm_event **event);

/* Needs the lock, and lets go of it until the identifier's events are acknowledged. */
void fvi_soft_cm_await_acks(const soft_cm_id *id);

/* Acknowledges the event that a synchronous identifier keeps. */
void fvi_soft_cm_release_event(fv_cm_id *id);

/* qp.c */

int fvi_soft_cm_create_qp(fv_cm_id *id, fv_pd *pd, fv_qp_init *init);
int fvi_soft_cm_create_qp_ex(fv_cm_id *id, fv_qp_init *init);
void fvi_soft_cm_destroy_qp(fv_cm_id *id);
int fvi_soft_cm_create_srq(fv_cm_id *id, fv_pd *pd, fv_srq_init_attr *init);
int fvi_soft_cm_create_srq_ex(fv_cm_id *id, fv_srq_init_attr_ex *init);
void fvi_soft_cm_destroy_srq(fv_cm_id *id);
int fvi_soft_cm_init_qp_attr(fv_cm_id *handle, fv_qp_attr *attr, uint32_t *mask);

/* Each does nothing to an identifier that has no QP. A depth of 255 leaves what the peer asked for.
 */
int fvi_soft_cm_connect_qp(fv_cm_id *id, uint8_t responder_resources, uint8_t initiator_depth);
int fvi_soft_cm_stop_qp(fv_cm_id *id);

/* event.c */

int fvi_soft_cm_get_cm_event(fv_cm_event_channel *channel, fv_cm_event **event);

/* Ends a call whose step gave `error`. A synchronous identifier waits for the step's event. */
int fvi_soft_cm_complete(fv_cm_id *id, int error);

/* Shows the program its identifier's addresses and device. Needs the lock. */
void fvi_soft_cm_show_addresses(soft_cm_id *id);

/* multicast.c */

int fvi_soft_cm_join_multicast(fv_cm_id *id, const void *addr, void *context);
int fvi_soft_cm_join_multicast_ex(fv_cm_id *handle, fv_cm_join_mc_attr_ex *attr, void *context);
int fvi_soft_cm_leave_multicast(fv_cm_id *handle, const void *addr);

/* Needs the lock. */
void fvi_soft_cm_forget_groups(soft_cm_id *id);

/* id.c */

int fvi_soft_cm_make_id(fv_cm_event_channel *channel, uint32_t space, uint32_t qp_type,
                        fv_cm_id **made);
int fvi_soft_cm_create_id(fv_cm_event_channel *channel, fv_cm_id **id, void *context, uint32_t ps);
int fvi_soft_cm_destroy_id(fv_cm_id *handle);
int fvi_soft_cm_set_option(fv_cm_id *handle, int level, int name, const void *value, size_t size);

/* resolve.c */

int fvi_soft_cm_bind_addr(fv_cm_id *handle, const void *addr);
int fvi_soft_cm_listen(fv_cm_id *handle, int backlog);
int fvi_soft_cm_resolve_addr(fv_cm_id *handle, const void *source, const void *target,
                             int timeout_ms);
int fvi_soft_cm_resolve_route(fv_cm_id *handle, int timeout_ms);

/* connect.c */

int fvi_soft_cm_connect(fv_cm_id *handle, fv_cm_conn_param *param);
int fvi_soft_cm_accept(fv_cm_id *handle, fv_cm_conn_param *param);
int fvi_soft_cm_reject(fv_cm_id *id, const void *data, uint8_t length);
int fvi_soft_cm_reject_ece(fv_cm_id *id, const void *data, uint8_t length);
int fvi_soft_cm_establish(fv_cm_id *id);
int fvi_soft_cm_notify(fv_cm_id *id, uint32_t event_type);
int fvi_soft_cm_disconnect(fv_cm_id *id);
int fvi_soft_cm_set_local_ece(fv_cm_id *handle, fv_ece *ece);
int fvi_soft_cm_get_remote_ece(fv_cm_id *handle, fv_ece *ece);

/* addrinfo.c */

int fvi_soft_cm_getaddrinfo(const char *node, const char *service, const fv_cm_addrinfo *hints,
                            fv_cm_addrinfo **result);
void fvi_soft_cm_freeaddrinfo(fv_cm_addrinfo *result);

/* endpoint.c */

int fvi_soft_cm_create_ep(fv_cm_id **id, fv_cm_addrinfo *info, fv_pd *pd, fv_qp_init *init);
void fvi_soft_cm_destroy_ep(fv_cm_id *id);
int fvi_soft_cm_get_request(fv_cm_id *handle, fv_cm_id **id);

#endif
