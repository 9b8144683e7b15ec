#include <stdbool.h>
#include <stdio.h>

#include "endpoint/vectors.h"

#define COUNT(array) (sizeof(array) / sizeof((array)[0]))

static int parse(const char *text, fv_endpoint *endpoint)
{
    return fv_endpoint_parse(text, strlen(text), endpoint);
}

static bool same_queue_pair(const fv_endpoint *a, const fv_endpoint *b)
{
    return a->qp_num == b->qp_num && a->lid == b->lid && a->psn == b->psn &&
           !memcmp(&a->gid, &b->gid, sizeof(fv_gid));
}

static void texts_match_the_golden_ones(void **state)
{
    char text[FV_TEXT_MAX];
    json_t *vector;

    for (size_t i = 0; (vector = vector_at(state, "endpoints", i)); i++) {
        fv_endpoint endpoint = endpoint_of(vector), parsed;

        assert_int_equal(fv_endpoint_to_text(&endpoint, text, sizeof(text)), 94);
        assert_string_equal(text, text_at(vector, "text"));
        assert_ok(parse(text, &parsed));
        assert_memory_equal(&parsed, &endpoint, sizeof(endpoint));
        assert_ok(fv_gid_to_text(&endpoint.gid, text, sizeof(text)));
        assert_string_equal(text, text_at(json_object_get(vector, "fields"), "gid"));
    }
    for (size_t i = 0; (vector = vector_at(state, "regions", i)); i++) {
        fv_remote_region region = region_of(vector), parsed;

        assert_int_equal(fv_remote_region_to_text(&region, text, sizeof(text)), 62);
        assert_string_equal(text, text_at(vector, "text"));
        assert_ok(fv_remote_region_parse(text, strlen(text), &parsed));
        assert_memory_equal(&parsed, &region, sizeof(region));
    }
}

static void json_of_the_fields_parses(void **state)
{
    json_t *vector;

    for (size_t i = 0; (vector = vector_at(state, "endpoints", i)); i++) {
        char *text = json_dumps(json_object_get(vector, "fields"), JSON_INDENT(i % 3));
        fv_endpoint expected = endpoint_of(vector), parsed;

        assert_ok(parse(text, &parsed));
        assert_memory_equal(&parsed, &expected, sizeof(expected));
        free(text);
    }
}

static void our_line_is_refused_when_cut_or_mistyped_anywhere(void **state)
{
    const char *line = text_at(vector_at(state, "endpoints", 1), "text");
    char spoilt[FV_TEXT_MAX];
    fv_endpoint endpoint;

    for (size_t at = strlen("fve-"); at < strlen(line); at++) {
        assert_fails(fv_endpoint_parse(line, at, &endpoint), EBADMSG, "truncated");
        snprintf(spoilt, sizeof(spoilt), "%s", line);
        spoilt[at] = line[at] == '7' ? '8' : '7';
        assert_fails(parse(spoilt, &endpoint), EBADMSG, "corrupt");
    }
}

static void a_region_s_text_and_an_endpoint_s_are_told_apart(void **state)
{
    const char *line = text_at(vector_at(state, "endpoints", 0), "text");
    fv_remote_region region;
    fv_endpoint endpoint;

    assert_fails(fv_remote_region_parse(line, strlen(line), &region), EBADMSG, "an endpoint");
    assert_fails(fv_remote_region_parse("hello", 5, &region), EBADMSG, "fvr-");
    assert_fails(parse(text_at(vector_at(state, "regions", 0), "text"), &endpoint), EBADMSG,
                 "remote region");
}

/* Calls `check` with each text of pasted.json that has fields, and returns their count. */
static size_t each_pasted(void (*check)(const char *text, const fv_endpoint *expected))
{
    json_t *cases = load_vectors(VECTORS "/pasted.json"), *entry;
    size_t index, good = 0;

    json_array_foreach(cases, index, entry)
    {
        fv_endpoint expected = numbers_of(entry);

        if (json_object_get(entry, "error_mentions"))
            continue;
        memcpy(&expected.gid, blob_at(entry, "gid").bytes, sizeof(fv_gid));
        check(text_at(entry, "text"), &expected);
        good++;
    }
    json_decref(cases);
    return good;
}

