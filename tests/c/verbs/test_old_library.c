/* A libibverbs with only the symbols of rdma-core 28. */
#include <ftw.h>
#include <net/if.h>
#include <stdio.h>
#include <sys/stat.h>

#include "recorded.h"

static void write_attribute(const char *root, const char *name, const char *text)
{
    char path[256];

    snprintf(path, sizeof(path), "%s/class/infiniband/rec0/ports/1/gid_attrs/%s", root, name);
    for (char *slash = path; (slash = strchr(slash + 1, '/')); *slash = '/') {
        *slash = '\0';
        mkdir(path, 0700);
    }
    FILE *file = fopen(path, "w");

    if (!file)
        FAIL_AT(__FILE__, __LINE__, "cannot write %s\n", path);
    fprintf(file, "%s\n", text);
    fclose(file);
}

static int remove_entry(const char *path, const struct stat *status, int kind, struct FTW *walk)
{
    (void)status, (void)kind, (void)walk;
    return remove(path);
}

static void gids_come_from_sysfs_and_holes_are_passed(void **state)
{
    rig *r = *state;
    char root[] = "/tmp/flatverbs-sysfs-XXXXXX";
    fv_gid_entry table[4];

    assert_non_null(mkdtemp(root));
    setenv("SYSFS_PATH", root, 1);
    configure("port; gid 0 unreadable; gid 2 fe80::1 ib; gid 5 ::ffff:192.0.2.10 ib");
    write_attribute(root, "types/2", "IB/RoCE v1");
    write_attribute(root, "ndevs/2", "elsewhere0");
    write_attribute(root, "types/5", "RoCE v2");
    write_attribute(root, "ndevs/5", "lo");
    int count = fv_query_gid_table(r->context, table, 4, 0, sizeof(*table));

    assert_int_equal(nftw(root, remove_entry, 8, FTW_DEPTH | FTW_PHYS), 0);
    assert_int_equal(count, 2);
    assert_int_equal(table[0].gid_index, 2);
    assert_int_equal(table[0].gid_type, FV_GID_TYPE_ROCE_V1);
    assert_int_equal(table[0].ndev_ifindex, 0);
    assert_int_equal(table[1].gid_index, 5);
    assert_int_equal(table[1].gid_type, FV_GID_TYPE_ROCE_V2);
    assert_int_equal(table[1].ndev_ifindex, if_nametoindex("lo"));
    assert_memory_equal(table[1].gid.raw + 10, "\xff\xff\xc0\x00\x02\x0a", 6);
}

static void an_infiniband_gid_needs_no_sysfs(void **state)
{
    rig *r = *state;
    fv_gid_entry entry;

    configure("port link=infiniband lid=7; gid 0 fe80::2 v2");
    assert_ok(fv_query_gid_ex(r->context, 1, 0, &entry, 0, sizeof(entry)));
    assert_int_equal(entry.gid_type, FV_GID_TYPE_IB);
}

static void a_bad_gid_query_says_what_is_wrong(void **state)
{
    rig *r = *state;
    fv_gid_entry entry;

    assert_fails(fv_query_gid_ex(r->context, 1, 9, &entry, 0, sizeof(entry)), ENODATA, "empty");
    assert_fails(fv_query_gid_ex(r->context, 1, 16, &entry, 0, sizeof(entry)), EINVAL,
                 "has 16 entries");
    assert_fails(fv_query_gid_ex(r->context, 257, 0, &entry, 0, sizeof(entry)), EINVAL,
                 "no port 257");
    assert_fails(fv_query_gid_ex(r->context, 1, 0, &entry, 4, sizeof(entry)), EINVAL, "flags");
    assert_fails(fv_query_gid_table(r->context, &entry, 1, 0, sizeof(entry)), EINVAL,
                 "more than the 1 entries");
}

static void newer_calls_say_which_symbol_is_missing(void **state)
{
    rig *r = *state;

    assert_fails(fv_reg_dmabuf_mr(r->pd, 0, 4096, 0, 3, 0, &(fv_mr *){0}), EOPNOTSUPP,
                 "has no ibv_reg_dmabuf_mr; upgrade rdma-core");
    assert_mentions(fv_last_error(), "unsupported");
    assert_fails(fv_import_device(3, &(fv_context *){0}), EOPNOTSUPP, "ibv_import_device");
    assert_fails(fv_unimport_pd(r->pd), EOPNOTSUPP, "ibv_unimport_pd");
    assert_fails(fv_is_fork_initialized(), EOPNOTSUPP, "ibv_is_fork_initialized");
    assert_fails(fv_get_device_index(fv_context_device(r->context)), EOPNOTSUPP, "unsupported");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        RECORDED_TEST(gids_come_from_sysfs_and_holes_are_passed),
        RECORDED_TEST(an_infiniband_gid_needs_no_sysfs),
        RECORDED_TEST(a_bad_gid_query_says_what_is_wrong),
        RECORDED_TEST(newer_calls_say_which_symbol_is_missing),
    };

    use_recording(RECORDING_LIBRARY_OLD);
    return cmocka_run_group_tests(tests, NULL, NULL);
}
