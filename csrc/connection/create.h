/* Making and freeing a connection. None of these needs a lock. */
#ifndef FVI_CONNECTION_CREATE_H
#define FVI_CONNECTION_CREATE_H

#include "connection/connection.h"

/* These two only allocate, from resolved options, and give NULL if there is no memory. The first
 * makes a member of its owner's engine, in `size` zeroed bytes that start with the connection. */
fv_connection *fvi_connection_new_member(fvi_engine *engine, const fv_connection_options *options,
                                         fvi_owner *owner, size_t size);
fv_connection *fvi_connection_new(fv_device *device, const fv_connection_options *options);

/* Frees one that has been aborted, and its engine if that is its own. */
void fvi_connection_free(fv_connection *connection);

/* Aborts and frees one that is a child, a group's too. */
void fvi_connection_release(fv_connection *connection);

#endif
