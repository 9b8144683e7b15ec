#include "setup/greeting.h"

#include <string.h>

#include "endpoint/frame.h"

enum {
    RANK_AT = FVI_FRAME_FIELDS,
    TOKEN_AT = RANK_AT + 4,
    FEATURES_AT = TOKEN_AT + FVI_TOKEN_SIZE,
    WINDOW_AT = FEATURES_AT + 4,
    SPARE_AT = WINDOW_AT + 8, /* written as zero, and ignored */
    ENDPOINT_AT = SPARE_AT + 8,
};

/* A refusal has no version, so that any two releases can tell each other why they do not match. */
#define REFUSAL    "FVN"
#define MAGIC_SIZE (sizeof(REFUSAL) - 1)

static const fvi_frame frame = {"greeting", "FVH", 1, FVI_GREETING_MAX};

_Static_assert(ENDPOINT_AT + FV_ENDPOINT_SIZE + 4 == FVI_GREETING_MAX, "the fields fill the frame");

static bool is_native(const fvi_protocol *protocol)
{
    return protocol->format == FV_FORMAT_NATIVE;
}

const fvi_protocol *fvi_protocol_of(uint32_t setup)
{
    static const fvi_protocol protocols[] = {
        [FV_SETUP_TCP] = {FV_FORMAT_NATIVE, "R", 1},
        [FV_SETUP_PINGPONG] = {FV_FORMAT_PINGPONG, "done", sizeof("done")},
        [FV_SETUP_ASYNC_RDMA] = {FV_FORMAT_ASYNC_RDMA, NULL, 0},
    };

    return &protocols[setup];
}

size_t fvi_greeting_size(const fvi_protocol *protocol)
{
    return is_native(protocol) ? frame.size : (size_t)fv_endpoint_size(protocol->format);
}

int fvi_greeting_write(const fvi_protocol *protocol, const fvi_greeting *greeting, uint8_t *bytes)
{
    if (!is_native(protocol))
        return fv_endpoint_to_bytes(&greeting->endpoint, protocol->format, bytes, FVI_GREETING_MAX);

    int code = fv_endpoint_to_bytes(&greeting->endpoint, FV_FORMAT_NATIVE, bytes + ENDPOINT_AT,
                                    FV_ENDPOINT_SIZE);

    if (code < 0)
        return code;
    fvi_put_be(bytes + RANK_AT, 4, greeting->credentials.rank);
    memcpy(bytes + TOKEN_AT, greeting->credentials.token, FVI_TOKEN_SIZE);
    fvi_put_be(bytes + FEATURES_AT, 4, greeting->features);
    fvi_put_be(bytes + WINDOW_AT, 8, greeting->window);
    memset(bytes + SPARE_AT, 0, ENDPOINT_AT - SPARE_AT);
    fvi_frame_seal(&frame, bytes);
    return (int)frame.size;
}

static int read_native(const uint8_t *bytes, size_t length, fvi_greeting *greeting)
{
    int code = fvi_frame_check(&frame, bytes, length);

    if (code)
        return code;
    greeting->credentials.rank = (uint32_t)fvi_get_be(bytes + RANK_AT, 4);
    memcpy(greeting->credentials.token, bytes + TOKEN_AT, FVI_TOKEN_SIZE);
    greeting->features = (uint32_t)fvi_get_be(bytes + FEATURES_AT, 4);
    greeting->window = fvi_get_be(bytes + WINDOW_AT, 8);
    return fv_endpoint_from_bytes(bytes + ENDPOINT_AT, FV_ENDPOINT_SIZE, FV_FORMAT_NATIVE,
                                  &greeting->endpoint);
}

int fvi_greeting_read(const fvi_protocol *protocol, const uint8_t *bytes, size_t length,
                      fvi_greeting *greeting)
{
    *greeting = (fvi_greeting){0};
    if (is_native(protocol) && memcmp(bytes, frame.magic, FVI_MIN(length, MAGIC_SIZE)) != 0)
        return fvi_fail(EPROTO, "it does not speak flatverbs' handshake: it said %s",
                        fvi_quoted((const char *)bytes, length).text);
    /* Another version may be shorter, so there is no waiting for the rest of one. */
    bool other_version =
        is_native(protocol) && length > MAGIC_SIZE && bytes[MAGIC_SIZE] != frame.version;

    if (length < fvi_greeting_size(protocol) && !other_version)
        return 0;

    int code = is_native(protocol)
                   ? read_native(bytes, length, greeting)
                   : fv_endpoint_from_bytes(bytes, length, protocol->format, &greeting->endpoint);

    return code ? fvi_fail(EPROTO, "it sent no valid endpoint: %s", fv_last_error()) : 1;
}

bool fvi_is_native_greeting(const fvi_protocol *protocol, const uint8_t *bytes, size_t length)
{
    return is_native(protocol) && length >= MAGIC_SIZE && !memcmp(bytes, frame.magic, MAGIC_SIZE);
}

bool fvi_is_refusal(const fvi_protocol *protocol, const uint8_t *bytes, size_t length)
{
    return is_native(protocol) && length >= MAGIC_SIZE && !memcmp(bytes, REFUSAL, MAGIC_SIZE);
}

size_t fvi_refusal_write(const char *reason, uint8_t *bytes)
{
    size_t length = strnlen(reason, FVI_REFUSAL_MAX - MAGIC_SIZE);

    memcpy(bytes, REFUSAL, MAGIC_SIZE);
    memcpy(bytes + MAGIC_SIZE, reason, length);
    return MAGIC_SIZE + length;
}

int fvi_refusal_read(const uint8_t *bytes, size_t length)
{
    char reason[FVI_REFUSAL_MAX] = "";

    /* The words end up in terminals and logs. */
    for (size_t at = MAGIC_SIZE; at < FVI_MIN(length, FVI_REFUSAL_MAX); at++)
        reason[at - MAGIC_SIZE] = (char)(bytes[at] >= ' ' && bytes[at] <= '~' ? bytes[at] : '?');
    return fvi_fail(ECONNREFUSED, "it turned us down, saying \"%s\"", reason);
}

static const struct {
    uint8_t letter, value_size;
} signals[] = {[FVI_ACCEPTED] = {'A', 0}, [FVI_CREDIT] = {'C', 8}, [FVI_GOODBYE] = {'G', 8}};

size_t fvi_signal_write(fvi_signal signal, uint64_t value, uint8_t *bytes)
{
    bytes[0] = signals[signal].letter;
    fvi_put_be(bytes + 1, signals[signal].value_size, value);
    return 1U + signals[signal].value_size;
}

int fvi_signal_read(const uint8_t *bytes, size_t length, fvi_signal *signal, uint64_t *value)
{
    for (size_t i = 0; i < FVI_COUNT(signals); i++) {
        if (bytes[0] != signals[i].letter)
            continue;
        if (length <= signals[i].value_size)
            return 0;
        *signal = (fvi_signal)i;
        *value = fvi_get_be(bytes + 1, signals[i].value_size);
        return 1;
    }
    return -1;
}

bool fvi_tokens_match(const fvi_credentials *one, const fvi_credentials *other)
{
    unsigned difference = 0;

    for (size_t i = 0; i < FVI_TOKEN_SIZE; i++)
        difference |= one->token[i] ^ other->token[i];
    return !difference;
}
