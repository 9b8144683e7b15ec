/* Environment variables, read in one way. Docker's --env-file and some schedulers pass quotes and
 * line ends on as part of the value, so those and blanks are dropped from both ends. A variable
 * with nothing else counts as unset, as do all in a set-user-ID program. */
#ifndef FVI_BASE_ENVIRONMENT_H
#define FVI_BASE_ENVIRONMENT_H

#include <stdbool.h>
#include <stddef.h>

#define FVI_PADDING " \t\r\n\"'"

/* Text that need not end with a NUL. */
typedef struct fvi_span {
    const char *start;
    size_t length;
} fvi_span;

fvi_span fvi_trimmed(const char *start, size_t length);

/* The value, in the environment's own memory; empty if unset. */
fvi_span fvi_variable(const char *name);

/* Copies the value. Returns its length, 0 if it is unset, or -EINVAL if it had to be cut. */
int fvi_variable_read(const char *name, char *value, size_t capacity);

/* Reads one of FVI_SWITCH_WORDS, in any case. False, with `on` unchanged, for other text. */
bool fvi_switch_read(fvi_span text, bool *on);

#define FVI_SWITCH_WORDS "1 or 0, on or off, true or false, yes or no"

#endif
