/* The structure of JSON: which value belongs to which name, in which object. */
#ifndef FVI_ENDPOINT_JSON_H
#define FVI_ENDPOINT_JSON_H

#include <stdbool.h>

/* Each pair of pointers bounds a piece of the text. The name is without its quotes. */
typedef struct fvi_json_member {
    const char *object;
    const char *name, *name_end;
    const char *value, *value_end;
} fvi_json_member;

typedef int fvi_json_visitor(void *context, const fvi_json_member *member);

/* Whether an object with members starts here. */
bool fvi_json_starts(const char *at);

/* Walks the object at `*cursor` in text from fvi_paste_clean(), which has undone the escapes, and
 * moves past it. Calls `visit` for each member at any depth, and stops if that fails. Numbers and
 * literals are any one word: the visitor judges those that it reads. */
int fvi_json_walk(const char **cursor, fvi_json_visitor *visit, void *context);

#endif
