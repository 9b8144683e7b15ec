/* Listing and opening devices. */
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/descriptor.h"
#include "native/libibverbs.h"
#include "native/library.h"
#include "soft/soft.h"
#include "verbs/call.h"
#include "verbs/shortage.h"

/* Callers see `devices`. The native list keeps its devices alive, so it lives as long. */
typedef struct device_list {
    fv_verbs_device **native;
    fv_verbs_device *devices[];
} device_list;

/* soft0's device is static, and no caller has it before a list has been made. */
static _Atomic(const fv_verbs_device *) embedded_device;

int fv_load_libibverbs(const char **path)
{
    return fvi_library_status(fvi_libibverbs_library(), path);
}

/* libibverbs lists under a lock that it does not mind across fork(). A child that was forked in the
 * middle could never open a device. */
static int list_native(fv_verbs_device ***list)
{
    const fvi_driver *driver = fvi_libibverbs();
    int count = 0;

    fvi_hold_forks();
    errno = 0;
    *list = driver->get_device_list ? driver->get_device_list(&count) : NULL;
    fvi_allow_forks();
    return *list ? count : 0;
}

int fv_probe_libibverbs(void)
{
    fv_verbs_device **list;
    int result = fv_load_libibverbs(NULL);

    if (result < 0)
        return result;
    int count = list_native(&list);
    int errnum = errno;

    if (list) {
        fvi_libibverbs()->free_device_list(list);
        return count;
    }
    if (errnum == ENOSYS)
        return fvi_fail(errnum, "libibverbs cannot list devices: the kernel has no RDMA support; "
                                "if there is a card, run `modprobe ib_uverbs`");
    return fvi_fail(errnum, "libibverbs cannot list devices: %s",
                    fvi_verbs_errno_text(errnum).text);
}

static fv_verbs_device *find_embedded(void)
{
    int count;
    fv_verbs_device **list = fvi_soft_driver.get_device_list(&count);

    if (!list)
        return NULL;
    fv_verbs_device *device = list[0];

    fvi_soft_driver.free_device_list(list);
    embedded_device = device;
    return device;
}

static void free_native(fv_verbs_device **native)
{
    if (native)
        fvi_libibverbs()->free_device_list(native);
}

int fv_get_device_list(fv_verbs_device ***list)
{
    fv_verbs_device **native, *embedded = find_embedded();
    int count = list_native(&native);

    *list = NULL;
    if (!native && fvi_is_shortage(errno))
        return fvi_failed(NULL, errno, "list devices");
    device_list *all =
        embedded ? calloc(1, sizeof(*all) + ((size_t)count + 2) * sizeof(void *)) : NULL;

    if (!all) {
        free_native(native);
        return fvi_failed(NULL, ENOMEM, "list devices");
    }
    all->native = native;
    for (int i = 0; i < count; i++)
        all->devices[i] = native[i];
    all->devices[count] = embedded;
    *list = all->devices;
    return count + 1;
}

void fv_free_device_list(fv_verbs_device **list)
{
    if (!list)
        return;
    device_list *all = FVI_CONTAINER_OF(list, device_list, devices);

    free_native(all->native);
    free(all);
}

int fv_verbs_device_is_embedded(const fv_verbs_device *device)
{
    return device == embedded_device;
}

static const fvi_driver *driver_of(const fv_verbs_device *device)
{
    return fv_verbs_device_is_embedded(device) ? &fvi_soft_driver : fvi_libibverbs();
}

const char *fv_get_device_name(fv_verbs_device *device)
{
    return device->name;
}

uint64_t fv_get_device_guid(fv_verbs_device *device)
{
    return driver_of(device)->get_device_guid(device);
}

int fv_get_device_index(fv_verbs_device *device)
{
    const fvi_driver *driver = driver_of(device);
    int index = driver->get_device_index ? driver->get_device_index(device) : -1;

    if (index < 0)
        return fvi_fail(EOPNOTSUPP,
                        "cannot get the kernel's index of %s: unsupported by the "
                        "device, the kernel or libibverbs",
                        device->name);
    return index;
}

int fv_open_device(fv_verbs_device *device, fv_context **context)
{
    errno = 0;
    *context = driver_of(device)->open_device(device);
    if (*context)
        return 0;
    int errnum = errno == EAGAIN ? fvi_explain_creation(errno, 0) : fvi_errnum(errno);

    if (!fvi_has_refusal() && (errnum == EACCES || errnum == EPERM || errnum == ENOENT))
        fvi_refuse(errnum,
                   "/dev/infiniband/%s: %s; give this user or container access to it "
                   "(Docker: --device /dev/infiniband)",
                   device->dev_name, fvi_errno_text(errnum).text);
    return fvi_failed(NULL, errnum, "open %s", device->name);
}

static bool is_same_file(int fd, int other)
{
    struct stat a, b;

    return !fstat(fd, &a) && !fstat(other, &b) && a.st_dev == b.st_dev && a.st_ino == b.st_ino;
}

/* libibverbs closes the descriptor if it fails late, leaves it open if it fails early, and does not
 * say which. So it gets a copy, whose number may be another thread's by the time it returns. */
static fv_context *import_copy(const fvi_driver *driver, int cmd_fd)
{
    int copy = fcntl(cmd_fd, F_DUPFD_CLOEXEC, 0);

    if (copy < 0)
        return NULL;
    errno = 0;
    fv_context *context = driver->import_device(copy);
    int errnum = errno;

    if (context)
        close(cmd_fd);
    else if (is_same_file(copy, cmd_fd))
        close(copy);
    errno = errnum;
    return context;
}

int fv_import_device(int cmd_fd, fv_context **context)
{
    const fvi_driver *driver = fvi_libibverbs();

    *context = driver->import_device ? import_copy(driver, cmd_fd)
                                     : (fvi_lacks_entry(NULL, "import_device"), NULL);
    return *context ? 0 : fvi_failed(NULL, errno, "import a device from descriptor %d", cmd_fd);
}

int fv_close_device(fv_context *context)
{
    return fvi_done(NULL, FVI_CALL(context, close_device, context), "close a device");
}
