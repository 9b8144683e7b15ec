/* The connections, listeners and groups of a device, which end with it. No call here needs a lock.
 */
#ifndef FVI_DEVICE_CHILDREN_H
#define FVI_DEVICE_CHILDREN_H

#include "device/device.h"

/* Holds the device until the child is removed. Fails if the device is closed, and then the child
 * has not been added. */
int fvi_child_add(fv_device *device, fvi_child *child, fvi_error *error);

/* Aborts the child, and waits until the device has no more calls in it. The caller then frees what
 * it has to, and drops the device. */
void fvi_child_remove(fv_device *device, fvi_child *child);

/* One child's `finish` and then its `report_loss`: the public shutdown. */
int fvi_child_shutdown(const fv_device *device, fvi_child *child, int64_t timeout_ns);

/* Shuts down through any signals, and aborts: the public close. */
int fvi_child_close(const fv_device *device, fvi_child *child, int64_t timeout_ns);

/* Marks the device as closed, and aborts them all. */
void fvi_children_abort(fv_device *device);

/* Nothing tells when one of many has finished and can say goodbye. So while a shutdown waits for
 * one of them, it looks at the others this often. */
#define FVI_SHUTDOWN_ROUND (10 * FVI_MILLISECOND)

#endif
