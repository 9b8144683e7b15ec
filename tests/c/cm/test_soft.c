/* What only soft0's rdma_cm has to get right: its sockets, forks, threads and multicast. */
#include <arpa/inet.h>
#include <pthread.h>
#include <signal.h>
#include <sys/wait.h>
#include <unistd.h>

#include "peer.h"
#include "soft/cm/message.h"
#include "soft/cm/port.h"

#define CM_TEST(name) static void name(void **state __attribute__((unused)))

static peer calling(uint16_t port)
{
    peer client = resolved_peer(port);

    assert_ok(fv_cm_connect(client.id, &(fv_cm_conn_param){.qp_num = 1}));
    return client;
}

CM_TEST(ipv6_connects)
{
    struct sockaddr_in6 address = {.sin6_family = AF_INET6, .sin6_addr = IN6ADDR_LOOPBACK_INIT};
    peer listener = new_peer(FV_CM_PS_TCP), client = new_peer(FV_CM_PS_TCP), server;

    assert_ok(fv_cm_bind_addr(listener.id, &address));
    assert_ok(fv_cm_listen(listener.id, 1));
    assert_ok(fv_cm_resolve_addr(client.id, NULL, fv_cm_get_local_addr(listener.id), TIMEOUT_MS));
    pass_event(&client, FV_CM_EVENT_ADDR_RESOLVED);
    assert_ok(fv_cm_resolve_route(client.id, TIMEOUT_MS));
    pass_event(&client, FV_CM_EVENT_ROUTE_RESOLVED);
    assert_ok(fv_cm_connect(client.id, &(fv_cm_conn_param){.qp_num = 1}));
    server = adopt(await_event(&listener, FV_CM_EVENT_CONNECT_REQUEST));
    assert_memory_equal(fv_cm_get_peer_addr(server.id), fv_cm_get_local_addr(client.id),
                        sizeof(address));
    assert_memory_equal(fv_cm_get_local_addr(server.id), fv_cm_get_local_addr(listener.id),
                        sizeof(address));
    close_peer(&server);
    close_peer(&client);
    close_peer(&listener);
}

CM_TEST(many_clients_pass_through_a_short_backlog_and_leave_no_descriptor)
{
    enum { CLIENTS = 100 };
    int before = count_entries("/proc/self/fd");
    peer listener = listening_peer(), clients[CLIENTS];

    for (int i = 0; i < CLIENTS; i++)
        clients[i] = calling(port_of(&listener));
    for (int i = 0; i < CLIENTS; i++) {
        peer server = adopt(await_event(&listener, FV_CM_EVENT_CONNECT_REQUEST));

        assert_int_equal(fv_cm_get_dst_port(server.id), fv_cm_get_src_port(clients[i].id));
        close_peer(&server);
        pass_event(&clients[i], FV_CM_EVENT_REJECTED);
        close_peer(&clients[i]);
    }
    close_peer(&listener);
    assert_int_equal(count_entries("/proc/self/fd"), before);
}

CM_TEST(a_listener_that_starts_just_after_the_request_gets_it)
{
    struct sockaddr_in address = ipv4(RXE0, 0);
    peer listener = new_peer(FV_CM_PS_TCP), client, server;

    assert_ok(fv_cm_bind_addr(listener.id, &address));
    client = calling(port_of(&listener));
    assert_ok(fv_cm_listen(listener.id, 1));
    server = adopt(await_event(&listener, FV_CM_EVENT_CONNECT_REQUEST));
    close_peer(&server);
    close_peer(&client);
    close_peer(&listener);
}

CM_TEST(a_forked_child_keeps_no_port_and_cannot_use_its_parents_ids)
{
    peer listener = listening_peer(), again = new_peer(FV_CM_PS_TCP);
    struct sockaddr_in address = ipv4(RXE0, port_of(&listener));
    int pipes[2], result = 0;
    pid_t child;

    assert_int_equal(pipe(pipes), 0);
    if (!(child = fork())) {
        result = fv_cm_listen(again.id, 1);
        if (write(pipes[1], &result, sizeof(result)) > 0)
            pause();
        _exit(0);
    }
    assert_int_equal(read(pipes[0], &result, sizeof(result)), sizeof(result));
    assert_int_equal(result, -ECHILD);
    assert_fails(fv_cm_bind_addr(again.id, &address), EADDRINUSE, "holds that port");
    close_peer(&listener);
    assert_ok(fv_cm_bind_addr(again.id, &address));
    kill(child, SIGKILL);
    waitpid(child, NULL, 0);
    close(pipes[0]);
    close(pipes[1]);
    close_peer(&again);
}

CM_TEST(a_caller_that_sends_nonsense_is_dropped_and_frees_its_place)
{
    peer listener = listening_peer(), client, server;
    fvi_address address = {.v4 = ipv4(RXE0, port_of(&listener))};
    soft_cm_message wrong = {.version = SOFT_CM_VERSION};

    for (size_t i = 0; i < 2 * (size_t)SOFT_CM_KINDS; i++) {
        int fd = fvi_soft_dial(FV_CM_PS_TCP, &address);

        wrong.kind = (uint8_t)(i / 2);
        assert_true(write(fd, &wrong, sizeof(wrong) - i % 2) > 0);
        await_readable(fd);
        assert_int_equal(fvi_soft_cm_receive(fd, &wrong), EPIPE);
        close(fd);
    }
    client = calling(port_of(&listener));
    server = adopt(await_event(&listener, FV_CM_EVENT_CONNECT_REQUEST));
    close_peer(&server);
    close_peer(&client);
    close_peer(&listener);
}

