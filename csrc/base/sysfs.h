/* Reading sysfs, under the same root as libibverbs does: SYSFS_PATH, or /sys. */
#ifndef FVI_BASE_SYSFS_H
#define FVI_BASE_SYSFS_H

#include <limits.h>
#include <stddef.h>

typedef struct fvi_path {
    char text[PATH_MAX];
} fvi_path;

/* ROOT/`folder`/`entry``file` */
fvi_path fvi_sysfs_path(const char *folder, const char *entry, const char *file);

/* After a failure to open: a part of sysfs that is missing or hidden shows nothing, and gives 0.
 * A shortage of memory or descriptors is a failure. */
int fvi_sysfs_missing(void);

/* Reads the start of a file's first line. Returns 1, or as fvi_sysfs_missing() with "". */
int fvi_sysfs_read(const char *path, char *line, size_t capacity);

#endif
