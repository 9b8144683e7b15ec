/* Injected faults and the trace. */
#include <stdio.h>
#include <unistd.h>

#include "pair.h"

#define set_faults(...)                                                                            \
    assert_ok(fv_soft_set_faults(&(fv_soft_faults){.size = sizeof(fv_soft_faults), __VA_ARGS__}))

static uint32_t port_state(void)
{
    fv_port_attr port;

    assert_ok(fv_query_port(left.context, 1, &port, sizeof port));
    return port.state;
}

TEST(the_nth_request_fails_with_the_given_status_and_has_no_effect)
{
    const uint32_t expected[] = {FV_WC_SUCCESS, FV_WC_REM_ACCESS_ERR, FV_WC_WR_FLUSH_ERR};

    make_connected_pair(FV_QPT_RC);
    set_faults(.fail_request = 2, .fail_status = FV_WC_REM_ACCESS_ERR);
    for (size_t i = 0; i < 3; i++)
        post(&a, request(&a, FV_WR_RDMA_WRITE, 8 * i, 8));
    for (size_t i = 0; i < 3; i++)
        assert_int_equal(await(a.sends).status, expected[i]);
    assert_memory_equal(right.memory, left.memory, 8);
    assert_memory_equal(right.memory + 8, (char[16]){0}, 16);
    assert_mentions(explanation(&a), "injected");
}

TEST(a_port_that_comes_back_in_time_loses_nothing)
{
    fv_wc wc;

    make_connected_pair(FV_QPT_RC);
    set_faults(.port_down = 1);
    assert_int_equal(await_event(&left), FV_EVENT_PORT_ERR);
    assert_int_equal(port_state(), FV_PORT_DOWN);
    post(&a, request(&a, FV_WR_RDMA_WRITE, 0, 8));
    assert_int_equal(fv_poll_cq(a.sends, 1, &wc), 0);
    assert_ok(fv_soft_set_faults(NULL));
    assert_int_equal(await_event(&left), FV_EVENT_PORT_ACTIVE);
    assert_int_equal(port_state(), FV_PORT_ACTIVE);
    assert_int_equal(await(a.sends).status, FV_WC_SUCCESS);
}

TEST(a_port_that_stays_down_exceeds_the_retries)
{
    make_pair(FV_QPT_RC);
    a.attr.timeout = 8;
    connect_pair(&a, &b);
    set_faults(.port_down_at = 2);
    assert_int_equal(run(&a, request(&a, FV_WR_RDMA_WRITE, 0, 8)), FV_WC_SUCCESS);
    assert_int_equal(run(&a, request(&a, FV_WR_RDMA_WRITE, 0, 8)), FV_WC_RETRY_EXC_ERR);
    assert_mentions(explanation(&a), "port is down");
}

TEST(a_delayed_completion_wakes_a_sleeper_when_it_is_due)
{
    int64_t start = fvi_now(), delay = 30 * FVI_MILLISECOND;

    make_connected_pair(FV_QPT_RC);
    set_faults(.delay_ns = delay);
    post_receive(&b, 0, 8);
    assert_ok(fv_req_notify_cq(b.receives, 0));
    post(&a, request(&a, FV_WR_SEND, 0, 8));
    await_readable(fv_comp_channel_fd(b.channel));
    assert_true(fvi_now() - start >= delay);
    assert_int_equal(await(b.receives).status, FV_WC_SUCCESS);
}

TEST(clearing_a_delay_shows_its_completions_in_order)
{
    fv_wc wc;

    make_connected_pair(FV_QPT_RC);
    set_faults(.delay_ns = INT64_MAX);
    for (size_t i = 0; i < 3; i++)
        post(&a, request(&a, FV_WR_RDMA_WRITE, i, 1));
    for (int i = 0; i < 3; i++)
        assert_int_equal(fv_poll_cq(a.sends, 1, &wc), 0);
    assert_ok(fv_soft_set_faults(NULL));
    for (size_t i = 0; i < 3; i++)
        assert_int_equal(await(a.sends).wr_id, i);
}

/* A bit for each of 63 datagrams that arrives. */
static uint64_t survivors(uint64_t seed)
{
    uint64_t arrived = 0;
    uint32_t number;
    fv_ah *ah;

    make_connected_pair(FV_QPT_UD);
    assert_ok(fv_create_ah(left.pd, &a.attr.ah_attr, &ah));
    set_faults(.lose_ud = 0.25, .seed = seed);
    for (uint32_t i = 0; i < DEPTH; i++) {
        if (i == DEPTH - 1)
            assert_ok(fv_soft_set_faults(NULL));
        post_receive(&b, 0, SIZE);
        assert_int_equal(run(&a, datagram(ah, 0, i)), FV_WC_SUCCESS);
    }
    while ((number = await(b.receives).byte_len - GRH) < DEPTH - 1)
        arrived |= UINT64_C(1) << number;
    assert_ok(fv_destroy_ah(ah));
    destroy_pair(NULL);
    return arrived;
}

