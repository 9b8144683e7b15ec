#include "soft/maps.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <unistd.h>

#include "base/cancel.h"

enum { READABLE = 1, WRITABLE = 2, COVERING_OR_NEXT = 0x10 };

/* The kernel's procmap_query, from Linux 6.11 on. */
typedef struct map_query {
    uint64_t size, flags, address;
    uint64_t start, end, rights;
    uint64_t rest[7];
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
    if (!at[0] || !at[1])
        return false;
    found->rights = (at[1] == 'r' ? READABLE : 0) | (at[2] == 'w' ? WRITABLE : 0);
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

/* All that can be told without /proc. MS_ASYNC does nothing but check the range. */
static bool is_mapped(uintptr_t start, uintptr_t end)
{
    start -= start % (uintptr_t)sysconf(_SC_PAGESIZE);
    return !msync((void *)start, end - start, MS_ASYNC);
}

bool fvi_soft_is_accessible(uintptr_t start, uintptr_t end, bool write)
{
    FVI_UNCANCELLABLE;
    uint64_t needed = READABLE | (write ? WRITABLE : 0);
    FILE *maps = fopen("/proc/self/maps", "re");
    map_query found;

    if (!maps)
        return is_mapped(start, end);
    while (start < end && next_mapping(maps, start, &found) && found.start <= start &&
           (found.rights & needed) == needed)
        start = found.end;
    fclose(maps);
    return start >= end;
}
