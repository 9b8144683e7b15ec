/* Completion queues and channels. */
#include <fcntl.h>
#include <unistd.h>

#include "recording.h"

/* What every completion of an extended queue carries. */
#define TIMESTAMP 0x1122334455667788
#define WALLCLOCK 1700000000123456789
#define CVLAN     0x123
#define FLOW_TAG  0x456
#define TM_TAG    0x789

typedef struct entry {
    struct ibv_wc wc;
    recorded_qp *qp;
    uint32_t slots;
} entry;

typedef struct recorded_cq {
    struct ibv_cq_ex ex;
    struct ibv_wc current;
    bool is_armed, has_overrun;
    size_t head, count, room;
    entry entries[];
} recorded_cq;

/* A pipe that carries the addresses of queues. */
typedef struct recorded_channel {
    struct ibv_comp_channel channel;
    int write_fd;
} recorded_channel;

struct ibv_comp_channel *ibv_create_comp_channel(struct ibv_context *context)
{
    recorded_channel *made = make(RECORD("create_comp_channel", P(context)), sizeof(*made));
    int fds[2];

    if (!made)
        return NULL;
    if (pipe2(fds, O_CLOEXEC)) {
        destroy(0, made);
        return NULL;
    }
    *made = (recorded_channel){{.context = context, .fd = fds[0]}, fds[1]};
    return &made->channel;
}

int ibv_destroy_comp_channel(struct ibv_comp_channel *channel)
{
    int errnum = RECORD("destroy_comp_channel", P(channel));

    if (errnum)
        return errnum;
    close(channel->fd);
    close(((recorded_channel *)channel)->write_fd);
    return destroy(0, channel);
}

int ibv_get_cq_event(struct ibv_comp_channel *channel, struct ibv_cq **cq, void **cq_context)
{
    if (read(channel->fd, cq, sizeof(void *)) != sizeof(void *))
        return -1;
    *cq_context = (*cq)->cq_context;
    return 0;
}

void ibv_ack_cq_events(struct ibv_cq *cq, unsigned int nevents)
{
    RECORD("ack_cq_events", P(cq), nevents);
}

static int req_notify_cq(struct ibv_cq *cq, int solicited_only)
{
    lock();
    ((recorded_cq *)cq)->is_armed = true;
    unlock();
    return RECORD("req_notify_cq", P(cq), solicited_only);
}

void complete(struct ibv_cq *cq, const struct ibv_wc *wc, recorded_qp *qp, uint32_t slots)
{
    recorded_cq *queue = (recorded_cq *)cq;

    if (queue->count == queue->room)
        queue->has_overrun = true;
    else
        queue->entries[(queue->head + queue->count++) % queue->room] = (entry){*wc, qp, slots};
    if (queue->is_armed && cq->channel)
        queue->is_armed =
            write(((recorded_channel *)cq->channel)->write_fd, &cq, sizeof(void *)) < 0;
}

void forget_completions(struct ibv_cq *cq, const recorded_qp *qp)
{
    recorded_cq *queue = (recorded_cq *)cq;

    for (size_t i = 0; queue && i < queue->count; i++) {
        entry *at = &queue->entries[(queue->head + i) % queue->room];

        if (at->qp == qp)
            at->qp = NULL;
    }
}

static int poll_cq(struct ibv_cq *cq, int num_entries, struct ibv_wc *wc)
{
    recorded_cq *queue = (recorded_cq *)cq;

    lock();
    int taken = queue->has_overrun ? -EOVERFLOW : -injected_errno("poll_cq");

    for (; taken >= 0 && taken < num_entries && queue->count; queue->count--) {
        const entry *next = &queue->entries[queue->head];

        wc[taken++] = next->wc;
        if (next->qp)
            next->qp->sends_held -= next->slots;
        queue->head = (queue->head + 1) % queue->room;
    }
    unlock();
    return taken;
}

static int next_poll(struct ibv_cq_ex *cq)
{
    struct ibv_wc *wc = &((recorded_cq *)cq)->current;
    int taken = poll_cq(ibv_cq_ex_to_cq(cq), 1, wc);

    cq->wr_id = wc->wr_id;
    cq->status = wc->status;
    return taken > 0 ? 0 : taken == 0 ? ENOENT : -taken;
}

static int start_poll(struct ibv_cq_ex *cq, struct ibv_poll_cq_attr *attr)
{
    return attr->comp_mask ? EINVAL : next_poll(cq);
}

static void end_poll(struct ibv_cq_ex *cq)
{
    RECORD("end_poll", P(cq));
}

#define READER(type, field, value)                                                                 \
    static type read_##field(struct ibv_cq_ex *cq)                                                 \
    {                                                                                              \
        const struct ibv_wc *wc = &((recorded_cq *)cq)->current;                                   \
        (void)wc;                                                                                  \
        return value;                                                                              \
    }

