/* What people type and paste. */
#include "parsers/parsers.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    fuzz_endpoint_text(data, size);
    fuzz_gid_text(data, size);
    fuzz_soft_faults(data, size);
    fuzz_settings(data, size);
    return 0;
}
