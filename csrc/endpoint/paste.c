#include "endpoint/paste.h"

#include <stdlib.h>
#include <string.h>

#include <flatverbs/endpoint.h>

#include "base/error.h"
#include "endpoint/ascii.h"
#include "endpoint/frame.h"
#include "endpoint/json.h"

#define OTHER ((char)0xbf) /* stands for a character that has no likeness in ASCII */

/* ---- Characters ---- */

/* The ASCII character that `point` passes for, or NUL if it is invisible. */
static char likeness(uint32_t point)
{
    static const struct {
        uint32_t first, last;
        char ascii;
    } ranges[] = {
        {'\n', '\r', '\n'},     {0x1b, 0x1b, '\033'},   {0x00, 0x1f, ' '},
        {0x85, 0x85, '\n'},     {0x7f, 0xa0, ' '},      {0xab, 0xab, '"'},
        {0xad, 0xad, '\0'},     {0xb4, 0xb4, '"'},      {0xbb, 0xbb, '"'},
        {0xd7, 0xd7, 'x'},      {0x2000, 0x200a, ' '},  {0x200b, 0x200f, '\0'},
        {0x2010, 0x2015, '-'},  {0x2018, 0x201f, '"'},  {0x2022, 0x2022, ' '},
        {0x2028, 0x2029, '\n'}, {0x202a, 0x202e, '\0'}, {0x202f, 0x202f, ' '},
        {0x205f, 0x205f, ' '},  {0x2060, 0x2069, '\0'}, {0x2212, 0x2212, '-'},
        {0x2500, 0x257f, '|'},  {0x3000, 0x3000, ' '},  {0x3001, 0x3002, ';'},
        {0x300c, 0x300f, '"'},  {0xfeff, 0xfeff, '\0'},
    };

    if (point >= ' ' && point <= '~')
        return (char)point;
    if (point >= 0xff01 && point <= 0xff5e) /* full-width forms */
        return (char)(point - 0xff01 + '!');
    for (size_t i = 0; i < FVI_COUNT(ranges); i++)
        if (point >= ranges[i].first && point <= ranges[i].last)
            return ranges[i].ascii;
    return OTHER;
}

/* Reads one character of UTF-8. Returns the bytes taken, or 0 if they are none. */
static size_t read_utf8(const uint8_t *bytes, size_t length, uint32_t *point)
{
    static const uint32_t least[] = {[2] = 0x80, [3] = 0x800, [4] = 0x10000};
    size_t width = bytes[0] >= 0xf0 ? 4 : bytes[0] >= 0xe0 ? 3 : 2;

    *point = bytes[0];
    if (bytes[0] < 0x80)
        return 1;
    if (bytes[0] < 0xc0 || bytes[0] > 0xf4 || width > length)
        return 0;
    *point &= 0x7fU >> width;
    for (size_t i = 1; i < width; i++) {
        if ((bytes[i] & 0xc0) != 0x80)
            return 0;
        *point = *point << 6 | (bytes[i] & 0x3f);
    }
    return *point < least[width] ? 0 : width;
}

/* NULs may end the text, as in a fixed buffer. Inside it they are a sign of a wider encoding. */
static int narrow(const char *what, const uint8_t *bytes, size_t length, char *out)
{
    while (length && (!bytes[length - 1] || fvi_is_one_of((char)bytes[length - 1], " \r\n")))
        length--;
    for (size_t at = 0, taken; at < length; at += taken) {
        uint32_t point;

        taken = read_utf8(bytes + at, length - at, &point);
        if (!taken || !point)
            return fvi_fail(EBADMSG,
                            "cannot parse the %s: the text is not UTF-8, with the byte 0x%02x at "
                            "offset %zu; if it is %s, convert it",
                            what, bytes[at], at,
                            memchr(bytes, 0, length) ? "UTF-16" : "Windows-1252 or Latin-1");
        *out = likeness(point);
        out += *out != '\0';
    }
    *out = '\0';
    return 0;
}

/* ---- Escapes ---- */

/* Reads one character of a quoted string, as JSON, Python and C escape them. */
static const char *read_escaped(const char *at, uint32_t *point)
{
    static const char letters[] = "nrt0e\n\\\"'/_*-", meanings[] = "\n\r\t\0\033\n\\\"'/_*-";
    size_t digits = at[0] != '\\' ? 0 : at[1] == 'x' ? 2 : at[1] == 'u' ? 4 : 0;
    uint64_t value;

    if (digits && fvi_read_digits(at + 2, digits, 16, &value)) {
        *point = (uint32_t)value;
        return at + 2 + digits;
    }
    if (at[0] == '\\' && fvi_is_one_of(at[1], letters)) {
        *point = (uint8_t)meanings[strchr(letters, at[1]) - letters];
        return at + 2;
    }
    *point = (uint8_t)at[0];
    return at + 1;
}

