#include "setup/handshake.h"

#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/random.h>
#include <unistd.h>

#include "base/descriptor.h"
#include "connection/options.h"
#include "connection/queue_pair.h"
#include "endpoint/formats.h"
#include "setup/tcp_link.h"

#define ASK_AGAIN_AFTER (5 * FVI_MILLISECOND)

enum stage {
    MAKING_QP,       /* a group's client, on a worker */
    PAUSING,         /* a client that will call again */
    DIALLING,        /* client */
    AWAIT_GREETING,  /* both */
    AWAIT_REASON,    /* client: the rest of a refusal */
    AWAIT_ADMISSION, /* server */
    CONNECTING_QP,   /* both, on a worker */
    AWAIT_READY,     /* server */
    OVER,
};

typedef struct handshake {
    fvi_tcp_link tcp;
    fvi_timer timer;
    fvi_job job;
    const fvi_protocol *protocol;
    enum stage stage;
    fvi_credentials credentials;

    fvi_server *server; /* these four: NULL or zero on a client */
    fvi_pending_clients *pending;
    fvi_list in_pending;
    int64_t arrived;

    fvi_addresses addresses; /* to dial; on a server, the client's */
    unsigned tried;
    fvi_redial redial;

    bool has_greeting;
    fvi_greeting theirs;
    uint8_t heard[FVI_MAX(FVI_GREETING_MAX, FVI_REFUSAL_MAX)];
    size_t heard_size;
} handshake;

static fvi_service *service_of(const handshake *self)
{
    return &self->tcp.device->service;
}

static bool is_native(const handshake *self)
{
    return self->protocol->format == FV_FORMAT_NATIVE;
}

/* ---- Ending ---- */

static void leave_pending(handshake *self)
{
    if (self->pending)
        self->pending->count--;
    self->pending = NULL;
    fvi_list_remove(&self->in_pending);
}

static void stop(handshake *self)
{
    self->stage = OVER;
    leave_pending(self);
    fvi_timer_stop(service_of(self), &self->timer);
    fvi_tcp_link_set_socket(&self->tcp, -1);
}

/* For one whose job, if it had any, is past taking the service's lock. */
static void discard(handshake *self)
{
    stop(self);
    fvi_job_cancel(&self->tcp.device->workers, &self->job);
    free(self);
}

static void destroy(fvi_link *link)
{
    handshake *self = FVI_CONTAINER_OF(link, handshake, tcp.link);

    fvi_service_lock(service_of(self));
    stop(self);
    fvi_service_unlock(service_of(self));
    fvi_job_cancel(&self->tcp.device->workers, &self->job);
    free(self);
}

static void succeed(handshake *self)
{
    const fvi_greeting *theirs = &self->theirs;
    const fvi_terms terms = {
        .tells_end = is_native(self),
        .keeps_alive = is_native(self),
        .awaits_accept = !self->server && theirs->features & FVI_GREETS_ACCEPT,
        .obeys_window = theirs->features & FVI_GREETS_WINDOW,
        .window = theirs->window,
    };
    fvi_address local = {0};

    getsockname(self->tcp.watch.fd, &local.any, &(socklen_t){sizeof(local)});
    fvi_setup_note_addresses(self->tcp.connection, &local,
                             &self->addresses.each[self->server ? 0 : self->tried - 1]);
    self->stage = OVER;
    fvi_timer_stop(service_of(self), &self->timer);
    self->tcp.watch.on_ready = fvi_tcp_link_on_ready;
    /* Foreign peers close the socket at once, and mean nothing by it. */
    if (!is_native(self))
        stop(self);
    fvi_setup_succeed(self->tcp.connection, self->server, &terms);
}

/* A step returns 0 to wait for more, 1 when the handshake has succeeded, or a failure. */
static void after_step(handshake *self, int result, fvi_error *error)
{
    if (result > 0) {
        succeed(self);
    } else if (result && self->stage <= AWAIT_GREETING &&
               fvi_redial_later(&self->redial, result, service_of(self), &self->timer)) {
        fvi_tcp_link_set_socket(&self->tcp, -1);
        self->stage = PAUSING;
        self->tried = 0;
        self->heard_size = 0;
    } else if (result && self->tcp.connection) {
        stop(self);
        fvi_setup_fail(self->tcp.connection, self->server, error);
    } else if (result) {
        discard(self);
    }
}

