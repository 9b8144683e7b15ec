/* Observes what rdma_cm does in good and bad cases; it asserts nothing.
 *
 *   cc -D_GNU_SOURCE -o cm_cases cm_cases.c -lrdmacm -libverbs
 *   cm_cases [name...]
 *
 * The device must have the address 192.0.2.1, and no route may lead to 198.51.100.7. Each case runs
 * in its own process and prints one line. A call prints as name=errno, and an event as
 * who[EVENT status], where c is the client, l the listener and s the server's end. */
#include <arpa/inet.h>
#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <pthread.h>
#include <rdma/rdma_cma.h>
#include <rdma/rdma_verbs.h>
#include <signal.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#define HOST   "192.0.2.1"
#define ABSENT "198.51.100.7"
#define GROUP  "239.1.2.3"

enum { WAIT_MS = 20000, QUIET_MS = 200, RESOLVE_MS = 2000, ALARM_S = 60 };

typedef struct rdma_cm_id *id;

static struct rdma_cm_event last;
static unsigned char payload[255], received[256];
static bool is_quiet;

#define say(...)        (is_quiet ? 0 : printf(__VA_ARGS__))
#define TRY(name, call) report(name, (errno = 0, call))
#define MUST(call)      must(#call, call)

static void report(const char *name, int result)
{
    say(" %s=%s", name, result ? strerrorname_np(errno) : "ok");
}

static void must(const char *call, bool failed)
{
    if (failed) {
        printf(" FAILED %s: %s\n", call, strerrorname_np(errno));
        exit(0);
    }
}

/* Good until the fourth call after this one. */
static struct sockaddr *at(const char *host, uint16_t port)
{
    static union {
        struct sockaddr any;
        struct sockaddr_in v4;
        struct sockaddr_in6 v6;
    } ring[4], *next = ring;

    next = ring + (next - ring + 1) % 4;
    memset(next, 0, sizeof *next);
    next->v4.sin_port = port;
    next->any.sa_family = strchr(host, ':') ? AF_INET6 : AF_INET;
    inet_pton(next->any.sa_family, host,
              strchr(host, ':') ? (void *)&next->v6.sin6_addr : &next->v4.sin_addr);
    return &next->any;
}

static void say_address(const char *name, const struct sockaddr *address)
{
    char text[INET6_ADDRSTRLEN] = "none";

    if (address && address->sa_family == AF_INET)
        inet_ntop(AF_INET, &((const struct sockaddr_in *)(const void *)address)->sin_addr, text,
                  sizeof text);
    else if (address && address->sa_family == AF_INET6)
        inet_ntop(AF_INET6, &((const struct sockaddr_in6 *)(const void *)address)->sin6_addr, text,
                  sizeof text);
    say(" %s=%s", name, text);
}

static id make(enum rdma_port_space ps)
{
    struct rdma_event_channel *channel = rdma_create_event_channel();
    id made = NULL;

    MUST(!channel || rdma_create_id(channel, &made, NULL, ps));
    return made;
}

static id await(const char *who, id self, int timeout_ms)
{
    struct rdma_cm_event *event;

    if (poll(&(struct pollfd){self->channel->fd, POLLIN, 0}, 1, timeout_ms) != 1) {
        say(" %s[]", who);
        return NULL;
    }
    MUST(rdma_get_cm_event(self->channel, &event));
    last = *event;
    memset(received, 0xee, sizeof received);
    if (event->param.conn.private_data_len)
        memcpy(received, event->param.conn.private_data, event->param.conn.private_data_len);
    say(" %s[%s %d]", who, rdma_event_str(event->event) + strlen("RDMA_CM_EVENT_"), event->status);
    rdma_ack_cm_event(event);
    return last.id;
}

static id next(const char *who, id self)
{
    return await(who, self, WAIT_MS);
}

static void nothing_more(const char *who, id self)
{
    await(who, self, QUIET_MS);
}

static void say_data(void)
{
    int length = last.param.conn.private_data_len, same = 0, zeros = 0;

    while (same < length && received[same] == payload[same])
        same++;
    while (same + zeros < length && !received[same + zeros])
        zeros++;
    say(" data=%d+%d/%d", same, zeros, length);
}

static void say_param(void)
{
    const struct rdma_conn_param *p = &last.param.conn;

    say(" resp=%u init=%u flow=%u retry=%u rnr=%u srq=%u", p->responder_resources,
        p->initiator_depth, p->flow_control, p->retry_count, p->rnr_retry_count, p->srq);
}