static void *wait_for_ever(void *channel)
{
    fv_cm_get_cm_event(channel, &(fv_cm_event *){0});
    return NULL;
}

CM_TEST(a_cancelled_wait_leaves_the_channel_whole)
{
    int before = count_entries("/proc/self/fd");
    peer self = new_peer(FV_CM_PS_TCP);
    pthread_t thread;
    void *result;

    assert_int_equal(pthread_create(&thread, NULL, wait_for_ever, self.channel), 0);
    pthread_cancel(thread);
    pthread_join(thread, &result);
    assert_ptr_equal(result, PTHREAD_CANCELED);
    close_peer(&self);
    assert_int_equal(count_entries("/proc/self/fd"), before);
}

static peer member_of(const struct sockaddr_in6 *group, fv_cm_ud_param *way)
{
    struct sockaddr_in address = ipv4(RXE0, 0);
    peer self = new_peer(FV_CM_PS_UDP);
    fv_cm_event *event;

    assert_ok(fv_cm_bind_addr(self.id, &address));
    equip_with_qp(&self, FV_QPT_UD);
    assert_ok(fv_cm_join_multicast(self.id, group, NULL));
    event = await_event(&self, FV_CM_EVENT_MULTICAST_JOIN);
    *way = event->param.ud;
    assert_ok(fv_cm_ack_cm_event(event));
    return self;
}

CM_TEST(each_member_gets_one_copy_until_it_leaves)
{
    enum { MEMBERS = 4 };
    struct sockaddr_in6 group = {.sin6_family = AF_INET6, .sin6_addr.s6_addr = {0xff, 0x0e}};
    const pid_t unique = getpid();
    peer members[MEMBERS];
    fv_cm_ud_param way;

    memcpy(group.sin6_addr.s6_addr + 12, &unique, sizeof(unique));
    for (int i = 0; i < MEMBERS; i++) {
        members[i] = member_of(&group, &way);
        post_receive(&members[i].end, 1, 0, 100);
    }

    peer sender = member_of(&group, &way);
    fv_sge sge = sge_of(&sender.end, 0, 0);
    fv_send_wr wr = {
        .sg_list = &sge, .num_sge = 1, .opcode = FV_WR_SEND, .send_flags = FV_SEND_SIGNALED};

    wr.wr.ud = (fv_send_wr_ud){NULL, way.qp_num, way.qkey};
    assert_ok(fv_create_ah(sender.pd, &way.ah_attr, &wr.wr.ud.ah));
    for (int gone = 0; gone < MEMBERS; gone++, sge.length += 20) {
        assert_int_equal(status_of(&sender.end, wr), FV_WC_SUCCESS);
        for (int i = gone; i < MEMBERS; i++) {
            assert_int_equal(next_success(members[i].end.cq, FV_WC_RECV).byte_len,
                             GRH_SIZE + sge.length);
            assert_memory_equal(members[i].end.bytes + offsetof(fv_grh, dgid), &group.sin6_addr,
                                16);
            post_receive(&members[i].end, 1, 0, 100);
        }
        for (int i = 0; i < MEMBERS; i++)
            assert_int_equal(fv_poll_cq(members[i].end.cq, 1, &(fv_wc){0}), 0);
        assert_ok(fv_cm_leave_multicast(members[gone].id, &group));
    }
    assert_ok(fv_destroy_ah(wr.wr.ud.ah));
    assert_ok(fv_cm_leave_multicast(sender.id, &group));
    close_peer(&sender);
    for (int i = 0; i < MEMBERS; i++)
        close_peer(&members[i]);
}

CM_TEST(a_channel_that_is_destroyed_first_frees_its_ids_ports)
{
    peer listener = listening_peer(), again = new_peer(FV_CM_PS_TCP);
    struct sockaddr_in address = ipv4(RXE0, port_of(&listener));

    fv_cm_destroy_event_channel(listener.channel);
    assert_ok(fv_cm_bind_addr(again.id, &address));
    close_peer(&again);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(ipv6_connects), /* first, since it starts what lasts */
        cmocka_unit_test(many_clients_pass_through_a_short_backlog_and_leave_no_descriptor),
        cmocka_unit_test(a_listener_that_starts_just_after_the_request_gets_it),
        cmocka_unit_test(a_forked_child_keeps_no_port_and_cannot_use_its_parents_ids),
        cmocka_unit_test(a_caller_that_sends_nonsense_is_dropped_and_frees_its_place),
        cmocka_unit_test(a_cancelled_wait_leaves_the_channel_whole),
        cmocka_unit_test(each_member_gets_one_copy_until_it_leaves),
        cmocka_unit_test(a_channel_that_is_destroyed_first_frees_its_ids_ports),
    };

    setenv("FLATVERBS_DEVICE", "soft0", 1);
    alarm(120);
    return cmocka_run_group_tests(tests, NULL, NULL);
}
