/* Messengers and much memory, on soft0. */
#include <stdio.h>
#include <sys/mman.h>
#include <unistd.h>

#include "messengers.h"

#define GIB (1024 * MIB)
#define LAP (16 * MIB)

/* So that it takes little memory, all but the first and last lap are the same pages. */
static uint8_t *map_laps(size_t laps)
{
    int flags = MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, fd = memfd_create("lap", 0);
    uint8_t *memory = mmap(NULL, laps * LAP, PROT_READ | PROT_WRITE, flags, -1, 0);

    assert_true(memory != MAP_FAILED && !ftruncate(fd, LAP));
    for (size_t i = 1; i < laps - 1; i++)
        assert_true(mmap(memory + i * LAP, LAP, PROT_READ | PROT_WRITE,
                         MAP_SHARED | MAP_FIXED | MAP_POPULATE, fd, 0) != MAP_FAILED);
    close(fd);
    return memory;
}

TEST(a_message_of_over_4_gib_needs_little_registered_memory)
{
    const size_t length = 4 * GIB + LAP, laps[] = {0, LAP, 4 * GIB};
    messengers both = messengers_on(pair_by_endpoints(NULL), MAX_SIZE(length));
    fv_device *a = both.ends.a.device, *b = both.ends.b.device;
    uint8_t *data = map_laps(length / LAP), *buffer = map_laps(length / LAP);
    uint64_t at_rest = registered_on(a);

    for (size_t i = 0; i < 3; i++) {
        uint8_t *bytes = make_bytes(LAP, i);

        memcpy(data + laps[i], bytes, LAP);
        free(bytes);
    }

    fv_transfer *send = start_send(both.a, data, length);
    fv_transfer *receive = start_recv(both.b, buffer, length);

    while (goes_on(send), goes_on(receive))
        assert_true(registered_on(a) <= at_rest + 2 * MIB && registered_on(b) <= at_rest + 2 * MIB);
    assert_int_equal(fv_transfer_length(receive), length);
    deliver(send, receive);
    for (size_t i = 0; i < 3; i++)
        assert_true(has_bytes(buffer + laps[i], LAP, i));
    assert_fails(fv_messenger_send(both.b, data, length, 0), EMSGSIZE, "is 4 GiB");
    munmap(data, length);
    munmap(buffer, length);
    messengers_release(&both);
}

/* The first message takes all the memory that may be registered, and is left standing. */
TEST(stalled_peers_do_not_hold_up_another)
{
    const size_t length = 40 * MIB;
    uint8_t *data = make_bytes(length, 1);
    messengers stalled = messengers_open(NULL), other = messengers_open(NULL);
    fv_transfer *send = start_send(stalled.a, data, length);
    fv_transfer *receive = start_recv(stalled.b, NULL, 0);
    uint64_t at_rest = registered_on(stalled.ends.a.device);

    assert_soon((goes_on(send), goes_on(receive),
                 registered_on(stalled.ends.b.device) == at_rest + 2 * MIB));

    fv_multipart *message = deliver(start_send(other.a, data, LONG), start_recv(other.b, NULL, 0));

    assert_true(has_bytes(message->parts->data, LONG, 1));
    fv_multipart_free(message);
    message = deliver(send, receive);
    assert_true(has_bytes(message->parts->data, length, 1));
    fv_multipart_free(message);
    free(data);
    messengers_release(&stalled);
    messengers_release(&other);
}

static size_t address_space(void)
{
    FILE *file = fopen("/proc/self/statm", "r");
    char line[128] = "";

    assert_true(file && fgets(line, sizeof(line), file));
    fclose(file);
    return strtoull(line, NULL, 10) * (size_t)sysconf(_SC_PAGESIZE);
}

TEST(a_length_alone_allocates_little)
{
    static const char hello[] = "FVM\1\0\0\0\x80\0\0\0\1\0\0\0\0";
    static const char begin_4_gib[] = "\2\0\0\0\0\0\0\1\0\0\0\1\0\0\0\0";
    messengers both = {.ends = pair_by_endpoints(NULL)};
    fv_connection *liar = both.ends.a.connection;

    assert_ok(fv_messenger_create(both.ends.b.connection, NULL, &both.b));
    assert_done(liar, fv_connection_send_bytes(liar, hello, 16, 0, 0));
    assert_done(liar, fv_connection_send_bytes(liar, begin_4_gib, 16, 0, 0));

    size_t before = address_space();

    assert_fails(receive_any(both.b, SHORT_WAIT), ETIMEDOUT, "no whole message");
    assert_int_equal(info_of(both.ends.b.connection).last_ticket, 3); /* a hello and two ASKs */
    assert_true(address_space() < before + 256 * MIB);
    messengers_release(&both);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_message_of_over_4_gib_needs_little_registered_memory),
        cmocka_unit_test(stalled_peers_do_not_hold_up_another),
        cmocka_unit_test(a_length_alone_allocates_little),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
