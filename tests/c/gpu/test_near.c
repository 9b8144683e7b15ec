/* Choosing the card for a GPU, in a pretended sysfs. */
#include <dlfcn.h>
#include <stdio.h>

#include "port/machine.h"

/* Routes from a root complex. The outer switch has the inner one on a port. */
#define ROOT  "pci0000:10/"
#define OUTER ROOT "0000:10:00.0/0000:11:00.0/"
#define INNER OUTER "0000:12:00.0/0000:13:00.0/"

static void add_pci(const char *route, int node, const char *vendor, const char *class)
{
    const char *const files[][2] = {{"vendor", vendor},
                                    {"class", class},
                                    {"numa_node", node < 0 ? "-1\n"
                                                  : node   ? "1\n"
                                                           : "0\n"}};
    char path[256], link[256];

    for (size_t i = 0; i < COUNT(files); i++) {
        snprintf(path, sizeof(path), "devices/%s/%s", route, files[i][0]);
        machine_sysfs_has(path, files[i][1]);
    }
    snprintf(path, sizeof(path), "devices/%s", route);
    snprintf(link, sizeof(link), "bus/pci/devices%s", strrchr(route, '/'));
    machine_sysfs_links(link, path);
}

static void add_gpu(const char *route, int node)
{
    add_pci(route, node, "0x10de\n", "0x030200\n");
}

static void add_card(const char *name, const char *route, int node)
{
    char path[256], link[256];

    add_pci(route, node, "0x15b3\n", "0x020000\n");
    snprintf(path, sizeof(path), "devices/%s", route);
    snprintf(link, sizeof(link), "class/infiniband/%s/device", name);
    machine_sysfs_links(link, path);
}

static void has_cards(int count)
{
    char text[256];
    int used = 0;

    for (int i = 0; i < count; i++)
        used += snprintf(text + used, sizeof(text) - (size_t)used, "device %c;", 'a' + i);
    machine_has(text);
}

static fv_port_report report;

/* The survey must agree with opening, so both are asked. */
static const char *choose(const char *list, const char *near)
{
    const fv_device_options options = {.size = sizeof(options), .near = near};
    fv_survey *survey;
    fvi_port port;

    assert_ok(fvi_port_open(list, &options, &port));
    fvi_port_close(&port);
    assert_ok(fv_survey_create(list, &options, &survey));
    assert_ok(fv_survey_port(survey, (size_t)fv_survey_choice(survey), &report, sizeof(report)));
    fv_survey_release(survey);
    assert_string_equal(report.name, port.name);
    return report.name;
}

static void assert_refuses(const char *near, int errnum, const char *words)
{
    const fv_device_options options = {.size = sizeof(options), .near = near};

    assert_fails(fvi_port_open(NULL, &options, &(fvi_port){0}), errnum, words);
    assert_fails(fv_survey_create(NULL, &options, &(fv_survey *){0}), errnum, words);
}

static void add_a_card_at_each_distance(void)
{
    add_gpu(INNER "0000:14:00.0/0000:1b:00.0", 0);
    add_gpu("pci0000:90/0000:90:01.0/0000:9b:00.0", 1);
    add_card("a", "pci0000:80/0000:80:00.0/0000:81:00.0", 1);
    add_card("c", "pci0000:40/0000:40:00.0/0000:41:00.0", 0);
    add_card("d", ROOT "0000:10:01.0/0000:21:00.0", 0);
    add_card("e", OUTER "0000:12:01.0/0000:1d:00.0", 0);
    add_card("f", INNER "0000:14:01.0/0000:1c:00.0", 0);
    has_cards(6);
}

static void nearer_cards_come_first(void **state)
{
    static const char *const ranks[][3] = {
        {"", "f", "same PCI switch"},           {"^f", "e", "same PCI switch"},
        {"^f,e", "d", "same PCI root complex"}, {"a,b,c", "c", "same NUMA node"},
        {"a,b", "b", "distance is unknown"},    {"a", "a", "another NUMA node"},
    };

    (void)state;
    add_a_card_at_each_distance();
    for (size_t i = 0; i < COUNT(ranks); i++) {
        assert_string_equal(choose(ranks[i][0], "cuda:0"), ranks[i][1]);
        assert_mentions(report.reason, ranks[i][2]);
    }
    machine_has("device a; port speed=64; gid 0" A "v2" ETH0 "device e;" ROCE
                "device f; port state=down");
    assert_string_equal(choose(NULL, "cuda:0"), "e");
}

static void each_way_to_name_a_place_is_understood(void **state)
{
    static const char *const places[][2] = {
        {"0000:1b:00.0", "f"},
        {"00000000:1B:00.0", "f"},
        {"1b:00.0", "f"},
        {" 'CUDA:0'\r", "f"},
        {"cuda", "f"},
        {"cuda:1", "a"},
        {"0x7e0000000008", "f"},
        {"numa:0", "c"},
        {"cpu", "a"},
        {"", "a"},
    };
    void *cuda = dlopen(CUDA_LIBRARY, RTLD_NOW), *context;

    (void)state;
    add_a_card_at_each_distance();
    for (size_t i = 0; i < COUNT(places); i++) {
        setenv("FLATVERBS_NEAR", places[i][0], 1);
        assert_string_equal(choose(NULL, NULL), places[i][1]);
        assert_string_equal(choose(NULL, "0000:21:00.0"), "d");
    }
    ((int (*)(void **, int))dlsym(cuda, "cuDevicePrimaryCtxRetain"))(&context, 1);
    ((int (*)(void *))dlsym(cuda, "cuCtxPushCurrent_v2"))(context);
    assert_string_equal(choose(NULL, "cuda"), "a");
    ((int (*)(void **))dlsym(cuda, "cuCtxPopCurrent_v2"))(&context);
}

