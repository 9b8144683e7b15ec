#include "soft/shm/wire.h"

#include <string.h>

#include <flatverbs/verbs.h>

#include "base/compiler.h"

static const uint8_t allowed_flags[] = {
    [SOFT_OP_SEND] = SOFT_IN_BULK | SOFT_SOLICITED | SOFT_WITH_IMM | SOFT_WITH_INV,
    [SOFT_OP_WRITE] = SOFT_IN_BULK | SOFT_SOLICITED | SOFT_WITH_IMM,
    [SOFT_OP_READ] = SOFT_IN_BULK,
    [SOFT_OP_COMPARE_SWAP] = SOFT_IN_BULK,
    [SOFT_OP_FETCH_ADD] = SOFT_IN_BULK,
};

static bool suits_transport(const soft_decoded *decoded, uint32_t qp_type)
{
    const soft_packet *packet = &decoded->packet;

    if (qp_type == FV_QPT_RC)
        return true;
    if (packet->flags & SOFT_WITH_INV)
        return false;
    if (qp_type == FV_QPT_UC)
        return packet->op <= SOFT_OP_WRITE;
    return packet->op == SOFT_OP_SEND && packet->length <= SOFT_MTU && decoded->last;
}

static bool continues(const soft_packet *packet, const soft_packet *first)
{
    return packet->op == first->op && !((packet->flags ^ first->flags) & ~SOFT_FOLLOWS) &&
           packet->length == first->length && packet->key == first->key &&
           packet->target.address == first->target.address;
}

static const char *find_data(soft_lane *lane, soft_decoded *out)
{
    soft_packet *packet = &out->packet;

    if (!(packet->flags & SOFT_IN_BULK)) {
        out->data = packet->body.data;
        out->offset = 0;
        out->size = packet->length;
        return packet->op > SOFT_OP_WRITE || out->size > SOFT_SLOT_DATA ? "no room for its data"
                                                                        : NULL;
    }
    out->offset = packet->body.span.offset;
    out->size = packet->body.span.size;
    if (out->size > SOFT_CHUNK || packet->body.span.at > SOFT_BULK - out->size)
        return "data outside the ring";
    out->data = lane->bulk + packet->body.span.at;
    return NULL;
}

const char *fvi_soft_decode(soft_lane *lane, const soft_cursor *cursor, soft_decoded *out)
{
    soft_packet *packet = &out->packet;
    const char *flaw;

    if (soft_read_stamp(lane, cursor->index) != soft_stamp(cursor->index))
        return "a stamp out of sequence";
    memcpy(packet, &lane->slots[cursor->index % SOFT_SLOTS], sizeof *packet);
    /* The compiler must not read the slot again in place of the copy. */
    atomic_signal_fence(memory_order_seq_cst);

    if (packet->op >= FVI_COUNT(allowed_flags) ||
        packet->flags & ~(allowed_flags[packet->op] | SOFT_FOLLOWS))
        return "an unknown opcode or flag";
    if ((flaw = find_data(lane, out)))
        return flaw;
    if (out->offset != cursor->offset || (cursor->offset && !continues(packet, &cursor->first)))
        return "no place in the message under way";
    if (packet->length > SOFT_MAX_MESSAGE || out->size > packet->length - out->offset ||
        (packet->length && !out->size))
        return "an impossible length";
    out->last = out->size == packet->length - out->offset;
    if (packet->op > SOFT_OP_READ && (out->size != sizeof(uint64_t) || packet->length != out->size))
        return "an atomic of another size than 8 bytes";
    return suits_transport(out, cursor->qp_type) ? NULL : "an operation that its transport lacks";
}
