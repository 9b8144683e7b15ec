/* Handing messages to the user. */
#ifndef FVI_CONNECTION_RECEIVE_H
#define FVI_CONNECTION_RECEIVE_H

#include "connection/connection.h"

static inline fv_connection *fvi_sender_of(const fvi_arrival *arrival)
{
    return FVI_CONTAINER_OF(arrival->inbox, fv_connection, member.inbox);
}

/* The end of a public receive: describes an unread message, and takes it if its data fits. A long
 * copy gives up the lock. */
int fvi_receive(fvi_arrival *arrival, fv_message *message, void *data, size_t capacity);

#endif
