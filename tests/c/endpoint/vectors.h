/* Reading the files under tests/vectors, which Python and Rust read too. */
#ifndef TESTS_ENDPOINT_VECTORS_H
#define TESTS_ENDPOINT_VECTORS_H

#include <arpa/inet.h>
#include <jansson.h>

#include "check.h"

typedef struct blob {
    uint8_t bytes[256];
    size_t length;
} blob;

static inline json_t *load_vectors(const char *path)
{
    json_error_t error;
    json_t *root = json_load_file(path, JSON_ALLOW_NUL, &error);

    if (!root)
        FAIL_AT(path, error.line, "%s\n", error.text);
    return root;
}

static inline uint64_t number_at(const json_t *object, const char *key)
{
    return (uint64_t)json_integer_value(json_object_get(object, key));
}

static inline const char *text_at(const json_t *object, const char *key)
{
    return json_string_value(json_object_get(object, key));
}

/* Of length 0 where the file has null. */
static inline blob blob_at(const json_t *object, const char *key)
{
    blob out = {{0}, 0};

    for (const char *hex = text_at(object, key); hex && *hex; hex += 2)
        out.bytes[out.length++] = (uint8_t)strtoul((char[]){hex[0], hex[1], 0}, NULL, 16);
    return out;
}

/* All but the GID, which the files spell in two ways. A missing field is 0. */
static inline fv_endpoint numbers_of(const json_t *fields)
{
    return (fv_endpoint){
        .qp_num = (uint32_t)number_at(fields, "qp_num"),
        .lid = (uint16_t)number_at(fields, "lid"),
        .psn = (uint32_t)number_at(fields, "psn"),
        .mtu = (uint32_t)number_at(fields, "mtu"),
        .max_rd_atomic = (uint32_t)number_at(fields, "max_rd_atomic"),
        .max_message = (uint32_t)number_at(fields, "max_message"),
        .port = (uint32_t)number_at(fields, "port"),
        .flags = (uint32_t)number_at(fields, "flags"),
    };
}

static inline fv_endpoint endpoint_of(const json_t *vector)
{
    fv_endpoint endpoint = numbers_of(json_object_get(vector, "fields"));

    memcpy(&endpoint.gid, blob_at(vector, "gid_bytes").bytes, sizeof(fv_gid));
    return endpoint;
}

static inline fv_remote_region region_of(const json_t *vector)
{
    const json_t *fields = json_object_get(vector, "fields");

    return (fv_remote_region){number_at(fields, "address"), number_at(fields, "length"),
                              (uint32_t)number_at(fields, "rkey"),
                              (uint32_t)number_at(fields, "access")};
}

static inline int load_wire(void **state)
{
    *state = load_vectors(VECTORS "/wire.json");
    assert_true(json_array_size(json_object_get(*state, "endpoints")) > 0);
    assert_true(json_array_size(json_object_get(*state, "regions")) > 0);
    return 0;
}

static inline int drop_wire(void **state)
{
    json_decref(*state);
    return 0;
}

/* The vector at `index` of a list such as "endpoints", or NULL after the last. */
static inline json_t *vector_at(void **state, const char *kind, size_t index)
{
    return json_array_get(json_object_get(*state, kind), index);
}

#endif