static void a_place_that_is_not_there_is_refused(void **state)
{
    static const char *const nonsense[] = {"3",        "gpu0",        "cuda:",      "cuda:-1",
                                           "cuda:0,1", "numa",        "1b:00",      "1b:00.8",
                                           ":1b:00.0", "0:0:1b:00.0", "../1b:00.0", "0x"};

    (void)state;
    add_a_card_at_each_distance();
    machine_sysfs_has("devices/system/node/node0/cpulist", "0\n");
    for (size_t i = 0; i < COUNT(nonsense); i++)
        assert_refuses(nonsense[i], EINVAL, nonsense[i]);
    assert_refuses("cuda:2", ENODEV, "this process sees 2 GPUs");
    assert_refuses("numa:1", ENODEV, "no such NUMA node");
    assert_refuses("77:00.0", ENODEV, "no PCI device 0000:77:00.0");
    assert_refuses("0x1000", ENODEV, "no GPU memory");
}

/* Each process sees only its own GPU, as under a scheduler. */
static void eight_gpus_get_eight_cards(int per_root, const char *list)
{
    char route[128], name[2] = "a", taken[9] = "";

    for (int i = 0; i < 8; i++, name[0]++) {
        snprintf(route, sizeof(route), "pci0000:0%d/0000:%d1:00.0", i / per_root, i + 1);
        add_gpu(route, i / 4);
        snprintf(route, sizeof(route), "pci0000:0%d/0000:%d2:00.0", (7 - i) / per_root, 8 - i);
        add_card(name, route, (7 - i) / 4);
    }
    add_pci("pci0000:00/0000:03:00.0", 0, "0x1a03\n", "0x030000\n"); /* the BMC's display */
    has_cards(8);
    for (int i = 0; i < 8; i++) {
        snprintf(route, sizeof(route), "0000:%d1:00.0", i + 1);
        setenv("CUDA_GPUS", route, 1);
        choose(list, "cuda:0");
        unsetenv("CUDA_GPUS");
        assert_null(strchr(taken, report.name[0]));
        taken[i] = report.name[0];
        assert_int_equal((7 - (taken[i] - 'a')) / per_root, i / per_root);
        assert_int_equal(report.numa_node, i / 4);
    }
}

static void pairs_of_gpus_share_out_pairs_of_cards(void **state)
{
    (void)state;
    eight_gpus_get_eight_cards(2, NULL);
}

static void a_flat_bus_is_shared_out_by_numa_node_whatever_the_lists_order(void **state)
{
    (void)state;
    eight_gpus_get_eight_cards(8, "c,a,h,b,g,d,f,e");
}

static void a_gpu_leaves_a_card_to_one_that_has_no_other(void **state)
{
    (void)state;
    add_gpu(ROOT "0000:10:02.0/0000:0f:00.0", 0);
    add_gpu(INNER "0000:14:00.0/0000:1b:00.0", 0);
    add_card("a", INNER "0000:14:01.0/0000:1c:00.0", 0);
    add_card("b", ROOT "0000:10:01.0/0000:21:00.0", 0);
    has_cards(2);
    assert_string_equal(choose(NULL, "0f:00.0"), "b");
    assert_string_equal(choose(NULL, "1b:00.0"), "a");
}

static void another_card_comes_before_a_cards_second_port(void **state)
{
    (void)state;
    add_gpu(ROOT "0000:11:00.0", 0);
    add_gpu(ROOT "0000:12:00.0", 0);
    add_gpu(ROOT "0000:13:00.0", 0);
    add_card("a", ROOT "0000:21:00.0", 0);
    add_card("b", ROOT "0000:21:00.1", 0);
    add_card("c", ROOT "0000:22:00.0", 0);
    has_cards(3);
    assert_string_equal(choose(NULL, "11:00.0"), "a");
    assert_string_equal(choose(NULL, "12:00.0"), "c");
    assert_string_equal(choose(NULL, "13:00.0"), "b");
}

static void a_port_says_where_it_is(void **state)
{
    (void)state;
    add_card("a", ROOT "0000:21:00.0", 1);
    machine_sysfs_links("class/infiniband/b/device",
                        "devices/" ROOT "0000:21:00.0/mlx5_core.sf.2/");
    add_card("c", ROOT "0000:10:0e.0/pci10000:e0/10000:e1:00.0", -1);
    has_cards(4);
    for (int i = 0; i < 2; i++) {
        choose(i ? "b" : "a", NULL);
        assert_string_equal(report.pci, "0000:21:00.0");
        assert_int_equal(report.numa_node, 1);
    }
    choose("c", NULL);
    assert_string_equal(report.pci, "10000:e1:00.0");
    assert_int_equal(report.numa_node, -1);
    choose("d", "cuda:0"); /* which sysfs does not show either */
    assert_string_equal(report.pci, "");
    assert_int_equal(report.numa_node, -1);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        machine_test(nearer_cards_come_first),
        machine_test(each_way_to_name_a_place_is_understood),
        machine_test(a_place_that_is_not_there_is_refused),
        machine_test(pairs_of_gpus_share_out_pairs_of_cards),
        machine_test(a_flat_bus_is_shared_out_by_numa_node_whatever_the_lists_order),
        machine_test(a_gpu_leaves_a_card_to_one_that_has_no_other),
        machine_test(another_card_comes_before_a_cards_second_port),
        machine_test(a_port_says_where_it_is),
    };

    setenv("FLATVERBS_LIBCUDA", CUDA_LIBRARY, 1);
    return cmocka_run_group_tests(tests, NULL, NULL);
}
