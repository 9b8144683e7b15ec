/* Finding one endpoint in pasted text, in any of its three forms. */
#include <stdlib.h>
#include <string.h>

#include "base/error.h"
#include "endpoint/ascii.h"
#include "endpoint/formats.h"
#include "endpoint/labels.h"
#include "endpoint/paste.h"

#define MESSAGE_SIZE sizeof(FVI_PINGPONG_SHAPE)

/* Copies as much as has the shape of ibv_rc_pingpong's message, and returns its length. */
static size_t match_pingpong(const char **cursor, char *message)
{
    size_t length = 0;

    for (const char *shape = FVI_PINGPONG_SHAPE; *shape; shape++) {
        const char *next = *cursor + (length && **cursor == '\n');

        if (*shape == 'x' ? fvi_hex_value(*next) < 0 : *next != *shape)
            break;
        message[length++] = *next;
        *cursor = next + 1;
    }
    message[length] = '\0';
    return length;
}

/* Reads and blanks out each such message. Returns whether `endpoint` is known afterwards. */
static int find_pingpong(char *text, bool known, fv_endpoint *endpoint)
{
    for (char *at = text; *at; at++) {
        char message[MESSAGE_SIZE];
        const char *end = at;
        fv_endpoint found;

        if (at != text && fvi_is_word(at[-1]))
            continue;
        size_t length = match_pingpong(&end, message);

        if (length < strlen("xxxx:xxxxxx:"))
            continue;
        if (length + 1 < MESSAGE_SIZE || fvi_is_word(*end))
            return fvi_fail(EBADMSG,
                            "cannot parse the endpoint: %s is truncated or corrupt; it should be "
                            "LID:QPN:PSN:GID, in 4, 6, 6 and 32 hexadecimal digits",
                            fvi_quoted(at, strcspn(at, " \n")).text);
        int result = fv_endpoint_from_bytes(message, MESSAGE_SIZE, FV_FORMAT_PINGPONG, &found);

        if (result < 0)
            return result;
        if (known && !fvi_same_queue_pair(endpoint, &found))
            return fvi_refuse_several("endpoint");
        if (!known)
            *endpoint = found;
        known = true;
        memset(at, ';', (size_t)(end - at));
    }
    return known;
}

static int find_native(char *text, fv_endpoint *endpoint)
{
    uint8_t bytes[FV_ENDPOINT_SIZE];
    int result = fvi_frame_find(&fvi_endpoint_frame, text, bytes);

    if (result <= 0)
        return result;
    result = fv_endpoint_from_bytes(bytes, sizeof(bytes), FV_FORMAT_NATIVE, endpoint);
    return result < 0 ? result : 1;
}

static int find_endpoint(char *text, fv_endpoint *endpoint)
{
    int known = find_native(text, endpoint);

    if (known >= 0)
        known = find_pingpong(text, known, endpoint);
    if (known < 0)
        return known;
    int result = fvi_labels_read(text, known, endpoint);

    if (result < 0 && !known && strstr(text, "fvr-"))
        return fvi_fail(EBADMSG, "cannot parse the endpoint: the text has a remote region instead");
    return result < 0 ? result : fvi_endpoint_check(endpoint, EBADMSG, "parse");
}

int fv_endpoint_parse(const char *text, size_t length, fv_endpoint *endpoint)
{
    fv_endpoint found = {0};
    char *clean;
    int result = fvi_paste_clean("endpoint", text, length, &clean);

    if (result < 0)
        return result;
    result = find_endpoint(clean, &found);
    free(clean);
    if (result == 0)
        *endpoint = found;
    return result;
}
