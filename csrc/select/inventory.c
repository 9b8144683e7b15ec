#include "select/inventory.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/descriptor.h"
#include "select/partition.h"
#include "select/unlisted.h"

static int out_of_memory(void)
{
    return fvi_fail(ENOMEM, "cannot list the RDMA devices: out of memory");
}

static fvi_candidate *add(fvi_inventory *inventory, const fvi_port *port)
{
    fvi_candidate **grown =
        realloc(inventory->candidates, (inventory->count + 1) * sizeof(fvi_candidate *));

    if (!grown)
        return NULL;
    inventory->candidates = grown;
    fvi_candidate *candidate = calloc(1, sizeof(*candidate));

    if (!candidate)
        return NULL;
    candidate->port = *port;
    candidate->place = fvi_device_filter_place(&inventory->settings.devices, port->name,
                                               port->number, port->link == FV_ENDPOINT_SOFT);
    return grown[inventory->count++] = candidate;
}

static void rule_out(fvi_candidate *candidate, int error, const char *lead_in, const char *problem)
{
    candidate->error = error;
    snprintf(candidate->problem, sizeof(candidate->problem), "%s%.480s", lead_in, problem);
}

static int add_unlisted(void *inventory, const char *name, const char *reason)
{
    fvi_port port = {.transport = FV_TRANSPORT_UNKNOWN};

    snprintf(port.name, sizeof(port.name), "%s", name);
    fvi_candidate *candidate = add(inventory, &port);

    if (!candidate)
        return out_of_memory();
    rule_out(candidate, -ENODEV, "", reason);
    return 0;
}

static void adopt_gid(fvi_candidate *candidate, const fvi_gid_row *row)
{
    candidate->gid = row;
    candidate->port.gid = row->gid;
    candidate->port.gid_index = row->index;
    candidate->port.gid_type = row->type;
    memcpy(candidate->port.netdev, row->netdev, sizeof(row->netdev));
}

static void examine(fvi_candidate *candidate, const fvi_gid_filter *filter)
{
    fvi_port *port = &candidate->port;
    int result = fv_query_port(port->context, port->number, &port->attr, sizeof(port->attr));

    if (result >= 0)
        result = fvi_gid_table_read(port->context, port->number, &port->attr, &candidate->gids);
    if (result < 0) {
        rule_out(candidate, result, "cannot be queried: ", fv_last_error());
        return;
    }
    if (port->link != FV_ENDPOINT_SOFT)
        port->link = port->attr.link_layer == FV_LINK_LAYER_ETHERNET ? FV_ENDPOINT_ETHERNET
                                                                     : FV_ENDPOINT_INFINIBAND;
    result = fvi_gid_table_choose(&candidate->gids, filter);
    if (result >= 0)
        adopt_gid(candidate, &candidate->gids.rows[result]);
    /* Down comes first: it also empties the GID table. Other transports route without GIDs. */
    if (!fvi_port_state_is_up(port->attr.state))
        rule_out(candidate, -ENETDOWN, "", fvi_port_down_text(port, port->attr.state).text);
    else if (result < 0 && (port->transport == FV_TRANSPORT_IB || filter->kind != FVI_GID_BEST))
        rule_out(candidate, result, "", fv_last_error());
    if (!candidate->error && (result = fvi_partition_find(port)) < 0)
        rule_out(candidate, result, "", fv_last_error());
}

static int open_device(fv_verbs_device *device, fvi_port *port)
{
    int result = fv_open_device(device, &port->context);

    if (result == 0)
        result = fv_query_device(port->context, &port->limits, sizeof(port->limits));
    if (result == 0 && !port->limits.phys_port_cnt)
        result = fvi_fail(ENODEV, "it has no port");
    if (result < 0)
        fvi_port_close(port);
    return result;
}

static int add_ports(fvi_inventory *inventory, fvi_port port)
{
    for (unsigned number = 1; number <= port.limits.phys_port_cnt; number++) {
        port.number = (uint8_t)number;
        fvi_candidate *candidate = add(inventory, &port);

        if (!candidate) {
            if (number == 1) /* else the first port owns the context */
                fvi_port_close(&port);
            return out_of_memory();
        }
        examine(candidate, &inventory->settings.gid);
    }
    return 0;
}

