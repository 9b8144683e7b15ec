/* A hash table by integer keys, whose nodes live inside their owners. It grows as it fills, and
 * since without memory its chains only get longer, adding never fails. It must not be moved. */
#ifndef FVI_BASE_HASH_H
#define FVI_BASE_HASH_H

#include <stddef.h>
#include <stdint.h>

typedef struct fvi_hash_node {
    struct fvi_hash_node *next;
    uint64_t key;
} fvi_hash_node;

typedef struct fvi_hash {
    fvi_hash_node **buckets;
    uint32_t mask, count;
    fvi_hash_node *first_bucket;
} fvi_hash;

void fvi_hash_init(fvi_hash *table);

/* Forgets all nodes, and frees what growing took. */
void fvi_hash_clear(fvi_hash *table);

void fvi_hash_add(fvi_hash *table, fvi_hash_node *node, uint64_t key);

/* Does nothing to a node that is not in the table. */
void fvi_hash_remove(fvi_hash *table, fvi_hash_node *node);

/* Keys are addresses and numbers that devices give out in strides, so their low bits would crowd.
 */
static inline fvi_hash_node **fvi_hash_bucket(const fvi_hash *table, uint64_t key)
{
    return &table->buckets[(key * UINT64_C(0x9e3779b97f4a7c15) >> 32) & table->mask];
}

static inline fvi_hash_node *fvi_hash_find(const fvi_hash *table, uint64_t key)
{
    fvi_hash_node *node = *fvi_hash_bucket(table, key);

    while (node && node->key != key)
        node = node->next;
    return node;
}

#endif
