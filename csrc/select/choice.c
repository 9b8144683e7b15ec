#include "select/choice.h"

#include <stdio.h>
#include <string.h>

#include "base/descriptor.h"

static int64_t by_transport(const fvi_candidate *candidate)
{
    int32_t transport = candidate->port.transport;

    return transport == FV_TRANSPORT_IB ? 2 : transport == FV_TRANSPORT_IWARP;
}

static int64_t by_reach(const fvi_candidate *candidate)
{
    return candidate->port.link != FV_ENDPOINT_SOFT;
}

/* Soft-RoCE and Soft-iWARP report the rate of the network card beneath them. */
static int64_t by_offload(const fvi_candidate *candidate)
{
    uint32_t vendor = candidate->port.limits.vendor_id;

    return vendor != FVI_VENDOR_RXE && vendor != FVI_VENDOR_SIW;
}

static int64_t by_gid(const fvi_candidate *candidate)
{
    return candidate->gid ? fvi_gid_row_rank(candidate->gid) : 0;
}

static int64_t by_closeness(const fvi_candidate *candidate)
{
    return candidate->closeness;
}

static int64_t by_rate(const fvi_candidate *candidate)
{
    return fvi_port_mbps(&candidate->port);
}

static int64_t by_load(const fvi_candidate *candidate)
{
    return -candidate->load;
}

static int64_t by_list(const fvi_candidate *candidate)
{
    return -candidate->place;
}

/* The first that tells two ports apart decides, for the higher score. */
static const struct criterion {
    int64_t (*score)(const fvi_candidate *candidate);
    const char *merit;
} criteria[] = {
    {by_reach, "can reach other machines"},
    {by_transport, "can make more kinds of connection"},
    {by_offload, "does RDMA in hardware"},
    {by_gid, "has a GID that peers are likelier to reach"},
    {by_closeness, "is nearer"},
    {by_rate, "is faster"},
    {by_load, "is as near, and is left to fewer of the other GPUs"},
    {by_list, "comes earlier in the list"},
};

/* What `a` has over `b`, or NULL if it is no better. */
static const char *merit_over(const fvi_candidate *a, const fvi_candidate *b)
{
    for (size_t i = 0; i < FVI_COUNT(criteria); i++)
        if (criteria[i].score(a) != criteria[i].score(b))
            return criteria[i].score(a) > criteria[i].score(b) ? criteria[i].merit : NULL;
    return NULL;
}

/* soft0 never stands in for hardware that is there, even broken, unless it is named. */
static bool is_wanted(const fvi_inventory *inventory, const fvi_candidate *candidate)
{
    if (candidate->port.link == FV_ENDPOINT_SOFT && fvi_inventory_has_hardware(inventory) &&
        !fvi_device_filter_names_some(&inventory->settings.devices))
        return false;
    return candidate->place >= 0;
}

/* A port that a lack of memory or descriptors kept from being examined may be the best, so while
 * there is one, none is chosen. */
static const fvi_candidate *find_unexamined(const fvi_inventory *inventory)
{
    for (size_t i = 0; i < inventory->count; i++) {
        const fvi_candidate *candidate = inventory->candidates[i];

        if (is_wanted(inventory, candidate) && fvi_is_shortage(-candidate->error))
            return candidate;
    }
    return NULL;
}

int fvi_choice_best(const fvi_inventory *inventory)
{
    int best = -1;

    if (find_unexamined(inventory))
        return -1;
    for (size_t i = 0; i < inventory->count; i++) {
        const fvi_candidate *candidate = inventory->candidates[i];

        if (is_wanted(inventory, candidate) && !candidate->error &&
            (best < 0 || merit_over(candidate, inventory->candidates[best])))
            best = (int)i;
    }
    return best;
}

static bool ties_with(const fvi_candidate *a, const fvi_candidate *b)
{
    for (size_t i = 0; criteria[i].score != by_load; i++)
        if (criteria[i].score(a) != criteria[i].score(b))
            return false;
    return true;
}

size_t fvi_choice_count_ties(const fvi_inventory *inventory)
{
    int best = fvi_choice_best(inventory);
    size_t count = 0;

    for (size_t i = 0; best >= 0 && i < inventory->count; i++) {
        const fvi_candidate *candidate = inventory->candidates[i];

        count += is_wanted(inventory, candidate) && !candidate->error &&
                 ties_with(candidate, inventory->candidates[best]);
    }
    return count;
}

/* ---- Reasons ---- */

/* Leaves room in a message for what comes before and after. */
typedef struct listing {
    char text[FV_ERROR_MAX - 256];
    bool cut;
} listing;

static void append(listing *list, const char *separator, const fvi_port *port, const char *words)
{
    size_t used = strlen(list->text), room = sizeof(list->text) - used;
    int length = snprintf(list->text + used, room, "%s%s%s%s", used ? separator : "",
                          fvi_port_text(port).text, *words ? " " : "", words);

    if ((size_t)length >= room) {
        list->text[used] = '\0';
        list->cut = true;
    }
}

