/* Opening the best port. */
#include "select/choice.h"
#include "select/near.h"

int fvi_port_open(const char *name, const fv_device_options *options, fvi_port *port)
{
    fvi_inventory *inventory;
    int result = fvi_inventory_take(name, options, false, &inventory);

    if (result < 0)
        return result;
    result = fvi_near_rank(inventory);
    int best = result == 0 ? fvi_choice_best(inventory) : -1;

    if (best >= 0)
        *port = inventory->candidates[best]->port;
    fvi_inventory_close(inventory, best >= 0 ? port->context : NULL);
    if (result == 0 && best < 0)
        result = fvi_choice_refuse(inventory);
    fvi_inventory_free(inventory);
    return result;
}