TEST(a_seed_chooses_which_datagrams_are_lost)
{
    uint64_t first = survivors(7);

    assert_in_range(__builtin_popcountll(first), 36, 58);
    assert_int_equal(survivors(7), first);
    assert_int_not_equal(survivors(8), first);
}

TEST(a_locked_memory_limit_counts_each_regions_whole_pages)
{
    const size_t page = (size_t)getpagesize();
    fv_mr *first, *second;

    left = open_host("soft0", SIZE);
    unsigned char *aligned = left.memory + (page - (uintptr_t)left.memory % page) % page;
    size_t pinned = SIZE + (aligned == left.memory ? 0 : page);

    set_faults(.memlock = pinned + 3 * page);
    assert_ok(fv_reg_mr(left.pd, aligned + page - 1, 2, 0, &first));
    assert_fails(fv_reg_mr(left.pd, aligned, page + 1, 0, &second), ENOMEM, "locked-memory limit");
    assert_ok(fv_reg_mr(left.pd, aligned, page, 0, &second));
    assert_fails(fv_rereg_mr(second, FV_REREG_MR_CHANGE_TRANSLATION, NULL, aligned, 2 * page, 0),
                 ENOMEM, "locked-memory limit");
    assert_ok(fv_dereg_mr(first));
    assert_ok(fv_rereg_mr(second, FV_REREG_MR_CHANGE_TRANSLATION, NULL, aligned, 3 * page, 0));
    assert_fails(fv_reg_mr(left.pd, aligned, 1, 0, &first), ENOMEM, "ulimit -l");
    assert_ok(fv_soft_set_faults(NULL));
    assert_ok(fv_dereg_mr(second));
    close_host(&left);
}

TEST(a_device_that_has_failed_says_so_once_and_completes_nothing)
{
    fv_pd *pd;
    fv_wc wc;

    make_connected_pair(FV_QPT_RC);
    post_receive(&a, 0, 8);
    set_faults(.device_fatal_at = 2);
    assert_int_equal(run(&a, request(&a, FV_WR_RDMA_WRITE, 0, 8)), FV_WC_SUCCESS);
    post(&a, request(&a, FV_WR_RDMA_WRITE, 8, 8));
    assert_int_equal(await_event(&left), FV_EVENT_DEVICE_FATAL);
    assert_int_equal(await_event(&right), FV_EVENT_DEVICE_FATAL);
    assert_fails(fv_open_device(fv_context_device(left.context), &(fv_context *){0}), EIO,
                 "has failed");

    assert_ok(fv_soft_set_faults(NULL));
    post(&a, request(&a, FV_WR_RDMA_WRITE, 16, 8));
    post_receive(&a, 0, 8);
    assert_ok(fv_modify_qp(a.qp, &(fv_qp_attr){.qp_state = FV_QPS_ERR}, FV_QP_STATE));
    assert_int_equal(fv_poll_cq(a.sends, 1, &wc), 0);
    assert_int_equal(fv_poll_cq(a.receives, 1, &wc), 0);
    assert_memory_equal(right.memory + 8, (char[16]){0}, 16);
    assert_fails(fv_alloc_pd(left.context, &pd), EIO, "has failed");
    assert_ok(fv_modify_qp(b.qp, &(fv_qp_attr){.qp_state = FV_QPS_RESET}, FV_QP_STATE));
    assert_fails(fv_modify_qp(b.qp, &(fv_qp_attr){.qp_state = FV_QPS_INIT}, FV_QP_STATE), EIO,
                 "has failed");

    host fresh = open_host("soft0", SIZE);
    end c = make_end(&fresh, FV_QPT_RC, NULL), d = make_end(&fresh, FV_QPT_RC, NULL);

    assert_ok(try_connect(&c, card_of(&c)));
    assert_int_equal(run(&c, request(&c, FV_WR_RDMA_WRITE, 0, 8)), FV_WC_SUCCESS);
    d.attr.timeout = 8;
    assert_ok(try_connect(&d, card_of(&a)));
    assert_int_equal(run(&d, request(&d, FV_WR_RDMA_WRITE, 0, 8)), FV_WC_RETRY_EXC_ERR);
    destroy_end(&c);
    destroy_end(&d);
    close_host(&fresh);
}

TEST(the_faults_of_a_program_built_with_release_1_0_are_read)
{
    fv_soft_faults faults = {.size = offsetof(fv_soft_faults, memlock), .memlock = 5};

    assert_ok(fv_soft_parse_faults("seed=3", &faults));
    assert_int_equal(faults.seed, 3);
    assert_int_equal(faults.memlock, 5);
    assert_fails(fv_soft_parse_faults("memlock=1K", &faults), EINVAL, "newer headers");
}

