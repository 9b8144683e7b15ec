/* Starting the library's own threads. */
#ifndef FVI_BASE_THREAD_H
#define FVI_BASE_THREAD_H

#include <pthread.h>
#include <signal.h>

/* Returns 0 or an errno. Signals are the program's business, so it is born with all blocked. */
static inline int fvi_thread_start(pthread_t *thread, void *(*run)(void *), void *argument)
{
    sigset_t all, before;

    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    int errnum = pthread_create(thread, NULL, run, argument);
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    return errnum;
}

#endif
