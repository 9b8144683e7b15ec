/* The syntax of FLATVERBS_SOFT_FAULTS. Numbers are read by hand, so the locale has no say. */
#include <string.h>
#include <strings.h>

#include <flatverbs/soft.h>

#include "base/clock.h"
#include "base/environment.h"
#include "base/sized.h"
#include "soft/report.h"

typedef struct word {
    const char *at, *end;
} word;

static word trimmed(const char *at, const char *end)
{
    while (at < end && strchr(" \t\r\n", *at))
        at++;
    while (at < end && strchr(" \t\r\n", end[-1]))
        end--;
    return (word){at, end};
}

static bool is(word text, const char *name)
{
    return strlen(name) == (size_t)(text.end - text.at) &&
           !strncasecmp(text.at, name, strlen(name));
}

static bool starts_with_digit(word text)
{
    return text.at < text.end && *text.at >= '0' && *text.at <= '9';
}

static bool read_whole(word text, uint64_t *value)
{
    if (!starts_with_digit(text))
        return false;
    for (*value = 0; starts_with_digit(text); text.at++)
        if (__builtin_mul_overflow(*value, 10, value) ||
            __builtin_add_overflow(*value, *text.at - '0', value))
            return false;
    return text.at == text.end;
}

/* Takes digits with a fraction or without, and leaves what follows them. */
static bool take_decimal(word *text, double *value)
{
    double digits = 0, scale = 1;
    bool any = starts_with_digit(*text);

    for (; starts_with_digit(*text); text->at++)
        digits = 10 * digits + (*text->at - '0');
    if (text->at < text->end && *text->at == '.') {
        text->at++;
        for (; starts_with_digit(*text); text->at++, any = true) {
            digits = 10 * digits + (*text->at - '0');
            scale *= 10;
        }
    }
    *value = digits / scale;
    return any;
}

static bool read_fail_request(word text, fv_soft_faults *faults)
{
    return read_whole(text, &faults->fail_request);
}

static bool read_port_down_at(word text, fv_soft_faults *faults)
{
    return read_whole(text, &faults->port_down_at);
}

static bool read_seed(word text, fv_soft_faults *faults)
{
    return read_whole(text, &faults->seed);
}

static bool read_port_down(word text, fv_soft_faults *faults)
{
    bool down = false;
    bool is_read = fvi_switch_read((fvi_span){text.at, (size_t)(text.end - text.at)}, &down);

    faults->port_down = down;
    return is_read;
}

static bool read_status(word text, fv_soft_faults *faults)
{
    static const char *const prefixes[] = {"", "IBV_WC_", "FV_WC_"};
    uint64_t number;
    bool is_number = read_whole(text, &number);
    const char *name;

    for (uint32_t status = 1; (name = fvi_soft_status_name(status)); status++) {
        faults->fail_status = status;
        for (size_t i = 0; i < FVI_COUNT(prefixes); i++)
            if (is_number ? number == status
                          : is(text, fvi_soft_reason("%s%s", prefixes[i], name).text))
                return true;
    }
    return false;
}

static bool read_delay(word text, fv_soft_faults *faults)
{
    static const struct {
        const char *name;
        double ns;
    } units[] = {{"ns", 1}, {"us", 1e3}, {"ms", 1e6}, {"s", 1e9}};
    double value;

    if (!take_decimal(&text, &value))
        return false;
    for (size_t i = 0; i < FVI_COUNT(units); i++) {
        double ns = value * units[i].ns + 0.5;

        if ((is(text, units[i].name) || (value == 0 && is(text, ""))) && ns < (double)INT64_MAX) {
            faults->delay_ns = (int64_t)ns;
            return true;
        }
    }
    return false;
}

static bool read_loss(word text, fv_soft_faults *faults)
{
    return take_decimal(&text, &faults->lose_ud) && is(text, "") && faults->lose_ud <= 1;
}