/* ---- Talking ---- */

static int fail_socket(int errnum, fvi_error *error)
{
    return fvi_error_set(
        error, errnum, "%s%s", fvi_errno_text(errnum).text,
        errnum == ECONNREFUSED ? "; nothing listens there, or not yet, or not any more" : "");
}

static int fail_dropped(fvi_error *error)
{
    return fvi_error_set(error, ECONNRESET,
                         "it hung up during the handshake; it may have died or closed, or use "
                         "another set-up");
}

static int watch_for(handshake *self, uint32_t events, fvi_error *error)
{
    return fvi_watch_start(service_of(self), &self->tcp.watch, events, error);
}

/* A restarted program may get its old queue pair number again, and must not take a retry that was
 * meant for the old one as its new peer's first message. */
static void draw_psn(const handshake *self)
{
    fv_connection *connection = self->tcp.connection;
    uint32_t psn = (uint32_t)fvi_now();

    if (!is_native(self) || connection->options.psn != FVI_ANY_PSN)
        return;
    (void)!getrandom(&psn, sizeof(psn), GRND_NONBLOCK);
    fvi_engine_lock(fvi_engine_of(connection));
    connection->local.psn = psn & FVI_PSN_MAX;
    fvi_engine_unlock(fvi_engine_of(connection));
}

static int greet(handshake *self, fvi_error *error)
{
    const fv_connection *connection = self->tcp.connection;
    const fvi_greeting ours = {
        .endpoint = connection->local,
        .credentials = self->credentials,
        .features = FVI_GREETS_GOODBYE | FVI_GREETS_WINDOW |
                    (self->server && self->server->has_accept ? FVI_GREETS_ACCEPT : 0),
        .window = fvi_engine_of(connection)->shape.window,
    };
    uint8_t bytes[FVI_GREETING_MAX];
    int size = fvi_error_keep(error, fvi_greeting_write(self->protocol, &ours, bytes));

    if (size < 0)
        return size;

    bool is_sent =
        self->server && is_native(self)
            ? fvi_tcp_link_send_last(&self->tcp, bytes, (size_t)size, self->theirs.features)
            : fvi_tcp_link_send(&self->tcp, bytes, (size_t)size);

    return is_sent ? 0 : fail_dropped(error);
}

/* Passes the error on, if the caller is a client that can understand it. */
static int turn_down(const handshake *self, const fvi_error *error)
{
    uint8_t bytes[FVI_REFUSAL_MAX];

    if (self->server && fvi_is_native_greeting(self->protocol, self->heard, self->heard_size))
        fvi_tcp_link_send(&self->tcp, bytes, fvi_refusal_write(error->text, bytes));
    return error->code;
}

/* Reads towards `wanted` bytes, and never past them. */
static int hear(handshake *self, size_t wanted, fvi_error *error)
{
    ssize_t count =
        recv(self->tcp.watch.fd, self->heard + self->heard_size, wanted - self->heard_size, 0);

    if (count > 0)
        self->heard_size += (size_t)count;
    if (count > 0 || (count < 0 && errno == EAGAIN))
        return 0;
    if (self->stage == AWAIT_GREETING && self->heard_size)
        return fvi_error_set(error, EPROTO,
                             "it sent no valid endpoint: it hung up after %zu of %zu bytes",
                             self->heard_size, wanted);
    return fail_dropped(error);
}

static int hand_to_worker(handshake *self, enum stage stage)
{
    self->stage = stage;
    fvi_watch_stop(service_of(self), &self->tcp.watch);
    fvi_job_submit(&self->tcp.device->workers, &self->job);
    return 0;
}

/* ---- The client's steps ---- */

