/* Sending and receiving for a messenger, whose connection refuses the user's own calls. */
#ifndef FVI_CONNECTION_RESERVED_H
#define FVI_CONNECTION_RESERVED_H

#include <flatverbs/connection.h>

/* As the public calls of these names. The first does not check `flags` either. */
int64_t fvi_connection_send_bytes(fv_connection *connection, const void *data, size_t length,
                                  uint32_t flags, uint32_t imm);
int fvi_connection_recv(fv_connection *connection, fv_message *message, void *data, size_t capacity,
                        int64_t timeout_ns);

#endif
