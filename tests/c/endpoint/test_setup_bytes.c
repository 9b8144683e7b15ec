/* Group addresses, the TCP handshake and iWARP's trailer, against the golden bytes. */
#include "endpoint/vectors.h"
#include "group/address.h"
#include "setup/greeting.h"
#include "setup/trailer.h"

static void assert_golden(const void *bytes, size_t length, blob golden)
{
    assert_int_equal(length, golden.length);
    assert_memory_equal(bytes, golden.bytes, length);
}

static fvi_credentials credentials_of(const json_t *fields)
{
    fvi_credentials credentials = {.rank = (uint32_t)number_at(fields, "rank")};

    memcpy(credentials.token, blob_at(fields, "token").bytes, sizeof(credentials.token));
    return credentials;
}

static fvi_rank_address rank_address_of(const json_t *fields)
{
    uint8_t host[16];

    assert_int_equal(inet_pton(AF_INET6, text_at(fields, "host"), host), 1);
    return (fvi_rank_address){
        .credentials = credentials_of(fields),
        .size = (uint32_t)number_at(fields, "size"),
        .max_message = (uint32_t)number_at(fields, "max_message"),
        .listener = fvi_address_from_bytes(host, (uint16_t)number_at(fields, "port")),
    };
}

static void group_addresses_match_the_golden_bytes(void **state)
{
    const json_t *vector;

    assert_non_null(vector_at(state, "group_addresses", 0));
    for (size_t i = 0; (vector = vector_at(state, "group_addresses", i)); i++) {
        fvi_rank_address address = rank_address_of(json_object_get(vector, "fields")), read;
        blob golden = blob_at(vector, "native"), out;

        fvi_rank_address_write(&address, out.bytes);
        assert_golden(out.bytes, FV_GROUP_ADDRESS_SIZE, golden);

        assert_ok(fvi_rank_address_read(golden.bytes, &read));
        fvi_rank_address_write(&read, out.bytes);
        assert_golden(out.bytes, FV_GROUP_ADDRESS_SIZE, golden);
    }
}

static void greetings_match_the_golden_bytes(void **state)
{
    const fvi_protocol *protocol = fvi_protocol_of(FV_SETUP_TCP);
    const json_t *vector;

    assert_non_null(vector_at(state, "greetings", 0));
    for (size_t i = 0; (vector = vector_at(state, "greetings", i)); i++) {
        const json_t *fields = json_object_get(vector, "fields");
        fvi_greeting greeting = {.credentials = credentials_of(fields)}, read;
        blob golden = blob_at(vector, "native"), sender = blob_at(fields, "endpoint"), out;

        assert_ok(fv_endpoint_from_bytes(sender.bytes, sender.length, FV_FORMAT_NATIVE,
                                         &greeting.endpoint));
        assert_golden(out.bytes, (size_t)fvi_greeting_write(protocol, &greeting, out.bytes),
                      golden);

        assert_int_equal(fvi_greeting_read(protocol, golden.bytes, golden.length, &read), 1);
        assert_golden(out.bytes, (size_t)fvi_greeting_write(protocol, &read, out.bytes), golden);
    }
}

static void the_ready_signal_and_a_refusal_match_the_golden_bytes(void **state)
{
    const fvi_protocol *protocol = fvi_protocol_of(FV_SETUP_TCP);
    const json_t *refusal = json_object_get(*state, "refusal");
    const char *reason = text_at(refusal, "reason");
    blob golden = blob_at(refusal, "native");
    uint8_t out[FVI_REFUSAL_MAX];

    assert_golden(protocol->ready, protocol->ready_size, blob_at(*state, "ready"));
    assert_golden(out, fvi_refusal_write(reason, out), golden);
    assert_true(fvi_is_refusal(protocol, golden.bytes, golden.length));
    assert_fails(fvi_refusal_read(golden.bytes, golden.length), ECONNREFUSED, reason);
}

static void trailers_match_the_golden_bytes_and_no_damaged_one_is_read(void **state)
{
    const json_t *vector;

    assert_non_null(vector_at(state, "trailers", 0));
    for (size_t i = 0; (vector = vector_at(state, "trailers", i)); i++) {
        const json_t *fields = json_object_get(vector, "fields");
        fvi_mailbox_address address = {number_at(fields, "address"),
                                       (uint32_t)number_at(fields, "rkey"),
                                       (uint32_t)number_at(fields, "buffers")},
                            read;
        blob golden = blob_at(vector, "native"), out;

        fvi_trailer_write(&address, out.bytes);
        assert_golden(out.bytes, FVI_TRAILER_SIZE, golden);
        assert_ok(fvi_trailer_read(golden.bytes, &read));
        assert_memory_equal(&read, &address, sizeof(address));
        for (int bit = 0; bit < 8 * FVI_TRAILER_SIZE; bit++) {
            out = golden;
            out.bytes[bit / 8] ^= (uint8_t)(1 << bit % 8);
            assert_int_equal(fvi_trailer_read(out.bytes, &read), -EBADMSG);
        }
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(group_addresses_match_the_golden_bytes),
        cmocka_unit_test(greetings_match_the_golden_bytes),
        cmocka_unit_test(trailers_match_the_golden_bytes_and_no_damaged_one_is_read),
        cmocka_unit_test(the_ready_signal_and_a_refusal_match_the_golden_bytes),
    };

    return cmocka_run_group_tests(tests, load_wire, drop_wire);
}
