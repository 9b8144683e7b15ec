#include "base/environment.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "base/error.h"

static bool is_padding(char c)
{
    return c && strchr(FVI_PADDING, c);
}

fvi_span fvi_trimmed(const char *start, size_t length)
{
    for (; length && is_padding(*start); length--)
        start++;
    while (length && is_padding(start[length - 1]))
        length--;
    return (fvi_span){start, length};
}

fvi_span fvi_variable(const char *name)
{
    const char *text = secure_getenv(name);

    return text ? fvi_trimmed(text, strlen(text)) : (fvi_span){"", 0};
}

int fvi_variable_read(const char *name, char *value, size_t capacity)
{
    fvi_span text = fvi_variable(name);

    snprintf(value, capacity, "%.*s", (int)text.length, text.start);
    if (text.length >= capacity)
        return fvi_fail(EINVAL, "%s is too long: it has %zu bytes, and the limit is %zu", name,
                        text.length, capacity - 1);
    return (int)text.length;
}

bool fvi_switch_read(fvi_span text, bool *on)
{
    static const char *const words[] = {"0", "1", "off", "on", "false", "true", "no", "yes"};

    for (size_t i = 0; i < FVI_COUNT(words); i++) {
        if (strlen(words[i]) == text.length && !strncasecmp(text.start, words[i], text.length)) {
            *on = i % 2;
            return true;
        }
    }
    return false;
}
