#include "port/machine.h"

#include <dlfcn.h>
#include <ftw.h>
#include <limits.h>
#include <net/if.h>
#include <stdio.h>
#include <sys/stat.h>
#include <unistd.h>

static char sysfs[PATH_MAX / 2];

/* Stands in for the C library's, since a test cannot make network devices. */
// NOLINTNEXTLINE(readability-inconsistent-declaration-parameter-name)
char *if_indextoname(unsigned index, char name[IF_NAMESIZE])
{
    static const char *const names[] = {"eth0", "eth1", "vxlan0", "bond1"};

    if (index < 100 || index - 100 >= COUNT(names))
        return NULL;
    snprintf(name, IF_NAMESIZE, "%s", names[index - 100]);
    return name;
}

int machine_setup(void **state)
{
    static const char *const variables[] = {"FLATVERBS_DEVICE",        "FLATVERBS_GID",
                                            "FLATVERBS_TRAFFIC_CLASS", "FLATVERBS_SERVICE_LEVEL",
                                            "FLATVERBS_PKEY",          "FLATVERBS_NEAR"};
    const char *temporary = getenv("TMPDIR");

    (void)state;
    for (size_t i = 0; i < COUNT(variables); i++)
        unsetenv(variables[i]);
    snprintf(sysfs, sizeof(sysfs), "%s/sysfs-XXXXXX", temporary ? temporary : "/tmp");
    assert_non_null(mkdtemp(sysfs));
    setenv("SYSFS_PATH", sysfs, 1);
    setenv("FLATVERBS_LIBIBVERBS", RECORDING_LIBRARY, 1);
    return 0;
}

static int remove_entry(const char *path, const struct stat *status, int kind, struct FTW *place)
{
    (void)status, (void)kind, (void)place;
    return remove(path);
}

int machine_teardown(void **state)
{
    void *library = dlopen(RECORDING_LIBRARY, RTLD_NOW);
    int (*live_objects)(void) = (int (*)(void))dlsym(library, "recording_live_objects");

    (void)state;
    assert_int_equal(nftw(sysfs, remove_entry, 8, FTW_DEPTH | FTW_PHYS), 0);
    assert_int_equal(live_objects(), 0);
    return dlclose(library);
}

void machine_has(const char *statements)
{
    setenv("RECORDING_CONFIG", statements, 1);
}

static void make_folders_for(const char *path, char *whole)
{
    snprintf(whole, PATH_MAX, "%s/%s", sysfs, path);
    for (char *slash = whole + strlen(sysfs); (slash = strchr(slash + 1, '/'));) {
        *slash = '\0';
        mkdir(whole, 0700);
        *slash = '/';
    }
}

void machine_sysfs_links(const char *path, const char *target)
{
    char whole[PATH_MAX], to[PATH_MAX];

    make_folders_for(path, whole);
    make_folders_for(target, to);
    assert_int_equal(symlink(to, whole), 0);
}

void machine_sysfs_has(const char *path, const char *text)
{
    char whole[PATH_MAX];

    make_folders_for(path, whole);
    FILE *file = fopen(whole, "w");

    if (!file)
        FAIL_AT(__FILE__, __LINE__, "cannot write %s\n", whole);
    fputs(text, file);
    assert_int_equal(fclose(file), 0);
}

const char *machine_log(void)
{
    static char path[PATH_MAX];

    snprintf(path, sizeof(path), "%s/log", sysfs);
    return path;
}

int machine_open(const char *name, const char *gid, fvi_port *port)
{
    return fvi_port_open(name, &(fv_device_options){.gid = gid}, port);
}
