/* Verbs programs end their threads with pthread_cancel(). soft0 must not let that happen while it
 * holds its lock, so a thread whose cancellation is pending has to get through all of this. */
#include <pthread.h>

#include "rig.h"

enum { SIZE = 4096 };

static int peer_socket;

/* The test's own calls would cancel the thread. Each bracket also shows that soft0 has put the
 * thread's setting back. */
#define SHELTERED(statement)                                                                       \
    do {                                                                                           \
        int before;                                                                                \
        pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &before);                                   \
        assert_int_equal(before, PTHREAD_CANCEL_ENABLE);                                           \
        statement;                                                                                 \
        pthread_setcancelstate(PTHREAD_CANCEL_ENABLE, NULL);                                       \
    } while (0)

static void serve(int socket)
{
    host h = open_host("soft0", SIZE);
    end e = make_end(&h, FV_QPT_RC, NULL);
    card mine = card_of(&e), theirs;

    /* It connects second, so that the other side has to dial. */
    put(socket, &mine, sizeof mine);
    get(socket, &theirs, sizeof theirs);
    assert_ok(try_connect(&e, theirs));
    meet(socket);
    meet(socket);
}

static void write_to_another_process(host *h)
{
    end e = make_end(h, FV_QPT_RC, NULL);
    card mine = card_of(&e), theirs;

    SHELTERED(get(peer_socket, &theirs, sizeof theirs));
    assert_ok(try_connect(&e, theirs));
    post(&e, request(&e, FV_WR_RDMA_WRITE, 0, 100));
    SHELTERED(put(peer_socket, &mine, sizeof mine); meet(peer_socket));
    assert_int_equal(await(e.sends).status, FV_WC_SUCCESS);
    SHELTERED(meet(peer_socket));
    destroy_end(&e);
}

static void fail_with_a_trace_and_leave_an_event(host *h)
{
    end a = make_end(h, FV_QPT_RC, NULL), b = make_end(h, FV_QPT_RC, NULL);

    connect_pair(&a, &b);
    assert_ok(fv_req_notify_cq(b.receives, 0));
    post_receive(&b, 0, 100);
    assert_int_equal(run(&a, request(&a, FV_WR_SEND, 0, 100)), FV_WC_SUCCESS);
    fv_soft_set_trace(1);
    a.peer.rkey++;
    assert_int_equal(run(&a, request(&a, FV_WR_RDMA_WRITE, 0, 100)), FV_WC_REM_ACCESS_ERR);
    fv_soft_set_trace(0);
    destroy_end(&a);
    destroy_end(&b);
}

static void *work_while_doomed(void *soft0)
{
    fv_context *first;
    fv_mr *mr;
    host h;

    pthread_cancel(pthread_self());
    assert_ok(fv_open_device(soft0, &first));
    SHELTERED(h = open_host("soft0", SIZE));
    assert_ok(fv_reg_mr(h.pd, h.memory, SIZE, ALL_ACCESS, &mr));
    assert_ok(fv_dereg_mr(mr));
    write_to_another_process(&h);
    fail_with_a_trace_and_leave_an_event(&h);
    close_host(&h);
    assert_ok(fv_close_device(first));
    pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, NULL);
    return NULL;
}

TEST(a_pending_cancellation_strikes_in_no_verb_that_holds_the_lock)
{
    process peer = spawn(serve);
    fv_verbs_device **list;
    int64_t count = assert_ok(fv_get_device_list(&list));
    pthread_t thread;
    void *result;

    peer_socket = peer.socket;
    assert_int_equal(pthread_create(&thread, NULL, work_while_doomed, list[count - 1]), 0);
    pthread_join(thread, &result);
    assert_ptr_not_equal(result, PTHREAD_CANCELED);
    fv_free_device_list(list);
    join(peer);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_pending_cancellation_strikes_in_no_verb_that_holds_the_lock),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
