/* Memory that processes share. It has no name, so nothing outlives them however they end. */
#ifndef FVI_SOFT_SHM_MEMFD_H
#define FVI_SOFT_SHM_MEMFD_H

#include <stddef.h>

/* Makes sealed memory that has no name. NULL with errno set, like fvi_soft_map(). */
void *fvi_soft_share(const char *label, size_t size, int *fd);

/* Maps a peer's memory, if it is of this size and cannot shrink under us. */
void *fvi_soft_map(int fd, size_t size);

#endif
