/* What level 1 computes without a library agrees with what libibverbs computes. */
#include <infiniband/verbs.h>

#include "check.h"

static void constants_have_the_names_that_libibverbs_gives(void **state)
{
    (void)state;

    for (int value = -1; value <= FV_EVENT_WQ_FATAL; value++) {
        assert_string_equal(fv_event_type_str((uint32_t)value), ibv_event_type_str(value));
        assert_string_equal(fv_port_state_str((uint32_t)value), ibv_port_state_str(value));
        assert_string_equal(fv_node_type_str(value), ibv_node_type_str(value));
    }
    for (int value = -1; value <= FV_WC_TM_RNDV_INCOMPLETE; value++)
        assert_string_equal(fv_wc_status_str((uint32_t)value), ibv_wc_status_str(value));
}

static void a_gap_among_the_opcodes_has_no_name(void **state)
{
    (void)state;

    assert_string_equal(fv_wr_opcode_str(FV_WR_FLUSH), "flush");
    assert_string_equal(fv_wr_opcode_str(FV_WR_FLUSH - 1), "unknown");
}

static int or_einval(int value)
{
    return value < 0 ? -EINVAL : value;
}

static void rates_convert_as_in_libibverbs(void **state)
{
    (void)state;

    for (uint32_t rate = 0; rate <= FV_RATE_600_GBPS; rate++) {
        int mbps = ibv_rate_to_mbps(rate), mult = ibv_rate_to_mult(rate);

        assert_int_equal(fv_rate_to_mbps(rate), or_einval(mbps));
        assert_int_equal(fv_rate_to_mult(rate), or_einval(mult));
        assert_int_equal(fv_mbps_to_rate(mbps), mbps_to_ibv_rate(mbps));
        assert_int_equal(fv_mult_to_rate(mult), mult_to_ibv_rate(mult));
    }
    assert_fails(fv_rate_to_mbps(999), EINVAL, "999");
}

static void the_inline_helpers_agree(void **state)
{
    (void)state;

    for (uint32_t step = 0, value = 0xff; step < 4096; step++, value += 0x9e3779b9) {
        assert_int_equal(fv_inc_rkey(value), ibv_inc_rkey(value));
        assert_int_equal(fv_flow_label_to_udp_sport(value), ibv_flow_label_to_udp_sport(value));
        assert_int_equal(fv_is_qpt_supported(value, step % 11),
                         ibv_is_qpt_supported(value, step % 11));
    }
    assert_false(fv_is_qpt_supported(UINT32_MAX, FV_QPT_DRIVER));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(constants_have_the_names_that_libibverbs_gives),
        cmocka_unit_test(a_gap_among_the_opcodes_has_no_name),
        cmocka_unit_test(rates_convert_as_in_libibverbs),
        cmocka_unit_test(the_inline_helpers_agree),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
