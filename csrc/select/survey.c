/* An inventory, as users may read it. */
#include <flatverbs/survey.h>

#include <stdio.h>
#include <string.h>

#include "base/sized.h"
#include "endpoint/formats.h"
#include "select/choice.h"
#include "select/near.h"

static const fvi_inventory *inventory_of(const fv_survey *survey)
{
    return (const fvi_inventory *)survey;
}

int fv_survey_create(const char *name, const fv_device_options *options, fv_survey **survey)
{
    fv_device_options whole;
    fvi_inventory *inventory;
    int result = fvi_sized_read(&whole, sizeof(whole), options, "fv_device_options");

    *survey = NULL;
    if (result == 0)
        result = fvi_inventory_take(name, &whole, true, &inventory);
    if (result != 0)
        return result;
    fvi_inventory_close(inventory, NULL);
    result = fvi_near_locate_ports(inventory);
    if (result == 0)
        result = fvi_near_rank(inventory);
    if (result != 0) {
        fvi_inventory_free(inventory);
        return result;
    }
    *survey = (fv_survey *)inventory;
    return (int)inventory->count;
}

int fv_survey_choice(const fv_survey *survey)
{
    int best = fvi_choice_best(inventory_of(survey));

    return best >= 0 ? best : fvi_choice_refuse(inventory_of(survey));
}

static int check_place(const char *what, size_t place, size_t count)
{
    if (place >= count)
        return fvi_fail(ERANGE, "the survey has no %s at place %zu, of %zu", what, place, count);
    return 0;
}

int fv_survey_port(const fv_survey *survey, size_t place, fv_port_report *report, size_t size)
{
    const fvi_inventory *inventory = inventory_of(survey);
    int result = check_place("port", place, inventory->count);

    if (result < 0)
        return result;
    const fvi_candidate *candidate = inventory->candidates[place];
    const fvi_port *port = &candidate->port;
    fv_port_report ours = {
        .port = port->number,
        .chosen = fvi_choice_best(inventory) == (int)place,
        .error = candidate->error,
        .transport = port->transport,
        .link = port->link,
        .state = port->attr.state,
        .mtu = fvi_mtu_bytes(port->attr.active_mtu),
        .lid = port->attr.lid,
        .mbps = port->link == FV_ENDPOINT_SOFT ? 0 : fvi_port_mbps(port),
        .gid_count = (uint32_t)candidate->gids.count,
        .numa_node = candidate->location.numa_node,
    };

    memcpy(ours.pci, candidate->location.address, sizeof(ours.pci));
    memcpy(ours.name, port->name, sizeof(ours.name));
    fvi_choice_explain(inventory, place, ours.reason);
    fvi_sized_write(report, size, &ours, sizeof(ours));
    return 0;
}

static fvi_text describe_gid(const fvi_port *port, const fvi_gid_row *row)
{
    if (port->link == FV_ENDPOINT_SOFT)
        return (fvi_text){"reaches this user's processes on this machine"};
    if (port->transport != FV_TRANSPORT_IB)
        return (fvi_text){"identifies the port"};
    return fvi_gid_row_text(row);
}

static void explain_gid(const fvi_gid_filter *filter, fvi_text description, fv_gid_report *report)
{
    bool filtered = report->chosen && filter->kind != FVI_GID_BEST;
    const char *verdict = filtered ? "; the best for " : "; the best in the table";

    snprintf(report->reason, sizeof(report->reason), "%s%s%s", description.text,
             report->chosen ? verdict : "", filtered ? filter->source.text : "");
}

int fv_survey_gid(const fv_survey *survey, size_t port_place, size_t place, fv_gid_report *report,
                  size_t size)
{
    const fvi_inventory *inventory = inventory_of(survey);
    int result = check_place("port", port_place, inventory->count);

    if (result == 0)
        result = check_place("GID", place, inventory->candidates[port_place]->gids.count);
    if (result < 0)
        return result;
    const fvi_candidate *candidate = inventory->candidates[port_place];
    const fvi_gid_row *row = &candidate->gids.rows[place];
    fv_gid_report ours = {
        .gid = row->gid, .index = row->index, .type = row->type, .chosen = row == candidate->gid};

    memcpy(ours.netdev, row->netdev, sizeof(ours.netdev));
    explain_gid(&inventory->settings.gid, describe_gid(&candidate->port, row), &ours);
    fvi_sized_write(report, size, &ours, sizeof(ours));
    return 0;
}

void fv_survey_release(fv_survey *survey)
{
    if (survey)
        fvi_inventory_free((fvi_inventory *)survey);
}
