/* What the two sides of a TCP handshake say: the client greets, the server greets back, and in some
 * protocols the client then says that it is ready. In ours the server may refuse instead. Pure. */
#ifndef FVI_CONNECTION_GREETING_H
#define FVI_CONNECTION_GREETING_H

#include "connection/setup.h"

#define FVI_GREETING_MAX 96
#define FVI_REFUSAL_MAX  512

typedef struct fvi_protocol {
    uint32_t format;   /* of the endpoint, which in a foreign protocol is the whole greeting */
    const char *ready; /* with its NUL; NULL if there is no such signal */
    size_t ready_size;
} fvi_protocol;

typedef struct fvi_greeting {
    fv_endpoint endpoint;
    fvi_credentials credentials;
} fvi_greeting;

/* For any FV_SETUP_ but rdma_cm. */
const fvi_protocol *fvi_protocol_of(uint32_t setup);

size_t fvi_greeting_size(const fvi_protocol *protocol);

/* Returns the count of bytes written, at most FVI_GREETING_MAX. */
int fvi_greeting_write(const fvi_protocol *protocol, const fvi_greeting *greeting, uint8_t *bytes);

/* Returns 1 for a whole greeting, 0 if `length` bytes may yet become one, or -EPROTO. */
int fvi_greeting_read(const fvi_protocol *protocol, const uint8_t *bytes, size_t length,
                      fvi_greeting *greeting);

/* Whether these bytes start as a greeting of ours does, of any version, or as a refusal. */
bool fvi_is_native_greeting(const fvi_protocol *protocol, const uint8_t *bytes, size_t length);
bool fvi_is_refusal(const fvi_protocol *protocol, const uint8_t *bytes, size_t length);

/* Returns the count of bytes written, at most FVI_REFUSAL_MAX. */
size_t fvi_refusal_write(const char *reason, uint8_t *bytes);

/* Fails with -ECONNREFUSED, and the reason that the bytes give. */
int fvi_refusal_read(const uint8_t *bytes, size_t length);

/* Takes the same time wherever they differ. */
bool fvi_tokens_match(const fvi_credentials *one, const fvi_credentials *other);

#endif