static void say_qp(const char *who, id self, bool details)
{
    static const char *const states[] = {"RESET", "INIT", "RTR", "RTS", "SQD", "SQE", "ERR"};
    struct ibv_qp_attr a;

    MUST(ibv_query_qp(self->qp, &a, IBV_QP_STATE,
                      &(struct ibv_qp_init_attr){.qp_type = self->qp_type}));
    say(" %s=%s", who, states[a.qp_state]);
    if (details)
        say("(access=%#x rd=%u dest_rd=%u retry=%u rnr=%u timer=%u timeout=%u)",
            a.qp_access_flags & 0xf, a.max_rd_atomic, a.max_dest_rd_atomic, a.retry_cnt,
            a.rnr_retry, a.min_rnr_timer, a.timeout);
}

static struct ibv_qp_init_attr *qp_attr(enum ibv_qp_type type)
{
    static struct ibv_qp_init_attr attr;

    attr = (struct ibv_qp_init_attr){.cap = {4, 4, 1, 1, 0}, .qp_type = type, .sq_sig_all = 1};
    return &attr;
}

static id equip(id self)
{
    MUST(rdma_create_qp(self, NULL, qp_attr(self->qp_type)));
    return self;
}

static id bound(enum rdma_port_space ps, const char *host)
{
    id self = make(ps);

    MUST(rdma_bind_addr(self, at(host, 0)));
    return self;
}

static id listening(enum rdma_port_space ps, const char *host, int backlog)
{
    id self = bound(ps, host);

    MUST(rdma_listen(self, backlog));
    return self;
}

static id resolved(id target)
{
    id self = make(target->ps);
    bool was_quiet = is_quiet;

    is_quiet = true;
    MUST(rdma_resolve_addr(self, NULL, at(HOST, rdma_get_src_port(target)), RESOLVE_MS));
    next("c", self);
    MUST(rdma_resolve_route(self, RESOLVE_MS));
    next("c", self);
    is_quiet = was_quiet;
    return self;
}

static struct rdma_conn_param *saying(uint8_t length)
{
    static struct rdma_conn_param param;
    static uint8_t count;

    /* The kernel takes a QP number that it has seen for a stale connection. */
    param = (struct rdma_conn_param){
        payload, length, 2, 4, 1, 5, 6, 0, (unsigned)getpid() % 0x10000 << 8 | ++count};
    return &param;
}

static id calling(id listener)
{
    id self = equip(resolved(listener));

    MUST(rdma_connect(self, saying(3)));
    return self;
}

/* The next request's id, on a channel of its own. */
static id request(id listener)
{
    id self = next("l", listener);

    MUST(!self || rdma_migrate_id(self, rdma_create_event_channel()));
    return self;
}

static void destroy(id self)
{
    if (self->qp)
        rdma_destroy_qp(self);
    MUST(rdma_destroy_id(self));
}

static id l, c, s;

static void ask(void)
{
    is_quiet = true;
    c = calling(l = listening(RDMA_PS_TCP, HOST, 4));
    s = request(l);
    is_quiet = false;
}

static void establish(void)
{
    ask();
    is_quiet = true;
    MUST(rdma_accept(equip(s), saying(0)));
    next("c", c);
    next("s", s);
    is_quiet = false;
}

static void send_one(id from, id to, const struct rdma_ud_param *way)
{
    static char bytes[200];
    struct ibv_mr *mr = rdma_reg_msgs(to, bytes, sizeof bytes);
    struct ibv_ah_attr path = way ? way->ah_attr : (struct ibv_ah_attr){0};
    struct ibv_wc wc;

    MUST(!mr || rdma_post_recv(to, NULL, bytes + 100, 100, mr));
    MUST(way ? rdma_post_ud_send(from, NULL, bytes, 8, mr, 0, ibv_create_ah(from->pd, &path),
                                 way->qp_num)
             : rdma_post_send(from, NULL, bytes, 8, mr, 0));
    MUST(rdma_get_recv_comp(to, &wc) != 1);
    say(" received=%d,%u", wc.status, wc.byte_len);
}

/* ---- Addresses ---- */

static void create_ids(void)
{
    id made;

    say(" tcp=%d udp=%d ipoib=%d ib=%d", make(RDMA_PS_TCP)->qp_type, make(RDMA_PS_UDP)->qp_type,
        make(RDMA_PS_IPOIB)->qp_type, make(RDMA_PS_IB)->qp_type);
    TRY("unknown", rdma_create_id(NULL, &made, NULL, 7));
}

static void bind_addresses(void)
{
    id specific = bound(RDMA_PS_TCP, HOST), any = bound(RDMA_PS_TCP, "0.0.0.0");

    say(" device=%d,%d port_num=%d,%d has_port=%d", !!specific->verbs, !!any->verbs,
        specific->port_num, any->port_num, ntohs(rdma_get_src_port(any)) >= 1024);
    TRY("again", rdma_bind_addr(specific, at(HOST, 0)));
    TRY("foreign", rdma_bind_addr(make(RDMA_PS_TCP), at(ABSENT, 0)));
    TRY("foreign6", rdma_bind_addr(make(RDMA_PS_TCP), at("2001:db8::77", 0)));
    TRY("family", rdma_bind_addr(make(RDMA_PS_TCP), &(struct sockaddr){.sa_family = AF_UNIX}));
}

