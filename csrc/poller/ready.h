/* Which members are ready, and which have changed. Both cost nothing for an idle member. */
#ifndef FVI_POLLER_READY_H
#define FVI_POLLER_READY_H

#include "poller/poller.h"

/* The next member that has changed since it was last given, or NULL. Needs the engine's lock. */
fvi_poller_member *fvi_poller_next_changed(fv_poller *poller);

#endif
