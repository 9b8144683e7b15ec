#include "messenger/stored.h"

#include <stdlib.h>
#include <sys/mman.h>

#include "base/error.h"
#include "endpoint/frame.h"
#include "messenger/frames.h"

/* A longer body has a mapping of its own, which can grow without a copy. */
#define SHORT_BODY (4U << 20)
#define GROWTH     8

static bool map_body(fvi_stored *stored)
{
    stored->room = SHORT_BODY;
    stored->body =
        mmap(NULL, stored->room, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (stored->body == MAP_FAILED)
        return false;
    /* Faulting in small pages takes longer than the transfer. */
    madvise(stored->body, stored->room, MADV_HUGEPAGE);
    return true;
}

fvi_stored *fvi_stored_new(uint32_t parts, uint64_t length)
{
    size_t size = sizeof(fvi_stored) + (length <= SHORT_BODY ? length : 0);
    /* Only the peer's word says that it has written a piece, so old heap must not show through. */
    fvi_stored *stored = length <= FVI_EAGER_MAX ? malloc(size) : calloc(1, size);

    if (!stored)
        return NULL;
    *stored = (fvi_stored){.message = {parts, &stored->only_part},
                           .body = (char *)stored->short_body,
                           .length = length,
                           .room = length};
    if (length <= SHORT_BODY || map_body(stored))
        return stored;
    free(stored);
    return NULL;
}

bool fvi_stored_grow(fvi_stored *stored, uint64_t end)
{
    if (end <= stored->room)
        return true;

    uint64_t room = FVI_MIN(stored->length, FVI_MAX(end, stored->room * GROWTH));
    char *body = mremap(stored->body, stored->room, room, MREMAP_MAYMOVE);

    if (body == MAP_FAILED)
        return false;
    stored->body = body;
    stored->room = room;
    return true;
}

int fvi_stored_split(fvi_stored *stored, uint64_t max_size)
{
    fv_multipart *message = &stored->message;
    uint64_t end = fvi_table_size(message->count), total = 0;

    if (message->count == 1) {
        stored->only_part = (fv_part){stored->body, stored->length, NULL};
        return 0;
    }
    if (message->count && !(message->parts = malloc(message->count * sizeof(fv_part))))
        return -ENOMEM;
    for (size_t i = 0; i < message->count; i++) {
        uint64_t start = fvi_part_start(end);
        uint64_t length = fvi_get_be((uint8_t *)stored->body + i * sizeof(length), sizeof(length));

        if (start > stored->length || length > stored->length - start)
            return -EPROTO;
        message->parts[i] = (fv_part){stored->body + start, length, NULL};
        end = start + length;
        total += length;
    }
    if (end != stored->length)
        return -EPROTO;
    return total > max_size ? -EMSGSIZE : 0;
}

void fv_multipart_free(fv_multipart *message)
{
    if (!message)
        return;

    fvi_stored *stored = FVI_CONTAINER_OF(message, fvi_stored, message);

    if (message->parts != &stored->only_part)
        free(message->parts);
    if (stored->length > SHORT_BODY)
        munmap(stored->body, stored->room);
    free(stored);
}