static void bind_loopback(void)
{
    say(" device=%d", !!bound(RDMA_PS_TCP, "127.0.0.1")->verbs);
}

static id with(int option, int value)
{
    id self = make(RDMA_PS_TCP);

    MUST(rdma_set_option(self, RDMA_OPTION_ID, option, &value, sizeof value));
    return self;
}

static void bind_conflicts(void)
{
    id specific = bound(RDMA_PS_TCP, HOST);
    uint16_t port = rdma_get_src_port(specific),
             any = rdma_get_src_port(bound(RDMA_PS_TCP, "0.0.0.0"));

    TRY("same", rdma_bind_addr(make(RDMA_PS_TCP), at(HOST, port)));
    TRY("any_after", rdma_bind_addr(make(RDMA_PS_TCP), at("0.0.0.0", port)));
    TRY("after_any", rdma_bind_addr(make(RDMA_PS_TCP), at(HOST, any)));
    TRY("any_twice", rdma_bind_addr(make(RDMA_PS_TCP), at("0.0.0.0", any)));
    TRY("udp", rdma_bind_addr(make(RDMA_PS_UDP), at(HOST, port)));
    TRY("dual_stack", rdma_bind_addr(with(RDMA_OPTION_ID_AFONLY, 0), at("::", any)));
    TRY("v6_only", rdma_bind_addr(with(RDMA_OPTION_ID_AFONLY, 1), at("::", any)));
    destroy(specific);
    TRY("freed", rdma_bind_addr(make(RDMA_PS_TCP), at(HOST, port)));
}

static void reuse_address(void)
{
    id first = with(RDMA_OPTION_ID_REUSEADDR, 1), second = with(RDMA_OPTION_ID_REUSEADDR, 1);

    MUST(rdma_bind_addr(first, at(HOST, 0)));
    uint16_t port = rdma_get_src_port(first);

    TRY("second", rdma_bind_addr(second, at(HOST, port)));
    TRY("plain", rdma_bind_addr(make(RDMA_PS_TCP), at(HOST, port)));
    TRY("listen_shared", rdma_listen(first, 1));
    destroy(second);
    TRY("listen_alone", rdma_listen(first, 1));
    TRY("after_listen", rdma_bind_addr(with(RDMA_OPTION_ID_REUSEADDR, 1), at(HOST, port)));
}

static void options(void)
{
    id self = bound(RDMA_PS_TCP, HOST);
    int one = 1, zero = 0;
    uint8_t byte = 8;

    TRY("tos", rdma_set_option(self, RDMA_OPTION_ID, RDMA_OPTION_ID_TOS, &byte, 1));
    TRY("tos_int", rdma_set_option(self, RDMA_OPTION_ID, RDMA_OPTION_ID_TOS, &one, sizeof one));
    TRY("reuse_on",
        rdma_set_option(self, RDMA_OPTION_ID, RDMA_OPTION_ID_REUSEADDR, &one, sizeof one));
    TRY("reuse_off",
        rdma_set_option(self, RDMA_OPTION_ID, RDMA_OPTION_ID_REUSEADDR, &zero, sizeof zero));
    TRY("afonly", rdma_set_option(self, RDMA_OPTION_ID, RDMA_OPTION_ID_AFONLY, &one, sizeof one));
    TRY("name", rdma_set_option(self, RDMA_OPTION_ID, 99, &one, sizeof one));
    TRY("level", rdma_set_option(self, 99, 0, &one, sizeof one));
    TRY("udp_timeout",
        rdma_set_option(make(RDMA_PS_UDP), RDMA_OPTION_ID, RDMA_OPTION_ID_ACK_TIMEOUT, &byte, 1));
    MUST(rdma_listen(self, 1));
    TRY("listening_reuse",
        rdma_set_option(self, RDMA_OPTION_ID, RDMA_OPTION_ID_REUSEADDR, &one, sizeof one));
    TRY("listening_afonly",
        rdma_set_option(self, RDMA_OPTION_ID, RDMA_OPTION_ID_AFONLY, &one, sizeof one));
}

static void listen_unbound(void)
{
    l = make(RDMA_PS_TCP);
    TRY("listen", rdma_listen(l, 0));
    say_address("at", rdma_get_local_addr(l));
    TRY("again", rdma_listen(l, 0));
    TRY("resolve", rdma_resolve_addr(l, NULL, at(HOST, 1), RESOLVE_MS));
    calling(l);
    say_address("server", rdma_get_local_addr(request(l)));
}

