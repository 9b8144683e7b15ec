/* What programs send each other. */
#include "parsers/parsers.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    fuzz_endpoint_bytes(data, size);
    fuzz_greeting(data, size);
    fuzz_group_address(data, size);
    fuzz_remote_blocks(data, size);
    fuzz_remote_region(data, size);
    fuzz_trailer(data, size);
    return 0;
}
