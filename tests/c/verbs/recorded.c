#include "recorded.h"

#include <dlfcn.h>
#include <stdbool.h>
#include <stdio.h>
#include <sys/mman.h>
#include <unistd.h>

static int log_fd;
static char log_path[64];

void use_recording(const char *library)
{
    log_fd = memfd_create("log", 0);
    snprintf(log_path, sizeof(log_path), "/proc/self/fd/%d", log_fd);
    setenv("RECORDING_LOG", log_path, 1);
    setenv("FLATVERBS_LIBIBVERBS", library, 1);
    setenv("FLATVERBS_DEVICE", "rec0", 1);
    configure("");
}

void configure(const char *text)
{
    setenv("RECORDING_CONFIG", text, 1);
}

int recorded_tear_down(void **state)
{
    const char *path;

    configure("");
    rig_tear_down(state);
    assert_ok(fv_load_libibverbs(&path));
    int (*live_objects)(void) =
        (int (*)(void))dlsym(dlopen(path, RTLD_NOW), "recording_live_objects");

    assert_int_equal(live_objects(), 0);
    return ftruncate(log_fd, 0);
}

static bool has_word(const char *line, const char *word, size_t length)
{
    for (; *line; line += strspn(line, " \n")) {
        size_t size = strcspn(line, " \n");

        if (size == length && strncmp(line, word, length) == 0)
            return true;
        line += size;
    }
    return false;
}

static bool has_all(const char *line, const char *words)
{
    for (; *words; words += strspn(words, " ")) {
        size_t length = strcspn(words, " ");

        if (!has_word(line, words, length))
            return false;
        words += length;
    }
    return true;
}

void check_logged(const char *file, int line, const char *format, ...)
{
    char words[2048], logged[2048], nearest[2048] = "nothing\n";
    bool is_found = false;
    va_list values;

    va_start(values, format);
    vsnprintf(words, sizeof(words), format, values);
    va_end(values);
    FILE *log = fopen(log_path, "r");

    while (log && !is_found && fgets(logged, sizeof(logged), log)) {
        if (strncmp(logged, words, strcspn(words, " ") + 1) != 0)
            continue;
        is_found = has_all(logged, words);
        memcpy(nearest, logged, sizeof(nearest));
    }
    if (log)
        fclose(log);
    if (!is_found)
        FAIL_AT(file, line, "expected %s\n     got %s", words, nearest);
}
