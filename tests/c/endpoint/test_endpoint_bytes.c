#include "endpoint/formats.h"
#include "endpoint/vectors.h"

static const char *const format_names[] = {"native", "async-rdma", "pingpong", "py-ibverbs"};

static int decode(const blob *in, uint32_t format, fv_endpoint *endpoint)
{
    return fv_endpoint_from_bytes(in->bytes, in->length, format, endpoint);
}

static void endpoints_encode_to_the_golden_bytes_or_say_what_would_be_lost(void **state)
{
    json_t *vector;

    for (size_t i = 0; (vector = vector_at(state, "endpoints", i)); i++) {
        fv_endpoint endpoint = endpoint_of(vector);

        for (size_t f = 0; f < 4; f++) {
            uint32_t format = (uint32_t)assert_ok(fv_endpoint_format(format_names[f]));
            blob golden = blob_at(vector, format_names[f]), out;
            int size = fv_endpoint_to_bytes(&endpoint, format, out.bytes, sizeof(out.bytes));

            if (!golden.length) {
                assert_fails(size, EINVAL, format == FV_FORMAT_ASYNC_RDMA ? "PSN" : "MTU");
                continue;
            }
            assert_int_equal(size, golden.length);
            assert_int_equal(size, fv_endpoint_size(format));
            assert_memory_equal(out.bytes, golden.bytes, golden.length);
        }
    }
}

static void golden_bytes_decode_with_what_their_peer_assumes(void **state)
{
    json_t *vector;

    for (size_t i = 0; (vector = vector_at(state, "endpoints", i)); i++) {
        const fv_endpoint e = endpoint_of(vector);
        const fv_endpoint common = {
            .qp_num = e.qp_num, .lid = e.lid, .gid = e.gid, .psn = e.psn, .max_rd_atomic = 1};
        fv_endpoint expected[] = {e, common, common, common}, decoded;

        expected[FV_FORMAT_ASYNC_RDMA].mtu = 512;
        expected[FV_FORMAT_ASYNC_RDMA].flags = FV_ENDPOINT_LITTLE_ENDIAN_IMM;
        expected[FV_FORMAT_PINGPONG].mtu = 1024;
        expected[FV_FORMAT_PY_IBVERBS].mtu = e.mtu;
        expected[FV_FORMAT_PY_IBVERBS].port = e.port;
        for (uint32_t format = 0; format < 4; format++) {
            blob golden = blob_at(vector, format_names[format]);

            if (!golden.length)
                continue;
            memset(&decoded, 0xa5, sizeof(decoded));
            assert_ok(decode(&golden, format, &decoded));
            assert_memory_equal(&decoded, &expected[format], sizeof(decoded));
        }
    }
}

static void regions_match_the_golden_bytes(void **state)
{
    json_t *vector;

    for (size_t i = 0; (vector = vector_at(state, "regions", i)); i++) {
        fv_remote_region region = region_of(vector), decoded;
        blob golden = blob_at(vector, "native"), out;

        assert_int_equal(fv_remote_region_to_bytes(&region, out.bytes, 32), golden.length);
        assert_memory_equal(out.bytes, golden.bytes, golden.length);
        assert_ok(fv_remote_region_from_bytes(golden.bytes, golden.length, &decoded));
        assert_memory_equal(&decoded, &region, sizeof(region));
    }
}

/* From a buffer of exactly that length, so that a sanitizer sees any read beyond it. */
static int decode_native(const char *kind, const uint8_t *bytes, size_t length)
{
    void *exact = length ? memcpy(test_malloc(length), bytes, length) : NULL;
    fv_endpoint endpoint;
    fv_remote_region region;
    int result = *kind == 'e' ? fv_endpoint_from_bytes(exact, length, FV_FORMAT_NATIVE, &endpoint)
                              : fv_remote_region_from_bytes(exact, length, &region);

    test_free(exact);
    return result;
}

static const char *const kinds[] = {"endpoints", "regions"};

