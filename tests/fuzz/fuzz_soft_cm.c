/* soft0's rdma_cm socket, with the fuzzer as the peer and as the program's choice of next call.
 *
 * The input is a role and then steps; seeds.py writes them. */
#include <fcntl.h>
#include <unistd.h>

#include "fuzz.h"
#include "soft/cm/handshake.h"
#include "soft/rig.h"

enum step { MESSAGE, ACCEPT, REJECT, ESTABLISH, NOTIFY, DISCONNECT, STEPS };
enum { STEPS_MAX = 16 };

static fv_cm_event_channel *channel;
static fv_cm_id *listener, *subject;

/* The input is XORed onto a true message. It is served at once, so the thread finds nothing. */
static void tell(input *from, int fd, soft_cm_id *id)
{
    size_t size = sizeof(soft_cm_message) ^ take(from, 1);
    union {
        soft_cm_message message;
        uint8_t bytes[2 * sizeof(soft_cm_message)];
    } body = {{.version = SOFT_CM_VERSION,
               .qp_type = (uint8_t)id->native.qp_type,
               .source = fvi_soft_loopback(AF_INET),
               .target = fvi_soft_loopback(AF_INET)}};

    for (size_t i = 0; i < offsetof(soft_cm_message, data); i++)
        body.bytes[i] ^= (uint8_t)take(from, 1);
    fvi_soft_cm_lock();
    send(fd, body.bytes, size, MSG_NOSIGNAL);
    fvi_soft_cm_serve(id);
    fvi_soft_cm_unlock();
}

static void take_events(void)
{
    fv_cm_event *event;

    while (!fv_cm_get_cm_event(channel, &event)) {
        uint8_t length = event->param.conn.private_data_len;

        require(length <= SOFT_CM_MAX_DATA && !length == !event->param.conn.private_data);
        require((event->event == FV_CM_EVENT_REJECTED) <= (event->status > 0));
        if (event->event == FV_CM_EVENT_CONNECT_REQUEST) {
            require(!subject);
            subject = event->id;
        }
        assert_ok(fv_cm_ack_cm_event(event));
    }
}

/* Gives the fuzzer's end of a socket, whose other end is the identifier's. */
static int plug_in(uint32_t ps, bool is_client, soft_cm_id **id)
{
    fv_cm_id *handle;
    int ends[2];

    assert_ok(fv_cm_create_id(channel, NULL, ps, &handle));
    require(socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_NONBLOCK, 0, ends) == 0);
    *id = (soft_cm_id *)handle;
    fvi_soft_cm_lock();
    require(!fvi_soft_cm_reserve(*id, SOFT_CM_EVENTS_IN_A_LIFE) &&
            !fvi_soft_cm_take_socket(*id, ends[0]));
    (*id)->state = is_client ? SOFT_ID_REQ_SENT : SOFT_ID_INCOMING;
    (*id)->listener = is_client ? NULL : (soft_cm_id *)listener;
    ((soft_cm_id *)listener)->waiting += !is_client;
    fvi_soft_cm_unlock();
    subject = is_client ? handle : NULL;
    return ends[1];
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    input from = {data, size};
    uint64_t role = take(&from, 1);
    soft_cm_id *id;

    if (!channel) {
        setenv("FLATVERBS_DEVICE", "soft0", 1);
        assert_ok(fv_cm_create_event_channel(&channel));
        require(fcntl(fv_cm_event_channel_fd(channel), F_SETFL, O_NONBLOCK) == 0);
        assert_ok(fv_cm_create_id(channel, NULL, FV_CM_PS_TCP, &listener));
    }

    uint64_t descriptors = open_descriptors();
    int fd = plug_in(role & 2 ? FV_CM_PS_UDP : FV_CM_PS_TCP, role & 1, &id);

    /* A first message that is no request frees the identifier. */
    if (!subject)
        tell(&from, fd, id);
    take_events();
    for (int i = 0; subject && i < STEPS_MAX && from.left; i++) {
        enum step step = take(&from, 1) % STEPS;

        if (step == MESSAGE)
            tell(&from, fd, id);
        else if (step == ACCEPT)
            fv_cm_accept(subject, &(fv_cm_conn_param){.initiator_depth = FV_CM_MAX_INIT_DEPTH});
        else if (step == REJECT)
            fv_cm_reject(subject, NULL, 0);
        else if (step == ESTABLISH)
            fv_cm_establish(subject);
        else if (step == NOTIFY)
            fv_cm_notify(subject, FV_EVENT_COMM_EST);
        else
            fv_cm_disconnect(subject);
        take_events();
    }
    if (subject)
        assert_ok(fv_cm_destroy_id(subject));
    close(fd);
    require(((soft_cm_id *)listener)->waiting == 0);
    require(open_descriptors() == descriptors);
    return 0;
}
