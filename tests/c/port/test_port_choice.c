#include <stdio.h>
#include <sys/resource.h>
#include <unistd.h>

#include "port/machine.h"
#include "verbs/call.h"

#define TWO_NETWORKS                                                                               \
    "device r; port; gid 2" A "v1" VXLAN0 "gid 3" A "v2" VXLAN0 "gid 5" A "v2" BOND1 "gid 6" B     \
    "v2" ETH1 "gid 9" G "v2" ETH1

static uint32_t chosen_gid(const char *gid)
{
    fvi_port port;

    assert_ok(machine_open(NULL, gid, &port));
    fvi_port_close(&port);
    return port.gid_index;
}

/* The survey must agree with opening, so both are asked. */
static void assert_chooses(const char *name, const char *expected)
{
    fv_port_report report;
    fv_survey *survey;
    fvi_port port;

    assert_ok(machine_open(name, NULL, &port));
    assert_string_equal(fvi_port_text(&port).text, expected);
    fvi_port_close(&port);
    assert_ok(fv_survey_create(name, NULL, &survey));
    assert_ok(fv_survey_port(survey, (size_t)fv_survey_choice(survey), &report, sizeof(report)));
    fv_survey_release(survey);
    assert_string_equal(report.name, port.name);
    assert_int_equal(report.port, port.number);
    assert_true(report.chosen);
}

static void assert_refuses(const char *name, const char *gid, int errnum, const char *words)
{
    fv_survey *survey;
    fvi_port port;

    assert_fails(machine_open(name, gid, &port), errnum, words);
    int result = fv_survey_create(
        name, &(fv_device_options){.size = sizeof(fv_device_options), .gid = gid}, &survey);

    assert_fails(result < 0 ? result : fv_survey_choice(survey), errnum, words);
    fv_survey_release(survey);
}

static void the_best_gid_of_each_table_is_chosen(void **state)
{
    static const struct {
        const char *machine;
        uint32_t index;
    } tables[] = {
        {"device r;" INFINIBAND "gid 1 fe80::2 ib", 0},
        {"device r; port; gid 0" LL "v1" ETH0 "gid 1" LL "v2" ETH0 "gid 2" A "v1" ETH0 "gid 3" A
         "v2" ETH0,
         3},
        {"device r;" ROCE, 1},
        {"device r; port; gid 0" LL "v1" ETH0 "gid 1" LL "v2" ETH0 "gid 2" G "v1" ETH0 "gid 3" G
         "v2" ETH0,
         3},
        {"device r; port; gid 0 unreadable; gid 1 unreadable; gid 2 unreadable; gid 3 unreadable;"
         "gid 4" LL "v1" ETH0 "gid 5" LL "v2" ETH0 "gid 6" A "v1" ETH0 "gid 7" A "v2" ETH0,
         7},
        {"device r; port; gid 3" A "v2" HIDDEN "gid 7" B "v2" ETH1, 7},
        {"device r; port; gid 3" A "v2" HIDDEN "gid 7" LL "v1" ETH1, 7},
        {"device r; port; gid 1" LL "v2" HIDDEN "gid 3" A "v2" HIDDEN, 3},
        {"device r; port; gid 1" G "v2" ETH0 "gid 4" A "v2" ETH0, 4},
        {"device r; port; gid 0" A "v1" ETH0 "gid 1" LL "v2" ETH0, 1},
        {"device r; port; gid 1 ::ffff:169.254.0.9 v2" ETH0 "gid 2" G "v2" ETH0, 2},
        {"device r; port gids=256; gid 0" LL "v2" ETH0 "gid 255" A "v2" ETH0, 255},
        {TWO_NETWORKS, 3},
    };

    (void)state;
    for (size_t i = 0; i < COUNT(tables); i++) {
        machine_has(tables[i].machine);
        if (chosen_gid(NULL) != tables[i].index)
            fail_msg("%s gave %u", tables[i].machine, chosen_gid(NULL));
    }
}

static void a_gid_is_named_by_index_network_device_or_subnet(void **state)
{
    static const struct {
        const char *filter;
        uint32_t index;
    } filters[] = {
        {"2", 2},
        {" \"9\"\r\n", 9},
        {"-1", 3},
        {"", 3},
        {"bond1", 5},
        {"vxlan0", 3},
        {"eth1", 6},
        {"192.0.2.12", 6},
        {"192.0.2.12/30", 6},
        {"192.0.2.0/24", 3},
        {"0.0.0.0/0", 3},
        {"2001:DB8::/32", 9},
        {"::ffff:192.0.2.12", 6},
    };

    (void)state;
    machine_has(TWO_NETWORKS);
    for (size_t i = 0; i < COUNT(filters); i++) {
        unsetenv("FLATVERBS_GID");
        assert_int_equal(chosen_gid(filters[i].filter), filters[i].index);
        setenv("FLATVERBS_GID", filters[i].filter, 1);
        assert_int_equal(chosen_gid(NULL), filters[i].index);
        assert_int_equal(chosen_gid("5"), 5);
    }
}