static void listen_dual_stack(void)
{
    for (int only = 0; only < 2; only++) {
        l = with(RDMA_OPTION_ID_AFONLY, only);
        MUST(rdma_bind_addr(l, at("::", 0)) || rdma_listen(l, 1));
        c = calling(l);
        if (only)
            next("c", c);
        else
            say_address("peer", rdma_get_peer_addr(request(l)));
    }
}

static void resolve(void)
{
    c = make(RDMA_PS_TCP);
    TRY("addr", rdma_resolve_addr(c, NULL, at(HOST, htons(7)), RESOLVE_MS));
    next("c", c);
    say_address("from", rdma_get_local_addr(c));
    say(" has_port=%d to=%u", !!rdma_get_src_port(c), ntohs(rdma_get_dst_port(c)));
    TRY("no_time", rdma_resolve_route(c, 0));
    TRY("addr_again", rdma_resolve_addr(c, NULL, at(HOST, 7), RESOLVE_MS));
    TRY("connect", rdma_connect(c, saying(0)));
    TRY("route", rdma_resolve_route(c, RESOLVE_MS));
    next("c", c);
    say(" paths=%d hops=%d pkey=%#x", c->route.num_paths, c->route.path_rec->hop_limit,
        c->route.addr.addr.ibaddr.pkey);
    TRY("route_again", rdma_resolve_route(c, RESOLVE_MS));
    TRY("listen", rdma_listen(c, 1));
    TRY("disconnect", rdma_disconnect(c));
}

static void resolve_badly(void)
{
    TRY("route_first", rdma_resolve_route(bound(RDMA_PS_TCP, HOST), RESOLVE_MS));
    TRY("families", rdma_resolve_addr(make(RDMA_PS_TCP), at(HOST, 0), at("::1", 7), RESOLVE_MS));
    TRY("source", rdma_resolve_addr(make(RDMA_PS_TCP), at(ABSENT, 0), at(HOST, 7), RESOLVE_MS));
    TRY("no_target", rdma_resolve_addr(make(RDMA_PS_TCP), NULL, NULL, RESOLVE_MS));
}

static void resolve_absent(void)
{
    c = make(RDMA_PS_TCP);
    TRY("addr", rdma_resolve_addr(c, NULL, at(ABSENT, 7), RESOLVE_MS));
    nothing_more("c", c);
    TRY("other", rdma_resolve_addr(c, NULL, at(HOST, 7), RESOLVE_MS));
    next("c", c);
}

static void look_up(const char *node, const char *service, const struct rdma_addrinfo *hints)
{
    struct rdma_addrinfo *info;
    int code = rdma_getaddrinfo(node, service, hints, &info);

    say(" (%s", code ? "fails" : "ok");
    if (!code) {
        say(" flags=%d family=%d qp=%d ps=%#x", info->ai_flags, info->ai_family, info->ai_qp_type,
            info->ai_port_space);
        say_address("src", info->ai_src_addr);
        say_address("dst", info->ai_dst_addr);
        rdma_freeaddrinfo(info);
    }
    say(")");
}

static void get_address_info(void)
{
    look_up(HOST, "7", NULL);
    look_up("::1", "7", &(struct rdma_addrinfo){.ai_port_space = RDMA_PS_UDP});
    look_up(NULL, "7",
            &(struct rdma_addrinfo){
                .ai_flags = RAI_PASSIVE, .ai_family = AF_INET, .ai_qp_type = IBV_QPT_UD});
    look_up(HOST, NULL, &(struct rdma_addrinfo){.ai_src_len = 16, .ai_src_addr = at(ABSENT, 0)});
    look_up(NULL, NULL, &(struct rdma_addrinfo){.ai_dst_len = 16, .ai_dst_addr = at(HOST, 0)});
    look_up("name", "7", &(struct rdma_addrinfo){.ai_flags = RAI_NUMERICHOST});
    look_up(NULL, NULL, NULL);
}

/* ---- Connecting ---- */

static void connect_and_send(void)
{
    c = calling(l = listening(RDMA_PS_TCP, HOST, 4));
    say_qp("c", c, false);
    s = request(l);
    say_data();
    say_param();
    say(" qp=%d listener=%d ports=%d", last.param.conn.qp_num == c->qp->qp_num, last.listen_id == l,
        rdma_get_dst_port(s) == rdma_get_src_port(c) &&
            rdma_get_src_port(s) == rdma_get_dst_port(c));
    TRY("accept",
        rdma_accept(equip(s), &(struct rdma_conn_param){payload, 5, 4, 1, 0, 2, 3, 0, 0}));
    say_qp("s", s, true);
    nothing_more("s", s);
    next("c", c);
    say_data();
    say_param();
    say_qp("c", c, true);
    next("s", s);
    say_data();
    send_one(c, s, NULL);
    send_one(s, c, NULL);
}

