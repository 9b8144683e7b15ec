#include "soft/cm/handshake.h"

#include <string.h>
#include <unistd.h>

#include "native/refusal.h"
#include "soft/shm/socket.h"

/* As Linux has them for RoCE. */
#define TIME_WAIT       (512 * FVI_MILLISECOND)
#define DISCONNECT_WAIT (74 * FVI_SECOND)

/* A card's client spends milliseconds on its route and its queue pair, and programs such as
 * perftest count on their server to start listening meanwhile. */
#define LISTENER_WAIT (250 * FVI_MILLISECOND)

#define RETRY_AFTER (5 * FVI_MILLISECOND) /* a lack of descriptors, backlog or listener */

int fvi_soft_cm_out_of_order(const soft_cm_id *id)
{
    static const char *const states[] = {
        [SOFT_ID_IDLE] = "has no address yet",
        [SOFT_ID_BOUND] = "is only bound",
        [SOFT_ID_LISTENING] = "is listening",
        [SOFT_ID_ADDR_RESOLVED] = "has resolved an address, but no route",
        [SOFT_ID_ROUTE_RESOLVED] = "has resolved a route, and has not connected",
        [SOFT_ID_REQ_SENT] = "waits for the answer to its request",
        [SOFT_ID_REQ_RECEIVED] = "is a request that has not been answered",
        [SOFT_ID_REP_SENT] = "has accepted, and waits for its peer",
        [SOFT_ID_REP_RECEIVED] = "was accepted, and has not been established",
        [SOFT_ID_ESTABLISHED] = "is connected",
    };

    return soft_fail(EINVAL, "the id %s",
                     id->state < FVI_COUNT(states)
                         ? states[id->state]
                         : "was rejected or disconnected; make a new one");
}

fv_ah_attr fvi_soft_cm_path(const soft_cm_id *id)
{
    return (fv_ah_attr){.grh = {.dgid = id->device.gid,
                                .sgid_index = SOFT_CM_GID_INDEX,
                                .hop_limit = SOFT_CM_HOP_LIMIT,
                                .traffic_class = id->traffic_class},
                        .is_global = 1,
                        .port_num = SOFT_CM_PORT};
}

static void say(const soft_cm_id *id, soft_cm_kind kind)
{
    soft_cm_message message = id->ours;

    message.kind = kind;
    if (id->socket_fd >= 0)
        fvi_soft_cm_send(id->socket_fd, &message);
}

static void finish(soft_cm_id *id)
{
    id->state = SOFT_ID_CLOSED;
    id->deadline = FVI_NEVER;
    fvi_soft_cm_close_socket(id);
}

static void enter_time_wait(soft_cm_id *id)
{
    finish(id);
    id->state = SOFT_ID_TIME_WAIT;
    fvi_soft_cm_set_deadline(id, fvi_now() + TIME_WAIT);
}

/* Both kinds of parameter start with the private data. */
static soft_cm_event *post_with_data(soft_cm_id *id, uint32_t type, const soft_cm_message *message)
{
    soft_cm_event *event =
        fvi_soft_cm_post(id, type, message->kind == SOFT_CM_REJ ? message->reason : 0);
    fv_cm_conn_param *param = &event->native.param.conn;

    param->private_data = event->data;
    param->private_data_len = fvi_soft_cm_room(message->kind, id->native.qp_type);
    memcpy(event->data, message->data, param->private_data_len);
    return event;
}

/* The peer's request or reply. What it may start is what we must be able to answer. */
static soft_cm_event *take_terms(soft_cm_id *id, uint32_t type, const soft_cm_message *message)
{
    soft_cm_event *event = post_with_data(id, type, message);
    fv_cm_conn_param *param = &event->native.param.conn;

    id->theirs = *message;
    id->has_peer = true;
    if (soft_is_datagram(id))
        return event;
    param->responder_resources = id->responder_resources = message->initiator_depth;
    param->initiator_depth = id->initiator_depth = message->responder_resources;
    param->flow_control = message->flow_control;
    param->retry_count = message->retry_count;
    param->rnr_retry_count = message->rnr_retry_count;
    param->srq = message->srq;
    param->qp_num = message->qp_num;
    return event;
}

static void take_request(soft_cm_id *id, const soft_cm_message *request)
{
    soft_cm_event *event = take_terms(id, FV_CM_EVENT_CONNECT_REQUEST, request);

    event->owner = id->listener;
    event->native.listen_id = &id->listener->native;
    id->state = SOFT_ID_REQ_RECEIVED;
    id->binding.address = request->target;
    id->peer_address = request->source;
    id->retry_count = request->retry_count;
    id->traffic_class = request->traffic_class;
}

static void take_reply(soft_cm_id *id, const soft_cm_message *reply)
{
    fv_cm_ud_param *way;

    if (!soft_is_datagram(id)) {
        take_terms(id, FV_CM_EVENT_CONNECT_RESPONSE, reply);
        id->state = SOFT_ID_REP_RECEIVED;
        return;
    }
    way = &take_terms(id, FV_CM_EVENT_ESTABLISHED, reply)->native.param.ud;
    way->ah_attr = fvi_soft_cm_path(id);
    way->qp_num = reply->qp_num;
    way->qkey = FV_CM_UDP_QKEY;
    finish(id);
}