static void a_gid_that_is_not_there_gets_a_list_of_those_that_are(void **state)
{
    (void)state;
    machine_has("device r;" ROCE);
    assert_refuses(NULL, "7", ENODEV, "0 (fe80::1 on eth0), 1 (::ffff:192.0.2.10 on eth0)");
    assert_refuses(NULL, "bond1", ENODEV, "r:1 has no GID for gid=\"bond1\"");
    setenv("FLATVERBS_GID", "192.0.2.128/25", 1);
    assert_refuses(NULL, NULL, ENODEV, "FLATVERBS_GID=\"192.0.2.128/25\"");
    machine_has("device r; port");
    assert_refuses(NULL, "-1", ENODEV, "empty GID table");
}

static void settings_that_make_no_sense_are_refused_by_name(void **state)
{
    static const char *const gids[] = {"256",
                                       "-2",
                                       "192.0.2",
                                       "192.0.2.0/33",
                                       "::1/",
                                       "eth0,eth1",
                                       "a_name_longer_than_any_netdev"};
    static const char *const names[] = {"r:0", "r:256", "r:x", "r:1:x", "r:1:0:x", "r:1:0:0:0",
                                        ":1",  "r,^s",  "r s", "^",     ","};

    (void)state;
    machine_has("device r;" ROCE);
    for (size_t i = 0; i < COUNT(gids); i++)
        assert_refuses(NULL, gids[i], EINVAL, gids[i]);
    for (size_t i = 0; i < COUNT(names); i++) {
        setenv("FLATVERBS_DEVICE", names[i], 1);
        assert_refuses(NULL, NULL, EINVAL, "FLATVERBS_DEVICE=");
    }
}

static void device_lists_are_read_as_nccl_users_write_them(void **state)
{
    static const char *const lists[][2] = {
        {"", "mlx5_0:1"},
        {"mlx5_0:2", "mlx5_0:2"},
        {"mlx5_2,mlx5_0:1", "mlx5_2:1"},
        {"mlx5_9,mlx5_10:1,", "mlx5_10:1"},
        {"mlx5", "mlx5_0:1"},
        {"=mlx5_2", "mlx5_2:1"},
        {"mlx5_2:", "mlx5_2:1"},
        {"mlx5_0:2:0", "mlx5_0:2"},
        {"=mlx5_0:2:0:1,mlx5_2:1:1:1", "mlx5_0:2"},
        {"=mlx5_10::0:0,mlx5_2::0:1", "mlx5_10:1"},
        {"mlx5_2:-1:-1:3", "mlx5_2:1"},
        {"^mlx5_0::1", "mlx5_2:1"},
        {"^mlx5_0", "mlx5_2:1"},
        {"^mlx5_0:1", "mlx5_0:2"},
        {"^=mlx5_0,mlx5_2", "mlx5_10:1"},
        {"^mlx5_0,^mlx5_2", "mlx5_10:1"},
        {"^mlx5", "rxe0:1"},
        {"' mlx5_2 , rxe0 '\r", "mlx5_2:1"},
        {"soft0", "soft0:1"},
        {"soft0,rxe0", "rxe0:1"},
        {"mlx4_0,soft0", "soft0:1"},
    };

    (void)state;
    machine_has("device rxe0;" ROCE "device mlx5_10;" ROCE "device mlx5_2;" ROCE
                "device mlx5_0;" ROCE ROCE);
    for (size_t i = 0; i < COUNT(lists); i++) {
        setenv("FLATVERBS_DEVICE", "mlx5_10", 1);
        assert_chooses(lists[i][0], *lists[i][0] ? lists[i][1] : "mlx5_10:1");
        setenv("FLATVERBS_DEVICE", lists[i][0], 1);
        assert_chooses(NULL, lists[i][1]);
    }
}

static void a_name_never_stands_for_another_device(void **state)
{
    (void)state;
    machine_has("device mlx5_10;" ROCE "device roce0; port state=down; device roce0v1;" ROCE);
    assert_refuses("mlx5_1", NULL, ENODEV, "this machine has mlx5_10");
    assert_refuses("=mlx5", NULL, ENODEV, "matches no device");
    assert_refuses("mlx5_10:2", NULL, ENODEV, "mlx5_10:1");
    assert_refuses("soft", NULL, ENODEV, "soft0");
    assert_refuses("roce0", NULL, ENETDOWN, "roce0:1 is down");
    assert_refuses("^mlx5,roce", NULL, ENODEV, "excludes every port");
}

