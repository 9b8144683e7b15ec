#include "soft/shm/socket.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "soft/report.h"

soft_socket_name fvi_soft_socket_name(const char *format, ...)
{
    soft_socket_name name = {.address.sun_family = AF_UNIX};
    char *text = name.address.sun_path + 1;
    size_t room = sizeof name.address.sun_path - 1;
    size_t used = (size_t)snprintf(text, room, "flatverbs/soft0/%u/", (unsigned)geteuid());
    va_list values;

    va_start(values, format);
    vsnprintf(text + used, room - used, format, values);
    va_end(values);
    name.length = (socklen_t)(offsetof(struct sockaddr_un, sun_path) + 1 + strlen(text));
    return name;
}

static int keep_unless(bool failed, int fd)
{
    int error = errno;

    if (!failed)
        return fd;
    close(fd);
    errno = error;
    return -1;
}

int fvi_soft_bind_socket(int type, soft_socket_name name)
{
    int fd = socket(AF_UNIX, type, 0);

    return fd < 0 ? -1 : keep_unless(bind(fd, (struct sockaddr *)&name.address, name.length), fd);
}

int fvi_soft_connect_socket(int type, soft_socket_name name)
{
    int fd = socket(AF_UNIX, type, 0);

    return fd < 0 ? -1
                  : keep_unless(connect(fd, (struct sockaddr *)&name.address, name.length), fd);
}

pid_t fvi_soft_socket_peer(int fd)
{
    struct ucred owner = {0};
    socklen_t size = sizeof owner;

    if (!getsockopt(fd, SOL_SOCKET, SO_PEERCRED, &owner, &size) && owner.uid == geteuid())
        return owner.pid;
    fvi_soft_trace("turned away process %d, which belongs to user %u", (int)owner.pid,
                   (unsigned)owner.uid);
    return -1;
}
