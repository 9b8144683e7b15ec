/* Loading a system library at run time into a table of functions. */
#ifndef FVI_NATIVE_LIBRARY_H
#define FVI_NATIVE_LIBRARY_H

#include <limits.h>
#include <stdbool.h>
#include <stddef.h>

#include <flatverbs/error.h>

typedef struct fvi_symbol {
    const char *name;
    const char *version; /* NULL in a library that has none */
    size_t offset;       /* of its entry in the table */
    bool is_required;
} fvi_symbol;

typedef struct fvi_library_spec {
    const char *soname;
    const char *variable;      /* of the environment, naming another copy */
    const char *packages;      /* what to install */
    const fvi_symbol *symbols; /* the first is in every release */
    size_t symbol_count;
} fvi_library_spec;

typedef struct fvi_library {
    void *handle;        /* NULL if it did not load */
    char path[PATH_MAX]; /* of the file itself, not of a link to it */
    char failure[FV_ERROR_MAX];
} fvi_library;

/* Between these two calls fork() waits, so that no child gets a system library in mid-change. */
void fvi_hold_forks(void);
void fvi_allow_forks(void);

/* Fills `table`, or leaves it alone and records why. A library is never unloaded. */
void fvi_library_load(fvi_library *library, const fvi_library_spec *spec, void *table);

/* 0 and the path if `path` is not NULL, or -EOPNOTSUPP with the recorded failure. */
int fvi_library_status(const fvi_library *library, const char **path);

#endif
