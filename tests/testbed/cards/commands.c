/* The commands that libibverbs writes to a device, as far as they are alike for every vendor. */
#include "kernel.h"

#include <endian.h>
#include <sys/mman.h>
#include <unistd.h>

/* A command and its reply, each in a common part and the driver's own. */
struct call {
    int device;
    const void *in, *driver_in;
    void *out, *driver_out;
};

long setting(const char *name, long otherwise)
{
    const char *text = getenv(name);

    return text && *text ? strtol(text, NULL, 0) : otherwise;
}

/* Tests may read and set these at any time. */
EXPORT _Atomic int fakecard_lid = 1, fakecard_mtu; /* as an enum ibv_mtu; 0 for the link's usual */
EXPORT _Atomic int fakecard_arp_timeouts;          /* that are still to come */
EXPORT _Atomic int fakecard_arp_ms = 1000, fakecard_arp_waiters;

__attribute__((constructor)) static void read_settings(void)
{
    fakecard_arp_timeouts = setting("FAKECARD_ARP_TIMEOUTS", 0);
}

static bool link_is(const char *name)
{
    const char *link = getenv("FAKECARD_LINK");

    return !strcmp(link ? link : "roce", name);
}

static uint32_t gid_count(void)
{
    return link_is("roce") ? 4 : 1;
}

static void *find(const struct call *call, enum kind kind, uint32_t handle)
{
    struct object *object = find_object(kind, handle);

    return object && object->device == call->device ? object : NULL;
}

/* Ends a creation: what the vendor refused is destroyed again. */
static int keep_unless(int error, struct object *object)
{
    if (error)
        destroy_object(object);
    return error;
}

static int destroy(const struct call *call, enum kind kind, uint32_t handle)
{
    struct object *object = find(call, kind, handle);
    uint32_t *events_read = call->out;

    if (!object)
        return EINVAL;
    if (object->users)
        return EBUSY;
    /* libibverbs waits until the program has acknowledged this many. */
    if (kind == CQ)
        *events_read++ = object->completion_events_read;
    *events_read = object->async_events_read;
    destroy_object(object);
    return 0;
}

/* ---- The device ---- */

static int get_context(const struct call *call)
{
    struct ib_uverbs_get_context_resp *out = call->out;
    int fd = open_async_events(call->device);

    if (fd < 0)
        return errno;
    out->async_fd = fd;
    out->num_comp_vectors = 1;
    if (vendor.open)
        vendor.open(call->driver_in, call->driver_out);
    return 0;
}

static int query_device(const struct call *call)
{
    struct ib_uverbs_query_device_resp *out = call->out;
    uint32_t pci_id = setting("FAKECARD_PCI_ID", 0);

    *out = vendor.limits;
    out->vendor_id = pci_id >> 16;
    out->vendor_part_id = pci_id & 0xffff;
    out->node_guid = out->sys_image_guid = htobe64(0x020000fffe000001);
    out->page_size_cap = ~UINT64_C(0xfff);
    out->max_pd = out->max_mr = out->max_cq = out->max_qp = MAX_HANDLES;
    out->max_res_rd_atom = out->max_qp * out->max_qp_rd_atom;
    out->max_pkeys = out->phys_port_cnt = 1;
    return 0;
}

static int ex_query_device(const struct call *call)
{
    struct ib_uverbs_ex_query_device_resp *out = call->out;

    out->response_length = sizeof(*out);
    out->device_cap_flags_ex = vendor.limits.device_cap_flags;
    if (vendor.query)
        vendor.query(call->driver_out);
    return query_device(call);
}

static int query_port(const struct call *call)
{
    enum { LINK_UP = 5, WIDTH_4X = 2, SPEED_25_GBIT = 32 };
    const struct ib_uverbs_query_port *in = call->in;
    struct ib_uverbs_query_port_resp *out = call->out;
    bool ethernet = link_is("roce") || link_is("iwarp");

    *out = (struct ib_uverbs_query_port_resp){
        .state = IBV_PORT_ACTIVE,
        .phys_state = LINK_UP,
        .active_width = WIDTH_4X,
        .active_speed = SPEED_25_GBIT,
        .max_mtu = IBV_MTU_4096,
        .active_mtu = ethernet ? IBV_MTU_1024 : IBV_MTU_4096,
        .max_msg_sz = setting("FAKECARD_MAX_MESSAGE", vendor.max_message),
        .gid_tbl_len = gid_count(),
        .pkey_tbl_len = 1,
    };
    if (fakecard_mtu)
        out->active_mtu = fakecard_mtu;
    if (ethernet) {
        out->link_layer = IBV_LINK_LAYER_ETHERNET;
        out->lid = vendor.ethernet_lid;
    }
    if (link_is("roce"))
        out->flags = IBV_QPF_GRH_REQUIRED;
    if (link_is("ib")) {
        out->link_layer = IBV_LINK_LAYER_INFINIBAND;
        out->sm_lid = 1;
        out->lid = fakecard_lid;
    }
    return in->port_num == 1 ? 0 : EINVAL;
}

