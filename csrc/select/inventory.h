/* The machine's ports as candidates for a device, each with what stands in its way. */
#ifndef FVI_SELECT_INVENTORY_H
#define FVI_SELECT_INVENTORY_H

#include "select/gid_table.h"
#include "select/pci.h"
#include "select/port.h"
#include "select/settings.h"

typedef struct fvi_candidate {
    fvi_port port;               /* its number is 0 if the device was not opened */
    int place;                   /* as fvi_device_filter_place() gives it */
    int error;                   /* 0 if it can be used */
    char problem[FV_REASON_MAX]; /* why not, to follow its name */
    fvi_gid_table gids;
    const fvi_gid_row *gid; /* the one it would use, or NULL */

    /* near.c fills these in. */
    fvi_location location;
    int closeness; /* as fvi_closeness() gives it */
    int64_t load;  /* from the other GPUs that it and its card are left to */
} fvi_candidate;

typedef struct fvi_inventory {
    fvi_port_settings settings;
    size_t count;
    fvi_candidate **candidates; /* by name and number, with soft0 last */
} fvi_inventory;

/* Lists all devices. Opens and examines those that are filtered for, or `everything`. */
int fvi_inventory_take(const char *name, const fv_device_options *options, bool everything,
                       fvi_inventory **inventory);

/* Closes the contexts, except `kept`, which becomes the caller's. */
void fvi_inventory_close(fvi_inventory *inventory, const fv_context *kept);
void fvi_inventory_free(fvi_inventory *inventory);

/* Whether anything but soft0 is there, usable or not. */
static inline bool fvi_inventory_has_hardware(const fvi_inventory *inventory)
{
    return inventory->count > 1;
}

#endif
