#include "connection/tcp.h"

#include <netinet/tcp.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>
#include <unistd.h>

#include "base/descriptor.h"
#include "connection/greeting.h"
#include "endpoint/formats.h"

#define ASK_AGAIN_AFTER (5 * FVI_MILLISECOND)

/* A peer can die between the failure of our request and the end of its socket. */
#define DYING_MS 50

enum stage {
    DIALLING,       /* client */
    AWAIT_GREETING, /* both */
    AWAIT_REASON,   /* client: the rest of a refusal */
    AWAIT_ADMISSION,
    AWAIT_READY,
    OPEN, /* the socket is kept, to learn when the peer goes */
    OVER,
};

typedef struct handshake {
    fvi_link link;
    fvi_watch watch;
    fvi_timer timer;
    fv_device *device;
    const fvi_protocol *protocol;
    enum stage stage;
    fv_connection *connection; /* NULL on a server until the client is admitted */
    fvi_credentials credentials;

    fvi_host *host; /* these four: server only */
    fvi_lobby *lobby;
    fvi_list in_lobby;
    int64_t arrived;

    fvi_addresses addresses; /* to dial; on a server, the client's */
    unsigned tried;

    fvi_greeting theirs;
    uint8_t heard[FVI_MAX(FVI_GREETING_MAX, FVI_REFUSAL_MAX)];
    size_t heard_size;
} handshake;

static void tune_socket(int fd)
{
    /* Keepalive finds a machine that has vanished without closing, in half a minute. */
    static const int settings[][3] = {
        {IPPROTO_TCP, TCP_NODELAY, 1},   {SOL_SOCKET, SO_KEEPALIVE, 1},
        {IPPROTO_TCP, TCP_KEEPIDLE, 10}, {IPPROTO_TCP, TCP_KEEPINTVL, 5},
        {IPPROTO_TCP, TCP_KEEPCNT, 4},
    };

    for (size_t i = 0; i < FVI_COUNT(settings); i++)
        setsockopt(fd, settings[i][0], settings[i][1], &settings[i][2], sizeof(int));
}

/* Users' threads reach the descriptor through the link, under the engine's lock. */
static void replace_socket(handshake *self, int fd)
{
    int old = self->watch.fd;

    fvi_watch_stop(self->device, &self->watch);
    if (self->connection)
        fvi_lock_take(&self->connection->engine->lock);
    self->watch.fd = fd;
    if (self->connection)
        fvi_lock_release(&self->connection->engine->lock);
    if (old >= 0) {
        /* close() alone would not end it while a forked child has a copy. */
        shutdown(old, SHUT_RDWR);
        close(old);
    }
}

static void leave_lobby(handshake *self)
{
    if (self->lobby)
        self->lobby->count--;
    self->lobby = NULL;
    fvi_list_remove(&self->in_lobby);
}

static void destroy(fvi_link *link)
{
    handshake *self = FVI_CONTAINER_OF(link, handshake, link);

    leave_lobby(self);
    fvi_timer_stop(self->device, &self->timer);
    replace_socket(self, -1);
    free(self);
}

static void hang_up(fvi_link *link)
{
    shutdown(FVI_CONTAINER_OF(link, handshake, link)->watch.fd, SHUT_WR);
}

static bool is_cut(fvi_link *link)
{
    struct pollfd end = {FVI_CONTAINER_OF(link, handshake, link)->watch.fd, POLLRDHUP, 0};

    return poll(&end, 1, DYING_MS) > 0;
}

/* `self` may be gone afterwards. */
static void conclude(handshake *self, int code)
{
    if (!self->connection) {
        destroy(&self->link);
        return;
    }
    fvi_timer_stop(self->device, &self->timer);
    self->stage = OPEN;
    if (code) {
        self->stage = OVER;
        replace_socket(self, -1);
    } else if (self->protocol->format != FV_FORMAT_NATIVE) {
        /* Foreign peers close the socket at once, and mean nothing by it. */
        fv_connection *connection = self->connection;
        fvi_host *host = self->host;

        fvi_lock_take(&connection->engine->lock);
        connection->link = NULL;
        fvi_lock_release(&connection->engine->lock);
        destroy(&self->link);
        fvi_setup_end(connection, host, 0);
        return;
    }
    fvi_setup_end(self->connection, self->host, code);
}

