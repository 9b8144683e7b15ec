/* Text that has been through terminals, editors, chat windows and other languages' quoting. */
#ifndef FVI_ENDPOINT_PASTE_H
#define FVI_ENDPOINT_PASTE_H

#include <stddef.h>

/* Undoes the escapes and decoration of UTF-8. The result, which the caller frees, ends with a NUL
 * and is printable ASCII, except that any other character is one byte with its top bit set, and
 * that each run of white space is one '\n' if it broke a line and else one ' '. Refuses text that
 * is empty, too long or not UTF-8. `what` names the thing sought, for messages. */
int fvi_paste_clean(const char *what, const char *text, size_t length, char **clean);

/* Fails, saying that the text holds more than one `what`. */
int fvi_refuse_several(const char *what);

/* Copies `text` to a caller's buffer and returns its length, or fails with -EMSGSIZE. */
int fvi_text_out(const char *what, const char *text, char *out, size_t capacity);

#endif
