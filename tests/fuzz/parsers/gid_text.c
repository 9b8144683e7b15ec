/* A GID as text. libc is the judge of whatever is a plain IPv6 address. */
#include <arpa/inet.h>

#include "parsers.h"

void fuzz_gid_text(const uint8_t *data, size_t size)
{
    char *terminated = copy_text(data, size), text[FV_TEXT_MAX];
    fv_gid gid, expected, again;
    bool is_address = strlen(terminated) == size && inet_pton(AF_INET6, terminated, &expected) == 1;

    free(terminated);
    prepare(&gid, sizeof(gid));
    if (!accepted(fv_gid_parse((const char *)data, size, &gid), EBADMSG, &gid, sizeof(gid))) {
        require(!is_address);
        return;
    }
    int length = fv_gid_to_text(&gid, text, sizeof(text));

    require(!is_address || same(gid, expected));
    require(length > 0 && fv_gid_parse(text, (size_t)length, &again) == 0 && same(gid, again));
}
