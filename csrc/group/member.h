/* How two ranks come to have exactly one connection.
 *
 * Each side has one queue pair for the other, whoever dials. If both do, the lower rank leaves the
 * higher one's call unanswered, and the higher gives its own up to answer the lower's. */
#ifndef FVI_GROUP_MEMBER_H
#define FVI_GROUP_MEMBER_H

#include "group/group.h"

/* The connection to `rank`, made if need be. It has no queue pair until its first use. Needs the
 * service's lock. */
int fvi_group_member(fv_group *group, uint32_t rank, fv_connection **connection, fvi_error *error);

/* The group's fvi_server.admit, and its fvi_owner. */
int fvi_group_admit(fvi_server *server, uint32_t rank, const fvi_address *client,
                    fv_connection **connection, fvi_error *error);
void fvi_group_connect(fv_connection *connection);
void fvi_group_on_end(fv_connection *connection);

#endif