/* If no address is left, `error` has the last one's failure. */
static int dial_next(handshake *self, fvi_error *error)
{
    self->stage = DIALLING;
    while (self->tried < self->addresses.count) {
        const fvi_address *address = &self->addresses.each[self->tried++];
        int fd = socket(address->any.sa_family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);

        if (fd < 0)
            fvi_error_keep(error, fvi_descriptor_failure("make a socket"));
        fvi_setup_name_peer(self->tcp.connection, address);
        if (fd < 0)
            continue;
        fvi_tcp_link_set_socket(&self->tcp, fd);
        if (!connect(fd, &address->any, fvi_address_size(address)) || errno == EINPROGRESS)
            return watch_for(self, EPOLLOUT, error);
        fail_socket(errno, error);
    }
    return error->code;
}

static int finish_dialling(handshake *self, fvi_error *error)
{
    int errnum = 0;

    getsockopt(self->tcp.watch.fd, SOL_SOCKET, SO_ERROR, &errnum, &(socklen_t){sizeof(errnum)});
    if (errnum) {
        fail_socket(errnum, error);
        return dial_next(self, error);
    }
    self->stage = AWAIT_GREETING;
    draw_psn(self);
    return greet(self, error) ? error->code : watch_for(self, EPOLLIN, error);
}

static int hear_reason(handshake *self, fvi_error *error)
{
    bool ended = hear(self, FVI_REFUSAL_MAX, error) || self->heard_size == FVI_REFUSAL_MAX;

    return ended ? fvi_error_keep(error, fvi_refusal_read(self->heard, self->heard_size)) : 0;
}

static int say_ready(handshake *self, fvi_error *error)
{
    const fvi_protocol *protocol = self->protocol;

    if (is_native(self) && watch_for(self, EPOLLIN, error))
        return error->code;
    if (protocol->ready && !fvi_tcp_link_send_last(&self->tcp, protocol->ready,
                                                   protocol->ready_size, self->theirs.features))
        return fail_dropped(error);
    return 1;
}

/* ---- The server's steps ---- */

static int admit(handshake *self, fvi_error *error)
{
    fvi_server *server = self->server;
    fv_connection *connection;
    int code = server->admit(server, self->theirs.credentials.rank, self->addresses.each,
                             &connection, error);

    self->stage = AWAIT_ADMISSION;
    if (code == -EAGAIN) {
        fvi_timer_start(service_of(self), &self->timer, fvi_now() + ASK_AGAIN_AFTER);
        return 0;
    }
    self->tcp.owes_answer = is_native(self);
    if (code || fvi_setup_begin(connection, &self->tcp.link, error))
        return turn_down(self, error);
    leave_pending(self);
    fvi_timer_stop(service_of(self), &self->timer);
    self->tcp.connection = connection;
    return hand_to_worker(self, CONNECTING_QP);
}

static int answer_client(handshake *self, int connected, fvi_error *error)
{
    fvi_error unused;

    if (fvi_is_shortage(-connected))
        return turn_down(self, error);
    /* Greet even if the client is out of reach, so that it can find out why for itself. */
    if (connected) {
        greet(self, &unused);
        return connected;
    }
    if (self->protocol->ready && watch_for(self, EPOLLIN, error))
        return turn_down(self, error);
    if (greet(self, error))
        return error->code;
    if (!self->protocol->ready)
        return 1;
    self->stage = AWAIT_READY;
    self->heard_size = 0;
    fvi_timer_start(service_of(self), &self->timer,
                    fvi_deadline(fvi_now(), self->server->patience));
    return 0;
}

static int hear_ready(handshake *self, fvi_error *error)
{
    if (hear(self, self->protocol->ready_size, error))
        return error->code;
    if (memcmp(self->heard, self->protocol->ready, self->heard_size) != 0)
        return fvi_error_set(error, EPROTO, "it said %s instead of that it is ready",
                             fvi_quoted((const char *)self->heard, self->heard_size).text);
    return self->heard_size == self->protocol->ready_size;
}

/* ---- Both sides' ---- */

