/* The events that callers have taken and not yet acknowledged.
 *
 * rdma-core makes a destroy wait until its object's events are acknowledged, which keeps the object
 * alive for a thread that is handling one. But a thread that waits for itself never wakes, and an
 * error path between taking and acknowledging is all it takes. So a destroy first acknowledges the
 * calling thread's own events, and this ledger, level 1's only state, says which those are. */
#ifndef FVI_VERBS_EVENTS_H
#define FVI_VERBS_EVENTS_H

#include <stdbool.h>
#include <stdint.h>

#define FVI_ANY_EVENT_TYPE UINT32_MAX

typedef struct fvi_event {
    void (*acknowledge)(const struct fvi_event *event, uint32_t count); /* also tells the kind */
    void *subject; /* what the native acknowledgement takes */
    uint32_t type;
} fvi_event;

/* Notes that this thread took an event that blocks the destruction of `owner`. False if there is no
 * memory for the note. */
bool fvi_event_taken(const void *owner, fvi_event event);

/* Acknowledges up to `count` such events, whoever took them, and returns how many there were. */
uint32_t fvi_event_acknowledge(fvi_event event, uint32_t count);

/* Acknowledges the events of this type that this thread took for `owner`. */
void fvi_events_settle(const void *owner, uint32_t type);

#endif
