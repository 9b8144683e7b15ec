/* The same text as a list of devices, and as the choice of a GID. */
#include <stdio.h>

#include "parsers.h"
#include "select/wishes.h"

static bool read_wishes(const char *name, const char *gid, fvi_wishes *wishes)
{
    const fv_device_options options = {.size = sizeof(options), .gid = gid};

    prepare(wishes, 0);
    return accepted(fvi_wishes_read(name, &options, wishes), EINVAL, NULL, 0);
}

static void read_devices(const char *text)
{
    fvi_wishes wishes;
    const fvi_device_wish *wish = &wishes.devices;

    if (!read_wishes(text, NULL, &wishes))
        return;
    require(wish->count <= FVI_NAMES_MAX && is_printable(wish->source.text));
    /* Each entry wins or loses the device that it spells, unless an earlier one has. */
    for (size_t i = 0; i < wish->count; i++) {
        const struct fvi_wished_name *entry = &wish->names[i];
        int place = fvi_device_wish_place(wish, entry->name, FVI_MAX(entry->port, 1), false);

        require(*entry->name && strstr(text, entry->name) && !strpbrk(entry->name, ",: "));
        require(wish->excludes ? place == -1 : place >= 0 && (size_t)place <= i);
    }
}

static void read_gid(const char *text)
{
    fvi_wishes wishes;
    const fvi_gid_wish *wish = &wishes.gid;

    if (!read_wishes(NULL, text, &wishes))
        return;
    require(wish->index <= UINT8_MAX && wish->prefix_bits <= 128);
    /* The name becomes part of a path in sysfs. */
    if (wish->kind == FVI_GID_NETDEV)
        require(strstr(text, wish->netdev) && !strchr(wish->netdev, '/') &&
                wish->netdev[strspn(wish->netdev, ".")]);
}

void fuzz_wishes(const uint8_t *data, size_t size)
{
    char *text = copy_text(data, size);

    read_devices(text);
    read_gid(text);
    free(text);
}
