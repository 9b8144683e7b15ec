/* What a peer can reach on soft0: keys that have gone, a QP's access flags, and mapped files. */
#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include "pair.h"
#include "soft/transport/memory.h"

static uint32_t make_and_drop_key(soft_nic *nic)
{
    soft_key key;

    assert_int_equal(fvi_soft_add_key(nic, &key), 0);
    fvi_soft_remove_key(nic, &key);
    return key.number;
}

/* By its index, since whoever binds a window chooses the rest. */
TEST(a_key_comes_back_only_after_all_the_others)
{
    soft_nic *nic = test_calloc(1, sizeof *nic);
    soft_key kept;

    assert_int_equal(fvi_soft_init_keys(nic), 0);
    assert_int_equal(fvi_soft_add_key(nic, &kept), 0);

    uint32_t first = make_and_drop_key(nic), others = 0, number;

    for (; (number = make_and_drop_key(nic)) >> 8 != first >> 8; others++)
        if (number >> 8 == kept.number >> 8)
            fail_msg("a key that is in use was given again");
    assert_int_equal(others, (1 << 24) - 3); /* all but 0, the kept one and itself */
    assert_int_not_equal(number, first);
    free(nic->keys.buckets);
    test_free(nic);
}

TEST(each_of_many_keys_opens_its_own_byte_until_it_is_closed)
{
    enum { KEYS = 3000 };
    static fv_mr *regions[KEYS];

    make_connected_pair(FV_QPT_RC);
    for (size_t i = 0; i < KEYS; i++)
        assert_ok(fv_reg_mr(right.pd, right.memory + i, 1, ALL_ACCESS, &regions[i]));
    for (size_t i = 0; i < KEYS; i += 2)
        assert_ok(fv_rereg_mr(regions[i], FV_REREG_MR_CHANGE_ACCESS, NULL, NULL, 0, ALL_ACCESS));
    for (size_t i = 0; i < KEYS; i++) {
        a.peer.rkey = fv_mr_rkey(regions[i]);
        assert_int_equal(run(&a, request(&a, FV_WR_RDMA_WRITE, i, 1)), FV_WC_SUCCESS);
        assert_ok(fv_dereg_mr(regions[i]));
    }
    assert_memory_equal(right.memory, left.memory, KEYS);
    assert_int_equal(run(&a, request(&a, FV_WR_RDMA_WRITE, KEYS - 1, 1)), FV_WC_REM_ACCESS_ERR);
}

static void allow(uint32_t access)
{
    fv_qp_attr attr = {.qp_state = FV_QPS_RTS, .qp_access_flags = access};

    assert_ok(fv_modify_qp(b.qp, &attr, FV_QP_STATE | FV_QP_ACCESS_FLAGS));
}

TEST(access_flags_change_in_rts_and_govern_even_empty_requests)
{
    const struct {
        uint32_t opcode, length, needs;
    } cases[] = {
        {FV_WR_RDMA_WRITE, 0, FV_ACCESS_REMOTE_WRITE},
        {FV_WR_RDMA_WRITE, 8, FV_ACCESS_REMOTE_WRITE},
        {FV_WR_RDMA_WRITE, SIZE, FV_ACCESS_REMOTE_WRITE},
        {FV_WR_RDMA_READ, 0, FV_ACCESS_REMOTE_READ},
        {FV_WR_ATOMIC_FETCH_AND_ADD, 8, FV_ACCESS_REMOTE_ATOMIC},
    };

    for (size_t i = 0; i < FVI_COUNT(cases); i++) {
        make_connected_pair(FV_QPT_RC);
        allow(0);
        allow(cases[i].needs);
        for (int again = 0; again < 3; again++)
            assert_int_equal(run(&a, request(&a, cases[i].opcode, 0, cases[i].length)), 0);
        allow(SOFT_ACCESS_REMOTE & ~cases[i].needs);
        assert_int_not_equal(run(&a, request(&a, cases[i].opcode, 0, cases[i].length)), 0);
        assert_mentions(explanation(&a), "qp_access_flags lack");
        destroy_pair(NULL);
    }
}

/* Registers SIZE bytes of a sparse file of `length` bytes, and deregisters them. */
static int try_file(int fd, off_t length, int sharing, uint32_t access)
{
    fv_mr *mr;

    assert_return_code(ftruncate(fd, length), errno);

    void *memory = mmap(NULL, SIZE, PROT_READ | PROT_WRITE, sharing, fd, 0);
    int result = fv_reg_mr(right.pd, memory, SIZE, access, &mr);

    if (!result)
        assert_ok(fv_dereg_mr(mr));
    munmap(memory, SIZE);
    return result;
}

static off_t bytes_taken_by(int fd)
{
    struct stat status;

    assert_return_code(fstat(fd, &status), errno);
    return status.st_blocks * 512;
}

TEST(pages_beyond_the_end_of_a_file_are_refused)
{
    const int files[] = {memfd_create("short", 0), open("/dev/shm", O_TMPFILE | O_RDWR, 0600)};

    make_pair(FV_QPT_RC);
    for (size_t i = 0; i < FVI_COUNT(files); i++) {
        assert_fails(try_file(files[i], SIZE / 2, MAP_SHARED, ALL_ACCESS), ENOMEM, "too short");
        assert_fails(try_file(files[i], SIZE / 2, MAP_PRIVATE, 0), ENOMEM, "too short");
        assert_ok(try_file(files[i], SIZE - 1, MAP_SHARED, ALL_ACCESS));
        close(files[i]);
    }
}

TEST(registering_takes_the_blocks_of_a_file_system_that_can_fill_and_of_no_other)
{
    int limited = open("/dev/shm", O_TMPFILE | O_RDWR, 0600), unlimited = memfd_create("sparse", 0);

    make_pair(FV_QPT_RC);
    assert_ok(try_file(limited, SIZE, MAP_SHARED, ALL_ACCESS));
    assert_true(bytes_taken_by(limited) >= SIZE);
    assert_ok(try_file(unlimited, SIZE, MAP_SHARED, ALL_ACCESS));
    assert_true(bytes_taken_by(unlimited) < SIZE);
    close(limited);
    close(unlimited);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_key_comes_back_only_after_all_the_others),
        PAIR_TEST(each_of_many_keys_opens_its_own_byte_until_it_is_closed),
        cmocka_unit_test(access_flags_change_in_rts_and_govern_even_empty_requests),
        PAIR_TEST(pages_beyond_the_end_of_a_file_are_refused),
        PAIR_TEST(registering_takes_the_blocks_of_a_file_system_that_can_fill_and_of_no_other),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
