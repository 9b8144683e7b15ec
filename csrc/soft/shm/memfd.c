#include "soft/shm/memfd.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/cancel.h"

void *fvi_soft_map(int fd, size_t size)
{
    int seals = fcntl(fd, F_GET_SEALS);
    struct stat status;
    void *memory;

    if (seals < 0 || !(seals & F_SEAL_SHRINK) || fstat(fd, &status) ||
        (size_t)status.st_size != size) {
        errno = EPROTO;
        return NULL;
    }
    memory = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
    if (memory == MAP_FAILED)
        return NULL;
    madvise(memory, size, MADV_DONTFORK);
    return memory;
}

void *fvi_soft_share(const char *label, size_t size, int *fd)
{
    FVI_UNCANCELLABLE;
    void *memory;
    int saved;

    if ((*fd = memfd_create(label, MFD_CLOEXEC | MFD_ALLOW_SEALING)) < 0)
        return NULL;
    if (!ftruncate(*fd, (off_t)size) &&
        !fcntl(*fd, F_ADD_SEALS, F_SEAL_SHRINK | F_SEAL_GROW | F_SEAL_SEAL) &&
        (memory = fvi_soft_map(*fd, size)))
        return memory;
    saved = errno;
    close(*fd);
    *fd = -1;
    errno = saved;
    return NULL;
}
