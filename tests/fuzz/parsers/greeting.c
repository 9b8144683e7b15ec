/* The TCP handshake's greeting, in each protocol, whole and as it trickles in. */
#include "setup/greeting.h"
#include "parsers.h"

static int read_start(const fvi_protocol *protocol, const uint8_t *data, size_t length,
                      fvi_greeting *greeting)
{
    uint8_t *bytes = copy_bytes(data, length);

    prepare(greeting, sizeof(*greeting));
    int result = fvi_greeting_read(protocol, bytes, length, greeting);

    free(bytes);
    if (accepted(result, EPROTO, NULL, 0))
        require(result == (length == fvi_greeting_size(protocol)));
    return result;
}

static void greet(const fvi_protocol *protocol, const uint8_t *data, size_t size)
{
    size_t length = FVI_MIN(size, fvi_greeting_size(protocol));
    uint8_t bytes[FVI_GREETING_MAX];
    fvi_greeting greeting, again;
    int result = read_start(protocol, data, length, &greeting);

    /* How TCP cuts the bytes up must not change the verdict. */
    for (size_t part = 0; part < length; part = 2 * part + 1)
        require(read_start(protocol, data, part, &again) == 0 || result < 0);
    if (result != 1)
        return;
    require_sound_endpoint(&greeting.endpoint);
    require(fvi_greeting_write(protocol, &greeting, bytes) == (int)length);
    require(read_start(protocol, bytes, length, &again) == 1);
    require(same(greeting.endpoint, again.endpoint));
    require(same(greeting.credentials, again.credentials));
    again.credentials.token[data[length - 1] % FVI_TOKEN_SIZE] ^= data[length - 2];
    require(fvi_tokens_match(&greeting.credentials, &again.credentials) == !data[length - 2]);
}

static void refuse(const uint8_t *data, size_t size)
{
    if (fvi_is_refusal(fvi_protocol_of(FV_SETUP_TCP), data, size))
        require(!accepted(fvi_refusal_read(data, size), ECONNREFUSED, NULL, 0));
}

void fuzz_greeting(const uint8_t *data, size_t size)
{
    static const uint32_t setups[] = {FV_SETUP_TCP, FV_SETUP_PINGPONG, FV_SETUP_ASYNC_RDMA};
    uint8_t sealed[FVI_GREETING_MAX];

    for (size_t i = 0; i < FVI_COUNT(setups); i++)
        greet(fvi_protocol_of(setups[i]), data, size);
    refuse(data, size);
    take_bytes(&(input){data, size}, sealed, sizeof(sealed));
    reseal(sealed + sizeof(sealed) - 4 - FV_ENDPOINT_SIZE, FV_ENDPOINT_SIZE);
    reseal(sealed, sizeof(sealed));
    greet(fvi_protocol_of(FV_SETUP_TCP), sealed, sizeof(sealed));
}