static int refuse_names(const fvi_inventory *inventory)
{
    const fvi_device_filter *filter = &inventory->settings.devices;
    listing all = {0};

    for (size_t i = 0; i < inventory->count; i++)
        append(&all, ", ", &inventory->candidates[i]->port, "");
    return fvi_fail(ENODEV, "cannot open a device: %s %s; this machine has %s%s",
                    filter->source.text,
                    filter->excludes ? "excludes every port" : "matches no device or port",
                    all.text, all.cut ? " and more" : "");
}

int fvi_choice_refuse(const fvi_inventory *inventory)
{
    const fvi_candidate *unexamined = find_unexamined(inventory);
    listing problems = {0};
    int error = 0;

    if (unexamined)
        return fvi_fail(-unexamined->error,
                        "cannot open a device: %s %s. No other port is taken in its place unless "
                        "FLATVERBS_DEVICE, or the name, leaves it out",
                        fvi_port_text(&unexamined->port).text, unexamined->problem);
    /* Ports that are up come first: their problem is likelier to be the user's. */
    for (int down = 0; down < 2; down++)
        for (size_t i = 0; i < inventory->count; i++) {
            const fvi_candidate *candidate = inventory->candidates[i];

            if (!is_wanted(inventory, candidate) || (candidate->error == -ENETDOWN) != down)
                continue;
            append(&problems, ". ", &candidate->port, candidate->problem);
            error = error ? error : candidate->error;
        }
    if (!error)
        return refuse_names(inventory);
    bool offer_soft = fvi_inventory_has_hardware(inventory) &&
                      !fvi_device_filter_names_some(&inventory->settings.devices);

    return fvi_fail(-error, "cannot open a device: %s%s%s", problems.text,
                    problems.cut ? ". `flatverbs devices` shows the other ports" : "",
                    offer_soft ? ". To work without hardware, set FLATVERBS_DEVICE=soft0" : "");
}

static const char *why_best(const fvi_inventory *inventory, const fvi_candidate *best)
{
    size_t rivals = 0;

    for (size_t i = 0; i < inventory->count; i++)
        rivals +=
            is_wanted(inventory, inventory->candidates[i]) && !inventory->candidates[i]->error;
    if (best->port.link == FV_ENDPOINT_SOFT && !fvi_inventory_has_hardware(inventory))
        return "the machine has no RDMA hardware";
    return rivals > 1 ? "it is the best usable port" : "it is the only usable port";
}

static void add_closeness(const fvi_near_filter *near, const fvi_candidate *best, char *reason)
{
    static const char *const words[] = {
        [FVI_OTHER_NODE] = "it is on another NUMA node",
        [FVI_CLOSENESS_UNKNOWN] = "its distance is unknown",
        [FVI_SAME_NODE] = "it is on the same NUMA node",
        [FVI_SAME_ROOT] = "it is on the same PCI root complex",
        [FVI_SAME_SWITCH] = "it is on the same PCI switch",
    };
    size_t used = strlen(reason);

    if (near->kind != FVI_NEAR_NOTHING)
        snprintf(reason + used, FV_REASON_MAX - used, "; for %s, %s", near->source.text,
                 words[FVI_MIN(best->closeness, FVI_SAME_SWITCH)]);
}

void fvi_choice_explain(const fvi_inventory *inventory, size_t place, char *reason)
{
    const fvi_device_filter *filter = &inventory->settings.devices;
    const fvi_candidate *candidate = inventory->candidates[place];
    const fvi_candidate *unexamined = find_unexamined(inventory);
    int best = fvi_choice_best(inventory);

    if (candidate->error) {
        snprintf(reason, FV_REASON_MAX, "it %.500s", candidate->problem);
    } else if (candidate->place < 0) {
        snprintf(reason, FV_REASON_MAX, "%s leaves it out", filter->source.text);
    } else if (unexamined && is_wanted(inventory, candidate)) {
        snprintf(reason, FV_REASON_MAX,
                 "%s may be better, and there was too little memory or too few descriptors to tell",
                 fvi_port_text(&unexamined->port).text);
    } else if (!is_wanted(inventory, candidate) || best < 0) {
        snprintf(reason, FV_REASON_MAX, "the machine has RDMA hardware; name it to use it");
    } else if ((size_t)best != place) {
        const char *merit = merit_over(inventory->candidates[best], candidate);

        snprintf(reason, FV_REASON_MAX, "%s %s",
                 fvi_port_text(&inventory->candidates[best]->port).text,
                 merit ? merit : "is as good, and comes first by name");
    } else if (filter->count) {
        snprintf(reason, FV_REASON_MAX, "%s allows it, and %s%s", filter->source.text,
                 why_best(inventory, candidate),
                 fvi_inventory_has_hardware(inventory) ? " of those allowed" : "");
    } else {
        snprintf(reason, FV_REASON_MAX, "%s", why_best(inventory, candidate));
    }
    if (best >= 0 && (size_t)best == place)
        add_closeness(&inventory->settings.near, candidate, reason);
}
