/* Where cards and GPUs are on the PCI bus, and how close two of them are. */
#ifndef FVI_SELECT_PCI_H
#define FVI_SELECT_PCI_H

#include <stdbool.h>

#include <flatverbs/survey.h>

#include "base/environment.h"

typedef struct fvi_location {
    char address[FV_PCI_MAX]; /* "0000:3b:00.0", or empty if it is unknown */
    char route[384];          /* "pci0000:3a/0000:3a:00.0/0000:3b:00.0/", or empty */
    int numa_node;            /* or -1 */
} fvi_location;

#define FVI_NOWHERE ((fvi_location){.numa_node = -1})

/* Reads an address as lspci, sysfs, CUDA or nvidia-smi writes it, and gives it as sysfs does. */
bool fvi_pci_address_read(fvi_span text, char address[FV_PCI_MAX]);

/* These give FVI_NOWHERE for what sysfs does not show, and fail only for a shortage. */
int fvi_locate_card(const char *name, fvi_location *location);
int fvi_locate_pci(const char *address, fvi_location *location);

/* Higher is closer. Each further bridge that two routes share adds one to FVI_SAME_SWITCH. */
enum { FVI_OTHER_NODE, FVI_CLOSENESS_UNKNOWN, FVI_SAME_NODE, FVI_SAME_ROOT, FVI_SAME_SWITCH };
int fvi_closeness(const fvi_location *a, const fvi_location *b);

/* Whether they are functions of one card. */
bool fvi_is_same_slot(const fvi_location *a, const fvi_location *b);

/* Lists the devices with the vendor and class of `like`, itself too, as all the machine's GPUs are
 * for one of them. Returns their number. The caller frees the list, even after a failure. */
int fvi_pci_list_alike(const fvi_location *like, fvi_location **list);

#endif
