/* Connecting by rdma_cm. */
#include <arpa/inet.h>
#include <fcntl.h>
#include <pthread.h>
#include <stdbool.h>
#include <stdio.h>
#include <unistd.h>

#include "peer.h"

static fv_cm_conn_param saying(const char *text)
{
    fv_cm_conn_param param = usual_param();

    param.private_data = text;
    param.private_data_len = (uint8_t)(strlen(text) + 1);
    return param;
}

static void pass_event_saying(const peer *self, uint32_t type, const char *text)
{
    fv_cm_event *event = await_event(self, type);

    assert_string_equal(event->param.conn.private_data, text);
    assert_ok(fv_cm_ack_cm_event(event));
}

static peer calling_peer(const peer *listener)
{
    peer client = resolved_peer(port_of(listener));
    fv_cm_conn_param param = saying("may I");

    equip_with_qp(&client, FV_QPT_RC);
    assert_ok(fv_cm_connect(client.id, &param));
    return client;
}

static peer accepting_peer(fv_cm_event *request)
{
    peer server = adopt(request);
    fv_cm_conn_param param = saying("you may");

    equip_with_qp(&server, FV_QPT_RC);
    post_receive(&server.end, 1, 0, 64);
    assert_ok(fv_cm_accept(server.id, &param));
    return server;
}

static void talk_and_part(peer *client, peer *server)
{
    pass_event(server, FV_CM_EVENT_ESTABLISHED);
    memcpy(client->end.bytes, "hello", 6);
    send_bytes(client, 0, 6);
    next_success(server->end.cq, FV_WC_RECV);
    assert_string_equal((char *)server->end.bytes, "hello");
    assert_ok(fv_cm_disconnect(client->id));
    pass_event(server, FV_CM_EVENT_DISCONNECTED);
    close_peer(server);
    pass_event(client, FV_CM_EVENT_DISCONNECTED);
    close_peer(client);
}

static void a_connection_carries_private_data_both_ways_and_ends(void **state)
{
    (void)state;

    peer listener = listening_peer();

    fv_cm_id_set_user_context(listener.id, &listener);
    peer client = calling_peer(&listener);
    fv_cm_event *request = await_event(&listener, FV_CM_EVENT_CONNECT_REQUEST);

    assert_ptr_equal(request->listen_id, listener.id);
    assert_ptr_equal(fv_cm_id_user_context(request->id), &listener);
    assert_string_equal(request->param.conn.private_data, "may I");
    peer server = accepting_peer(request);

    pass_event_saying(&client, FV_CM_EVENT_ESTABLISHED, "you may");
    assert_memory_equal(fv_cm_get_peer_addr(server.id), fv_cm_get_local_addr(client.id), 8);
    talk_and_part(&client, &server);
    close_peer(&listener);
}

static void move_as_told(const peer *self, uint32_t state)
{
    fv_qp_attr attr = {.qp_state = state};
    uint32_t mask;

    assert_ok(fv_cm_init_qp_attr(self->id, &attr, &mask));
    assert_ok(fv_modify_qp(self->end.qp, &attr, mask));
}

/* Gives it a queue pair that librdmacm knows nothing of, and says how to offer that. */
static fv_cm_conn_param own_queue_pair(peer *self)
{
    fv_qp_init init = equip(self, FV_QPT_RC);
    fv_cm_conn_param param = usual_param();

    assert_ok(fv_create_qp(fv_cm_id_verbs(self->id), &init, &self->end.qp));
    param.qp_num = fv_qp_num(self->end.qp);
    return param;
}

