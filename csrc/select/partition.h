/* The InfiniBand partition that a port's queue pairs are in.
 *
 * A P_Key's low 15 bits name the partition. The top bit is set for a full member, and two limited
 * members cannot talk to each other. The subnet manager may rewrite the table at any time. */
#ifndef FVI_SELECT_PARTITION_H
#define FVI_SELECT_PARTITION_H

#include "select/port.h"

/* Where the port's table has its partition now, as a full member if it can be; 0 if none was asked
 * for. Fails with -ENODEV, and words that follow the port's name, if the table lacks it. */
int fvi_partition_find(const fvi_port *port);

/* The same, as a queue pair's pkey_index and with a whole message. */
int fvi_partition_index(const fvi_port *port, uint16_t *index);

#endif
