#include "base/sysfs.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/descriptor.h"

fvi_path fvi_sysfs_path(const char *folder, const char *entry, const char *file)
{
    const char *root = secure_getenv("SYSFS_PATH");
    fvi_path out;

    snprintf(out.text, sizeof(out.text), "%s/%s/%s%s", root && *root ? root : "/sys", folder, entry,
             file);
    return out;
}

int fvi_sysfs_missing(void)
{
    return fvi_is_shortage(errno) ? fvi_descriptor_failure("look for RDMA hardware in sysfs") : 0;
}

int fvi_sysfs_read(const char *path, char *line, size_t capacity)
{
    FILE *file = fopen(path, "re");

    *line = '\0';
    if (!file)
        return fvi_sysfs_missing();
    bool has_line = fgets(line, (int)capacity, file);

    fclose(file);
    *(has_line ? strchrnul(line, '\n') : line) = '\0';
    return has_line;
}
