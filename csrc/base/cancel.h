/* Keeps pthread_cancel() from ending a thread that holds a lock. */
#ifndef FVI_BASE_CANCEL_H
#define FVI_BASE_CANCEL_H

#include <pthread.h>

static inline int fvi_disable_cancellation(void)
{
    int before;

    pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &before);
    return before;
}

static inline void fvi_restore_cancellation(const int *before)
{
    pthread_setcancelstate(*before, NULL);
}

/* Until the enclosing block is left, no call is a cancellation point. A request that comes
 * meanwhile is acted on at the next one. */
#define FVI_UNCANCELLABLE                                                                          \
    __attribute__((cleanup(fvi_restore_cancellation), unused)) const int cancel_state =            \
        fvi_disable_cancellation()

#endif
