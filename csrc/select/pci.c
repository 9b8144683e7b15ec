#include "select/pci.h"

#include <dirent.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/error.h"
#include "base/sysfs.h"
#include "endpoint/ascii.h"

#define DEVICES "bus/pci/devices"

/* Takes hexadecimal digits off the end of `text`, and the `separator` before them if any is left.
 */
static bool take_last_field(fvi_span *text, char separator, uint64_t limit, uint64_t *value)
{
    const char *at = text->length ? memrchr(text->start, separator, text->length) : NULL;
    size_t first = at ? (size_t)(at - text->start) + 1 : 0;
    bool is_number = first < text->length && at != text->start &&
                     fvi_read_digits(text->start + first, text->length - first, 16, value);

    text->length = at ? first - 1 : 0;
    return is_number && *value <= limit;
}

bool fvi_pci_address_read(fvi_span text, char address[FV_PCI_MAX])
{
    uint64_t domain = 0, bus, slot, function;

    if (!take_last_field(&text, '.', 7, &function) || !take_last_field(&text, ':', 0x1f, &slot) ||
        !take_last_field(&text, ':', 0xff, &bus) ||
        (text.length && !take_last_field(&text, ':', UINT32_MAX, &domain)) || text.length)
        return false;
    snprintf(address, FV_PCI_MAX, "%04" PRIx32 ":%02x:%02x.%x", (uint32_t)domain, (uint8_t)bus,
             (uint8_t)slot, (unsigned)function & 7);
    return true;
}

/* A device's folder lies under its root complex and bridges: /sys/devices/pci0000:3a/0000:3a:00.0/
 * 0000:3b:00.0. More follows for a sub-function, which is where its PCI device is. */
static int locate(const char *link, fvi_location *location)
{
    char folder[PATH_MAX + sizeof("/numa_node")], node[16];
    char *root = NULL, *end = NULL;

    *location = FVI_NOWHERE;
    if (!realpath(link, folder))
        return fvi_sysfs_missing();
    for (char *name = folder + 1, *next; *name; name = next + (*next == '/')) {
        next = strchrnul(name, '/');
        if (!fvi_pci_address_read((fvi_span){name, (size_t)(next - name)}, location->address))
            root = end ? root : name;
        else
            end = next;
    }
    if (root && end)
        snprintf(location->route, sizeof(location->route), "%.*s/", (int)(end - root), root);
    memcpy(end ? end : strchr(folder, '\0'), "/numa_node", sizeof("/numa_node"));
    int result = fvi_sysfs_read(folder, node, sizeof(node));

    if (fvi_is_digit(node[0]))
        location->numa_node = (int)strtol(node, NULL, 10);
    return FVI_MIN(result, 0);
}

int fvi_locate_card(const char *name, fvi_location *location)
{
    return locate(fvi_sysfs_path("class/infiniband", name, "/device").text, location);
}

int fvi_locate_pci(const char *address, fvi_location *location)
{
    return locate(fvi_sysfs_path(DEVICES, address, "").text, location);
}

int fvi_closeness(const fvi_location *a, const fvi_location *b)
{
    bool has_nodes = a->numa_node >= 0 && b->numa_node >= 0;
    int shared = 0;

    /* This comes first, since a virtual machine may show all nodes' devices under one root. */
    if (has_nodes && a->numa_node != b->numa_node)
        return FVI_OTHER_NODE;
    for (size_t i = 0; a->route[i] && a->route[i] == b->route[i]; i++)
        shared += a->route[i] == '/';
    if (shared)
        return FVI_SAME_ROOT + shared - 1;
    return has_nodes ? FVI_SAME_NODE : FVI_CLOSENESS_UNKNOWN;
}

bool fvi_is_same_slot(const fvi_location *a, const fvi_location *b)
{
    return a->address[0] && !strncmp(a->address, b->address, strlen(a->address) - 1);
}

typedef struct kind {
    char vendor[sizeof("0x10de")], class[sizeof("0x03")]; /* a GPU's subclass is VGA or 3D */
} kind;

static int read_kind(const char *address, kind *out)
{
    *out = (kind){"", ""};
    int result = fvi_sysfs_read(fvi_sysfs_path(DEVICES, address, "/vendor").text, out->vendor,
                                sizeof(out->vendor));

    return result < 0 ? result
                      : fvi_sysfs_read(fvi_sysfs_path(DEVICES, address, "/class").text, out->class,
                                       sizeof(out->class));
}

static int append(const char *address, fvi_location **list, int *count)
{
    fvi_location *grown = realloc(*list, ((size_t)*count + 1) * sizeof(**list));

    if (!grown)
        return fvi_fail(ENOMEM, "cannot list the PCI devices: out of memory");
    *list = grown;
    return fvi_locate_pci(address, &grown[(*count)++]);
}

int fvi_pci_list_alike(const fvi_location *like, fvi_location **list)
{
    kind wanted, found;
    int count = 0, result = read_kind(like->address, &wanted);

    *list = NULL;
    if (result <= 0)
        return result;
    DIR *folder = opendir(fvi_sysfs_path(DEVICES, "", "").text);

    if (!folder)
        return fvi_sysfs_missing();
    for (const struct dirent *entry; result >= 0 && (entry = readdir(folder));) {
        result = read_kind(entry->d_name, &found);
        if (result > 0 && !memcmp(&found, &wanted, sizeof(kind)))
            result = append(entry->d_name, list, &count);
    }
    closedir(folder);
    return result < 0 ? result : count;
}
