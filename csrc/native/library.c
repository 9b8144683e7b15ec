#include "native/library.h"

#include <dlfcn.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/environment.h"
#include "base/error.h"

static pthread_mutex_t no_forks = PTHREAD_MUTEX_INITIALIZER;

void fvi_hold_forks(void)
{
    pthread_mutex_lock(&no_forks);
}

void fvi_allow_forks(void)
{
    pthread_mutex_unlock(&no_forks);
}

/* At loading, as all our fork handlers are: a fork() that has begun misses one that is added. */
__attribute__((constructor)) static void watch_forks(void)
{
    pthread_atfork(fvi_hold_forks, fvi_allow_forks, fvi_allow_forks);
}

/* A child that was forked in the middle would find the library listed, but not yet relocated. */
static void *open_whole(const char *file)
{
    fvi_hold_forks();

    void *handle = dlopen(file, RTLD_NOW | RTLD_LOCAL);

    fvi_allow_forks();
    return handle;
}

/* Asks for the version whose signature we know, unless the library has none, as a test double may
 * not. */
static void *find(void *handle, const fvi_library_spec *spec, const fvi_symbol *symbol)
{
#ifdef __GLIBC__
    if (symbol->version && dlvsym(handle, spec->symbols[0].name, spec->symbols[0].version))
        return dlvsym(handle, symbol->name, symbol->version);
#else
    (void)spec;
#endif
    return dlsym(handle, symbol->name);
}

static const char *first_missing(void *handle, const fvi_library_spec *spec)
{
    for (size_t i = 0; i < spec->symbol_count; i++)
        if (spec->symbols[i].is_required && !find(handle, spec, &spec->symbols[i]))
            return spec->symbols[i].name;
    return NULL;
}

static void record_path(fvi_library *library, const fvi_library_spec *spec, const char *file)
{
    Dl_info info;

    if (!dladdr(find(library->handle, spec, &spec->symbols[0]), &info) ||
        !realpath(info.dli_fname, library->path))
        snprintf(library->path, sizeof(library->path), "%s", file);
}

static void record_failure(fvi_library *library, const fvi_library_spec *spec, const char *chosen,
                           const char *why, const char *detail)
{
    if (chosen)
        snprintf(library->failure, sizeof(library->failure),
                 "cannot load %s, which %s names: %s%s; correct or unset the variable",
                 fvi_quoted(chosen, strlen(chosen)).text, spec->variable, why, detail);
    else
        snprintf(library->failure, sizeof(library->failure), "cannot load %s: %s%s; install %s",
                 spec->soname, why, detail, spec->packages);
}

void fvi_library_load(fvi_library *library, const fvi_library_spec *spec, void *table)
{
    char value[PATH_MAX];
    int length = fvi_variable_read(spec->variable, value, sizeof(value));
    const char *chosen = length ? value : NULL;

    if (length < 0) {
        record_failure(library, spec, chosen, "", fvi_errno_text(ENAMETOOLONG).text);
        return;
    }
    const char *file = chosen ? chosen : spec->soname;
    void *handle = open_whole(file);

    if (!handle) {
        record_failure(library, spec, chosen, "", dlerror());
        return;
    }
    const char *missing = first_missing(handle, spec);

    if (missing) {
        record_failure(library, spec, chosen, "it has no ", missing);
        dlclose(handle);
        return;
    }
    for (size_t i = 0; i < spec->symbol_count; i++) {
        void *function = find(handle, spec, &spec->symbols[i]);

        memcpy((char *)table + spec->symbols[i].offset, &function, sizeof(function));
    }
    library->handle = handle;
    record_path(library, spec, file);
    dlerror(); /* the program's next dlerror() must not report our optional symbols */
}

int fvi_library_status(const fvi_library *library, const char **path)
{
    if (path)
        *path = library->handle ? library->path : NULL;
    return library->handle ? 0 : fvi_fail(EOPNOTSUPP, "%s", library->failure);
}
