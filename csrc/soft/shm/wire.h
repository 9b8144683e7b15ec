/* What processes share: lanes, which carry one QP's packets to one other QP, and doorbells.
 *
 * A lane is a ring of one-line slots and a ring of bulk bytes. The requester fills both. The
 * responder runs the packets in order and counts them in `done`, which is the acknowledgement.
 * For a read or an atomic the requester sets bulk bytes aside and the responder fills them, so
 * nothing else flows back. Whatever the other side wrote is input: it is copied, then checked. */
#ifndef FVI_SOFT_SHM_WIRE_H
#define FVI_SOFT_SHM_WIRE_H

#include <stdatomic.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <string.h>

#define SOFT_LINE _Alignas(128) /* two cache lines, because CPUs fetch them in pairs */

#define SOFT_WIRE_VERSION 1
#define SOFT_MAX_MESSAGE  (UINT32_C(1) << 31)

enum {
    SOFT_SLOTS = 256,
    SOFT_SLOT_DATA = 32,
    SOFT_BULK = 2 << 20,
    SOFT_NARROW_BULK = 256 << 10, /* all that most lanes use of it */
    SOFT_CHUNK = 64 << 10,        /* the most that one packet moves */
    SOFT_MTU = 4096,
    SOFT_REASON = 256,
    SOFT_DOORBELL_WORDS = 7,
    SOFT_DOORBELL_BITS = 64 * SOFT_DOORBELL_WORDS,
};

typedef enum soft_op {
    SOFT_OP_SEND,
    SOFT_OP_WRITE,
    SOFT_OP_READ,
    SOFT_OP_COMPARE_SWAP,
    SOFT_OP_FETCH_ADD,
    SOFT_OP_BIND, /* these two are local, and never travel */
    SOFT_OP_INVALIDATE,
} soft_op;

enum soft_packet_flags {
    SOFT_WITH_IMM = 1,
    SOFT_WITH_INV = 2,
    SOFT_SOLICITED = 4,
    SOFT_IN_BULK = 8,  /* `body` holds a span, not the data */
    SOFT_FOLLOWS = 16, /* a hint: the packet before it was not yet acknowledged */
};

/* The parts of a datagram's global route header that the sender chooses. */
typedef struct soft_route {
    uint32_t flow_label;
    uint8_t traffic_class, hop_limit;
    uint8_t gid_indexes; /* bit 0: the source's; bit 1: the destination's; or SOFT_TO_GROUP */
    uint8_t sl;
} soft_route;

/* A multicast datagram is in bulk, and its span's `compare` and `swap` hold the group's GID. */
enum { SOFT_TO_GROUP = 4, SOFT_MULTICAST_QP = 0xffffff };

typedef union soft_target {
    uint64_t address;
    soft_route route;
} soft_target;

typedef struct soft_span {
    uint32_t at, size;      /* in the bulk ring */
    uint32_t offset;        /* of this packet in its message */
    uint64_t compare, swap; /* `compare` is also the addend */
} soft_span;

typedef union soft_body {
    unsigned char data[SOFT_SLOT_DATA];
    soft_span span;
} soft_body;

typedef struct soft_packet {
    uint8_t op, flags;
    uint16_t receipt_lane; /* a soft_receipt */
    uint32_t receipt_done;
    uint32_t length; /* of the whole message */
    uint32_t imm;    /* or the key to invalidate */
    soft_target target;
    soft_body body;
    uint32_t key; /* the remote key, or the Q_Key */
} soft_packet;

#define SOFT_PACKET_BYTES 60

/* The stamp lies in what would be the packet's padding. It counts laps of the ring from 1. */
typedef union soft_slot {
    soft_packet packet;
    struct {
        unsigned char bytes[SOFT_PACKET_BYTES];
        _Atomic uint32_t stamp;
    } raw;
} soft_slot;

_Static_assert(sizeof(soft_slot) == 64, "a small message is one cache line");

/* How the requester is set up. Sent over the socket, when it offers a lane. */
typedef struct soft_terms {
    uint64_t lane_id; /* the sending QP counts its lanes */
    uint32_t from_qp, to_qp;
    uint32_t qp_type, psn, mtu;
    uint8_t timeout, retry_cnt, rnr_retry, zero;
} soft_terms;

/* A refusal that is no status: the responder's QP has been destroyed. */
enum { SOFT_DESTROYED = 0xff };

typedef enum soft_attention {
    SOFT_UNWATCHED, /* the requester must ring the doorbell */
    SOFT_WATCHED,   /* the responder polls the slots */
    SOFT_GONE,
} soft_attention;

