/* Fails each allocation and each verbs call of level 2's set-up in turn. Every time there must be
 * an error, at once and with a message, and afterwards the process must hold what it held before.
 *
 *   test_sweep [rdma_cm]
 */
#include <stdio.h>
#include <unistd.h>

#include "base/clock.h"
#include "base/compiler.h"
#include "check.h"
#include "faults.h"
#include "scenes.h"

typedef int scene(void);

/* The library has a way round these, so the scene may also work, all of it. */
static bool may_be_overcome(const char *function)
{
    static const char *const functions[] = {
        "fv_cm_get_cm_event",  /* a listener takes the request at its next turn */
        "accept4",             /* the client waits in the kernel's queue, and is tried again */
        "card_trial",          /* what the card states is then believed */
        "event_allocation",    /* level 2 makes no use of a record of events */
        "background_takeover", /* the service thread goes on looking in */
        "hash_growth",         /* the chains get longer */
        "random_psn",          /* the clock will do */
        "worker_thread",       /* another thread runs the job */
    };

    for (size_t i = 0; i < FVI_COUNT(functions); i++)
        if (strcmp(function, functions[i]) == 0)
            return true;
    return false;
}

/* A thread that has been joined stays in /proc for a moment, so `before` may have counted one. */
static bool holds_again(holdings *before)
{
    int64_t deadline = fvi_now() + 5 * FVI_SECOND;
    holdings now;

    while ((now = holdings_now()).threads > before->threads && fvi_now() < deadline)
        usleep(100);
    before->threads = FVI_MIN(before->threads, now.threads);
    if (memcmp(&now, before, sizeof(now)) == 0)
        return true;
    print_error("leaked: %ld blocks, %ld mapped bytes, %ld verbs objects, %ld descriptors, %ld "
                "threads\n",
                now.blocks - before->blocks, now.mapped_bytes - before->mapped_bytes,
                now.verbs_objects - before->verbs_objects, now.descriptors - before->descriptors,
                now.threads - before->threads);
    return false;
}

typedef struct tally {
    holdings before;
    unsigned errors, overcome, wrong;
} tally;

/* False if the scene makes fewer calls than `nth`. */
static bool fail_one(scene *play, const char *function, unsigned nth, bool lasts, tally *counts)
{
    faults_arm(function, nth, lasts);

    int code = play();
    bool has_failed = scene_was_struck(), has_ever_failed = faults_have_struck();
    bool is_right = code ? has_failed && code != -ETIMEDOUT && code != -EAGAIN
                         : !has_failed || may_be_overcome(function);

    faults_disarm();
    if (!holds_again(&counts->before) || !is_right) {
        print_error("after failing call %u of %s%s: %s\n", nth, function,
                    lasts ? " and all later ones" : "", code ? scene_failure() : "no error");
        counts->before = holdings_now();
        counts->wrong++;
    }
    counts->errors += has_failed && code;
    counts->overcome += has_failed && !code;
    return has_ever_failed;
}

/* The guest is slow, and the other scenes have failed the rest of the calls. */
static bool is_worth_failing(scene *play, const char *function)
{
    return play != dial_by_rdma_cm || strstr(function, "fv_cm_") ||
           strstr("calloc card_trial epoll_ctl fv_modify_qp", function);
}

static void sweep(scene *play)
{
    tally counts = {0};

    /* This loads the libraries, which stay, and shows which functions there are to fail. */
    if (play())
        fail_msg("%s", scene_failure());
    usleep(20000);
    counts.before = holdings_now();
    for (size_t i = 0; i < faults_count(); i++) {
        const char *function = faults_name(i);
        unsigned nth = 1;

        while (is_worth_failing(play, function) && fail_one(play, function, nth, false, &counts))
            nth++;
        /* Memory that has run out stays so while the failure is reported and cleaned up after. */
        while (strcmp(function, "calloc") == 0 && --nth)
            fail_one(play, function, nth, true, &counts);
    }
    print_message("%u faults gave an error, and %u were overcome\n", counts.errors,
                  counts.overcome);
    assert_int_equal(counts.wrong, 0);
    assert_true(counts.errors > 0);
}

static void sweep_scene(void **state)
{
    sweep(*(scene **)*state);
}

static void sweep_with_another_process(void **state)
{
    (void)state;
    start_other_process();
    sweep(dial_another_process);
    stop_other_process();
}

#define SCENE(play)                                                                                \
    {                                                                                              \
        #play, sweep_scene, NULL, NULL, &(scene *)                                                 \
        {                                                                                          \
            play                                                                                   \
        }                                                                                          \
    }

int main(int argc, char **argv)
{
    const struct CMUnitTest any_device[] = {
        SCENE(open_a_device),
        SCENE(register_regions),
        SCENE(connect_by_endpoints),
        SCENE(dial_by_tcp),
        SCENE(dial_as_pingpong),
        SCENE(serve_on_a_poller),
        SCENE(form_a_group),
        SCENE(form_a_group_with_private_receives),
        cmocka_unit_test(sweep_with_another_process),
    };
    const struct CMUnitTest rdma_cm[] = {SCENE(dial_by_rdma_cm)};

    if (argc > 1 && strcmp(argv[1], "rdma_cm") == 0)
        return cmocka_run_group_tests(rdma_cm, NULL, NULL);
    return cmocka_run_group_tests(any_device, NULL, NULL);
}
