#include "device/region.h"

#include <stdlib.h>
#include <sys/mman.h>

#include "device/address.h"

uint32_t fvi_remote_verbs_access(uint32_t access)
{
    return (access & FV_REMOTE_READ ? FV_ACCESS_REMOTE_READ : 0) |
           (access & FV_REMOTE_WRITE ? FV_ACCESS_REMOTE_WRITE : 0) |
           (access & FV_REMOTE_ATOMIC ? FV_ACCESS_REMOTE_ATOMIC : 0);
}

void *fv_region_data(const fv_region *region)
{
    return region->data;
}

uint64_t fv_region_length(const fv_region *region)
{
    return region->length;
}

int fv_region_remote(const fv_region *region, fv_remote_region *remote)
{
    if (fvi_device_is_inherited(region->device))
        return fvi_device_refuse_child(region->device);
    if (atomic_load(&region->state) != FVI_REGION_OPEN)
        return fvi_fail(EBADF, "the region is closed");
    if (!(region->access & FVI_REMOTE_ALL))
        return fvi_fail(EACCES, "the region allows peers nothing; register it with remote access");
    *remote = (fv_remote_region){
        .address = region->address,
        .length = region->length,
        .rkey = region->rkey,
        .access = region->access & FVI_REMOTE_ALL,
    };
    return 0;
}

int fvi_region_prepare_reads(fv_region *region)
{
    fvi_regions *regions = &region->device->regions;
    const uint32_t access = FV_ACCESS_LOCAL_WRITE | FV_ACCESS_REMOTE_WRITE;
    fv_mr *mr;

    if (region->access & FV_REGION_READ_ONLY)
        return fvi_fail(EACCES, "cannot read into a read-only region");
    if (region->is_dmabuf)
        return fvi_fail(EACCES, "cannot read into this dma-buf: on iWARP that needs remote write; "
                                "register it with that permission");
    if (fvi_device_is_inherited(region->device))
        return fvi_device_refuse_child(region->device);
    if (region->state != FVI_REGION_OPEN)
        return fvi_fail(EBADF, "nothing was posted: the region is closed");

    int code = region->data ? fv_reg_mr_iova(region->device->pd, region->data, region->length,
                                             region->address, access, &mr)
                            : fvi_address_register(region->device, region->address, region->length,
                                                   access, &mr);

    if (code)
        return code;
    pthread_mutex_lock(&regions->lock);
    if (region->state == FVI_REGION_OPEN && !region->read_mr) {
        region->read_mr = mr;
        region->read_lkey = fv_mr_lkey(mr);
        region->takes_reads = true;
        mr = NULL;
    }
    pthread_mutex_unlock(&regions->lock);
    return mr ? fv_dereg_mr(mr) : 0;
}

/* ---- Uses ---- */

void fvi_region_user_init(fvi_region_user *user,
                          int (*withdraw)(fvi_region_user *user, fv_region *region, bool later))
{
    user->withdraw = withdraw;
    atomic_init(&user->references, 1);
    fvi_hash_init(&user->uses);
    fvi_list_init(&user->all);
}

int fvi_region_add_use(fvi_region_user *user, fv_region *region, fvi_error *error)
{
    fvi_regions *regions = &region->device->regions;
    fvi_region_use *use = malloc(sizeof(*use));

    if (!use)
        return fvi_error_set(error, ENOMEM, "nothing was posted: out of memory");
    *use = (fvi_region_use){.region = region, .user = user};
    pthread_mutex_lock(&regions->lock);
    bool is_open = region->state == FVI_REGION_OPEN;

    if (is_open)
        fvi_list_append(region->uses.next, &use->in_region); /* which puts it first */
    pthread_mutex_unlock(&regions->lock);
    if (!is_open) {
        free(use);
        return fvi_error_set(error, EBADF, "nothing was posted: the region is closed");
    }
    fvi_hash_add(&user->uses, &use->in_table, (uintptr_t)region);
    fvi_list_append(&user->all, &use->in_user);
    return 0;
}

