/* Level 2: a changing set of connections and listeners, which one thread can serve. device.h has
 * the rules for threads, closing, releasing and fork.
 *
 * Its members are ordinary connections, which any thread may use while another waits here. They
 * share completion queues, send buffers and, where the device can, receive buffers, so a member
 * registers no memory of its own. Each is the caller's to release, before or after the poller.
 *
 * A member may have 1 MiB of messages unread. A flatverbs peer that connects by TCP then stalls by
 * itself, from release 1.1 on. Any other goes on into the shared buffers, and competes for each
 * that comes free. If it holds them all and goes unread for a second, while the program looks for
 * other messages, it fails with -ENOBUFS. What has arrived can still be read. */
#ifndef FLATVERBS_POLLER_H
#define FLATVERBS_POLLER_H

#include <stddef.h>
#include <stdint.h>

#include <flatverbs/connection.h>
#include <flatverbs/device.h>

#ifdef __cplusplus
extern "C" {
#endif

typedef struct fv_poller fv_poller; /* what an epoll instance is to sockets */

/* Each member gets receive buffers of its own, as it does on a device that cannot share them. */
#define FV_POLLER_PRIVATE_RECVS 0x1

/* `options`, which may be NULL, are those of every member. The defaults differ: send_depth is 16,
 * and recv_depth, which counts for the whole poller, is what fits in 2 MiB (with private buffers it
 * counts for each member, and is what fits in 32 KiB). */
int fv_poller_create(fv_device *device, const fv_connection_options *options, uint32_t flags,
                     fv_poller **poller);

/* As fv_device_listen(). Its clients become members when they are accepted. One that cannot be
 * served, for lack of descriptors, memory or queue pairs, is told why, and no call here fails. */
int fv_poller_listen(fv_poller *poller, const char *host, uint16_t port, fv_listener **listener);

/* As fv_connection_create(): a member that has no peer yet, to dial or connect. */
int fv_poller_connection(fv_poller *poller, fv_connection **connection);

/* fv_ready.events. The first three are reported again and again, until they are dealt with. */
#define FV_READY_CLIENT  0x1 /* fv_listener_accept() would not wait */
#define FV_READY_MESSAGE 0x2 /* fv_connection_recv() would give a message */
#define FV_READY_ENDED   0x4 /* the member has failed or its peer has ended, and it is not closed */
#define FV_READY_FINISHED 0x8 /* fv_connection_finished() has advanced since this was reported */

typedef struct fv_ready {
    fv_connection *connection; /* one of these two is NULL */
    fv_listener *listener;
    void *context;   /* the connection's */
    uint32_t events; /* FV_READY_* */
    uint32_t reserved;
} fv_ready;

/* Waits until something is ready, fills in up to `capacity` entries, and returns how many: 0 when
 * the time is up. Each source has one entry, and those that stay ready take turns. Fails with
 * -EINTR, or -EBADF once the poller is closed. A handle that another thread releases meanwhile must
 * not be used.
 *
 * FV_READY_MESSAGE is held back while the member's backlog is full, so that answering never blocks,
 * and a client that sends without reading stalls only itself. A member that asks for
 * FV_READY_FINISHED does its own flow control, and gets every message. So does one with a
 * messenger, whose answers can block: see messenger.h. */
int fv_poller_wait(fv_poller *poller, fv_ready *ready, size_t capacity, int64_t timeout_ns);

/* Sets a member's pointer for fv_ready, and the events that it asks for beyond the usual ones: 0 or
 * FV_READY_FINISHED. Fails with -EINVAL for a connection that is no poller's. */
int fv_poller_watch(fv_connection *member, uint32_t events, void *context);

/* Returns a descriptor that is readable whenever fv_poller_wait() would find something, and now and
 * then besides. It needs no arming: call that with a timeout of 0. It stays the poller's, and is
 * valid until that is released. */
int fv_poller_fd(fv_poller *poller);

/* For event loops that wait on members themselves, which all have one fv_connection_fd(). Lists the
 * contexts of up to `capacity` members that have changed since they were last listed, and returns
 * how many. After arming, only what waits on those need try again. Does not block. */
int fv_poller_changed(fv_poller *poller, void **contexts, size_t capacity);

/* As for a connection, for all members at once. Closing and aborting close its listeners too. */
int fv_poller_shutdown(fv_poller *poller, int64_t timeout_ns);
int fv_poller_close(fv_poller *poller, int64_t timeout_ns);
void fv_poller_abort(fv_poller *poller);
void fv_poller_release(fv_poller *poller);

#ifdef __cplusplus
}
#endif

#endif
