/* A feature that the device lists works, and any other is refused before anything is posted. */
#include "pair.h"

static void check(uint32_t feature, pair *ends, int64_t result)
{
    fv_connection *connection = ends->a.connection;

    if (device_has(feature)) {
        assert_done(connection, result);
        return;
    }
    assert_fails(result, EOPNOTSUPP, test_device_name());
    assert_int_equal(info_of(connection).last_ticket, 0);
    assert_true(is_zero(ends->b.memory, MEMORY));
}

static void still_works_and_release(pair *ends)
{
    assert_ok(send_text(ends->b.connection, "alive"));
    expect_text(ends->a.connection, "alive");
    pair_release(ends);
}

TEST(immediates)
{
    const fv_batch batch = {1, &(uint64_t){0}, &(uint64_t){0}, NULL, 8};
    pair ends = pair_connected(NULL);
    fv_connection *from = ends.a.connection;
    const fv_remote_region *to = &ends.b.remote;
    const uint32_t feature = FV_FEATURE_IMMEDIATES;

    check(feature, &ends, fv_connection_send_bytes(from, "x", 1, FV_POST_IMM, 0));
    check(feature, &ends, fv_connection_send(from, ends.a.region, 0, 8, FV_POST_IMM, 0));
    check(feature, &ends, fv_connection_write_bytes(from, "x", 1, to, 0, FV_POST_IMM, 0));
    check(feature, &ends, fv_connection_write(from, ends.a.region, 0, 8, to, 0, FV_POST_IMM, 0));
    check(feature, &ends,
          fv_connection_write_many(from, ends.a.region, 0, 8, to, &batch, FV_POST_IMM, 0));
    still_works_and_release(&ends);
}

TEST(atomics)
{
    pair ends = pair_connected(NULL);
    fv_connection *from = ends.a.connection;
    fv_remote_region word = ends.b.remote;
    const uint32_t feature = FV_FEATURE_ATOMICS;

    word.access |= FV_REMOTE_ATOMIC;
    check(feature, &ends, fv_connection_fetch_add(from, &word, 0, 1, NULL, 0));
    check(feature, &ends, fv_connection_compare_swap(from, &word, 0, 0, 1, NULL, 0));
    check(feature, &ends, fv_connection_masked_fetch_add(from, &word, 0, 1, 0x80, NULL, 0));
    check(feature, &ends, fv_connection_masked_compare_swap(from, &word, 0, 0, 0, 1, 1, NULL, 0));
    still_works_and_release(&ends);
}

TEST(grants)
{
    pair ends = pair_connected(NULL);
    fv_remote_region granted;
    fv_region *region;

    assert_ok(fv_region_alloc(ends.a.device, 64, FV_REGION_GRANTABLE, &region));
    check(FV_FEATURE_GRANTS, &ends,
          fv_connection_grant(ends.a.connection, region, 0, 8, FV_REMOTE_READ, &granted, 0));
    still_works_and_release(&ends);
    assert_ok(fv_region_release(region));
}

static void check_endpoints(int result)
{
    if (device_has(FV_FEATURE_ENDPOINTS))
        assert_ok(result);
    else
        assert_fails(result, EOPNOTSUPP, "dial and listen");
}

TEST(endpoints)
{
    fv_device *device = open_device();
    fv_connection *connection;
    fv_listener *listener;
    fv_endpoint endpoint = {.qp_num = 1, .lid = 1};
    fv_group *group;

    assert_ok(fv_connection_create(device, NULL, &connection));
    check_endpoints(fv_connection_endpoint(connection, &endpoint));
    check_endpoints(fv_connection_connect(connection, &endpoint));
    check_endpoints(fv_group_create(device, 0, 1, NULL, &group));
    check_endpoints(
        fv_device_listen(device, "127.0.0.1", 0, OPTIONS(.setup = FV_SETUP_PINGPONG), &listener));
    fv_listener_release(listener);
    fv_group_release(group);
    fv_connection_release(connection);
    fv_device_release(device);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(immediates),
        cmocka_unit_test(atomics),
        cmocka_unit_test(grants),
        cmocka_unit_test(endpoints),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