/* ---- Talking ---- */

static int fail_socket(int errnum)
{
    return fvi_fail(errnum, "%s%s", fvi_errno_text(errnum).text,
                    errnum == ECONNREFUSED ? "; nothing listens there, or not yet, or not any more"
                                           : "");
}

static int fail_dropped(void)
{
    return fvi_fail(ECONNRESET, "it hung up during the handshake; it may have died or closed, or "
                                "use another set-up");
}

/* A fresh socket's buffer takes these few bytes whole, or the socket is broken. */
static int say(const handshake *self, const void *bytes, size_t length)
{
    return send(self->watch.fd, bytes, length, MSG_NOSIGNAL) == (ssize_t)length ? 0
                                                                                : fail_dropped();
}

static int greet(const handshake *self)
{
    fvi_greeting ours = {self->connection->local, self->credentials};
    uint8_t bytes[FVI_GREETING_MAX];
    int size = fvi_greeting_write(self->protocol, &ours, bytes);

    return size < 0 ? size : say(self, bytes, (size_t)size);
}

/* Passes this thread's last error on, if the caller is a client that can understand it. */
static int turn_down(const handshake *self, int code)
{
    uint8_t bytes[FVI_REFUSAL_MAX];

    if (self->host && fvi_is_native_greeting(self->protocol, self->heard, self->heard_size))
        send(self->watch.fd, bytes, fvi_refusal_write(fv_last_error(), bytes), MSG_NOSIGNAL);
    return code;
}

/* Reads towards `wanted` bytes, and never past them. */
static int hear(handshake *self, size_t wanted)
{
    ssize_t count =
        recv(self->watch.fd, self->heard + self->heard_size, wanted - self->heard_size, 0);

    if (count > 0)
        self->heard_size += (size_t)count;
    if (count > 0 || (count < 0 && errno == EAGAIN))
        return 0;
    if (self->stage == AWAIT_GREETING && self->heard_size)
        return fvi_fail(EPROTO, "it sent no valid endpoint: it hung up after %zu of %zu bytes",
                        self->heard_size, wanted);
    return fail_dropped();
}

static int connect_queue_pair(handshake *self)
{
    fv_connection *connection = self->connection;
    fvi_engine *engine = connection->engine;
    fv_endpoint peer = self->theirs.endpoint;

    /* A foreign endpoint holds no MTU: its decoder gave that program's default. */
    if (self->protocol->format != FV_FORMAT_NATIVE && engine->options.mtu)
        peer.mtu = engine->options.mtu;
    fvi_lock_take(&engine->lock);
    int code = fvi_has_ended(connection) ? fvi_connection_refuse(connection)
                                         : fvi_queue_pair_connect(connection, &peer);
    fvi_lock_release(&engine->lock);

    return code;
}

/* Each step returns 0 to wait for more, 1 when the handshake has succeeded, or a failure. */

static int dial_next(handshake *self, int code)
{
    while (self->tried < self->addresses.count) {
        const fvi_address *address = &self->addresses.each[self->tried++];
        int fd = socket(address->any.sa_family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);

        fvi_setup_name_peer(self->connection, address);
        if (fd < 0) {
            code = fvi_descriptor_failure("make a socket");
            continue;
        }
        tune_socket(fd);
        replace_socket(self, fd);
        if (!connect(fd, &address->any, fvi_address_size(address)) || errno == EINPROGRESS)
            return fvi_watch_start(self->device, &self->watch, EPOLLOUT);
        code = fail_socket(errno);
    }
    return code;
}

