#include "endpoint/labels.h"

#include <string.h>

#include "base/error.h"
#include "endpoint/ascii.h"
#include "endpoint/formats.h"
#include "endpoint/gid.h"

enum field { QP_NUM, LID, PSN, MTU, MAX_RD_ATOMIC, MAX_MESSAGE, PORT, FLAGS, GID, FIELDS, NONE };

static const struct {
    const char *name;
    unsigned bits;
} fields[FIELDS] = {
    [QP_NUM] = {"qp_num", 24},
    [LID] = {"lid", 16},
    [PSN] = {"psn", 24},
    [MTU] = {"mtu", 16},
    [MAX_RD_ATOMIC] = {"max_rd_atomic", 8},
    [MAX_MESSAGE] = {"max_message", 32},
    [PORT] = {"port", 16},
    [FLAGS] = {"flags", 16},
    [GID] = {"gid", 128},
};

/* The first match wins. Those of NONE look like ours, and mean something else. */
static const struct label {
    const char *words;
    enum field field;
} labels[] = {
    {"sm lid", NONE},
    {"max qp", NONE},
    {"max mtu", NONE},
    {"gid index", NONE},
    {"gid idx", NONE},
    {"gid type", NONE},
    {"dual port", NONE},
    {"tcp port", NONE},
    {"access flags", NONE},
    {"qp number", QP_NUM},
    {"qp num", QP_NUM},
    {"qpn", QP_NUM},
    {"lqpn", QP_NUM},
    {"rqpn", QP_NUM},
    {"dqpn", QP_NUM},
    {"qp", QP_NUM},
    {"queue pair number", QP_NUM},
    {"lid", LID},
    {"dlid", LID},
    {"psn", PSN},
    {"gid", GID},
    {"dgid", GID},
    {"mtu", MTU},
    {"max rd atomic", MAX_RD_ATOMIC},
    {"max message", MAX_MESSAGE},
    {"port num", PORT},
    {"port", PORT},
    {"flags", FLAGS},
};

typedef struct value {
    uint64_t number;
    fv_gid gid;
    bool bare_hex;     /* it has letters, and no 0x */
    bool bare_decimal; /* it has no 0x, and would be another number in hexadecimal */
} value;

typedef struct reading {
    bool perftest; /* the text is perftest's, whose GIDs are decimal */
    bool bare_hex, bare_decimal;
    bool given[FIELDS];
    value values[FIELDS];
    const char *unread[FIELDS]; /* what followed a label in place of a value */
} reading;

/* Room for the longest value: a list of sixteen bytes. Anything that is cut here is no value. */
typedef struct word {
    char text[128];
} word;

static word word_of(const char *start, const char *end)
{
    word out = {{0}};

    for (size_t used = 0; start < end && used + 1 < sizeof(out.text); start++)
        if (*start != ' ' && *start != '\n')
            out.text[used++] = *start;
    return out;
}

/* ---- Labels ---- */

/* Labels may have a prefix, as in remote_qpn and remoteQpn. */
static bool starts_word(const char *text, const char *at)
{
    if (at == text || !fvi_is_word(at[-1]) || (at[-1] & 0x80))
        return true;
    return at[-1] >= 'a' && at[0] != fvi_lower(at[0]);
}

static const struct label *match_label(const char *at, const char **end)
{
    for (size_t i = 0; i < FVI_COUNT(labels); i++) {
        *end = fvi_after(at, labels[i].words);
        if (*end && !fvi_is_word((*end)[**end == '_']))
            return &labels[i];
    }
    return NULL;
}

/* Finds the next label from `*cursor` on, and moves past it. */
static const struct label *next_label(const char *text, const char **cursor)
{
    for (const char *at = *cursor; *at; at++) {
        const struct label *label = starts_word(text, at) ? match_label(at, cursor) : NULL;

        if (label)
            return label;
    }
    return NULL;
}