/* ---- Memory ---- */

static int alloc_pd(const struct call *call)
{
    struct ib_uverbs_alloc_pd_resp *out = call->out;
    struct object *pd = create_object(PD, sizeof(*pd), call->device);

    if (!pd)
        return ENOMEM;
    out->pd_handle = pd->handle;
    return 0;
}

static int dealloc_pd(const struct call *call)
{
    return destroy(call, PD, ((const struct ib_uverbs_dealloc_pd *)call->in)->pd_handle);
}

static struct key *create_key(const struct call *call, struct object *pd)
{
    static uint8_t variant;
    struct key *key = create_object(KEY, sizeof(*key), call->device);

    if (key) {
        key->value = key->object.handle << 8 | ++variant;
        use_object(&key->object, pd);
    }
    return key;
}

/* Faults the pages in, as pinning would. Before Linux 5.14 there is no way, and all memory passes.
 */
static bool is_mapped(uint64_t start, uint64_t length, bool writable)
{
    int advice = writable ? MADV_POPULATE_WRITE : MADV_POPULATE_READ;
    uint64_t lead = start % getpagesize();

    return madvise(NULL, 0, advice) || !madvise((void *)(start - lead), lead + length, advice);
}

static int reg_mr(const struct call *call)
{
    const struct ib_uverbs_reg_mr *in = call->in;
    struct ib_uverbs_reg_mr_resp *out = call->out;
    struct object *pd = find(call, PD, in->pd_handle);
    unsigned access = in->access_flags;

    if (!pd || !in->length || in->length > vendor.limits.max_mr_size ||
        (in->start - in->hca_va) % getpagesize())
        return EINVAL;
    if ((access & (IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_ATOMIC)) &&
        !(access & IBV_ACCESS_LOCAL_WRITE))
        return EINVAL;
    if (access & (IBV_ACCESS_ON_DEMAND | IBV_ACCESS_ZERO_BASED))
        return EOPNOTSUPP;
    /* A window could be opened for writing later. */
    if (!is_mapped(in->start, in->length, access & (IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_MW_BIND)))
        return EFAULT;

    struct key *key = create_key(call, pd);
    if (!key)
        return ENOMEM;
    key->valid = true;
    key->access = access;
    key->start = in->hca_va;
    key->length = in->length;
    key->target = in->start;
    out->mr_handle = key->object.handle;
    out->lkey = out->rkey = key->value;
    return 0;
}

static int dereg_mr(const struct call *call)
{
    return destroy(call, KEY, ((const struct ib_uverbs_dereg_mr *)call->in)->mr_handle);
}

static int alloc_mw(const struct call *call)
{
    const struct ib_uverbs_alloc_mw *in = call->in;
    struct ib_uverbs_alloc_mw_resp *out = call->out;
    struct object *pd = find(call, PD, in->pd_handle);

    if (!vendor.limits.max_mw)
        return EOPNOTSUPP;
    if (!pd || (in->mw_type != IBV_MW_TYPE_1 && in->mw_type != IBV_MW_TYPE_2))
        return EINVAL;

    struct key *key = create_key(call, pd);
    if (!key)
        return ENOMEM;
    key->window = in->mw_type;
    out->mw_handle = key->object.handle;
    out->rkey = key->value;
    return 0;
}

static int dealloc_mw(const struct call *call)
{
    return destroy(call, KEY, ((const struct ib_uverbs_dealloc_mw *)call->in)->mw_handle);
}

/* ---- Completion queues ---- */

static int create_comp_channel(const struct call *call)
{
    struct ib_uverbs_create_comp_channel_resp *out = call->out;
    int fd = open_channel();

    out->fd = fd;
    return fd < 0 ? errno : 0;
}

