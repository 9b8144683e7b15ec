#include "select/near.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/sysfs.h"
#include "gpu/gpu.h"
#include "select/choice.h"

/* ---- What to be near ---- */

/* A sandbox may hide the bus, and then no port is nearer than another. */
static int locate_gpu(int ordinal, fvi_location *target)
{
    char text[32] = "", address[FV_PCI_MAX];
    int result = fvi_gpu_pci_address(ordinal, text, sizeof(text));

    if (result < 0)
        return fvi_fail(-result, "%s. A PCI address needs no CUDA", fv_last_error());
    return fvi_pci_address_read((fvi_span){text, strlen(text)}, address)
               ? fvi_locate_pci(address, target)
               : 0;
}

static int locate_node(int node, fvi_location *target)
{
    char name[32];

    snprintf(name, sizeof(name), "node%d", node);
    if (!access(fvi_sysfs_path("devices/system", "node", "").text, F_OK) &&
        access(fvi_sysfs_path("devices/system/node", name, "").text, F_OK))
        return fvi_fail(ENODEV, "this machine has no such NUMA node; `lscpu` lists them");
    target->numa_node = node;
    return 0;
}

static int locate_target(const fvi_near_filter *near, fvi_location *target)
{
    fvi_gpu_memory memory;
    int result;

    *target = FVI_NOWHERE;
    switch (near->kind) {
    case FVI_NEAR_NODE:
        return locate_node((int)near->number, target);
    case FVI_NEAR_GPU:
        return locate_gpu((int)near->number, target);
    case FVI_NEAR_CURRENT_GPU:
        return locate_gpu(FVI_GPU_CURRENT, target);
    case FVI_NEAR_MEMORY:
        return fvi_gpu_find(near->number, &memory)
                   ? locate_gpu(memory.ordinal, target)
                   : fvi_fail(ENODEV, "CUDA has no GPU memory at that address");
    default:
        result = fvi_locate_pci(near->pci, target);
        if (result == 0 && !target->address[0])
            return fvi_fail(ENODEV, "sysfs has no PCI device %s; `lspci -D` lists them", near->pci);
        return result;
    }
}

/* ---- Sharing out the cards ---- */

static void measure(fvi_inventory *inventory, const fvi_location *from)
{
    for (size_t i = 0; i < inventory->count; i++)
        inventory->candidates[i]->closeness =
            fvi_closeness(from, &inventory->candidates[i]->location);
}

typedef struct turn {
    const fvi_location *gpu;
    size_t choices;
} turn;

static int compare_turns(const void *first, const void *second)
{
    const turn *a = first, *b = second;

    if (a->choices != b->choices)
        return a->choices < b->choices ? -1 : 1;
    return strcmp(a->gpu->address, b->gpu->address);
}

/* A card's ports share its PCI link, so an idle card is better than a busy one's idle port. */
static void take_best(fvi_inventory *inventory)
{
    int best = fvi_choice_best(inventory);

    if (best < 0)
        return;
    fvi_candidate *taken = inventory->candidates[best];

    taken->load++;
    for (size_t i = 0; i < inventory->count; i++)
        if (fvi_is_same_slot(&taken->location, &inventory->candidates[i]->location))
            inventory->candidates[i]->load += 1 << 16;
}

/* Each GPU of the machine in turn takes the least loaded of its best ports, up to the target's
 * turn. Those with the fewest to choose from go first. Every process works out the same turns,
 * whichever GPUs it may see, and so they need not talk. */
static int load_ports(fvi_inventory *inventory, const fvi_location *target)
{
    fvi_location *gpus;
    int count = fvi_pci_list_alike(target, &gpus);
    turn *turns = count > 0 ? calloc((size_t)count, sizeof(*turns)) : NULL;

    if (!turns) {
        free(gpus);
        return count > 0 ? fvi_fail(ENOMEM, "out of memory") : count;
    }
    for (int i = 0; i < count; i++) {
        measure(inventory, &gpus[i]);
        turns[i] = (turn){&gpus[i], fvi_choice_count_ties(inventory)};
    }
    qsort(turns, (size_t)count, sizeof(*turns), compare_turns);
    for (int i = 0; i < count && strcmp(turns[i].gpu->address, target->address) != 0; i++) {
        measure(inventory, turns[i].gpu);
        take_best(inventory);
    }
    free(turns);
    free(gpus);
    return 0;
}

int fvi_near_locate_ports(fvi_inventory *inventory)
{
    int result = 0;

    for (size_t i = 0; result == 0 && i < inventory->count; i++)
        result = fvi_locate_card(inventory->candidates[i]->port.name,
                                 &inventory->candidates[i]->location);
    return result;
}

int fvi_near_rank(fvi_inventory *inventory)
{
    const fvi_near_filter *near = &inventory->settings.near;
    fvi_location target;

    if (near->kind == FVI_NEAR_NOTHING)
        return 0;
    int result = locate_target(near, &target);

    if (result == 0)
        result = fvi_near_locate_ports(inventory);
    if (result == 0 && target.address[0])
        result = load_ports(inventory, &target);
    if (result < 0)
        return fvi_fail(-result, "cannot choose a device by %s: %s", near->source.text,
                        fv_last_error());
    measure(inventory, &target);
    return 0;
}
