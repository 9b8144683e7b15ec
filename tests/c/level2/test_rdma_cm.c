/* Connections set up by rdma_cm, on soft0 or on the test bed's addresses. */
#include "pair.h"

#include "connection/connection.h"

#define HOST  test_address("192.0.2.1")
#define BY_CM .setup = FV_SETUP_RDMA_CM

/* Soft-RoCE does not keep a service level, so the last two paths are noted on their way to it. */
static struct {
    const fv_qp *qp;
    fv_ah_attr path;
} paths[2];

int __real_fv_modify_qp(fv_qp *qp, fv_qp_attr *attr, uint32_t mask);

int __wrap_fv_modify_qp(fv_qp *qp, fv_qp_attr *attr, uint32_t mask)
{
    if (mask & FV_QP_AV) {
        paths[1] = paths[0];
        paths[0].qp = qp;
        paths[0].path = attr->ah_attr;
    }
    return __real_fv_modify_qp(qp, attr, mask);
}

static const fv_ah_attr *path_given_to(const fv_qp *qp)
{
    assert_true(qp == paths[0].qp || qp == paths[1].qp);
    return &paths[qp == paths[1].qp].path;
}

TEST(data_flows_both_ways_and_a_close_is_seen)
{
    pair ends = pair_by_dialling(HOST, OPTIONS(BY_CM, .mtu = 1024));
    uint64_t old = 1;

    assert_int_equal(info_of(ends.b.connection).mtu, 1024);
    assert_int_equal(info_of(ends.b.connection).remote.qp_num,
                     info_of(ends.a.connection).local.qp_num);
    assert_done(ends.a.connection,
                fv_connection_fetch_add(ends.a.connection, &ends.b.remote, 0, 5, &old, 0));
    assert_int_equal(old, 0);
    assert_done(ends.b.connection, fv_connection_read(ends.b.connection, ends.b.region, 0, MEMORY,
                                                      &ends.a.remote, 0, 0));
    assert_memory_equal(ends.b.memory, ends.a.memory, MEMORY);
    assert_ok(send_text(ends.b.connection, "goodbye"));
    assert_ok(fv_connection_close(ends.b.connection, LONG_WAIT));
    expect_text(ends.a.connection, "goodbye");
    assert_fails(receive_nothing(ends.a.connection, LONG_WAIT), ECONNRESET, HOST);
    pair_release(&ends);
}

TEST(an_abort_is_seen)
{
    pair ends = pair_by_dialling(HOST, OPTIONS(BY_CM));

    fv_connection_abort(ends.a.connection);
    assert_fails(receive_nothing(ends.b.connection, LONG_WAIT), ECONNRESET, HOST);
    pair_release(&ends);
}

/* A timer of 0 would hold a send up for 655 ms whenever its receive comes a little late. */
TEST(a_late_receive_is_soon_retried_however_we_connected)
{
    pair ways[] = {pair_by_endpoints(OPTIONS(.recv_depth = 1)),
                   pair_by_dialling(HOST, OPTIONS(.recv_depth = 1)),
                   pair_by_dialling(HOST, OPTIONS(BY_CM, .recv_depth = 1))};

    for (pair *ends = ways; ends < ways + 3; ends++) {
        for (int side = 0; side < 2; side++) {
            fv_qp_attr attr;
            fv_qp_init init;

            assert_ok(fv_query_qp((side ? ends->a : ends->b).connection->qp, &attr,
                                  FV_QP_MIN_RNR_TIMER | FV_QP_RNR_RETRY | FV_QP_RETRY_CNT, &init,
                                  sizeof(attr)));
            assert_int_equal(attr.min_rnr_timer, 12);
            assert_int_equal(attr.rnr_retry, 7);
            assert_int_equal(attr.retry_cnt, 6);
        }
        assert_ok(send_text(ends->a.connection, "fills the ring"));
        assert_ok(send_text(ends->a.connection, "waits"));
        assert_fails(fv_connection_drain(ends->a.connection, 5 * FVI_MILLISECOND), ETIMEDOUT,
                     "send");
        expect_text(ends->b.connection, "fills the ring");
        expect_text(ends->b.connection, "waits");
        pair_release(ends);
    }
}

