#include "base/heap.h"

#include <stddef.h>

static void point(fvi_heap_node **link, fvi_heap_node *node)
{
    *link = node;
    if (node)
        node->link = link;
}

/* Makes one tree of two, either of which may be NULL. The result's own links are the caller's. */
static fvi_heap_node *meld(fvi_heap_node *one, fvi_heap_node *other)
{
    if (!one || !other)
        return one ? one : other;

    fvi_heap_node *parent = other->key < one->key ? other : one;
    fvi_heap_node *child = parent == one ? other : one;

    point(&child->sibling, parent->child);
    point(&parent->child, child);
    return parent;
}

/* In pairs from the left, and then those from the right, which is what keeps the heap shallow. */
static fvi_heap_node *meld_siblings(fvi_heap_node *node)
{
    fvi_heap_node *pairs = NULL, *tree = NULL;

    while (node) {
        fvi_heap_node *rest = node->sibling ? node->sibling->sibling : NULL;
        fvi_heap_node *pair = meld(node, node->sibling);

        pair->sibling = pairs;
        pairs = pair;
        node = rest;
    }
    while (pairs) {
        fvi_heap_node *rest = pairs->sibling;

        tree = meld(pairs, tree);
        pairs = rest;
    }
    return tree;
}

static void absorb(fvi_heap *heap, fvi_heap_node *tree)
{
    point(&heap->first, meld(heap->first, tree));
    if (heap->first)
        heap->first->sibling = NULL;
}

void fvi_heap_add(fvi_heap *heap, fvi_heap_node *node, int64_t key)
{
    fvi_heap_node *latest = heap->latest;

    *node = (fvi_heap_node){.key = key};
    if (!latest || latest->key <= key)
        heap->latest = node;
    /* Each below the one before, they form a chain, from which the first goes with no melding. */
    if (latest && latest->key <= key)
        meld(latest, node);
    else
        absorb(heap, node);
}

void fvi_heap_remove(fvi_heap *heap, fvi_heap_node *node)
{
    if (!node->link)
        return;
    if (heap->latest == node)
        heap->latest = NULL;
    point(node->link, node->sibling);
    node->link = NULL;
    absorb(heap, meld_siblings(node->child));
}
