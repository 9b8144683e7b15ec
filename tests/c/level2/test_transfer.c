/* Sends, writes, reads and batches: what arrives, and in which order. */
#include <poll.h>

#include "pair.h"

#include "base/compiler.h"

TEST(sends_of_every_size_arrive_whole)
{
    static const uint32_t sizes[] = {0, 1, 2, 3, 4, 7, 8, 16, 17, 32, 33, 63, 128, 129, 1000, 4096};
    pair ends = pair_connected(NULL);
    uint8_t data[4096];
    fv_message message;

    for (size_t i = 0; i < 2 * FVI_COUNT(sizes); i++) {
        uint32_t size = sizes[i / 2];

        assert_done(
            ends.a.connection,
            i % 2 ? fv_connection_send(ends.a.connection, ends.a.region, i, size, 0, 0)
                  : fv_connection_send_bytes(ends.a.connection, ends.a.memory + i, size, 0, 0));
        assert_ok(fv_connection_recv(ends.b.connection, &message, data, sizeof(data), LONG_WAIT));
        assert_int_equal(message.kind, FV_MESSAGE_SEND);
        assert_int_equal(message.length, size);
        assert_memory_equal(data, ends.a.memory + i, size);
    }
    pair_release(&ends);
}

TEST(an_immediate_of_zero_differs_from_none)
{
    pair ends = pair_connected(NULL);

    assert_ok(send_text(ends.a.connection, "none"));
    assert_ok(fv_connection_send_bytes(ends.a.connection, "zero", 4, FV_POST_IMM, 0));
    assert_ok(fv_connection_send_bytes(ends.a.connection, "some", 4, FV_POST_IMM, 0x89abcdef));
    assert_false(expect_text(ends.b.connection, "none").has_imm);

    fv_message zero = expect_text(ends.b.connection, "zero");

    assert_true(zero.has_imm && zero.imm == 0);
    assert_int_equal(expect_text(ends.b.connection, "some").imm, 0x89abcdef);
    pair_release(&ends);
}

/* What a plain verbs program sees of us: no header, and an immediate in network order. */
TEST(a_plain_verbs_peer_sees_the_bytes_alone)
{
    pair ends = pair_open();
    fv_device *device = ends.b.device;
    fv_device_info port;
    fv_endpoint ours;
    fv_cq *cq;
    fv_qp *qp;
    fv_mr *mr;
    fv_wc wc;

    assert_ok(fv_connection_create(ends.a.device, NULL, &ends.a.connection));
    assert_ok(fv_connection_endpoint(ends.a.connection, &ours));
    assert_ok(fv_device_query(device, &port, sizeof(port)));
    assert_ok(fv_reg_mr(fv_device_pd(device), ends.b.memory, 64, FV_ACCESS_LOCAL_WRITE, &mr));
    assert_ok(fv_create_cq(fv_device_context(device), 4, NULL, NULL, 0, &cq));

    fv_qp_init init = {.send_cq = cq,
                       .recv_cq = cq,
                       .cap = {1, 1, 1, 1, 0},
                       .qp_type = FV_QPT_RC,
                       .comp_mask = FV_QP_INIT_ATTR_PD,
                       .pd = fv_device_pd(device)};
    fv_qp_attr attr = {
        .qp_state = FV_QPS_INIT,
        .port_num = (uint8_t)port.port,
        .path_mtu = FV_MTU_1024,
        .dest_qp_num = ours.qp_num,
        .min_rnr_timer = 12,
        .ah_attr = {.grh = {.dgid = ours.gid,
                            .sgid_index = (uint8_t)port.gid_index,
                            .hop_limit = 1},
                    .dlid = ours.lid,
                    .is_global = 1,
                    .port_num = (uint8_t)port.port},
    };
    fv_sge sge = {(uintptr_t)ends.b.memory, 64, fv_mr_lkey(mr)};

    assert_ok(fv_create_qp(fv_device_context(device), &init, &qp));
    assert_ok(
        fv_modify_qp(qp, &attr, FV_QP_STATE | FV_QP_PKEY_INDEX | FV_QP_PORT | FV_QP_ACCESS_FLAGS));
    assert_ok(fv_post_recv(qp, &(fv_recv_wr){.sg_list = &sge, .num_sge = 1}, NULL));
    attr.qp_state = FV_QPS_RTR;
    assert_ok(fv_modify_qp(qp, &attr,
                           FV_QP_STATE | FV_QP_AV | FV_QP_PATH_MTU | FV_QP_DEST_QPN | FV_QP_RQ_PSN |
                               FV_QP_MAX_DEST_RD_ATOMIC | FV_QP_MIN_RNR_TIMER));
    assert_ok(fv_connection_connect(ends.a.connection, &(fv_endpoint){.qp_num = fv_qp_num(qp),
                                                                      .lid = (uint16_t)port.lid,
                                                                      .gid = port.gid,
                                                                      .mtu = 1024}));

    assert_done(ends.a.connection,
                fv_connection_send_bytes(ends.a.connection, "bare", 4, FV_POST_IMM, 0x89abcdef));
    assert_soon(assert_ok(fv_poll_cq(cq, 1, &wc)));
    assert_int_equal(wc.byte_len, 4);
    assert_memory_equal(ends.b.memory, "bare", 4);
    assert_memory_equal(&wc.imm_data_invalidated_rkey_union, "\x89\xab\xcd\xef", 4);
    assert_ok(fv_destroy_qp(qp));
    assert_ok(fv_destroy_cq(cq));
    assert_ok(fv_dereg_mr(mr));
    pair_release(&ends);
}