/* The length of a wrapper's opening, as in Gid(, np.uint32(, <MTU.MTU_1024: and GID[ 3], or 0. */
static size_t wrapper_length(const char *at)
{
    size_t length = *at == '<' || *at == '[';

    if (*at == '[') {
        length += strspn(at + 1, " 0123456789");
        return at[length] == ']' && at[length + 1] == ':' ? length + 1 : 0;
    }
    if (fvi_is_digit(at[length]))
        return 0;
    while (length < 64 && (fvi_is_word(at[length]) || fvi_is_one_of(at[length], "._|")))
        length++;
    return at[length] == (*at == '<' ? ':' : '(') ? length + 1 : 0;
}

/* The length of one piece of what stands between a label and its value, or 0. */
static size_t separator_length(const char *at)
{
    static const char *const fillers[] = {"is", "raw", "ibv mtu"};

    if (*at == ':') /* two of them start a GID */
        return !fvi_after(at, "::") || fvi_after(at, ":::");
    if (*at == '-')
        return !fvi_is_digit(at[1]);
    if (fvi_is_one_of(*at, " \n\"'`*_=>|#{"))
        return 1;
    for (size_t i = 0; i < FVI_COUNT(fillers); i++) {
        const char *end = fvi_after(at, fillers[i]);

        if (end && !fvi_is_word(*end))
            return (size_t)(end - at);
    }
    return wrapper_length(at);
}

/* ---- Values ---- */

static const char *value_end(enum field field, const char *start)
{
    const char *end = start + (*start == '-' || *start == '+');

    while (end - start < (ptrdiff_t)sizeof(word) &&
           (fvi_is_word(*end) || (field == GID && fvi_is_one_of(*end, ":."))))
        end++;
    return end;
}

/* Hexadecimal digits that are also another notation: 1e6, the start of 1e+06, and 0b101. */
static bool is_other_notation(const char *text)
{
    const char *bits = fvi_after(text, "0b");
    const char *exponent = fvi_after(text + strspn(text, "0123456789"), "e");

    if (bits && *bits && !bits[strspn(bits, "01")])
        return true;
    return exponent && strlen(exponent) <= 2 && !exponent[strspn(exponent, "0123456789")];
}

static int read_number(enum field field, const char *text, value *out)
{
    const char *hex = fvi_after(text, "0x"), *digits = hex ? hex : text;
    const char *name = fields[field].name;
    size_t count = strlen(digits);
    bool decimal = !hex && strspn(digits, "0123456789") == count;
    fvi_text quoted = fvi_quoted(text, strlen(text));

    if (!count || strspn(digits, "0123456789abcdefABCDEF") != count)
        return fvi_fail(EBADMSG, "%s is %s, which is not a whole number from 0 up", name,
                        quoted.text);
    if (!fvi_read_digits(digits, count, decimal ? 10 : 16, &out->number) ||
        out->number >> fields[field].bits)
        return fvi_fail(EBADMSG, "%s is %s, and must fit in %u bits", name, quoted.text,
                        fields[field].bits);
    out->bare_hex = !hex && !decimal;
    out->bare_decimal = decimal && out->number > 9 && field <= PSN;
    if (decimal ? out->number > 9 && digits[0] == '0' : is_other_notation(text))
        return fvi_fail(EBADMSG,
                        "%s is %s, which is ambiguous: put 0x before it if it is hexadecimal, or "
                        "write it in decimal with no leading zeros",
                        name, quoted.text);
    if (field == MTU && fvi_mtu_bytes(out->number))
        out->number = fvi_mtu_bytes(out->number);
    return 0;
}

static int read_word(const reading *all, enum field field, word text, value *out)
{
    size_t length = strlen(text.text);

    *out = (value){0};
    if (field != GID)
        return read_number(field, text.text, out);
    /* The full stop of a sentence or the colon of a log, but not the "..." of a cut. */
    if (length > 1 && fvi_is_one_of(text.text[length - 1], ".:") &&
        text.text[length - 2] != text.text[length - 1])
        text.text[length - 1] = '\0';
    return fvi_gid_read(text.text, all->perftest, &out->gid);
}

/* Whether the number that ends here only seems to: 3,360,883 or 18.5 or 0x5e... */
static bool number_goes_on(const char *end)
{
    if (*end == ' ')
        return strspn(end + 1, "0123456789") == 3 && !fvi_is_word(end[4]);
    return (fvi_is_one_of(*end, ",._'+-") && fvi_is_digit(end[1])) || fvi_after(end, "..");
}