static void a_client_brings_its_own_queue_pair(void **state)
{
    (void)state;

    peer listener = listening_peer(), client = resolved_peer(port_of(&listener));
    fv_cm_conn_param param = own_queue_pair(&client);
    const uint8_t timeout = 17;
    fv_qp_attr attr;

    assert_ok(fv_cm_set_option(client.id, FV_CM_OPTION_ID, FV_CM_OPTION_ID_ACK_TIMEOUT, &timeout,
                               sizeof(timeout)));
    assert_ok(fv_cm_connect(client.id, &param));
    peer server = accepting_peer(await_event(&listener, FV_CM_EVENT_CONNECT_REQUEST));

    pass_event_saying(&client, FV_CM_EVENT_CONNECT_RESPONSE, "you may");
    for (uint32_t next = FV_QPS_INIT; next <= FV_QPS_RTS; next++)
        move_as_told(&client, next);
    assert_ok(fv_query_qp(client.end.qp, &attr, FV_QP_TIMEOUT, NULL, sizeof(attr)));
    assert_int_equal(attr.timeout, timeout);
    assert_ok(fv_cm_establish(client.id));
    talk_and_part(&client, &server);
    close_peer(&listener);
}

static void a_vendors_options_reach_the_peer_which_can_refuse_them(void **state)
{
    (void)state;

    enum { VENDOR_OPTION_NOT_SUPPORTED = 35 };
    peer listener = listening_peer(), client = resolved_peer(port_of(&listener));
    fv_cm_conn_param param = own_queue_pair(&client);
    fv_ece offered = {.vendor_id = 0x15b3, .options = 0x30000007}, seen;

    assert_ok(fv_cm_set_local_ece(client.id, &offered));
    assert_ok(fv_cm_connect(client.id, &param));
    peer server = adopt(await_event(&listener, FV_CM_EVENT_CONNECT_REQUEST));

    assert_ok(fv_cm_get_remote_ece(server.id, &seen, sizeof(seen)));
    assert_memory_equal(&seen, &offered, sizeof(seen));
    equip_with_qp(&server, FV_QPT_RC);
    assert_fails(fv_cm_get_remote_ece(server.id, &seen, sizeof(seen)), EINVAL, "has a queue pair");
    assert_fails(fv_cm_set_local_ece(server.id, &offered), EINVAL, "has a queue pair");
    assert_fails(fv_cm_establish(server.id), EINVAL, "has a queue pair");
    assert_ok(fv_cm_reject_ece(server.id, "not those", 10));
    fv_cm_event *rejection = await_event(&client, FV_CM_EVENT_REJECTED);

    assert_int_equal(rejection->status, VENDOR_OPTION_NOT_SUPPORTED);
    assert_string_equal(rejection->param.conn.private_data, "not those");
    assert_ok(fv_cm_ack_cm_event(rejection));
    close_peer(&server);
    close_peer(&client);
    close_peer(&listener);
}

static bool has_gid(fv_context *context, const fv_gid *wanted)
{
    fv_gid gid;

    for (int index = 0; !fv_query_gid(context, 1, index, &gid); index++)
        if (gid.global.interface_id && !memcmp(gid.raw, wanted->raw, sizeof(gid.raw)))
            return true;
    return false;
}

static void a_resolved_id_knows_its_device_and_addresses(void **state)
{
    (void)state;

    peer client = resolved_peer(7471);
    fv_context **devices;
    int count = (int)assert_ok(fv_cm_get_devices(&devices)), matches = 0;

    for (int i = 0; i < count; i++)
        matches += devices[i] == fv_cm_id_verbs(client.id);
    fv_cm_free_devices(devices);
    assert_int_equal(matches, 1);
    assert_string_equal(fv_get_device_name(fv_context_device(fv_cm_id_verbs(client.id))),
                        test_device_name());
    assert_int_equal(fv_cm_id_port_num(client.id), 1);
    assert_int_equal(fv_cm_id_ps(client.id), FV_CM_PS_TCP);
    assert_int_equal(fv_cm_id_qp_type(client.id), FV_QPT_RC);
    assert_ptr_equal(fv_cm_id_channel(client.id), client.channel);
    assert_int_equal(fv_cm_get_dst_port(client.id), htons(7471));
    assert_true(has_gid(fv_cm_id_verbs(client.id), &fv_cm_id_ibaddr(client.id)->dgid));
    close_peer(&client);
}

