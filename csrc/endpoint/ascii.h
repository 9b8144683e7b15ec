/* Characters, whatever the locale: in Turkish, tolower('I') is not 'i'. */
#ifndef FVI_ENDPOINT_ASCII_H
#define FVI_ENDPOINT_ASCII_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <string.h>

static inline char fvi_lower(char c)
{
    return (char)(c >= 'A' && c <= 'Z' ? c - 'A' + 'a' : c);
}

static inline bool fvi_is_digit(char c)
{
    return c >= '0' && c <= '9';
}

/* Bytes beyond ASCII count, so that a stray one spoils a value instead of cutting it short. */
static inline bool fvi_is_word(char c)
{
    return fvi_is_digit(c) || (fvi_lower(c) >= 'a' && fvi_lower(c) <= 'z') || (c & 0x80);
}

static inline bool fvi_is_one_of(char c, const char *set)
{
    return c && strchr(set, c);
}

/* The value of a hexadecimal digit, or -1. */
static inline int fvi_hex_value(char c)
{
    if (fvi_is_digit(c))
        return c - '0';
    return fvi_lower(c) >= 'a' && fvi_lower(c) <= 'f' ? fvi_lower(c) - 'a' + 10 : -1;
}

/* Reads exactly `count` digits. False if there are none, one is not of `base`, or they overflow. */
static inline bool fvi_read_digits(const char *text, size_t count, unsigned base, uint64_t *value)
{
    *value = 0;
    for (size_t i = 0; i < count; i++) {
        unsigned digit = (unsigned)fvi_hex_value(text[i]);

        if (digit >= base || *value > (UINT64_MAX - digit) / base)
            return false;
        *value = *value * base + digit;
    }
    return count > 0;
}

/* Reads `count` bytes from twice as many hexadecimal digits. */
static inline bool fvi_read_hex(const char *text, uint8_t *bytes, size_t count)
{
    for (size_t i = 0; i < count; i++) {
        uint64_t value;

        if (!fvi_read_digits(text + 2 * i, 2, 16, &value))
            return false;
        bytes[i] = (uint8_t)value;
    }
    return true;
}

/* Writes two digits for each byte, and a NUL. */
static inline void fvi_write_hex(char *text, const uint8_t *bytes, size_t count)
{
    for (size_t i = 0; i < count; i++) {
        *text++ = "0123456789abcdef"[bytes[i] >> 4];
        *text++ = "0123456789abcdef"[bytes[i] & 15];
    }
    *text = '\0';
}

/* If `text` starts with the lower-case `word`, in any case and even across a line break, returns
 * what follows. A space in `word` stands for a space, a hyphen, an underscore or nothing. */
static inline const char *fvi_after(const char *text, const char *word)
{
    for (const char *start = text; *word; word++) {
        text += text != start && *text == '\n';
        if (*word == ' ')
            text += fvi_is_one_of(*text, " -_");
        else if (fvi_lower(*text++) != *word)
            return NULL;
    }
    return text;
}

#endif
