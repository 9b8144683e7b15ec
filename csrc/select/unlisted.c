#include "select/unlisted.h"

#include <dirent.h>
#include <stdbool.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include <flatverbs/survey.h>

#include "base/error.h"
#include "base/sysfs.h"

#define PROVIDERS "ibverbs-providers on Debian and Ubuntu, libibverbs on Red Hat"

static bool is_listed(fv_verbs_device **list, const char *name)
{
    for (; *list; list++)
        if (!strcmp(fv_get_device_name(*list), name))
            return true;
    return false;
}

/* Finds the name that a device has in /dev/infiniband, if ib_uverbs has given it one. */
static bool find_node(const char *device, fvi_path *node)
{
    DIR *folder = opendir(fvi_sysfs_path("class", "infiniband_verbs", "").text);
    bool is_found = false;

    if (!folder)
        return false;
    for (const struct dirent *entry; !is_found && (entry = readdir(folder));) {
        char name[FV_NAME_MAX];

        fvi_sysfs_read(fvi_sysfs_path("class/infiniband_verbs", entry->d_name, "/ibdev").text, name,
                       sizeof(name));
        is_found = !strcmp(name, device);
        snprintf(node->text, sizeof(node->text), "/dev/infiniband/%s", entry->d_name);
    }
    closedir(folder);
    return is_found;
}

static void explain_kernel_device(const char *device, char *reason)
{
    fvi_path node;

    if (fv_load_libibverbs(NULL) < 0)
        snprintf(reason, FV_REASON_MAX, "needs libibverbs and its provider (" PROVIDERS "): %.350s",
                 fv_last_error());
    else if (find_node(device, &node) && access(node.text, F_OK))
        snprintf(reason, FV_REASON_MAX,
                 "is known to the kernel, but its node %.64s is missing here; pass it to the "
                 "container (Docker: --device /dev/infiniband)",
                 node.text);
    else
        snprintf(reason, FV_REASON_MAX,
                 "is known to the kernel, and libibverbs does not list it; install its provider "
                 "(" PROVIDERS ")%s%s",
                 access(fvi_sysfs_path("class", "infiniband_verbs", "").text, F_OK)
                     ? ", and run `modprobe ib_uverbs`"
                     : "",
                 access("/dev/infiniband", F_OK)
                     ? ", and make /dev/infiniband visible (Docker: --device /dev/infiniband)"
                     : "");
}

/* Returns how many devices the kernel has. */
static int find_kernel_devices(fv_verbs_device **list, fvi_unlisted_found *found, void *state)
{
    DIR *folder = opendir(fvi_sysfs_path("class", "infiniband", "").text);
    int count = 0, result = 0;

    if (!folder)
        return fvi_sysfs_missing();
    for (const struct dirent *entry; result == 0 && (entry = readdir(folder));) {
        char reason[FV_REASON_MAX];

        if (entry->d_name[0] == '.')
            continue;
        count++;
        if (is_listed(list, entry->d_name))
            continue;
        explain_kernel_device(entry->d_name, reason);
        result = found(state, entry->d_name, reason);
    }
    closedir(folder);
    return result < 0 ? result : count;
}

/* Returns 1, 0 or a failure. */
static int is_infiniband_card(const char *address)
{
    char class[sizeof("0x0207")];
    int result = fvi_sysfs_read(fvi_sysfs_path("bus/pci/devices", address, "/class").text, class,
                                sizeof(class));

    return result < 0 ? result : !strcmp(class, "0x0207") || !strcmp(class, "0x0c06");
}

static int find_cards_without_driver(fvi_unlisted_found *found, void *state)
{
    DIR *folder = opendir(fvi_sysfs_path("bus/pci", "devices", "").text);
    int result = 0;

    if (!folder)
        return fvi_sysfs_missing();
    for (const struct dirent *entry; result == 0 && (entry = readdir(folder));)
        if ((result = is_infiniband_card(entry->d_name)) > 0)
            result = found(state, entry->d_name,
                           "is an InfiniBand card that the kernel does not offer here; load its "
                           "driver (such as `modprobe mlx5_ib`), and in a container pass it in");
    closedir(folder);
    return result;
}

int fvi_unlisted_find(fv_verbs_device **list, fvi_unlisted_found *found, void *state)
{
    int count = find_kernel_devices(list, found, state);

    if (count != 0 || !fv_verbs_device_is_embedded(list[0]))
        return FVI_MIN(count, 0);
    return find_cards_without_driver(found, state);
}