/* As in the middle of ibv_rc_pingpong's line, where no number stands alone. */
static bool another_field_follows(const char *end)
{
    const char *ignored;

    return end[0] == ',' && end[1] == ' ' && match_label(end + 2, &ignored);
}

/* A line break inside a value cannot be told from one after it, except by which reading works. */
static int read_wrapped(const reading *all, enum field field, const char **cursor, value *out)
{
    const char *start = *cursor, *end = value_end(field, start), *ignored;
    int result = read_word(all, field, word_of(start, end), out);

    *cursor = end;
    for (int lines = 0; lines < 4 && *end == '\n' && !match_label(end + 1, &ignored); lines++) {
        const char *further = value_end(field, end + 1);
        value joined;

        if (further == end + 1)
            break;
        end = further;
        if (read_word(all, field, word_of(start, end), &joined) < 0)
            continue;
        if (result == 0 && !(fvi_after(start, "0x") && another_field_follows(end)))
            return fvi_fail(EBADMSG,
                            "%s is ambiguous: the line may have been wrapped inside %s; join or "
                            "remove the next line",
                            fields[field].name, fvi_quoted(start, (size_t)(end - start)).text);
        *out = joined;
        *cursor = end;
        result = 0;
    }
    /* Again, for the message: a later attempt has replaced it. */
    return result < 0 ? read_word(all, field, word_of(start, *cursor), out) : 0;
}

static int read_value(const reading *all, enum field field, const char **cursor, value *out)
{
    const char *start = *cursor;

    /* A label comes before, so there is a character to look back at. */
    if (field == GID &&
        (*start == '[' || (fvi_is_one_of(start[-1], "({") && *value_end(field, start) == ','))) {
        start += *start == '[';
        *cursor = start + strcspn(start, "[])}");
        return read_word(all, field, word_of(start, *cursor), out);
    }
    int result = read_wrapped(all, field, cursor, out);
    const char *fraction = fvi_after(*cursor, ".0"); /* as pandas and spreadsheets write */

    if (field != GID && fraction && !fvi_is_word(*fraction))
        *cursor = fraction;
    if (result == 0 && field != GID && number_goes_on(*cursor))
        return fvi_fail(EBADMSG,
                        "%s is ambiguous: it goes on, as in %s; write one whole number, with no "
                        "separators",
                        fields[field].name,
                        fvi_quoted(start, strnlen(start, (size_t)(*cursor - start) + 4)).text);
    return result;
}

/* Labels are ordinary words too: "the QPN and LID follow". */
static bool looks_like_value(enum field field, const char *at)
{
    size_t hex = strspn(at, "0123456789abcdefABCDEF");

    if (fvi_is_digit(at[*at == '-' || *at == '+']))
        return true;
    if (field == GID)
        return *at == '[' || (hex && at[hex] == '\n') || at[hex] == ':' || hex > 8;
    return !fvi_is_word(at[hex]) && strspn(at, "abcdefABCDEF") < hex;
}

static int keep(reading *all, enum field field, const value *found)
{
    const value *earlier = &all->values[field];

    if (field == PORT && found->number > UINT8_MAX) /* a TCP port */
        return 0;
    if (all->given[field] && (earlier->number != found->number ||
                              memcmp(&earlier->gid, &found->gid, sizeof(fv_gid)) != 0))
        return fvi_fail(EBADMSG,
                        "the text holds more than one, with different values of %s; keep only the "
                        "one you mean, which is the peer's local address",
                        fields[field].name);
    all->given[field] = true;
    all->values[field] = *found;
    all->bare_hex |= found->bare_hex;
    all->bare_decimal |= found->bare_decimal;
    return 0;
}

