/* A libibverbs that completes each request at once, so that only its caller's time is left.
 *
 * It has one device, null0. No data moves. Each queue pair is its own peer: a send takes its oldest
 * receive. Nothing locks, and no event is ever raised. */
#include <errno.h>
#include <stdbool.h>
#include <stdlib.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include <infiniband/verbs.h>

#undef ibv_query_port
#undef ibv_reg_mr

#define DEEPEST 65536

typedef struct entry {
    uint64_t wr_id;
    uint32_t qp_num, byte_len;
    enum ibv_wc_opcode opcode;
} entry;

typedef struct ring {
    entry *each;
    uint32_t head, tail, mask;
} ring;

typedef struct null_cq {
    struct ibv_cq cq;
    ring done;
} null_cq;

typedef struct null_qp {
    struct ibv_qp qp;
    struct ibv_qp_cap cap;
    ring receives;
} null_qp;

static struct ibv_device null0 = {
    .node_type = IBV_NODE_CA,
    .transport_type = IBV_TRANSPORT_IB,
    .name = "null0",
    .dev_name = "uverbs0",
};
static const union ibv_gid own_gid = {.raw = {0xfe, 0x80, [15] = 1}};
static uint32_t last_number;

/* ---- The data path ---- */

static bool ring_init(ring *queue, uint32_t depth)
{
    uint32_t size = 1;

    while (size < depth && size < DEEPEST)
        size *= 2;
    *queue = (ring){.each = calloc(size, sizeof(entry)), .mask = size - 1};
    return queue->each;
}

static bool push(ring *queue, entry item)
{
    if (queue->tail - queue->head > queue->mask)
        return false;
    queue->each[queue->tail++ & queue->mask] = item;
    return true;
}

static const entry *pop(ring *queue)
{
    return queue->head == queue->tail ? NULL : &queue->each[queue->head++ & queue->mask];
}

static bool complete(struct ibv_cq *cq, entry item)
{
    return push(&((null_cq *)cq)->done, item);
}

static bool deliver(struct ibv_qp *qp, const struct ibv_send_wr *wr)
{
    const entry *receive = pop(&((null_qp *)qp)->receives);
    uint32_t length = wr->num_sge ? wr->sg_list->length : 0;

    return receive &&
           complete(qp->recv_cq, (entry){receive->wr_id, qp->qp_num, length, IBV_WC_RECV});
}

static int post_send(struct ibv_qp *qp, struct ibv_send_wr *wr, struct ibv_send_wr **bad_wr)
{
    for (; wr; wr = wr->next) {
        bool is_send = wr->opcode == IBV_WR_SEND;
        enum ibv_wc_opcode opcode = is_send ? IBV_WC_SEND : IBV_WC_RDMA_WRITE;

        if ((is_send && !deliver(qp, wr)) ||
            (wr->send_flags & IBV_SEND_SIGNALED &&
             !complete(qp->send_cq, (entry){wr->wr_id, qp->qp_num, 0, opcode}))) {
            *bad_wr = wr;
            return ENOMEM;
        }
    }
    return 0;
}

static int post_recv(struct ibv_qp *qp, struct ibv_recv_wr *wr, struct ibv_recv_wr **bad_wr)
{
    while (wr && push(&((null_qp *)qp)->receives, (entry){.wr_id = wr->wr_id}))
        wr = wr->next;
    *bad_wr = wr;
    return wr ? ENOMEM : 0;
}

static int poll_cq(struct ibv_cq *cq, int num_entries, struct ibv_wc *wc)
{
    const entry *item;
    int count = 0;

    while (count < num_entries && (item = pop(&((null_cq *)cq)->done)))
        wc[count++] = (struct ibv_wc){.wr_id = item->wr_id,
                                      .opcode = item->opcode,
                                      .byte_len = item->byte_len,
                                      .qp_num = item->qp_num};
    return count;
}

/* ---- Everything else, whose answers seldom depend on their arguments ---- */

#pragma GCC diagnostic ignored "-Wunused-parameter"

static int req_notify_cq(struct ibv_cq *cq, int solicited_only)
{
    return 0;
}

static int discard(void *object)
{
    free(object);
    return 0;
}

struct ibv_device **ibv_get_device_list(int *num_devices)
{
    static struct ibv_device *list[] = {&null0, NULL};

    if (num_devices)
        *num_devices = 1;
    return list;
}

void ibv_free_device_list(struct ibv_device **list)
{
}

const char *ibv_get_device_name(struct ibv_device *device)
{
    return device->name;
}

__be64 ibv_get_device_guid(struct ibv_device *device)
{
    return own_gid.global.interface_id;
}

struct ibv_context *ibv_open_device(struct ibv_device *device)
{
    struct ibv_context *context = malloc(sizeof(*context));

    if (context)
        *context = (struct ibv_context){
            .device = device,
            .ops = {.post_send = post_send,
                    .post_recv = post_recv,
                    .poll_cq = poll_cq,
                    .req_notify_cq = req_notify_cq},
            .cmd_fd = -1,
            .async_fd = eventfd(0, EFD_CLOEXEC),
            .num_comp_vectors = 1,
        };
    return context;
}

int ibv_close_device(struct ibv_context *context)
{
    close(context->async_fd);
    return discard(context);
}

int ibv_query_device(struct ibv_context *context, struct ibv_device_attr *device_attr)
{
    *device_attr = (struct ibv_device_attr){
        .max_mr_size = UINT64_MAX,
        .max_qp = DEEPEST,
        .max_qp_wr = DEEPEST,
        .max_sge = 1,
        .max_cq = DEEPEST,
        .max_cqe = DEEPEST,
        .max_mr = DEEPEST,
        .max_pd = DEEPEST,
        .max_qp_rd_atom = 16,
        .max_qp_init_rd_atom = 16,
        .atomic_cap = IBV_ATOMIC_HCA,
        .phys_port_cnt = 1,
    };
    return 0;
}