static void librdmacm_makes_the_objects_that_are_left_out(void **state)
{
    (void)state;

    peer client = resolved_peer(7471);
    fv_qp_init init = {.cap = {4, 4, 1, 1, 0},
                       .qp_type = FV_QPT_RC,
                       .comp_mask = FV_QP_INIT_ATTR_SEND_OPS_FLAGS,
                       .send_ops_flags = FV_QP_EX_WITH_SEND};
    fv_cm_id *id = client.id;

    assert_ok(fv_cm_create_qp_ex(id, &init));
    assert_ok(fv_qp_to_qp_ex(fv_cm_id_qp(id), &(fv_qp_ex *){0}));
    assert_ptr_equal(fv_cm_id_pd(id), fv_qp_pd(fv_cm_id_qp(id)));
    assert_ptr_equal(fv_cm_id_send_cq(id), fv_qp_send_cq(fv_cm_id_qp(id)));
    assert_ptr_equal(fv_cm_id_send_cq_channel(id), fv_cq_channel(fv_cm_id_send_cq(id)));
    assert_ptr_equal(fv_cm_id_recv_cq_channel(id), fv_cq_channel(fv_cm_id_recv_cq(id)));
    assert_fails(fv_cm_create_qp_ex(id, &init), EINVAL, "has one already");
    close_peer(&client);
}

static void unacknowledged_events_do_not_block_a_destroy(void **state)
{
    (void)state;

    peer listener = listening_peer(), client = calling_peer(&listener);
    fv_cm_event *request = await_event(&listener, FV_CM_EVENT_CONNECT_REQUEST);

    assert_ok(fv_cm_destroy_id(request->id));
    close_peer(&listener);
    await_event(&client, FV_CM_EVENT_REJECTED);
    close_peer(&client);
    assert_fails(fv_cm_ack_cm_event(request), EINVAL, "acknowledged already");
}

static fv_cm_id *endpoint_at(const char *service, int flags)
{
    const fv_cm_addrinfo hints = {.ai_flags = flags, .ai_port_space = FV_CM_PS_TCP};
    fv_qp_init init = {.cap = {4, 4, 1, 1, 0}, .qp_type = FV_QPT_RC};
    fv_cm_addrinfo *info;
    fv_cm_id *id;

    assert_ok(fv_cm_getaddrinfo(RXE0, service, &hints, &info));
    assert_ok(fv_cm_create_ep(info, NULL, &init, &id));
    fv_cm_freeaddrinfo(info);
    return id;
}

static void *accept_one(void *listener)
{
    fv_cm_conn_param param = saying("in step");
    fv_cm_id *id;

    return fv_cm_get_request(listener, &id) || fv_cm_accept(id, &param) ? NULL : id;
}

static void ids_without_a_channel_connect_by_blocking(void **state)
{
    (void)state;

    fv_cm_id *listener = endpoint_at("0", FV_CM_RAI_PASSIVE);
    pthread_t thread;
    char service[8];
    void *server;

    assert_ok(fv_cm_listen(listener, 1));
    snprintf(service, sizeof(service), "%u", ntohs(fv_cm_get_src_port(listener)));
    fv_cm_id *client = endpoint_at(service, 0);

    assert_int_equal(pthread_create(&thread, NULL, accept_one, listener), 0);
    assert_ok(fv_cm_connect(client, NULL));
    assert_string_equal(fv_cm_id_event(client)->param.conn.private_data, "in step");
    pthread_join(thread, &server);
    assert_non_null(server);
    fv_cm_destroy_ep(server);
    fv_cm_destroy_ep(client);
    fv_cm_destroy_ep(listener);
}

