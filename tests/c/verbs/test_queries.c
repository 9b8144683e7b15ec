/* Listing devices, and asking about them and their objects. */
#include "rig.h"

/* Runs a query into memory of two different poisons. A byte that it leaves alone then differs. */
#define assert_defines_every_byte(type, query)                                                     \
    do {                                                                                           \
        union {                                                                                    \
            type value;                                                                            \
            uint8_t bytes[sizeof(type)];                                                           \
        } both[2];                                                                                 \
        for (int turn = 0; turn < 2; turn++) {                                                     \
            __typeof__(type) *out = &both[turn].value;                                             \
            memset(both[turn].bytes, turn ? 0xa5 : 0x5a, sizeof(type));                            \
            assert_ok(query);                                                                      \
        }                                                                                          \
        assert_memory_equal(both[0].bytes, both[1].bytes, sizeof(type));                           \
    } while (0)

static void soft0_is_listed_last_and_alone_is_embedded(void **state)
{
    (void)state;

    fv_verbs_device **list;
    int count = (int)assert_ok(fv_get_device_list(&list));

    assert_string_equal(fv_get_device_name(list[count - 1]), "soft0");
    assert_null(list[count]);
    for (int i = 0; i < count; i++)
        assert_int_equal(fv_verbs_device_is_embedded(list[i]), i == count - 1);
    fv_free_device_list(list);
}

static void an_open_device_outlives_its_list(void **state)
{
    rig *r = *state;
    fv_verbs_device *device = fv_context_device(r->context);
    fv_device_attr attr;

    assert_mentions(test_device_name(), fv_get_device_name(device));
    assert_int_equal(fv_verbs_device_node_type(device), FV_NODE_CA);
    assert_int_equal(fv_verbs_device_transport_type(device), FV_TRANSPORT_IB);
    assert_ok(fv_query_device(r->context, &attr, sizeof(attr)));
    assert_int_equal(fv_get_device_guid(device), attr.node_guid);
    assert_true(fv_context_num_comp_vectors(r->context) > 0);
}

static void queries_define_every_byte_of_a_poisoned_struct(void **state)
{
    rig *r = *state;

    connect_sides(r, FV_QPT_RC);
    assert_defines_every_byte(fv_device_attr, fv_query_device(r->context, out, sizeof(*out)));
    assert_defines_every_byte(fv_device_attr_ex,
                              fv_query_device_ex(r->context, NULL, out, sizeof(*out)));
    assert_defines_every_byte(fv_port_attr, fv_query_port(r->context, 1, out, sizeof(*out)));
    assert_defines_every_byte(fv_gid_entry,
                              fv_query_gid_ex(r->context, 1, 0, out, 0, sizeof(*out)));
    assert_defines_every_byte(fv_qp_attr,
                              fv_query_qp(r->a.qp, out, FV_QP_STATE, NULL, sizeof(*out)));
    assert_defines_every_byte(
        fv_qp_init, fv_query_qp(r->a.qp, &(fv_qp_attr){0}, FV_QP_CAP, out, sizeof(fv_qp_attr)));
}

static void a_query_fills_exactly_the_size_it_is_given(void **state)
{
    rig *r = *state;
    struct {
        fv_port_attr attr;
        uint64_t later_field;
    } out;

    memset(&out, 0xff, sizeof(out));
    assert_ok(fv_query_port(r->context, 1, &out.attr, offsetof(fv_port_attr, max_mtu)));
    assert_int_equal(out.attr.state, FV_PORT_ACTIVE);
    assert_int_equal(out.attr.max_mtu, UINT32_MAX);
    assert_ok(fv_query_port(r->context, 1, &out.attr, sizeof(out)));
    assert_int_equal(out.later_field, 0);
}