TEST(a_write_notifies_once_it_has_landed)
{
    pair ends = pair_connected(NULL);
    fv_message message;

    assert_ok(fv_connection_write(ends.a.connection, ends.a.region, 7, 100001, &ends.b.remote, 11,
                                  FV_POST_IMM, 7));
    assert_ok(fv_connection_recv(ends.b.connection, &message, NULL, 0, LONG_WAIT));
    assert_int_equal(message.kind, FV_MESSAGE_WRITE);
    assert_int_equal(message.imm, 7);
    assert_memory_equal(ends.b.memory + 11, ends.a.memory + 7, 100001);
    assert_true(is_zero(ends.b.memory, 11) && is_zero(ends.b.memory + 100012, MEMORY - 100012));
    pair_release(&ends);
}

TEST(unregistered_bytes_may_be_reused_at_once)
{
    pair ends = pair_connected(OPTIONS(.send_depth = 4));
    uint8_t *bytes = malloc(MEMORY);

    fill_pattern(bytes, MEMORY);
    assert_ok(
        fv_connection_write_bytes(ends.a.connection, bytes, MEMORY - 1, &ends.b.remote, 0, 0, 0));
    memset(bytes, 0, MEMORY);
    free(bytes);
    assert_ok(fv_connection_drain(ends.a.connection, LONG_WAIT));
    assert_memory_equal(ends.b.memory, ends.a.memory, MEMORY - 1);
    assert_int_equal(ends.b.memory[MEMORY - 1], 0);
    pair_release(&ends);
}

/* Small enough to go inline, too, which would take the bytes before the read had brought them. */
TEST(a_write_behind_a_read_sends_what_was_read)
{
    pair ends = pair_connected(NULL);
    fv_connection *connection = ends.b.connection;

    for (uint64_t round = 0; round < 50; round++) {
        uint64_t size = round % 2 ? 8 : 32768;

        memset(ends.b.memory, 0, size);
        assert_ok(fv_connection_read(connection, ends.b.region, 0, size, &ends.a.remote, round, 0));
        assert_done(connection, fv_connection_write(connection, ends.b.region, 0, size,
                                                    &ends.a.remote, MEMORY / 2, 0, 0));
        assert_memory_equal(ends.a.memory + MEMORY / 2, ends.a.memory + round, size);
    }
    pair_release(&ends);
}

enum { PAGES = 1000, PAGE = 256 };
static uint64_t offsets[PAGES], remote_offsets[PAGES], lengths[PAGES];

static fv_batch scattered(void)
{
    for (uint64_t i = 0; i < PAGES; i++) {
        offsets[i] = i * PAGE;
        remote_offsets[i] = i * 377 % PAGES * PAGE;
        lengths[i] = i % (PAGE + 1);
    }
    return (fv_batch){PAGES, offsets, remote_offsets, lengths, 0};
}

