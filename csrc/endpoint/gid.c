#include "endpoint/gid.h"

#include <arpa/inet.h>
#include <stdlib.h>

#include "base/error.h"
#include "endpoint/ascii.h"
#include "endpoint/paste.h"

#define GID_SIZE sizeof(fv_gid)

fvi_gid_name fvi_gid_text(const fv_gid *gid)
{
    fvi_gid_name name;

    inet_ntop(AF_INET6, gid, name.text, sizeof(name.text));
    return name;
}

int fv_gid_to_text(const fv_gid *gid, char *text, size_t capacity)
{
    return fvi_text_out("GID", fvi_gid_text(gid).text, text, capacity);
}

static bool read_address(const char *word, uint8_t *bytes)
{
    static const uint8_t mapped[12] = {[10] = 0xff, [11] = 0xff};

    if (inet_pton(AF_INET6, word, bytes) == 1)
        return true;
    memcpy(bytes, mapped, sizeof(mapped));
    return inet_pton(AF_INET, word, bytes + sizeof(mapped)) == 1;
}

static bool read_plain_hex(const char *word, uint8_t *bytes)
{
    const char *digits = fvi_after(word, "0x");

    digits = digits ? digits : word;
    return strlen(digits) == 2 * GID_SIZE && fvi_read_hex(digits, bytes, GID_SIZE);
}

/* Sixteen bytes in `base`, with `separator` between them. One that starts with 0x says its own. */
static bool read_bytes(const char *at, const char *separator, unsigned base, uint8_t *bytes)
{
    for (size_t i = 0; i < GID_SIZE; i++) {
        const char *hex = fvi_after(at, "0x"), *digits = hex ? hex : at;
        size_t count = strcspn(digits, separator);
        uint64_t value;

        if (count > (hex || base == 16 ? 2 : 3) ||
            !fvi_read_digits(digits, count, hex ? 16 : base, &value) || value > UINT8_MAX)
            return false;
        bytes[i] = (uint8_t)value;
        at = digits + count;
        if (!*at)
            return i + 1 == GID_SIZE;
        at++;
    }
    return !*at && *separator == ','; /* a list may end with a comma */
}

int fvi_gid_read(const char *word, bool decimal, fv_gid *gid)
{
    uint8_t bytes[GID_SIZE], as_hex[GID_SIZE];

    if (read_address(word, bytes) || read_plain_hex(word, bytes) ||
        read_bytes(word, ",", 10, bytes)) {
        memcpy(gid, bytes, GID_SIZE);
        return 0;
    }
    bool fits_decimal = read_bytes(word, ":", 10, bytes);
    bool fits_hex = read_bytes(word, ":", 16, as_hex);

    if (!fits_decimal && !fits_hex)
        return fvi_fail(EBADMSG,
                        "%s is not a GID; write an IPv6 or IPv4 address, 32 hexadecimal digits, or "
                        "16 bytes",
                        fvi_quoted(word, strlen(word)).text);
    if (fits_decimal && fits_hex && !decimal && memcmp(bytes, as_hex, GID_SIZE) != 0)
        return fvi_fail(
            EBADMSG,
            "the GID %s is ambiguous: perftest prints these bytes in decimal, and other "
            "tools in hexadecimal; write it as an IPv6 address",
            fvi_quoted(word, strlen(word)).text);
    memcpy(gid, fits_decimal ? bytes : as_hex, GID_SIZE);
    return 0;
}

/* Takes quotes, brackets, an IPv6 zone, line breaks and the spaces of a list away, in place. */
static void strip(char *text)
{
    char *out = text;

    for (const char *at = text; *at && *at != '%'; at++) {
        bool inner_space = *at == ' ' && out != text && fvi_is_word(out[-1]) && fvi_is_word(at[1]);

        if (inner_space || !fvi_is_one_of(*at, " \n\"'`[]()<>"))
            *out++ = *at;
    }
    *out = '\0';
}

int fv_gid_parse(const char *text, size_t length, fv_gid *gid)
{
    char *clean;
    int result = fvi_paste_clean("GID", text, length, &clean);

    if (result < 0)
        return result;
    strip(clean);
    result = fvi_gid_read(clean, false, gid);
    free(clean);
    return result;
}