static void connect_with_defaults(void)
{
    uint8_t timeout = 12;

    c = equip(resolved(l = listening(RDMA_PS_TCP, HOST, 4)));
    MUST(rdma_set_option(c, RDMA_OPTION_ID, RDMA_OPTION_ID_ACK_TIMEOUT, &timeout, 1));
    MUST(rdma_connect(c, NULL));
    s = request(l);
    say_param();
    MUST(rdma_accept(equip(s), NULL));
    next("c", c);
    say_param();
    say_qp("c", c, true);
    say_qp("s", s, true);
}

static void connect_without_reads(void)
{
    c = equip(resolved(l = listening(RDMA_PS_TCP, HOST, 4)));
    MUST(rdma_connect(c, &(struct rdma_conn_param){0}));
    MUST(rdma_accept(equip(s = request(l)), &(struct rdma_conn_param){0}));
    next("c", c);
    say_qp("c", c, true);
    say_qp("s", s, true);
}

static void too_many_reads(void)
{
    ask();
    TRY("accept", rdma_accept(equip(s), &(struct rdma_conn_param){.initiator_depth = 200}));
    TRY("connect",
        rdma_connect(equip(resolved(l)), &(struct rdma_conn_param){.responder_resources = 200}));
}

static void say_masks(id self)
{
    for (int state = IBV_QPS_INIT; state <= IBV_QPS_SQD; state++) {
        struct ibv_qp_attr attr = {.qp_state = state, .path_mtu = IBV_MTU_256};
        int mask;

        if (rdma_init_qp_attr(self, &attr, &mask))
            say(" %s", strerrorname_np(errno));
        else
            say(" %#x", (unsigned)mask);
    }
}

static void own_queue_pairs(void)
{
    c = resolved(l = listening(RDMA_PS_TCP, HOST, 4));
    say_masks(c);
    TRY("connect", rdma_connect(c, saying(0)));
    say_masks(c);
    s = request(l);
    say(" qp=%u", last.param.conn.qp_num & 0xff);
    say_masks(s);
    TRY("accept", rdma_accept(s, saying(0)));
    next("c", c);
    say_masks(c);
    TRY("establish", rdma_establish(c));
    next("s", s);
    TRY("again", rdma_establish(c));
}

static void notify(void)
{
    c = resolved(l = listening(RDMA_PS_TCP, HOST, 4));
    TRY("early", rdma_notify(c, IBV_EVENT_COMM_EST));
    MUST(rdma_connect(c, saying(0)) || rdma_accept(s = request(l), saying(0)));
    TRY("other", rdma_notify(s, IBV_EVENT_QP_FATAL));
    TRY("notify", rdma_notify(s, IBV_EVENT_COMM_EST));
    next("s", s);
    next("c", c);
    MUST(rdma_establish(c));
    nothing_more("s", s);
}

static void longest_private_data(void)
{
    l = listening(RDMA_PS_TCP, HOST, 4);
    TRY("57", rdma_connect(resolved(l), saying(57)));
    TRY("56", rdma_connect(c = resolved(l), saying(56)));
    s = request(l);
    say_data();
    TRY("196", rdma_accept(s, saying(196)));
    next("c", c);
    say_data();
}

static void acceptance_too_long(void)
{
    ask();
    TRY("197", rdma_accept(equip(s), saying(197)));
    say_qp("s", s, false);
    next("c", c);
}

static void reject(void)
{
    ask();
    TRY("149", rdma_reject(s, payload, 149));
    nothing_more("c", c);
    ask();
    TRY("148", rdma_reject(s, payload, 148));
    next("c", c);
    say_data();
    say_qp("c", c, false);
    TRY("again", rdma_reject(s, NULL, 0));
    TRY("accept", rdma_accept(s, saying(0)));
    TRY("connect", rdma_connect(c, saying(0)));
    TRY("disconnect", rdma_disconnect(c));
    nothing_more("s", s);
}

static void reject_the_acceptance(void)
{
    c = resolved(l = listening(RDMA_PS_TCP, HOST, 4));
    MUST(rdma_connect(c, saying(0)) || rdma_accept(equip(s = request(l)), saying(0)));
    next("c", c);
    TRY("reject", rdma_reject(c, payload, 2));
    next("s", s);
    say_data();
    say_qp("s", s, false);
}

static void nobody_listens(void)
{
    next("c", c = calling(bound(RDMA_PS_TCP, HOST)));
    say_data();
    say_qp("c", c, false);
}

