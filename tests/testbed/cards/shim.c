/* Stands between libibverbs and libc, and turns calls on the card's descriptors to the kernel here.
 *
 * The card's file is the null device, which refuses every ioctl. With RDMA netlink refused too,
 * libibverbs falls back to reading sysfs and to sending its commands with write(). */
#include "kernel.h"

#include <dlfcn.h>
#include <fcntl.h>
#include <linux/netlink.h>
#include <stdarg.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <unistd.h>

/* The function that this file's `name` hides. */
#define NEXT(name)                                                                                 \
    ({                                                                                             \
        static void *_Atomic next;                                                                 \
        if (!next)                                                                                 \
            next = dlsym(RTLD_NEXT, #name);                                                        \
        (__typeof__(&(name)))next;                                                                 \
    })

static int fail(int error)
{
    errno = error;
    return -1;
}

static enum role role_of(int fd)
{
    return fd >= 0 && fd < MAX_DESCRIPTORS ? roles[fd] : ORDINARY;
}

static const char *real_path(const char *path)
{
    return strcmp(path, "/dev/infiniband/uverbs0") ? path : "/dev/null";
}

EXPORT int socket(int domain, int type, int protocol)
{
    if (domain == AF_NETLINK && protocol == NETLINK_RDMA)
        return fail(EPROTONOSUPPORT);
    return NEXT(socket)(domain, type, protocol);
}

EXPORT int open(const char *path, int flags, ...)
{
    mode_t mode = 0;

    if ((flags & O_CREAT) || (flags & O_TMPFILE) == O_TMPFILE) {
        va_list rest;
        va_start(rest, flags);
        mode = va_arg(rest, mode_t);
        va_end(rest);
    }
    int fd = NEXT(open)(real_path(path), flags, mode);
    return real_path(path) == path ? fd : assign_role(fd, DEVICE);
}

EXPORT int open64(const char *path, int flags, ...) __attribute__((alias("open")));

EXPORT int stat(const char *path, struct stat *status)
{
    return fstatat(AT_FDCWD, real_path(path), status, 0);
}

EXPORT int stat64(const char *path, struct stat64 *status)
{
    return fstatat64(AT_FDCWD, real_path(path), status, 0);
}

/* What programs that were built for a glibc before 2.33 call for stat(). */
EXPORT int __xstat(int version, const char *path, struct stat *status)
{
    (void)version;
    return stat(path, status);
}

/* A card's registers are plain memory that nobody reads. */
EXPORT void *mmap(void *address, size_t length, int protection, int flags, int fd, off_t offset)
{
    if (role_of(fd) == DEVICE)
        return NEXT(mmap)(address, length, protection, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    return NEXT(mmap)(address, length, protection, flags, fd, offset);
}

EXPORT void *mmap64(void *, size_t, int, int, int, off64_t) __attribute__((alias("mmap")));

EXPORT ssize_t write(int fd, const void *buffer, size_t size)
{
    if (role_of(fd) == INHERITED_DEVICE)
        return fail(EACCES);
    if (role_of(fd) != DEVICE)
        return NEXT(write)(fd, buffer, size);

    pthread_mutex_lock(&kernel_lock);
    int error = health_of[fd] == REMOVED ? EIO : run_command(fd, buffer, size);
    pthread_mutex_unlock(&kernel_lock);
    return error ? fail(error) : (ssize_t)size;
}

EXPORT ssize_t read(int fd, void *buffer, size_t size)
{
    if (role_of(fd) == COMPLETION_CHANNEL || role_of(fd) == ASYNC_EVENTS)
        return read_event(fd, buffer, size);
    return NEXT(read)(fd, buffer, size);
}

EXPORT int close(int fd)
{
    if (role_of(fd) != ORDINARY) {
        pthread_mutex_lock(&kernel_lock);
        destroy_objects_of(fd);
        drop_events_on(fd);
        roles[fd] = ORDINARY;
        health_of[fd] = WORKING;
        pthread_mutex_unlock(&kernel_lock);
    }
    return NEXT(close)(fd);
}
