/* Sends a file by RDMA write: send_file HOST PORT FILE */
#define PROGRAM "send_file"
#include "transfer.h"

#define DIAL_TIMEOUT_NS 5000000000

static fv_remote_region receive_ring(fv_connection *connection)
{
    unsigned char bytes[FV_REMOTE_REGION_SIZE];
    fv_remote_region ring;
    fv_message message;

    check(fv_connection_recv(connection, &message, bytes, sizeof(bytes), FV_FOREVER));
    check(fv_remote_region_from_bytes(bytes, message.length, &ring));
    return ring;
}

static void await_answer(fv_connection *connection)
{
    fv_message answer;

    check(fv_connection_recv(connection, &answer, NULL, 0, FV_FOREVER));
}

/* Where there are no immediates, as on iWARP, a message carries the number. */
static void send_notice(fv_connection *connection, unsigned char kind, uint32_t number)
{
    unsigned char notice[NOTICE_SIZE] = {kind};

    memcpy(notice + 1, &(uint32_t){htonl(number)}, sizeof(number));
    check(fv_connection_send_bytes(connection, notice, sizeof(notice), 0, 0));
}

/* Returns the file's checksum once the receiver has confirmed it. */
static uint32_t send_pieces(fv_connection *connection, fv_region *ring, FILE *file,
                            const char *path, bool has_imm, uint64_t *size)
{
    fv_remote_region peer_ring = receive_ring(connection);
    int unanswered = 0;
    uint32_t crc = 0;

    for (size_t slot = 0; !feof(file); slot = (slot + 1) % SLOTS) {
        size_t offset = slot * SLOT_SIZE;
        unsigned char *piece = (unsigned char *)fv_region_data(ring) + offset;

        /* An answer means that the oldest piece has landed, which frees its slot on both sides. */
        if (unanswered == SLOTS) {
            await_answer(connection);
            unanswered--;
        }
        size_t length = fread(piece, 1, SLOT_SIZE, file);
        if (ferror(file))
            fail("cannot read %s: %s", path, strerror(errno));
        if (length == 0)
            break;
        check(fv_connection_write(connection, ring, offset, length, &peer_ring, offset,
                                  has_imm ? FV_POST_IMM : 0, (uint32_t)length));
        if (!has_imm)
            send_notice(connection, PIECE, (uint32_t)length);
        unanswered++;
        crc = crc32_update(crc, piece, length);
        *size += length;
    }
    if (has_imm)
        check(fv_connection_send_bytes(connection, "", 0, FV_POST_IMM, crc));
    else
        send_notice(connection, END, crc);
    for (unanswered++; unanswered > 0; unanswered--)
        await_answer(connection);
    return crc;
}

int main(int argc, char **argv)
{
    uint16_t port = port_argument(argc, argv, "FILE");
    const char *host = argv[1], *path = argv[3];
    fv_connection *connection;
    fv_device_info info;
    fv_device *device;
    fv_region *ring;
    uint64_t size = 0;

    FILE *file = fopen(path, "rb");
    if (!file)
        fail("cannot open %s: %s", path, strerror(errno));
    check(fv_device_open(NULL, NULL, &device));
    check(fv_device_query(device, &info, sizeof(info)));
    check(fv_region_alloc(device, SLOTS * SLOT_SIZE, 0, &ring));
    check(fv_device_dial(device, host, port, NULL, DIAL_TIMEOUT_NS, &connection));

    double start = now();
    uint32_t crc =
        send_pieces(connection, ring, file, path, info.features & FV_FEATURE_IMMEDIATES, &size);
    report("sent", device, size, start, crc);

    fv_connection_release(connection);
    check(fv_region_release(ring));
    fv_device_release(device);
    fclose(file);
    return 0;
}
