/* The bytes of remote blocks and remote tensors. */
#include "endpoint/frame.h"
#include "vectors.h"

static const fv_remote_region regions[] = {
    {0x1000, 16, 0xdead, 1}, /* which no pool names, so that it is left out */
    {0x0102030405060708, 0x1112131415, 0x21222324, 3},
    {0x7f2e5f64b000, 65536, 0x2440, 2},
};
static const fv_pool pools[] = {{1, 1, 0x313233, 4096, 8192, 0x4142}, {2, 0, 64, 256, 256, 16}};
static const fv_pool whole[] = {{1, 0, 8, 24, 24, 1}, {2, 0, 0, 2, 2, 1}};
static const uint64_t shape[] = {2, 3}, strides[] = {1, 2};
static const fv_tensor tensors[] = {{"h.0.w\xc3\xa9ight", "float32", 2, shape, strides},
                                    {"step", "bfloat16", 0, NULL, NULL}};

static void blocks_match_the_golden_bytes(void **state)
{
    blob golden = blob_at(*state, "blocks"), ours = {{0}, 0};
    const fv_remote_blocks list = {regions, 3, pools, 2};
    fv_remote_blocks *read;

    assert_int_equal(fv_remote_blocks_to_bytes(&list, NULL, 0), golden.length);
    assert_fails(fv_remote_blocks_to_bytes(&list, ours.bytes, golden.length - 1), EMSGSIZE, "room");
    assert_ok(fv_remote_blocks_to_bytes(&list, ours.bytes, golden.length));
    assert_memory_equal(ours.bytes, golden.bytes, golden.length);
    assert_ok(fv_remote_blocks_from_bytes(golden.bytes, golden.length, &read));
    assert_int_equal(read->region_count, 2);
    assert_memory_equal(read->regions, regions + 1, 2 * sizeof(*regions));
    assert_ok(fv_remote_blocks_to_bytes(read, ours.bytes, golden.length));
    assert_memory_equal(ours.bytes, golden.bytes, golden.length);
    fv_remote_blocks_free(read);
}

static void tensors_match_the_golden_bytes(void **state)
{
    blob golden = blob_at(*state, "tensors"), ours = {{0}, 0};
    fv_remote_blocks *read;
    const fv_tensor *labels;

    assert_int_equal(fv_remote_tensors_to_bytes(&(fv_remote_blocks){regions, 3, whole, 2}, tensors,
                                                ours.bytes, sizeof(ours.bytes)),
                     golden.length);
    assert_memory_equal(ours.bytes, golden.bytes, golden.length);
    assert_fails(fv_remote_blocks_from_bytes(golden.bytes, golden.length, &read), EBADMSG,
                 "look like remote tensors");
    assert_ok(fv_remote_tensors_from_bytes(golden.bytes, golden.length, &read, &labels));
    assert_string_equal(labels[0].name, tensors[0].name);
    assert_string_equal(labels[1].dtype, "bfloat16");
    assert_memory_equal(labels[0].shape, shape, sizeof(shape));
    assert_memory_equal(labels[0].strides, strides, sizeof(strides));
    assert_fails(
        fv_remote_tensors_to_bytes(&(fv_remote_blocks){regions, 3, pools, 2}, tensors, NULL, 0),
        EINVAL, "not one block");
    fv_remote_blocks_free(read);
}

static void damage_is_refused(void **state)
{
    const blob golden = blob_at(*state, "tensors");
    const fv_tensor *labels;
    fv_remote_blocks *read;

    for (size_t i = 0; i < golden.length; i++) {
        blob bad = golden;

        assert_int_equal(fv_remote_tensors_from_bytes(bad.bytes, i, &read, &labels), -EBADMSG);
        bad.bytes[i] ^= 0x10;
        assert_int_equal(fv_remote_tensors_from_bytes(bad.bytes, bad.length, &read, &labels),
                         -EBADMSG);
    }
}

static void nonsense_under_a_good_checksum_is_refused(void **state)
{
    static const struct {
        size_t at;
        uint8_t value;
        const char *words;
    } cases[] = {
        {16, 1, "counts more"},       {20 + 8, 0xff, "address space"},
        {68 + 3, 2, "names region"},  {68 + 3, 1, "belongs to no pool"},
        {68 + 8, 1, "out of bounds"}, {148 + 20, 9, "cut short"},
    };

    for (size_t i = 0; i < sizeof(cases) / sizeof(*cases); i++) {
        blob bad = blob_at(*state, "tensors");
        const fv_tensor *labels;
        fv_remote_blocks *read;

        bad.bytes[cases[i].at] = cases[i].value;
        fvi_frame_seal(&(fvi_frame){"", "FVT", 1, bad.length}, bad.bytes);
        assert_fails(fv_remote_tensors_from_bytes(bad.bytes, bad.length, &read, &labels), EBADMSG,
                     cases[i].words);
    }
}

static void a_part_keeps_the_stride(void **state __attribute__((unused)))
{
    fv_pool parts[2];

    assert_ok(fv_pools_part(pools, 2, 192, 64, parts));
    assert_memory_equal(&parts[1], (&(fv_pool){2, 0, 256, 64, 256, 16}), sizeof(fv_pool));
    assert_fails(fv_pools_part(pools, 2, 192, 65, parts), ERANGE, "pool 1 have 256 bytes");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(blocks_match_the_golden_bytes),
        cmocka_unit_test(tensors_match_the_golden_bytes),
        cmocka_unit_test(damage_is_refused),
        cmocka_unit_test(nonsense_under_a_good_checksum_is_refused),
        cmocka_unit_test(a_part_keeps_the_stride),
    };

    return cmocka_run_group_tests(tests, load_wire, drop_wire);
}