typedef struct soft_lane {
    /* The responder writes these. */
    SOFT_LINE _Atomic uint64_t done;
    _Atomic uint32_t refusal; /* the status of packet number `done`; then the lane is dead */
    _Atomic uint32_t holding; /* it has seen that packet, and is not ready for it */
    /* These seldom change. */
    SOFT_LINE _Atomic uint32_t attention; /* the responder's */
    _Atomic uint32_t may_widen;           /* the responder can afford the whole bulk ring */
    _Atomic uint32_t closed;              /* by the requester */
    char reason[SOFT_REASON];             /* of the refusal */
    /* The requester writes these. */
    SOFT_LINE soft_slot slots[SOFT_SLOTS];
    _Alignas(4096) unsigned char bulk[SOFT_BULK];
} soft_lane;

typedef enum soft_doorbell_state {
    SOFT_DOORBELL_POLLED, /* the process will look by itself */
    SOFT_DOORBELL_ASLEEP, /* it needs a kick through its socket */
    SOFT_DOORBELL_KICKED,
} soft_doorbell_state;

/* One for each process. A bit stands for the lanes to the QPs whose numbers map to it. */
typedef struct soft_doorbell {
    SOFT_LINE _Atomic uint64_t words[SOFT_DOORBELL_WORDS];
    SOFT_LINE _Atomic uint32_t state;
} soft_doorbell;

static inline uint32_t soft_stamp(uint64_t index)
{
    return (uint32_t)(index / SOFT_SLOTS) + 1;
}

static inline uint32_t soft_read_stamp(const soft_lane *lane, uint64_t index)
{
    return atomic_load_explicit(&lane->slots[index % SOFT_SLOTS].raw.stamp, memory_order_acquire);
}

/* False only if slot `index` still holds the last lap's packet: garbage counts as news. */
static inline bool soft_has_news(const soft_lane *lane, uint64_t index)
{
    return soft_read_stamp(lane, index) != soft_stamp(index) - 1;
}

/* An acknowledgement that rides on a packet going the other way.
 * With these, a conversation never moves the cache line that holds `done`. */
typedef struct soft_receipt {
    uint16_t lane; /* 0 if there is none */
    uint32_t done;
} soft_receipt;

static inline soft_receipt soft_make_receipt(uint64_t lane_id, uint64_t done)
{
    return (soft_receipt){(uint16_t)(lane_id | 0x8000), (uint32_t)done};
}

/* Has the CPU fetch a cache line in order to write it. */
static inline void soft_claim_line(const void *line)
{
#if defined(__x86_64__)
    __asm__("prefetchw %0" : : "m"(*(const char *)line));
#else
    __builtin_prefetch(line, 1);
#endif
}

static inline unsigned soft_doorbell_bit(uint32_t qp_num)
{
    return qp_num % SOFT_DOORBELL_BITS;
}

/* The responder's private place in a lane. */
typedef struct soft_cursor {
    uint64_t index;  /* of the next packet */
    uint32_t offset; /* bytes done of the message under way, or 0 between messages */
    uint32_t qp_type;
    soft_packet first; /* of the message under way */
} soft_cursor;

/* A private copy of a packet, all of it checked. */
typedef struct soft_decoded {
    soft_packet packet;
    unsigned char *data; /* inside `packet`, or inside the lane's bulk ring */
    uint32_t offset, size;
    bool last;
} soft_decoded;

/* Decodes the packet at the cursor, which has news. Returns NULL, or what is wrong with it.
 * It is safe whatever the lane holds, even while the peer changes it. */
const char *fvi_soft_decode(soft_lane *lane, const soft_cursor *cursor, soft_decoded *out);

/* If packet `index` has come, and is a sound send that fits in its slot, gives its data, and copies
 * the fields up to `imm`. Else NULL. As safe as the above. */
static inline const unsigned char *soft_decode_short_send(const soft_lane *lane, uint64_t index,
                                                          soft_packet *out)
{
    const soft_packet *packet = &lane->slots[index % SOFT_SLOTS].packet;

    if (soft_read_stamp(lane, index) != soft_stamp(index))
        return NULL;
    memcpy(out, packet, offsetof(soft_packet, target));
    /* The compiler must not read the slot again in place of the copy. */
    atomic_signal_fence(memory_order_seq_cst);
    if (out->op != SOFT_OP_SEND || out->flags & ~(SOFT_WITH_IMM | SOFT_SOLICITED | SOFT_FOLLOWS) ||
        out->length > SOFT_SLOT_DATA)
        return NULL;
    return packet->body.data;
}

static inline void soft_advance(soft_cursor *cursor, const soft_decoded *decoded)
{
    if (!decoded->last && !cursor->offset)
        cursor->first = decoded->packet;
    cursor->offset = decoded->last ? 0 : cursor->offset + decoded->size;
    cursor->index++;
}

#endif
