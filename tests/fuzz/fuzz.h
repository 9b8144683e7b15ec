/* What the fuzz targets share. A broken promise aborts, which libFuzzer reports with the input. */
#ifndef TESTS_FUZZ_H
#define TESTS_FUZZ_H

#include <stdbool.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>

#include <flatverbs.h>

#include "base/error.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

_Noreturn void broken(const char *promise, const char *file, int line);

#define require(promise) ((promise) ? (void)0 : broken(#promise, __FILE__, __LINE__))
#define same(one, other) (memcmp(&(one), &(other), sizeof(one)) == 0)

/* An output starts as these bytes, so that a write to it shows. */
#define UNTOUCHED 0xa5

/* Fills `output` and clears the last error, ahead of a call that may be refused. */
void prepare(void *output, size_t size);

/* True if `result` is a success. Else it must be -errnum, with a message that is safe to print,
 * and the first `size` bytes of `output` must be as prepare() left them. */
bool accepted(int result, int errnum, const void *output, size_t size);

bool is_printable(const char *text);

/* Copies with no room to spare, so that ASan sees a read past the end. The caller frees them. */
uint8_t *copy_bytes(const uint8_t *data, size_t size);
char *copy_text(const uint8_t *data, size_t size);

/* Makes the last four bytes the checksum of the rest, which mutations would never find. */
void reseal(uint8_t *frame, size_t size);

/* The same for each word of text that starts with `opening` and has all the digits of a frame. */
void reseal_text(char *text, const char *opening, size_t frame_size);

/* Holds for every endpoint that a parser gives: it is in range, and survives bytes and text. */
void require_sound_endpoint(const fv_endpoint *endpoint);

/* A bit for each of the first 64 descriptors. */
uint64_t open_descriptors(void);

/* The linker leads connect() to a function that refuses all but loopback TCP, so that a QP number
 * of the fuzzer's cannot make soft0 call some other process. This is libc's own. */
int __real_connect(int fd, const struct sockaddr *address, socklen_t length);

/* An input that is read from the front. Past its end it gives zeros. */
typedef struct input {
    const uint8_t *at;
    size_t left;
} input;

void take_bytes(input *from, void *bytes, size_t size);

/* A little-endian number. */
uint64_t take(input *from, size_t width);

#endif