static void take_rejection(soft_cm_id *id, const soft_cm_message *rejection)
{
    /* Linux gives a request no events until it is accepted. */
    if (id->state != SOFT_ID_REQ_RECEIVED)
        post_with_data(id, soft_is_datagram(id) ? FV_CM_EVENT_UNREACHABLE : FV_CM_EVENT_REJECTED,
                       rejection);
    finish(id);
}

static void assume_rejection(soft_cm_id *id, uint8_t reason, uint8_t datagram_reason)
{
    take_rejection(id,
                   &(soft_cm_message){.kind = SOFT_CM_REJ,
                                      .reason = soft_is_datagram(id) ? datagram_reason : reason});
}

static void become_established(soft_cm_id *id)
{
    id->state = SOFT_ID_ESTABLISHED;
    fvi_soft_cm_post(id, FV_CM_EVENT_ESTABLISHED, 0);
}

static void take_disconnect(soft_cm_id *id)
{
    fvi_soft_cm_post(id, FV_CM_EVENT_DISCONNECTED, 0);
    if (id->state == SOFT_ID_DREQ_SENT)
        enter_time_wait(id);
    else
        id->state = SOFT_ID_DREQ_RECEIVED;
}

static bool is_connecting(const soft_cm_id *id)
{
    return id->state >= SOFT_ID_REQ_SENT && id->state <= SOFT_ID_REP_RECEIVED;
}

static bool is_connected(const soft_cm_id *id)
{
    return id->state == SOFT_ID_ESTABLISHED || id->state == SOFT_ID_DREQ_SENT;
}

/* False if the message has no place in the identifier's state. */
static bool take_message(soft_cm_id *id, const soft_cm_message *message)
{
    soft_cm_kind kind = message->kind;

    if (kind == SOFT_CM_REQ && id->state == SOFT_ID_INCOMING &&
        message->qp_type == id->native.qp_type)
        take_request(id, message);
    else if (kind == SOFT_CM_REP && id->state == SOFT_ID_REQ_SENT)
        take_reply(id, message);
    else if (kind == SOFT_CM_RTU && id->state == SOFT_ID_REP_SENT)
        become_established(id);
    else if (kind == SOFT_CM_REJ && is_connecting(id))
        take_rejection(id, message);
    else if ((kind == SOFT_CM_DREQ && (is_connected(id) || id->state == SOFT_ID_REP_RECEIVED)) ||
             (kind == SOFT_CM_DREP && id->state == SOFT_ID_DREQ_SENT))
        take_disconnect(id);
    else
        return kind == SOFT_CM_RTU && is_connected(id); /* after fvi_soft_cm_assume_ready() */
    return true;
}

static void lose_peer(soft_cm_id *id)
{
    fvi_soft_cm_close_socket(id);
    if (id->state == SOFT_ID_INCOMING) {
        id->listener->waiting--;
        fvi_soft_cm_set_deadline(id->listener, fvi_now());
        fvi_soft_cm_discard(id);
    } else if (is_connecting(id)) {
        assume_rejection(id, SOFT_REJ_CONSUMER, SOFT_SIDR_REJECT);
    } else if (is_connected(id)) {
        take_disconnect(id);
    }
}

static void read_messages(soft_cm_id *id)
{
    soft_cm_message message;
    int error;

    while (id->socket_fd >= 0 && (error = fvi_soft_cm_receive(id->socket_fd, &message)) != EAGAIN) {
        if (error || !take_message(id, &message)) {
            lose_peer(id);
            return;
        }
    }
}

/* Takes over the socket. Closing it, for lack of memory, rejects the request. */
static void admit(soft_cm_id *listener, int fd)
{
    soft_cm_id *id = NULL;

    if (fvi_soft_socket_peer(fd) < 0 ||
        !(id = fvi_soft_cm_new_id(listener->device, listener->native.ps,
                                  listener->native.qp_type))) {
        close(fd);
        return;
    }
    id->native.channel = listener->native.channel;
    if (fvi_soft_cm_take_socket(id, fd) || fvi_soft_cm_reserve(id, SOFT_CM_EVENTS_IN_A_LIFE)) {
        fvi_take_refusal(); /* no call fails for this */
        fvi_soft_cm_discard(id);
        return;
    }
    id->state = SOFT_ID_INCOMING;
    id->listener = listener;
    listener->waiting++;
    read_messages(id);
}

/* Those beyond the backlog wait in the socket, as a card's peer would retry them. */
static void accept_requests(soft_cm_id *listener)
{
    while (listener->waiting < listener->backlog) {
        int fd = accept4(listener->socket_fd, NULL, NULL, SOCK_CLOEXEC | SOCK_NONBLOCK);

        if (fd < 0) {
            if (errno != EAGAIN)
                fvi_soft_cm_set_deadline(listener, fvi_now() + RETRY_AFTER);
            return;
        }
        admit(listener, fd);
    }
}

