/* What the two sides of a TCP handshake say: the client greets, the server greets back, and in some
 * protocols the client then says that it is ready. In ours the server may refuse instead, and
 * signals follow. A pure codec, which like those of endpoint/ reports through fv_last_error(). */
#ifndef FVI_SETUP_GREETING_H
#define FVI_SETUP_GREETING_H

#include "connection/connection.h"

#define FVI_GREETING_MAX 96
#define FVI_REFUSAL_MAX  512
#define FVI_SIGNAL_MAX   9
#define FVI_TOKEN_SIZE   16

/* fvi_greeting.features */
#define FVI_GREETS_GOODBYE                                                                         \
    0x1 /* the sender says goodbye when it closes in order, and reads one                          \
         */
#define FVI_GREETS_ACCEPT                                                                          \
    0x2                       /* it allows no remote access until it signals that it has accepted  \
                               */
#define FVI_GREETS_WINDOW 0x4 /* it keeps within the other's window */

/* Who calls whom. All is zero but between the ranks of a group. */
typedef struct fvi_credentials {
    uint32_t rank;                 /* the sender's */
    uint8_t token[FVI_TOKEN_SIZE]; /* the listening side's */
} fvi_credentials;

typedef struct fvi_protocol {
    uint32_t format;   /* of the endpoint, which in a foreign protocol is the whole greeting */
    const char *ready; /* with its NUL; NULL if there is no such signal */
    size_t ready_size;
} fvi_protocol;

typedef struct fvi_greeting {
    fv_endpoint endpoint;
    fvi_credentials credentials;
    uint32_t features;
    uint64_t window; /* the cost of messages that may be sent before any credit; 0 for no limit */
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

/* Returns the count of bytes written, at most FVI_SIGNAL_MAX. */
size_t fvi_signal_write(fvi_signal signal, uint64_t value, uint8_t *bytes);

/* Returns 1 for a whole signal, 0 if `length` bytes may yet become one, or -1 for a byte to skip.
 */
int fvi_signal_read(const uint8_t *bytes, size_t length, fvi_signal *signal, uint64_t *value);

/* Takes the same time wherever they differ. */
bool fvi_tokens_match(const fvi_credentials *one, const fvi_credentials *other);

#endif