static void *send_a_word(void *client)
{
    fv_sge sge = {(uintptr_t)"word", 5, 0};
    fv_send_wr wr = {.wr_id = 7,
                     .sg_list = &sge,
                     .num_sge = 1,
                     .opcode = FV_WR_SEND,
                     .send_flags = FV_SEND_INLINE | FV_SEND_SIGNALED};
    fv_wc wc;

    return !fv_post_send(fv_cm_id_qp(client), &wr, NULL) && fv_cm_get_send_comp(client, &wc) == 1 &&
                   wc.wr_id == 7 && !wc.status
               ? client
               : NULL;
}

static void an_id_has_a_shared_receive_queue_and_waits_on_its_own_cqs(void **state)
{
    (void)state;

    const fv_qp_init init = {.cap = {4, 4, 1, 1, 16}, .qp_type = FV_QPT_RC};
    fv_qp_init ours = init, theirs = init;
    peer listener = listening_peer(), client = resolved_peer(port_of(&listener));
    char inbox[8] = "";
    pthread_t thread;
    void *sent;
    fv_mr *mr;
    fv_wc wc;

    assert_fails(fv_cm_create_srq(listener.id, NULL, &(fv_srq_init_attr){0}), EINVAL,
                 "shared receive queue");
    assert_fails(fv_cm_get_send_comp(client.id, &wc), EINVAL, "no CQ of its own");
    fv_srq_init_attr_ex extended = {.attr = {4, 1, 0}};

    assert_int_equal(fv_cm_create_srq_ex(client.id, &extended), -EINVAL);
    extended.comp_mask = FV_SRQ_INIT_ATTR_TYPE;
    assert_ok(fv_cm_create_srq_ex(client.id, &extended));
    assert_ok(fv_cm_create_qp(client.id, NULL, &ours));
    assert_ok(fv_cm_connect(client.id, NULL));
    peer server = adopt(await_event(&listener, FV_CM_EVENT_CONNECT_REQUEST));

    assert_ok(fv_cm_create_srq(server.id, NULL, &(fv_srq_init_attr){.attr = {4, 1, 0}}));
    assert_fails(fv_cm_create_srq(server.id, NULL, &(fv_srq_init_attr){0}), EINVAL,
                 "has one already");
    assert_ok(fv_cm_create_qp(server.id, NULL, &theirs));
    assert_ptr_equal(fv_qp_srq(fv_cm_id_qp(server.id)), fv_cm_id_srq(server.id));
    assert_ok(fv_reg_mr(fv_cm_id_pd(server.id), inbox, sizeof(inbox), FV_ACCESS_LOCAL_WRITE, &mr));
    fv_sge sge = {(uintptr_t)inbox, sizeof(inbox), fv_mr_lkey(mr)};

    assert_ok(fv_post_srq_recv(fv_cm_id_srq(server.id),
                               &(fv_recv_wr){.sg_list = &sge, .num_sge = 1}, NULL));
    assert_ok(fv_cm_accept(server.id, NULL));
    pass_event(&client, FV_CM_EVENT_ESTABLISHED);
    assert_int_equal(pthread_create(&thread, NULL, send_a_word, client.id), 0);
    assert_int_equal(fv_cm_get_recv_comp(server.id, &wc), 1);
    assert_string_equal(inbox, "word");
    pthread_join(thread, &sent);
    assert_non_null(sent);

    assert_int_equal(
        fcntl(fv_comp_channel_fd(fv_cm_id_recv_cq_channel(server.id)), F_SETFL, O_NONBLOCK), 0);
    assert_int_equal(fv_cm_get_recv_comp(server.id, &wc), -EAGAIN);
    assert_ok(fv_dereg_mr(mr));
    for (peer *each = &client; each; each = each == &client ? &server : NULL) {
        fv_cm_destroy_qp(each->id);
        fv_cm_destroy_srq(each->id);
        assert_null(fv_cm_id_srq(each->id));
        close_peer(each);
    }
    close_peer(&listener);
}