void fvi_soft_cm_serve(soft_cm_id *id)
{
    if (id->state == SOFT_ID_LISTENING)
        accept_requests(id);
    else
        read_messages(id);
}

static int dial(soft_cm_id *id)
{
    int fd = fvi_soft_dial(id->native.ps, &id->peer_address);
    int error = fd < 0 ? errno : fvi_soft_cm_take_socket(id, fd);

    if (error && error != ECONNREFUSED && error != EAGAIN)
        return soft_fail(error, "cannot make a socket: %s", fvi_errno_text(error).text);
    id->state = SOFT_ID_REQ_SENT;
    if (error == ECONNREFUSED && fvi_now() - id->requested_at > LISTENER_WAIT)
        assume_rejection(id, SOFT_REJ_NO_LISTENER, SOFT_SIDR_NO_LISTENER);
    else if (error)
        fvi_soft_cm_set_deadline(id, fvi_now() + RETRY_AFTER);
    else
        say(id, SOFT_CM_REQ);
    return 0;
}

void fvi_soft_cm_expire(soft_cm_id *id)
{
    id->deadline = FVI_NEVER;
    if (id->state == SOFT_ID_LISTENING) {
        accept_requests(id);
    } else if (id->state == SOFT_ID_REQ_SENT && dial(id)) {
        fvi_soft_cm_set_deadline(id, fvi_now() + RETRY_AFTER);
    } else if (id->state == SOFT_ID_DREQ_SENT) {
        fvi_soft_cm_post(id, FV_CM_EVENT_DISCONNECTED, -ETIMEDOUT);
        enter_time_wait(id);
    } else if (id->state == SOFT_ID_TIME_WAIT) {
        fvi_soft_cm_post(id, FV_CM_EVENT_TIMEWAIT_EXIT, 0);
        finish(id);
    }
}

int fvi_soft_cm_send_request(soft_cm_id *id)
{
    if (id->state != SOFT_ID_ROUTE_RESOLVED)
        return fvi_soft_cm_out_of_order(id);
    if (fvi_soft_cm_reserve(id, SOFT_CM_EVENTS_IN_A_LIFE))
        return ENOMEM;
    id->ours.source = id->binding.address;
    id->ours.target = id->peer_address;
    id->ours.traffic_class = id->traffic_class;
    id->responder_resources = id->ours.responder_resources;
    id->initiator_depth = id->ours.initiator_depth;
    id->retry_count = id->ours.retry_count;
    id->requested_at = fvi_now();
    return dial(id);
}

int fvi_soft_cm_send_reply(soft_cm_id *id)
{
    if (id->state != SOFT_ID_REQ_RECEIVED)
        return fvi_soft_cm_out_of_order(id);
    id->responder_resources = id->ours.responder_resources;
    id->initiator_depth = id->ours.initiator_depth;
    id->ours.retry_count = 0;
    id->state = SOFT_ID_REP_SENT;
    say(id, SOFT_CM_REP);
    if (soft_is_datagram(id))
        finish(id);
    return 0;
}

int fvi_soft_cm_send_rejection(soft_cm_id *id, uint8_t reason)
{
    if (!is_connecting(id))
        return fvi_soft_cm_out_of_order(id);
    id->ours.reason = soft_is_datagram(id) ? SOFT_SIDR_REJECT : reason;
    say(id, SOFT_CM_REJ);
    finish(id);
    return 0;
}

int fvi_soft_cm_send_ready(soft_cm_id *id)
{
    if (id->state != SOFT_ID_REP_RECEIVED)
        return fvi_soft_cm_out_of_order(id);
    id->state = SOFT_ID_ESTABLISHED;
    say(id, SOFT_CM_RTU);
    return 0;
}

int fvi_soft_cm_assume_ready(soft_cm_id *id)
{
    if (id->state == SOFT_ID_ESTABLISHED)
        return soft_fail(EISCONN, "the id is established already");
    if (id->state != SOFT_ID_REP_SENT)
        return fvi_soft_cm_out_of_order(id);
    become_established(id);
    return 0;
}

/* As in the kernel, it does nothing to one that is still connecting, or has ended. */
int fvi_soft_cm_send_disconnect(soft_cm_id *id)
{
    if (id->state < SOFT_ID_REQ_SENT && id->state != SOFT_ID_LISTENING)
        return fvi_soft_cm_out_of_order(id);
    if (id->state == SOFT_ID_ESTABLISHED) {
        id->state = SOFT_ID_DREQ_SENT;
        say(id, SOFT_CM_DREQ);
        fvi_soft_cm_set_deadline(id, fvi_now() + DISCONNECT_WAIT);
    } else if (id->state == SOFT_ID_DREQ_RECEIVED) {
        say(id, SOFT_CM_DREP);
        enter_time_wait(id);
    }
    return 0;
}
