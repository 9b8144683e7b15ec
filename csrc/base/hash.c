#include "base/hash.h"

#include <stdlib.h>

#define GROWTH 4

void fvi_hash_init(fvi_hash *table)
{
    *table = (fvi_hash){.buckets = &table->first_bucket};
}

void fvi_hash_clear(fvi_hash *table)
{
    if (table->mask)
        free((void *)table->buckets);
    fvi_hash_init(table);
}

static void link_node(fvi_hash *table, fvi_hash_node *node)
{
    fvi_hash_node **bucket = fvi_hash_bucket(table, node->key);

    node->next = *bucket;
    *bucket = node;
}

static void grow(fvi_hash *table)
{
    size_t old_size = (size_t)table->mask + 1;
    fvi_hash_node **old = table->buckets;
    fvi_hash_node **buckets = (fvi_hash_node **)calloc(old_size * GROWTH, sizeof(*buckets));

    if (!buckets)
        return;
    table->buckets = buckets;
    table->mask = (uint32_t)(old_size * GROWTH - 1);
    for (size_t i = 0; i < old_size; i++)
        for (fvi_hash_node *node = old[i], *next; node; node = next) {
            next = node->next;
            link_node(table, node);
        }
    if (old_size > 1)
        free((void *)old);
}

void fvi_hash_add(fvi_hash *table, fvi_hash_node *node, uint64_t key)
{
    if (table->count++ > table->mask)
        grow(table);
    node->key = key;
    link_node(table, node);
}

void fvi_hash_remove(fvi_hash *table, fvi_hash_node *node)
{
    fvi_hash_node **at = fvi_hash_bucket(table, node->key);

    while (*at && *at != node)
        at = &(*at)->next;
    if (*at) {
        *at = node->next;
        table->count--;
    }
}
