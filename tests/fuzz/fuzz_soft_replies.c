/* soft0's shared ring, with the fuzzer as the responder: a real QP reads whatever it answers.
 *
 * The input is a read depth and then steps; seeds.py writes them. */
#include "loans.h"

enum step { POST, ACKNOWLEDGE, REFUSE, RECEIPT, SCRIBBLE, STEPS };

static loans requests;
static bool has_failed;

/* Takes the place of the lane's real lane. */
static void take_over_lane(const end *e)
{
    soft_nic *nic = fvi_soft_pin();
    soft_tx_lane *out = ((soft_qp *)e->qp)->tx;

    fvi_soft_refuse_lane(out->twin, 0, "");
    memset(out->lane, 0, offsetof(soft_lane, slots));
    fvi_soft_unpin(nic);
}

static void post_request(input *from, const end *e)
{
    static const uint32_t opcodes[] = {FV_WR_SEND, FV_WR_RDMA_WRITE, FV_WR_RDMA_READ,
                                       FV_WR_ATOMIC_FETCH_AND_ADD};
    uint32_t opcode = opcodes[take(from, 1) % FVI_COUNT(opcodes)];
    uint32_t length = take(from, 3) % LOAN_SIZE;

    if (opcode == FV_WR_ATOMIC_FETCH_AND_ADD)
        length = sizeof(uint64_t);
    if (can_lend(&requests))
        post(e, request(e, opcode, lend(&requests, length), length));
}

static void answer(input *from, const end *e, enum step step)
{
    soft_nic *nic = fvi_soft_pin();
    soft_tx_lane *out = ((soft_qp *)e->qp)->tx;

    if (!out) {
        from->left = 0;
    } else if (step == ACKNOWLEDGE) {
        out->lane->done += (uint64_t)(int8_t)take(from, 1);
    } else if (step == REFUSE) {
        out->lane->refusal = (uint32_t)take(from, 1);
        take_bytes(from, out->lane->reason, take(from, 1) + 1);
    } else if (step == RECEIPT) {
        fvi_soft_take_receipt(soft_qp_of(out),
                              soft_make_receipt(out->terms.lane_id, take(from, 1)));
    } else {
        size_t at = take(from, 2) % offsetof(soft_lane, bulk);

        ((uint8_t *)out->lane)[at] = (uint8_t)take(from, 1);
    }
    fvi_soft_unpin(nic);
}

static void collect(const end *e)
{
    fv_wc wc;

    while (assert_ok(fv_poll_cq(e->sends, 1, &wc))) {
        uint32_t length = take_back(&requests, &wc);

        require(!has_failed || wc.status == FV_WC_WR_FLUSH_ERR);
        require(wc.status ? fvi_soft_status_name(wc.status) != NULL : wc.byte_len == length);
        has_failed |= wc.status != FV_WC_SUCCESS;
    }
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    input from = {data, size};

    if (!requests.host.context)
        open_loans(&requests);
    end e = make_end(&requests.host, FV_QPT_RC, NULL);

    e.attr.max_rd_atomic = (uint8_t)(1 + take(&from, 1) % LOANS);
    assert_ok(try_connect(&e, card_of(&e)));
    take_over_lane(&e);
    has_failed = false;
    while (from.left) {
        uint64_t choice = take(&from, 1);

        if (choice % STEPS == POST)
            post_request(&from, &e);
        else
            answer(&from, &e, choice % STEPS);
        if (choice < 128)
            collect(&e);
    }
    require(is_printable(explanation(&e)));
    flush(&e);
    collect(&e);
    require(requests.returned == requests.made);
    destroy_end(&e);
    return 0;
}
