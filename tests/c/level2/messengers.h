/* Two messengers on a pair of connections, and what their tests do with them. */
#ifndef TESTS_LEVEL2_MESSENGERS_H
#define TESTS_LEVEL2_MESSENGERS_H

#include "pair.h"

#define KIB ((size_t)1 << 10)
#define MIB ((size_t)1 << 20)

#define EAGER (256 * KIB)    /* the longest that is sent unasked */
#define LONG  (2 * MIB + 77) /* more pieces than can be under way at once */

#define MAX_SIZE(bytes) (&(fv_messenger_options){sizeof(fv_messenger_options), bytes})

typedef struct messengers {
    pair ends;
    fv_messenger *a, *b;
} messengers;

static inline messengers messengers_on(pair ends, const fv_messenger_options *b_options)
{
    messengers made = {.ends = ends};

    assert_ok(fv_messenger_create(ends.a.connection, NULL, &made.a));
    assert_ok(fv_messenger_create(ends.b.connection, b_options, &made.b));
    return made;
}

static inline messengers messengers_open(const fv_connection_options *options)
{
    return messengers_on(pair_by_dialling("127.0.0.1", options), NULL);
}

static inline void messengers_release(messengers *both)
{
    fv_messenger_release(both->a);
    fv_messenger_release(both->b);
    pair_release(&both->ends);
}

/* Bytes that differ with the seed and with their place. The caller frees them. */
static inline uint8_t *make_bytes(size_t length, uint64_t seed)
{
    uint64_t *words = malloc(length + sizeof(*words));

    if (!words)
        abort();
    for (size_t i = 0; i <= length / sizeof(*words); i++)
        words[i] = (seed << 40 | (i + 1)) * 0x9e3779b97f4a7c15;
    return (uint8_t *)words;
}

static inline bool has_bytes(const void *data, size_t length, uint64_t seed)
{
    uint8_t *expected = make_bytes(length, seed);
    bool is_same = !length || !memcmp(data, expected, length);

    free(expected);
    return is_same;
}

static inline fv_transfer *start_send(fv_messenger *messenger, void *data, size_t length)
{
    fv_transfer *send;

    assert_ok(fv_messenger_start_send(messenger, &(fv_part){data, length, NULL}, 1, &send));
    return send;
}

/* Into `buffer`, or with NULL into new memory. */
static inline fv_transfer *start_recv(fv_messenger *messenger, void *buffer, size_t capacity)
{
    fv_transfer *receive;

    assert_ok(buffer ? fv_messenger_start_recv_into(messenger, buffer, capacity, &receive)
                     : fv_messenger_start_recv(messenger, FV_RECV_MULTIPART, &receive));
    return receive;
}

static inline bool goes_on(fv_transfer *transfer)
{
    return fv_transfer_wait(transfer, 0) == -ETIMEDOUT;
}

/* Waits for `transfer`, while `other` keeps its peer moving. */
static inline int wait_beside(fv_transfer *transfer, fv_transfer *other)
{
    for (int64_t deadline = fvi_now() + LONG_WAIT; goes_on(other), goes_on(transfer);)
        assert_true(fvi_now() < deadline);
    return fv_transfer_wait(transfer, 0);
}

/* Waits for a send and its receive, and finishes both. */
static inline fv_multipart *deliver(fv_transfer *send, fv_transfer *receive)
{
    assert_ok(wait_beside(receive, send));
    assert_ok(wait_beside(send, receive));
    fv_transfer_finish(send);
    return fv_transfer_finish(receive);
}

static inline void expect_message(fv_messenger *messenger, const char *text)
{
    char data[64] = "";
    size_t length;

    assert_ok(fv_messenger_recv_into(messenger, data, sizeof(data) - 1, &length, LONG_WAIT));
    assert_int_equal(length, strlen(text));
    assert_string_equal(data, text);
}

static inline int send_message(fv_messenger *messenger, const char *text)
{
    return fv_messenger_send(messenger, text, strlen(text), LONG_WAIT);
}

static inline int receive_any(fv_messenger *messenger, int64_t timeout_ns)
{
    fv_multipart *message;
    int code = fv_messenger_recv(messenger, FV_RECV_MULTIPART, &message, timeout_ns);

    fv_multipart_free(message);
    return code;
}

static inline uint64_t registered_on(fv_device *device)
{
    return device_info(device).registered;
}

#endif
