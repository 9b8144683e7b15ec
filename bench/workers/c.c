/* The worker for C: raw libibverbs, level 1 and level 2, each on a queue pair that is its own peer.
 * bench/worker.py describes what a worker reads and prints. */
#include <pthread.h>
#include <string.h>
#include <unistd.h>

#include <infiniband/verbs.h>

#include "../program.h"
#include "../timing.h"

enum { SIZE = 256, SLOTS = 4096, DEPTH = 128, CHAIN = 32, MOST_CONNECTIONS = 256 };

static fv_device *device;
static fv_region *source, *target;
static fv_remote_region remote;
static fv_connection *connections[MOST_CONNECTIONS];

/* Level 1's handles are the native pointers, so raw libibverbs and level 1 share this. */
static struct {
    struct ibv_qp *qp;
    struct ibv_cq *cq;
    uint64_t address;
    uint32_t lkey;
} raw;

/* Visits every slot of a region, far from the one before. */
static uint64_t scattered(uint64_t turn)
{
    return turn * 1237 % SLOTS * SIZE;
}

/* ---- Setting up ---- */

static void connect_to_itself(fv_qp *qp)
{
    fv_device_info info;

    check(fv_device_query(device, &info, sizeof(info)));

    fv_qp_attr attr = {
        .qp_state = FV_QPS_INIT,
        .port_num = (uint8_t)info.port,
        .qp_access_flags = FV_ACCESS_REMOTE_WRITE,
        .path_mtu = FV_MTU_1024,
        .dest_qp_num = fv_qp_num(qp),
        .ah_attr = {.grh = {.dgid = info.gid,
                            .sgid_index = (uint8_t)info.gid_index,
                            .hop_limit = 1},
                    .dlid = (uint16_t)info.lid,
                    .is_global = !info.lid,
                    .port_num = (uint8_t)info.port},
        .min_rnr_timer = 12,
        .timeout = 18,
        .retry_cnt = 6,
    };

    check(
        fv_modify_qp(qp, &attr, FV_QP_STATE | FV_QP_PKEY_INDEX | FV_QP_PORT | FV_QP_ACCESS_FLAGS));
    attr.qp_state = FV_QPS_RTR;
    check(fv_modify_qp(qp, &attr,
                       FV_QP_STATE | FV_QP_AV | FV_QP_PATH_MTU | FV_QP_DEST_QPN | FV_QP_RQ_PSN |
                           FV_QP_MAX_DEST_RD_ATOMIC | FV_QP_MIN_RNR_TIMER));
    attr.qp_state = FV_QPS_RTS;
    check(fv_modify_qp(qp, &attr,
                       FV_QP_STATE | FV_QP_SQ_PSN | FV_QP_MAX_QP_RD_ATOMIC | FV_QP_TIMEOUT |
                           FV_QP_RETRY_CNT | FV_QP_RNR_RETRY));
}

static void set_up(const char *name)
{
    const size_t length = (size_t)SLOTS * SIZE;
    fv_cq *cq;
    fv_qp *qp;
    fv_mr *mr;

    check(fv_device_open(name, NULL, &device));
    check(fv_region_alloc(device, length, 0, &source));
    check(fv_region_alloc(device, length, FV_REMOTE_WRITE, &target));
    check(fv_region_remote(target, &remote));
    check(fv_reg_mr(fv_device_pd(device), fv_region_data(source), length, 0, &mr));
    check(fv_create_cq(fv_device_context(device), DEPTH, NULL, NULL, 0, &cq));

    fv_qp_init init = {
        .send_cq = cq,
        .recv_cq = cq,
        .cap = {.max_send_wr = DEPTH, .max_recv_wr = 1, .max_send_sge = 1, .max_recv_sge = 1},
        .qp_type = FV_QPT_RC,
        .comp_mask = FV_QP_INIT_ATTR_PD,
        .pd = fv_device_pd(device),
    };

    check(fv_create_qp(fv_device_context(device), &init, &qp));
    connect_to_itself(qp);
    raw.qp = (struct ibv_qp *)qp;
    raw.cq = (struct ibv_cq *)cq;
    raw.address = (uintptr_t)fv_region_data(source);
    raw.lkey = fv_mr_lkey(mr);
}

/* With small messages, all of them fit the usual limit of locked memory. */
static void open_connections(uint64_t count)
{
    const fv_connection_options options = {.size = sizeof(options), .max_message = 8};
    fv_endpoint endpoint;

    require(count <= MOST_CONNECTIONS, "too many connections");
    for (uint64_t i = 0; i < count; i++) {
        if (connections[i])
            continue;
        check(fv_connection_create(device, &options, &connections[i]));
        check(fv_connection_endpoint(connections[i], &endpoint));
        check(fv_connection_connect(connections[i], &endpoint));
    }
}

