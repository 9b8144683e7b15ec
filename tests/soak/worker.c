/* A session is numbered steps, each of which ends with one message. Both ends work out from the
 * number what a step must carry. The sender checks an acknowledged write in the receiver's memory
 * itself, since the receiver may be dead by then; and a receiver whose sender has died must have
 * been given every step that the sender saw acknowledged. */
#include <pthread.h>
#include <stdbool.h>
#include <unistd.h>

#include "check.h"
#include "soak.h"

#define must(call)                                                                                 \
    ((call) >= 0 ? (void)0 : give_up("worker %d: %s: %s", self, #call, fv_last_error()))

enum { WINDOW = 6, RECV_DEPTH = 8, MAX_MESSAGE = 8192, PIECES = 4 };
enum kind { SEND, SEND_BYTES, WRITE, WRITE_MANY, READ, FETCH_ADD, KINDS };

_Static_assert(WINDOW + 1 <= SLOTS && RECV_DEPTH + 2 < SLOTS,
               "a slot is checked before it is reused");

typedef struct step {
    enum kind kind;
    uint64_t from, length; /* in the text */
    uint64_t slot;
} step;

typedef struct welcome {
    uint64_t session;
    fv_remote_region arena, text;
} welcome;

/* One thread's end of a stream. */
typedef struct end {
    int peer;
    stream *stream;
    fv_region *region; /* the arena, or where a sender's reads land */
    fv_listener *listener;
    fv_connection *connection;
    welcome welcome;
    uint64_t peer_life, additions;
    uint64_t tickets[SLOTS], olds[SLOTS];
} end;

static const fv_connection_options options = {
    .size = sizeof(options), .send_depth = 8, .recv_depth = RECV_DEPTH, .max_message = MAX_MESSAGE};

static ledger *shared;
static int self;
static uint64_t own_life;
static fv_device *device;
static fv_region *text;

static step step_of(const end *e, uint64_t number)
{
    uint64_t random = shared->seed ^ (e->welcome.session << 32 | number) * 0x2545f4914f6cdd1d;
    step made = {.kind = next_random(&random) % KINDS, .slot = number % SLOTS};
    uint64_t most = made.kind <= SEND_BYTES ? MAX_MESSAGE : SLOT_SIZE;

    /* Every order of magnitude is as likely. */
    most >>= next_random(&random) % 14;
    made.length = made.kind == FETCH_ADD ? sizeof(uint64_t) : next_random(&random) % (most + 1);
    made.from = next_random(&random) % (TEXT_SIZE - SLOT_SIZE);
    return made;
}

static void check(const end *e, bool holds, uint64_t number, const char *what)
{
    if (!holds)
        give_up("worker %d, with worker %d, in step %lu of session %lu: %s", self, e->peer, number,
                e->welcome.session, what);
}

static bool is_intact(const step *s, const void *bytes)
{
    return memcmp(bytes, shared->text + s->from, s->length) == 0;
}

/* Nothing but a death may end a connection, and a death must. */
static void expect_death(const end *e, int64_t code)
{
    if (code == -ETIMEDOUT || shared->lives[e->peer] == e->peer_life)
        give_up("worker %d, with worker %d, who is %s: %s", self, e->peer,
                shared->lives[e->peer] == e->peer_life ? "alive" : "dead", fv_last_error());
}

/* ---- Sending ---- */

static int64_t write_in_pieces(end *e, const step *s, uint64_t to, uint32_t imm)
{
    uint64_t offsets[PIECES], remote_offsets[PIECES], lengths[PIECES];

    for (uint64_t i = 0; i < PIECES; i++) {
        offsets[i] = s->length * (PIECES - 1 - i) / PIECES;
        lengths[i] = s->length * (PIECES - i) / PIECES - offsets[i];
        remote_offsets[i] = to + offsets[i];
    }
    return fv_connection_write_many(e->connection, text, s->from, s->length, &e->welcome.arena,
                                    &(fv_batch){PIECES, offsets, remote_offsets, lengths, 0},
                                    FV_POST_IMM, imm);
}

static int64_t post(end *e, uint64_t number)
{
    step s = step_of(e, number);
    fv_connection *to = e->connection;
    uint64_t slot = offsetof(arena, slots) + s.slot * SLOT_SIZE;
    uint32_t imm = (uint32_t)number;
    int64_t ticket;

    if (s.kind == SEND)
        return fv_connection_send(to, text, s.from, s.length, FV_POST_IMM, imm);
    if (s.kind == SEND_BYTES)
        return fv_connection_send_bytes(to, shared->text + s.from, s.length, FV_POST_IMM, imm);
    if (s.kind == WRITE)
        return fv_connection_write(to, text, s.from, s.length, &e->welcome.arena, slot, FV_POST_IMM,
                                   imm);
    if (s.kind == WRITE_MANY)
        return write_in_pieces(e, &s, slot, imm);
    if (s.kind == READ)
        ticket = fv_connection_read(to, e->region, slot, s.length, &e->welcome.text, s.from, 0);
    else
        ticket = fv_connection_fetch_add(to, &e->welcome.arena, 0, 1, &e->olds[s.slot], 0);
    return ticket < 0 ? ticket : fv_connection_send_bytes(to, "", 0, FV_POST_IMM, imm);
}

static int finish(end *e, uint64_t number)
{
    step s = step_of(e, number);
    const arena *own = fv_region_data(e->region);
    int code = fv_connection_wait(e->connection, e->tickets[s.slot], PATIENCE);

    if (code)
        return code;
    e->stream->acknowledged = number + 1;
    if (s.kind == WRITE || s.kind == WRITE_MANY)
        check(e, is_intact(&s, e->stream->arena.slots[s.slot]), number, "a write has not landed");
    else if (s.kind == READ)
        check(e, is_intact(&s, own->slots[s.slot]), number, "a read brought wrong bytes");
    else if (s.kind == FETCH_ADD)
        check(e, e->olds[s.slot] == e->additions++, number, "an addition was lost or repeated");
    e->stream->steps++;
    e->stream->bytes += s.length;
    return 0;
}

static void send_steps(end *e)
{
    uint64_t posted = 0, finished = 0;
    int64_t code = 0;

    e->additions = 0;
    while (code >= 0) {
        if (posted - finished == WINDOW)
            code = finish(e, finished++);
        else if ((code = post(e, posted)) > 0)
            e->tickets[posted++ % SLOTS] = (uint64_t)code;
    }
    expect_death(e, code);
    /* What had succeeded before the end counts too. */
    while (finished < posted && !finish(e, finished))
        finished++;
    e->stream->dead_receivers++;
}

static void *run_sender(void *argument)
{
    end *e = argument;
    fv_message message;

    must(fv_region_alloc(device, sizeof(arena), 0, &e->region));
    for (;;) {
        while ((e->peer_life = shared->lives[e->peer]) % 2 == 0)
            usleep(500);

        int64_t code = fv_device_dial(device, "127.0.0.1", e->stream->port, &options, PATIENCE,
                                      &e->connection);

        if (!code)
            code = fv_connection_send_bytes(e->connection, &own_life, sizeof(own_life), 0, 0);
        if (code >= 0)
            code = fv_connection_recv(e->connection, &message, &e->welcome, sizeof(e->welcome),
                                      PATIENCE);
        if (code)
            expect_death(e, code);
        else
            send_steps(e);
        fv_connection_release(e->connection);
    }
    return NULL;
}

/* ---- Receiving ---- */

static void receive_steps(end *e)
{
    uint8_t data[MAX_MESSAGE];
    fv_message message;
    uint64_t number = 0;
    int code;

    for (; !(code = fv_connection_recv(e->connection, &message, data, sizeof(data), PATIENCE));
         number++) {
        step s = step_of(e, number);

        check(e, message.has_imm && message.imm == (uint32_t)number, number, "it is out of order");
        if (s.kind <= SEND_BYTES)
            check(e, message.length == s.length && is_intact(&s, data), number, "a send is wrong");
        else if (s.kind <= WRITE_MANY)
            check(e, is_intact(&s, e->stream->arena.slots[s.slot]), number, "a notice came early");
        /* A receiver that always kept up would have nothing unread when its sender dies. */
        if (s.from % 32 == 0 || shared->lives[e->peer] != e->peer_life)
            usleep(s.from / 32 % 4000);
    }
    expect_death(e, code);
    check(e, number >= e->stream->acknowledged, number, "it was acknowledged, and never came");
    e->stream->dead_senders += number > 0;
}

static void *run_receiver(void *argument)
{
    end *e = argument;
    fv_message message;

    must(fv_region_remote(e->region, &e->welcome.arena));
    must(fv_region_remote(text, &e->welcome.text));
    for (;;) {
        must(fv_listener_accept(e->listener, FV_FOREVER, &e->connection));
        /* If this fails while the sender lives, the sender says so. */
        if (!fv_connection_recv(e->connection, &message, &e->peer_life, sizeof(e->peer_life),
                                PATIENCE)) {
            e->stream->acknowledged = e->stream->arena.counter = 0;
            e->welcome.session = ++e->stream->sessions;
            fv_connection_send_bytes(e->connection, &e->welcome, sizeof(e->welcome), 0, 0);
            receive_steps(e);
        }
        fv_connection_release(e->connection);
    }
    return NULL;
}

static void start(void *(*run)(void *), end *e)
{
    pthread_t thread;

    if (pthread_create(&thread, NULL, run, e))
        give_up("cannot start a thread");
}

void work(ledger *common, int worker, uint64_t life)
{
    static end senders[WORKERS], receivers[WORKERS];

    shared = common;
    self = worker;
    own_life = life + 1;
    must(fv_device_open(test_device_name(), NULL, &device));
    must(fv_region_register(device, shared->text, TEXT_SIZE, FV_REMOTE_READ, &text));
    for (int peer = 0; peer < WORKERS; peer++) {
        end *e = &receivers[peer];

        if (peer == self)
            continue;
        *e = (end){.peer = peer, .stream = &shared->streams[peer][self]};
        must(fv_region_register(device, &e->stream->arena, sizeof(arena),
                                FV_REMOTE_WRITE | FV_REMOTE_ATOMIC, &e->region));
        must(fv_device_listen(device, "127.0.0.1", e->stream->port, &options, &e->listener));
        start(run_receiver, e);
        senders[peer] = (end){.peer = peer, .stream = &shared->streams[self][peer]};
        start(run_sender, &senders[peer]);
    }
    /* This fails if its death has been announced already. */
    atomic_compare_exchange_strong(&shared->lives[self], &life, own_life);
    for (;;)
        pause();
}
