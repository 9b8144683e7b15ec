#include "pair.h"

#include <sys/resource.h>
#include <unistd.h>

__attribute__((constructor)) static void choose_tests(void)
{
    if (getenv("FAKECARD_VENDOR"))
        cmocka_set_skip_filter("processes/*");
}

void nap(void)
{
    usleep(200);
}

fv_device *open_device(void)
{
    fv_device *device;

    assert_ok(fv_device_open(test_device_name(), NULL, &device));
    return device;
}

fv_device_info device_info(fv_device *device)
{
    fv_device_info info;

    assert_ok(fv_device_query(device, &info, sizeof(info)));
    return info;
}

bool device_has(uint32_t features)
{
    static fv_device_info info;

    if (!*info.name) {
        fv_device *device = open_device();

        info = device_info(device);
        fv_device_release(device);
    }
    return (info.features & features) == features;
}

int run_possible_tests(uint32_t features, const struct CMUnitTest *tests, size_t count)
{
    struct CMUnitTest possible[count];
    size_t kept = 0;

    for (size_t i = 0; i < count; i++)
        if (device_has(features | (uint32_t)(uintptr_t)tests[i].initial_state))
            possible[kept++] = tests[i];
    return _cmocka_run_group_tests("tests", possible, kept, NULL, NULL);
}

void fill_pattern(uint8_t *memory, size_t length)
{
    for (size_t i = 0; i < length; i++)
        memory[i] = (uint8_t)(1 + i % 251);
}

bool is_zero(const uint8_t *memory, size_t length)
{
    return !length || (!memory[0] && !memcmp(memory, memory + 1, length - 1));
}

static end end_open(void)
{
    end made = {.device = open_device()};
    uint32_t lacking =
        device_info(made.device).features & FV_FEATURE_ATOMICS ? 0 : FV_REMOTE_ATOMIC;

    assert_ok(fv_region_alloc(made.device, MEMORY, ALL_REMOTE & ~lacking, &made.region));
    assert_ok(fv_region_remote(made.region, &made.remote));
    made.memory = fv_region_data(made.region);
    return made;
}

pair pair_open(void)
{
    pair ends = {end_open(), end_open()};

    fill_pattern(ends.a.memory, MEMORY);
    return ends;
}

void connect_both(fv_connection *one, fv_connection *other)
{
    fv_endpoint endpoint;

    assert_ok(fv_connection_endpoint(other, &endpoint));
    assert_ok(fv_connection_connect(one, &endpoint));
    assert_ok(fv_connection_endpoint(one, &endpoint));
    assert_ok(fv_connection_connect(other, &endpoint));
}

pair pair_by_endpoints(const fv_connection_options *options)
{
    pair ends = pair_open();

    assert_ok(fv_connection_create(ends.a.device, options, &ends.a.connection));
    assert_ok(fv_connection_create(ends.b.device, options, &ends.b.connection));
    connect_both(ends.a.connection, ends.b.connection);
    return ends;
}

static void dial(pair *ends, const char *host, const fv_connection_options *a,
                 const fv_connection_options *b, fv_connection **client, fv_connection **server)
{
    fv_listener *listener;

    assert_ok(fv_device_listen(ends->b.device, host, 0, b, &listener));
    assert_ok(
        fv_device_dial(ends->a.device, host, fv_listener_port(listener), a, LONG_WAIT, client));
    assert_ok(fv_listener_accept(listener, LONG_WAIT, server));
    fv_listener_release(listener);
}

void dial_and_accept(pair *ends, const char *host, const fv_connection_options *options,
                     fv_connection **client, fv_connection **server)
{
    dial(ends, host, options, options, client, server);
}

void pair_connect(pair *ends, const fv_connection_options *a, const fv_connection_options *b)
{
    if (!device_has(FV_FEATURE_ENDPOINTS)) {
        dial(ends, "127.0.0.1", a, b, &ends->a.connection, &ends->b.connection);
        return;
    }
    assert_ok(fv_connection_create(ends->a.device, a, &ends->a.connection));
    assert_ok(fv_connection_create(ends->b.device, b, &ends->b.connection));
    connect_both(ends->a.connection, ends->b.connection);
}

pair pair_connected(const fv_connection_options *options)
{
    pair ends = pair_open();

    pair_connect(&ends, options, options);
    return ends;
}

pair pair_by_dialling(const char *host, const fv_connection_options *options)
{
    pair ends = pair_open();

    dial_and_accept(&ends, host, options, &ends.a.connection, &ends.b.connection);
    return ends;
}

void pair_release(pair *ends)
{
    end *both[] = {&ends->a, &ends->b};

    for (int i = 0; i < 2; i++) {
        fv_connection_release(both[i]->connection);
        assert_ok(fv_region_release(both[i]->region));
        fv_device_release(both[i]->device);
    }
}

int64_t send_text(fv_connection *connection, const char *text)
{
    return fv_connection_send_bytes(connection, text, strlen(text), 0, 0);
}

fv_message expect_text(fv_connection *connection, const char *text)
{
    char data[256] = "";
    fv_message message;

    assert_ok(fv_connection_recv(connection, &message, data, sizeof(data) - 1, LONG_WAIT));
    assert_string_equal(data, text);
    return message;
}

int receive_nothing(fv_connection *connection, int64_t timeout_ns)
{
    fv_message message;

    return fv_connection_recv(connection, &message, NULL, 0, timeout_ns);
}

fv_connection_info info_of(fv_connection *connection)
{
    fv_connection_info info;

    assert_ok(fv_connection_query(connection, &info, sizeof(info)));
    return info;
}

int allow_descriptors(void **state)
{
    struct rlimit limit;

    (void)state;
    return getrlimit(RLIMIT_NOFILE, &limit) ||
           setrlimit(RLIMIT_NOFILE, &(struct rlimit){limit.rlim_max, limit.rlim_max});
}
