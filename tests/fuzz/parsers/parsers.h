/* The parsers that are pure functions. Each is small, so kindred ones share a target, in which
 * every one of them gets every input. */
#ifndef TESTS_FUZZ_PARSERS_H
#define TESTS_FUZZ_PARSERS_H

#include "../fuzz.h"

void fuzz_endpoint_bytes(const uint8_t *data, size_t size);
void fuzz_greeting(const uint8_t *data, size_t size);
void fuzz_group_address(const uint8_t *data, size_t size);
void fuzz_remote_blocks(const uint8_t *data, size_t size);
void fuzz_remote_region(const uint8_t *data, size_t size);
void fuzz_trailer(const uint8_t *data, size_t size);

void fuzz_endpoint_text(const uint8_t *data, size_t size);
void fuzz_gid_text(const uint8_t *data, size_t size);
void fuzz_soft_faults(const uint8_t *data, size_t size);
void fuzz_settings(const uint8_t *data, size_t size);

#endif