static void steps_out_of_order_are_refused(void **state)
{
    (void)state;

    peer fresh = new_peer(FV_CM_PS_TCP);

    assert_fails(fv_cm_resolve_route(fresh.id, TIMEOUT_MS), EINVAL, "no device yet");
    assert_fails(fv_cm_create_qp(fresh.id, NULL, &(fv_qp_init){0}), EINVAL, "no device yet");
    assert_fails(fv_cm_connect(fresh.id, NULL), EINVAL, "no device yet");
    assert_fails(fv_cm_accept(fresh.id, NULL), EINVAL, "no device yet");
    assert_fails(fv_cm_disconnect(fresh.id), EINVAL, "no device yet");
    assert_int_equal(fcntl(fv_cm_event_channel_fd(fresh.channel), F_SETFL, O_NONBLOCK), 0);
    assert_fails(fv_cm_get_cm_event(fresh.channel, &(fv_cm_event *){0}), EAGAIN,
                 "nothing is ready");
    close_peer(&fresh);
}

static void bad_addresses_are_named(void **state)
{
    (void)state;

    const fv_cm_addrinfo hints = {.ai_flags = FV_CM_RAI_NUMERICHOST};
    struct sockaddr_in address = ipv4("198.51.100.7", 80);
    peer fresh = new_peer(FV_CM_PS_TCP);

    assert_true(fv_cm_bind_addr(fresh.id, &address) < 0);
    assert_mentions(fv_last_error(), "bind to 198.51.100.7:80 by rdma_cm: no RDMA device serves");
    assert_fails(fv_cm_getaddrinfo("no\nnumber", "80", &hints, &(fv_cm_addrinfo *){0}),
                 EADDRNOTAVAIL, "\"no\\x0anumber\"");
    close_peer(&fresh);
}

static void too_much_private_data_is_named(void **state)
{
    (void)state;

    peer client = resolved_peer(7471);
    fv_cm_conn_param param = usual_param();

    equip_with_qp(&client, FV_QPT_RC);
    param.private_data = client.end.bytes;
    param.private_data_len = 57;
    assert_fails(fv_cm_connect(client.id, &param), EINVAL, "57 bytes, and there is room for 56");
    close_peer(&client);
}

static void a_value_that_the_wire_cannot_carry_is_refused(void **state)
{
    (void)state;

    peer client = resolved_peer(7471);

    assert_fails(fv_cm_connect(client.id, &(fv_cm_conn_param){.qp_num = 1 << 24}), EINVAL,
                 "qp_num is 0x1000000");
    assert_fails(fv_cm_connect(client.id, &(fv_cm_conn_param){.retry_count = 8}), EINVAL,
                 "retry_count is 8");
    assert_fails(fv_cm_accept(client.id, &(fv_cm_conn_param){.rnr_retry_count = 8}), EINVAL,
                 "rnr_retry_count is 8");
    assert_fails(fv_cm_set_option(client.id, FV_CM_OPTION_ID, FV_CM_OPTION_ID_ACK_TIMEOUT,
                                  &(uint8_t){32}, 1),
                 EINVAL, "ACK_TIMEOUT is 32");
    close_peer(&client);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_connection_carries_private_data_both_ways_and_ends),
        cmocka_unit_test(a_client_brings_its_own_queue_pair),
        cmocka_unit_test(a_vendors_options_reach_the_peer_which_can_refuse_them),
        cmocka_unit_test(a_resolved_id_knows_its_device_and_addresses),
        cmocka_unit_test(librdmacm_makes_the_objects_that_are_left_out),
        cmocka_unit_test(unacknowledged_events_do_not_block_a_destroy),
        cmocka_unit_test(ids_without_a_channel_connect_by_blocking),
        cmocka_unit_test(an_id_has_a_shared_receive_queue_and_waits_on_its_own_cqs),
        cmocka_unit_test(steps_out_of_order_are_refused),
        cmocka_unit_test(bad_addresses_are_named),
        cmocka_unit_test(a_value_that_the_wire_cannot_carry_is_refused),
        cmocka_unit_test(too_much_private_data_is_named),
    };

    alarm(120);
    return cmocka_run_group_tests(tests, NULL, NULL);
}
