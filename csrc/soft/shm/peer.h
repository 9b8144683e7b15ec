/* Sockets between processes. They carry shared memory, kicks, and by closing, news of a death. */
#ifndef FVI_SOFT_SHM_PEER_H
#define FVI_SOFT_SHM_PEER_H

#include "soft/shm/node.h"

/* Starts anywhere, so that a dead process's QP numbers seldom come back soon. */
int fvi_soft_listen(soft_node *node, uint32_t start);

/* Handles whatever has come on the sockets. It only queues work, so any caller is safe. */
void fvi_soft_serve_sockets(soft_node *node);

/* Finds or dials a peer. ECONNREFUSED and EPERM mean that no process of ours has that node. */
int fvi_soft_reach(soft_node *node, uint32_t number, soft_peer **peer);
void fvi_soft_close_peer(soft_peer *peer);
void fvi_soft_disown_peer(soft_peer *peer);

#endif