static void every_wrong_length_is_refused(void **state)
{
    for (size_t k = 0; k < 2; k++) {
        blob golden = blob_at(vector_at(state, kinds[k], 0), "native");

        assert_fails(decode_native(kinds[k], golden.bytes, 0), EBADMSG, "empty");
        for (size_t length = 1; length < golden.length; length++)
            assert_fails(decode_native(kinds[k], golden.bytes, length), EBADMSG, "truncated");
        assert_fails(decode_native(kinds[k], golden.bytes, golden.length + 1), EBADMSG, "too long");
    }
}

static void every_flipped_bit_is_refused(void **state)
{
    for (size_t k = 0; k < 2; k++) {
        const blob golden = blob_at(vector_at(state, kinds[k], 0), "native");

        for (size_t bit = 0; bit < 8 * golden.length; bit++) {
            blob spoilt = golden;

            spoilt.bytes[bit / 8] ^= (uint8_t)(1 << bit % 8);
            assert_fails(decode_native(kinds[k], spoilt.bytes, spoilt.length), EBADMSG, "corrupt");
        }
    }
}

static void other_things_are_recognised_and_never_taken_for_an_endpoint(void **state)
{
    const json_t *vector = vector_at(state, "endpoints", 0);
    blob region = blob_at(vector_at(state, "regions", 0), "native");
    blob native = blob_at(vector, "native");
    const char *text = text_at(vector, "text");
    fv_endpoint endpoint;

    assert_fails(decode(&region, FV_FORMAT_NATIVE, &endpoint), EBADMSG, "a remote region");
    assert_fails(decode_native("regions", native.bytes, native.length), EBADMSG, "an endpoint");
    assert_fails(fv_endpoint_from_bytes(text, strlen(text), 0, &endpoint), EBADMSG, "parsed");
    assert_fails(decode(&native, FV_FORMAT_PINGPONG, &endpoint), EBADMSG, "native format");
    for (size_t f = 1; f < 4; f++) {
        blob foreign = blob_at(vector, format_names[f]);

        assert_fails(decode(&foreign, FV_FORMAT_NATIVE, &endpoint), EBADMSG, format_names[f]);
    }
}

static void a_later_release_s_hints_are_ignored_and_its_versions_refused(void **state)
{
    const json_t *vector = vector_at(state, "endpoints", 0);
    fv_endpoint expected = endpoint_of(vector), decoded;
    blob later = blob_at(vector, "native");

    later.bytes[36] = 0xff;
    later.bytes[37] |= 0xe0;
    memset(later.bytes + 38, 0xff, 6);
    fvi_frame_seal(&fvi_endpoint_frame, later.bytes);
    assert_ok(decode(&later, FV_FORMAT_NATIVE, &decoded));
    assert_memory_equal(&decoded, &expected, sizeof(expected));

    later.length = 60;
    fvi_frame_seal(&(fvi_frame){"endpoint", "FVE", 2, later.length}, later.bytes);
    assert_fails(decode(&later, FV_FORMAT_NATIVE, &decoded), EBADMSG, "version 2");
}

static void fields_out_of_range_are_not_encoded(void **state)
{
    static const struct {
        fv_endpoint endpoint;
        const char *words;
    } cases[] = {
        {{.qp_num = 1 << 24}, "qp_num is 16777216"},
        {{.psn = 1 << 24}, "24 bits"},
        {{.mtu = 1500}, "mtu is 1500"},
        {{.max_rd_atomic = 256}, "max_rd_atomic"},
        {{.port = 256}, "port"},
        {{.flags = 0x20}, "unknown bit"},
        {{.flags = FV_ENDPOINT_SOFT | FV_ENDPOINT_ETHERNET}, "one kind of link"},
        {{.padding = 1}, "reserved"},
        {{.reserved[3] = 1}, "reserved"},
    };
    blob out;

    (void)state;
    for (size_t i = 0; i < sizeof(cases) / sizeof(*cases); i++)
        for (uint32_t format = 0; format < 4; format++)
            assert_fails(fv_endpoint_to_bytes(&cases[i].endpoint, format, out.bytes, 64), EINVAL,
                         cases[i].words);
    assert_fails(fv_remote_region_to_bytes(&(fv_remote_region){UINT64_MAX, 2, 0, 1}, out.bytes, 64),
                 EINVAL, "address space");
    assert_fails(fv_remote_region_to_bytes(&(fv_remote_region){.access = 8}, out.bytes, 64), EINVAL,
                 "access");
}

