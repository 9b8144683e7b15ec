#include "rig.h"

#include <poll.h>
#include <sched.h>
#include <time.h>

#define PATIENCE_SECONDS 60
#define PORT             1

fv_context *open_named(const char *name)
{
    size_t length = strcspn(name, ":");
    fv_verbs_device **list;
    fv_context *context = NULL;
    int count = (int)assert_ok(fv_get_device_list(&list));

    for (int i = 0; i < count && !context; i++) {
        const char *listed = fv_get_device_name(list[i]);

        if (strlen(listed) == length && strncmp(listed, name, length) == 0)
            assert_ok(fv_open_device(list[i], &context));
    }
    fv_free_device_list(list);
    if (!context)
        FAIL_AT(__FILE__, __LINE__, "there is no device %s\n", name);
    return context;
}

/* The last GID of a RoCE table is its most routable. */
static void find_address(rig *r)
{
    fv_port_attr port;
    fv_gid_entry entry;

    assert_ok(fv_query_port(r->context, PORT, &port, sizeof(port)));
    r->mtu = port.active_mtu;
    r->address = (fv_ah_attr){.dlid = port.lid, .is_global = 1, .port_num = PORT};
    for (int index = 0; index < port.gid_tbl_len && index < 16; index++)
        if (!fv_query_gid_ex(r->context, PORT, (uint32_t)index, &entry, 0, sizeof(entry)))
            r->address.grh =
                (fv_global_route){.dgid = entry.gid, .sgid_index = (uint8_t)index, .hop_limit = 64};
}

void make_side(const rig *r, side *end)
{
    end->bytes = aligned_alloc(4096, BUFFER_SIZE);
    if (!end->bytes)
        abort();
    memset(end->bytes, 0, BUFFER_SIZE);
    assert_ok(fv_reg_mr(r->pd, end->bytes, BUFFER_SIZE, FULL_ACCESS | FV_ACCESS_MW_BIND, &end->mr));
    assert_ok(fv_create_cq(r->context, 256, end, r->channel, 0, &end->cq));
}

int rig_set_up(void **state)
{
    static rig r;

    r = (rig){.context = open_named(test_device_name())};
    assert_ok(fv_alloc_pd(r.context, &r.pd));
    assert_ok(fv_create_comp_channel(r.context, &r.channel));
    find_address(&r);
    make_side(&r, &r.a);
    make_side(&r, &r.b);
    for (size_t i = 0; i < BUFFER_SIZE; i++)
        r.a.bytes[i] = (uint8_t)(1 + i % 251);
    *state = &r;
    return 0;
}

void free_side(side *end)
{
    if (end->qp)
        assert_ok(fv_destroy_qp(end->qp));
    if (end->cq)
        assert_ok(fv_destroy_cq(end->cq));
    assert_ok(fv_dereg_mr(end->mr));
    free(end->bytes);
}

int rig_tear_down(void **state)
{
    rig *r = *state;

    free_side(&r->a);
    free_side(&r->b);
    assert_ok(fv_destroy_comp_channel(r->channel));
    assert_ok(fv_dealloc_pd(r->pd));
    assert_ok(fv_close_device(r->context));
    return 0;
}

fv_qp_init qp_init_for(const rig *r, const side *end, uint32_t qp_type)
{
    return (fv_qp_init){
        .send_cq = end->cq,
        .recv_cq = end->cq,
        .cap = {QUEUE_DEPTH, QUEUE_DEPTH, 2, 2, 32},
        .qp_type = qp_type,
        .comp_mask = FV_QP_INIT_ATTR_PD,
        .pd = r->pd,
    };
}

void make_qp(const rig *r, side *end, fv_qp_init init)
{
    assert_ok(fv_create_qp(r->context, &init, &end->qp));
    end->cap = init.cap;
}