TEST(a_batch_scatters_and_gathers)
{
    pair ends = pair_connected(OPTIONS(.send_depth = 16));
    fv_batch batch = scattered();

    assert_done(ends.a.connection,
                fv_connection_write_many(ends.a.connection, ends.a.region, 5, MEMORY - 5,
                                         &ends.b.remote, &batch, 0, 0));
    for (int i = 0; i < PAGES; i++) {
        assert_memory_equal(ends.b.memory + remote_offsets[i], ends.a.memory + 5 + offsets[i],
                            lengths[i]);
        assert_true(is_zero(ends.b.memory + remote_offsets[i] + lengths[i], PAGE - lengths[i]));
    }
    batch.lengths = NULL;
    batch.length = PAGE;
    assert_done(ends.a.connection, fv_connection_read_many(ends.a.connection, ends.a.region, 0,
                                                           MEMORY, &ends.b.remote, &batch, 0));
    for (int i = 0; i < PAGES; i++)
        assert_memory_equal(ends.a.memory + offsets[i], ends.b.memory + remote_offsets[i], PAGE);
    pair_release(&ends);
}

/* The sender makes no further call, as if it had gone into an MPI barrier. */
TEST(a_backlog_drains_with_nobody_waiting)
{
    pair ends = pair_connected(OPTIONS(.send_depth = 8));
    fv_batch batch = scattered();

    for (int round = 0; round < 3; round++) {
        assert_ok(fv_connection_write_many(ends.a.connection, ends.a.region, 0, MEMORY,
                                           &ends.b.remote, &batch, 0, 0));
        assert_ok(send_text(ends.a.connection, ""));
        assert_ok(receive_nothing(ends.b.connection, LONG_WAIT));
        assert_memory_equal(ends.b.memory + remote_offsets[PAGES - 1],
                            ends.a.memory + offsets[PAGES - 1], lengths[PAGES - 1]);
    }
    pair_release(&ends);
}

TEST(an_empty_batch_still_notifies)
{
    pair ends = pair_connected(NULL);

    assert_ok(fv_connection_write_many(ends.a.connection, ends.a.region, 0, 0, &ends.b.remote,
                                       &(fv_batch){0}, FV_POST_IMM, 9));
    assert_int_equal(expect_text(ends.b.connection, "").imm, 9);
    pair_release(&ends);
}

TEST(bad_arguments_post_nothing)
{
    pair ends = pair_connected(NULL);
    fv_connection *connection = ends.a.connection;
    fv_region *region = ends.a.region;
    fv_remote_region remote = ends.b.remote, read_only = remote;
    fv_batch batch = scattered();

    read_only.access = FV_REMOTE_READ;
    remote_offsets[998] = UINT64_MAX - 1;
    assert_fails(fv_connection_write(connection, region, 1, MEMORY, &remote, 0, 0, 0), ERANGE,
                 "local");
    assert_fails(fv_connection_write(connection, region, UINT64_MAX, 2, &remote, 0, 0, 0), ERANGE,
                 "local");
    assert_fails(fv_connection_read(connection, region, 0, 8, &remote, MEMORY - 7, 0), ERANGE,
                 "remote");
    assert_fails(fv_connection_write(connection, region, 0, 8, &read_only, 0, 0, 0), EACCES,
                 "writes");
    assert_fails(fv_connection_write(connection, ends.b.region, 0, 8, &remote, 0, 0, 0), EINVAL,
                 "another");
    assert_fails(fv_connection_read(connection, region, 0, 8, &remote, 0, FV_POST_IMM), EINVAL,
                 "flags");
    assert_fails(fv_connection_send(connection, region, 0, 4097, 0, 0), EMSGSIZE,
                 "max_message, 4096");
    if (device_has(FV_FEATURE_ATOMICS))
        assert_fails(fv_connection_fetch_add(connection, &remote, 4, 1, NULL, 0), EINVAL,
                     "aligned");
    assert_fails(fv_connection_write_many(connection, region, 0, MEMORY, &remote, &batch, 0, 0),
                 ERANGE, "transfer 998");
    assert_fails(fv_connection_wait(connection, 1, 0), EINVAL, "never given");
    assert_done(connection, send_text(connection, "still working"));
    assert_true(is_zero(ends.b.memory, MEMORY));
    pair_release(&ends);
}

