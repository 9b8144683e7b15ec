#include "device/workers.h"

#include "base/thread.h"

static bool needs_another(const fvi_workers *workers)
{
    return workers->queued > workers->idle && workers->count < FVI_WORKERS_MAX && !workers->stopped;
}

static void enqueue(fvi_workers *workers, fvi_job *job)
{
    fvi_list_append(&workers->jobs, &job->node);
    pthread_cond_signal(&workers->has_jobs);
    workers->queued++;
    if (needs_another(workers))
        fvi_timer_start(workers->service, &workers->hire, 0);
}

/* Gives up the workers' lock meanwhile. */
static void run_first(fvi_workers *workers)
{
    fvi_job *job = FVI_CONTAINER_OF(workers->jobs.next, fvi_job, node);

    fvi_list_remove(&job->node);
    workers->queued--;
    job->state = FVI_JOB_RUNNING;
    pthread_mutex_unlock(&workers->lock);
    job->run(job);
    pthread_mutex_lock(&workers->lock);
    if (job->state == FVI_JOB_RUNS_AGAIN && !job->cancelled)
        enqueue(workers, job);
    job->state = FVI_JOB_IDLE;
    pthread_cond_broadcast(&workers->job_ended);
}

static void *work(void *argument)
{
    fvi_workers *workers = argument;

    pthread_setname_np(pthread_self(), "fv-worker");
    pthread_mutex_lock(&workers->lock);
    while (!workers->stopped) {
        if (!workers->queued) {
            pthread_cond_wait(&workers->has_jobs, &workers->lock);
            continue;
        }
        workers->idle--;
        run_first(workers);
        workers->idle++;
    }
    pthread_mutex_unlock(&workers->lock);
    return NULL;
}

static void on_hire(fvi_timer *timer)
{
    fvi_workers *workers = FVI_CONTAINER_OF(timer, fvi_workers, hire);

    fvi_service_unlock(workers->service);
    pthread_mutex_lock(&workers->lock);
    while (needs_another(workers) &&
           !fvi_thread_start(&workers->threads[workers->count], work, workers)) {
        workers->count++;
        workers->idle++;
    }
    /* A process that may start no more threads is served late, rather than never. */
    while (!workers->count && workers->queued)
        run_first(workers);
    pthread_mutex_unlock(&workers->lock);
    fvi_service_lock(workers->service);
}

void fvi_workers_init(fvi_workers *workers, fvi_service *service)
{
    *workers = (fvi_workers){.service = service, .hire.on_due = on_hire};
    pthread_mutex_init(&workers->lock, NULL);
    pthread_cond_init(&workers->has_jobs, NULL);
    pthread_cond_init(&workers->job_ended, NULL);
    fvi_list_init(&workers->jobs);
}

void fvi_workers_stop(fvi_workers *workers)
{
    pthread_mutex_lock(&workers->lock);
    unsigned ours_to_join = workers->stopped ? 0 : workers->count;

    workers->stopped = true;
    pthread_cond_broadcast(&workers->has_jobs);
    pthread_mutex_unlock(&workers->lock);
    for (unsigned i = 0; i < ours_to_join; i++)
        pthread_join(workers->threads[i], NULL);
}

void fvi_job_init(fvi_job *job, void (*run)(fvi_job *job))
{
    *job = (fvi_job){.run = run};
    fvi_list_init(&job->node);
}

void fvi_job_submit(fvi_workers *workers, fvi_job *job)
{
    pthread_mutex_lock(&workers->lock);
    if (job->state != FVI_JOB_IDLE)
        job->state = FVI_JOB_RUNS_AGAIN;
    else if (!job->cancelled && fvi_list_is_empty(&job->node))
        enqueue(workers, job);
    pthread_mutex_unlock(&workers->lock);
}

void fvi_job_cancel(fvi_workers *workers, fvi_job *job)
{
    pthread_mutex_lock(&workers->lock);
    job->cancelled = true;
    workers->queued -= !fvi_list_is_empty(&job->node);
    fvi_list_remove(&job->node);
    while (job->state != FVI_JOB_IDLE)
        pthread_cond_wait(&workers->job_ended, &workers->lock);
    pthread_mutex_unlock(&workers->lock);
}
