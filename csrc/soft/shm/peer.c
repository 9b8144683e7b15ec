#include "soft/shm/peer.h"

#include <stdlib.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <sys/mman.h>
#include <unistd.h>

#include <flatverbs/verbs.h>

#include "base/cancel.h"
#include "soft/shm/memfd.h"
#include "soft/shm/socket.h"
#include "soft/shm/tx.h"

enum { EVENTS_AT_ONCE = 64, NOTES_AT_ONCE = 256 };

static int claim_node(soft_node *node, uint32_t start)
{
    for (uint32_t i = 0; i < SOFT_NODES; i++) {
        node->number = node->self.number = 1 + (start + i) % SOFT_NODES;
        node->listen_fd =
            fvi_soft_bind_socket(SOFT_SOCKET_TYPE, fvi_soft_socket_name("%u", node->number));
        if (node->listen_fd >= 0)
            return 0;
        if (errno != EADDRINUSE)
            break;
    }
    return -1;
}

int fvi_soft_listen(soft_node *node, uint32_t start)
{
    /* On edges, so that a lack of descriptors does not make the thread spin. */
    struct epoll_event event = {.events = EPOLLIN | EPOLLET, .data.ptr = &node->listen_fd};

    if (!claim_node(node, start) && !listen(node->listen_fd, SOMAXCONN) &&
        !epoll_ctl(node->epoll_fd, EPOLL_CTL_ADD, node->listen_fd, &event))
        return 0;
    if (errno == EADDRINUSE)
        return soft_fail(EADDRINUSE,
                         "%d processes of this user have soft0 open, which is the limit",
                         SOFT_NODES);
    return soft_fail(errno, "cannot listen on an abstract Unix socket: %s",
                     fvi_errno_text(errno).text);
}

/* Takes over the socket. Returns 0 or an errno. */
static int add_peer(soft_node *node, int fd, uint32_t number, soft_peer **made)
{
    pid_t pid = fvi_soft_socket_peer(fd);
    soft_peer *peer;

    if (pid < 0) {
        close(fd);
        return EPERM;
    }
    peer = calloc(1, sizeof *peer);
    if (!peer || epoll_ctl(node->epoll_fd, EPOLL_CTL_ADD, fd,
                           &(struct epoll_event){.events = EPOLLIN, .data.ptr = peer})) {
        free(peer);
        close(fd);
        return ENOMEM;
    }
    *peer = (soft_peer){.node = node, .fd = fd, .number = number, .pid = pid};
    fvi_list_init(&peer->tx_lanes);
    fvi_list_init(&peer->rx_lanes);
    fvi_list_append(&node->peers, &peer->in_node);
    fvi_soft_flush_peer(peer);
    *made = peer;
    return 0;
}

void fvi_soft_close_peer(soft_peer *peer)
{
    FVI_LIST_FOR_EACH (each, &peer->tx_lanes)
        fvi_soft_lose_tx(FVI_CONTAINER_OF(each, soft_tx_lane, in_peer),
                         "its process has ended or closed soft0");
    FVI_LIST_FOR_EACH (each, &peer->rx_lanes) {
        soft_rx_lane *in = FVI_CONTAINER_OF(each, soft_rx_lane, in_peer);

        fvi_list_remove(each);
        in->peer = NULL;
        fvi_soft_queue_rx(in);
    }
    /* Closing is not enough while a child that is just being forked holds a copy. */
    epoll_ctl(peer->node->epoll_fd, EPOLL_CTL_DEL, peer->fd, NULL);
    close(peer->fd);
    if (peer->doorbell)
        munmap(peer->doorbell, sizeof *peer->doorbell);
    fvi_list_remove(&peer->in_node);
    free(peer);
}

void fvi_soft_disown_peer(soft_peer *peer)
{
    close(peer->fd);
    FVI_LIST_FOR_EACH (each, &peer->tx_lanes) {
        soft_tx_lane *out = FVI_CONTAINER_OF(each, soft_tx_lane, in_peer);

        if (out->fd >= 0)
            close(out->fd);
    }
}

static bool take_greeting(soft_peer *peer, const soft_note *greeting, int fd)
{
    if (peer->doorbell || !(peer->doorbell = fvi_soft_map(fd, sizeof *peer->doorbell)))
        return false;
    peer->number = greeting->node;
    FVI_LIST_FOR_EACH (each, &peer->tx_lanes)
        fvi_soft_ring(FVI_CONTAINER_OF(each, soft_tx_lane, in_peer));
    return true;
}