static int finish_dialling(handshake *self)
{
    int errnum = 0;

    getsockopt(self->watch.fd, SOL_SOCKET, SO_ERROR, &errnum, &(socklen_t){sizeof(errnum)});
    if (errnum)
        return dial_next(self, fail_socket(errnum));
    self->stage = AWAIT_GREETING;

    int code = greet(self);

    return code ? code : fvi_watch_start(self->device, &self->watch, EPOLLIN);
}

static int answer_server(handshake *self)
{
    /* Dial a free local port often enough, and the kernel gives the socket that very port. */
    if (fvi_same_queue_pair(&self->theirs.endpoint, &self->connection->local))
        return fvi_fail(ECONNREFUSED, "our own greeting came back; nothing listens there, or "
                                      "something that echoes");

    int code = connect_queue_pair(self);

    if (!code && self->protocol->ready)
        code = say(self, self->protocol->ready, self->protocol->ready_size);
    return code ? code : 1;
}

static int answer_client(handshake *self)
{
    fvi_host *host = self->host;
    fv_connection *connection;
    int code = host->admit(host, self->theirs.credentials.rank, self->addresses.each, &connection);

    self->stage = AWAIT_ADMISSION;
    if (code == -EAGAIN)
        return fvi_timer_start(self->device, &self->timer, fvi_now() + ASK_AGAIN_AFTER);
    if (!code)
        code = fvi_setup_begin(connection, &self->link);
    if (code)
        return turn_down(self, code);
    leave_lobby(self);
    self->connection = connection;
    code = connect_queue_pair(self);
    if (fvi_is_shortage(-code))
        return turn_down(self, code);
    self->stage = AWAIT_READY;
    self->heard_size = 0;

    /* Greet even if the client is out of reach, so that it can find out why for itself. */
    int greeted = greet(self);

    if (code || greeted)
        return code ? code : greeted;
    if (!self->protocol->ready)
        return 1;
    return fvi_timer_start(self->device, &self->timer, fvi_deadline(fvi_now(), host->patience));
}

static int hear_greeting(handshake *self)
{
    int code = hear(self, fvi_greeting_size(self->protocol));

    if (code)
        return code;
    if (!self->host && fvi_is_refusal(self->protocol, self->heard, self->heard_size)) {
        self->stage = AWAIT_REASON;
        return 0;
    }
    code = fvi_greeting_read(self->protocol, self->heard, self->heard_size, &self->theirs);
    if (!code)
        return 0;
    if (code > 0 && !fvi_tokens_match(&self->theirs.credentials, &self->credentials))
        code = fvi_fail(EPROTO, "the token is wrong, so the two sides are not of one group; the "
                                "address may be left from an earlier run");
    if (code < 0)
        return turn_down(self, code);
    return self->host ? answer_client(self) : answer_server(self);
}

static int hear_reason(handshake *self)
{
    bool ended = hear(self, FVI_REFUSAL_MAX) || self->heard_size == FVI_REFUSAL_MAX;

    return ended ? fvi_refusal_read(self->heard, self->heard_size) : 0;
}

static int hear_ready(handshake *self)
{
    int code = hear(self, self->protocol->ready_size);

    if (code)
        return code;
    if (memcmp(self->heard, self->protocol->ready, self->heard_size) != 0)
        return fvi_fail(EPROTO, "it said %s instead of that it is ready",
                        fvi_quoted((const char *)self->heard, self->heard_size).text);
    return self->heard_size == self->protocol->ready_size;
}

/* Bytes are ignored, which leaves room for later versions to say more. */
static void watch_peer(handshake *self)
{
    self->heard_size = 0;
    if (!hear(self, sizeof(self->heard)))
        return;
    self->stage = OVER;
    fvi_watch_stop(self->device, &self->watch);
    fvi_connection_lose_peer(self->connection);
}

static void after_step(handshake *self, int result)
{
    if (result)
        conclude(self, FVI_MIN(result, 0));
}

