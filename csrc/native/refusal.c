#include "native/refusal.h"

#include <errno.h>
#include <stdarg.h>
#include <stdio.h>

static _Thread_local char reason[512];
static _Thread_local bool is_waiting;

int fvi_refuse(int errnum, const char *format, ...)
{
    va_list values;

    va_start(values, format);
    vsnprintf(reason, sizeof(reason), format, values);
    va_end(values);
    is_waiting = true;
    errno = errnum;
    return errnum;
}

bool fvi_has_refusal(void)
{
    return is_waiting;
}

const char *fvi_take_refusal(void)
{
    bool was_waiting = is_waiting;

    is_waiting = false;
    return was_waiting ? reason : NULL;
}
