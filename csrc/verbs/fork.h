/* Registered memory and fork(). */
#ifndef FVI_VERBS_FORK_H
#define FVI_VERBS_FORK_H

#include "native/layout.h"

/* Call it after registering. In its fork-safe mode libibverbs withholds whole pages from children,
 * with whatever else is on them, and older releases do so even where the kernel makes it needless.
 * There this gives the pages back. */
void fvi_fork_keep_pages(const fv_context *context, void *addr, size_t length);

#endif