static void the_better_port_wins_and_the_other_is_told_why(void **state)
{
    static const char *const contests[][2] = {
        {"device a; port state=down; device b;" ROCE, "is down"},
        {"device a open=13; device b;" ROCE, "is not usable"},
        {"device a transport=unspecified; device b transport=iwarp", "more kinds of connection"},
        {"device a transport=iwarp; device b;" ROCE, "more kinds of connection"},
        {"device a; port speed=64; gid 0" LL "v2" ETH1 "device b;" ROCE, "likelier to reach"},
        {"device a; port width=2 speed=32; gid 0" A "v2" ETH0
         "device b; port width=16 speed=128; gid 0" B "v2" ETH1,
         "b:1 is faster"},
    };
    fv_port_report report;
    fv_survey *survey;

    (void)state;
    for (size_t i = 0; i < COUNT(contests); i++) {
        machine_has(contests[i][0]);
        assert_chooses(NULL, "b:1");
        assert_int_equal(fv_survey_create(NULL, NULL, &survey), 3);
        assert_ok(fv_survey_port(survey, 0, &report, sizeof(report)));
        fv_survey_release(survey);
        assert_mentions(report.reason, contests[i][1]);
    }
}

static void a_subnet_chooses_the_device_that_is_on_it(void **state)
{
    (void)state;
    machine_has("device a;" ROCE "device b; port; gid 4" B "v2" ETH1);
    setenv("FLATVERBS_GID", "192.0.2.12/31", 1);
    assert_chooses(NULL, "b:1");
}

static void soft0_is_taken_when_there_is_no_hardware(void **state)
{
    (void)state;
    machine_sysfs_has("bus/pci/devices/0000:00:03.0/class", "0x020000\n");
    machine_has("none");
    assert_chooses(NULL, "soft0:1");
    assert_chooses("^mlx5_0", "soft0:1");
    assert_refuses("mlx5_0", NULL, ENODEV, "this machine has soft0");
    machine_has("none; fail get_device_list 38");
    assert_chooses(NULL, "soft0:1");
}

static void broken_hardware_is_an_error_and_never_a_fallback(void **state)
{
    (void)state;
    machine_has("device r; port state=down; gid 0" A "v2" BOND1);
    assert_refuses(NULL, NULL, ENETDOWN, "its link bond1");
    assert_refuses(NULL, NULL, ENETDOWN, "FLATVERBS_DEVICE=soft0");
    machine_has("device r; port link=infiniband state=init");
    assert_refuses(NULL, NULL, ENETDOWN, "subnet manager");
    machine_has("device r open=13");
    assert_refuses(NULL, NULL, EACCES, "r is not usable");
    machine_has("device r; fail query_port 5");
    assert_refuses(NULL, NULL, EIO, "cannot be queried");
    machine_has("none; fail get_device_list 1");
    assert_refuses(NULL, NULL, ENODEV, "libibverbs failed");
    assert_chooses("soft0", "soft0:1");
}

static void hardware_that_libibverbs_does_not_list_is_an_error(void **state)
{
    (void)state;
    machine_has("none");
    machine_sysfs_has("bus/pci/devices/0000:3b:00.0/class", "0x020700\n");
    assert_refuses(NULL, NULL, ENODEV, "0000:3b:00.0 is an InfiniBand card");
    machine_sysfs_has("class/infiniband/mlx5_0/node_type", "1: CA\n");
    assert_refuses(NULL, NULL, ENODEV, "mlx5_0 is known to the kernel");
    assert_refuses("mlx5_0:1", NULL, ENODEV, "ibverbs-providers");
    machine_sysfs_has("class/infiniband_verbs/uverbs998/ibdev", "mlx5_01\n");
    machine_sysfs_has("class/infiniband_verbs/uverbs999/ibdev", "mlx5_0\n");
    assert_refuses("mlx5_0", NULL, ENODEV, "its node /dev/infiniband/uverbs999 is missing");
    assert_null(strstr(fv_last_error(), "provider"));
    machine_has("device r;" ROCE);
    assert_chooses(NULL, "r:1");
}

