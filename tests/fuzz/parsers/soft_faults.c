/* The text of FLATVERBS_SOFT_FAULTS. */
#include <inttypes.h>
#include <stdio.h>

#include "parsers.h"

/* A later setting replaces an earlier one, so the text followed by its own values is the same. */
static void require_round_trip(const char *text, const fv_soft_faults *faults)
{
    fv_soft_faults again = {.size = sizeof(again)};
    char *longer;

    require(asprintf(&longer,
                     "%s,fail_request=%" PRIu64 ",port_down=%u,port_down_at=%" PRIu64
                     ",seed=%" PRIu64,
                     text, faults->fail_request, faults->port_down, faults->port_down_at,
                     faults->seed) > 0);
    require(fv_soft_parse_faults(longer, &again) == 0);
    require(memcmp((const void *)faults, (const void *)&again, sizeof(again)) == 0);
    free(longer);
}

void fuzz_soft_faults(const uint8_t *data, size_t size)
{
    char *text = copy_text(data, size);
    fv_soft_faults faults;

    prepare(&faults, sizeof(faults));
    faults.size = sizeof(faults);
    if (accepted(fv_soft_parse_faults(text, &faults), EINVAL, &faults.fail_request,
                 sizeof(faults) - sizeof(faults.size))) {
        require(faults.delay_ns >= 0 && faults.lose_ud >= 0 && faults.lose_ud <= 1);
        require(fv_soft_set_faults(&faults) == 0);
        require_round_trip(text, &faults);
    }
    free(text);
}
