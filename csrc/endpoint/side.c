#include "endpoint/side.h"

#include "base/compiler.h"
#include "endpoint/ascii.h"

/* Those of one or two letters count only before a label. A QP's sq_psn is its own, and its rq_psn
 * is its peer's. Those with no side are common prefixes that say nothing of one. */
static const struct side_word {
    const char *word, *side;
} words[] = {
    {"local", "local"},   {"my", "local"},      {"our", "local"},
    {"self", "local"},    {"src", "local"},     {"source", "local"},
    {"l", "local"},       {"s", "local"},       {"sq", "local"},
    {"remote", "remote"}, {"rem", "remote"},    {"peer", "remote"},
    {"their", "remote"},  {"your", "remote"},   {"dest", "remote"},
    {"dst", "remote"},    {"r", "remote"},      {"destination", "remote"},
    {"d", "remote"},      {"rq", "remote"},     {"server", "server"},
    {"client", "client"}, {"sender", "sender"}, {"receiver", "receiver"},
    {"target", "target"}, {"port", ""},         {"initiator", "initiator"},
    {"base", ""},         {"start", ""},        {"initial", ""},
};

bool fvi_starts_word(const char *name, const char *at)
{
    if (at == name || !fvi_is_word(at[-1]))
        return true;
    return at[-1] >= 'a' && at[0] != fvi_lower(at[0]);
}

static const struct side_word *find(const char *start, const char *end)
{
    for (size_t i = 0; i < FVI_COUNT(words); i++)
        if (fvi_after(start, words[i].word) == end)
            return &words[i];
    return NULL;
}

bool fvi_follows_side(const char *name, const char *at)
{
    for (const char *start = at; start > name && at - start < 16;)
        if (fvi_starts_word(name, --start))
            return find(start, at);
    return false;
}

/* In lower case, and with nothing between its words. */
static fvi_side spelt(const char *start, const char *end, bool is_known)
{
    fvi_side side = {.is_known = is_known};

    for (size_t used = 0; start < end && used + 1 < sizeof(side.name); start++)
        if (fvi_is_word(*start))
            side.name[used++] = fvi_lower(*start);
    return side;
}

/* The last word that names a side decides. `is_neutral` is whether all are ours, and name none. */
static fvi_side search(const char *name, const char *end, size_t shortest, bool *is_neutral)
{
    fvi_side side = {0};

    *is_neutral = true;
    for (const char *start = name, *at; start < end; start = at) {
        at = start + 1;
        if (!fvi_is_word(*start))
            continue;
        while (at < end && fvi_is_word(*at) && !fvi_starts_word(name, at))
            at++;
        const struct side_word *word = (size_t)(at - start) >= shortest ? find(start, at) : NULL;

        *is_neutral &= word && !*word->side;
        if (word && *word->side)
            side = spelt(word->side, strchr(word->side, '\0'), true);
    }
    return side;
}

fvi_side fvi_side_of_prefix(const char *name, const char *label)
{
    bool is_neutral;
    fvi_side side = search(name, label, 1, &is_neutral);

    if (!side.is_known)
        return is_neutral ? side : spelt(name, label, false);
    /* peer_0 is not peer_1. */
    for (size_t used = strlen(side.name); name < label && used + 1 < sizeof(side.name); name++)
        if (fvi_is_digit(*name))
            side.name[used++] = *name;
    return side;
}

fvi_side fvi_side_of_heading(const char *name, const char *end)
{
    bool is_neutral;

    return search(name, end, 3, &is_neutral);
}

fvi_side fvi_machine_at(const char *at)
{
    static const char *const kinds[] = {"rank ", "node ", "host "};

    for (size_t i = 0; i < FVI_COUNT(kinds); i++) {
        const char *number = fvi_after(at, kinds[i]);

        if (number && fvi_is_digit(*number))
            return spelt(at, number + strspn(number, "0123456789"), true);
    }
    return (fvi_side){0};
}
