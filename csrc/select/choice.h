/* Which port of an inventory is the best, and why. */
#ifndef FVI_SELECT_CHOICE_H
#define FVI_SELECT_CHOICE_H

#include "select/inventory.h"

/* The place of the best port, or -1 if there is none or it cannot be told. */
int fvi_choice_best(const fvi_inventory *inventory);

/* How many ports are as good as the best, leaving aside their load and their place in the list. */
size_t fvi_choice_count_ties(const fvi_inventory *inventory);

/* Fails with why none is chosen. */
int fvi_choice_refuse(const fvi_inventory *inventory);

/* Says why the port at `place` is the best or is not, in at most FV_REASON_MAX bytes. */
void fvi_choice_explain(const fvi_inventory *inventory, size_t place, char *reason);

#endif