static fv_batch make_batch(uint64_t count)
{
    uint64_t *offsets = malloc(2 * count * sizeof(*offsets));

    require(offsets, "out of memory");
    for (uint64_t i = 0; i < count; i++) {
        offsets[i] = scattered(i);
        offsets[count + i] = scattered(i + 1);
    }
    return (fv_batch){count, offsets, offsets + count, NULL, SIZE};
}

/* ---- The cases. Each makes `count` writes or batches. ---- */

static void raw_write(uint64_t count, const fv_batch *batch)
{
    (void)batch;
    for (uint64_t i = 0; i < count; i++) {
        struct ibv_sge sge = {raw.address + scattered(i), SIZE, raw.lkey};
        struct ibv_send_wr *bad, wr = {.wr_id = i,
                                       .sg_list = &sge,
                                       .num_sge = 1,
                                       .opcode = IBV_WR_RDMA_WRITE,
                                       .send_flags = IBV_SEND_SIGNALED,
                                       .wr.rdma = {remote.address + scattered(i), remote.rkey}};
        struct ibv_wc wc;
        int found;

        require(!ibv_post_send(raw.qp, &wr, &bad), "cannot post");
        while (!(found = ibv_poll_cq(raw.cq, 1, &wc))) {
        }
        require(found > 0 && !wc.status, "a write failed");
    }
}

static void level1_write(uint64_t count, const fv_batch *batch)
{
    (void)batch;
    for (uint64_t i = 0; i < count; i++) {
        fv_sge sge = {raw.address + scattered(i), SIZE, raw.lkey};
        fv_send_wr *bad, wr = {.wr_id = i,
                               .sg_list = &sge,
                               .num_sge = 1,
                               .opcode = FV_WR_RDMA_WRITE,
                               .send_flags = FV_SEND_SIGNALED,
                               .wr.rdma = {remote.address + scattered(i), remote.rkey}};
        fv_wc wc;
        int found;

        require(!fv_post_send((fv_qp *)raw.qp, &wr, &bad), "cannot post");
        while (!(found = fv_poll_cq((fv_cq *)raw.cq, 1, &wc))) {
        }
        require(found > 0 && !wc.status, "a write failed");
    }
}

/* Returns how many writes are known to have finished; it was `done`. */
static uint64_t raw_reap(uint64_t done)
{
    struct ibv_wc wcs[DEPTH / CHAIN];
    int found = ibv_poll_cq(raw.cq, DEPTH / CHAIN, wcs);

    require(found >= 0, "cannot poll");
    for (int i = 0; i < found; i++) {
        require(!wcs[i].status, "a write failed");
        done = wcs[i].wr_id;
    }
    return done;
}

/* As an expert would write it: in chains, of which only the last request is signalled. */
static void raw_chains(fv_batch batch)
{
    const uint64_t here = raw.address, there = remote.address;
    const uint32_t lkey = raw.lkey, rkey = remote.rkey;
    struct ibv_send_wr wrs[CHAIN], *bad;
    struct ibv_sge sges[CHAIN];
    uint64_t posted = 0, done = 0;

    while (posted < batch.count) {
        int n = 0;

        for (; n < CHAIN && posted < batch.count; n++, posted++) {
            sges[n] = (struct ibv_sge){here + batch.offsets[posted], (uint32_t)batch.length, lkey};
            wrs[n].wr_id = posted + 1;
            wrs[n].next = &wrs[n + 1];
            wrs[n].sg_list = &sges[n];
            wrs[n].num_sge = 1;
            wrs[n].opcode = IBV_WR_RDMA_WRITE;
            wrs[n].send_flags = 0;
            wrs[n].wr.rdma.remote_addr = there + batch.remote_offsets[posted];
            wrs[n].wr.rdma.rkey = rkey;
        }
        wrs[n - 1].next = NULL;
        wrs[n - 1].send_flags = IBV_SEND_SIGNALED;
        while (posted - done > DEPTH)
            done = raw_reap(done);
        require(!ibv_post_send(raw.qp, wrs, &bad), "cannot post");
    }
    while (done < posted)
        done = raw_reap(done);
}

static void raw_batch(uint64_t count, const fv_batch *batch)
{
    while (count--)
        raw_chains(*batch);
}