TEST(every_key_of_the_text_is_read)
{
    fv_soft_faults faults = {.size = sizeof faults};

    assert_ok(fv_soft_parse_faults(
        " fail_request=3, fail_status=IBV_WC_rem_access_err,port_down=1,"
        "port_down_at = 9,delay=1.5ms,lose_ud=.25,"
        "seed=18446744073709551615,memlock=8 MiB,device_fatal=on,device_fatal_at=4,",
        &faults));
    assert_int_equal(faults.fail_request, 3);
    assert_int_equal(faults.fail_status, FV_WC_REM_ACCESS_ERR);
    assert_int_equal(faults.port_down, 1);
    assert_int_equal(faults.port_down_at, 9);
    assert_int_equal(faults.memlock, 8 << 20);
    assert_int_equal(faults.device_fatal, 1);
    assert_int_equal(faults.device_fatal_at, 4);
    assert_int_equal(faults.delay_ns, 1500000);
    assert_true(faults.lose_ud == 0.25);
    assert_int_equal(faults.seed, UINT64_MAX);
}

TEST(bad_text_is_quoted_and_changes_nothing)
{
    static const char *const texts[] = {
        "fail=3",    "fail_request=-1", "fail_request",         "seed=18446744073709551616",
        "delay=5",   "delay=ms",        "delay=9999999999999s", "fail_status=SUCCESS",
        "lose_ud=2", "lose_ud=nan",     "port_down=2",          "%s%n",
        "memlock=8", "memlock=M",       "memlock=99999999999G", "device_fatal=2"};
    fv_soft_faults faults = {.size = sizeof faults, .seed = 5};

    for (size_t i = 0; i < sizeof texts / sizeof *texts; i++)
        assert_fails(fv_soft_parse_faults(texts[i], &faults), EINVAL, texts[i]);
    assert_int_equal(faults.seed, 5);
}

TEST(bad_faults_are_refused)
{
    size_t size = sizeof(fv_soft_faults);

    assert_fails(fv_soft_set_faults(&(fv_soft_faults){size, .fail_status = 99}), EINVAL, "99");
    assert_fails(fv_soft_set_faults(&(fv_soft_faults){size, .lose_ud = -0.5}), EINVAL, "-0.5");
    assert_fails(fv_soft_set_faults(&(fv_soft_faults){size, .delay_ns = -1}), EINVAL, "delay");
}

static void fail_a_write(int on, char *text, size_t size)
{
    FILE *log = tmpfile();
    int real = dup(STDERR_FILENO), before = fv_soft_set_trace(on);

    if (!log || real < 0)
        FAIL_AT(__FILE__, __LINE__, "cannot capture standard error\n");
    make_connected_pair(FV_QPT_RC);
    a.peer.rkey = 0xbad00;
    dup2(fileno(log), STDERR_FILENO);
    run(&a, request(&a, FV_WR_RDMA_WRITE, 0, 8));
    dup2(real, STDERR_FILENO);
    assert_int_equal(fv_soft_set_trace(before), on);
    memset(text, 0, size);
    assert_return_code(pread(fileno(log), text, size - 1, 0), errno);
    fclose(log);
    close(real);
    destroy_pair(NULL);
}

TEST(it_prints_only_while_the_trace_is_on)
{
    char text[1024];

    fail_a_write(0, text, sizeof text);
    assert_string_equal(text, "");
    fail_a_write(1, text, sizeof text);
    assert_mentions(text, "a write of 8 bytes, failed with REM_ACCESS_ERR");
    assert_mentions(text, "the rkey names no region");
    assert_mentions(text, "the rkey 0xbad00 is refused");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        PAIR_TEST(the_nth_request_fails_with_the_given_status_and_has_no_effect),
        PAIR_TEST(a_port_that_comes_back_in_time_loses_nothing),
        PAIR_TEST(a_port_that_stays_down_exceeds_the_retries),
        PAIR_TEST(a_delayed_completion_wakes_a_sleeper_when_it_is_due),
        PAIR_TEST(clearing_a_delay_shows_its_completions_in_order),
        cmocka_unit_test(a_seed_chooses_which_datagrams_are_lost),
        cmocka_unit_test(a_locked_memory_limit_counts_each_regions_whole_pages),
        PAIR_TEST(a_device_that_has_failed_says_so_once_and_completes_nothing),
        cmocka_unit_test(the_faults_of_a_program_built_with_release_1_0_are_read),
        cmocka_unit_test(every_key_of_the_text_is_read),
        cmocka_unit_test(bad_text_is_quoted_and_changes_nothing),
        cmocka_unit_test(bad_faults_are_refused),
        cmocka_unit_test(it_prints_only_while_the_trace_is_on),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
