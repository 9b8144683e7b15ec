/* A circular, doubly linked list whose nodes live inside their owners. */
#ifndef FVI_BASE_LIST_H
#define FVI_BASE_LIST_H

#include <stdbool.h>

/* Both a list and a node. A node that is in no list points to itself. */
typedef struct fvi_list {
    struct fvi_list *previous, *next;
} fvi_list;

/* Declares `node` and visits each in turn. The body may remove `node`, but no other. */
// NOLINTBEGIN(bugprone-macro-parentheses): `node` is a name being declared
#define FVI_LIST_FOR_EACH(node, list)                                                              \
    for (fvi_list *node = (list)->next, *node##_next = node->next; node != (list);                 \
         node = node##_next, node##_next = node->next)
// NOLINTEND(bugprone-macro-parentheses)

static inline void fvi_list_init(fvi_list *list)
{
    list->previous = list->next = list;
}

static inline bool fvi_list_is_empty(const fvi_list *list)
{
    return list->next == list;
}

static inline void fvi_list_append(fvi_list *list, fvi_list *node)
{
    node->previous = list->previous;
    node->next = list;
    list->previous->next = node;
    list->previous = node;
}

/* Does nothing to a node that is in no list. */
static inline void fvi_list_remove(fvi_list *node)
{
    node->previous->next = node->next;
    node->next->previous = node->previous;
    fvi_list_init(node);
}

/* Puts `node` at the end of `list`, unless it is in a list already. */
static inline void fvi_list_join(fvi_list *list, fvi_list *node)
{
    if (fvi_list_is_empty(node))
        fvi_list_append(list, node);
}

/* Moves all the nodes of `other` to the end of `list`. */
static inline void fvi_list_splice(fvi_list *list, fvi_list *other)
{
    if (fvi_list_is_empty(other))
        return;
    other->next->previous = list->previous;
    list->previous->next = other->next;
    other->previous->next = list;
    list->previous = other->previous;
    fvi_list_init(other);
}

/* Puts `node` in the place of `old`, which is in a list. */
static inline void fvi_list_replace(fvi_list *old, fvi_list *node)
{
    fvi_list_append(old, node);
    fvi_list_remove(old);
}

#endif
