#include "endpoint/labels.h"

#include <string.h>

#include "base/error.h"
#include "endpoint/ascii.h"
#include "endpoint/formats.h"
#include "endpoint/gid.h"
#include "endpoint/json.h"
#include "endpoint/side.h"

/* A longer name is read in parts, so that the time stays linear. */
enum { LONGEST_NAME = 256 };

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
    {"qp", QP_NUM},
    {"queue pair number", QP_NUM},
    {"lid", LID},
    {"psn", PSN},
    {"gid", GID},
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

/* Where in the text a field stands. */
typedef struct origin {
    fvi_side side, machine;
    const char *object; /* its opening brace, or NULL */
} origin;

typedef struct reading {
    bool perftest; /* the text is perftest's, whose GIDs are decimal */
    bool known;    /* the endpoint is, and the labels only have to agree */
    origin here;   /* as the headings so far have it */
    origin origins[FIELDS];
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

/* Whether it says which queue pair is meant, and is no mere limit. */
static bool identifies(enum field field)
{
    return field <= PSN || field == GID;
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

static bool is_ascii_word(char c)
{
    return fvi_is_word(c) && !(c & 0x80);
}

/* The length of what joins two words of a name, or 0. */
static size_t joint_length(const char *at)
{
    size_t length = fvi_is_one_of(*at, "_.-") + (at[0] == '-' && at[1] == '>');

    if (*at == '[') {
        length = 1 + strspn(at + 1, "0123456789");
        length = at[length] == ']' && at[length + 1] == '.' ? length + 2 : 0;
    }
    return is_ascii_word(at[length]) ? length : 0;
}

/* The end of a name such as attr.dest_qp_num, peers[1].lid or remote-lid. */
static const char *name_end(const char *name)
{
    const char *at = name;

    while (at - name < LONGEST_NAME && (is_ascii_word(*at) || joint_length(at)))
        at += FVI_MAX(joint_length(at), 1);
    return at;
}

/* A label, which may have a prefix, and may go on beyond the name in which it starts. */
typedef struct found_label {
    const struct label *label; /* NULL for none */
    const char *start, *end;
} found_label;

static found_label label_in(const char *name, const char *end)
{
    for (found_label found = {.start = name}; found.start < end; found.start++) {
        bool is_apart = fvi_starts_word(name, found.start);

        if (!is_apart && !fvi_follows_side(name, found.start))
            continue;
        found.label = match_label(found.start, &found.end);
        if (found.label &&
            (is_apart || found.label->field == NONE || identifies(found.label->field)))
            return found;
    }
    return (found_label){0};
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

/* A limit belongs to a side only if its own prefix says so: headings come and go above it. */
static origin origin_of(const reading *all, enum field field, fvi_side prefix)
{
    origin place = all->here;

    if (!identifies(field))
        return (origin){.side = prefix.is_known ? prefix : (fvi_side){.name = ""},
                        .object = place.object};
    if (*prefix.name)
        place.side = prefix;
    return place;
}

static int refuse_mixture(enum field one, const char *whose, enum field other, const char *others)
{
    return fvi_fail(EBADMSG,
                    "its fields may be of more than one side: %s is marked %s, and %s is marked "
                    "%s; keep only one side's lines, and mark them alike",
                    fields[one].name, *whose ? whose : "with no side", fields[other].name,
                    *others ? others : "with no side");
}

static int check_origin(const reading *all, enum field field, const origin *place)
{
    for (enum field earlier = 0; earlier < FIELDS; earlier++) {
        const origin *theirs = &all->origins[earlier];
        const char *side = place->side.name, *other = theirs->side.name;
        bool may_be_unsaid = !identifies(field) || !identifies(earlier);

        if (!all->given[earlier] || earlier == field)
            continue;
        if (theirs->object != place->object)
            return fvi_fail(EBADMSG,
                            "%s and %s are in different objects, which may be of more than one "
                            "side; pass one object that has all the fields",
                            fields[earlier].name, fields[field].name);
        if (strcmp(side, other) != 0 && ((*side && *other) || !may_be_unsaid))
            return refuse_mixture(earlier, other, field, side);
        side = place->machine.name;
        other = theirs->machine.name;
        if (*side && *other && strcmp(side, other) != 0)
            return refuse_mixture(earlier, other, field, side);
    }
    return 0;
}

static const char *after_separators(const char *at, bool *assigned)
{
    for (size_t length; (length = separator_length(at)); at += length)
        *assigned |= *at == '=' || *at == ':';
    return at;
}

/* Returns 1 if it has read a value, 0 if there is none, or a failure. */
static int read_field(reading *all, enum field field, fvi_side prefix, const char **cursor)
{
    if (field == NONE || (all->known && !identifies(field)))
        return 0;
    bool assigned = false;
    const char *at = after_separators(*cursor, &assigned);
    origin place = origin_of(all, field, prefix);
    value found;

    *cursor = at;
    if (fvi_after(at, "null") || fvi_after(at, "none"))
        return 0;
    if (!looks_like_value(field, at)) {
        /* Without an address or a PSN the rest would still pass for an endpoint, and be wrong. */
        if (assigned || (identifies(field) && field != QP_NUM))
            all->unread[field] = at;
        return 0;
    }
    int result = read_value(all, field, cursor, &found);

    if (result < 0 || (field == PORT && found.number > UINT8_MAX)) /* a TCP port */
        return result;
    result = keep(all, field, &found);
    if (result == 0 && !all->known)
        result = check_origin(all, field, &place);
    all->origins[field] = place;
    return result < 0 ? result : 1;
}

/* A name such as lid_hex or hcalid is no label, but its value must not be passed over as absent. */
static void note_near_label(reading *all, const char *name, const char *end)
{
    static const enum field optional[] = {LID, PSN, GID};

    for (const char *at = name; at < end; at++) {
        const char *valid = fvi_after(at, "valid");

        at = valid ? valid : at;
        for (size_t i = 0; i < FVI_COUNT(optional); i++) {
            enum field field = optional[i];

            if (!all->unread[field] && fvi_after(at, fields[field].name))
                all->unread[field] = name;
        }
    }
}

/* ---- The whole text ---- */

static int read_member(void *context, const fvi_json_member *member)
{
    reading *all = context;
    found_label found = label_in(member->name, member->name_end);
    const char *at = member->name_end;

    if (found.label && found.label->field == NONE)
        return 0;
    if (!found.label || found.end != member->name_end || *member->value == '{') {
        note_near_label(all, member->name, member->name_end);
        return 0;
    }
    all->here.object = member->object;

    int result =
        read_field(all, found.label->field, fvi_side_of_prefix(member->name, found.start), &at);

    all->here.object = NULL;
    if (result > 0 && at + strspn(at, "\"] \n") < member->value_end)
        return fvi_fail(
            EBADMSG, "%s is %s, which is more than one value", fields[found.label->field].name,
            fvi_quoted(member->value, (size_t)(member->value_end - member->value)).text);
    return result;
}

/* Reads the name at `*cursor`: a label and its value, a heading, or any other word. */
static int read_name(reading *all, const char **cursor)
{
    const char *name = *cursor, *end = name_end(name);
    found_label found = label_in(name, end);
    fvi_side machine = fvi_machine_at(name);

    if (machine.is_known)
        all->here.machine = machine;
    if (found.label) {
        *cursor = found.end;
        return read_field(all, found.label->field, fvi_side_of_prefix(name, found.start), cursor);
    }
    fvi_side side = fvi_side_of_heading(name, end);

    if (side.is_known)
        all->here.side = side;
    note_near_label(all, name, end);
    *cursor = end;
    return 0;
}

/* As in &nbsp; and &#56;, which may stand between a label and its value, or for a digit. */
static bool is_html_entity(const char *at)
{
    if (*at++ != '&')
        return false;
    const char *name = at + (*at == '#');

    for (at = name; is_ascii_word(*at);)
        at++;
    return at != name && *at == ';';
}

static int read_all(reading *all, const char *at)
{
    int result = 0;

    while (*at && result >= 0) {
        if (is_html_entity(at) && !all->known)
            return fvi_fail(EBADMSG,
                            "the text has the HTML entity %s; copy it from the page as it is "
                            "shown, not from its source",
                            fvi_quoted(at, strcspn(at, ";") + 1).text);
        if (fvi_json_starts(at))
            result = fvi_json_walk(&at, read_member, all);
        else if (is_ascii_word(*at))
            result = read_name(all, &at);
        else if (*at++ == '{')
            all->here.object = at;
    }
    return FVI_MIN(result, 0);
}

static bool has_qp_number(const char *at)
{
    while (*at) {
        const char *end = name_end(at);
        found_label found = label_in(at, end);

        if (found.label && found.label->field == QP_NUM &&
            fvi_is_digit(found.end[strspn(found.end, " \n\"':=")]))
            return true;
        at = found.label ? found.end : FVI_MAX(end, at + 1);
    }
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
            return fvi_fail(EBADMSG,
                            "%s is mentioned, but has no valid value at %s; put the value straight "
                            "after that label",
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
    reading all = {.perftest = is_perftest(text), .known = known};

    if (known && !has_qp_number(text))
        return 0;
    if (known)
        assume(&all, endpoint);
    int result = read_all(&all, text);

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