static int hear_greeting(handshake *self, fvi_error *error)
{
    if (hear(self, fvi_greeting_size(self->protocol), error))
        return error->code;
    if (!self->server && fvi_is_refusal(self->protocol, self->heard, self->heard_size)) {
        self->stage = AWAIT_REASON;
        return 0;
    }

    int code = fvi_error_keep(
        error, fvi_greeting_read(self->protocol, self->heard, self->heard_size, &self->theirs));

    if (code > 0 && !fvi_tokens_match(&self->theirs.credentials, &self->credentials))
        code = fvi_error_set(error, EPROTO,
                             "the token is wrong, so the two sides are not of one group; the "
                             "address may be left from an earlier run");
    if (code <= 0)
        return code ? turn_down(self, error) : 0;
    self->has_greeting = true;
    if (self->server)
        return admit(self, error);
    /* Dial a free local port often enough, and the kernel gives the socket that very port. */
    if (fvi_same_queue_pair(&self->theirs.endpoint, &self->tcp.connection->local))
        return fvi_error_set(error, ECONNREFUSED,
                             "our own greeting came back; nothing listens there, or something that "
                             "echoes");
    return hand_to_worker(self, CONNECTING_QP);
}

static int connect_queue_pair(const handshake *self, fvi_error *error)
{
    fv_connection *connection = self->tcp.connection;
    fv_endpoint peer = self->theirs.endpoint;

    /* A foreign endpoint holds no MTU: its decoder gave that program's default. */
    if (!is_native(self) && connection->options.mtu)
        peer.mtu = connection->options.mtu;
    if (self->server)
        draw_psn(self);
    return fvi_queue_pair_connect(connection, &peer, NULL, error);
}

static int go_on(handshake *self, int made, int connected, fvi_error *error)
{
    if (made && self->server && !fvi_is_shortage(-made))
        self->server->on_trouble(self->server, error);
    if (made)
        return turn_down(self, error);
    if (!self->has_greeting)
        return dial_next(self, error);
    if (self->server)
        return answer_client(self, connected, error);
    return connected ? connected : say_ready(self, error);
}

static void run_verbs(fvi_job *job)
{
    handshake *self = FVI_CONTAINER_OF(job, handshake, job);
    fv_connection *connection = self->tcp.connection;
    fvi_service *service = service_of(self);
    fvi_error error;

    pthread_mutex_lock(&connection->qp_lock);
    int made =
        fvi_queue_pair_create(connection, !self->server || !self->server->has_accept, &error);
    int connected = !made && self->has_greeting ? connect_queue_pair(self, &error) : 0;
    pthread_mutex_unlock(&connection->qp_lock);

    fvi_service_lock(service);
    /* To the back of the line, so that the workers serve others in between. */
    if (self->stage != OVER && connected == -EAGAIN)
        fvi_job_submit(&self->tcp.device->workers, job);
    else if (self->stage != OVER)
        after_step(self, go_on(self, made, connected, &error), &error);
    fvi_service_unlock(service);
}

static int step(handshake *self, fvi_error *error)
{
    switch (self->stage) {
    case DIALLING:
        return finish_dialling(self, error);
    case AWAIT_GREETING:
        return hear_greeting(self, error);
    case AWAIT_REASON:
        return hear_reason(self, error);
    case AWAIT_READY:
        return hear_ready(self, error);
    default: /* a client that waits to be admitted has left, or speaks out of turn */
        return fail_dropped(error);
    }
}

static void on_ready(fvi_watch *watch)
{
    handshake *self = FVI_CONTAINER_OF(watch, handshake, tcp.watch);
    fvi_error error;

    after_step(self, step(self, &error), &error);
}

static void on_due(fvi_timer *timer)
{
    handshake *self = FVI_CONTAINER_OF(timer, handshake, timer);
    fvi_error error;
    int result;

    if (self->stage == AWAIT_ADMISSION)
        result = admit(self, &error);
    else if (self->stage == PAUSING)
        result = dial_next(self, &error);
    else
        result =
            fvi_error_set(&error, EHOSTUNREACH,
                          "it did not answer in time; it may be stopped or out of descriptors, "
                          "or a firewall may drop the packets");
    after_step(self, result, &error);
}

