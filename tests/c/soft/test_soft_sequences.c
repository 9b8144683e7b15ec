/* Seeded sequences of valid requests. Each is played on the device under test and held against a
 * model of what memory must become. If that device is not soft0, soft0 must then give the very
 * same completions and memory. */
#include "rig.h"

/* Each side's buffer has three areas, so that no result depends on timing. */
enum {
    AREA = 420 << 10,
    SOURCE = 0,         /* never changes */
    EXPOSED = AREA,     /* the peer's writes, reads, atomics and sends act here */
    LANDING = 2 * AREA, /* results of reads and atomics */
    SIZE = 3 * AREA,
    BATCH = 12,
    BATCHES = 25,
    SEEDS = 12,
};

/* The fields of a completion that verbs define. */
typedef struct outcome {
    uint64_t wr_id;
    uint32_t opcode, byte_len, imm, flags;
} outcome;

typedef struct transcript {
    outcome outcomes[2 * BATCH * BATCHES];
    size_t count;
    unsigned char memory[2][SIZE];
} transcript;

typedef struct game {
    uint64_t random, next_id;
    host hosts[2];
    end ends[2];
    unsigned char model[2][SIZE];
    int from;
    bool has_read; /* in this batch, so later requests are fenced */
    outcome sent[BATCH], received[BATCH];
    size_t sends, receives;
} game;

static uint32_t below(game *g, uint32_t limit)
{
    return next_random(&g->random) % limit;
}

/* Often near a size at which some device changes its ways. */
static uint32_t pick_length(game *g)
{
    static const uint32_t edges[] = {1, 32, 64, 1024, 2048, 16384};

    if (below(g, 2))
        return edges[below(g, 6)] - 1 + below(g, 3);
    return below(g, (AREA / SGES) >> below(g, 12));
}

/* Spreads `length` bytes over up to SGES entries, each in its own part of the area. */
static int pick_entries(game *g, int side, size_t area, uint32_t length, fv_sge *entries)
{
    const host *h = &g->hosts[side];
    int count = 0;

    for (; length; count++) {
        uint32_t part = count == SGES - 1 || below(g, 2) ? length : 1 + below(g, length);
        size_t at = area + (size_t)count * (AREA / SGES) + below(g, AREA / SGES - part + 1);

        entries[count] = (fv_sge){(uintptr_t)h->memory + at, part, fv_mr_lkey(h->mr)};
        length -= part;
    }
    return count;
}

static void model_copy(game *g, int side, const fv_sge *entries, int count, unsigned char *bytes,
                       bool into_entries)
{
    for (int i = 0; i < count; bytes += entries[i++].length) {
        unsigned char *at = g->model[side] + (entries[i].addr - (uintptr_t)g->hosts[side].memory);

        memcpy(into_entries ? at : bytes, into_entries ? bytes : at, entries[i].length);
    }
}

static void plan_receive(game *g, const fv_send_wr *wr, uint32_t length)
{
    static unsigned char bytes[AREA];
    bool is_send = wr->opcode != FV_WR_RDMA_WRITE_WITH_IMM, has_imm = wr->opcode != FV_WR_SEND;
    fv_sge entries[SGES];
    fv_recv_wr receive = {.wr_id = g->next_id++, .sg_list = entries}, *bad;

    if (is_send) {
        receive.num_sge = pick_entries(g, !g->from, EXPOSED, length, entries);
        model_copy(g, g->from, wr->sg_list, wr->num_sge, bytes, false);
        model_copy(g, !g->from, entries, receive.num_sge, bytes, true);
    }
    assert_ok(fv_post_recv(g->ends[!g->from].qp, &receive, &bad));
    g->received[g->receives++] = (outcome){
        receive.wr_id, is_send ? FV_WC_RECV : FV_WC_RECV_RDMA_WITH_IMM, length,
        has_imm ? wr->imm_data_invalidated_rkey_union.imm_data : 0, has_imm ? FV_WC_WITH_IMM : 0};
}

static outcome plan_atomic(game *g, fv_send_wr *wr)
{
    const end *e = &g->ends[g->from];
    size_t at = EXPOSED + 8 * below(g, 16);
    uint64_t old, new, operand = (uint64_t)next_random(&g->random) << 32 | below(g, 9);
    bool adds = wr->opcode == FV_WR_ATOMIC_FETCH_AND_ADD;

    memcpy(&old, g->model[!g->from] + at, 8);
    wr->wr.atomic = (fv_send_wr_atomic){e->peer.address + at, adds ? operand : old + below(g, 2),
                                        operand, e->peer.rkey};
    new = adds ? old + operand : wr->wr.atomic.compare_add == old ? operand : old;
    memcpy(g->model[!g->from] + at, &new, 8);
    wr->num_sge = 1;
    wr->sg_list[0] = (fv_sge){(uintptr_t)e->host->memory + LANDING + 8 * (size_t)below(g, 100), 8,
                              fv_mr_lkey(e->host->mr)};
    model_copy(g, g->from, wr->sg_list, 1, (unsigned char *)&old, true);
    return (outcome){.opcode = adds ? FV_WC_FETCH_ADD : FV_WC_COMP_SWAP, .byte_len = 8};
}