static int create_cq(const struct call *call)
{
    const struct ib_uverbs_create_cq *in = call->in;
    struct ib_uverbs_create_cq_resp *out = call->out;

    if (!in->cqe || in->cqe > vendor.limits.max_cqe || in->comp_vector ||
        in->comp_channel >= MAX_DESCRIPTORS)
        return EINVAL;

    struct cq *cq = create_object(CQ, sizeof(*cq), call->device);
    if (!cq)
        return ENOMEM;
    cq->object.user_handle = in->user_handle;
    cq->channel = in->comp_channel;
    out->cq_handle = cq->object.handle;
    out->cqe = cq->entries = in->cqe;
    return keep_unless(vendor.create_cq(cq, call->driver_in, call->driver_out), &cq->object);
}

static int destroy_cq(const struct call *call)
{
    return destroy(call, CQ, ((const struct ib_uverbs_destroy_cq *)call->in)->cq_handle);
}

/* ---- Shared receive queues ---- */

static int create_srq(const struct call *call)
{
    const struct ib_uverbs_create_srq *in = call->in;
    struct ib_uverbs_create_srq_resp *out = call->out;
    struct object *pd = find(call, PD, in->pd_handle);

    if (!vendor.create_srq)
        return EOPNOTSUPP;
    if (!pd || in->max_wr > vendor.limits.max_srq_wr || in->max_sge > vendor.limits.max_srq_sge)
        return EINVAL;

    struct srq *srq = create_object(SRQ, sizeof(*srq), call->device);
    if (!srq)
        return ENOMEM;
    use_object(&srq->object, pd);
    srq->object.user_handle = in->user_handle;
    out->srq_handle = out->srqn = srq->object.handle;
    out->max_wr = srq->max_wr = in->max_wr;
    out->max_sge = srq->max_sge = in->max_sge;
    return keep_unless(vendor.create_srq(srq, call->driver_in, call->driver_out), &srq->object);
}

static int modify_srq(const struct call *call)
{
    const struct ib_uverbs_modify_srq *in = call->in;
    struct srq *srq = find(call, SRQ, in->srq_handle);

    if (!srq || in->attr_mask != IBV_SRQ_LIMIT || in->srq_limit > srq->max_wr)
        return EINVAL;
    srq->limit = in->srq_limit;
    return 0;
}

static int query_srq(const struct call *call)
{
    const struct ib_uverbs_query_srq *in = call->in;
    struct ib_uverbs_query_srq_resp *out = call->out;
    struct srq *srq = find(call, SRQ, in->srq_handle);

    if (!srq)
        return EINVAL;
    *out = (struct ib_uverbs_query_srq_resp){srq->max_wr, srq->max_sge, srq->limit, 0};
    return 0;
}

static int destroy_srq(const struct call *call)
{
    return destroy(call, SRQ, ((const struct ib_uverbs_destroy_srq *)call->in)->srq_handle);
}

/* ---- Queue pairs ---- */

static int create_qp(const struct call *call)
{
    const struct ib_uverbs_create_qp *in = call->in;
    struct ib_uverbs_create_qp_resp *out = call->out;
    struct object *pd = find(call, PD, in->pd_handle);
    struct cq *send_cq = find(call, CQ, in->send_cq_handle);
    struct cq *recv_cq = find(call, CQ, in->recv_cq_handle);
    struct srq *srq = in->is_srq ? find(call, SRQ, in->srq_handle) : NULL;

    if (!pd || !send_cq || !recv_cq || (in->is_srq && !srq))
        return EINVAL;

    struct qp *qp = create_object(QP, sizeof(*qp), call->device);
    if (!qp)
        return ENOMEM;
    use_object(&qp->object, pd);
    use_object(&qp->object, &send_cq->object);
    use_object(&qp->object, &recv_cq->object);
    if (srq)
        use_object(&qp->object, &srq->object);
    qp->object.user_handle = in->user_handle;
    qp->send_cq = send_cq;
    qp->recv_cq = recv_cq;
    qp->srq = srq;
    qp->type = in->qp_type;
    qp->attr.sq_sig_all = in->sq_sig_all;
    out->qp_handle = out->qpn = qp->object.handle;
    out->max_send_wr = qp->attr.max_send_wr = in->max_send_wr;
    out->max_recv_wr = qp->attr.max_recv_wr = in->max_recv_wr;
    out->max_send_sge = qp->attr.max_send_sge = in->max_send_sge;
    out->max_recv_sge = qp->attr.max_recv_sge = in->max_recv_sge;
    qp->attr.max_inline_data = in->max_inline_data;

    int error = vendor.create_qp(qp, call->driver_in, call->driver_out);
    out->max_inline_data = qp->attr.max_inline_data; /* which the vendor may have changed */
    return keep_unless(error, &qp->object);
}

