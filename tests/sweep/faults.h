/* Makes one call of the library's fail, in whichever thread, and counts what the library holds. */
#ifndef TESTS_SWEEP_FAULTS_H
#define TESTS_SWEEP_FAULTS_H

#include <stdbool.h>
#include <stddef.h>

/* The functions that have been called so far, and that can be made to fail. */
size_t faults_count(void);
const char *faults_name(size_t index);

/* Fails the `nth` call of `function` from now on, and if the fault `lasts`, all later ones too. */
void faults_arm(const char *function, unsigned nth, bool lasts);

bool faults_have_struck(void);
void faults_disarm(void);

typedef struct holdings {
    long blocks, mapped_bytes, verbs_objects, descriptors, threads;
} holdings;

holdings holdings_now(void);

#endif
