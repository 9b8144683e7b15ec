/* Level 2: all ranks of a job, with one connection to each. device.h has the rules for threads,
 * closing, releasing and fork.
 *
 * Each rank creates its group and takes its address; the job's launcher gathers the addresses; and
 * each rank joins with the list. The connections share their completion queues, descriptor, send
 * buffers and, where the device can, receive buffers. A rank that fails ends only its own. */
#ifndef FLATVERBS_GROUP_H
#define FLATVERBS_GROUP_H

#include <stddef.h>
#include <stdint.h>

#include <flatverbs/connection.h>
#include <flatverbs/device.h>

#ifdef __cplusplus
extern "C" {
#endif

typedef struct fv_group fv_group; /* one rank's end of a job */

/* The bytes of one rank's address, and the most ranks. */
#define FV_GROUP_ADDRESS_SIZE 64
#define FV_GROUP_SIZE_MAX     1048576

/* fv_group_options.flags. Each connection gets receive buffers of its own, in which its unread
 * messages stay. Shared ones are freed for other ranks by copying such messages out. */
#define FV_GROUP_PRIVATE_RECVS 0x1

typedef struct fv_group_options {
    size_t size; /* sizeof(fv_group_options) */
    /* Where to listen for peers, who must be able to reach it: a network device, a host name or an
     * address. Default: FLATVERBS_HOST; else loopback on soft0; else the GID if it is an IP address
     * of this machine; else the first address that leads to other machines. */
    const char *host;
    /* For each connection, and the same on all ranks; `setup` must be FV_SETUP_TCP. The defaults
     * differ: send_depth is 64, and recv_depth, which counts for the whole group, is what fits in 2
     * MiB (with private buffers it counts for each connection, and is what fits in 128 KiB). */
    const fv_connection_options *connection;
    int64_t connect_timeout_ns; /* how long a peer may take to answer: 60 s */
    uint32_t port;              /* default: a free one */
    uint32_t flags;             /* FV_GROUP_* */
} fv_group_options;

typedef struct fv_group_info {
    uint32_t rank;
    uint32_t size;
    uint32_t max_message;
    uint32_t shared_recvs; /* 1 if the connections share their receive buffers */
    uint32_t connected;    /* connections that work now */
    uint32_t failed;       /* connections that have failed, or whose peer has closed */
} fv_group_info;

/* Makes rank `rank` of `size`, which answers its peers from now on, whatever the caller is doing.
 * `options` may be NULL. */
int fv_group_create(fv_device *device, uint32_t rank, uint32_t size,
                    const fv_group_options *options, fv_group **group);

/* Writes this rank's address and returns its size, FV_GROUP_ADDRESS_SIZE. It holds a secret token:
 * whoever has it can connect. */
int fv_group_address(fv_group *group, void *bytes, size_t capacity);

/* Takes the addresses of all ranks, this one's too, back to back and in order of rank. It connects
 * nothing and does not block. */
int fv_group_join(fv_group *group, const void *addresses, size_t length);

/* The connection to `rank`, which may be this rank. It connects at the first post, receive or
 * fv_connection_wait_connected() on either side. The handle lasts until the group is released. */
int fv_group_connection(fv_group *group, uint32_t rank, fv_connection **connection);

/* Connects to every other rank, and waits. A failure is reported once the rest have settled. */
int fv_group_connect_all(fv_group *group, int64_t timeout_ns);

/* As fv_connection_recv(), for the oldest message from any rank.
 *
 * When a connected rank has died or aborted, one call fails with -ECONNRESET, after that rank's
 * messages, and later calls serve the others. So does one call with any other failure of a
 * connected rank that no call has reported. Once every other rank has ended, every call that finds
 * no message fails with -ECONNRESET, for the rank that ended last. In all these cases
 * `message->kind` is FV_MESSAGE_ENDED and `message->rank` is the rank. */
int fv_group_recv(fv_group *group, fv_message *message, void *data, size_t capacity,
                  int64_t timeout_ns);

/* As fv_connection_fd() and fv_connection_arm(), which give this same descriptor for a member. */
int fv_group_fd(fv_group *group);
int fv_group_arm(fv_group *group);

/* Lists up to `capacity` ranks whose connections have changed since they were last listed, and
 * returns how many. After arming, an event loop need only try again what waits on those ranks, and
 * on the group itself. Does not block. */
int fv_group_changed(fv_group *group, uint32_t *ranks, size_t capacity);

/* Fills the first `size` bytes of `info`. Works on a closed group too. */
int fv_group_query(fv_group *group, fv_group_info *info, size_t size);

/* As for a connection, for all of them at once. One's failure does not cut the others short. */
int fv_group_shutdown(fv_group *group, int64_t timeout_ns);
int fv_group_close(fv_group *group, int64_t timeout_ns);
void fv_group_abort(fv_group *group);
void fv_group_release(fv_group *group);

#ifdef __cplusplus
}
#endif

#endif
