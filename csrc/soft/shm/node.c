#include "soft/shm/node.h"

#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <sys/mman.h>

#include "soft/shm/memfd.h"
#include "soft/shm/peer.h"

void fvi_soft_init_node(soft_node *node, soft_adopter *adopt)
{
    fvi_list *lists[] = {&node->due,   &node->busy,          &node->failing,
                         &node->peers, &node->self.tx_lanes, &node->self.rx_lanes};

    for (size_t i = 0; i < FVI_COUNT(lists); i++)
        fvi_list_init(lists[i]);
    for (size_t i = 0; i < SOFT_DOORBELL_BITS; i++)
        fvi_list_init(&node->doorbell_lanes[i]);
    node->doorbell_fd = node->listen_fd = node->epoll_fd = node->wake_fd = node->self.fd = -1;
    node->adopt = adopt;
    node->self.node = node;
    node->self.pid = getpid();
}

int fvi_soft_open_node(soft_node *node, uint64_t random)
{
    struct epoll_event wake = {.events = EPOLLIN, .data.ptr = &node->wake_fd};

    node->doorbell =
        fvi_soft_share("flatverbs-doorbell", sizeof *node->doorbell, &node->doorbell_fd);
    node->self.doorbell = node->doorbell;
    if (!node->doorbell || (node->epoll_fd = epoll_create1(EPOLL_CLOEXEC)) < 0 ||
        (node->wake_fd = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK)) < 0 ||
        epoll_ctl(node->epoll_fd, EPOLL_CTL_ADD, node->wake_fd, &wake))
        return soft_fail(errno, "cannot make the device's descriptors: %s",
                         fvi_errno_text(errno).text);
    return fvi_soft_listen(node, (uint32_t)(random % SOFT_NODES));
}

static void close_descriptors(soft_node *node)
{
    const int all[] = {node->listen_fd, node->epoll_fd, node->wake_fd, node->doorbell_fd};

    for (size_t i = 0; i < FVI_COUNT(all); i++)
        if (all[i] >= 0)
            close(all[i]);
}

void fvi_soft_close_node(soft_node *node)
{
    FVI_LIST_FOR_EACH (each, &node->peers)
        fvi_soft_close_peer(FVI_CONTAINER_OF(each, soft_peer, in_node));
    close_descriptors(node);
    if (node->doorbell)
        munmap(node->doorbell, sizeof *node->doorbell);
}

void fvi_soft_disown_node(soft_node *node)
{
    close_descriptors(node);
    FVI_LIST_FOR_EACH (each, &node->peers)
        fvi_soft_disown_peer(FVI_CONTAINER_OF(each, soft_peer, in_node));
}
