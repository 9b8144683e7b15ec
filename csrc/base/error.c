#include "base/error.h"

#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

static _Thread_local struct {
    fvi_composer *compose; /* unless NULL, `text` has yet to be made from `details` */
    _Alignas(max_align_t) char details[FVI_DETAILS_MAX];
    char text[FV_ERROR_MAX];
} last_error;

const char *fv_last_error(void)
{
    if (last_error.compose)
        last_error.compose(last_error.details, last_error.text, sizeof(last_error.text));
    last_error.compose = NULL;
    return last_error.text;
}

const char *fv_version(void)
{
    return FVI_VERSION;
}

/* Goes through a copy, since the values may point into `text`. */
FVI_PRINTF(2, 0) static void print_over(char *text, const char *format, va_list values)
{
    char message[FV_ERROR_MAX];
    int saved_errno = errno;

    vsnprintf(message, sizeof(message), format, values);
    memcpy(text, message, strlen(message) + 1);
    errno = saved_errno;
}

void fvi_set_error(const char *format, ...)
{
    va_list values;

    va_start(values, format);
    print_over(last_error.text, format, values);
    va_end(values);
    last_error.compose = NULL;
}

void fvi_set_lazy_error(fvi_composer *compose, const void *details, size_t size)
{
    memcpy(last_error.details, details, size);
    last_error.compose = compose;
}

void fvi_error_describe(fvi_error *error, const char *format, ...)
{
    va_list values;

    va_start(values, format);
    print_over(error->text, format, values);
    va_end(values);
}

fvi_text fvi_size_text(uint64_t bytes)
{
    static const char *const units[] = {"bytes", "KiB", "MiB", "GiB", "TiB"};
    fvi_text out;
    size_t unit = 0;

    for (; bytes && bytes % 1024 == 0 && unit + 1 < FVI_COUNT(units); unit++)
        bytes /= 1024;
    snprintf(out.text, sizeof(out.text), "%" PRIu64 " %s", bytes,
             bytes == 1 && unit == 0 ? "byte" : units[unit]);
    return out;
}

fvi_text fvi_errno_text(int errnum)
{
    fvi_text out;
#ifdef __GLIBC__
    char scratch[sizeof(out.text)];

    snprintf(out.text, sizeof(out.text), "%s", strerror_r(errnum, scratch, sizeof(scratch)));
#else
    if (strerror_r(errnum, out.text, sizeof(out.text)))
        snprintf(out.text, sizeof(out.text), "error %d", errnum);
#endif
    return out;
}

fvi_text fvi_quoted(const char *text, size_t length)
{
    fvi_text out = {"\""};
    const size_t room = sizeof(out.text) - sizeof("\\xff...\"");
    size_t used = 1, taken = 0;

    for (; taken < length && used <= room; taken++) {
        unsigned char byte = (unsigned char)text[taken];

        if (byte >= ' ' && byte <= '~')
            out.text[used++] = (char)byte;
        else
            used += (size_t)snprintf(out.text + used, sizeof(out.text) - used, "\\x%02x", byte);
    }
    snprintf(out.text + used, sizeof(out.text) - used, "%s\"", taken < length ? "..." : "");
    return out;
}
