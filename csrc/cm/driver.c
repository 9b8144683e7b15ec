#include "cm/driver.h"

#include <stdatomic.h>

#include "base/environment.h"
#include "select/settings.h"
#include "soft/soft.h"

static _Atomic(const fvi_cm_driver *) chosen;

/* Returns 1 if some card is a candidate, 0 if none is, or a failure. */
static int has_card(fvi_device_filter *filter)
{
    fv_verbs_device **list;
    int count = fv_get_device_list(&list), found = 0;

    if (count < 0)
        return count;
    for (int i = 0; i < count; i++)
        fvi_device_filter_note(filter, fv_get_device_name(list[i]));
    for (int i = 0; i < count; i++)
        found |= !fv_verbs_device_is_embedded(list[i]) &&
                 (!fvi_device_filter_names_some(filter) ||
                  fvi_device_filter_place(filter, fv_get_device_name(list[i]), 0, false) >= 0);
    fv_free_device_list(list);
    return found;
}

/* NULL if it cannot be told just now. */
static const fvi_cm_driver *choose(void)
{
    fvi_port_settings settings;
    fvi_device_filter *filter = &settings.devices;
    bool is_named;
    int cards;

    if (fvi_port_settings_read(NULL, &(fv_device_options){0}, &settings) < 0)
        return NULL;
    is_named = fvi_device_filter_names_some(filter);
    if (fvi_device_filter_place(filter, FVI_SOFT_NAME, 0, true) < 0 ||
        (!is_named && fvi_variable("FLATVERBS_LIBRDMACM").length))
        return fvi_librdmacm();
    if (is_named && filter->count == 1)
        return &fvi_soft_cm_driver;
    if ((cards = has_card(filter)) < 0)
        return NULL;
    return cards ? fvi_librdmacm() : &fvi_soft_cm_driver;
}

const fvi_cm_driver *fvi_cm(void)
{
    const fvi_cm_driver *driver = chosen, *none = NULL;

    if (driver)
        return driver;
    if (!(driver = choose()))
        return fvi_librdmacm();
    atomic_compare_exchange_strong(&chosen, &none, driver);
    return chosen;
}