static void steps_out_of_order(void)
{
    establish();
    TRY("connect", rdma_connect(c, saying(0)));
    TRY("reject", rdma_reject(s, NULL, 0));
    TRY("listener_accept", rdma_accept(l, saying(0)));
    TRY("listener_reject", rdma_reject(l, NULL, 0));
    TRY("listener_disconnect", rdma_disconnect(l));
    TRY("get_request", rdma_get_request(l, &(id){0}));
    TRY("second_qp", rdma_create_qp(c, NULL, qp_attr(IBV_QPT_RC)));
    nothing_more("c", c);
}

static void disconnect_early(void)
{
    ask();
    TRY("client", rdma_disconnect(c));
    TRY("server", rdma_disconnect(s));
    nothing_more("c", c);
    nothing_more("s", s);
}

static void beyond_the_backlog(void)
{
    l = listening(RDMA_PS_TCP, HOST, 1);
    calling(l);
    c = calling(l);
    nothing_more("c", c);
    next("l", l);
    next("l", l);
}

/* ---- Ending ---- */

static void disconnect(void)
{
    establish();
    TRY("client", rdma_disconnect(c));
    say_qp("c", c, false);
    next("s", s);
    say_qp("s", s, false);
    nothing_more("c", c);
    TRY("server", rdma_disconnect(s));
    next("c", c);
    next("c", c);
    next("s", s);
    TRY("again", rdma_disconnect(c));
    nothing_more("c", c);
}

static void disconnect_both(void)
{
    establish();
    TRY("server", rdma_disconnect(s));
    TRY("client", rdma_disconnect(c));
    next("c", c);
    next("s", s);
}

static void disconnect_unanswered(void)
{
    establish();
    alarm(4 * ALARM_S);
    MUST(rdma_disconnect(c));
    await("c", c, 3 * ALARM_S * 1000);
    next("c", c);
}

static void destroy_established(void)
{
    establish();
    destroy(s);
    next("c", c);
    say_qp("c", c, false);
    TRY("disconnect", rdma_disconnect(c));
    next("c", c);
}

static void destroy_instead_of_answering(void)
{
    establish();
    MUST(rdma_disconnect(c));
    next("s", s);
    destroy(s);
    next("c", c);
    next("c", c);
}

static void destroy_request(void)
{
    ask();
    destroy(s);
    next("c", c);
    say_data();
}

static void destroy_caller(void)
{
    ask();
    destroy(c);
    nothing_more("s", s);
    TRY("accept", rdma_accept(s, saying(0)));
}

static void destroy_accepted_caller(void)
{
    c = resolved(l = listening(RDMA_PS_TCP, HOST, 4));
    MUST(rdma_connect(c, saying(0)) || rdma_accept(s = request(l), saying(0)));
    next("c", c);
    destroy(c);
    next("s", s);
}

static void destroy_listener(void)
{
    establish();
    id waiting = calling(l);

    MUST(poll(&(struct pollfd){l->channel->fd, POLLIN, 0}, 1, WAIT_MS) != 1);
    destroy(l);
    next("waiting", waiting);
    send_one(c, s, NULL);
}

/* It forks first, since a child would keep its parent's descriptors of the device open. */
static void kill_client(bool when_established)
{
    int ports[2];
    uint16_t port;
    MUST(pipe(ports));
    pid_t child = fork();

    MUST(child < 0);
    if (!child) {
        is_quiet = true;
        MUST(read(ports[0], &port, sizeof port) != sizeof port);
        c = make(RDMA_PS_TCP);
        MUST(rdma_resolve_addr(c, NULL, at(HOST, port), RESOLVE_MS) || !next("c", c));
        MUST(rdma_resolve_route(c, RESOLVE_MS) || !next("c", c) || rdma_connect(equip(c), NULL));
        next("c", c);
        next("c", c);
        _exit(0);
    }
    port = rdma_get_src_port(l = listening(RDMA_PS_TCP, HOST, 1));
    MUST(write(ports[1], &port, sizeof port) != sizeof port);
    s = request(l);
    if (when_established)
        MUST(rdma_accept(equip(s), NULL) || !next("s", s));
    kill(child, SIGKILL);
    waitpid(child, NULL, 0);
    await("s", s, when_established ? WAIT_MS : QUIET_MS);
}

static void death_while_connecting(void)
{
    kill_client(false);
}

static void death_when_established(void)
{
    kill_client(true);
}

/* ---- Channels ---- */

