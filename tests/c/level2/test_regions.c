/* Registering and closing memory, and granting parts of it. */
#include <sys/mman.h>
#include <unistd.h>

#include "pair.h"

static int64_t write_64(const pair *ends, const fv_remote_region *remote)
{
    return fv_connection_write(ends->a.connection, ends->a.region, 0, 64, remote, 0, 0, 0);
}

TEST(remote_access_is_off_unless_asked_for)
{
    pair ends = pair_open();
    fv_remote_region remote;
    fv_region *region;

    assert_ok(fv_region_register(ends.a.device, ends.a.memory, 64, 0, &region));
    assert_fails(fv_region_remote(region, &remote), EACCES, "remote access");
    assert_ok(fv_region_release(region));
    assert_fails(fv_region_alloc(ends.a.device, 64, FV_REGION_READ_ONLY | FV_REMOTE_WRITE, &region),
                 EINVAL, "read-only");
    assert_fails(fv_region_alloc(ends.a.device, 64, 0x80000, &region), EINVAL, "0x80000");
    assert_fails(fv_region_register_address(ends.a.device, UINT64_MAX - 7, 64, 0, &region), EINVAL,
                 "last address");
    pair_release(&ends);
}

TEST(read_only_memory_is_a_source_and_no_destination)
{
    static const char text[1000] = "constant";
    pair ends = pair_connected(NULL);
    fv_connection *connection = ends.a.connection;
    fv_region *region;

    assert_ok(fv_region_register(ends.a.device, (void *)text, sizeof(text),
                                 FV_REGION_READ_ONLY | FV_REGION_RELAXED_ORDERING, &region));
    assert_fails(fv_connection_read(connection, region, 0, 8, &ends.b.remote, 0, 0), EACCES,
                 "read-only");
    assert_done(connection,
                fv_connection_write(connection, region, 0, sizeof(text), &ends.b.remote, 0, 0, 0));
    assert_string_equal((char *)ends.b.memory, text);
    assert_ok(fv_region_release(region));
    pair_release(&ends);
}

TEST(an_empty_region_takes_empty_transfers)
{
    pair ends = pair_connected(NULL);
    fv_remote_region remote;
    fv_region *from, *to;

    assert_ok(fv_region_register(ends.a.device, NULL, 0, 0, &from));
    assert_ok(fv_region_alloc(ends.b.device, 0, FV_REMOTE_WRITE, &to));
    assert_ok(fv_region_remote(to, &remote));
    assert_done(ends.a.connection,
                fv_connection_write(ends.a.connection, from, 0, 0, &remote, 0, 0, 0));
    if (device_has(FV_FEATURE_IMMEDIATES)) {
        assert_ok(fv_connection_write(ends.a.connection, from, 0, 0, &remote, 0, FV_POST_IMM, 3));
        assert_int_equal(expect_text(ends.b.connection, "").imm, 3);
        assert_ok(fv_connection_drain(ends.a.connection, LONG_WAIT));
    }
    assert_ok(fv_region_release(from));
    assert_ok(fv_region_release(to));
    pair_release(&ends);
}

TEST(a_region_in_use_cannot_close)
{
    pair ends = pair_connected(OPTIONS(.recv_depth = 1));
    fv_connection *connection = ends.a.connection;

    assert_done(connection, send_text(connection, "fills the ring"));
    assert_ok(fv_connection_send(connection, ends.a.region, 0, 0, 0, 0));
    assert_fails(fv_region_close(ends.a.region), EBUSY, "unfinished work");
    assert_fails(fv_region_release(ends.a.region), EBUSY, "unfinished work");
    expect_text(ends.b.connection, "fills the ring");
    /* Nobody has waited for the send, yet it no longer counts once it is done. */
    assert_soon(fv_region_close(ends.a.region) == 0);
    assert_ok(fv_region_close(ends.a.region));
    assert_fails(write_64(&ends, &ends.b.remote), EBADF, "region is closed");
    pair_release(&ends);
}

TEST(a_closed_region_is_out_of_a_peers_reach)
{
    pair ends = pair_connected(NULL);

    assert_ok(fv_region_close(ends.b.region));
    assert_fails(outcome(ends.a.connection, write_64(&ends, &ends.b.remote)), EIO,
                 "closed or revoked");
    assert_true(is_zero(ends.b.memory, MEMORY));
    pair_release(&ends);
}