static void finish(fv_connection *connection, int64_t ticket)
{
    check(fv_connection_wait(connection, check(ticket), FV_FOREVER));
}

static void level2_batch(uint64_t count, const fv_batch *batch)
{
    while (count--)
        finish(connections[0], fv_connection_write_many(connections[0], source, 0, remote.length,
                                                        &remote, batch, 0, 0));
}

/* Each of the first `batch->count` connections takes its turn. */
static void level2_write(uint64_t count, const fv_batch *batch)
{
    for (uint64_t i = 0; count--;)
        for (fv_connection **each = connections; each < connections + batch->count; each++, i++)
            finish(*each, fv_connection_write(*each, source, scattered(i), SIZE, &remote,
                                              scattered(i), 0, 0));
}

typedef struct writer {
    pthread_t thread;
    fv_connection *connection;
    uint64_t count, cpu;
} writer;

static void *write_alone(void *argument)
{
    const writer self = *(writer *)argument;

    pin(self.cpu);
    for (uint64_t i = 0; i < self.count; i++)
        finish(self.connection, fv_connection_write(self.connection, source, scattered(i), SIZE,
                                                    &remote, scattered(i), 0, 0));
    return NULL;
}

/* Each of those has a thread, and one of the runner's CPUs, since this process is pinned. */
static void threads(uint64_t count, const fv_batch *batch)
{
    writer writers[MOST_CONNECTIONS];
    uint64_t started = 0;
    cpu_set_t cpus;

    require(!sched_getaffinity(getppid(), sizeof(cpus), &cpus), "cannot list the CPUs");
    for (uint64_t cpu = 0; cpu < CPU_SETSIZE && started < batch->count; cpu++) {
        writer *next = &writers[started];

        if (!CPU_ISSET(cpu, &cpus))
            continue;
        *next = (writer){.connection = connections[started++], .count = count, .cpu = cpu};
        require(!pthread_create(&next->thread, NULL, write_alone, next), "cannot start a thread");
    }
    require(started == batch->count, "there are more threads than CPUs");
    while (started--)
        pthread_join(writers[started].thread, NULL);
}

/* ---- Measuring ---- */

/* The memory that is resident and belongs to no file. */
static double resident_bytes(void)
{
    FILE *file = fopen("/proc/self/smaps_rollup", "r");
    char line[256];
    double kib = 0;

    require(file, "cannot read /proc/self/smaps_rollup");
    while (!kib && fgets(line, sizeof(line), file))
        if (!strncmp(line, "Anonymous:", 10))
            kib = strtod(line + 10, NULL);
    fclose(file);
    return kib * 1024;
}

static const struct test {
    const char *name;
    void (*run)(uint64_t count, const fv_batch *batch);
    double (*meter)(void);
} tests[] = {
    {"raw_write", raw_write, nanoseconds},          {"raw_batch", raw_batch, nanoseconds},
    {"level1_write", level1_write, nanoseconds},    {"level2_write", level2_write, nanoseconds},
    {"level2_batch", level2_batch, nanoseconds},    {"write_memory", level2_write, resident_bytes},
    {"batch_memory", level2_batch, resident_bytes}, {"threads", threads, nanoseconds},
};

static const struct test *find(const char *name)
{
    for (size_t i = 0; name && i < sizeof(tests) / sizeof(tests[0]); i++)
        if (!strcmp(tests[i].name, name))
            return &tests[i];
    require(false, "no such case");
    return NULL;
}

/* The runner's first sample, which it discards, is the one that opens connections. */
static double measure(const struct test *test, uint64_t count, uint64_t width)
{
    fv_batch batch = make_batch(width);

    if (test->run == level2_batch)
        open_connections(1);

    double before = test->meter();

    if (test->run == level2_write || test->run == threads)
        open_connections(width);
    test->run(count, &batch);

    double after = test->meter();

    free((void *)batch.offsets);
    return (after - before) / (double)(count * width);
}

int main(int argc, char **argv)
{
    char line[128], port[FV_NAME_MAX + 8];

    require(argc == 4, "usage: bench_c DEVICE PORT GID_INDEX");
    snprintf(port, sizeof(port), "%s:%s", argv[1], argv[2]);
    set_up(port);
    while (fgets(line, sizeof(line), stdin)) {
        char *rest;
        const struct test *test = find(strtok_r(line, " ", &rest));
        uint64_t count = strtoull(rest, &rest, 10), width = strtoull(rest, NULL, 10);

        require(count && width, "a case needs a count and a width");
        printf("%f\n", measure(test, count, width));
        fflush(stdout);
    }
    fv_device_close(device);
}