/* The attributes are checked for reliable connections only. */
static bool may_move(const struct qp *qp, enum ibv_qp_state to, unsigned mask)
{
    enum {
        LOCAL = IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS,
        RECEIVING = IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN |
            IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER,
        SENDING = IBV_QP_SQ_PSN | IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY |
            IBV_QP_MAX_QP_RD_ATOMIC,
        TUNING = IBV_QP_CUR_STATE | IBV_QP_ACCESS_FLAGS | IBV_QP_MIN_RNR_TIMER,
    };
    static const struct {
        enum ibv_qp_state from, to;
        unsigned needs, allows;
    } moves[] = {
        {IBV_QPS_RESET, IBV_QPS_INIT, LOCAL, 0},
        {IBV_QPS_INIT, IBV_QPS_INIT, 0, LOCAL},
        {IBV_QPS_INIT, IBV_QPS_RTR, RECEIVING, IBV_QP_PKEY_INDEX | IBV_QP_ACCESS_FLAGS},
        {IBV_QPS_RTR, IBV_QPS_RTS, SENDING, TUNING},
        {IBV_QPS_RTS, IBV_QPS_RTS, 0, TUNING},
    };

    mask &= ~IBV_QP_STATE;
    if (to == IBV_QPS_RESET || (to == IBV_QPS_ERR && qp->attr.qp_state != IBV_QPS_RESET))
        return !mask;
    for (size_t i = 0; i < COUNT(moves); i++)
        if (moves[i].from == qp->attr.qp_state && moves[i].to == to)
            return qp->type != IBV_QPT_RC || (mask & ~moves[i].allows) == moves[i].needs;
    return false;
}

static bool in_range(const struct ib_uverbs_query_qp_resp *attr)
{
    return attr->port_num <= 1 && !attr->pkey_index && attr->path_mtu <= IBV_MTU_4096 &&
           attr->dest.sgid_index < gid_count() &&
           attr->max_rd_atomic <= vendor.limits.max_qp_init_rd_atom &&
           attr->max_dest_rd_atomic <= vendor.limits.max_qp_rd_atom;
}

/* On RoCE the kernel looks for the peer's MAC address, and gives up after a second. */
static int resolve(const struct ib_uverbs_qp_dest *peer)
{
    if (!peer->is_global)
        return EINVAL;
    if (!fakecard_arp_timeouts)
        return 0;
    fakecard_arp_timeouts--;
    fakecard_arp_waiters++;
    pthread_mutex_unlock(&kernel_lock);
    for (int waited = 0; waited < fakecard_arp_ms; waited += 5)
        usleep(5000);
    pthread_mutex_lock(&kernel_lock);
    fakecard_arp_waiters--;
    return ETIMEDOUT;
}

static int modify_qp(const struct call *call)
{
    const struct ib_uverbs_modify_qp *in = call->in;
    struct qp *qp = find(call, QP, in->qp_handle);

    if (!qp)
        return EINVAL;

    struct ib_uverbs_query_qp_resp attr = qp->attr;
#define TAKE(flag, field) (attr.field = in->attr_mask & IBV_QP_##flag ? in->field : attr.field)
    TAKE(STATE, qp_state);
    TAKE(ACCESS_FLAGS, qp_access_flags);
    TAKE(PKEY_INDEX, pkey_index);
    TAKE(PORT, port_num);
    TAKE(QKEY, qkey);
    TAKE(AV, dest);
    TAKE(PATH_MTU, path_mtu);
    TAKE(DEST_QPN, dest_qp_num);
    TAKE(RQ_PSN, rq_psn);
    TAKE(SQ_PSN, sq_psn);
    TAKE(MAX_DEST_RD_ATOMIC, max_dest_rd_atomic);
    TAKE(MAX_QP_RD_ATOMIC, max_rd_atomic);
    TAKE(MIN_RNR_TIMER, min_rnr_timer);
    TAKE(TIMEOUT, timeout);
    TAKE(RETRY_CNT, retry_cnt);
    TAKE(RNR_RETRY, rnr_retry);
#undef TAKE
    if (!may_move(qp, attr.qp_state, in->attr_mask) || !in_range(&attr))
        return EINVAL;

    int error = (in->attr_mask & IBV_QP_AV) && link_is("roce") ? resolve(&in->dest) : 0;
    if (error)
        return error;

    bool moved = attr.qp_state != qp->attr.qp_state;
    qp->attr = attr;
    if (moved && vendor.state_changed)
        vendor.state_changed(qp);
    return 0;
}

