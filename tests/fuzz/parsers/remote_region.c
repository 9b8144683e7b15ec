/* A remote region, as bytes and as text. */
#include "parsers.h"

static void require_round_trips(const fv_remote_region *region)
{
    uint8_t bytes[FV_REMOTE_REGION_SIZE];
    char text[FV_TEXT_MAX];
    fv_remote_region again;
    int length = fv_remote_region_to_text(region, text, sizeof(text));

    require(length > 0 && fv_remote_region_parse(text, (size_t)length, &again) == 0);
    require(same(*region, again));
    require(fv_remote_region_to_bytes(region, bytes, sizeof(bytes)) == sizeof(bytes));
    require(fv_remote_region_from_bytes(bytes, sizeof(bytes), &again) == 0);
    require(same(*region, again));
}

static void slice(const fv_remote_region *region, uint64_t offset, uint64_t length)
{
    fv_remote_region part;
    uint64_t end;
    bool fits = !__builtin_add_overflow(offset, length, &end) && end <= region->length;

    prepare(&part, sizeof(part));
    require(fits == accepted(fv_remote_region_slice(region, offset, length, &part), ERANGE, &part,
                             sizeof(part)));
    require(!fits || (part.address == region->address + offset && part.length == length));
}

static void judge(int result, const fv_remote_region *region)
{
    if (!accepted(result, EBADMSG, region, sizeof(*region)))
        return;
    require(region->address + region->length >= region->address);
    require_round_trips(region);
    /* The fields serve as numbers of the fuzzer's choice. */
    slice(region, region->rkey, region->address);
    slice(region, ~region->address, region->rkey);
}

static void read_both_ways(const void *bytes, const char *text, size_t size)
{
    fv_remote_region region;

    prepare(&region, sizeof(region));
    judge(fv_remote_region_from_bytes(bytes, size, &region), &region);
    prepare(&region, sizeof(region));
    judge(fv_remote_region_parse(text, size, &region), &region);
}

void fuzz_remote_region(const uint8_t *data, size_t size)
{
    uint8_t *bytes = copy_bytes(data, size);
    char *text = copy_text(data, size);

    read_both_ways(data, (const char *)data, size);
    reseal(bytes, size);
    reseal_text(text, "fvr-", FV_REMOTE_REGION_SIZE);
    read_both_ways(bytes, text, size);
    free(bytes);
    free(text);
}
