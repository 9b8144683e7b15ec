/* The listening socket of a listener or a group. */
#ifndef FVI_SETUP_TCP_LISTEN_H
#define FVI_SETUP_TCP_LISTEN_H

#include "setup/setup.h"

/* Binds the first of `addresses` that it can. Needs no lock. */
int fvi_tcp_listen(fvi_server *server, const fvi_addresses *addresses, fvi_acceptor **acceptor,
                   fvi_error *error);

#endif
