/* Calling the connection manager, and saying why it failed. */
#ifndef FVI_CM_CALL_H
#define FVI_CM_CALL_H

#include "cm/driver.h"
#include "verbs/call.h"

/* Refuses with EOPNOTSUPP: the library did not load, or is too old. Returns -1, as it would. */
FVI_COLD int fvi_cm_lacks_entry(const char *entry);

/* As FVI_CALL and FVI_MAKE. */
#define FVI_CM_CALL(entry, ...)                                                                    \
    (errno = 0, fvi_cm()->entry ? fvi_cm()->entry(__VA_ARGS__) : fvi_cm_lacks_entry(#entry))
#define FVI_CM_MAKE(entry, ...)                                                                    \
    (errno = 0, fvi_cm()->entry ? fvi_cm()->entry(__VA_ARGS__) : (fvi_cm_lacks_entry(#entry), NULL))

/* Refuses with EINVAL if not: librdmacm would follow the id's missing context. */
bool fvi_cm_has_device(const fv_cm_id *id);

/* 0 if `result` is, else records "cannot ACTION ADDRESS by rdma_cm" and returns the negative errno.
 * `id` and `address` may be NULL. */
int fvi_cm_done(const fv_cm_id *id, int result, const char *action, const void *address);

/* The same for a call that needs no id, where ENODEV and the like mean that rdma_cm is absent. */
int fvi_cm_started(int result, const char *action);

#endif
