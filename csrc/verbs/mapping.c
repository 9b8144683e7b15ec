#include "verbs/mapping.h"

#include <libgen.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <sys/vfs.h>
#include <unistd.h>

#include "verbs/call.h"

#define TMPFS     0x01021994
#define HUGETLBFS 0x958458f6

#define AS_READ_ONLY "register it as read-only (read_only=True, FV_REGION_READ_ONLY)"

/* A line of /proc/self/maps. */
typedef struct mapping {
    uint64_t start, end, offset;
    bool is_readable, is_writable, is_shared;
    char path[PATH_MAX];
} mapping;

static bool read_mapping(FILE *maps, mapping *found)
{
    char line[PATH_MAX], *at;

    if (fscanf(maps, " %4095[^\n]%*[^\n]", line) != 1)
        return false;
    found->start = strtoull(line, &at, 16);
    found->end = strtoull(at + (*at == '-'), &at, 16);
    if (strlen(at) < strlen(" rwxs "))
        return false;
    found->is_readable = at[1] == 'r';
    found->is_writable = at[2] == 'w';
    found->is_shared = at[4] == 's';
    found->offset = strtoull(at + 5, &at, 16);
    snprintf(found->path, sizeof(found->path), "%s", strchrnul(at, '/'));
    return true;
}

/* Whether the kernel writes its pages back. The file may be deleted, so its folder is asked. Memory
 * that has no folder shows as "/memfd:NAME (deleted)" and the like. */
static bool is_on_disk(const mapping *found)
{
    char copy[PATH_MAX];
    struct statfs system;

    if (!found->path[0] || (!strchr(found->path + 1, '/') && access(found->path, F_OK)))
        return false;
    memcpy(copy, found->path, sizeof(copy));
    return !statfs(dirname(copy), &system) && system.f_type != TMPFS && system.f_type != HUGETLBFS;
}

/* CUDA reserves a GPU's addresses without access, and other drivers map their device. */
static int blame_device_memory(const char *what)
{
    return fvi_refuse(EFAULT,
                      "%.200s; GPU memory needs a card with a peer memory module (such as "
                      "nvidia-peermem), or registration as a dma-buf",
                      what);
}

/* Returns 0 if the part of it up to `end` is fit. The kernel pins for writing whatever a window
 * may be bound to. */
static int blame_mapping(const mapping *found, uint64_t end, int errnum, uint32_t access)
{
    bool writes = access & (FV_ACCESS_LOCAL_WRITE | FV_ACCESS_MW_BIND);
    const char *remedy = access & FV_ACCESS_MW_BIND
                             ? "grantable memory (FV_ACCESS_MW_BIND) must be writable, even for "
                               "grants of reads, so register it without grants"
                             : AS_READ_ONLY;
    uint64_t last_page = (end - 1) & -(uint64_t)sysconf(_SC_PAGESIZE);
    struct stat file;

    if (stat(found->path, &file))
        file.st_mode = 0;
    if (S_ISCHR(file.st_mode) && strcmp(found->path, "/dev/zero") != 0)
        return blame_device_memory("it maps a device, and is not host memory");
    if (writes && !found->is_writable)
        return fvi_refuse(EFAULT, "it is not mapped for writing; %s", remedy);
    if (errnum != EFAULT)
        return 0;
    if (S_ISREG(file.st_mode) && found->offset + last_page - found->start >= (uint64_t)file.st_size)
        return fvi_refuse(EFAULT, "it reaches past the end of the file %.200s, which has %s",
                          found->path, fvi_size_text((uint64_t)file.st_size).text);
    if (writes && found->is_shared && is_on_disk(found))
        return fvi_refuse(EFAULT,
                          "it is a shared mapping of the file %.200s, which Linux does not pin for "
                          "writing; %s, keep the file on tmpfs (/dev/shm), or use on-demand paging",
                          found->path,
                          access & FV_ACCESS_MW_BIND ? "register it without grants, as read-only"
                                                     : AS_READ_ONLY);
    return 0;
}

static int blame_range(FILE *maps, int errnum, uint64_t start, uint64_t end, uint32_t access)
{
    uint64_t at = start;
    mapping found;

    while (at < end && read_mapping(maps, &found)) {
        if (found.end <= at)
            continue;
        if (found.start > at || !found.is_readable)
            break;
        at = FVI_MIN(found.end, end);
        if (blame_mapping(&found, at, errnum, access))
            return EFAULT;
    }
    if (at == end)
        return 0;
    if (at == start)
        return blame_device_memory("no host memory is mapped for reading there");
    return fvi_refuse(EFAULT, "only the first %s are mapped", fvi_size_text(at - start).text);
}

int fvi_explain_mapping(int errnum, const void *addr, size_t length, uint32_t access)
{
    uint64_t start = (uintptr_t)addr;

    if (length > UINT64_MAX - start)
        return errnum;
    FILE *maps = fopen("/proc/self/maps", "re");

    if (!maps)
        return errnum == EFAULT ? blame_device_memory("the kernel cannot pin it") : errnum;
    int blamed = blame_range(maps, errnum, start, start + length, access);

    fclose(maps);
    if (!blamed && errnum == EFAULT && !fvi_has_refusal())
        fvi_refuse(errnum, "it is mapped with that access, but the driver cannot pin its pages; "
                           "`dmesg` may say why");
    return blamed ? blamed : errnum;
}
