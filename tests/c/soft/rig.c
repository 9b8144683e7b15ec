#include "rig.h"

#include <poll.h>
#include <signal.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

enum { PORT = 1, GID_INDEX = 1 };

host open_host(const char *device, size_t size)
{
    fv_verbs_device **list;
    int64_t count = assert_ok(fv_get_device_list(&list));
    host h = {.size = size};

    for (int i = 0; i < count; i++)
        if (!strcmp(fv_get_device_name(list[i]), device))
            assert_ok(fv_open_device(list[i], &h.context));
    fv_free_device_list(list);
    assert_non_null(h.context);
    h.memory = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE,
                    -1, 0);
    assert_ptr_not_equal(h.memory, MAP_FAILED);
    assert_ok(fv_alloc_pd(h.context, &h.pd));
    assert_ok(fv_reg_mr(h.pd, h.memory, size, ALL_ACCESS, &h.mr));
    assert_ok(fv_query_gid(h.context, PORT, GID_INDEX, &h.gid));
    return h;
}

void close_host(host *h)
{
    if (h->mr)
        assert_ok(fv_dereg_mr(h->mr));
    assert_ok(fv_dealloc_pd(h->pd));
    assert_ok(fv_close_device(h->context));
    munmap(h->memory, h->size);
}

end make_end(host *h, uint32_t qp_type, fv_srq *srq)
{
    end e = {.host = h,
             .attr = {.qp_state = FV_QPS_INIT,
                      .port_num = PORT,
                      .qkey = QKEY,
                      .qp_access_flags = ALL_ACCESS & ~FV_ACCESS_MW_BIND,
                      .ah_attr = {.is_global = 1,
                                  .port_num = PORT,
                                  .grh = {.sgid_index = GID_INDEX, .hop_limit = 1}},
                      .path_mtu = FV_MTU_1024,
                      .max_rd_atomic = 16,
                      .max_dest_rd_atomic = 16,
                      .min_rnr_timer = 12,
                      .timeout = 18,
                      .retry_cnt = 6,
                      .rnr_retry = 7}};
    fv_qp_init init = {.srq = srq,
                       .cap = {DEPTH, DEPTH, SGES, SGES, INLINE},
                       .qp_type = qp_type,
                       .comp_mask = FV_QP_INIT_ATTR_PD,
                       .pd = h->pd};

    assert_ok(fv_create_comp_channel(h->context, &e.channel));
    assert_ok(fv_create_cq(h->context, DEPTH, NULL, NULL, 0, &e.sends));
    assert_ok(fv_create_cq(h->context, DEPTH, NULL, e.channel, 0, &e.receives));
    init.send_cq = e.sends;
    init.recv_cq = e.receives;
    assert_ok(fv_create_qp(h->context, &init, &e.qp));
    assert_ok(fv_modify_qp(e.qp, &e.attr,
                           FV_QP_STATE | FV_QP_PKEY_INDEX | FV_QP_PORT |
                               (qp_type == FV_QPT_UD ? FV_QP_QKEY : FV_QP_ACCESS_FLAGS)));
    return e;
}

void destroy_end(end *e)
{
    assert_ok(fv_destroy_qp(e->qp));
    assert_ok(fv_destroy_cq(e->sends));
    assert_ok(fv_destroy_cq(e->receives));
    assert_ok(fv_destroy_comp_channel(e->channel));
}

card card_of(const end *e)
{
    return (card){e->host->gid, (uintptr_t)e->host->memory, fv_qp_num(e->qp),
                  fv_mr_rkey(e->host->mr)};
}

int try_connect(end *e, card peer)
{
    uint32_t type = fv_qp_type(e->qp), to_rtr = FV_QP_STATE, to_rts = FV_QP_STATE | FV_QP_SQ_PSN;
    int error;

    if (type != FV_QPT_UD)
        to_rtr |= FV_QP_AV | FV_QP_PATH_MTU | FV_QP_DEST_QPN | FV_QP_RQ_PSN;
    if (type == FV_QPT_RC) {
        to_rtr |= FV_QP_MAX_DEST_RD_ATOMIC | FV_QP_MIN_RNR_TIMER;
        to_rts |= FV_QP_MAX_QP_RD_ATOMIC | FV_QP_TIMEOUT | FV_QP_RETRY_CNT | FV_QP_RNR_RETRY;
    }
    e->peer = peer;
    e->attr.ah_attr.grh.dgid = peer.gid;
    e->attr.dest_qp_num = peer.qp_num;
    e->attr.qp_state = FV_QPS_RTR;
    if ((error = fv_modify_qp(e->qp, &e->attr, to_rtr)))
        return error;
    e->attr.qp_state = FV_QPS_RTS;
    return fv_modify_qp(e->qp, &e->attr, to_rts);
}

void connect_pair(end *a, end *b)
{
    assert_ok(try_connect(a, card_of(b)));
    assert_ok(try_connect(b, card_of(a)));
}

uint32_t state_of(const end *e)
{
    fv_qp_attr attr;
    fv_qp_init init;

    assert_ok(fv_query_qp(e->qp, &attr, FV_QP_STATE, &init, sizeof attr));
    return attr.qp_state;
}