static void a_shortage_never_lets_a_worse_port_win(void **state)
{
    static const char *const calls[] = {"open_device", "query_device", "query_port", "query_gid_ex",
                                        "get_device_list"};
    static const int shortages[] = {ENOMEM, ENOBUFS, EMFILE, ENFILE};
    char machine[256];
    fvi_port port;

    (void)state;
    for (size_t i = 0; i < COUNT(calls); i++)
        for (size_t j = 0; j < COUNT(shortages); j++) {
            snprintf(machine, sizeof(machine),
                     "device a;" ROCE "device b;" ROCE "fail %s %d times=1", calls[i],
                     shortages[j]);
            machine_has(machine);
            assert_fails(machine_open("a,b,soft0", NULL, &port), shortages[j],
                         fvi_verbs_errno_text(shortages[j]).text);
            assert_chooses("a,b,soft0", "a:1");
        }
}

static void a_shortage_counts_only_on_a_port_that_is_allowed(void **state)
{
    fv_port_report report;
    fv_survey *survey;

    (void)state;
    machine_has("device a open=24; device b;" ROCE);
    assert_refuses(NULL, NULL, EMFILE, "a is not usable");
    assert_ok(fv_survey_create(NULL, NULL, &survey));
    assert_ok(fv_survey_port(survey, 1, &report, sizeof(report)));
    fv_survey_release(survey);
    assert_false(report.chosen);
    assert_mentions(report.reason, "a may be better");
    assert_chooses("^a", "b:1");
    assert_chooses("soft0", "soft0:1");
}

/* With no descriptor to spare its folders cannot be opened, and with one the files in them. */
static void a_shortage_is_not_taken_for_an_empty_sysfs(void **state)
{
    struct rlimit before;
    fvi_port port;

    (void)state;
    machine_has("none");
    assert_chooses(NULL, "soft0:1");
    machine_sysfs_has("bus/pci/devices/0000:3b:00.0/class", "0x020700\n");
    int lowest = dup(STDERR_FILENO);

    close(lowest);
    assert_int_equal(getrlimit(RLIMIT_NOFILE, &before), 0);
    for (rlim_t spare = 0; spare < 2; spare++) {
        setrlimit(RLIMIT_NOFILE, &(struct rlimit){(rlim_t)lowest + spare, before.rlim_max});
        int result = machine_open(NULL, NULL, &port);

        setrlimit(RLIMIT_NOFILE, &before);
        assert_fails(result, EMFILE, "cannot look for RDMA hardware");
    }
}

static void a_survey_reports_each_port_and_gid(void **state)
{
    fv_port_report port;
    fv_gid_report gid;
    fv_survey *survey;

    (void)state;
    machine_has("device r; port mtu=2048 width=2 speed=64; gid 2" LL "v1" HIDDEN "gid 7" A
                "v2" BOND1);
    assert_int_equal(fv_survey_create(NULL, NULL, &survey), 2);
    assert_ok(fv_survey_port(survey, 0, &port, sizeof(port)));
    assert_int_equal(port.link, FV_ENDPOINT_ETHERNET);
    assert_int_equal(port.mtu, 2048);
    assert_int_equal(port.mbps, 200000);
    assert_int_equal(port.gid_count, 2);
    assert_ok(fv_survey_gid(survey, 0, 0, &gid, sizeof(gid)));
    assert_string_equal(gid.reason, "RoCE v1, link-local, no visible network device");
    assert_false(gid.chosen);
    assert_ok(fv_survey_gid(survey, 0, 1, &gid, sizeof(gid)));
    assert_string_equal(gid.netdev, "bond1");
    assert_int_equal(gid.index, 7);
    assert_true(gid.chosen);
    assert_fails(fv_survey_gid(survey, 0, 2, &gid, sizeof(gid)), ERANGE, "GID");
    assert_fails(fv_survey_port(survey, 2, &port, sizeof(port)), ERANGE, "port");
    fv_survey_release(survey);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        machine_test(the_best_gid_of_each_table_is_chosen),
        machine_test(a_gid_is_named_by_index_network_device_or_subnet),
        machine_test(a_gid_that_is_not_there_gets_a_list_of_those_that_are),
        machine_test(settings_that_make_no_sense_are_refused_by_name),
        machine_test(device_lists_are_read_as_nccl_users_write_them),
        machine_test(a_name_never_stands_for_another_device),
        machine_test(the_better_port_wins_and_the_other_is_told_why),
        machine_test(a_subnet_chooses_the_device_that_is_on_it),
        machine_test(soft0_is_taken_when_there_is_no_hardware),
        machine_test(broken_hardware_is_an_error_and_never_a_fallback),
        machine_test(hardware_that_libibverbs_does_not_list_is_an_error),
        machine_test(a_shortage_never_lets_a_worse_port_win),
        machine_test(a_shortage_counts_only_on_a_port_that_is_allowed),
        machine_test(a_shortage_is_not_taken_for_an_empty_sysfs),
        machine_test(a_survey_reports_each_port_and_gid),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
