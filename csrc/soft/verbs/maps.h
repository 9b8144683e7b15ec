/* Asks the kernel what is mapped. */
#ifndef FVI_SOFT_VERBS_MAPS_H
#define FVI_SOFT_VERBS_MAPS_H

#include <stdbool.h>
#include <stdint.h>

/* Returns 0 if every byte of [start, end) can be read, and written too if `write` is set; EFAULT if
 * some are not mapped so; ENOMEM if some are of a file that cannot supply them, where an access
 * would raise SIGBUS. Only the pages of files are faulted in. */
int fvi_soft_check_pages(uintptr_t start, uintptr_t end, bool write);

#endif