static void the_gid_table_agrees_with_its_entries(void **state)
{
    rig *r = *state;
    static fv_gid_entry table[512];
    int count = (int)assert_ok(fv_query_gid_table(r->context, table, 512, 0, sizeof(*table)));

    assert_true(count > 0);
    for (const fv_gid_entry *listed = table; listed < table + count; listed++) {
        fv_gid_entry entry;
        fv_gid gid;

        assert_ok(fv_query_gid_ex(r->context, listed->port_num, listed->gid_index, &entry, 0,
                                  sizeof(entry)));
        assert_ok(
            fv_query_gid(r->context, (uint8_t)listed->port_num, (int)listed->gid_index, &gid));
        assert_memory_equal(&entry, listed, sizeof(entry));
        assert_memory_equal(&gid, &listed->gid, sizeof(gid));
    }
    assert_fails(fv_query_gid_table(r->context, table, (size_t)count - 1, 0, sizeof(*table)),
                 EINVAL, "GID table");
}

static void a_partition_key_is_found_at_its_index(void **state)
{
    rig *r = *state;
    uint16_t pkey;

    assert_ok(fv_query_pkey(r->context, 1, 0, &pkey));
    assert_int_not_equal(pkey, 0);
    assert_int_equal(fv_get_pkey_index(r->context, 1, pkey), 0);
}

static void objects_know_what_they_were_made_from(void **state)
{
    rig *r = *state;
    fv_qp_init init = qp_init_for(r, &r->a, FV_QPT_RC);

    init.qp_context = r;
    init.recv_cq = r->b.cq;
    init.comp_mask = 0;
    make_qp(r, &r->a, init);
    assert_ptr_equal(fv_qp_context(r->a.qp), r->context);
    assert_ptr_equal(fv_qp_user_context(r->a.qp), r);
    assert_ptr_equal(fv_qp_pd(r->a.qp), r->pd);
    assert_ptr_equal(fv_qp_send_cq(r->a.qp), r->a.cq);
    assert_ptr_equal(fv_qp_recv_cq(r->a.qp), r->b.cq);
    assert_null(fv_qp_srq(r->a.qp));
    assert_ptr_equal(fv_pd_context(r->pd), r->context);
    assert_ptr_equal(fv_mr_context(r->a.mr), r->context);
    assert_ptr_equal(fv_mr_pd(r->a.mr), r->pd);
    assert_ptr_equal(fv_mr_addr(r->a.mr), r->a.bytes);
    assert_int_equal(fv_mr_length(r->a.mr), BUFFER_SIZE);
    assert_ptr_equal(fv_cq_context(r->a.cq), r->context);
    assert_ptr_equal(fv_cq_channel(r->a.cq), r->channel);
    assert_ptr_equal(fv_cq_user_context(r->a.cq), &r->a);
    assert_ptr_equal(fv_comp_channel_context(r->channel), r->context);
}

static void a_queue_pair_reports_what_was_set(void **state)
{
    rig *r = *state;
    fv_qp_attr attr;
    fv_qp_init init;

    connect_sides(r, FV_QPT_RC);
    assert_ok(fv_query_qp(r->a.qp, &attr, FV_QP_STATE | FV_QP_DEST_QPN | FV_QP_TIMEOUT | FV_QP_CAP,
                          &init, sizeof(attr)));
    assert_int_equal(attr.qp_state, FV_QPS_RTS);
    assert_int_equal(attr.dest_qp_num, fv_qp_num(r->b.qp));
    assert_int_equal(attr.timeout, 18);
    assert_true(attr.cap.max_send_wr >= QUEUE_DEPTH);
    assert_int_equal(init.qp_type, FV_QPT_RC);
    assert_ptr_equal(init.pd, r->pd);
}

static void a_completion_queue_grows(void **state)
{
    rig *r = *state;

    assert_ok(fv_resize_cq(r->a.cq, 1000));
    assert_true(fv_cq_cqe(r->a.cq) >= 1000);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        RIG_TEST(soft0_is_listed_last_and_alone_is_embedded),
        RIG_TEST(an_open_device_outlives_its_list),
        RIG_TEST(queries_define_every_byte_of_a_poisoned_struct),
        RIG_TEST(a_query_fills_exactly_the_size_it_is_given),
        RIG_TEST(the_gid_table_agrees_with_its_entries),
        RIG_TEST(a_partition_key_is_found_at_its_index),
        RIG_TEST(objects_know_what_they_were_made_from),
        RIG_TEST(a_queue_pair_reports_what_was_set),
        RIG_TEST(a_completion_queue_grows),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