static fv_sge entry_at(const end *e, size_t offset, uint32_t length)
{
    return (fv_sge){(uintptr_t)e->host->memory + offset, length, fv_mr_lkey(e->host->mr)};
}

fv_send_wr *request(const end *e, uint32_t opcode, size_t offset, uint32_t length)
{
    static _Thread_local fv_sge entry;
    static _Thread_local fv_send_wr wr;
    uint64_t address = e->peer.address + offset;

    entry = entry_at(e, offset, length);
    wr = (fv_send_wr){.wr_id = offset,
                      .sg_list = &entry,
                      .num_sge = length != 0,
                      .opcode = opcode,
                      .send_flags = FV_SEND_SIGNALED};
    if (opcode == FV_WR_ATOMIC_FETCH_AND_ADD || opcode == FV_WR_ATOMIC_CMP_AND_SWP)
        wr.wr.atomic = (fv_send_wr_atomic){address, 1, 0, e->peer.rkey};
    else
        wr.wr.rdma = (fv_send_wr_rdma){address, e->peer.rkey};
    return &wr;
}

void post(const end *e, fv_send_wr *wr)
{
    fv_send_wr *bad;

    assert_ok(fv_post_send(e->qp, wr, &bad));
}

void post_receive(const end *e, size_t offset, uint32_t length)
{
    fv_sge entry = entry_at(e, offset, length);
    fv_recv_wr wr = {.wr_id = offset, .sg_list = &entry, .num_sge = length != 0}, *bad;
    fv_srq *srq = fv_qp_srq(e->qp);

    assert_ok(srq ? fv_post_srq_recv(srq, &wr, &bad) : fv_post_recv(e->qp, &wr, &bad));
}

fv_wc await(fv_cq *cq)
{
    int64_t deadline = fvi_now() + PATIENCE;
    fv_wc wc;

    while (!assert_ok(fv_poll_cq(cq, 1, &wc)))
        assert_true(fvi_now() < deadline);
    return wc;
}

uint32_t run(const end *e, fv_send_wr *wr)
{
    post(e, wr);
    return await(e->sends).status;
}

void await_readable(int fd)
{
    assert_int_equal(poll(&(struct pollfd){fd, POLLIN, 0}, 1, PATIENCE / FVI_MILLISECOND), 1);
}

uint32_t await_event(const host *h)
{
    fv_async_event event;

    await_readable(fv_context_async_fd(h->context));
    assert_ok(fv_get_async_event(h->context, &event));
    fv_ack_async_event(&event);
    return event.event_type;
}

const char *explanation(const end *e)
{
    static char text[FV_ERROR_MAX];

    fv_soft_explain(fv_qp_num(e->qp), text, sizeof text);
    return text;
}

process spawn(void (*body)(int socket))
{
    int sockets[2];
    pid_t pid;

    assert_return_code(socketpair(AF_UNIX, SOCK_STREAM, 0, sockets), errno);
    fflush(NULL);
    assert_return_code(pid = fork(), errno);
    if (!pid) {
        prctl(PR_SET_PDEATHSIG, SIGKILL);
        setenv("CMOCKA_TEST_ABORT", "1", 1);
        signal(SIGSEGV, SIG_DFL);
        signal(SIGBUS, SIG_DFL);
        close(sockets[0]);
        body(sockets[1]);
        _exit(0);
    }
    close(sockets[1]);
    return (process){pid, sockets[0]};
}

static int reap(process child)
{
    int status;

    assert_int_equal(waitpid(child.pid, &status, 0), child.pid);
    close(child.socket);
    return status;
}

void join(process child)
{
    assert_int_equal(reap(child), 0);
}

void kill_and_reap(process child)
{
    int status;

    kill(child.pid, SIGKILL);
    status = reap(child);
    assert_true(WIFSIGNALED(status) && WTERMSIG(status) == SIGKILL);
}

void put(int socket, const void *data, size_t size)
{
    assert_int_equal(send(socket, data, size, MSG_NOSIGNAL), size);
}

void get(int socket, void *data, size_t size)
{
    assert_int_equal(poll(&(struct pollfd){socket, POLLIN, 0}, 1, 6 * PATIENCE / FVI_MILLISECOND),
                     1);
    assert_int_equal(recv(socket, data, size, MSG_WAITALL), size);
}

void meet(int socket)
{
    char byte = 0;

    put(socket, &byte, 1);
    get(socket, &byte, 1);
}

void connect_over(end *e, int socket)
{
    card mine = card_of(e), theirs;

    put(socket, &mine, sizeof mine);
    get(socket, &theirs, sizeof theirs);
    assert_ok(try_connect(e, theirs));
}

uint32_t next_random(uint64_t *state)
{
    *state = *state * UINT64_C(6364136223846793005) + UINT64_C(1442695040888963407);
    return (uint32_t)(*state >> 32);
}

void fill_randomly(void *memory, size_t size, uint64_t seed)
{
    for (size_t at = 0; at < size; at += sizeof(uint32_t)) {
        uint32_t value = next_random(&seed);

        memcpy((char *)memory + at, &value, size - at < sizeof value ? size - at : sizeof value);
    }
}
