/* Asks the kernel what is mapped, without touching it. */
#ifndef FVI_SOFT_MAPS_H
#define FVI_SOFT_MAPS_H

#include <stdbool.h>
#include <stdint.h>

/* Whether every byte of [start, end) can be read, and written too if `write` is set. */
bool fvi_soft_is_accessible(uintptr_t start, uintptr_t end, bool write);

#endif