static uint32_t mask_for(uint32_t qp_type, uint32_t state)
{
    static const uint32_t all[] = {[FV_QPS_INIT] = FV_QP_PKEY_INDEX | FV_QP_PORT,
                                   [FV_QPS_RTS] = FV_QP_SQ_PSN};
    static const uint32_t connected[] = {
        [FV_QPS_INIT] = FV_QP_ACCESS_FLAGS,
        [FV_QPS_RTR] = FV_QP_AV | FV_QP_PATH_MTU | FV_QP_DEST_QPN | FV_QP_RQ_PSN,
        [FV_QPS_RTS] = 0,
    };
    static const uint32_t reliable[] = {
        [FV_QPS_RTR] = FV_QP_MAX_DEST_RD_ATOMIC | FV_QP_MIN_RNR_TIMER,
        [FV_QPS_RTS] = FV_QP_MAX_QP_RD_ATOMIC | FV_QP_TIMEOUT | FV_QP_RETRY_CNT | FV_QP_RNR_RETRY,
    };

    if (qp_type == FV_QPT_UD)
        return FV_QP_STATE | all[state] | (state == FV_QPS_INIT ? FV_QP_QKEY : 0);
    return FV_QP_STATE | all[state] | connected[state] |
           (qp_type == FV_QPT_RC ? reliable[state] : 0);
}

void move_to(const rig *r, fv_qp *qp, uint32_t state, uint32_t peer)
{
    fv_qp_attr attr = {
        .path_mtu = r->mtu,
        .qkey = QKEY,
        .dest_qp_num = peer,
        .qp_access_flags = fv_qp_type(qp) == FV_QPT_RC ? REMOTE_ACCESS : FV_ACCESS_REMOTE_WRITE,
        .ah_attr = r->address,
        .max_rd_atomic = 1,
        .max_dest_rd_atomic = 1,
        .min_rnr_timer = 12,
        .port_num = PORT,
        .timeout = 18,
        .retry_cnt = 6,
        .rnr_retry = 7,
    };

    for (uint32_t next = fv_qp_state(qp) + 1; next <= state && next <= FV_QPS_RTS; next++) {
        attr.qp_state = next;
        assert_ok(fv_modify_qp(qp, &attr, mask_for(fv_qp_type(qp), next)));
    }
}

void connect_sides(rig *r, uint32_t qp_type)
{
    if (!r->a.qp)
        make_qp(r, &r->a, qp_init_for(r, &r->a, qp_type));
    if (!r->b.qp)
        make_qp(r, &r->b, qp_init_for(r, &r->b, qp_type));
    move_to(r, r->a.qp, FV_QPS_RTS, fv_qp_num(r->b.qp));
    move_to(r, r->b.qp, FV_QPS_RTS, fv_qp_num(r->a.qp));
}

uint64_t address_of(const side *end, size_t offset)
{
    return (uintptr_t)end->bytes + offset;
}

fv_sge sge_of(const side *end, size_t offset, uint32_t length)
{
    return (fv_sge){address_of(end, offset), length, fv_mr_lkey(end->mr)};
}

fv_send_wr request(const rig *r, uint32_t opcode, fv_sge *sge)
{
    return (fv_send_wr){
        .wr_id = 7,
        .sg_list = sge,
        .num_sge = sge != NULL,
        .opcode = opcode,
        .send_flags = FV_SEND_SIGNALED,
        .wr.rdma = {address_of(&r->b, 0), fv_mr_rkey(r->b.mr)},
    };
}

void post_receive(const side *end, uint64_t wr_id, size_t offset, uint32_t length)
{
    fv_sge sge = sge_of(end, offset, length);
    fv_recv_wr wr = {.wr_id = wr_id, .sg_list = &sge, .num_sge = 1};

    assert_ok(fv_post_recv(end->qp, &wr, NULL));
}

void assert_in_time(int64_t start)
{
    if (time(NULL) - start > PATIENCE_SECONDS)
        FAIL_AT(__FILE__, __LINE__, "nothing came within %d s\n", PATIENCE_SECONDS);
    sched_yield();
}

fv_wc next_completion(fv_cq *cq)
{
    fv_wc wc;

    for (int64_t start = time(NULL); !assert_ok(fv_poll_cq(cq, 1, &wc));)
        assert_in_time(start);
    return wc;
}

fv_wc next_success(fv_cq *cq, uint32_t opcode)
{
    fv_wc wc = next_completion(cq);

    assert_string_equal(fv_wc_status_str(wc.status), "success");
    assert_int_equal(wc.opcode, opcode);
    return wc;
}

uint32_t status_of(const side *end, fv_send_wr wr)
{
    assert_ok(fv_post_send(end->qp, &wr, NULL));
    fv_wc wc = next_completion(end->cq);

    assert_int_equal(wc.wr_id, wr.wr_id);
    return wc.status;
}

void await_readable(int fd)
{
    struct pollfd wanted = {.fd = fd, .events = POLLIN};

    assert_int_equal(poll(&wanted, 1, PATIENCE_SECONDS * 1000), 1);
}
