/* The same text as a list of devices, as the choice of a GID, and as a place to be near. */
#include <stdio.h>

#include "parsers.h"
#include "select/settings.h"

static bool read_settings(const char *name, const char *gid, fvi_port_settings *settings)
{
    const fv_device_options options = {.size = sizeof(options), .gid = gid};

    prepare(settings, 0);
    return accepted(fvi_port_settings_read(name, &options, settings), EINVAL, NULL, 0);
}

static void read_devices(const char *text)
{
    fvi_port_settings settings;
    const fvi_device_filter *filter = &settings.devices;

    if (!read_settings(text, NULL, &settings))
        return;
    require(filter->count <= FVI_NAMES_MAX && is_printable(filter->source.text));
    /* Each entry wins or loses the device that it spells, unless an earlier one has. */
    for (size_t i = 0; i < filter->count; i++) {
        const struct fvi_listed_name *entry = &filter->names[i];
        int place = fvi_device_filter_place(filter, entry->name, FVI_MAX(entry->port, 1), false);

        require(*entry->name && strstr(text, entry->name) && !strpbrk(entry->name, ",: "));
        require(filter->excludes ? place == -1 : place >= 0 && (size_t)place <= i);
    }
}

static void read_gid(const char *text)
{
    fvi_port_settings settings;
    const fvi_gid_filter *filter = &settings.gid;

    if (!read_settings(NULL, text, &settings))
        return;
    require(filter->index <= UINT8_MAX && filter->prefix_bits <= 128);
    /* The name becomes part of a path in sysfs. */
    if (filter->kind == FVI_GID_NETDEV)
        require(strstr(text, filter->netdev) && !strchr(filter->netdev, '/') &&
                filter->netdev[strspn(filter->netdev, ".")]);
}

static void read_near(const char *text)
{
    const fv_device_options options = {.size = sizeof(options), .near = text};
    fvi_port_settings settings;

    prepare(&settings, 0);
    /* The address becomes part of a path in sysfs. */
    if (accepted(fvi_port_settings_read(NULL, &options, &settings), EINVAL, NULL, 0))
        require(!settings.near.pci[strspn(settings.near.pci, "0123456789abcdef:.")]);
}

void fuzz_settings(const uint8_t *data, size_t size)
{
    char *text = copy_text(data, size);

    read_devices(text);
    read_gid(text);
    read_near(text);
    free(text);
}
