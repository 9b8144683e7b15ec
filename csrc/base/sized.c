#include "base/sized.h"

#include <string.h>

#include "base/error.h"

/* No option struct will grow this far, so a larger size is an uninitialised one. */
#define LARGEST_OPTIONS 4096

int fvi_sized_read(void *ours, size_t our_size, const void *given, const char *type_name)
{
    const unsigned char *bytes = given;
    size_t size;

    memset(ours, 0, our_size);
    if (!given)
        return 0;
    memcpy(&size, given, sizeof(size));
    if (size < sizeof(size) || size > LARGEST_OPTIONS)
        return fvi_fail(EINVAL, "%s.size is %zu; set it to sizeof(%s)", type_name, size, type_name);
    for (size_t at = our_size; at < size; at++)
        if (bytes[at])
            return fvi_fail(EOPNOTSUPP,
                            "%s sets an option at byte %zu that flatverbs %s does not have; "
                            "upgrade the library",
                            type_name, at, fv_version());
    memcpy(ours, given, FVI_MIN(size, our_size));
    return 0;
}

void fvi_sized_write(void *out, size_t size, const void *ours, size_t our_size)
{
    memset(out, 0, size);
    memcpy(out, ours, FVI_MIN(size, our_size));
}