void fvi_region_remove_use(fvi_region_use *use)
{
    fv_region *region = use->region;
    fv_device *device = region->device;
    fvi_regions *regions = &device->regions;

    use->user->awaited -= use->withdrawn;
    fvi_hash_remove(&use->user->uses, &use->in_table);
    fvi_list_remove(&use->in_user);
    pthread_mutex_lock(&regions->lock);
    fvi_list_remove(&use->in_region);
    if (region->state == FVI_REGION_CLOSES_LATER && fvi_list_is_empty(&region->uses)) {
        fvi_list_append(&regions->due, &region->in_due);
        fvi_list_append(&regions->unreported, &region->in_unreported);
        atomic_store(&regions->any_unreported, true);
        fvi_job_submit(&device->workers, &regions->close_due);
    }
    pthread_mutex_unlock(&regions->lock);
    free(use);
}

int fvi_region_withdraw(fvi_region_user *user, const fv_region *region, bool later)
{
    fvi_regions *regions = &region->device->regions;
    fvi_region_use *use = fvi_region_find_use(user, region);

    if (!use)
        return 0;
    if (!use->count) {
        fvi_region_remove_use(use);
        return 0;
    }
    if (!later)
        return -EBUSY;
    fvi_hash_remove(&user->uses, &use->in_table);
    user->awaited++;
    /* To the back, so that whoever is closing the region finds the others first. */
    pthread_mutex_lock(&regions->lock);
    use->withdrawn = true;
    fvi_list_remove(&use->in_region);
    fvi_list_append(&use->region->uses, &use->in_region);
    pthread_mutex_unlock(&regions->lock);
    return 0;
}

void fvi_region_user_clear(fvi_region_user *user)
{
    FVI_LIST_FOR_EACH (node, &user->all) {
        fvi_region_use *use = FVI_CONTAINER_OF(node, fvi_region_use, in_user);

        if (!use->count)
            fvi_region_remove_use(use);
    }
    if (fvi_list_is_empty(&user->all))
        fvi_hash_clear(&user->uses);
}

static int deregister_mr(const fv_device *device, fv_mr **mr)
{
    int code = *mr ? fv_dereg_mr(*mr) : 0;

    if (code && !fvi_device_is_gone(device, code))
        return code;
    *mr = NULL;
    return 0;
}

/* ---- Closing. Each of these needs the regions' lock, and gives it up meanwhile ---- */

static int deregister(fv_region *region)
{
    fvi_regions *regions = &region->device->regions;
    int state = atomic_exchange(&region->state, FVI_REGION_DEREGISTERING);

    fvi_list_remove(&region->in_due);
    pthread_mutex_unlock(&regions->lock);
    fvi_assert_may_block();
    int code = deregister_mr(region->device, &region->read_mr);

    if (!code)
        code = deregister_mr(region->device, &region->mr);
    pthread_mutex_lock(&regions->lock);

    region->state = code ? state : FVI_REGION_CLOSED;
    pthread_cond_broadcast(&regions->deregistered);
    if (code)
        return code;
    fvi_list_remove(&region->node);
    atomic_fetch_sub(&region->device->registered, region->length);
    return 0;
}

static int ask_user(fv_region *region, fvi_region_user *user, bool later)
{
    fvi_regions *regions = &region->device->regions;

    atomic_fetch_add(&user->references, 1);
    pthread_mutex_unlock(&regions->lock);
    int code = user->withdraw(user, region, later);
    pthread_mutex_lock(&regions->lock);

    return code;
}

/* Returns 1 if it is left to close later. */
static int close_region(fv_region *region, bool later)
{
    fvi_regions *regions = &region->device->regions;
    bool has_looked = false;

    while (region->state != FVI_REGION_CLOSED) {
        if (region->state == FVI_REGION_DEREGISTERING) {
            pthread_cond_wait(&regions->deregistered, &regions->lock);
            continue;
        }
        if (fvi_list_is_empty(&region->uses))
            return deregister(region);

        const fvi_region_use *use = FVI_CONTAINER_OF(region->uses.next, fvi_region_use, in_region);

        if (use->withdrawn && later) {
            region->state = FVI_REGION_CLOSES_LATER;
            return 1;
        }
        if (use->withdrawn && has_looked)
            return -EBUSY;
        has_looked = use->withdrawn;

        int code = ask_user(region, use->user, later);

        if (code)
            return code;
    }
    return 0;
}

/* ---- The public calls ---- */

