/* Pasted text that may hold an endpoint. */
#include "parsers.h"

static void parse(const char *text, size_t length)
{
    fv_endpoint endpoint;

    prepare(&endpoint, sizeof(endpoint));
    if (accepted(fv_endpoint_parse(text, length, &endpoint), EBADMSG, &endpoint, sizeof(endpoint)))
        require_sound_endpoint(&endpoint);
}

void fuzz_endpoint_text(const uint8_t *data, size_t size)
{
    char *sealed = copy_text(data, size);

    parse((const char *)data, size);
    reseal_text(sealed, "fve-", FV_ENDPOINT_SIZE);
    if (memcmp(sealed, data, size) != 0)
        parse(sealed, size);
    free(sealed);
}
