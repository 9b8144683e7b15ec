/* What send_file.c and receive_file.c share. ../README.md has the protocol. */
#ifndef TRANSFER_H
#define TRANSFER_H

#include <arpa/inet.h>
#include <errno.h>
#include <inttypes.h>
#include <stdarg.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#include <flatverbs.h>

#define SLOTS     4
#define SLOT_SIZE ((size_t)256 * 1024)

enum { NOTICE_SIZE = 5, PIECE = 'P', END = 'E' };

__attribute__((format(printf, 1, 2), noreturn)) static void fail(const char *format, ...)
{
    va_list arguments;

    fprintf(stderr, "%s: ", PROGRAM);
    va_start(arguments, format);
    vfprintf(stderr, format, arguments);
    va_end(arguments);
    fputc('\n', stderr);
    exit(1);
}

/* Every flatverbs call fails with a negative errno, and leaves a sentence that explains it. */
static int64_t check(int64_t result)
{
    if (result < 0)
        fail("%s", fv_last_error());
    return result;
}

/* Checks the command line, HOST PORT and a file, and returns the port. */
static uint16_t port_argument(int argc, char **argv, const char *file)
{
    char *end = NULL;
    long port = argc == 4 ? strtol(argv[2], &end, 10) : -1;

    if (port < 0 || port > UINT16_MAX || end == argv[2] || *end) {
        fprintf(stderr, "usage: %s HOST PORT %s\n", PROGRAM, file);
        exit(2);
    }
    return (uint16_t)port;
}

/* zlib's CRC-32, eight bytes a step so that it keeps up with the transfer. */
static uint32_t crc32_update(uint32_t crc, const unsigned char *data, size_t length)
{
    static uint32_t table[8][256];

    for (uint32_t byte = 0; !table[7][255]; byte++) {
        uint32_t value = byte;

        for (int bit = 0; bit < 64; bit++) {
            value = value >> 1 ^ (value & 1 ? 0xedb88320 : 0);
            table[bit / 8][byte] = value;
        }
    }
    crc = ~crc;
    for (; length >= 8; length -= 8, data += 8)
        crc = table[7][(data[0] ^ crc) & 0xff] ^ table[6][(data[1] ^ crc >> 8) & 0xff] ^
              table[5][(data[2] ^ crc >> 16) & 0xff] ^ table[4][(data[3] ^ crc >> 24) & 0xff] ^
              table[3][data[4]] ^ table[2][data[5]] ^ table[1][data[6]] ^ table[0][data[7]];
    while (length--)
        crc = table[0][(*data++ ^ crc) & 0xff] ^ crc >> 8;
    return ~crc;
}

static double now(void)
{
    struct timespec time;

    clock_gettime(CLOCK_MONOTONIC, &time);
    return (double)time.tv_sec + (double)time.tv_nsec / 1e9;
}

static void report(const char *verb, fv_device *device, uint64_t size, double start, uint32_t crc)
{
    double seconds = now() - start;
    fv_device_info info;

    check(fv_device_query(device, &info, sizeof(info)));
    printf("%s %" PRIu64 " bytes over %s in %.3f s (%.1f MB/s), crc32 %08" PRIx32 "\n", verb, size,
           info.name, seconds, (double)size / seconds / 1e6, crc);
}

#endif