TEST(a_raw_address_carries_data)
{
    pair ends = pair_connected(NULL);
    fv_region *region;

    assert_ok(fv_region_register_address(ends.a.device, (uintptr_t)ends.a.memory, 64, 0, &region));
    assert_null(fv_region_data(region));
    assert_done(ends.a.connection,
                fv_connection_write(ends.a.connection, region, 0, 8, &ends.b.remote, 0, 0, 0));
    assert_memory_equal(ends.b.memory, ends.a.memory, 8);
    assert_ok(fv_region_release(region));
    pair_release(&ends);
}

TEST(scattered_pages_are_one_range_at_a_chosen_address)
{
    const uint64_t page = (uint64_t)sysconf(_SC_PAGESIZE), iova = 0x7000000;
    const uint64_t offsets[] = {5 * page, 0, 2 * page};
    pair ends = pair_connected(NULL);
    fv_region *pool, *pages;
    fv_remote_region remote;

    assert_ok(fv_region_alloc(ends.b.device, 6 * page, FV_REGION_SHARED, &pool));

    uint8_t *base = fv_region_data(pool);

    assert_ok(fv_region_register_pages(ends.b.device, base, offsets, 3, page, iova, FV_REMOTE_WRITE,
                                       &pages));
    assert_ok(fv_region_remote(pages, &remote));
    assert_int_equal(remote.address, iova);
    assert_done(ends.a.connection, fv_connection_write(ends.a.connection, ends.a.region, 0,
                                                       3 * page, &remote, 0, 0, 0));
    for (int i = 0; i < 3; i++)
        assert_memory_equal(base + offsets[i], ends.a.memory + i * page, page);
    assert_true(is_zero(base + page, page) && is_zero(base + 3 * page, 2 * page));

    /* It keeps the pages alive, and is a source too, inline or not. */
    assert_ok(fv_region_release(pool));
    for (uint64_t size = 8; size <= 800; size *= 100) {
        assert_done(ends.b.connection, fv_connection_write(ends.b.connection, pages, page - 4, size,
                                                           &ends.a.remote, MEMORY - size, 0, 0));
        assert_memory_equal(ends.a.memory + MEMORY - size, ends.a.memory + page - 4, size);
    }
    assert_ok(fv_region_release(pages));
    pair_release(&ends);
}

