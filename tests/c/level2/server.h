/* A poller with a listener, and a device for its clients. */
#ifndef TESTS_LEVEL2_SERVER_H
#define TESTS_LEVEL2_SERVER_H

#include "pair.h"

#define LOOPBACK "127.0.0.1"

typedef struct server {
    fv_device *device, *clients_device;
    fv_poller *poller;
    fv_listener *listener;
    uint16_t port;
} server;

/* Both ends of one client. */
typedef struct session {
    fv_connection *client, *member;
} session;

server server_open(const fv_connection_options *options, uint32_t flags);
void server_release(const server *self);

/* A lone connection dials, and is accepted. */
session session_open(const server *self, const fv_connection_options *options);
void session_release(session ends);

/* The one source that is ready next. */
fv_ready next_ready(const server *self);
void assert_ready(const server *self, const fv_connection *member, uint32_t events);
void assert_quiet(const server *self);

/* A word goes to the server by way of its poller, and back. */
void assert_served(const server *self, session ends);

#endif