TEST(a_message_that_does_not_fit_stays_in_line)
{
    pair ends = pair_connected(NULL);
    fv_message message;
    char small[4];

    assert_ok(send_text(ends.a.connection, "too long"));
    assert_fails(fv_connection_recv(ends.b.connection, &message, small, sizeof(small), LONG_WAIT),
                 EMSGSIZE, "8 bytes");
    assert_int_equal(message.length, 8);
    expect_text(ends.b.connection, "too long");
    pair_release(&ends);
}

TEST(several_messages_are_taken_at_once_while_they_fit)
{
    static const char *const texts[] = {"one", "", "three", "four", "sixteen", "last"};
    pair ends = pair_connected(NULL);
    fv_connection *reader = ends.b.connection;
    fv_message messages[8];
    char data[16] = "";

    assert_fails(fv_connection_recv_many(reader, messages, 0, data, 16, 0), EINVAL, "at least 1");
    assert_fails(fv_connection_recv_many(reader, messages, 8, data, 16, 0), ETIMEDOUT, "message");
    for (size_t i = 0; i < FVI_COUNT(texts); i++)
        assert_ok(fv_connection_send_bytes(ends.a.connection, texts[i], strlen(texts[i]), 0, 0));
    assert_ok(fv_connection_drain(ends.a.connection, LONG_WAIT));

    assert_int_equal(fv_connection_recv_many(reader, messages, 3, data, 16, LONG_WAIT), 3);
    assert_string_equal(data, "onethree");
    assert_true(messages[0].length == 3 && messages[1].length == 0 && messages[2].length == 5);
    assert_int_equal(fv_connection_recv_many(reader, messages, 8, data, 10, 0), 1);
    assert_fails(fv_connection_recv_many(reader, messages, 8, data, 6, 0), EMSGSIZE, "7 bytes");
    assert_int_equal(messages[0].length, 7);
    assert_int_equal(fv_connection_recv_many(reader, messages, 8, data, 11, 0), 2);
    assert_string_equal(data, "sixteenlast");
    pair_release(&ends);
}

TEST(a_full_ring_stalls_the_sender_and_loses_nothing)
{
    pair ends =
        pair_connected(OPTIONS(.recv_depth = 2, .backlog = 4, .post_timeout_ns = SHORT_WAIT));
    fv_connection *connection = ends.a.connection;
    const char *texts[] = {"0", "1", "2", "3", "4", "5"};

    for (int i = 0; i < 6; i++) {
        int64_t ticket = assert_ok(send_text(connection, texts[i]));

        if (i < 2)
            assert_done(connection, ticket);
    }
    assert_fails(fv_connection_drain(connection, SHORT_WAIT), ETIMEDOUT, "receive buffers");
    assert_fails(send_text(connection, "6"), ETIMEDOUT, "nothing was posted");
    assert_fails(fv_connection_send_bytes(connection, "6", 1, FV_POST_NO_WAIT, 0), EAGAIN, "full");
    assert_int_equal(info_of(connection).pending_send, 4);
    assert_int_equal(fv_connection_finished(connection), 2);
    assert_soon(info_of(ends.b.connection).messages == 2);
    assert_int_equal(info_of(ends.b.connection).pending_receive, 0);
    for (int i = 0; i < 6; i++)
        expect_text(ends.b.connection, texts[i]);
    assert_ok(fv_connection_drain(connection, LONG_WAIT));
    assert_int_equal(info_of(connection).pending_send, 0);
    assert_int_equal(info_of(ends.b.connection).pending_receive, 2);
    pair_release(&ends);
}

