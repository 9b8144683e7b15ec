#include "endpoint/frame.h"

#include <stdio.h>
#include <string.h>

#include "base/error.h"
#include "endpoint/ascii.h"
#include "endpoint/paste.h"

#define MAGIC_SIZE    3
#define CHECKSUM_SIZE 4

/* zlib's CRC-32, four bits at a time. */
static uint32_t checksum(const uint8_t *bytes, size_t length)
{
    static const uint32_t table[16] = {
        0x00000000, 0x1db71064, 0x3b6e20c8, 0x26d930ac, 0x76dc4190, 0x6b6b51f4,
        0x4db26158, 0x5005713c, 0xedb88320, 0xf00f9344, 0xd6d6a3e8, 0xcb61b38c,
        0x9b64c2b0, 0x86d3d2d4, 0xa00ae278, 0xbdbdf21c,
    };
    uint32_t crc = UINT32_MAX;

    for (size_t i = 0; i < length; i++) {
        crc ^= bytes[i];
        crc = crc >> 4 ^ table[crc & 15];
        crc = crc >> 4 ^ table[crc & 15];
    }
    return ~crc;
}

void fvi_frame_seal(const fvi_frame *frame, uint8_t *bytes)
{
    size_t covered = frame->size - CHECKSUM_SIZE;

    memcpy(bytes, frame->magic, MAGIC_SIZE);
    bytes[MAGIC_SIZE] = frame->version;
    fvi_put_be(bytes + covered, CHECKSUM_SIZE, checksum(bytes, covered));
}

static int refuse_magic(const fvi_frame *frame, const char *bytes, size_t length)
{
    static const struct {
        const char *start, *what;
    } mistakes[] = {
        {"FVE", "an endpoint"},
        {"FVR", "a remote region"},
        {"FVK", "remote blocks"},
        {"FVT", "remote tensors"},
        {"fve", "an endpoint's text, which is to be parsed"},
        {"fvr", "a remote region's text, which is to be parsed"},
    };

    for (size_t i = 0; length >= MAGIC_SIZE && i < FVI_COUNT(mistakes); i++)
        if (!memcmp(bytes, mistakes[i].start, MAGIC_SIZE))
            return fvi_fail(EBADMSG, "cannot decode the %s: these bytes look like %s", frame->name,
                            mistakes[i].what);
    return fvi_fail(EBADMSG,
                    "cannot decode the %s: it starts with %s, not \"%.3s\", so it is corrupt or is "
                    "something else",
                    frame->name, fvi_quoted(bytes, FVI_MIN(length, MAGIC_SIZE)).text, frame->magic);
}

int fvi_frame_check(const fvi_frame *frame, const void *bytes, size_t length)
{
    const uint8_t *at = bytes;
    size_t covered = frame->size - CHECKSUM_SIZE;

    if (!length)
        return fvi_fail(EBADMSG, "cannot decode the %s: it is empty, and should have %zu bytes",
                        frame->name, frame->size);
    if (memcmp(bytes, frame->magic, FVI_MIN(length, MAGIC_SIZE)) != 0)
        return refuse_magic(frame, bytes, length);
    /* Before the length, which another version may change. */
    if (length > MAGIC_SIZE && at[MAGIC_SIZE] != frame->version)
        return fvi_fail(EBADMSG,
                        "cannot decode the %s: it has version %u, and flatverbs %s reads version "
                        "%u; it is corrupt, or this side needs an upgrade",
                        frame->name, at[MAGIC_SIZE], fv_version(), frame->version);
    if (length != frame->size)
        return fvi_fail(EBADMSG, "cannot decode the %s: it is %s, with %zu bytes instead of %zu",
                        frame->name, length < frame->size ? "truncated" : "too long", length,
                        frame->size);
    if (fvi_get_be(at + covered, CHECKSUM_SIZE) != checksum(at, covered))
        return fvi_fail(EBADMSG,
                        "cannot decode the %s: its checksum is wrong, so it is corrupt; get it "
                        "from the peer again",
                        frame->name);
    return 0;
}