static void check_reads_as(const char *text, size_t length, const fv_endpoint *expected)
{
    fv_endpoint parsed;

    if (fv_endpoint_parse(text, length, &parsed) < 0)
        fail_msg("%s\nwas refused: %s", text, fv_last_error());
    else if (!same_queue_pair(&parsed, expected) || (expected->mtu && parsed.mtu != expected->mtu))
        fail_msg("%s\nwas misread", text);
}

static void check_decorated(const char *text, const fv_endpoint *expected)
{
    static const char *const around[][2] = {
        {"", ""},
        {"\xef\xbb\xbf", "\r\n"},
        {"```text\n", "\n```"},
        {"\xe2\x80\x9c", "\xe2\x80\x9d"},
        {"Here is mine: `", "`. Thanks!"},
        {"\033[1;32m", "\033[0m"},
        {"\xc2\xa0**", "**\xe2\x80\x8b"},
        {"[12:03:44] node7: ", "\n8192000 bytes in 0.01 seconds"},
    };
    char decorated[2048];

    for (size_t i = 0; i < COUNT(around); i++) {
        int length =
            snprintf(decorated, sizeof(decorated), "%s%s%s", around[i][0], text, around[i][1]);

        check_reads_as(decorated, (size_t)length, expected);
    }
}

static void pasted_texts_give_their_fields_however_decorated(void **state)
{
    (void)state;
    assert_true(each_pasted(check_decorated) > 30);
}

static void check_utf16(const char *text, const fv_endpoint *expected)
{
    fv_endpoint parsed;

    (void)expected;
    for (size_t high = 0; high < 2; high++) {
        uint8_t wide[2048] = {0};
        size_t length = 2;

        wide[high] = 0xfe;
        wide[!high] = 0xff;
        for (const char *at = text; *at; at++, length += 2) {
            if (*at & 0x80)
                return;
            wide[length + !high] = (uint8_t)*at;
        }
        assert_fails(fv_endpoint_parse((char *)wide, length, &parsed), EBADMSG, "UTF-16");
        assert_fails(fv_endpoint_parse((char *)wide + 2, length - 2, &parsed), EBADMSG, "UTF-16");
    }
}

static void other_encodings_are_refused_by_name(void **state)
{
    fv_endpoint parsed;

    (void)state;
    assert_true(each_pasted(check_utf16) > 30);
    assert_fails(parse("qpn=1\xa0lid=2", &parsed), EBADMSG, "Windows-1252");
    assert_fails(parse("qpn=1 lid=\xc0\xb2", &parsed), EBADMSG, "0xc0 at offset 10");
    assert_fails(parse("qpn=1 lid=2 \xe2\x80", &parsed), EBADMSG, "not UTF-8");
    assert_ok(fv_endpoint_parse("qpn=1 lid=2\0\0\0", 14, &parsed));
}

static void check_wrapped(const char *text, const fv_endpoint *expected)
{
    char wrapped[2048];
    fv_endpoint parsed;

    for (int at = 1; text[at]; at++) {
        if ((text[at] & 0xc0) == 0x80)
            continue;
        snprintf(wrapped, sizeof(wrapped), "%.*s\r\n%s", at, text, text + at);
        if (parse(wrapped, &parsed) == 0 && !same_queue_pair(&parsed, expected))
            fail_msg("%s\nwas misread", wrapped);
    }
}

static void a_line_break_anywhere_is_mended_or_refused_and_never_misread(void **state)
{
    (void)state;
    assert_true(each_pasted(check_wrapped) > 30);
}

static void bad_pasted_texts_are_refused_with_their_cause(void **state)
{
    json_t *cases = load_vectors(VECTORS "/pasted.json"), *entry, *words;
    size_t index, word, checked = 0;
    fv_endpoint endpoint;

    (void)state;
    json_array_foreach(cases, index, entry)
    {
        json_array_foreach(json_object_get(entry, "error_mentions"), word, words)
        {
            if (parse(text_at(entry, "text"), &endpoint) != -EBADMSG)
                fail_msg("%s\nwas not refused", text_at(entry, "text"));
            assert_mentions(fv_last_error(), json_string_value(words));
            checked++;
        }
    }
    assert_true(checked > 20);
    json_decref(cases);
}