static bool read_memlock(word text, fv_soft_faults *faults)
{
    static const char *const units[][2] = {{"B", "B"}, {"K", "KiB"}, {"M", "MiB"}, {"G", "GiB"}};
    word digits = {text.at, text.at};
    uint64_t count;

    for (; starts_with_digit(text); text.at++)
        digits.end++;
    if (!read_whole(digits, &count))
        return false;
    text = trimmed(text.at, text.end);
    for (size_t i = 0; i < FVI_COUNT(units); i++)
        if (is(text, units[i][0]) || is(text, units[i][1]) || (!count && is(text, "")))
            return !__builtin_mul_overflow(count, UINT64_C(1) << 10 * i, &faults->memlock);
    return false;
}

static bool read_device_fatal(word text, fv_soft_faults *faults)
{
    bool fails = false;
    bool is_read = fvi_switch_read((fvi_span){text.at, (size_t)(text.end - text.at)}, &fails);

    faults->device_fatal = fails;
    return is_read;
}

static bool read_device_fatal_at(word text, fv_soft_faults *faults)
{
    return read_whole(text, &faults->device_fatal_at);
}

static const struct setting {
    const char *key, *expected;
    bool (*read)(word text, fv_soft_faults *faults);
} settings[] = {
    {"fail_request", "a request's number, from 1", read_fail_request},
    {"fail_status", "a failure's status, such as REM_ACCESS_ERR", read_status},
    {"port_down", FVI_SWITCH_WORDS, read_port_down},
    {"port_down_at", "a request's number, from 1", read_port_down_at},
    {"delay", "a time in ns, us, ms or s, such as 5ms", read_delay},
    {"lose_ud", "a share from 0 to 1, such as 0.1", read_loss},
    {"seed", "a whole number", read_seed},
    {"memlock", "a size in B, KiB, MiB or GiB, such as 8MiB", read_memlock},
    {"device_fatal", FVI_SWITCH_WORDS, read_device_fatal},
    {"device_fatal_at", "a request's number, from 1", read_device_fatal_at},
};

static fvi_text quoted(word text)
{
    return fvi_quoted(text.at, (size_t)(text.end - text.at));
}

static int read_item(word item, fv_soft_faults *faults)
{
    const char *equals = memchr(item.at, '=', (size_t)(item.end - item.at));
    word key = trimmed(item.at, equals ? equals : item.end);
    word value = trimmed(equals ? equals + 1 : item.end, item.end);

    for (const struct setting *each = settings; each < settings + FVI_COUNT(settings); each++) {
        if (!is(key, each->key))
            continue;
        if (each->read(value, faults))
            return 0;
        return fvi_fail(EINVAL, "cannot read the fault %s: %s takes %s", quoted(item).text,
                        each->key, each->expected);
    }
    return fvi_fail(EINVAL,
                    "cannot read the fault %s: the keys are fail_request, fail_status, port_down, "
                    "port_down_at, delay, lose_ud, seed, memlock, device_fatal and device_fatal_at",
                    quoted(item).text);
}

int fv_soft_parse_faults(const char *text, fv_soft_faults *faults)
{
    fv_soft_faults parsed = {0};

    if (!text || !faults || faults->size < offsetof(fv_soft_faults, memlock))
        return fvi_fail(EINVAL, "cannot read faults: pass the text, and an fv_soft_faults whose "
                                "size is set");
    parsed.size = faults->size;
    while (*text) {
        const char *end = text + strcspn(text, ",");
        word item = trimmed(text, end);
        int error = item.at == item.end ? 0 : read_item(item, &parsed);

        if (error)
            return error;
        text = end + (*end == ',');
    }
    if (parsed.size < sizeof parsed &&
        (parsed.memlock || parsed.device_fatal || parsed.device_fatal_at))
        return fvi_fail(EINVAL, "cannot read faults: this fv_soft_faults has no field for one of "
                                "them; build the program with newer headers");
    fvi_sized_write(faults, parsed.size, &parsed, sizeof parsed);
    return 0;
}