READER(enum ibv_wc_opcode, opcode, wc->opcode)
READER(uint32_t, vendor_err, wc->vendor_err)
READER(uint32_t, byte_len, wc->byte_len)
READER(uint32_t, qp_num, wc->qp_num)
READER(unsigned, wc_flags, wc->wc_flags)
READER(uint64_t, completion_ts, TIMESTAMP)
READER(uint64_t, completion_wallclock_ns, WALLCLOCK)
READER(__be32, imm_data, 0x51)
READER(uint32_t, src_qp, 0x52)
READER(uint32_t, slid, 0x53)
READER(uint8_t, sl, 0x54)
READER(uint8_t, dlid_path_bits, 0x55)
READER(uint16_t, cvlan, CVLAN)
READER(uint32_t, flow_tag, FLOW_TAG)

static void read_tm_info(struct ibv_cq_ex *cq, struct ibv_wc_tm_info *tm_info)
{
    (void)cq;
    *tm_info = (struct ibv_wc_tm_info){.tag = TM_TAG, .priv = 1};
}

static struct ibv_cq_ex *make_cq(int errnum, struct ibv_context *context,
                                 const struct ibv_cq_init_attr_ex *attr)
{
    if (!errnum && (attr->cqe < 1 || attr->cqe > config_of(context)->max_cqe))
        errnum = EINVAL;
    recorded_cq *cq = make(errnum, sizeof(*cq) + attr->cqe * sizeof(entry));
    uint64_t flags = attr->wc_flags;

    if (!cq)
        return NULL;
    cq->room = attr->cqe;
    cq->ex = (struct ibv_cq_ex){
        .context = context,
        .channel = attr->channel,
        .cq_context = attr->cq_context,
        .cqe = (int)attr->cqe,
        .start_poll = start_poll,
        .next_poll = next_poll,
        .end_poll = end_poll,
        .read_opcode = read_opcode,
        .read_vendor_err = read_vendor_err,
        .read_wc_flags = read_wc_flags,
        .read_byte_len = flags & IBV_WC_EX_WITH_BYTE_LEN ? read_byte_len : NULL,
        .read_qp_num = flags & IBV_WC_EX_WITH_QP_NUM ? read_qp_num : NULL,
        .read_imm_data = flags & IBV_WC_EX_WITH_IMM ? read_imm_data : NULL,
        .read_src_qp = flags & IBV_WC_EX_WITH_SRC_QP ? read_src_qp : NULL,
        .read_slid = flags & IBV_WC_EX_WITH_SLID ? read_slid : NULL,
        .read_sl = flags & IBV_WC_EX_WITH_SL ? read_sl : NULL,
        .read_dlid_path_bits = flags & IBV_WC_EX_WITH_DLID_PATH_BITS ? read_dlid_path_bits : NULL,
        .read_completion_ts =
            flags & IBV_WC_EX_WITH_COMPLETION_TIMESTAMP ? read_completion_ts : NULL,
        .read_completion_wallclock_ns = flags & IBV_WC_EX_WITH_COMPLETION_TIMESTAMP_WALLCLOCK
                                            ? read_completion_wallclock_ns
                                            : NULL,
        .read_cvlan = flags & IBV_WC_EX_WITH_CVLAN ? read_cvlan : NULL,
        .read_flow_tag = flags & IBV_WC_EX_WITH_FLOW_TAG ? read_flow_tag : NULL,
        .read_tm_info = flags & IBV_WC_EX_WITH_TM_INFO ? read_tm_info : NULL,
    };
    return &cq->ex;
}

struct ibv_cq *ibv_create_cq(struct ibv_context *context, int cqe, void *cq_context,
                             struct ibv_comp_channel *channel, int comp_vector)
{
    const struct ibv_cq_init_attr_ex attr = {
        .cqe = (uint32_t)cqe, .cq_context = cq_context, .channel = channel};
    int errnum = RECORD("create_cq", cqe, P(cq_context), P(channel), comp_vector);

    return ibv_cq_ex_to_cq(make_cq(errnum, context, &attr));
}

static struct ibv_cq_ex *create_cq_ex(struct ibv_context *context, struct ibv_cq_init_attr_ex *attr)
{
    return make_cq(RECORD("create_cq_ex", attr->cqe, P(attr->cq_context), P(attr->channel),
                          attr->comp_vector, attr->wc_flags, attr->comp_mask, attr->flags,
                          P(attr->parent_domain)),
                   context, attr);
}

static int modify_cq(struct ibv_cq *cq, struct ibv_modify_cq_attr *attr)
{
    return RECORD("modify_cq", P(cq), attr->attr_mask, attr->moderate.cq_count,
                  attr->moderate.cq_period);
}

int ibv_destroy_cq(struct ibv_cq *cq)
{
    return destroy(RECORD("destroy_cq", P(cq)), cq);
}

void add_cq_ops(struct verbs_context *ops)
{
    ops->create_cq_ex = create_cq_ex;
    ops->modify_cq = modify_cq;
    ops->context.ops.poll_cq = poll_cq;
    ops->context.ops.req_notify_cq = req_notify_cq;
}
