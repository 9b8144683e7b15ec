/* Receives one file by RDMA write: receive_file HOST PORT OUTPUT */
#define PROGRAM "receive_file"
#include "transfer.h"

#include <fcntl.h>
#include <limits.h>
#include <sys/sendfile.h>
#include <sys/stat.h>
#include <unistd.h>

static char partial_path[PATH_MAX + 64];

/* Runs at exit, and finds nothing to remove if the file has got its final name. */
static void remove_partial_file(void)
{
    unlink(partial_path);
}

static bool output_exists(const char *path)
{
    struct stat old;

    if (lstat(path, &old) != 0 && errno == ENOENT)
        return false;
    if (access(path, W_OK) != 0 || stat(path, &old) != 0)
        fail("cannot write %s: %s", path, strerror(errno));
    if (!S_ISREG(old.st_mode))
        fail("cannot write %s: it is not a regular file", path);
    return true;
}

static FILE *create_partial_file(const char *path, bool exists)
{
    const char *slash = strrchr(path, '/');

    snprintf(partial_path, sizeof(partial_path), "%.*s%d.%.0f.part",
             slash ? (int)(slash + 1 - path) : 0, path, getpid(), now() * 1e9);
    int fd = open(partial_path, O_RDWR | O_CREAT | O_EXCL, exists ? 0600 : 0666);
    if (fd >= 0)
        atexit(remove_partial_file);
    /* An old file may be in a folder that takes no new one. */
    FILE *file = fd >= 0 ? fdopen(fd, "w+b") : exists ? tmpfile() : NULL;
    if (!file)
        fail("cannot write %s: %s", path, strerror(errno));
    return file;
}

/* Renaming over an old file would lose its mode, its owner and its links. */
static bool overwrite(const char *path, FILE *file)
{
    int fd = fflush(file) == 0 ? open(path, O_WRONLY | O_TRUNC) : -1;
    ssize_t copied = fd >= 0 ? 1 : -1;

    for (off_t offset = 0; copied > 0;)
        copied = sendfile(fd, fileno(file), &offset, INT_MAX);
    return copied == 0 && close(fd) == 0;
}

static fv_connection *accept_sender(fv_device *device, const char *host, uint16_t port)
{
    fv_connection *connection;
    fv_listener *listener;

    check(fv_device_listen(device, host, port, NULL, &listener));
    printf("listening on port %d\n", fv_listener_port(listener));
    fflush(stdout);
    check(fv_listener_accept(listener, FV_FOREVER, &connection));
    fv_listener_release(listener);
    return connection;
}

static void send_ring(fv_connection *connection, const fv_region *ring)
{
    unsigned char bytes[FV_REMOTE_REGION_SIZE];
    fv_remote_region remote;

    check(fv_region_remote(ring, &remote));
    check(fv_remote_region_to_bytes(&remote, bytes, sizeof(bytes)));
    check(fv_connection_send_bytes(connection, bytes, sizeof(bytes), 0, 0));
}

/* Returns whether a piece has landed. `number` is then its length, and else the checksum. */
static bool receive_notice(fv_connection *connection, uint32_t *number)
{
    unsigned char notice[NOTICE_SIZE];
    fv_message message;

    check(fv_connection_recv(connection, &message, notice, sizeof(notice), FV_FOREVER));
    if (message.has_imm) {
        *number = message.imm;
        return message.kind == FV_MESSAGE_WRITE;
    }
    if (message.length != NOTICE_SIZE)
        fail("the sender announced neither a piece nor a checksum");
    memcpy(number, notice + 1, sizeof(*number));
    *number = ntohl(*number);
    return notice[0] == PIECE;
}

/* Returns the file's checksum, which is the sender's too. */
static uint32_t receive_pieces(fv_connection *connection, fv_region *ring, FILE *file,
                               const char *path, uint64_t *size)
{
    uint32_t number, crc = 0;

    send_ring(connection, ring);
    for (size_t slot = 0; receive_notice(connection, &number); slot = (slot + 1) % SLOTS) {
        const unsigned char *piece = (unsigned char *)fv_region_data(ring) + slot * SLOT_SIZE;

        if (number == 0 || number > SLOT_SIZE)
            fail("the sender announced a piece of %" PRIu32 " bytes", number);
        if (fwrite(piece, 1, number, file) != number)
            fail("cannot write %s: %s", path, strerror(errno));
        crc = crc32_update(crc, piece, number);
        *size += number;
        check(fv_connection_send_bytes(connection, "", 0, 0, 0));
    }
    if (number != crc)
        fail("checksum mismatch: the sender has %08" PRIx32 ", we have %08" PRIx32, number, crc);
    return crc;
}

int main(int argc, char **argv)
{
    uint16_t port = port_argument(argc, argv, "OUTPUT");
    const char *host = argv[1], *path = argv[3];
    fv_device *device;
    fv_region *ring;
    uint64_t size = 0;

    bool exists = output_exists(path);
    FILE *file = create_partial_file(path, exists);
    check(fv_device_open(NULL, NULL, &device));
    check(fv_region_alloc(device, SLOTS * SLOT_SIZE, FV_REMOTE_WRITE, &ring));
    fv_connection *connection = accept_sender(device, host, port);

    double start = now();
    uint32_t crc = receive_pieces(connection, ring, file, path, &size);
    if ((exists && !overwrite(path, file)) || fclose(file) != 0 ||
        (!exists && rename(partial_path, path) != 0))
        fail("cannot write %s: %s", path, strerror(errno));
    /* The file is safe, so it is no failure if the sender leaves without acknowledging this. */
    fv_connection_send_bytes(connection, "", 0, 0, 0);
    fv_connection_close(connection, FV_FOREVER);
    report("received", device, size, start, crc);

    fv_connection_release(connection);
    check(fv_region_release(ring));
    fv_device_release(device);
    return 0;
}
