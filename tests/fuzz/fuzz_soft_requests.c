/* soft0's shared ring, with the fuzzer as the requester: a real QP serves whatever it writes.
 *
 * The input is the lane's terms and then steps; seeds.py writes both. */
#include <sys/mman.h>

#include "loans.h"

enum { REGION_SIZE = 3 * SOFT_CHUNK, FIRST_LAP = SOFT_SLOTS - 4 };
enum region { OPEN, READ_ONLY, PRIVATE, OTHER_DOMAIN, REGIONS };
enum step { PACKET, NEXT_PACKET, RECEIVE, RUN, SCRIBBLE, STEPS };

static loans receives;
static fv_mr *regions[REGIONS];
static soft_lane lane;

/* The requester's end. The lane clears `twin` when it closes, and leaves the memory alone. */
static soft_tx_lane sender;
static uint64_t next_index;
static soft_packet last;

/* Each region faults, or is poison, for whatever its key does not allow. */
static void set_up(void)
{
    static const uint32_t access[] = {
        [OPEN] = ALL_ACCESS,
        [READ_ONLY] = FV_ACCESS_REMOTE_READ,
        [PRIVATE] = FV_ACCESS_LOCAL_WRITE,
        [OTHER_DOMAIN] = ALL_ACCESS,
    };
    const size_t page = (size_t)getpagesize(), stride = REGION_SIZE + 2 * page;
    fv_pd *other;

    open_loans(&receives);
    assert_ok(fv_alloc_pd(receives.host.context, &other));
    for (int i = 0; i < REGIONS; i++) {
        char *all = mmap(NULL, stride, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

        assert_ok(fv_reg_mr(i == OTHER_DOMAIN ? other : receives.host.pd, all + page, REGION_SIZE,
                            access[i], &regions[i]));
        ASAN_POISON_MEMORY_REGION(all, stride);
        if (i <= READ_ONLY)
            ASAN_UNPOISON_MEMORY_REGION(all + page, REGION_SIZE);
        if (i != OPEN)
            require(mprotect(all, stride, PROT_READ) == 0);
    }
}

/* Starts near the end of the ring's first lap, so that short inputs wrap. */
static void open_lane(const end *e, const soft_terms *terms)
{
    soft_nic *nic = fvi_soft_pin();

    memset(&lane, 0, offsetof(soft_lane, bulk));
    for (next_index = 0; next_index < FIRST_LAP; next_index++)
        lane.slots[next_index].raw.stamp = soft_stamp(next_index);
    lane.done = next_index;
    last = (soft_packet){0};
    sender.twin = fvi_soft_open_rx(&((soft_qp *)e->qp)->nic->node.self, terms, &lane);
    sender.twin->twin = &sender;
    sender.twin->cursor.index = next_index;
    fvi_soft_unpin(nic);
}

/* Keys and addresses differ from run to run, so the input names a region and an offset. */
static soft_packet take_packet(input *from)
{
    soft_packet packet = {0};
    uint64_t region = take(from, 1) % (REGIONS + 2);

    take_bytes(from, &packet, SOFT_PACKET_BYTES);
    if (region < REGIONS) {
        packet.key = fv_mr_rkey(regions[region]);
        packet.target.address += (uintptr_t)fv_mr_addr(regions[region]);
    } else {
        /* Otherwise it could guess the key of the receives, which are open to peers. */
        packet.key = region == REGIONS ? QKEY : packet.key | 1U << 31;
    }
    return packet;
}

static void write_packet(soft_packet packet)
{
    soft_slot *slot = &lane.slots[next_index % SOFT_SLOTS];

    memcpy(slot->raw.bytes, &packet, SOFT_PACKET_BYTES);
    slot->raw.stamp = soft_stamp(next_index++);
    last = packet;
}

static void write_to_lane(input *from, enum step step)
{
    soft_nic *nic = fvi_soft_pin();

    if (step == PACKET) {
        write_packet(take_packet(from));
    } else if (step == NEXT_PACKET) {
        last.body.span.offset += last.body.span.size;
        last.body.span.size = (uint32_t)take(from, 2);
        write_packet(last);
    } else if (step == SCRIBBLE) {
        size_t at = take(from, 2) % (offsetof(soft_lane, slots) + sizeof(lane.slots));

        ((uint8_t *)&lane)[at] = (uint8_t)take(from, 1);
    } else if (sender.twin) {
        fvi_soft_visit(sender.twin);
    }
    fvi_soft_unpin(nic);
}

static void collect(const end *e)
{
    fv_wc wc;

    while (assert_ok(fv_poll_cq(e->receives, 1, &wc))) {
        uint32_t room = take_back(&receives, &wc);

        require(wc.status || wc.opcode != FV_WC_RECV || wc.byte_len <= room);
        require(wc.status || wc.opcode == FV_WC_RECV || wc.byte_len <= REGION_SIZE);
    }
}

static void run_step(input *from, const end *e)
{
    enum step step = take(from, 1) % STEPS;

    if (step != RECEIVE) {
        write_to_lane(from, step);
    } else if (can_lend(&receives)) {
        uint32_t room = take(from, 3) % LOAN_SIZE;

        post_receive(e, lend(&receives, room), room);
    }
    if (step == RUN)
        collect(e);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    static const uint32_t types[] = {FV_QPT_RC, FV_QPT_UC, FV_QPT_UD};
    input from = {data, size};
    soft_terms terms;

    if (!receives.host.context)
        set_up();
    end e = make_end(&receives.host, types[take(&from, 1) % FVI_COUNT(types)], NULL);

    take_bytes(&from, &terms, sizeof(terms));
    terms.mtu %= FV_MTU_4096 + 1; /* the socket's side refuses more */
    terms.from_qp = terms.to_qp = fv_qp_num(e.qp);
    assert_ok(try_connect(&e, card_of(&e)));
    open_lane(&e, &terms);
    while (from.left)
        run_step(&from, &e);
    write_to_lane(&from, RUN);
    require(is_printable(explanation(&e)));
    flush(&e);
    collect(&e);
    require(receives.returned == receives.made);
    destroy_end(&e);
    require(!sender.twin);
    return 0;
}