TEST(the_service_level_and_traffic_class_reach_both_queue_pairs)
{
    setenv("FLATVERBS_SERVICE_LEVEL", "3", 1);
    setenv("FLATVERBS_TRAFFIC_CLASS", "104", 1);

    pair ends = pair_by_dialling(HOST, OPTIONS(BY_CM));

    unsetenv("FLATVERBS_SERVICE_LEVEL");
    unsetenv("FLATVERBS_TRAFFIC_CLASS");
    for (int side = 0; side < 2; side++) {
        const fv_ah_attr *path = path_given_to((side ? ends.a : ends.b).connection->qp);

        assert_int_equal(path->sl, 3);
        assert_int_equal(path->grh.traffic_class, 104);
    }
    assert_done(ends.a.connection, send_text(ends.a.connection, "works"));
    pair_release(&ends);
}

TEST(a_port_with_no_listener_is_named)
{
    fv_device *device = open_device();
    fv_connection *connection;

    assert_fails(fv_device_dial(device, HOST, 9, OPTIONS(BY_CM), LONG_WAIT, &connection),
                 ECONNREFUSED, "nothing listens");
    fv_device_release(device);
}

TEST(wrong_addresses_and_devices_are_named)
{
    fv_device *device = open_device(), *soft;
    fv_connection *connection;
    fv_listener *listener;

    assert_fails(fv_device_listen(device, "192.0.2.129", 0, OPTIONS(BY_CM), &listener), ENETUNREACH,
                 "rxe1");
    assert_ok(fv_device_open("soft0", NULL, &soft));
    assert_fails(fv_device_listen(soft, HOST, 0, OPTIONS(BY_CM), &listener), ENETUNREACH,
                 "the open device is soft0");

    /* By TCP the two meet, and each can tell that the other is out of its reach. */
    assert_ok(fv_device_listen(soft, HOST, 0, NULL, &listener));
    assert_fails(
        fv_device_dial(device, HOST, fv_listener_port(listener), NULL, LONG_WAIT, &connection),
        ENETUNREACH, "soft0");
    fv_listener_release(listener);
    fv_device_release(soft);
    fv_device_release(device);
}

/* No device here has two partitions, so rdma_cm is made to choose one that is pretended. */
enum { OTHER_INDEX = 999 };
static _Atomic uint16_t port_in_other; /* for those who dial it */

int __real_fv_cm_init_qp_attr(fv_cm_id *id, fv_qp_attr *attr, uint32_t *mask);
int __real_fv_query_pkey(fv_context *context, uint8_t port, int index, uint16_t *pkey);

int __wrap_fv_cm_init_qp_attr(fv_cm_id *id, fv_qp_attr *attr, uint32_t *mask)
{
    int code = __real_fv_cm_init_qp_attr(id, attr, mask);

    if (ntohs(fv_cm_get_dst_port(id)) == port_in_other)
        attr->pkey_index = OTHER_INDEX;
    return code;
}

int __wrap_fv_query_pkey(fv_context *context, uint8_t port, int index, uint16_t *pkey)
{
    if (index != OTHER_INDEX)
        return __real_fv_query_pkey(context, port, index, pkey);
    *pkey = htobe16(0x8042);
    return 0;
}

TEST(another_partition_than_was_asked_for_is_refused)
{
    const fv_device_options options = {.size = sizeof(options), .pkey = 0x7fff};
    fv_device *device, *server = open_device();
    fv_connection *connection;
    fv_listener *listener;

    assert_ok(fv_device_open(test_device_name(), &options, &device));
    assert_ok(fv_device_listen(server, HOST, 0, OPTIONS(BY_CM), &listener));
    assert_ok(fv_device_dial(device, HOST, fv_listener_port(listener), OPTIONS(BY_CM), LONG_WAIT,
                             &connection));
    fv_connection_release(connection);
    port_in_other = fv_listener_port(listener);
    assert_fails(fv_device_dial(device, HOST, fv_listener_port(listener), OPTIONS(BY_CM), LONG_WAIT,
                                &connection),
                 EINVAL, "partition 0x8042");
    port_in_other = 0;
    fv_listener_release(listener);
    fv_device_release(device);
    fv_device_release(server);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(data_flows_both_ways_and_a_close_is_seen),
        cmocka_unit_test(an_abort_is_seen),
        cmocka_unit_test(a_late_receive_is_soon_retried_however_we_connected),
        cmocka_unit_test(the_service_level_and_traffic_class_reach_both_queue_pairs),
        cmocka_unit_test(a_port_with_no_listener_is_named),
        cmocka_unit_test(another_partition_than_was_asked_for_is_refused),
        cmocka_unit_test(wrong_addresses_and_devices_are_named),
    };

    if (!strcmp(test_device_name(), "soft0"))
        cmocka_set_skip_filter("wrong_addresses_and_devices_*"); /* it needs several devices */
    return cmocka_run_group_tests(tests, NULL, NULL);
}