/* If a Python bytes literal of a GID or a frame starts here, writes it in hexadecimal, which takes
 * at most twice its room, and returns what follows it. */
static const char *spell_bytes_literal(const char *at, char *out)
{
    uint8_t bytes[FVI_FRAME_TEXT_MAX];
    size_t count = 0;
    bool binary = false;

    if (at[0] != 'b' || !fvi_is_one_of(at[1], "'\""))
        return NULL;
    char quote = at[1];

    for (at += 2; *at != quote; count++) {
        uint32_t point;

        if (!*at || count == sizeof(bytes))
            return NULL;
        at = read_escaped(at, &point);
        bytes[count] = (uint8_t)point;
        binary |= point > '~' || (point < ' ' && !fvi_is_one_of((char)point, "\t\r\n"));
    }
    if (!binary || (count != sizeof(fv_gid) && (count < 2 || memcmp(bytes, "FV", 2) != 0)))
        return NULL;
    fvi_write_hex(out, bytes, count);
    return at + 1;
}

/* A quote inside one of JSON's strings must not come to end it. */
static void unescape(const char *text, char *out)
{
    bool in_json = false;

    for (const char *at = text, *next; *at; at = next) {
        uint32_t point;

        in_json |= fvi_json_starts(at);
        next = spell_bytes_literal(at, out);
        if (next) {
            out += strlen(out);
            continue;
        }
        next = read_escaped(at, &point);
        *out = likeness(point);
        if (in_json && *out == '"' && next != at + 1)
            *out = '\'';
        out += *out != '\0';
    }
    *out = '\0';
}

/* ---- Layout ---- */

/* Skips a terminal's code for a colour or the like. */
static const char *after_terminal_code(const char *at)
{
    if (*++at != '[')
        return at;
    at += 1 + strspn(at + 1, "0123456789;?");
    return at + (*at != '\0');
}

/* Drops terminal codes and the marks of a quoted reply, and shortens white space, in place. */
static void tidy(char *text)
{
    char *out = text, gap = '\n';

    for (const char *at = text; *at;) {
        if (*at == '\033') {
            at = after_terminal_code(at);
        } else if (*at == ' ' || *at == '\n' || (*at == '>' && gap == '\n')) {
            gap = (char)(gap == '\n' ? gap : *at);
            at++;
        } else {
            if (gap && out != text)
                *out++ = gap;
            gap = '\0';
            *out++ = *at++;
        }
    }
    *out = '\0';
}

int fvi_paste_clean(const char *what, const char *text, size_t length, char **clean)
{
    if (length > FV_PARSE_MAX)
        return fvi_fail(EBADMSG,
                        "cannot parse the %s: the text is too long, beyond the limit of %s; pass "
                        "only the lines that hold it",
                        what, fvi_size_text(FV_PARSE_MAX).text);
    char *narrowed = malloc(length + 1);
    int result = narrowed ? narrow(what, (const uint8_t *)text, length, narrowed) : 0;
    char *out = narrowed && result == 0 ? malloc(2 * strlen(narrowed) + 1) : NULL;

    if (out)
        unescape(narrowed, out);
    free(narrowed);
    if (result < 0)
        return result;
    if (!out)
        return fvi_fail(ENOMEM, "cannot parse the %s: out of memory", what);
    tidy(out);
    if (!out[strspn(out, " \n\"'`")]) {
        free(out);
        return fvi_fail(EBADMSG, "cannot parse the %s: the text is empty", what);
    }
    *clean = out;
    return 0;
}

int fvi_refuse_several(const char *what)
{
    return fvi_fail(EBADMSG,
                    "cannot parse the %s: the text holds more than one; keep only the one you mean",
                    what);
}

int fvi_text_out(const char *what, const char *text, char *out, size_t capacity)
{
    size_t length = strlen(text);

    if (length >= capacity)
        return fvi_fail(EMSGSIZE,
                        "cannot write the %s: its text needs %zu bytes, and has room for %zu", what,
                        length + 1, capacity);
    memcpy(out, text, length + 1);
    return (int)length;
}
