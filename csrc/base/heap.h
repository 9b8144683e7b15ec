/* A pairing heap, smallest key first, whose nodes live inside their owners. It allocates nothing,
 * so adding never fails. Keys that come in order, as those of a periodic timer do, cost the same
 * however many there are. All zero is an empty heap, and a node that is in none. */
#ifndef FVI_BASE_HEAP_H
#define FVI_BASE_HEAP_H

#include <stdint.h>

typedef struct fvi_heap_node {
    struct fvi_heap_node *child, *sibling;
    struct fvi_heap_node **link; /* the pointer that leads here */
    int64_t key;
} fvi_heap_node;

typedef struct fvi_heap {
    fvi_heap_node *first;
    fvi_heap_node *latest; /* of those added since the last one here was removed; or NULL */
} fvi_heap;

void fvi_heap_add(fvi_heap *heap, fvi_heap_node *node, int64_t key);

/* Does nothing to a node that is in no heap. */
void fvi_heap_remove(fvi_heap *heap, fvi_heap_node *node);

#endif
