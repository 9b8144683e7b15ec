#include <stdio.h>

#include "port/machine.h"

static fv_endpoint peer_at(uint16_t lid, const char *gid, uint32_t flags)
{
    fv_endpoint peer = {.qp_num = 0x12, .lid = lid, .flags = flags};

    assert_ok(fv_gid_parse(gid, strlen(gid), &peer.gid));
    return peer;
}

/* Opens a port on the machine as it is `before`, and finds a path on it as it is `after`. */
static int find_path(const char *before, const char *after, fv_endpoint peer, fv_ah_attr *path)
{
    fvi_port port;

    machine_has(before);
    assert_ok(machine_open(NULL, NULL, &port));
    machine_has(after ? after : before);
    int result = fvi_port_path(&port, &peer, path);

    fvi_port_close(&port);
    return result;
}

static void roce_is_addressed_by_gid(void **state)
{
    fv_endpoint peer = peer_at(0, B, FV_ENDPOINT_ETHERNET);
    fv_ah_attr path;

    (void)state;
    assert_ok(find_path("device r;" ROCE, NULL, peer, &path));
    assert_true(path.is_global);
    assert_memory_equal(&path.grh.dgid, &peer.gid, sizeof(fv_gid));
    assert_int_equal(path.grh.sgid_index, 1);
    assert_int_equal(path.grh.hop_limit, 255);
    assert_int_equal(path.port_num, 1);
}

static void infiniband_is_addressed_by_lid_within_its_subnet(void **state)
{
    static const struct {
        const char *gid;
        int global;
    } peers[] = {{"::", 0}, {"fe80::2", 0}, {"fec0:0:0:1::2", 1}};
    fv_ah_attr path;

    (void)state;
    for (size_t i = 0; i < COUNT(peers); i++) {
        assert_ok(find_path("device r;" INFINIBAND, NULL, peer_at(7, peers[i].gid, 0), &path));
        assert_int_equal(path.dlid, 7);
        assert_int_equal(path.is_global, peers[i].global);
    }
}

static void a_gid_that_has_moved_is_found_again(void **state)
{
    const char *moved = "device r; port; gid 1" B "v2" ETH0 "gid 2" A "v1" ETH0 "gid 3" A
                        "v2" VXLAN0 "gid 6" A "v2" ETH0;
    fv_endpoint peer = peer_at(0, B, 0);
    fv_ah_attr path;

    (void)state;
    assert_ok(find_path("device r;" ROCE, moved, peer, &path));
    assert_int_equal(path.grh.sgid_index, 6);
    assert_ok(find_path("device r;" ROCE, "device r; port; gid 4" A "v2" BOND1, peer, &path));
    assert_int_equal(path.grh.sgid_index, 4);
    assert_fails(find_path("device r;" ROCE, "device r; port; gid 1" B "v2" ETH0, peer, &path),
                 ENODEV, "::ffff:192.0.2.10 has left");
}

static void a_port_that_went_down_names_its_link(void **state)
{
    fv_ah_attr path;

    (void)state;
    assert_fails(find_path("device r;" ROCE, "device r; port state=down", peer_at(0, B, 0), &path),
                 ENETDOWN, "r:1 is down; check that its link eth0");
}

static void peers_out_of_reach_are_refused_by_name(void **state)
{
    static const struct {
        const char *machine, *gid, *words;
        uint16_t lid;
        uint32_t flags;
    } cases[] = {
        {"device r;" ROCE, "::", "zero GID", 0, 0},
        {"device r;" ROCE, "::", "on InfiniBand", 7, 0},
        {"device r;" ROCE, LL, "the peer is on InfiniBand", 7, FV_ENDPOINT_INFINIBAND},
        {"device r;" ROCE, LL, "one is IPv4 and one is IPv6", 0, 0},
        {"device r;" ROCE, B, "soft0", 0, FV_ENDPOINT_SOFT},
        {"device r;" INFINIBAND, LL, "the peer has LID 0", 0, 0},
        {"device r;" INFINIBAND, B, "the peer is on RoCE", 0, FV_ENDPOINT_ETHERNET},
        {"device r; port link=infiniband lid=0; gid 0" LL "ib", LL, "this port has LID 0", 7, 0},
        {"none", B, "the peer is on RoCE", 0, FV_ENDPOINT_ETHERNET},
    };
    fv_ah_attr path;

    (void)state;
    for (size_t i = 0; i < COUNT(cases); i++) {
        fv_endpoint peer = peer_at(cases[i].lid, cases[i].gid, cases[i].flags);

        assert_fails(find_path(cases[i].machine, NULL, peer, &path), ENETUNREACH, cases[i].words);
    }
}