/* ---- Starting ---- */

static handshake *make(fv_device *device, uint32_t setup, const fvi_credentials *credentials)
{
    handshake *self = calloc(1, sizeof(*self));

    if (!self)
        return NULL;
    fvi_tcp_link_init(&self->tcp, device);
    self->tcp.link.destroy = destroy;
    self->tcp.watch.on_ready = on_ready;
    self->timer.on_due = on_due;
    fvi_job_init(&self->job, run_verbs);
    fvi_list_init(&self->in_pending);
    self->protocol = fvi_protocol_of(setup);
    self->credentials = *credentials;
    return self;
}

int fvi_tcp_dial(fv_connection *connection, const fvi_addresses *addresses,
                 const fvi_credentials *credentials, int64_t deadline, int64_t retry_until,
                 fvi_error *error)
{
    handshake *self = make(fvi_device_of(connection), connection->options.setup, credentials);

    if (!self)
        return fvi_error_set(error, ENOMEM, "cannot dial: out of memory");
    if (fvi_setup_begin(connection, &self->tcp.link, error)) {
        free(self);
        return error->code;
    }
    self->tcp.connection = connection;
    self->addresses = *addresses;
    self->redial.until = retry_until;
    if (deadline != FVI_NEVER)
        fvi_timer_start(service_of(self), &self->timer, deadline);
    after_step(self,
               fvi_is_rank(connection) ? hand_to_worker(self, MAKING_QP) : dial_next(self, error),
               error);
    return 0;
}

fvi_call fvi_tcp_check_call(fv_connection *connection, bool gives_up)
{
    fvi_engine_lock(fvi_engine_of(connection));
    fvi_link *link = connection->phase == FVI_CONNECTING ? connection->peer.link : NULL;
    handshake *self = link ? FVI_CONTAINER_OF(link, handshake, tcp.link) : NULL;
    bool is_ours = self && !self->server && self->stage < CONNECTING_QP;

    gives_up &= is_ours && self->stage != MAKING_QP;
    if (gives_up)
        connection->peer.link = NULL;
    fvi_engine_unlock(fvi_engine_of(connection));
    if (gives_up)
        discard(self);
    return gives_up ? FVI_CALL_GIVEN_UP : is_ours ? FVI_CALL_UNDER_WAY : FVI_NO_CALL;
}

int fvi_tcp_serve(fvi_server *server, fvi_pending_clients *pending, int fd,
                  const fvi_address *client, fvi_error *error)
{
    handshake *self = make(server->device, server->setup, &server->credentials);

    if (!self) {
        close(fd);
        return fvi_error_set(error, ENOMEM, "cannot serve a client: out of memory");
    }
    fvi_tcp_link_set_socket(&self->tcp, fd);
    self->server = server;
    self->addresses = (fvi_addresses){1, {*client}};
    self->stage = AWAIT_GREETING;
    self->pending = pending;
    self->arrived = fvi_now();
    fvi_list_append(&pending->handshakes, &self->in_pending);
    pending->count++;
    fvi_timer_start(service_of(self), &self->timer, fvi_deadline(self->arrived, server->patience));

    int code = watch_for(self, EPOLLIN, error);

    if (code)
        discard(self);
    return code;
}

bool fvi_pending_drop_silent(fvi_pending_clients *pending, int64_t time, unsigned tolerated)
{
    handshake *oldest = NULL;
    unsigned count = 0;

    FVI_LIST_FOR_EACH (node, &pending->handshakes) {
        handshake *client = FVI_CONTAINER_OF(node, handshake, in_pending);

        if (client->stage != AWAIT_GREETING || client->arrived >= time)
            continue;
        oldest = oldest ? oldest : client;
        if (++count > tolerated) {
            discard(oldest);
            return true;
        }
    }
    return false;
}

void fvi_pending_drop_all(fvi_pending_clients *pending)
{
    FVI_LIST_FOR_EACH (node, &pending->handshakes)
        discard(FVI_CONTAINER_OF(node, handshake, in_pending));
}
