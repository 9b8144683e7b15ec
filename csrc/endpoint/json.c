#include "endpoint/json.h"

#include "base/error.h"
#include "endpoint/ascii.h"

enum { DEEPEST = 32 };

typedef struct walk {
    const char *at;
    fvi_json_visitor *visit;
    void *context;
} walk;

bool fvi_json_starts(const char *at)
{
    return *at == '{' && at[1 + strspn(at + 1, " \t\r\n")] == '"';
}

static const char *skip_space(walk *json)
{
    return json->at += strspn(json->at, " \n");
}

static bool take(walk *json, char mark)
{
    bool is_next = *skip_space(json) == mark;

    json->at += is_next;
    return is_next;
}

static int refuse(const walk *json)
{
    if (!*json->at)
        return fvi_fail(EBADMSG, "the JSON is truncated");
    return fvi_fail(EBADMSG, "the JSON is malformed at %s",
                    fvi_quoted(json->at, strnlen(json->at, 24)).text);
}

static int walk_string(walk *json)
{
    if (!take(json, '"'))
        return refuse(json);
    json->at += strcspn(json->at, "\"");
    return take(json, '"') ? 0 : refuse(json);
}

static int walk_word(walk *json)
{
    const char *start = json->at;

    while (fvi_is_word(*json->at) || fvi_is_one_of(*json->at, "+-."))
        json->at++;
    return json->at == start ? refuse(json) : 0;
}

static int walk_value(walk *json, int depth);

// NOLINTNEXTLINE(misc-no-recursion): DEEPEST bounds it
static int walk_member(walk *json, const char *object, int depth)
{
    const char *quote = skip_space(json);
    int result = walk_string(json);

    if (result < 0)
        return result;
    fvi_json_member member = {.object = object, .name = quote + 1, .name_end = json->at - 1};

    if (!take(json, ':'))
        return refuse(json);
    member.value = skip_space(json);
    result = walk_value(json, depth);
    member.value_end = json->at;
    return result < 0 ? result : json->visit(json->context, &member);
}

// NOLINTNEXTLINE(misc-no-recursion): DEEPEST bounds it
static int walk_value(walk *json, int depth)
{
    const char *start = skip_space(json);
    char close = *start == '{' ? '}' : ']';

    if (!take(json, '{') && !take(json, '['))
        return *start == '"' ? walk_string(json) : walk_word(json);
    if (depth == DEEPEST)
        return fvi_fail(EBADMSG, "the JSON is nested more than %d deep", DEEPEST);
    do {
        if (take(json, close))
            return 0;
        int result =
            close == '}' ? walk_member(json, start, depth + 1) : walk_value(json, depth + 1);

        if (result < 0)
            return result;
    } while (take(json, ','));
    return take(json, close) ? 0 : refuse(json);
}

int fvi_json_walk(const char **cursor, fvi_json_visitor *visit, void *context)
{
    walk json = {*cursor, visit, context};
    int result = walk_value(&json, 0);

    *cursor = json.at;
    return result;
}
