/* Our client and our server, each against the system's rping.
 *
 * In each round the client offers a source, which the server reads, and then a sink, to which the
 * server writes the text back. The server answers each offer with a message of the same size. */
#include <endian.h>
#include <spawn.h>
#include <stdio.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#include "peer.h"

#define ROUNDS     3
#define TEXT_SIZE  200
#define RPING_PORT 7174

/* In network order. */
typedef struct offer {
    uint64_t address;
    uint32_t rkey, size;
} offer;

/* Places in a peer's buffer. */
enum { INCOMING = 0, OUTGOING = 64, SOURCE = 1024, SINK = 2048 };

static pid_t start_rping(char *role, uint16_t port)
{
    char service[8], rounds[8], size[8];
    char *arguments[] = {"rping", role, "-V",   "-a", (char *)RXE0, "-p",
                         service, "-C", rounds, "-S", size,         NULL};
    pid_t child;

    snprintf(service, sizeof(service), "%u", port);
    snprintf(rounds, sizeof(rounds), "%d", ROUNDS);
    snprintf(size, sizeof(size), "%d", TEXT_SIZE);
    if (getenv("RPING_PRELOAD"))
        setenv("LD_PRELOAD", getenv("RPING_PRELOAD"), 1);
    assert_int_equal(posix_spawnp(&child, "rping", NULL, NULL, arguments, environ), 0);
    return child;
}

static int status_at_exit(pid_t child)
{
    int status;

    assert_int_equal(waitpid(child, &status, 0), child);
    return status;
}

/* rping does not say when it listens, so it dials until it is let in. */
static peer dial_rping(void)
{
    for (int64_t start = time(NULL);; assert_in_time(start)) {
        peer client = resolved_peer(RPING_PORT);
        fv_cm_conn_param param = usual_param();
        fv_cm_event *event;

        equip_with_qp(&client, FV_QPT_RC);
        assert_ok(fv_cm_connect(client.id, &param));
        assert_ok(fv_cm_get_cm_event(client.channel, &event));
        if (event->event == FV_CM_EVENT_ESTABLISHED)
            return client;
        close_peer(&client);
    }
}

static void make_offer(const peer *client, size_t place)
{
    const offer mine = {htobe64(address_of(&client->end, place)),
                        htobe32(fv_mr_rkey(client->end.mr)), htobe32(TEXT_SIZE)};

    memcpy(client->end.bytes + OUTGOING, &mine, sizeof(mine));
    post_receive(&client->end, 0, INCOMING, sizeof(offer));
    send_bytes(client, OUTGOING, sizeof(offer));
    next_success(client->end.cq, FV_WC_RECV);
}

static void our_client_gets_its_text_back_from_rping(void **state)
{
    (void)state;

    pid_t server = start_rping("-s", RPING_PORT);
    peer client = dial_rping();

    for (int round = 0; round < ROUNDS; round++) {
        memset(client.end.bytes + SOURCE, 'a' + round, TEXT_SIZE - 1);
        make_offer(&client, SOURCE);
        make_offer(&client, SINK);
        assert_memory_equal(client.end.bytes + SINK, client.end.bytes + SOURCE, TEXT_SIZE);
    }
    assert_ok(fv_cm_disconnect(client.id));
    /* rping's server takes the end of any client for an error, so its status says no more. */
    assert_true(WIFEXITED(status_at_exit(server)));
    close_peer(&client);
}

static void serve_offer(const peer *server, uint32_t opcode)
{
    fv_sge sge = sge_of(&server->end, SOURCE, TEXT_SIZE);
    fv_send_wr wr = {
        .sg_list = &sge, .num_sge = 1, .opcode = opcode, .send_flags = FV_SEND_SIGNALED};
    offer theirs;

    assert_int_equal(next_success(server->end.cq, FV_WC_RECV).byte_len, sizeof(offer));
    memcpy(&theirs, server->end.bytes + INCOMING, sizeof(theirs));
    assert_int_equal(be32toh(theirs.size), TEXT_SIZE);
    wr.wr.rdma = (fv_send_wr_rdma){be64toh(theirs.address), be32toh(theirs.rkey)};
    assert_int_equal(status_of(&server->end, wr), FV_WC_SUCCESS);
    post_receive(&server->end, 0, INCOMING, sizeof(offer));
    send_bytes(server, OUTGOING, sizeof(offer));
}

static void rping_gets_its_text_back_from_our_server(void **state)
{
    (void)state;

    peer listener = listening_peer();
    pid_t client = start_rping("-c", port_of(&listener));
    peer server = adopt(await_event(&listener, FV_CM_EVENT_CONNECT_REQUEST));

    equip_with_qp(&server, FV_QPT_RC);
    post_receive(&server.end, 0, INCOMING, sizeof(offer));
    assert_ok(fv_cm_accept(server.id, NULL));
    pass_event(&server, FV_CM_EVENT_ESTABLISHED);
    for (int round = 0; round < ROUNDS; round++) {
        serve_offer(&server, FV_WR_RDMA_READ);
        assert_mentions((char *)server.end.bytes + SOURCE, "rdma-ping-");
        serve_offer(&server, FV_WR_RDMA_WRITE);
    }
    pass_event(&server, FV_CM_EVENT_DISCONNECTED);
    close_peer(&server);
    close_peer(&listener);
    assert_int_equal(status_at_exit(client), 0);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(our_client_gets_its_text_back_from_rping),
        cmocka_unit_test(rping_gets_its_text_back_from_our_server),
    };

    alarm(120);
    return cmocka_run_group_tests(tests, NULL, NULL);
}
