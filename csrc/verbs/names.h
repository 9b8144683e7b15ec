/* Looking up a constant in a table of names that may have gaps. */
#ifndef FVI_VERBS_NAMES_H
#define FVI_VERBS_NAMES_H

#include "base/compiler.h"

#define FVI_NAME_IN(names, value)                                                                  \
    ((size_t)(value) < FVI_COUNT(names) && (names)[value] ? (names)[value] : "unknown")

#endif
