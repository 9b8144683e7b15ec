#include <stdio.h>

#include "port/machine.h"
#include "select/partition.h"

static int open_in(uint32_t pkey, fvi_port *port)
{
    return fvi_port_open(NULL, &(fv_device_options){.pkey = pkey}, port);
}

static void full_membership_is_preferred_however_the_key_is_written(void **state)
{
    static const struct {
        const char *keys;
        uint32_t pkey;
        int index;
    } cases[] = {
        {"0x7fff 0x8042", 0, 0},
        {"0x7fff 0x8042", 0x8042, 1},
        {"0x7fff 0 0x8000 0x42 0x8042", 0x42, 4},
        {"0xffff 0x8043 0x42 0x42", 0x8042, 2},
        {"0x8042 0xffff", 0x7fff, 1},
    };
    char machine[256];
    fvi_port port;

    (void)state;
    for (size_t i = 0; i < COUNT(cases); i++) {
        snprintf(machine, sizeof(machine), "device r;" INFINIBAND "pkeys %s", cases[i].keys);
        machine_has(machine);
        assert_ok(open_in(cases[i].pkey, &port));
        assert_int_equal(fvi_partition_find(&port), cases[i].index);
        fvi_port_close(&port);
    }
}

static void the_partition_chooses_among_ports(void **state)
{
    fvi_port port;

    (void)state;
    machine_has("device a;" ROCE "device b;" INFINIBAND "pkeys 0x7fff 0x8001; device c;" INFINIBAND
                "pkeys 0x7fff 0x8042");
    setenv("FLATVERBS_PKEY", " '0X8042'\r", 1);
    assert_ok(open_in(0, &port));
    fvi_port_close(&port);
    assert_string_equal(port.name, "c");
    assert_fails(open_in(0x8099, &port), ENODEV,
                 "b:1 is not in the partition 0x8099: its P_Key table has 0x7fff, 0x8001");
    assert_mentions(fv_last_error(), "only InfiniBand has partitions");
}

static void what_is_no_key_is_refused(void **state)
{
    static const char *const values[] = {"0", "0x8000", "0x10000", "80ab", "-1", "1,2"};
    fvi_port port;

    (void)state;
    machine_has("device r;" INFINIBAND);
    assert_fails(open_in(FV_OPTION_ZERO, &port), EINVAL, "pkey=\"0\"");
    for (size_t i = 0; i < COUNT(values); i++) {
        setenv("FLATVERBS_PKEY", values[i], 1);
        assert_fails(open_in(0, &port), EINVAL, "is not a partition's key");
    }
}

static void each_connection_looks_the_key_up(void **state)
{
    const fv_device_options options = {.size = sizeof(options), .pkey = 0x8042};
    fv_connection *connection;
    fv_device *device;
    char line[2048];
    int moves = 0;

    (void)state;
    machine_has("device r;" INFINIBAND "pkeys 0x7fff 0x8042 0");
    assert_ok(fv_device_open(NULL, &options, &device));
    machine_has("device r;" INFINIBAND "pkeys 0x7fff 0 0x8042");
    setenv("RECORDING_LOG", machine_log(), 1);
    assert_ok(fv_connection_create(device, NULL, &connection));
    unsetenv("RECORDING_LOG");
    fv_connection_release(connection);
    FILE *log = fopen(machine_log(), "r");

    while (log && fgets(line, sizeof(line), log))
        moves += !strncmp(line, "modify_qp", strlen("modify_qp")) && strstr(line, " pkey_index=2 ");
    assert_true(log && !fclose(log));
    assert_int_equal(moves, 1);

    machine_has("device r;" INFINIBAND "pkeys 0x7fff 0 0");
    assert_fails(fv_connection_create(device, NULL, &connection), ENODEV, "partition 0x8042");
    fv_device_close(device);
    fv_device_release(device);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        machine_test(full_membership_is_preferred_however_the_key_is_written),
        machine_test(the_partition_chooses_among_ports),
        machine_test(what_is_no_key_is_refused),
        machine_test(each_connection_looks_the_key_up),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