static int read_field(reading *all, enum field field, const char **cursor)
{
    const char *at = *cursor;
    bool assigned = false;
    value found;

    for (size_t length; (length = separator_length(at)); at += length)
        assigned |= *at == '=' || *at == ':';
    *cursor = at;
    if (fvi_after(at, "null") || fvi_after(at, "none"))
        return 0;
    if (!looks_like_value(field, at)) {
        /* Without an address or a PSN the rest would still pass for an endpoint, and be wrong. */
        if (assigned || field == PSN || field == GID)
            all->unread[field] = at;
        return 0;
    }
    int result = read_value(all, field, cursor, &found);

    return result < 0 ? result : keep(all, field, &found);
}

/* ---- The whole text ---- */

static bool has_label(const char *text, enum field field)
{
    const struct label *label;

    for (const char *at = text; (label = next_label(text, &at));)
        if (label->field == field && fvi_is_digit(at[strspn(at, " \n\"':=")]))
            return true;
    return false;
}

/* ibv_rc_pingpong's line starts the same way, and has commas. */
static bool is_perftest(const char *text)
{
    for (const char *at = text; *at; at++) {
        const char *lid = fvi_after(at, "address: lid ");

        if ((lid && fvi_after(value_end(LID, lid + (*lid == '\n')), " qpn")) ||
            fvi_after(at, "vaddr 0x"))
            return true;
    }
    return false;
}

static int check_whole(const reading *all)
{
    for (enum field field = 0; field < FIELDS; field++) {
        const char *unread = all->given[field] ? NULL : all->unread[field];

        if (unread && !*unread)
            return fvi_fail(EBADMSG, "the text is truncated: it ends before the value of %s",
                            fields[field].name);
        if (unread)
            return fvi_fail(EBADMSG, "%s has no valid value, but is followed by %s",
                            fields[field].name, fvi_quoted(unread, strcspn(unread, "\n")).text);
    }
    if (all->bare_hex && all->bare_decimal)
        return fvi_fail(EBADMSG, "its numbers are ambiguous: one is hexadecimal without 0x, so the "
                                 "others may be too; put 0x before each that is");
    if (!all->given[QP_NUM])
        return fvi_fail(EBADMSG,
                        "the text has no QP number (qp_num or QPN); expected a word that "
                        "starts with \"fve-\", or fields such as \"qpn=0x12 gid=192.0.2.1\"");
    if (!all->given[LID] && !all->given[GID])
        return fvi_fail(EBADMSG, "the text has no address; add a GID, or a LID on InfiniBand");
    return 0;
}

static void assume(reading *all, const fv_endpoint *endpoint)
{
    const uint64_t numbers[] = {
        [QP_NUM] = endpoint->qp_num, [LID] = endpoint->lid, [PSN] = endpoint->psn};

    for (enum field field = 0; field < FVI_COUNT(numbers); field++)
        (void)keep(all, field, &(value){.number = numbers[field]});
    (void)keep(all, GID, &(value){.gid = endpoint->gid});
}

int fvi_labels_read(const char *text, bool known, fv_endpoint *endpoint)
{
    reading all = {.perftest = is_perftest(text)};
    const struct label *label;
    int result = 0;

    if (known && !has_label(text, QP_NUM))
        return 0;
    if (known)
        assume(&all, endpoint);
    for (const char *at = text; result == 0 && (label = next_label(text, &at));)
        if (label->field != NONE && !(known && label->field > PSN && label->field != GID))
            result = read_field(&all, label->field, &at);
    if (result == 0 && !known)
        result = check_whole(&all);
    if (result < 0)
        return fvi_fail(-result, "cannot parse the endpoint: %s", fv_last_error());
    if (!known)
        *endpoint = (fv_endpoint){
            .qp_num = (uint32_t)all.values[QP_NUM].number,
            .lid = (uint16_t)all.values[LID].number,
            .gid = all.values[GID].gid,
            .psn = (uint32_t)all.values[PSN].number,
            .mtu = (uint32_t)all.values[MTU].number,
            .max_rd_atomic = (uint32_t)all.values[MAX_RD_ATOMIC].number,
            .max_message = (uint32_t)all.values[MAX_MESSAGE].number,
            .port = (uint32_t)all.values[PORT].number,
            .flags = (uint32_t)all.values[FLAGS].number,
        };
    return 0;
}