static outcome plan_transfer(game *g, fv_send_wr *wr)
{
    const card *peer = &g->ends[g->from].peer;
    uint32_t length = pick_length(g);
    size_t at = EXPOSED + below(g, AREA - length);
    bool reads = wr->opcode == FV_WR_RDMA_READ;
    bool sends = wr->opcode == FV_WR_SEND || wr->opcode == FV_WR_SEND_WITH_IMM;

    wr->num_sge = pick_entries(g, g->from, reads ? LANDING : SOURCE, length, wr->sg_list);
    wr->wr.rdma = (fv_send_wr_rdma){peer->address + at, peer->rkey};
    if (!sends)
        model_copy(g, g->from, wr->sg_list, wr->num_sge, g->model[!g->from] + at, reads);
    if (reads)
        return (outcome){.opcode = FV_WC_RDMA_READ, .byte_len = length};
    if (length <= INLINE && below(g, 2))
        wr->send_flags |= FV_SEND_INLINE;
    if (wr->opcode != FV_WR_RDMA_WRITE)
        plan_receive(g, wr, length);
    return (outcome){.opcode = sends ? FV_WC_SEND : FV_WC_RDMA_WRITE};
}

static void plan_request(game *g, fv_send_wr *wr, fv_sge *entries, bool last)
{
    outcome expected;

    *wr = (fv_send_wr){.wr_id = g->next_id++, .sg_list = entries};
    wr->opcode = below(g, FV_WR_ATOMIC_FETCH_AND_ADD + 1);
    wr->imm_data_invalidated_rkey_union.imm_data = next_random(&g->random);
    wr->send_flags =
        (last || below(g, 2) ? FV_SEND_SIGNALED : 0) | (g->has_read ? FV_SEND_FENCE : 0);
    expected = wr->opcode > FV_WR_RDMA_READ ? plan_atomic(g, wr) : plan_transfer(g, wr);
    expected.wr_id = wr->wr_id;
    g->has_read |= wr->opcode >= FV_WR_RDMA_READ;
    if (wr->send_flags & FV_SEND_SIGNALED)
        g->sent[g->sends++] = expected;
}

static void collect(fv_cq *cq, const outcome *expected, size_t count, transcript *seen)
{
    for (size_t i = 0; i < count; i++) {
        fv_wc wc = await(cq);
        uint32_t flags = wc.opcode & FV_WC_RECV ? wc.wc_flags & FV_WC_WITH_IMM : 0;
        outcome got = {wc.wr_id, wc.opcode, wc.opcode > FV_WC_RDMA_WRITE ? wc.byte_len : 0,
                       flags ? wc.imm_data_invalidated_rkey_union.imm_data : 0, flags};

        assert_int_equal(wc.status, FV_WC_SUCCESS);
        assert_memory_equal(&got, &expected[i], sizeof got);
        seen->outcomes[seen->count++] = got;
    }
}

static void play_batch(game *g, transcript *seen)
{
    fv_send_wr batch[BATCH];
    fv_sge entries[BATCH][SGES];
    uint32_t count = 1 + below(g, BATCH), start = 0;

    g->from = (int)below(g, 2);
    g->has_read = false;
    g->sends = g->receives = 0;
    for (uint32_t i = 0; i < count; i++) {
        plan_request(g, &batch[i], entries[i], i == count - 1);
        if (i < count - 1 && below(g, 2)) {
            batch[i].next = &batch[i + 1];
        } else {
            post(&g->ends[g->from], &batch[start]);
            start = i + 1;
        }
    }
    collect(g->ends[g->from].sends, g->sent, g->sends, seen);
    collect(g->ends[!g->from].receives, g->received, g->receives, seen);
}

static void play(const char *device, uint64_t seed, transcript *seen)
{
    static game g;

    memset(&g, 0, sizeof g);
    memset(seen, 0, sizeof *seen);
    g.random = seed;
    for (int side = 0; side < 2; side++) {
        g.hosts[side] = open_host(device, SIZE);
        g.ends[side] = make_end(&g.hosts[side], FV_QPT_RC, NULL);
        fill_randomly(g.model[side], SIZE, 2 * seed + (uint64_t)side);
        memcpy(g.hosts[side].memory, g.model[side], SIZE);
    }
    connect_pair(&g.ends[0], &g.ends[1]);
    for (int batch = 0; batch < BATCHES; batch++)
        play_batch(&g, seen);
    for (int side = 0; side < 2; side++) {
        memcpy(seen->memory[side], g.hosts[side].memory, SIZE);
        assert_int_equal(memcmp(seen->memory[side], g.model[side], SIZE), 0);
        destroy_end(&g.ends[side]);
        close_host(&g.hosts[side]);
    }
}

TEST(valid_sequences_give_the_same_completions_and_memory)
{
    static transcript theirs, ours;
    bool is_soft = !strcmp(test_device_name(), "soft0");
    size_t total = 0;

    for (uint64_t seed = 1; seed <= (is_soft ? 10 * SEEDS : SEEDS); seed++) {
        play(test_device_name(), seed, &theirs);
        total += theirs.count;
        if (is_soft)
            continue;
        play("soft0", seed, &ours);
        assert_int_equal(memcmp(&ours, &theirs, sizeof ours), 0);
    }
    print_message("%zu completions\n", total);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(valid_sequences_give_the_same_completions_and_memory),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
