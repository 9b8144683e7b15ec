/* Sizes and counts that would take too long in the guest. */
#include <unistd.h>

#include "pair.h"
#include "raw.h"

#include "setup/greeting.h"

TEST(a_shallow_queue_takes_a_hundred_thousand_writes)
{
    enum { WRITES = 100000 };
    pair ends = pair_by_endpoints(OPTIONS(.send_depth = 16));

    for (uint64_t i = 0; i < WRITES; i++)
        assert_ok(fv_connection_write(ends.a.connection, ends.a.region, 2 * i, 2, &ends.b.remote,
                                      2 * i, 0, 0));
    assert_ok(fv_connection_drain(ends.a.connection, LONG_WAIT));
    assert_memory_equal(ends.b.memory, ends.a.memory, (size_t)2 * WRITES);
    pair_release(&ends);
}

TEST(more_clients_than_can_wait_are_all_served)
{
    enum { CLIENTS = 200 };
    const fv_connection_options *small = OPTIONS(.send_depth = 2, .recv_depth = 2);
    pair ends = pair_open();
    fv_connection *clients[CLIENTS], *served;
    fv_listener *listener;

    assert_ok(fv_device_listen(ends.b.device, "127.0.0.1", 0, small, &listener));
    for (int i = 0; i < CLIENTS; i++) {
        assert_ok(fv_connection_create(ends.a.device, small, &clients[i]));
        assert_ok(fv_connection_dial(clients[i], "127.0.0.1", fv_listener_port(listener)));
        assert_ok(send_text(clients[i], "me too"));
        if (i < 128)
            assert_ok(fv_connection_drain(clients[i], LONG_WAIT));
    }
    assert_fails(fv_connection_wait_connected(clients[CLIENTS - 1], SHORT_WAIT), ETIMEDOUT,
                 "not yet accepted");
    for (int i = 0; i < CLIENTS; i++) {
        assert_ok(fv_listener_accept(listener, LONG_WAIT, &served));
        expect_text(served, "me too");
        fv_connection_release(served);
    }
    for (int i = 0; i < CLIENTS; i++)
        fv_connection_release(clients[i]);
    fv_listener_release(listener);
    pair_release(&ends);
}

TEST(a_slow_client_keeps_its_place_among_many_that_wait)
{
    enum { ADMITTED = 128, CROWD = ADMITTED + 260 };
    const fv_connection_options *small = OPTIONS(.send_depth = 2, .recv_depth = 2);
    fv_device *device = open_device();
    uint8_t bytes[FVI_GREETING_MAX];
    fvi_greeting greeting = {0};
    fv_connection *decoy;
    fv_listener *listener;
    int crowd[CROWD];

    assert_ok(fv_device_listen(device, "127.0.0.1", 0, small, &listener));
    assert_ok(fv_connection_create(device, small, &decoy));
    assert_ok(fv_connection_endpoint(decoy, &greeting.endpoint));
    assert_ok(fvi_greeting_write(fvi_protocol_of(FV_SETUP_TCP), &greeting, bytes));
    for (int i = 0; i < CROWD; i++) {
        crowd[i] = (int)assert_ok(connect_raw("127.0.0.1", fv_listener_port(listener)));
        if (i != ADMITTED)
            assert_int_equal(send(crowd[i], bytes, sizeof(bytes), 0), sizeof(bytes));
    }
    assert_int_equal(poll(&(struct pollfd){crowd[ADMITTED - 1], POLLIN, 0}, 1, 60000), 1);
    assert_int_equal(poll(&(struct pollfd){crowd[ADMITTED], POLLIN, 0}, 1, 400), 0);
    fv_listener_release(listener);
    for (int i = 0; i < CROWD; i++)
        close(crowd[i]);
    fv_connection_release(decoy);
    fv_device_release(device);
}

TEST(releasing_everything_leaves_no_descriptor_or_thread)
{
    int descriptors = count_entries("/proc/self/fd"), threads = count_entries("/proc/self/task");

    for (int round = 0; round < 50; round++) {
        pair ends = pair_by_dialling("127.0.0.1", NULL);

        assert_ok(fv_connection_arm(ends.a.connection));
        assert_fails(receive_nothing(ends.b.connection, FVI_MILLISECOND), ETIMEDOUT, "no message");
        pair_release(&ends);
    }
    assert_soon(count_entries("/proc/self/fd") <= descriptors &&
                count_entries("/proc/self/task") <= threads);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_shallow_queue_takes_a_hundred_thousand_writes),
        cmocka_unit_test(more_clients_than_can_wait_are_all_served),
        cmocka_unit_test(a_slow_client_keeps_its_place_among_many_that_wait),
        cmocka_unit_test(releasing_everything_leaves_no_descriptor_or_thread),
    };

    return cmocka_run_group_tests(tests, allow_descriptors, NULL);
}
