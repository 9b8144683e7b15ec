#include "verbs/shortage.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <unistd.h>

#include "verbs/call.h"

#define CAP_IPC_LOCK 14

/* Registering may split a mapping in three, and a queue maps a few buffers. */
#define MAPPINGS_NEEDED 8

/* The number after the last line of a file that starts with `label`, or 0. */
static uint64_t read_number(const char *path, const char *label, int base)
{
    FILE *file = fopen(path, "re");
    uint64_t number = 0;
    char line[256];

    if (!file)
        return 0;
    while (fgets(line, sizeof(line), file))
        if (strncmp(line, label, strlen(label)) == 0)
            number = strtoull(line + strlen(label), NULL, base);
    fclose(file);
    return number;
}

/* The capability counts only in the first user namespace, which alone maps every user. */
static bool may_exceed_memlock(void)
{
    return read_number("/proc/self/status", "CapEff:", 16) >> CAP_IPC_LOCK & 1 &&
           read_number("/proc/self/uid_map", "         0          0", 10) == UINT32_MAX;
}

typedef struct memlock {
    uint64_t limit, pinned;
} memlock;

/* Whether `bytes` more, with the rest of their first and last pages, pass the limit. */
static bool passes_memlock(uint64_t bytes, memlock *now)
{
    struct rlimit limit;

    if (!bytes || getrlimit(RLIMIT_MEMLOCK, &limit) || limit.rlim_cur == RLIM_INFINITY)
        return false;
    *now = (memlock){limit.rlim_cur, read_number("/proc/self/status", "VmPin:", 10) * 1024};
    uint64_t used = now->pinned + 2 * (uint64_t)sysconf(_SC_PAGESIZE);

    return bytes > now->limit - FVI_MIN(used, now->limit);
}

static int blame_memlock(memlock now)
{
    char already[sizeof(fvi_text) + 32] = "";

    if (now.pinned)
        snprintf(already, sizeof(already), ", with %s pinned already",
                 fvi_size_text(now.pinned).text);
    return fvi_refuse(ENOMEM,
                      "the locked-memory limit is %s%s; raise it with `ulimit -l` "
                      "(Docker: --ulimit memlock=-1)",
                      fvi_size_text(now.limit).text, already);
}

static bool blame_map_count(void)
{
    uint64_t count = 0, limit = read_number("/proc/sys/vm/max_map_count", "", 10);
    FILE *maps = fopen("/proc/self/maps", "re");

    if (!maps)
        return false;
    for (int next; (next = getc_unlocked(maps)) != EOF;)
        count += next == '\n';
    fclose(maps);
    if (!limit || count + MAPPINGS_NEEDED < limit)
        return false;
    fvi_refuse(ENOMEM,
               "the process has %" PRIu64 " mappings, and vm.max_map_count is %" PRIu64
               "; raise that with sysctl, or register fewer and larger regions",
               count, limit);
    return true;
}

/* A cgroup's limit gives EAGAIN, and the kernel's tables of numbers give ENOSPC or EBUSY. */
bool fvi_is_exhaustion(int errnum)
{
    return errnum == ENOMEM || errnum == EAGAIN || errnum == ENOSPC || errnum == EBUSY;
}

int fvi_explain_creation(int result, uint64_t bytes)
{
    int errnum = fvi_errnum(result);

    if (fvi_has_refusal())
        return errnum;
    if (!result)
        return fvi_refuse(EINVAL, "the provider refused it, and gave no reason");
    if (errnum == ETIMEDOUT)
        return fvi_refuse(EIO, "the driver timed out; `dmesg` may say why");
    if (!fvi_is_exhaustion(errnum) && errnum != EPERM)
        return errnum;
    memlock now = {0};
    bool is_over = passes_memlock(bytes, &now);
    char lifted[sizeof(fvi_text) + 80] = "";

    /* The kernel says EPERM when nothing at all may be locked. */
    if (is_over && !may_exceed_memlock() && (errnum != EPERM || !now.limit))
        return blame_memlock(now);
    if (errnum == EPERM)
        return errnum;
    if (blame_map_count())
        return ENOMEM;
    if (is_over)
        snprintf(lifted, sizeof(lifted),
                 " (the locked-memory limit is %s by `ulimit -l`, but CAP_IPC_LOCK lifts it)",
                 fvi_size_text(now.limit).text);
    return fvi_refuse(ENOMEM,
                      "a resource is used up (%s): the card's%s tables, or %s; close what is "
                      "unused, and see `rdma resource` and `dmesg`%s",
                      fvi_errno_text(errnum).text, bytes ? " or the IOMMU's" : "",
                      errnum == EAGAIN ? "a cgroup's limit (rdma.max)" : "the machine's memory",
                      lifted);
}