static int query_qp(const struct call *call)
{
    const struct ib_uverbs_query_qp *in = call->in;
    struct ib_uverbs_query_qp_resp *out = call->out;
    struct qp *qp = find(call, QP, in->qp_handle);

    if (!qp)
        return EINVAL;
    *out = qp->attr;
    out->cur_qp_state = out->qp_state;
    return 0;
}

static int destroy_qp(const struct call *call)
{
    return destroy(call, QP, ((const struct ib_uverbs_destroy_qp *)call->in)->qp_handle);
}

/* ---- Dispatch ---- */

#define CODE(name)          IB_USER_VERBS_CMD_##name
#define EXTENDED(name)      (IB_USER_VERBS_CMD_FLAG_EXTENDED | IB_USER_VERBS_EX_CMD_##name)
#define SIZE(name)          sizeof(struct ib_uverbs_##name)
#define WITH_REPLY(name)    name, SIZE(name), SIZE(name##_resp)
#define WITHOUT_REPLY(name) name, SIZE(name), 0

static const struct command {
    uint32_t code;
    int (*run)(const struct call *call);
    size_t in_size, out_size; /* of the common parts */
} commands[] = {
    {CODE(GET_CONTEXT), WITH_REPLY(get_context)},
    {CODE(QUERY_DEVICE), WITH_REPLY(query_device)},
    {EXTENDED(QUERY_DEVICE), WITH_REPLY(ex_query_device)},
    {CODE(QUERY_PORT), WITH_REPLY(query_port)},
    {CODE(ALLOC_PD), WITH_REPLY(alloc_pd)},
    {CODE(DEALLOC_PD), WITHOUT_REPLY(dealloc_pd)},
    {CODE(REG_MR), WITH_REPLY(reg_mr)},
    {CODE(DEREG_MR), WITHOUT_REPLY(dereg_mr)},
    {CODE(ALLOC_MW), WITH_REPLY(alloc_mw)},
    {CODE(DEALLOC_MW), WITHOUT_REPLY(dealloc_mw)},
    {CODE(CREATE_COMP_CHANNEL), WITH_REPLY(create_comp_channel)},
    {CODE(CREATE_CQ), WITH_REPLY(create_cq)},
    {CODE(DESTROY_CQ), WITH_REPLY(destroy_cq)},
    {CODE(CREATE_SRQ), WITH_REPLY(create_srq)},
    {CODE(MODIFY_SRQ), WITHOUT_REPLY(modify_srq)},
    {CODE(QUERY_SRQ), WITH_REPLY(query_srq)},
    {CODE(DESTROY_SRQ), WITH_REPLY(destroy_srq)},
    {CODE(CREATE_QP), WITH_REPLY(create_qp)},
    {CODE(MODIFY_QP), WITHOUT_REPLY(modify_qp)},
    {EXTENDED(MODIFY_QP), modify_qp, SIZE(ex_modify_qp), SIZE(ex_modify_qp_resp)},
    {CODE(QUERY_QP), WITH_REPLY(query_qp)},
    {CODE(DESTROY_QP), WITH_REPLY(destroy_qp)},
};

/* Returns 0 or an errno. It works on zeroed copies, since a provider's structures may be shorter
 * or longer than those of the headers here. */
int run_command(int device, const void *text, size_t size)
{
    enum { ROOM = 1024 };
    _Alignas(8) char in[ROOM] = {0}, out[ROOM] = {0};
    const struct ib_uverbs_cmd_hdr *header = (const void *)in;
    const struct ib_uverbs_ex_cmd_hdr *more = (const void *)(header + 1);
    const struct command *command = commands;

    if (size > ROOM)
        return EINVAL;
    memcpy(in, text, size);
    while (command->code != header->command)
        if (++command == commands + COUNT(commands))
            return EOPNOTSUPP;

    bool extended = header->command & IB_USER_VERBS_CMD_FLAG_EXTENDED;
    const char *body = extended ? (const char *)(more + 1) : (const char *)(header + 1);
    size_t common = extended ? header->out_words * 8UL : command->out_size;
    size_t total = extended ? common + more->provider_out_words * 8UL : header->out_words * 4UL;
    if (total > ROOM / 2)
        return EINVAL;

    struct call call = {device, body, body + command->in_size, out, out + ROOM / 2};
    int error = command->run(&call);
    if (!error && total) {
        /* In both forms, the reply's address follows the first header. */
        char *reply = (char *)more->response;
        memcpy(reply, call.out, common < total ? common : total);
        memcpy(reply + common, call.driver_out, common < total ? total - common : 0);
    }
    return error;
}
