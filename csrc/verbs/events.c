#include "verbs/events.h"

#include <pthread.h>
#include <stdlib.h>

#include "base/compiler.h"
#include "base/list.h"

/* Equal events share a note, since programs often acknowledge a CQ's events only at the end. */
typedef struct note {
    fvi_list node;
    pthread_t taker;
    const void *owner;
    fvi_event event;
    uint32_t count;
} note;

static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
static fvi_list notes = {&notes, &notes};

static void lock(void)
{
    pthread_mutex_lock(&mutex);
}

static void unlock(void)
{
    pthread_mutex_unlock(&mutex);
}

__attribute__((constructor)) static void watch_forks(void)
{
    pthread_atfork(lock, unlock, unlock);
}

static bool has_type(const note *entry, uint32_t type)
{
    return type == FVI_ANY_EVENT_TYPE || entry->event.type == type;
}

static bool is_mine(const note *entry)
{
    return pthread_equal(entry->taker, pthread_self());
}

static note *find(fvi_event event, bool must_be_mine)
{
    FVI_LIST_FOR_EACH (node, &notes) {
        note *entry = FVI_CONTAINER_OF(node, note, node);

        if (entry->event.subject == event.subject &&
            entry->event.acknowledge == event.acknowledge && has_type(entry, event.type) &&
            (!must_be_mine || is_mine(entry)))
            return entry;
    }
    return NULL;
}

/* Runs under the lock: a native acknowledgement only counts and signals. */
static void acknowledge(note *entry, uint32_t count)
{
    entry->event.acknowledge(&entry->event, count);
    entry->count -= count;
    if (!entry->count) {
        fvi_list_remove(&entry->node);
        free(entry);
    }
}

bool fvi_event_taken(const void *owner, fvi_event event)
{
    lock();
    note *entry = find(event, true);

    if (!entry) {
        entry = malloc(sizeof(*entry));
        if (entry) {
            *entry = (note){.taker = pthread_self(), .owner = owner, .event = event};
            fvi_list_append(&notes, &entry->node);
        }
    }
    if (entry && ++entry->count == UINT32_MAX)
        acknowledge(entry, UINT32_MAX / 2); /* long forgotten, and the count must not wrap */
    unlock();
    return entry != NULL;
}

uint32_t fvi_event_acknowledge(fvi_event event, uint32_t count)
{
    uint32_t left = count;

    lock();
    while (left) {
        note *entry = find(event, true);

        if (!entry)
            entry = find(event, false);
        if (!entry)
            break;
        uint32_t some = FVI_MIN(left, entry->count);

        acknowledge(entry, some);
        left -= some;
    }
    unlock();
    return count - left;
}

void fvi_events_settle(const void *owner, uint32_t type)
{
    lock();
    FVI_LIST_FOR_EACH (node, &notes) {
        note *entry = FVI_CONTAINER_OF(node, note, node);

        if (entry->owner == owner && has_type(entry, type) && is_mine(entry))
            acknowledge(entry, entry->count);
    }
    unlock();
}