static void traffic_class_and_service_level_reach_the_path(void **state)
{
    fv_ah_attr path;
    fvi_port port;

    (void)state;
    setenv("FLATVERBS_TRAFFIC_CLASS", "0x6a", 1);
    setenv("FLATVERBS_SERVICE_LEVEL", "3", 1);
    assert_ok(find_path("device r;" ROCE, NULL, peer_at(0, B, 0), &path));
    assert_int_equal(path.grh.traffic_class, 106);
    assert_int_equal(path.sl, 3);

    assert_ok(fvi_port_open(
        NULL, &(fv_device_options){.traffic_class = FV_OPTION_ZERO, .service_level = 15}, &port));
    fvi_port_close(&port);
    assert_int_equal(port.traffic_class, 0);
    assert_int_equal(port.service_level, 15);

    assert_fails(fvi_port_open(NULL, &(fv_device_options){.service_level = 16}, &port), EINVAL,
                 "service_level=\"16\" is not a number from 0 to 15");
    setenv("FLATVERBS_TRAFFIC_CLASS", "high", 1);
    assert_fails(machine_open(NULL, NULL, &port), EINVAL, "FLATVERBS_TRAFFIC_CLASS=\"high\"");
}

/* Returns the recording library's log so far. */
static const char *calls_made(void)
{
    static char calls[1 << 18];
    FILE *file = fopen(machine_log(), "r");

    if (!file)
        FAIL_AT(__FILE__, __LINE__, "cannot read %s\n", machine_log());
    calls[fread(calls, 1, sizeof(calls) - 1, file)] = '\0';
    fclose(file);
    return calls;
}

static void a_connection_refuses_a_bad_peer_untouched_and_then_uses_the_moved_gid(void **state)
{
    fv_endpoint lost = peer_at(0, "::", 0), good = peer_at(0, B, 0);
    fv_connection *connection;
    fv_device *device;

    (void)state;
    machine_has("device r;" ROCE);
    assert_ok(fv_device_open(NULL, NULL, &device));
    assert_ok(fv_connection_create(device, NULL, &connection));
    setenv("RECORDING_LOG", machine_log(), 1);
    assert_fails(fv_connection_connect(connection, &lost), ENETUNREACH, "zero GID");
    assert_null(strstr(calls_made(), "modify_qp"));

    machine_has("device r; port; gid 6" A "v2" ETH0);
    assert_ok(fv_connection_connect(connection, &good));
    assert_mentions(calls_made(), "sgid_index=6");
    unsetenv("RECORDING_LOG");
    fv_connection_release(connection);
    fv_device_release(device);
}

static void ports_with_different_mtus_both_use_the_smaller(void **state)
{
    fv_connection *connections[2];
    fv_endpoint endpoints[2];

    (void)state;
    machine_has("device large; port mtu=4096; gid 0" A "v2" ETH0
                "device small; port mtu=1024; gid 0" B "v2" ETH1);
    for (int i = 0; i < 2; i++) {
        fv_device *device;

        assert_ok(fv_device_open(i ? "small" : "large", NULL, &device));
        assert_ok(fv_connection_create(device, NULL, &connections[i]));
        assert_ok(fv_connection_endpoint(connections[i], &endpoints[i]));
        assert_int_equal(endpoints[i].mtu, i ? 1024 : 4096);
        fv_device_release(device);
    }
    setenv("RECORDING_LOG", machine_log(), 1);
    for (int i = 0; i < 2; i++) {
        size_t earlier = i ? strlen(calls_made()) : 0;

        assert_ok(fv_connection_connect(connections[i], &endpoints[!i]));
        assert_mentions(calls_made() + earlier, "path_mtu=3 "); /* IBV_MTU_1024 */
        fv_connection_release(connections[i]);
    }
    unsetenv("RECORDING_LOG");
}

static void a_device_that_cannot_connect_opens_and_then_says_why(void **state)
{
    static const char *const machines[][2] = {
        {"device r transport=unspecified", "RC"},
        {"device r rc=0", "RC"},
    };
    fv_connection *connection;
    fv_device *device;

    (void)state;
    for (size_t i = 0; i < COUNT(machines); i++) {
        machine_has(machines[i][0]);
        assert_ok(fv_device_open(NULL, NULL, &device));
        assert_fails(fv_connection_create(device, NULL, &connection), EOPNOTSUPP, machines[i][1]);
        fv_device_release(device);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        machine_test(roce_is_addressed_by_gid),
        machine_test(infiniband_is_addressed_by_lid_within_its_subnet),
        machine_test(a_gid_that_has_moved_is_found_again),
        machine_test(a_port_that_went_down_names_its_link),
        machine_test(peers_out_of_reach_are_refused_by_name),
        machine_test(traffic_class_and_service_level_reach_the_path),
        machine_test(a_connection_refuses_a_bad_peer_untouched_and_then_uses_the_moved_gid),
        machine_test(ports_with_different_mtus_both_use_the_smaller),
        machine_test(a_device_that_cannot_connect_opens_and_then_says_why),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
