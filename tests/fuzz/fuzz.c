#include "fuzz.h"

#include <netinet/in.h>
#include <poll.h>
#include <stdio.h>

#include "endpoint/ascii.h"
#include "endpoint/frame.h"

void broken(const char *promise, const char *file, int line)
{
    fprintf(stderr, "%s:%d: not true: %s\nlast error: %s\n", file, line, promise, fv_last_error());
    abort();
}

void prepare(void *output, size_t size)
{
    memset(output, UNTOUCHED, size);
    fvi_set_error("%s", "");
}

/* The loops of the checks are not for the fuzzer to explore, and tracing them is slow. */
#ifdef __clang__
#define UNTRACED __attribute__((no_sanitize("coverage")))
#else
#define UNTRACED
#endif

UNTRACED bool is_printable(const char *text)
{
    for (; *text; text++)
        if (*text < ' ' || *text > '~')
            return false;
    return true;
}

UNTRACED bool accepted(int result, int errnum, const void *output, size_t size)
{
    if (result >= 0)
        return true;
    require(result == -errnum);
    require(*fv_last_error() && is_printable(fv_last_error()));
    for (size_t i = 0; i < size; i++)
        require(((const uint8_t *)output)[i] == UNTOUCHED);
    return false;
}

uint8_t *copy_bytes(const uint8_t *data, size_t size)
{
    return memcpy(malloc(size), data, size);
}

char *copy_text(const uint8_t *data, size_t size)
{
    char *text = memcpy(malloc(size + 1), data, size);

    text[size] = '\0';
    return text;
}

void reseal(uint8_t *frame, size_t size)
{
    char magic[4] = "";

    if (size < FVI_FRAME_FIELDS + 4)
        return;
    memcpy(magic, frame, 3);
    fvi_frame_seal(&(fvi_frame){.magic = magic, .version = frame[3], .size = size}, frame);
}

void reseal_text(char *text, const char *opening, size_t frame_size)
{
    const size_t digits = 2 * (frame_size - 3);
    uint8_t frame[FVI_FRAME_TEXT_MAX];

    for (size_t i = 0; i < 3; i++)
        frame[i] = (uint8_t)(opening[i] - 'a' + 'A');
    while ((text = strstr(text, opening))) {
        char checksum[9];

        text += strlen(opening);
        if (strlen(text) < digits || !fvi_read_hex(text, frame + 3, frame_size - 3))
            continue;
        reseal(frame, frame_size);
        fvi_write_hex(checksum, frame + frame_size - 4, 4);
        memcpy(text + digits - 8, checksum, 8);
    }
}

void require_sound_endpoint(const fv_endpoint *endpoint)
{
    uint8_t bytes[FV_ENDPOINT_SIZE];
    char text[FV_TEXT_MAX];
    fv_endpoint again;
    int length = fv_endpoint_to_text(endpoint, text, sizeof(text));

    require(endpoint->qp_num < 1 << 24 && endpoint->psn < 1 << 24);
    require(endpoint->mtu % 256 == 0 && endpoint->mtu <= 4096);
    require(length > 0 && fv_endpoint_parse(text, (size_t)length, &again) == 0);
    require(same(*endpoint, again));
    require(fv_endpoint_to_bytes(endpoint, FV_FORMAT_NATIVE, bytes, sizeof(bytes)) > 0);
    require(fv_endpoint_from_bytes(bytes, sizeof(bytes), FV_FORMAT_NATIVE, &again) == 0);
    require(same(*endpoint, again));
}

UNTRACED uint64_t open_descriptors(void)
{
    struct pollfd all[64];
    uint64_t open = 0;

    for (int fd = 0; fd < 64; fd++)
        all[fd] = (struct pollfd){.fd = fd};
    while (poll(all, 64, 0) < 0) {
    }
    for (int fd = 0; fd < 64; fd++)
        open |= (uint64_t)(all[fd].revents != POLLNVAL) << fd;
    return open;
}

int __wrap_connect(int fd, const struct sockaddr *address, socklen_t length)
{
    if (address->sa_family == AF_INET &&
        ((const struct sockaddr_in *)address)->sin_addr.s_addr == htonl(INADDR_LOOPBACK))
        return __real_connect(fd, address, length);
    errno = ECONNREFUSED;
    return -1;
}

void take_bytes(input *from, void *bytes, size_t size)
{
    size_t count = FVI_MIN(size, from->left);

    memset(bytes, 0, size);
    memcpy(bytes, from->at, count);
    from->at += count;
    from->left -= count;
}

uint64_t take(input *from, size_t width)
{
    uint8_t bytes[sizeof(uint64_t)];
    uint64_t value = 0;

    take_bytes(from, bytes, width);
    while (width--)
        value = value << 8 | bytes[width];
    return value;
}