static void text_is_read_up_to_64_kib_and_refused_beyond(void **state)
{
    static char text[FV_PARSE_MAX + 1];
    static const char fields[] = {'q', 'p', 'n', '=', '7', ' ', 'l', 'i', 'd', '=', '9'};
    fv_endpoint endpoint;

    (void)state;
    memset(text, ' ', sizeof(text));
    memcpy(text + FV_PARSE_MAX - sizeof(fields), fields, sizeof(fields));
    assert_ok(fv_endpoint_parse(text, FV_PARSE_MAX, &endpoint));
    assert_int_equal(endpoint.lid, 9);
    assert_fails(fv_endpoint_parse(text, sizeof(text), &endpoint), EBADMSG, "64 KiB");
}

static void gids_parse_in_every_spelling(void **state)
{
    static const char *const spellings[] = {
        "::ffff:192.0.2.10",
        "192.0.2.10",
        " \"[::FFFF:C000:020A]\"\r\n",
        "0000:0000:0000:0000:0000:ffff:c000:020a",
        "::ffff:c000:20a%eth0",
        "0x00000000000000000000ffffc000020a",
        "00:00:00:00:00:00:00:00:00:00:ff:ff:c0:00:02:0a",
        "00:00:00:00:00:00:00:00:00:00:255:255:192:00:02:10",
        "[0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 255, 0xff, 192, 0, 2, 10]",
        "b'\\x00\\x00\\x00\\x00\\x00\\x00\\x00\\x00\\x00\\x00\\xff\\xff\\xc0\\x00\\x02\\n'",
    };
    static const char *const wrong[] = {"eth0", "192.0.2", "192.0.2.1 0", "::ffff:192.0.2.256",
                                        "00:00:00:00:00:00:00:00:00:00:255:ff:192:00:02:10"};
    const uint8_t expected[16] = {[10] = 255, 255, 192, 0, 2, 10};
    fv_gid gid;

    (void)state;
    for (size_t i = 0; i < COUNT(spellings); i++) {
        memset(&gid, 1, sizeof(gid));
        assert_ok(fv_gid_parse(spellings[i], strlen(spellings[i]), &gid));
        assert_memory_equal(&gid, expected, sizeof(gid));
    }
    for (size_t i = 0; i < COUNT(wrong); i++)
        assert_fails(fv_gid_parse(wrong[i], strlen(wrong[i]), &gid), EBADMSG, "not a GID");
}

/* Cuts and spoils a good text at random. What parses must be a valid endpoint. */
static void check_mangled(const char *text, const fv_endpoint *expected)
{
    unsigned short seed[3] = {(unsigned short)expected->qp_num, (unsigned short)strlen(text), 1};
    const size_t length = strlen(text);

    for (int round = 0; round < 300; round++) {
        size_t kept = 1 + (size_t)nrand48(seed) % length;
        char *mangled = memcpy(test_malloc(kept), text, kept), line[FV_TEXT_MAX];
        fv_endpoint parsed;

        for (int edit = 0; edit < 3; edit++)
            mangled[(size_t)nrand48(seed) % kept] =
                (char)(edit ? text[(size_t)nrand48(seed) % length] : nrand48(seed));
        int result = fv_endpoint_parse(mangled, kept, &parsed);

        test_free(mangled);
        if (result == 0)
            assert_ok(fv_endpoint_to_text(&parsed, line, sizeof(line)));
        else
            assert_fails(result, EBADMSG, "the endpoint");
    }
}

static void mangled_text_gives_a_valid_endpoint_or_an_error(void **state)
{
    (void)state;
    assert_true(each_pasted(check_mangled) > 30);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(texts_match_the_golden_ones),
        cmocka_unit_test(json_of_the_fields_parses),
        cmocka_unit_test(our_line_is_refused_when_cut_or_mistyped_anywhere),
        cmocka_unit_test(a_region_s_text_and_an_endpoint_s_are_told_apart),
        cmocka_unit_test(pasted_texts_give_their_fields_however_decorated),
        cmocka_unit_test(other_encodings_are_refused_by_name),
        cmocka_unit_test(a_line_break_anywhere_is_mended_or_refused_and_never_misread),
        cmocka_unit_test(bad_pasted_texts_are_refused_with_their_cause),
        cmocka_unit_test(text_is_read_up_to_64_kib_and_refused_beyond),
        cmocka_unit_test(gids_parse_in_every_spelling),
        cmocka_unit_test(mangled_text_gives_a_valid_endpoint_or_an_error),
    };

    return cmocka_run_group_tests(tests, load_wire, drop_wire);
}