static int close_locking(fv_region *region, bool later)
{
    fvi_regions *regions = &region->device->regions;

    if (fvi_device_is_inherited(region->device))
        return 0;
    pthread_mutex_lock(&regions->lock);
    int code = close_region(region, later);
    pthread_mutex_unlock(&regions->lock);

    if (code != -EBUSY)
        return code;
    return fvi_fail(EBUSY,
                    "cannot close a region of %s: unfinished work or a grant uses it; wait for the "
                    "work, revoke the grant, or abort the connection",
                    fvi_size_text(region->length).text);
}

int fv_region_close(fv_region *region)
{
    return close_locking(region, false);
}

int fv_region_close_later(fv_region *region)
{
    return close_locking(region, true);
}

fv_region *fv_device_next_closed(fv_device *device)
{
    fvi_regions *regions = &device->regions;
    fv_region *region = NULL;

    if (!atomic_load(&regions->any_unreported) || fvi_device_is_inherited(device))
        return NULL;
    pthread_mutex_lock(&regions->lock);
    if (!fvi_list_is_empty(&regions->unreported)) {
        region = FVI_CONTAINER_OF(regions->unreported.next, fv_region, in_unreported);
        fvi_list_remove(&region->in_unreported);
    }
    atomic_store(&regions->any_unreported, !fvi_list_is_empty(&regions->unreported));
    pthread_mutex_unlock(&regions->lock);
    return region;
}

int fv_region_release(fv_region *region)
{
    if (!region || fvi_device_is_inherited(region->device))
        return 0;

    fvi_regions *regions = &region->device->regions;
    int code = fv_region_close(region);

    if (code)
        return code;
    pthread_mutex_lock(&regions->lock);
    fvi_list_remove(&region->in_unreported);
    pthread_mutex_unlock(&regions->lock);
    if (region->owns_mapping)
        munmap(region->data, FVI_MAX(region->length, 1));
    fvi_device_drop(region->device);
    free(region);
    return 0;
}

/* ---- All of a device's ---- */

static void close_due(fvi_job *job)
{
    fvi_regions *regions = FVI_CONTAINER_OF(job, fvi_regions, close_due);

    pthread_mutex_lock(&regions->lock);
    while (!fvi_list_is_empty(&regions->due))
        deregister(FVI_CONTAINER_OF(regions->due.next, fv_region, in_due));
    pthread_mutex_unlock(&regions->lock);
}

void fvi_regions_init(fvi_regions *regions)
{
    pthread_mutex_init(&regions->lock, NULL);
    pthread_cond_init(&regions->deregistered, NULL);
    fvi_list_init(&regions->open);
    fvi_list_init(&regions->due);
    fvi_list_init(&regions->unreported);
    fvi_job_init(&regions->close_due, close_due);
}

int fvi_regions_add(fv_region *region)
{
    fv_device *device = region->device;

    region->read_lkey = region->lkey;
    region->takes_reads =
        !(region->access & FV_REGION_READ_ONLY) &&
        (!device->card.is_iwarp || region->access & FV_REMOTE_WRITE || !region->mr);
    fvi_list_init(&region->uses);
    fvi_list_init(&region->in_due);
    fvi_list_init(&region->in_unreported);
    pthread_mutex_lock(&device->regions.lock);
    int code = fvi_device_check_open(device);

    if (!code) {
        fvi_list_append(&device->regions.open, &region->node);
        atomic_fetch_add(&device->registered, region->length);
        fvi_device_hold(device);
    }
    pthread_mutex_unlock(&device->regions.lock);
    return code;
}

void fvi_regions_close(fv_device *device)
{
    fvi_regions *regions = &device->regions;

    pthread_mutex_lock(&regions->lock);
    while (!fvi_list_is_empty(&regions->open)) {
        fv_region *region = FVI_CONTAINER_OF(regions->open.next, fv_region, node);

        /* Its owner may free it meanwhile, so the list is read again after the wait. */
        if (region->state == FVI_REGION_DEREGISTERING) {
            pthread_cond_wait(&regions->deregistered, &regions->lock);
            continue;
        }
        /* One that cannot be closed is left to its owner. */
        if (!fvi_list_is_empty(&region->uses) || deregister(region))
            fvi_list_remove(&region->node);
    }
    pthread_mutex_unlock(&regions->lock);
}