TEST(pages_must_be_shared_aligned_and_there)
{
    const size_t page = (size_t)sysconf(_SC_PAGESIZE);
    pair ends = pair_open();
    fv_device *device = ends.a.device;
    char *shared = mmap(NULL, 2 * page, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    fv_region *region;

    assert_fails(
        fv_region_register_pages(device, ends.a.memory, &(uint64_t){0}, 1, page, 0, 0, &region),
        EINVAL, "private memory");
    assert_fails(fv_region_register_pages(device, shared, &(uint64_t){8}, 1, page, 0, 0, &region),
                 EINVAL, "offset 8");
    assert_fails(fv_region_register_pages(device, shared, &(uint64_t){0}, 1, 100, 0, 0, &region),
                 EINVAL, "multiples");
    munmap(shared + page, page);
    assert_fails(
        fv_region_register_pages(device, shared, &(uint64_t){0}, 1, 2 * page, 0, 0, &region),
        ENOMEM, "not mapped");
    munmap(shared, page);
    pair_release(&ends);
}

static fv_region *grant_128(const pair *ends, fv_remote_region *granted)
{
    fv_region *region;

    assert_ok(
        fv_region_register(ends->b.device, ends->b.memory, 4096, FV_REGION_GRANTABLE, &region));
    assert_done(ends->b.connection, fv_connection_grant(ends->b.connection, region, 256, 128,
                                                        FV_REMOTE_WRITE, granted, 0));
    return region;
}

TEST(a_grant_works_until_it_is_revoked)
{
    pair ends = pair_connected(NULL);
    fv_remote_region granted;
    fv_region *region = grant_128(&ends, &granted);

    assert_done(ends.a.connection, write_64(&ends, &granted));
    assert_memory_equal(ends.b.memory + 256, ends.a.memory, 64);
    assert_fails(fv_region_close(region), EBUSY, "grant");
    assert_done(ends.b.connection, fv_connection_revoke(ends.b.connection, &granted, 0));
    assert_fails(fv_connection_revoke(ends.b.connection, &granted, 0), EINVAL, "has revoked");
    memset(ends.b.memory, 0, 4096);
    assert_fails(outcome(ends.a.connection, write_64(&ends, &granted)), EIO, "refused the key");
    assert_true(is_zero(ends.b.memory, MEMORY));
    assert_ok(fv_region_release(region));
    pair_release(&ends);
}

TEST(a_grant_is_good_on_its_connection_alone_and_ends_with_it)
{
    pair ends = pair_connected(NULL), other = ends;
    fv_remote_region granted;
    fv_region *region = grant_128(&ends, &granted);

    assert_fails(
        fv_connection_grant(ends.b.connection, ends.b.region, 0, 8, FV_REMOTE_READ, &granted, 0),
        EACCES, "grantable");
    assert_ok(fv_connection_create(ends.a.device, NULL, &other.a.connection));
    assert_ok(fv_connection_create(ends.b.device, NULL, &other.b.connection));
    connect_both(other.a.connection, other.b.connection);
    assert_fails(outcome(other.a.connection, write_64(&other, &granted)), EIO, "refused the key");
    assert_true(is_zero(ends.b.memory, MEMORY));
    fv_connection_release(other.a.connection);
    fv_connection_release(other.b.connection);
    fv_connection_abort(ends.b.connection);
    assert_ok(fv_region_release(region));
    pair_release(&ends);
}

TEST(closing_a_device_closes_all_that_was_made_from_it)
{
    pair ends = pair_by_dialling("127.0.0.1", NULL);
    fv_connection *connection;
    fv_listener *listener;
    fv_group *group = NULL;

    assert_ok(fv_device_listen(ends.a.device, "127.0.0.1", 0, NULL, &listener));
    if (device_has(FV_FEATURE_ENDPOINTS))
        assert_ok(fv_group_create(ends.a.device, 0, 1, NULL, &group));
    fv_device_close(ends.a.device);
    assert_int_equal(device_info(ends.a.device).registered, 0);
    assert_fails(send_text(ends.a.connection, ""), EBADF, "closed");
    assert_fails(fv_listener_accept(listener, LONG_WAIT, &connection), EBADF, "closed");
    if (group)
        assert_fails(fv_group_connection(group, 0, &connection), EBADF, "closed");
    assert_fails(fv_region_remote(ends.a.region, &ends.a.remote), EBADF, "closed");
    assert_fails(fv_connection_create(ends.a.device, NULL, &connection), EBADF, "closed");
    assert_int_equal(ends.a.memory[0], 1);
    pair_release(&ends);
    fv_listener_release(listener);
    fv_group_release(group);
}

TEST(a_default_connection_fits_in_a_mebibyte)
{
    fv_device *device = open_device();
    fv_connection *connection;

    assert_ok(fv_connection_create(device, NULL, &connection));
    /* This leaves room for the queues. */
    assert_in_range(device_info(device).registered, 1, 769 << 10);
    fv_device_release(device);
    fv_connection_release(connection);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(remote_access_is_off_unless_asked_for),
        cmocka_unit_test(read_only_memory_is_a_source_and_no_destination),
        cmocka_unit_test(an_empty_region_takes_empty_transfers),
        cmocka_unit_test(a_region_in_use_cannot_close),
        cmocka_unit_test(a_closed_region_is_out_of_a_peers_reach),
        cmocka_unit_test(a_raw_address_carries_data),
        cmocka_unit_test(scattered_pages_are_one_range_at_a_chosen_address),
        cmocka_unit_test(pages_must_be_shared_aligned_and_there),
        TEST_NEEDING(FV_FEATURE_GRANTS, a_grant_works_until_it_is_revoked),
        TEST_NEEDING(FV_FEATURE_GRANTS, a_grant_is_good_on_its_connection_alone_and_ends_with_it),
        cmocka_unit_test(closing_a_device_closes_all_that_was_made_from_it),
        cmocka_unit_test(a_default_connection_fits_in_a_mebibyte),
    };

    return run_tests_needing(0, tests);
}
