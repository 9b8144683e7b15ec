/* A messenger on soft0, with the fuzzer as its peer.
 *
 * The input is a role, the number of the frame after which the messenger's transfers are cancelled,
 * and then frames, each behind its length. */
#include "fuzz.h"
#include "messenger/frames.h"
#include "messenger/pin.h"

enum { INTO_BUFFER = 1, ALSO_SENDS = 2 }; /* the role */

#define MAX_SIZE (5U << 20)
#define CAPACITY (FVI_EAGER_MAX + FVI_PIECE_MIN)
#define PATIENCE INT64_C(20000000000)

static fv_device *ours, *theirs;
static char *buffer, *source;

static uint64_t registered(void)
{
    fv_device_info info;

    require(!fv_device_query(ours, &info, sizeof(info)));
    return info.registered;
}

static void connect_pair(fv_connection **connection, fv_connection **peer)
{
    const fv_connection_options options = {
        .size = sizeof(options), .send_depth = 16, .recv_depth = 16, .max_message = 256};
    fv_endpoint endpoint;

    require(!fv_connection_create(ours, &options, connection));
    require(!fv_connection_create(theirs, &options, peer));
    require(!fv_connection_endpoint(*peer, &endpoint));
    require(!fv_connection_connect(*connection, &endpoint));
    require(!fv_connection_endpoint(*connection, &endpoint));
    require(!fv_connection_connect(*peer, &endpoint));
}

static void check_message(fv_multipart *message)
{
    uint64_t total = 0;

    for (size_t i = 0; message && i < message->count; i++) {
        const fv_part *part = &message->parts[i];

        total += part->length;
        if (part->length)
            ((volatile char *)part->data)[part->length - 1] = 0;
    }
    require(total <= MAX_SIZE);
    fv_multipart_free(message);
}

/* Finishes a transfer that has ended. False if the messenger has. */
static bool look_at(fv_transfer **transfer)
{
    int code = *transfer ? fv_transfer_wait(*transfer, 0) : -ETIMEDOUT;

    if (code == -ETIMEDOUT)
        return true;
    require(!code || is_printable(fv_last_error()));
    check_message(fv_transfer_finish(*transfer));
    *transfer = NULL;
    return !code || code == -ECANCELED;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    const fv_messenger_options options = {sizeof(options), MAX_SIZE};
    input from = {data, size};
    uint64_t role = take(&from, 1), cancel_at = take(&from, 1);
    fv_transfer *send = NULL, *receive = NULL;
    fv_connection *connection, *peer;
    fv_messenger *messenger;

    if (!ours) {
        require(!fv_device_open("soft0", NULL, &ours) && !fv_device_open("soft0", NULL, &theirs));
        require((buffer = malloc(CAPACITY)) && (source = calloc(1, CAPACITY)));
    }
    connect_pair(&connection, &peer);

    uint64_t at_rest = registered();

    require(!fv_messenger_create(connection, &options, &messenger));
    if (role & ALSO_SENDS)
        require(!fv_messenger_start_send(messenger, &(fv_part){source, CAPACITY, NULL}, 1, &send));
    for (uint64_t count = 0; from.left; count++) {
        uint8_t frame[256];
        size_t length = take(&from, 1);
        fv_message answer;

        if (!receive)
            require(!(role & INTO_BUFFER
                          ? fv_messenger_start_recv_into(messenger, buffer, CAPACITY, &receive)
                          : fv_messenger_start_recv(messenger, FV_RECV_MULTIPART, &receive)));
        take_bytes(&from, frame, length);

        int64_t ticket = fv_connection_send_bytes(peer, frame, length, 0, 0);
        fv_connection_info info;

        /* A write to a key of the fuzzer's fails both sides. */
        require(!fv_connection_query(connection, &info, sizeof(info)));
        if (ticket < 0 || info.error || fv_connection_wait(peer, (uint64_t)ticket, PATIENCE))
            break;
        if (!look_at(&receive) || !look_at(&send))
            break;
        if (count == cancel_at && receive)
            fv_transfer_cancel(receive);
        if (count == cancel_at + 1 && send)
            fv_transfer_cancel(send);
        require(registered() <= at_rest + 2 * FVI_PINNED_MAX);
        while (!fv_connection_recv(peer, &answer, frame, sizeof(frame), 0))
            continue;
    }
    fv_messenger_abort(messenger);
    check_message(fv_transfer_finish(receive));
    fv_transfer_finish(send);
    fv_messenger_release(messenger);
    fv_connection_release(connection);
    fv_connection_release(peer);
    require(!registered());
    return 0;
}