static void migrate(void)
{
    struct rdma_event_channel *old, *other = rdma_create_event_channel();

    c = make(RDMA_PS_TCP);
    old = c->channel;
    MUST(rdma_resolve_addr(c, NULL, at(HOST, 7), RESOLVE_MS));
    MUST(poll(&(struct pollfd){old->fd, POLLIN, 0}, 1, WAIT_MS) != 1);
    TRY("migrate", rdma_migrate_id(c, other));
    say(" old_readable=%d", poll(&(struct pollfd){old->fd, POLLIN, 0}, 1, 0));
    next("c", c);
    TRY("idle", rdma_migrate_id(resolved(bound(RDMA_PS_TCP, HOST)), other));
    MUST(fcntl(old->fd, F_SETFL, O_NONBLOCK));
    TRY("empty", rdma_get_cm_event(old, &(struct rdma_cm_event *){0}));
}

static void destroy_with_events_waiting(void)
{
    c = make(RDMA_PS_TCP);
    struct pollfd channel = {c->channel->fd, POLLIN, 0};

    MUST(rdma_resolve_addr(c, NULL, at(HOST, 7), RESOLVE_MS) || poll(&channel, 1, WAIT_MS) != 1);
    destroy(c);
    say(" readable=%d", poll(&channel, 1, 0));
}

static id endpoint(uint16_t port, int flags, enum rdma_port_space ps)
{
    struct rdma_addrinfo *info;
    char service[8];
    id made;

    snprintf(service, sizeof service, "%u", ntohs(port));
    MUST(rdma_getaddrinfo(HOST, service,
                          &(struct rdma_addrinfo){.ai_flags = flags, .ai_port_space = ps}, &info));
    MUST(rdma_create_ep(&made, info, NULL, qp_attr(0)));
    rdma_freeaddrinfo(info);
    return made;
}

static void *reject_then_accept(void *unused)
{
    MUST(rdma_get_request(l, &s) || rdma_reject(s, NULL, 0));
    rdma_destroy_ep(s);
    MUST(rdma_get_request(l, &s) || rdma_accept(s, saying(4)));
    return unused;
}

static void connect_by_blocking(enum rdma_port_space ps)
{
    pthread_t thread;

    MUST(rdma_listen(l = endpoint(0, RAI_PASSIVE, ps), 1));
    MUST(pthread_create(&thread, NULL, reject_then_accept, NULL));
    for (int i = 0; i < 2; i++) {
        c = endpoint(rdma_get_src_port(l), 0, ps);
        TRY("connect", rdma_connect(c, NULL));
        say(" %s", rdma_event_str(c->event->event));
    }
    pthread_join(thread, NULL);
    say(" listener_qp=%d server_event=%s", !!l->qp,
        s->event ? rdma_event_str(s->event->event) : "none");
    send_one(c, s, ps == RDMA_PS_UDP ? &c->event->param.ud : NULL);
}

static void synchronous(void)
{
    connect_by_blocking(RDMA_PS_TCP);
    rdma_destroy_ep(s);
    TRY("disconnect", rdma_disconnect(c));
    say(" %s", rdma_event_str(c->event->event));
}

static void synchronous_udp(void)
{
    connect_by_blocking(RDMA_PS_UDP);
}

static void shared_receive_queue(void)
{
    struct ibv_srq_init_attr attr = {.attr = {4, 1, 0}};

    ask();
    TRY("create", rdma_create_srq(s, NULL, &attr));
    say(" cq=%d", !!s->recv_cq);
    MUST(rdma_accept(equip(s), NULL));
    next("c", c);
    say(" srq=%d,%d", last.param.conn.srq, s->qp->srq == s->srq);
    rdma_destroy_qp(s);
    rdma_destroy_srq(s);
    say(" left=%d,%d", !!s->srq, !!s->recv_cq);
}

/* ---- Datagrams ---- */

static void udp_connect(void)
{
    c = equip(resolved(l = listening(RDMA_PS_UDP, HOST, 4)));
    say_qp("c", c, false);
    say_masks(c);
    TRY("181", rdma_connect(resolved(l), saying(181)));
    TRY("180", rdma_connect(c, saying(180)));
    s = request(l);
    say_data();
    TRY("136", rdma_accept(equip(s), saying(136)));
    next("c", c);
    say_data();
    say(" qp=%d qkey=%#x", last.param.ud.qp_num == s->qp->qp_num, last.param.ud.qkey);
    send_one(c, s, &last.param.ud);
    nothing_more("s", s);
    TRY("disconnect", rdma_disconnect(c));
    destroy(s);
    nothing_more("c", c);
}

static void udp_refusals(void)
{
    c = calling(l = listening(RDMA_PS_UDP, HOST, 4));
    TRY("reject", rdma_reject(request(l), payload, 3));
    next("c", c);
    say_data();
    c = calling(l);
    TRY("137", rdma_accept(request(l), saying(137)));
    next("c", c);
    c = calling(l);
    destroy(request(l));
    next("c", c);
    next("c", calling(bound(RDMA_PS_UDP, HOST)));
}