static void malformed_foreign_bytes_are_refused_and_change_nothing(void **state)
{
    static const struct {
        uint32_t format;
        size_t at;
        uint8_t byte;
        const char *words;
    } cases[] = {
        {FV_FORMAT_ASYNC_RDMA, 3, 1, "24 bits"},     {FV_FORMAT_PINGPONG, 4, '-', "LID:QPN"},
        {FV_FORMAT_PINGPONG, 30, 'g', "LID:QPN"},    {FV_FORMAT_PINGPONG, 51, '0', "NUL"},
        {FV_FORMAT_PY_IBVERBS, 4, 1, "psn"},         {FV_FORMAT_PY_IBVERBS, 26, 0, "port 0"},
        {FV_FORMAT_PY_IBVERBS, 27, 6, "MTU code 6"},
    };

    for (size_t i = 0; i < sizeof(cases) / sizeof(*cases); i++) {
        blob spoilt = blob_at(vector_at(state, "endpoints", 0), format_names[cases[i].format]);
        fv_endpoint endpoint = {.qp_num = 77};

        spoilt.bytes[cases[i].at] = cases[i].byte;
        assert_fails(decode(&spoilt, cases[i].format, &endpoint), EBADMSG, cases[i].words);
        assert_int_equal(endpoint.qp_num, 77);
    }
}

static void unknown_formats_and_short_buffers_are_refused(void **state)
{
    fv_endpoint endpoint = {0};
    fv_remote_region region = {0};
    char out[FV_TEXT_MAX];

    (void)state;
    assert_fails(fv_endpoint_format("bincode"), EINVAL, "py-ibverbs");
    assert_fails(fv_endpoint_to_bytes(&endpoint, 4, out, sizeof(out)), EINVAL, "format 4");
    assert_fails(fv_endpoint_from_bytes(out, 0, 4, &endpoint), EINVAL, "format 4");
    assert_fails(fv_endpoint_to_bytes(&endpoint, 0, out, 47), EMSGSIZE, "48");
    assert_fails(fv_endpoint_to_text(&endpoint, out, 94), EMSGSIZE, "95");
    assert_fails(fv_remote_region_to_bytes(&region, out, 31), EMSGSIZE, "32");
    assert_fails(fv_gid_to_text(&endpoint.gid, out, 2), EMSGSIZE, "3");
}

static void slices_stay_inside_their_region(void **state)
{
    const fv_remote_region whole = {1000, 100, 7, FV_REMOTE_READ};
    fv_remote_region slice = whole;

    (void)state;
    assert_ok(fv_remote_region_slice(&slice, 10, 90, &slice));
    assert_memory_equal(&slice, &((fv_remote_region){1010, 90, 7, FV_REMOTE_READ}), sizeof(slice));
    assert_ok(fv_remote_region_slice(&whole, 100, 0, &slice));
    assert_fails(fv_remote_region_slice(&whole, 10, 91, &slice), ERANGE, "91 bytes at offset 10");
    assert_fails(fv_remote_region_slice(&whole, 101, 0, &slice), ERANGE, "100 bytes");
    assert_fails(fv_remote_region_slice(&whole, 2, UINT64_MAX, &slice), ERANGE, "100 bytes");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(endpoints_encode_to_the_golden_bytes_or_say_what_would_be_lost),
        cmocka_unit_test(golden_bytes_decode_with_what_their_peer_assumes),
        cmocka_unit_test(regions_match_the_golden_bytes),
        cmocka_unit_test(every_wrong_length_is_refused),
        cmocka_unit_test(every_flipped_bit_is_refused),
        cmocka_unit_test(other_things_are_recognised_and_never_taken_for_an_endpoint),
        cmocka_unit_test(a_later_release_s_hints_are_ignored_and_its_versions_refused),
        cmocka_unit_test(fields_out_of_range_are_not_encoded),
        cmocka_unit_test(malformed_foreign_bytes_are_refused_and_change_nothing),
        cmocka_unit_test(unknown_formats_and_short_buffers_are_refused),
        cmocka_unit_test(slices_stay_inside_their_region),
    };

    return cmocka_run_group_tests(tests, load_wire, drop_wire);
}
