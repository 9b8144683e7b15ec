#include "soft/faults/setting.h"

#include <inttypes.h>

#include "base/environment.h"
#include "base/sized.h"
#include "soft/report.h"

static fv_soft_faults setting;
static bool is_set;

static int check(const fv_soft_faults *faults)
{
    if (!fvi_soft_status_name(faults->fail_status))
        return fvi_fail(EINVAL, "cannot set faults: fail_status %u is no status of a completion",
                        faults->fail_status);
    if (faults->port_down > 1)
        return fvi_fail(EINVAL, "cannot set faults: port_down is 0 or 1, not %u",
                        faults->port_down);
    if (faults->device_fatal > 1)
        return fvi_fail(EINVAL, "cannot set faults: device_fatal is 0 or 1, not %" PRIu64,
                        faults->device_fatal);
    if (faults->delay_ns < 0)
        return fvi_fail(EINVAL, "cannot set faults: the delay is negative");
    if (!(faults->lose_ud >= 0 && faults->lose_ud <= 1))
        return fvi_fail(EINVAL, "cannot set faults: lose_ud is a share from 0 to 1, not %g",
                        faults->lose_ud);
    return 0;
}

int fvi_soft_choose_faults(const fv_soft_faults *faults, fv_soft_faults *chosen)
{
    int error;

    if ((error = fvi_sized_read(chosen, sizeof *chosen, faults, "fv_soft_faults")) ||
        (error = check(chosen)))
        return error;
    setting = *chosen;
    is_set = true;
    return 0;
}

int fvi_soft_load_faults(fv_soft_faults *faults)
{
    char text[1024];

    *faults = setting;
    faults->size = sizeof *faults;
    if (is_set)
        return 0;
    if (fvi_variable_read("FLATVERBS_SOFT_FAULTS", text, sizeof text) < 0)
        return soft_fail(EINVAL, "%s", fv_last_error());
    if (fv_soft_parse_faults(text, faults))
        return soft_fail(EINVAL, "in FLATVERBS_SOFT_FAULTS, %s", fv_last_error());
    return 0;
}
