/* A device's worker threads, for what may block or take long: making, connecting and destroying
 * queue pairs, registering, and long copies. One peer's job then holds up no other's. */
#ifndef FVI_DEVICE_WORKERS_H
#define FVI_DEVICE_WORKERS_H

#include "base/list.h"
#include "device/service.h"

#define FVI_WORKERS_MAX 8

typedef struct fvi_job {
    void (*run)(struct fvi_job *job); /* with no lock held, and never on two threads at once */
    fvi_list node;
    enum { FVI_JOB_IDLE, FVI_JOB_RUNNING, FVI_JOB_RUNS_AGAIN } state;
    bool cancelled;
} fvi_job;

typedef struct fvi_workers {
    fvi_service *service;
    fvi_timer hire; /* threads are started by the service thread, when jobs find none idle */

    pthread_mutex_t lock; /* only the timers' lock is taken while it is held */
    pthread_cond_t has_jobs, job_ended;
    fvi_list jobs;
    unsigned queued, idle, count;
    bool stopped;
    pthread_t threads[FVI_WORKERS_MAX];
} fvi_workers;

void fvi_workers_init(fvi_workers *workers, fvi_service *service);

/* Ends the threads for good. Call it with no lock, once the service thread has ended. */
void fvi_workers_stop(fvi_workers *workers);

void fvi_job_init(fvi_job *job, void (*run)(fvi_job *job));

/* Has the job run once more, from its start. May be called under any lock. */
void fvi_job_submit(fvi_workers *workers, fvi_job *job);

/* The job never runs again. If it is running, this waits for its end, so the caller must hold no
 * lock that the job takes from here on. */
void fvi_job_cancel(fvi_workers *workers, fvi_job *job);

#endif
