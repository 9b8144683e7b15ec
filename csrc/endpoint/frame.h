/* The frame around each native format, and its big-endian fields.
 *
 * A frame is three bytes of magic, a version byte, the fields, and a CRC-32 of all before it.
 * As text it is the magic in lower case, a hyphen, and the other bytes in hexadecimal. */
#ifndef FVI_ENDPOINT_FRAME_H
#define FVI_ENDPOINT_FRAME_H

#include <stddef.h>
#include <stdint.h>

#define FVI_FRAME_FIELDS   4  /* where the fields start */
#define FVI_FRAME_TEXT_MAX 64 /* the size of the longest frame that is also written as text */

typedef struct fvi_frame {
    const char *name; /* for messages: "endpoint" */
    const char *magic;
    uint8_t version;
    size_t size; /* of the whole frame */
} fvi_frame;

/* Adds the magic, version and checksum around fields that are already in place. */
void fvi_frame_seal(const fvi_frame *frame, uint8_t *bytes);

/* Fails with -EBADMSG, and says what is wrong, unless `bytes` is exactly one whole frame. */
int fvi_frame_check(const fvi_frame *frame, const void *bytes, size_t length);

/* Writes a sealed frame as one word, and returns its length without the NUL. */
int fvi_frame_to_text(const fvi_frame *frame, const uint8_t *bytes, char *text, size_t capacity);

/* Looks in text from fvi_paste_clean() for the frame's word, or its bytes in hexadecimal, and
 * blanks that out. Returns 1 and the checked bytes, 0 if there is none, or -EBADMSG. */
int fvi_frame_find(const fvi_frame *frame, char *text, uint8_t *bytes);

static inline void fvi_put_be(uint8_t *bytes, size_t width, uint64_t value)
{
    for (size_t i = width; i--; value >>= 8)
        bytes[i] = (uint8_t)value;
}

static inline uint64_t fvi_get_be(const uint8_t *bytes, size_t width)
{
    uint64_t value = 0;

    for (size_t i = 0; i < width; i++)
        value = value << 8 | bytes[i];
    return value;
}

#endif