static void multicast(void)
{
    char gid[INET6_ADDRSTRLEN];

    c = equip(bound(RDMA_PS_UDP, HOST));
    TRY("join", rdma_join_multicast(c, at(GROUP, 0), payload));
    next("c", c);
    say(" context=%d qp=%#x qkey=%#x gid=%s", last.param.ud.private_data == payload,
        last.param.ud.qp_num, last.param.ud.qkey,
        inet_ntop(AF_INET6, &last.param.ud.ah_attr.grh.dgid, gid, sizeof gid));
    TRY("destroy_attached", (errno = ibv_destroy_qp(c->qp)));
    TRY("leave", rdma_leave_multicast(c, at(GROUP, 0)));
    TRY("again", rdma_leave_multicast(c, at(GROUP, 0)));
    TRY("detach", (errno = ibv_detach_mcast(c->qp, &last.param.ud.ah_attr.grh.dgid, 0)));
}

static void multicast_badly(void)
{
    TRY("unbound", rdma_join_multicast(make(RDMA_PS_UDP), at(GROUP, 0), NULL));
    TRY("wildcard", rdma_join_multicast(bound(RDMA_PS_UDP, "0.0.0.0"), at(GROUP, 0), NULL));
    TRY("tcp", rdma_join_multicast(bound(RDMA_PS_TCP, HOST), at(GROUP, 0), NULL));
    TRY("zero", rdma_join_multicast(bound(RDMA_PS_UDP, HOST), at("0.0.0.0", 0), NULL));
    TRY("unicast", rdma_join_multicast(c = equip(bound(RDMA_PS_UDP, HOST)), at(ABSENT, 0), NULL));
    next("c", c);
    TRY("attach_rc", (errno = ibv_attach_mcast(equip(bound(RDMA_PS_TCP, HOST))->qp,
                                               &(union ibv_gid){{0xff, 0x0e}}, 0)));
    TRY("attach_unicast", (errno = ibv_attach_mcast(equip(bound(RDMA_PS_UDP, HOST))->qp,
                                                    &(union ibv_gid){{0xfe, 0x80}}, 0)));
}

#define CASE(name) {#name, name}

static const struct test {
    const char *name;
    void (*run)(void);
} tests[] = {
    CASE(create_ids),
    CASE(bind_addresses),
    CASE(bind_loopback),
    CASE(bind_conflicts),
    CASE(reuse_address),
    CASE(options),
    CASE(listen_unbound),
    CASE(listen_dual_stack),
    CASE(resolve),
    CASE(resolve_badly),
    CASE(resolve_absent),
    CASE(get_address_info),
    CASE(connect_and_send),
    CASE(connect_with_defaults),
    CASE(connect_without_reads),
    CASE(too_many_reads),
    CASE(own_queue_pairs),
    CASE(notify),
    CASE(longest_private_data),
    CASE(acceptance_too_long),
    CASE(reject),
    CASE(reject_the_acceptance),
    CASE(nobody_listens),
    CASE(steps_out_of_order),
    CASE(disconnect_early),
    CASE(beyond_the_backlog),
    CASE(disconnect),
    CASE(disconnect_both),
    CASE(disconnect_unanswered),
    CASE(destroy_established),
    CASE(destroy_instead_of_answering),
    CASE(destroy_request),
    CASE(destroy_caller),
    CASE(destroy_accepted_caller),
    CASE(destroy_listener),
    CASE(death_while_connecting),
    CASE(death_when_established),
    CASE(migrate),
    CASE(destroy_with_events_waiting),
    CASE(synchronous),
    CASE(synchronous_udp),
    CASE(shared_receive_queue),
    CASE(udp_connect),
    CASE(udp_refusals),
    CASE(multicast),
    CASE(multicast_badly),
};

static void run_in_child(const struct test *test)
{
    int status = 0;
    pid_t child;

    printf("%s:", test->name);
    if (!(child = fork())) {
        alarm(ALARM_S);
        test->run();
        printf("\n");
        _exit(0);
    }
    if (child < 0 || waitpid(child, &status, 0) < 0 || status)
        printf(" FAILED with status %#x\n", (unsigned)status);
}

int main(int argc, char **argv)
{
    setvbuf(stdout, NULL, _IONBF, 0);
    memset(payload, 'x', sizeof payload);
    for (const struct test *test = tests; test < tests + sizeof tests / sizeof *tests; test++) {
        bool is_named = argc == 1;

        for (int i = 1; i < argc; i++)
            is_named |= !strcmp(argv[i], test->name);
        if (is_named)
            run_in_child(test);
    }
    return 0;
}
