#include "messenger/pin.h"

#include <pthread.h>
#include <stdatomic.h>

static atomic_size_t pinned[2];

static void forget_parents_pins(void)
{
    pinned[FVI_PIN_SOURCE] = 0;
    pinned[FVI_PIN_TARGET] = 0;
}

static void watch_forks(void)
{
    pthread_atfork(NULL, NULL, forget_parents_pins);
}

fv_region *fvi_pin(fv_device *device, void *data, size_t length, fvi_pin_use use)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    uint32_t access = use == FVI_PIN_SOURCE ? FV_REGION_READ_ONLY : FV_REMOTE_WRITE;
    fv_region *region;

    pthread_once(&once, watch_forks);
    if (atomic_fetch_add(&pinned[use], length) + length <= FVI_PINNED_MAX &&
        !fv_region_register(device, data, length, access, &region))
        return region;
    pinned[use] -= length;
    return NULL;
}

void fvi_unpin(fv_region *region, fvi_pin_use use)
{
    if (!region)
        return;
    pinned[use] -= fv_region_length(region);
    fv_region_release(region);
}