static int add_device(fvi_inventory *inventory, fv_verbs_device *device, bool wanted)
{
    fvi_port port = {
        .link = fv_verbs_device_is_embedded(device) ? FV_ENDPOINT_SOFT : 0,
        .transport = fv_verbs_device_transport_type(device),
        .traffic_class = inventory->settings.traffic_class,
        .service_level = inventory->settings.service_level,
        .pkey = inventory->settings.pkey,
    };

    snprintf(port.name, sizeof(port.name), "%s", fv_get_device_name(device));
    int result = wanted ? open_device(device, &port) : fvi_fail(ENODEV, "it was not asked for");

    if (result == 0)
        return add_ports(inventory, port);
    fvi_candidate *candidate = add(inventory, &port);

    if (!candidate)
        return out_of_memory();
    rule_out(candidate, result, "is not usable: ", fv_last_error());
    return 0;
}

/* Opening a device costs milliseconds, and soft0 is of no interest beside hardware. */
static bool worth_opening(const fvi_inventory *inventory, fv_verbs_device *device)
{
    const fvi_device_filter *filter = &inventory->settings.devices;
    bool embedded = fv_verbs_device_is_embedded(device);

    if (embedded && inventory->count && !fvi_device_filter_names_some(filter))
        return false;
    return fvi_device_filter_place(filter, fv_get_device_name(device), 0, embedded) >= 0;
}

/* A libibverbs that is there and cannot list has not shown that there is no hardware. */
static int add_listing_failure(fvi_inventory *inventory)
{
    int result = fv_probe_libibverbs();
    char reason[FV_REASON_MAX];

    if (result >= 0 || result == -EOPNOTSUPP || result == -ENOSYS)
        return 0;
    if (fvi_is_shortage(-result))
        return result;
    snprintf(reason, sizeof(reason), "failed: %.480s", fv_last_error());
    return add_unlisted(inventory, "libibverbs", reason);
}

static int add_devices(fvi_inventory *inventory, fv_verbs_device **list, bool everything)
{
    for (size_t i = 0; list[i]; i++)
        fvi_device_filter_note(&inventory->settings.devices, fv_get_device_name(list[i]));
    int result = fvi_unlisted_find(list, add_unlisted, inventory);

    if (result == 0 && !inventory->count && fv_verbs_device_is_embedded(list[0]))
        result = add_listing_failure(inventory);
    for (size_t i = 0; result == 0 && list[i]; i++)
        result = add_device(inventory, list[i], everything || worth_opening(inventory, list[i]));
    return result;
}

static int compare_names(const void *first, const void *second)
{
    const fvi_port *a = &(*(fvi_candidate *const *)first)->port;
    const fvi_port *b = &(*(fvi_candidate *const *)second)->port;
    int order = (a->link == FV_ENDPOINT_SOFT) - (b->link == FV_ENDPOINT_SOFT);

    if (!order)
        order = strverscmp(a->name, b->name);
    return order ? order : a->number - b->number;
}

int fvi_inventory_take(const char *name, const fv_device_options *options, bool everything,
                       fvi_inventory **inventory)
{
    fvi_inventory *taken = calloc(1, sizeof(*taken));
    fv_verbs_device **list = NULL;

    if (!taken)
        return out_of_memory();
    int result = fvi_port_settings_read(name, options, &taken->settings);

    if (result == 0)
        result = fv_get_device_list(&list);
    if (list) {
        result = add_devices(taken, list, everything);
        fv_free_device_list(list);
    }
    if (result < 0) {
        fvi_inventory_close(taken, NULL);
        fvi_inventory_free(taken);
        return result;
    }
    /* libibverbs' order differs between machines and boots, and the choice must not. */
    if (taken->count > 1)
        qsort(taken->candidates, taken->count, sizeof(fvi_candidate *), compare_names);
    *inventory = taken;
    return 0;
}

void fvi_inventory_close(fvi_inventory *inventory, const fv_context *kept)
{
    for (size_t i = 0; i < inventory->count; i++) {
        fvi_port *port = &inventory->candidates[i]->port;

        if (port->number == 1 && port->context != kept)
            fvi_port_close(port);
        port->context = NULL;
    }
}

void fvi_inventory_free(fvi_inventory *inventory)
{
    for (size_t i = 0; i < inventory->count; i++)
        free(inventory->candidates[i]);
    free(inventory->candidates);
    free(inventory);
}
