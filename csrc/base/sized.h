/* Structs that may be longer or shorter in the caller's build than in ours. */
#ifndef FVI_BASE_SIZED_H
#define FVI_BASE_SIZED_H

#include <stddef.h>

/* Copies an option struct that starts with its own size_t size. Fields that the caller lacks are
 * zero, and so is everything when `given` is NULL. Refuses fields we lack unless they are zero. */
int fvi_sized_read(void *ours, size_t our_size, const void *given, const char *type_name);

/* Fills a caller's struct of `size` bytes from ours, and zeroes what ours does not cover. */
void fvi_sized_write(void *out, size_t size, const void *ours, size_t our_size);

#endif
