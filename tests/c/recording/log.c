/* RECORDING_LOG, and the count of live objects. */
#include <inttypes.h>
#include <stdatomic.h>
#include <stdio.h>

#include "recording.h"

static pthread_mutex_t mutex = PTHREAD_RECURSIVE_MUTEX_INITIALIZER_NP;
static atomic_int live_objects;
static atomic_uint numbers = 0x100;

void lock(void)
{
    pthread_mutex_lock(&mutex);
}

void unlock(void)
{
    pthread_mutex_unlock(&mutex);
}

static FILE *begin_line(const char *word)
{
    const char *path = getenv("RECORDING_LOG");
    FILE *log = path ? fopen(path, "ae") : NULL;

    if (log)
        fputs(word, log);
    return log;
}

static void end_line(FILE *log)
{
    fputc('\n', log);
    fclose(log);
}

/* Logs "P(attr->pd)" as "pd". */
static void log_value(FILE *log, const char *expression, size_t length, uint64_t value)
{
    const char *name = expression, *end = expression + length;

    for (const char *at = expression; at < end; at++)
        if (strchr("(> ", *at))
            name = at + 1;
    int name_length = (int)strcspn(name, "),");

    if (value > (uint64_t)-4096)
        fprintf(log, " %.*s=%" PRId64, name_length, name, (int64_t)value);
    else
        fprintf(log, " %.*s=%" PRIu64, name_length, name, value);
}

int record(const char *call, const char *names, const uint64_t *values)
{
    FILE *log = begin_line(call);

    for (; log && *names; values++) {
        size_t length = strcspn(names, ",");

        log_value(log, names, length, *values);
        names += length + (names[length] == ',');
    }
    if (log)
        end_line(log);
    return injected_errno(call);
}

void record_bytes(const char *name, const void *bytes, size_t length)
{
    FILE *log = begin_line(name);

    if (!log)
        return;
    fputs(" bytes=", log);
    for (size_t i = 0; i < length; i++)
        fprintf(log, "%02x", ((const uint8_t *)bytes)[i]);
    end_line(log);
}

void *make(int errnum, size_t size)
{
    if (errnum) {
        errno = errnum == NO_ERRNO ? errno : errnum;
        return NULL;
    }
    void *object = calloc(1, size);

    live_objects += object != NULL;
    return object;
}

int destroy(int errnum, void *object)
{
    if (!errnum) {
        free(object);
        live_objects--;
    }
    return errnum;
}

uint32_t next_number(void)
{
    return ++numbers;
}

int recording_live_objects(void)
{
    return live_objects;
}
