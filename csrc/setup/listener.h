/* A listener: the clients that it has connected in the background, until they are accepted. */
#ifndef FVI_SETUP_LISTENER_H
#define FVI_SETUP_LISTENER_H

#include "setup/setup.h"

/* Whose members a listener's clients become: a poller. Each call holds the service's lock. */
typedef struct fvi_listener_owner {
    fvi_parent *parent;
    /* Only allocates: NULL if there is no memory. */
    fv_connection *(*new_connection)(struct fvi_listener_owner *owner);
    /* It has become the parent's child, and the user's. */
    void (*on_accept)(fv_connection *connection);
    /* `node` is the listener's, for the owner's use. */
    void (*on_change)(struct fvi_listener_owner *owner, fvi_list *node, bool has_client);
} fvi_listener_owner;

/* A public call, with resolved options. Without an owner, each client gets an engine of its own.
 * Needs no lock. */
int fvi_listen(fv_device *device, const char *host, uint16_t port,
               const fv_connection_options *options, fvi_listener_owner *owner,
               fv_listener **listener);

fv_listener *fvi_listener_of(const fvi_list *node);

#endif