static void on_ready(fvi_watch *watch)
{
    handshake *self = FVI_CONTAINER_OF(watch, handshake, watch);

    if (self->stage == DIALLING)
        after_step(self, finish_dialling(self));
    else if (self->stage == AWAIT_GREETING)
        after_step(self, hear_greeting(self));
    else if (self->stage == AWAIT_REASON)
        after_step(self, hear_reason(self));
    else if (self->stage == AWAIT_ADMISSION) /* it has left, or speaks out of turn */
        after_step(self, fail_dropped());
    else if (self->stage == AWAIT_READY)
        after_step(self, hear_ready(self));
    else
        watch_peer(self);
}

static void on_due(fvi_timer *timer)
{
    handshake *self = FVI_CONTAINER_OF(timer, handshake, timer);

    after_step(self, self->stage == AWAIT_ADMISSION
                         ? answer_client(self)
                         : fvi_fail(EHOSTUNREACH,
                                    "it did not answer in time; it may be stopped or out of "
                                    "descriptors, or a firewall may drop the packets"));
}

static handshake *make(fv_device *device, uint32_t setup, const fvi_credentials *credentials)
{
    handshake *self = calloc(1, sizeof(*self));

    if (!self)
        return NULL;
    self->link = (fvi_link){hang_up, is_cut, destroy};
    self->watch = (fvi_watch){.on_ready = on_ready, .fd = -1};
    fvi_timer_init(&self->timer, on_due);
    fvi_list_init(&self->in_lobby);
    self->device = device;
    self->protocol = fvi_protocol_of(setup);
    self->credentials = *credentials;
    return self;
}

int fvi_tcp_dial(fv_connection *connection, const fvi_addresses *addresses,
                 const fvi_credentials *credentials, int64_t deadline)
{
    handshake *self =
        make(connection->engine->device, connection->engine->options.setup, credentials);
    int code = self ? fvi_setup_begin(connection, &self->link)
                    : fvi_fail(ENOMEM, "cannot dial: out of memory");

    if (code) {
        free(self);
        return code;
    }
    self->connection = connection;
    self->addresses = *addresses;
    self->stage = DIALLING;
    code = dial_next(self, 0);
    if (!code && deadline != FVI_NEVER)
        code = fvi_timer_start(self->device, &self->timer, deadline);
    after_step(self, code);
    return 0;
}

int fvi_tcp_serve(fvi_host *host, fvi_lobby *lobby, int fd, const fvi_address *client)
{
    handshake *self = make(host->device, host->setup, &host->credentials);

    if (!self) {
        close(fd);
        return fvi_fail(ENOMEM, "cannot serve a client: out of memory");
    }
    tune_socket(fd);
    self->watch.fd = fd;
    self->host = host;
    self->addresses = (fvi_addresses){1, {*client}};
    self->stage = AWAIT_GREETING;
    self->lobby = lobby;
    self->arrived = fvi_now();
    fvi_list_append(&lobby->clients, &self->in_lobby);
    lobby->count++;

    int code = fvi_watch_start(self->device, &self->watch, EPOLLIN);

    if (!code)
        code = fvi_timer_start(self->device, &self->timer,
                               fvi_deadline(self->arrived, host->patience));
    if (code)
        destroy(&self->link);
    return code;
}

bool fvi_lobby_evict_silent(fvi_lobby *lobby, int64_t time, unsigned tolerated)
{
    handshake *oldest = NULL;
    unsigned count = 0;

    FVI_LIST_FOR_EACH (node, &lobby->clients) {
        handshake *client = FVI_CONTAINER_OF(node, handshake, in_lobby);

        if (client->stage != AWAIT_GREETING || client->arrived >= time)
            continue;
        oldest = oldest ? oldest : client;
        if (++count > tolerated) {
            destroy(&oldest->link);
            return true;
        }
    }
    return false;
}

void fvi_lobby_clear(fvi_lobby *lobby)
{
    FVI_LIST_FOR_EACH (node, &lobby->clients)
        destroy(&FVI_CONTAINER_OF(node, handshake, in_lobby)->link);
}
