/* A message in memory of the library's, from its first byte until its receiver frees it. */
#ifndef FVI_MESSENGER_STORED_H
#define FVI_MESSENGER_STORED_H

#include <flatverbs/messenger.h>

#include "base/list.h"

typedef struct fvi_stored {
    fv_multipart message;
    fv_part only_part;
    fvi_list node;
    char *body;
    uint64_t length; /* of the whole body */
    uint64_t room;   /* for so much of it */
    max_align_t short_body[];
} fvi_stored;

/* A length is only the peer's claim, so a long body starts with room for a few MiB. NULL if there
 * is no memory. */
fvi_stored *fvi_stored_new(uint32_t parts, uint64_t length);

/* Makes room for the body up to `end`, and may move it. False if there is no memory. */
bool fvi_stored_grow(fvi_stored *stored, uint64_t end);

/* Finds the parts of a complete body. Returns 0, -ENOMEM, -EPROTO if its table does not describe
 * it, or -EMSGSIZE if they are over `max_size`; with no message. */
int fvi_stored_split(fvi_stored *stored, uint64_t max_size);

static inline void fvi_stored_free(fvi_stored *stored)
{
    fv_multipart_free(stored ? &stored->message : NULL);
}

#endif
