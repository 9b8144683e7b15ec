/* The socket of a TCP handshake, which stays as the connection's link: it carries the signals, and
 * its end is the peer's. */
#ifndef FVI_SETUP_TCP_LINK_H
#define FVI_SETUP_TCP_LINK_H

#include "setup/setup.h"

typedef struct fvi_tcp_link {
    fvi_link link;
    fv_device *device;
    fv_connection *connection; /* NULL on a server until the client is admitted */
    fvi_unshared unshared;

    /* Users' threads speak through it, so these are changed under the engine's lock too. */
    fvi_watch watch;
    bool may_speak; /* our last word of the handshake is out */
    /* A server's queue pair can fail before it has answered. Hanging up then waits for the answer,
     * or the client would not be told why. */
    bool owes_answer, owes_hang_up;
    bool owes_goodbye;
    uint32_t features; /* the peer's FVI_GREETS_* */

    uint8_t heard[FVI_SIGNAL_MAX];
    size_t heard_size;
} fvi_tcp_link;

/* The caller sets `link.destroy` and `watch.on_ready`. */
void fvi_tcp_link_init(fvi_tcp_link *self, fv_device *device);

/* Takes over `fd`, which may be -1, and closes the socket that it had. */
void fvi_tcp_link_set_socket(fvi_tcp_link *self, int fd);

/* Returns whether the socket took all of the bytes. */
bool fvi_tcp_link_send(const fvi_tcp_link *self, const void *bytes, size_t length);

/* Likewise for our last bytes of the handshake, which signals may follow. */
bool fvi_tcp_link_send_last(fvi_tcp_link *self, const void *bytes, size_t length,
                            uint32_t features);

/* The watch's handler once the handshake is over. */
void fvi_tcp_link_on_ready(fvi_watch *watch);

#endif
