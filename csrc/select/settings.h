/* What the user asks of a port, by argument or else by environment variable. */
#ifndef FVI_SELECT_SETTINGS_H
#define FVI_SELECT_SETTINGS_H

#include <stdbool.h>

#include <flatverbs/survey.h>

#include "base/error.h"

#define FVI_NAMES_MAX 128

/* A list of devices, as NCCL_IB_HCA has it: "mlx5_0:1,mlx5_1", "^mlx5_2", "=mlx5_1::0:1". */
typedef struct fvi_device_filter {
    fvi_text source; /* for messages: FLATVERBS_DEVICE="mlx5_0" */
    bool excludes;
    size_t count;
    struct fvi_listed_name {
        char name[FV_NAME_MAX];
        uint8_t port; /* 0 for all */
        bool exact;   /* else it is a prefix too */
    } names[FVI_NAMES_MAX];
} fvi_device_filter;

typedef struct fvi_gid_filter {
    fvi_text source;
    enum { FVI_GID_BEST, FVI_GID_INDEX, FVI_GID_NETDEV, FVI_GID_SUBNET } kind;
    uint32_t index;
    char netdev[FV_NETDEV_MAX];
    fv_gid subnet;
    uint32_t prefix_bits;
} fvi_gid_filter;

typedef struct fvi_near_filter {
    fvi_text source;
    enum {
        FVI_NEAR_NOTHING,
        FVI_NEAR_NODE,
        FVI_NEAR_GPU,
        FVI_NEAR_CURRENT_GPU,
        FVI_NEAR_MEMORY,
        FVI_NEAR_PCI,
    } kind;
    uint64_t number; /* the node's, the GPU's, or the memory's address */
    char pci[FV_PCI_MAX];
} fvi_near_filter;

typedef struct fvi_port_settings {
    fvi_device_filter devices;
    fvi_gid_filter gid;
    fvi_near_filter near;
    uint8_t traffic_class;
    uint8_t service_level;
    uint16_t pkey; /* 0 for none in particular */
} fvi_port_settings;

/* Fails with -EINVAL, naming the argument or variable that makes no sense. */
int fvi_port_settings_read(const char *name, const fv_device_options *options,
                           fvi_port_settings *settings);

/* Notes that a device exists. A name that is all of a device's is no prefix of another's. */
void fvi_device_filter_note(fvi_device_filter *filter, const char *device);

/* The place in the list of the entry that asks for this port, 0 if the list only leaves it alone,
 * or -1 if it is not wanted. Port 0 asks about any port of the device. */
int fvi_device_filter_place(const fvi_device_filter *filter, const char *device, uint32_t port,
                            bool embedded);

/* Whether the user named devices, rather than none or those to avoid. */
static inline bool fvi_device_filter_names_some(const fvi_device_filter *filter)
{
    return filter->count && !filter->excludes;
}

#endif