/* The two ways in which a frame starts in text. */
typedef struct openings {
    char word[MAGIC_SIZE + sizeof("-")];
    char hex[2 * MAGIC_SIZE + 1];
} openings;

static openings openings_of(const fvi_frame *frame)
{
    openings out = {.word[MAGIC_SIZE] = '-'};

    for (size_t i = 0; i < MAGIC_SIZE; i++)
        out.word[i] = fvi_lower(frame->magic[i]);
    fvi_write_hex(out.hex, (const uint8_t *)frame->magic, MAGIC_SIZE);
    return out;
}

int fvi_frame_to_text(const fvi_frame *frame, const uint8_t *bytes, char *text, size_t capacity)
{
    char word[2 * FVI_FRAME_TEXT_MAX];
    int used = snprintf(word, sizeof(word), "%s", openings_of(frame).word);

    fvi_write_hex(word + used, bytes + MAGIC_SIZE, frame->size - MAGIC_SIZE);
    return fvi_text_out(frame->name, word, text, capacity);
}

/* Reads the digits after an opening, however they were wrapped: the checksum has the last word. */
static size_t gather(const fvi_frame *frame, const char **cursor, uint8_t *bytes)
{
    size_t digits = (size_t)2 * MAGIC_SIZE;

    memset(bytes, 0, frame->size);
    memcpy(bytes, frame->magic, MAGIC_SIZE);
    for (; digits < 2 * frame->size; digits++) {
        const char *next = *cursor + fvi_is_one_of(**cursor, " \n");

        if (fvi_hex_value(*next) < 0)
            break;
        bytes[digits / 2] = (uint8_t)(bytes[digits / 2] << 4 | fvi_hex_value(*next));
        *cursor = next + 1;
    }
    return digits;
}

static int check_gathered(const fvi_frame *frame, const uint8_t *bytes, size_t digits, char next)
{
    bool same_version =
        digits < (size_t)2 * FVI_FRAME_FIELDS || bytes[MAGIC_SIZE] == frame->version;

    if (same_version && digits < 2 * frame->size)
        return fvi_fail(EBADMSG,
                        "cannot parse the %s: it is truncated or corrupt, and lacks %zu digits; "
                        "copy the whole line",
                        frame->name, 2 * frame->size - digits);
    if (same_version && fvi_hex_value(next) >= 0)
        return fvi_fail(EBADMSG, "cannot parse the %s: it has too many digits, so it is corrupt",
                        frame->name);
    return fvi_frame_check(frame, bytes, frame->size);
}

int fvi_frame_find(const fvi_frame *frame, char *text, uint8_t *bytes)
{
    const openings opening = openings_of(frame);
    int found = 0;

    if (frame->size < FVI_FRAME_FIELDS + CHECKSUM_SIZE || frame->size > FVI_FRAME_TEXT_MAX)
        return fvi_fail(EINVAL, "a %s has no text", frame->name);
    for (char *at = text; *at; at++) {
        uint8_t candidate[FVI_FRAME_TEXT_MAX];
        const char *word = fvi_after(at, opening.word);
        const char *end = word ? word : fvi_after(at, opening.hex);

        if (!end || (at != text && fvi_is_word(at[-1])))
            continue;
        size_t digits = gather(frame, &end, candidate);

        /* Without the word, a short run may be any number, and 32 digits a GID. */
        if (!word && digits <= 32)
            continue;
        int result = check_gathered(frame, candidate, digits, *end);

        if (result < 0)
            return result;
        if (found && memcmp(bytes, candidate, frame->size) != 0)
            return fvi_refuse_several(frame->name);
        memcpy(bytes, candidate, frame->size);
        memset(at, ';', (size_t)(end - at));
        found = 1;
    }
    return found;
}
