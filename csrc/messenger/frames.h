/* The messenger's wire format, version 1. docs/messenger.md describes it. Numbers are big-endian.
 */
#ifndef FVI_MESSENGER_FRAMES_H
#define FVI_MESSENGER_FRAMES_H

#include <stdint.h>

/* The first frame: "FVM", the version, the frames that may be unread (4), and max_size (8). */
#define FVI_HELLO_MAGIC   "FVM"
#define FVI_HELLO_VERSION 1
#define FVI_HELLO_SIZE    16

/* Each other frame starts with its kind, a zero, and the low 16 bits of the frames read so far. */
#define FVI_HEADER_SIZE 4

enum fvi_frame_kind {
    FVI_FRAME_WHOLE = 1, /* a message of one part */
    FVI_FRAME_BEGIN,    /* parts (4), the body's length (8), and the first bytes of an eager body */
    FVI_FRAME_DATA,     /* the body's next bytes */
    FVI_FRAME_ASK,      /* BEGINs read (4), length (4), rkey (4), address or 0 (8) */
    FVI_FRAME_WRITTEN,  /* so many (4) of the body's next bytes were written to an ASK's address */
    FVI_FRAME_WITHDRAW, /* the message that has begun will not end */
    FVI_FRAME_CREDIT,   /* the cost (8) of all messages that were received or withdrawn */
    FVI_FRAME_GOODBYE,
};

#define FVI_BEGIN_SIZE   12
#define FVI_ASK_SIZE     20
#define FVI_WRITTEN_SIZE 4
#define FVI_CREDIT_SIZE  8

#define FVI_FRAME_MIN 64
#define FVI_FRAME_MAX (64U << 10)

/* The bounds of a hello's count of frames. */
#define FVI_FRAMES_MIN 4
#define FVI_FRAMES_MAX 1024

/* A body of up to this length is eager: it is sent unasked. */
#define FVI_EAGER_MAX (256U << 10)

/* The cost that a receiver may be holding. */
#define FVI_UNREAD_MAX (1U << 20)

/* The most ASKs that may be unanswered. */
#define FVI_ASKS_MAX 8

static inline uint32_t fvi_message_cost(uint64_t body)
{
    return 64 + (body <= FVI_EAGER_MAX ? (uint32_t)body : 0);
}

/* The body of a message of one part is that part. Any other starts with a table of the parts'
 * lengths (8 each), and has zeros before each part, up to a multiple of this. */
#define FVI_PART_ALIGNMENT 16

static inline uint64_t fvi_table_size(uint64_t parts)
{
    return parts == 1 ? 0 : parts * sizeof(uint64_t);
}

static inline uint64_t fvi_part_start(uint64_t offset)
{
    return (offset + FVI_PART_ALIGNMENT - 1) & ~(uint64_t)(FVI_PART_ALIGNMENT - 1);
}

#endif
