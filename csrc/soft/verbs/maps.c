#include "soft/verbs/maps.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/sysmacros.h>
#include <unistd.h>

#include "base/cancel.h"
#include "base/compiler.h"

enum { READABLE = 1, WRITABLE = 2, SHARED = 8, COVERING_OR_NEXT = 0x10 };

/* Advice from Linux 5.14 on, which an older libc has no names for. */
enum { POPULATE_READ = 22, POPULATE_WRITE = 23 };

/* The kernel's procmap_query, from Linux 6.11 on. */
typedef struct map_query {
    uint64_t size, flags, address;
    uint64_t start, end, rights;
    uint64_t page_size, offset, inode;
    uint32_t major, minor;
    uint64_t rest[3];
} map_query;

#define QUERY_MAP _IOWR('f', 17, map_query)

static bool read_mapping(FILE *maps, map_query *found)
{
    char line[128], *at;

    if (fscanf(maps, " %127[^\n]%*[^\n]", line) != 1)
        return false;
    found->start = strtoull(line, &at, 16);
    if (*at != '-')
        return false;
    found->end = strtoull(at + 1, &at, 16);
    if (strlen(at) < strlen(" rwxs "))
        return false;
    found->rights =
        (at[1] == 'r' ? READABLE : 0) | (at[2] == 'w' ? WRITABLE : 0) | (at[4] == 's' ? SHARED : 0);
    found->offset = strtoull(at + 5, &at, 16);
    found->major = (uint32_t)strtoul(at, &at, 16);
    if (*at != ':')
        return false;
    found->minor = (uint32_t)strtoul(at + 1, &at, 16);
    found->inode = strtoull(at, NULL, 10);
    return true;
}

/* Finds the first mapping that ends after `address`, which must not fall from call to call. */
static bool next_mapping(FILE *maps, uintptr_t address, map_query *found)
{
    *found = (map_query){.size = sizeof *found, .flags = COVERING_OR_NEXT, .address = address};
    if (!ioctl(fileno(maps), QUERY_MAP, found))
        return true;
    if (errno == ENOENT)
        return false;
    while (read_mapping(maps, found))
        if (found->end > address)
            return true;
    return false;
}

static uintptr_t page_of(uintptr_t address)
{
    return address - address % (uintptr_t)sysconf(_SC_PAGESIZE);
}

/* EINVAL is of an older kernel, or of a device's memory, and says nothing against the pages. */
static int populate(uintptr_t start, uintptr_t end, int advice)
{
    start = page_of(start);
    return madvise((void *)start, end - start, advice) && errno != EINVAL ? ENOMEM : 0;
}

/* Whether it is of the kernel's own tmpfs, which has no size. That holds every memfd, System V
 * segment and shared anonymous mapping. */
static bool is_never_full(const map_query *mapping)
{
    static _Atomic dev_t device;

    if (!device) {
        int fd = memfd_create("flatverbs-probe", MFD_CLOEXEC);
        struct stat status;

        if (fd < 0)
            return false;
        if (!fstat(fd, &status))
            device = status.st_dev;
        close(fd);
    }
    return device == makedev(mapping->major, mapping->minor);
}

/* Takes the file's blocks now, as a card's pinning does, where a later access might find none: on
 * writing to any file system, and on reading one with no disk. Elsewhere only the end of the file
 * can be wrong, and the last page shows that. */
static int check_file(const map_query *mapping, uintptr_t start, uintptr_t end, bool write)
{
    bool writes_file = write && mapping->rights & SHARED;

    if (is_never_full(mapping) || (!writes_file && mapping->major))
        return populate(end - 1, end, POPULATE_READ);
    return populate(start, end, writes_file ? POPULATE_WRITE : POPULATE_READ);
}

/* All that can be told without /proc. MS_ASYNC does nothing but check the range. */
static int check_blindly(uintptr_t start, uintptr_t end)
{
    if (msync((void *)page_of(start), end - page_of(start), MS_ASYNC))
        return EFAULT;
    return populate(start, end, POPULATE_READ);
}

int fvi_soft_check_pages(uintptr_t start, uintptr_t end, bool write)
{
    FVI_UNCANCELLABLE;
    uint64_t needed = READABLE | (write ? WRITABLE : 0);
    FILE *maps = fopen("/proc/self/maps", "re");
    map_query found;
    int error = 0;

    if (!maps)
        return check_blindly(start, end);
    for (; !error && start < end; start = found.end) {
        if (!next_mapping(maps, start, &found) || found.start > start ||
            (found.rights & needed) != needed)
            error = EFAULT;
        else if (found.inode)
            error = check_file(&found, start, FVI_MIN(end, found.end), write);
    }
    fclose(maps);
    return error;
}
