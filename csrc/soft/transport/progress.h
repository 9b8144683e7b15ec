/* Who does the device's work. A thread that polls a CQ does all of it, without a system call. The
 * device's own thread only checks now and then that polling goes on. When it has stopped, or a CQ
 * has just been armed, that thread takes over, and sleeps until a peer kicks it. */
#ifndef FVI_SOFT_TRANSPORT_PROGRESS_H
#define FVI_SOFT_TRANSPORT_PROGRESS_H

#include "soft/transport/nic.h"

/* Does a little of the work that is waiting, and sees to it that someone does the rest. */
void fvi_soft_catch_up(soft_nic *nic);

/* A round on behalf of a polling thread. True if that thread has found nothing for so long that it
 * should offer its core to others. */
bool fvi_soft_poll(soft_nic *nic);

/* The calling thread is likely to sleep, so peers must wake the device's thread from now on. */
void fvi_soft_expect_sleep(soft_nic *nic);
void *fvi_soft_run_thread(void *argument);

#endif
