/* Ranking ports by how close they are to a GPU, another PCI device or a NUMA node. */
#ifndef FVI_SELECT_NEAR_H
#define FVI_SELECT_NEAR_H

#include "select/inventory.h"

/* Fills in each candidate's `location`. */
int fvi_near_locate_ports(fvi_inventory *inventory);

/* Fills in `closeness` and `load` too, if the settings ask for something near. Fails with -ENODEV
 * if the machine has no such thing. */
int fvi_near_rank(fvi_inventory *inventory);

#endif
