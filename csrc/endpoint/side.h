/* Whose field a label names. Logs tell of both sides of a connection, and the fields of one side
 * must never be joined to the other's. */
#ifndef FVI_ENDPOINT_SIDE_H
#define FVI_ENDPOINT_SIDE_H

#include <stdbool.h>

/* "local", "remote", "server" and so on, or a prefix that means nothing to us; "" if unsaid. */
typedef struct fvi_side {
    char name[64];
    bool is_known;
} fvi_side;

/* Whether a word of a name starts at `at`, as in remote_qpn and remoteQpn. */
bool fvi_starts_word(const char *name, const char *at);

/* Whether a side's word or letter ends at `at`, as in remotelid and rlid. */
bool fvi_follows_side(const char *name, const char *at);

/* The side that the part of a name before its label stands for. */
fvi_side fvi_side_of_prefix(const char *name, const char *label);

/* The side that a name with no label announces for what follows, as "remote address:" does. */
fvi_side fvi_side_of_heading(const char *name, const char *end);

/* The process or machine that is named here, as in "rank 3" and "node7". */
fvi_side fvi_machine_at(const char *at);

#endif
