/* soft0's socket, with the fuzzer as another process: it greets, offers lanes and declines them,
 * with descriptors of every wrong kind attached.
 *
 * The input is steps; seeds.py writes them. */
#include <fcntl.h>
#include <sys/un.h>

#include "fuzz.h"
#include "soft/rig.h"
#include "soft/shm/memfd.h"
#include "soft/shm/peer.h"
#include "soft/transport/progress.h"
#include "soft/transport/qp.h"

enum step { NOTE, POST, RUN, STEPS };
enum attachment { BELL, LANE, UNSEALED, NOT_MEMORY, ATTACHMENTS };
enum { STEPS_MAX = 32, SIZE = 4096 };

static host ours;
static end bystander;
static soft_lane *lane;
static int attachments[ATTACHMENTS];
static uint16_t peer_node;

static int call(void)
{
    soft_nic *nic = fvi_soft_pin();
    struct sockaddr_un name;
    socklen_t length = sizeof(name);
    int fd = socket(AF_UNIX, SOCK_SEQPACKET | SOCK_NONBLOCK, 0);

    require(getsockname(nic->node.listen_fd, (struct sockaddr *)&name, &length) == 0);
    require(__real_connect(fd, (struct sockaddr *)&name, length) == 0);
    fvi_soft_serve_sockets(&nic->node);
    fvi_soft_unpin(nic);
    return fd;
}

/* Sends under the NIC's lock and serves at once, so the device's thread finds nothing to do. */
static void tell(int fd, const void *bytes, size_t size, const int *attached, size_t count)
{
    union {
        struct cmsghdr header;
        char room[CMSG_SPACE(2 * sizeof(int))];
    } control = {{CMSG_LEN(count * sizeof(int)), SOL_SOCKET, SCM_RIGHTS}};
    struct msghdr message = {.msg_iov = &(struct iovec){(void *)bytes, size},
                             .msg_iovlen = 1,
                             .msg_control = &control,
                             .msg_controllen = count ? CMSG_SPACE(count * sizeof(int)) : 0};
    soft_nic *nic = fvi_soft_pin();

    memcpy(control.room + CMSG_LEN(0), attached, count * sizeof(int));
    sendmsg(fd, &message, MSG_NOSIGNAL);
    fvi_soft_serve_sockets(&nic->node);
    fvi_soft_unpin(nic);
}

static void run_device(void)
{
    soft_nic *nic = fvi_soft_pin();

    fvi_soft_catch_up(nic);
    fvi_soft_unpin(nic);
}

static void hang_up(int fd)
{
    soft_nic *nic = fvi_soft_pin();

    close(fd);
    fvi_soft_serve_sockets(&nic->node);
    require(fvi_list_is_empty(&nic->node.peers));
    fvi_soft_unpin(nic);
}

static void set_up(void)
{
    ours = open_host("soft0", SIZE);
    bystander = make_end(&ours, FV_QPT_RC, NULL);
    assert_ok(try_connect(&bystander, card_of(&bystander)));
    require(run(&bystander, request(&bystander, FV_WR_RDMA_WRITE, 0, 0)) == FV_WC_SUCCESS);
    peer_node = (fv_qp_num(bystander.qp) >> SOFT_INDEX_BITS) % SOFT_NODES + 1;
    require(fvi_soft_share("doorbell", sizeof(soft_doorbell), &attachments[BELL]));
    require(lane = fvi_soft_share("lane", sizeof(soft_lane), &attachments[LANE]));
    attachments[UNSEALED] = memfd_create("unsealed", 0);
    require(ftruncate(attachments[UNSEALED], sizeof(soft_doorbell)) == 0);
    attachments[NOT_MEMORY] = open("/dev/null", O_RDWR);

    int fd = call();

    tell(fd, &(soft_note){.version = SOFT_WIRE_VERSION, .node = peer_node}, sizeof(soft_note),
         attachments, 1);

    soft_nic *nic = fvi_soft_pin();

    require(!fvi_list_is_empty(&nic->node.peers));
    require(FVI_CONTAINER_OF(nic->node.peers.next, soft_peer, in_node)->number == peer_node);
    fvi_soft_unpin(nic);
    hang_up(fd);
}

/* Numbers differ from run to run, so the input is XORed onto those of a true offer. */
static void tell_note(input *from, int fd, const end *e)
{
    size_t count = take(from, 1) % 3,
           size = sizeof(soft_note) ^ take(from, 1) % (2 * sizeof(soft_note));
    int attached[] = {attachments[take(from, 1) % ATTACHMENTS], attachments[LANE]};
    bool is_reply = take(from, 1) % 2;
    uint32_t own = fv_qp_num(e->qp), peer = e->peer.qp_num;
    union {
        soft_note note;
        uint8_t bytes[4 * sizeof(soft_note)];
    } body = {{SOFT_WIRE_VERSION,
               0,
               peer_node,
               {.from_qp = is_reply ? own : peer, .to_qp = is_reply ? peer : own}}};

    for (size_t i = 0; i < sizeof(soft_note); i++)
        body.bytes[i] ^= (uint8_t)take(from, 1);
    tell(fd, body.bytes, size, attached, count);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    input from = {data, size};
    int posted = 0;

    if (!ours.context)
        set_up();

    uint64_t descriptors = open_descriptors();
    end e = make_end(&ours, FV_QPT_RC, NULL);
    card peer = card_of(&e);
    int fd = call();

    /* Whichever lane is offered holds one empty send. */
    memset(lane, 0, offsetof(soft_lane, slots));
    lane->slots[0].raw.stamp = soft_stamp(0);
    post_receive(&e, 0, SIZE);
    e.attr.timeout = 1; /* so that a peer that is gone is reported in microseconds */
    e.peer.qp_num = peer.qp_num = (uint32_t)peer_node << SOFT_INDEX_BITS;
    for (int i = 0; i < STEPS_MAX && from.left; i++) {
        enum step step = take(&from, 1) % STEPS;

        if (step == NOTE) {
            tell_note(&from, fd, &e);
        } else if (step == RUN) {
            run_device();
        } else {
            if (!posted++)
                assert_ok(try_connect(&e, peer));
            post(&e, request(&e, FV_WR_SEND, 0, 8));
        }
    }
    hang_up(fd);
    while (posted--)
        require(await(e.sends).status != FV_WC_SUCCESS);
    require(is_printable(explanation(&e)));
    destroy_end(&e);
    require(run(&bystander, request(&bystander, FV_WR_RDMA_WRITE, 0, 0)) == FV_WC_SUCCESS);
    require(open_descriptors() == descriptors);
    return 0;
}