/* With no RNR retries, a message that found no buffer would fail. */
TEST(each_message_that_is_read_makes_room_for_another_at_once)
{
    enum { DEPTH = 64 };
    pair ends = pair_connected(OPTIONS(.recv_depth = DEPTH, .rnr_retry = FV_OPTION_ZERO));

    for (int i = 0; i < DEPTH; i++)
        assert_ok(send_text(ends.a.connection, "full"));
    assert_ok(fv_connection_drain(ends.a.connection, LONG_WAIT));
    for (int i = 0; i < DEPTH; i++) {
        expect_text(ends.b.connection, "full");
        assert_done(ends.a.connection, send_text(ends.a.connection, "again"));
    }
    for (int i = 0; i < DEPTH; i++)
        expect_text(ends.b.connection, "again");
    pair_release(&ends);
}

TEST(the_smaller_of_each_limit_is_used)
{
    pair ends = pair_open();

    pair_connect(&ends, OPTIONS(.psn = 0xfffffe, .max_rd_atomic = 2),
                 OPTIONS(.mtu = 1024, .max_message = 100));
    for (int side = 0; side < 2; side++) {
        fv_connection_info info = info_of(side ? ends.a.connection : ends.b.connection);

        assert_int_equal(info.mtu, 1024);
        assert_int_equal(info.max_message, 100);
        assert_int_equal(info.max_rd_atomic, 2);
    }
    assert_done(ends.a.connection, fv_connection_write(ends.a.connection, ends.a.region, 0, 65536,
                                                       &ends.b.remote, 0, 0, 0));
    assert_done(ends.b.connection, fv_connection_read(ends.b.connection, ends.b.region, 65536,
                                                      65536, &ends.a.remote, 65536, 0));
    assert_memory_equal(ends.b.memory, ends.a.memory, 131072);
    pair_release(&ends);
}

static bool is_readable(int fd, int timeout_ms)
{
    return poll(&(struct pollfd){fd, POLLIN, 0}, 1, timeout_ms) == 1;
}

TEST(an_armed_descriptor_tells_of_each_change)
{
    pair ends = pair_connected(NULL);
    fv_connection *connection = ends.b.connection;
    int fd = (int)assert_ok(fv_connection_fd(connection));

    for (int round = 0; round < 4; round++) {
        assert_ok(fv_connection_arm(connection));
        assert_false(is_readable(fd, 0));
        assert_done(ends.a.connection, send_text(ends.a.connection, "wake"));
        /* Even if another waiter is the one to find the message. */
        if (round % 2)
            assert_soon(info_of(connection).messages);
        assert_true(is_readable(fd, 60000));
        expect_text(connection, "wake");
        /* The device's own event may trail the message. */
        assert_soon(!assert_ok(fv_connection_arm(connection)) && !is_readable(fd, 20));
    }
    fv_connection_abort(connection);
    assert_true(is_readable(fd, 0));
    pair_release(&ends);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(sends_of_every_size_arrive_whole),
        TEST_NEEDING(FV_FEATURE_IMMEDIATES, an_immediate_of_zero_differs_from_none),
        TEST_NEEDING(FV_FEATURE_ENDPOINTS, a_plain_verbs_peer_sees_the_bytes_alone),
        TEST_NEEDING(FV_FEATURE_IMMEDIATES, a_write_notifies_once_it_has_landed),
        cmocka_unit_test(unregistered_bytes_may_be_reused_at_once),
        cmocka_unit_test(a_write_behind_a_read_sends_what_was_read),
        cmocka_unit_test(a_batch_scatters_and_gathers),
        cmocka_unit_test(a_backlog_drains_with_nobody_waiting),
        TEST_NEEDING(FV_FEATURE_IMMEDIATES, an_empty_batch_still_notifies),
        cmocka_unit_test(bad_arguments_post_nothing),
        cmocka_unit_test(a_message_that_does_not_fit_stays_in_line),
        cmocka_unit_test(several_messages_are_taken_at_once_while_they_fit),
        cmocka_unit_test(a_full_ring_stalls_the_sender_and_loses_nothing),
        cmocka_unit_test(each_message_that_is_read_makes_room_for_another_at_once),
        cmocka_unit_test(the_smaller_of_each_limit_is_used),
        cmocka_unit_test(an_armed_descriptor_tells_of_each_change),
    };

    return run_tests_needing(0, tests);
}
