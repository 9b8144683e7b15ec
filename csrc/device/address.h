/* Memory that is known only by its address, and may be a GPU's. */
#ifndef FVI_DEVICE_ADDRESS_H
#define FVI_DEVICE_ADDRESS_H

#include "device/device.h"

/* As fv_reg_mr(), but a GPU's memory is tried as a dma-buf first. */
int fvi_address_register(fv_device *device, uint64_t address, size_t length, uint32_t access,
                         fv_mr **mr);

#endif
