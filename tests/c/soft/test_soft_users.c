/* Processes of another user. This needs root, to become one. */
#include <stdio.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include "rig.h"
#include "soft/transport/nic.h"

enum { SIZE = 4096, NOBODY = 65534 };

static card target;

static int socket_of_root(uint32_t qp_num, bool binds)
{
    struct sockaddr_un name = {.sun_family = AF_UNIX};
    int length = snprintf(name.sun_path + 1, sizeof name.sun_path - 1, "flatverbs/soft0/0/%u",
                          qp_num >> SOFT_INDEX_BITS);
    int fd = socket(AF_UNIX, SOCK_SEQPACKET, 0);

    assert_return_code(fd, errno);
    length += (int)offsetof(struct sockaddr_un, sun_path) + 1;
    assert_return_code((binds ? bind : connect)(fd, (struct sockaddr *)&name, length), errno);
    return fd;
}

static void assert_closed_without_a_word(int fd)
{
    char byte;

    await_readable(fd);
    assert_int_equal(recv(fd, &byte, 1, 0), 0);
    close(fd);
}

static void try_every_way_in(int socket)
{
    host h;
    end e;

    assert_return_code(setuid(NOBODY), errno);
    h = open_host("soft0", SIZE);
    e = make_end(&h, FV_QPT_RC, NULL);
    assert_fails(try_connect(&e, target), ENETUNREACH, "another user (uid 0)");
    assert_closed_without_a_word(socket_of_root(target.qp_num, false));
    (void)socket;
}

TEST(another_users_process_cannot_connect)
{
    host h = open_host("soft0", SIZE);
    end e = make_end(&h, FV_QPT_RC, NULL);

    target = card_of(&e);
    join(spawn(try_every_way_in));
    destroy_end(&e);
    close_host(&h);
}

static void take_roots_name(int socket)
{
    int listener;

    assert_return_code(setuid(NOBODY), errno);
    listener = socket_of_root(target.qp_num, true);
    assert_return_code(listen(listener, 1), errno);
    meet(socket);
    await_readable(listener);
    assert_closed_without_a_word(accept(listener, NULL, NULL));
}

TEST(another_user_who_takes_our_sockets_name_gets_nothing)
{
    host h = open_host("soft0", SIZE);
    end e = make_end(&h, FV_QPT_RC, NULL);
    process squatter;

    target = card_of(&e);
    target.qp_num = (SOFT_NODES + 1) << SOFT_INDEX_BITS; /* a node that no process claims */
    squatter = spawn(take_roots_name);
    meet(squatter.socket);
    assert_ok(try_connect(&e, target));
    assert_int_equal(run(&e, request(&e, FV_WR_SEND, 0, 8)), FV_WC_RETRY_EXC_ERR);
    join(squatter);
    destroy_end(&e);
    close_host(&h);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(another_users_process_cannot_connect),
        cmocka_unit_test(another_user_who_takes_our_sockets_name_gets_nothing),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