static bool take_offer(soft_peer *peer, const soft_terms *terms, int fd)
{
    soft_lane *lane;

    if (!peer->doorbell || terms->from_qp >> SOFT_INDEX_BITS != peer->number ||
        terms->mtu > FV_MTU_4096)
        return false;
    lane = fvi_soft_map(fd, sizeof *lane);
    if (lane && fvi_soft_open_rx(peer, terms, lane))
        return true;
    if (lane)
        munmap(lane, sizeof *lane);
    fvi_soft_send_note(peer, SOFT_DECLINE, terms, -1);
    return true;
}

static void take_decline(soft_peer *peer, const soft_terms *terms)
{
    FVI_LIST_FOR_EACH (each, &peer->tx_lanes) {
        soft_tx_lane *out = FVI_CONTAINER_OF(each, soft_tx_lane, in_peer);

        if (out->terms.from_qp == terms->from_qp && out->terms.lane_id == terms->lane_id)
            fvi_soft_lose_tx(out, "its process has no such QP, or no descriptor left");
    }
}

/* False if the peer is of no more use. */
static bool take_note(soft_peer *peer, const soft_note *body, int fd)
{
    if (body->version != SOFT_WIRE_VERSION) {
        fvi_soft_trace("process %d runs a soft0 of protocol %u, and this one of protocol %d",
                       (int)peer->pid, body->version, SOFT_WIRE_VERSION);
        return false;
    }
    if (body->kind == SOFT_GREETING)
        return take_greeting(peer, body, fd);
    if (body->kind == SOFT_OFFER)
        return take_offer(peer, &body->terms, fd);
    if (body->kind == SOFT_DECLINE)
        take_decline(peer, &body->terms);
    return body->kind == SOFT_DECLINE || body->kind == SOFT_KICK;
}

static void read_peer(soft_peer *peer)
{
    for (int i = 0; i < NOTES_AT_ONCE; i++) {
        soft_note body;
        int fd;
        ssize_t size = fvi_soft_receive_note(peer, &body, &fd);
        bool sound;

        if (size < 0 && errno == EAGAIN)
            return;
        /* A reset is reported ahead of the notes that the peer sent before it ended. */
        if (size < 0 && errno == ECONNRESET)
            continue;
        sound = size == sizeof body && take_note(peer, &body, fd);
        if (fd >= 0)
            close(fd);
        if (!sound) {
            fvi_soft_close_peer(peer);
            return;
        }
    }
}

static void accept_peers(soft_node *node)
{
    soft_peer *peer;
    int fd;

    while ((fd = accept4(node->listen_fd, NULL, NULL, SOCK_CLOEXEC | SOCK_NONBLOCK)) >= 0)
        if (!add_peer(node, fd, 0, &peer))
            read_peer(peer);
    if (errno != EAGAIN)
        soft_try_again_later(node);
}

static void serve_sockets(soft_node *node, bool takes_kicks)
{
    struct epoll_event events[EVENTS_AT_ONCE];
    int count = epoll_wait(node->epoll_fd, events, EVENTS_AT_ONCE, 0);
    eventfd_t kicks;

    for (int i = 0; i < count; i++) {
        if (events[i].data.ptr == &node->listen_fd)
            accept_peers(node);
        else if (events[i].data.ptr != &node->wake_fd)
            read_peer(events[i].data.ptr);
        else if (takes_kicks)
            eventfd_read(node->wake_fd, &kicks);
    }
    /* What was read here was meant to wake the thread. */
    if (count > 0 && !takes_kicks)
        fvi_soft_kick(&node->self);
}

void fvi_soft_serve_sockets(soft_node *node)
{
    serve_sockets(node, true);
    if (!node->must_retry)
        return;
    node->must_retry = false;
    accept_peers(node);
    FVI_LIST_FOR_EACH (each, &node->peers)
        fvi_soft_flush_peer(FVI_CONTAINER_OF(each, soft_peer, in_node));
}

static int dial(soft_node *node, uint32_t number, soft_peer **peer)
{
    int fd = fvi_soft_connect_socket(SOFT_SOCKET_TYPE, fvi_soft_socket_name("%u", number));

    return fd < 0 ? errno : add_peer(node, fd, number, peer);
}

int fvi_soft_reach(soft_node *node, uint32_t number, soft_peer **peer)
{
    FVI_UNCANCELLABLE;
    *peer = &node->self;
    if (number == node->number)
        return 0;
    /* The peer may just have dialled us, or have died and left its node to another. */
    serve_sockets(node, false);
    FVI_LIST_FOR_EACH (each, &node->peers) {
        *peer = FVI_CONTAINER_OF(each, soft_peer, in_node);
        if ((*peer)->number == number)
            return 0;
    }
    return dial(node, number, peer);
}
