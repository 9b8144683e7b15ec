#include "select/unlisted.h"

#include <dirent.h>
#include <limits.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include <flatverbs/survey.h>

#include "base/descriptor.h"
#include "base/error.h"

#define PROVIDERS "ibverbs-providers on Debian and Ubuntu, libibverbs on Red Hat"

typedef struct path {
    char text[PATH_MAX];
} path;

/* Under the same root as libibverbs uses. */
static path in_sysfs(const char *folder, const char *entry, const char *file)
{
    const char *root = secure_getenv("SYSFS_PATH");
    path out;

    snprintf(out.text, sizeof(out.text), "%s/%s/%s%s", root ? root : "/sys", folder, entry, file);
    return out;
}

/* After a failure to open: a part of sysfs that is missing or hidden shows no hardware, but a
 * shortage shows nothing. */
static int nothing_unless_short(void)
{
    return fvi_is_shortage(errno) ? fvi_descriptor_failure("look for RDMA hardware in sysfs") : 0;
}

static bool is_listed(fv_verbs_device **list, const char *name)
{
    for (; *list; list++)
        if (!strcmp(fv_get_device_name(*list), name))
            return true;
    return false;
}

static void explain_kernel_device(char *reason)
{
    if (fv_load_libibverbs(NULL) < 0)
        snprintf(reason, FV_REASON_MAX, "needs libibverbs and its provider (" PROVIDERS "): %.350s",
                 fv_last_error());
    else
        snprintf(reason, FV_REASON_MAX,
                 "is known to the kernel, and libibverbs does not list it; install its provider "
                 "(" PROVIDERS ")%s%s",
                 access(in_sysfs("class", "infiniband_verbs", "").text, F_OK)
                     ? ", and run `modprobe ib_uverbs`"
                     : "",
                 access("/dev/infiniband", F_OK)
                     ? ", and make /dev/infiniband visible (Docker: --device /dev/infiniband)"
                     : "");
}

/* Returns how many devices the kernel has. */
static int find_kernel_devices(fv_verbs_device **list, fvi_unlisted_found *found, void *state)
{
    DIR *folder = opendir(in_sysfs("class", "infiniband", "").text);
    int count = 0, result = 0;

    if (!folder)
        return nothing_unless_short();
    for (const struct dirent *entry; result == 0 && (entry = readdir(folder));) {
        char reason[FV_REASON_MAX];

        if (entry->d_name[0] == '.')
            continue;
        count++;
        if (is_listed(list, entry->d_name))
            continue;
        explain_kernel_device(reason);
        result = found(state, entry->d_name, reason);
    }
    closedir(folder);
    return result < 0 ? result : count;
}

/* Returns 1, 0 or a failure. */
static int is_infiniband_card(const char *address)
{
    FILE *file = fopen(in_sysfs("bus/pci/devices", address, "/class").text, "re");
    char class[sizeof("0x0207")] = "";

    if (!file)
        return nothing_unless_short();
    bool known = fgets(class, sizeof(class), file);

    fclose(file);
    return known && (!strcmp(class, "0x0207") || !strcmp(class, "0x0c06"));
}

static int find_cards_without_driver(fvi_unlisted_found *found, void *state)
{
    DIR *folder = opendir(in_sysfs("bus/pci", "devices", "").text);
    int result = 0;

    if (!folder)
        return nothing_unless_short();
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