/* The caller has zeroed the struct, of which only the oldest fields are ours to write. */
int ibv_query_port(struct ibv_context *context, uint8_t port_num,
                   struct _compat_ibv_port_attr *port_attr)
{
    struct ibv_port_attr *attr = (struct ibv_port_attr *)port_attr;

    attr->state = IBV_PORT_ACTIVE;
    attr->max_mtu = attr->active_mtu = IBV_MTU_4096;
    attr->gid_tbl_len = 1;
    attr->max_msg_sz = 1 << 30;
    attr->lid = 1;
    attr->link_layer = IBV_LINK_LAYER_INFINIBAND;
    return 0;
}

int ibv_query_gid(struct ibv_context *context, uint8_t port_num, int index, union ibv_gid *gid)
{
    *gid = own_gid;
    return 0;
}

ssize_t _ibv_query_gid_table(struct ibv_context *context, struct ibv_gid_entry *entries,
                             size_t max_entries, uint32_t flags, size_t entry_size)
{
    *entries = (struct ibv_gid_entry){.gid = own_gid, .port_num = 1};
    return 1;
}

struct ibv_pd *ibv_alloc_pd(struct ibv_context *context)
{
    struct ibv_pd *pd = malloc(sizeof(*pd));

    if (pd)
        *pd = (struct ibv_pd){.context = context};
    return pd;
}

int ibv_dealloc_pd(struct ibv_pd *pd)
{
    return discard(pd);
}

struct ibv_mr *ibv_reg_mr(struct ibv_pd *pd, void *addr, size_t length, int access)
{
    struct ibv_mr *mr = malloc(sizeof(*mr));
    uint32_t key = ++last_number;

    if (mr)
        *mr = (struct ibv_mr){pd->context, pd, addr, length, .lkey = key, .rkey = key};
    return mr;
}

struct ibv_mr *ibv_reg_mr_iova2(struct ibv_pd *pd, void *addr, size_t length, uint64_t iova,
                                unsigned int access)
{
    return ibv_reg_mr(pd, addr, length, (int)access);
}

int ibv_dereg_mr(struct ibv_mr *mr)
{
    return discard(mr);
}

struct ibv_comp_channel *ibv_create_comp_channel(struct ibv_context *context)
{
    struct ibv_comp_channel *channel = malloc(sizeof(*channel));

    if (channel)
        *channel = (struct ibv_comp_channel){.context = context, .fd = eventfd(0, EFD_CLOEXEC)};
    return channel;
}

int ibv_destroy_comp_channel(struct ibv_comp_channel *channel)
{
    close(channel->fd);
    return discard(channel);
}

struct ibv_cq *ibv_create_cq(struct ibv_context *context, int cqe, void *cq_context,
                             struct ibv_comp_channel *channel, int comp_vector)
{
    null_cq *made = malloc(sizeof(*made));

    if (!made || !ring_init(&made->done, (uint32_t)cqe)) {
        free(made);
        return NULL;
    }
    made->cq = (struct ibv_cq){context, channel, cq_context, .cqe = cqe};
    return &made->cq;
}

int ibv_destroy_cq(struct ibv_cq *cq)
{
    free(((null_cq *)cq)->done.each);
    return discard(cq);
}

struct ibv_qp *ibv_create_qp(struct ibv_pd *pd, struct ibv_qp_init_attr *qp_init_attr)
{
    null_qp *made = malloc(sizeof(*made));

    if (!made || !ring_init(&made->receives, qp_init_attr->cap.max_recv_wr)) {
        free(made);
        return NULL;
    }
    made->cap = qp_init_attr->cap;
    made->qp = (struct ibv_qp){
        .context = pd->context,
        .qp_context = qp_init_attr->qp_context,
        .pd = pd,
        .send_cq = qp_init_attr->send_cq,
        .recv_cq = qp_init_attr->recv_cq,
        .qp_num = ++last_number,
        .qp_type = qp_init_attr->qp_type,
    };
    return &made->qp;
}

int ibv_modify_qp(struct ibv_qp *qp, struct ibv_qp_attr *attr, int attr_mask)
{
    if (attr_mask & IBV_QP_STATE)
        qp->state = attr->qp_state;
    return 0;
}

int ibv_query_qp(struct ibv_qp *qp, struct ibv_qp_attr *attr, int attr_mask,
                 struct ibv_qp_init_attr *init_attr)
{
    attr->qp_state = qp->state;
    attr->cap = init_attr->cap = ((null_qp *)qp)->cap;
    return 0;
}

int ibv_destroy_qp(struct ibv_qp *qp)
{
    free(((null_qp *)qp)->receives.each);
    return discard(qp);
}

/* ---- What bindings look up when they load, and no benchmark calls ---- */

static void never_called(void)
{
    abort();
}

#define ABSENT(name) void absent_##name(void) __asm__(#name) __attribute__((alias("never_called")))

ABSENT(ibv_ack_async_event);
ABSENT(ibv_ack_cq_events);
ABSENT(ibv_create_ah);
ABSENT(ibv_create_srq);
ABSENT(ibv_destroy_ah);
ABSENT(ibv_destroy_srq);
ABSENT(ibv_event_type_str);
ABSENT(ibv_get_async_event);
ABSENT(ibv_get_cq_event);
ABSENT(ibv_modify_srq);
ABSENT(ibv_query_srq);
ABSENT(ibv_wc_status_str);
