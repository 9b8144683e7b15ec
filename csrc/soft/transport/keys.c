/* The table of keys, and the reasons for refusing one. */
#include <inttypes.h>
#include <stdlib.h>

#include "soft/transport/memory.h"

enum { FIRST_BUCKETS = 256, BUCKETS_PER_KEY = 4 };

static soft_key **bucket_of(const soft_key_table *table, uint32_t number)
{
    return &table->buckets[number >> 8 & table->mask];
}

static void insert(soft_key_table *table, soft_key *key)
{
    key->next = *bucket_of(table, key->number);
    *bucket_of(table, key->number) = key;
}

static int resize(soft_key_table *table, uint32_t size)
{
    soft_key **old = table->buckets, **buckets = calloc(size, sizeof(soft_key *));
    uint32_t old_size = old ? table->mask + 1 : 0;

    if (!buckets)
        return soft_fail(ENOMEM, "there is no memory for more than %u regions and windows",
                         table->count);
    table->buckets = buckets;
    table->mask = size - 1;
    for (uint32_t i = 0; i < old_size; i++) {
        for (soft_key *key = old[i], *next; key; key = next) {
            next = key->next;
            insert(table, key);
        }
    }
    free(old);
    return 0;
}

/* A random start, so that a local key mistaken for the peer's does not work by chance. */
int fvi_soft_init_keys(soft_nic *nic)
{
    nic->keys.serial = (uint32_t)soft_random(&nic->random);
    return resize(&nic->keys, FIRST_BUCKETS);
}

/* Both steps are one to one, so an index comes back only after 2^24 serial numbers, and a whole key
 * after 2^32. The shift spreads keys that were kept at a fixed stride over the buckets. Binding a
 * window counts its tag up, so each lap's tag lies far from the last one's. */
static uint32_t number_for(uint32_t serial)
{
    uint32_t index = serial * 0x9e3779 % SOFT_MAX_KEYS, lap = serial / SOFT_MAX_KEYS;

    return (index ^ index >> 12) << 8 | (uint8_t)(lap * 0x9d);
}

int fvi_soft_add_key(soft_nic *nic, soft_key *key)
{
    soft_key_table *table = &nic->keys;
    uint32_t size = table->mask + 1;

    if (table->count == SOFT_MAX_KEYS - 1)
        return soft_fail(ENOMEM, "there is no room for more than %u regions and windows",
                         table->count);
    if (table->count >= size / BUCKETS_PER_KEY && size < SOFT_MAX_KEYS && resize(table, 2 * size))
        return ENOMEM;
    do
        key->number = number_for(++table->serial);
    while (key->number >> 8 == 0 || soft_key_by_index(nic, key->number));
    insert(table, key);
    table->count++;
    return 0;
}

void fvi_soft_remove_key(soft_nic *nic, const soft_key *key)
{
    soft_key **at = bucket_of(&nic->keys, key->number);

    while (*at != key)
        at = &(*at)->next;
    *at = key->next;
    nic->keys.count--;
}

static const char *access_name(uint32_t access)
{
    static const char *const names[] = {"LOCAL_WRITE", "REMOTE_WRITE", "REMOTE_READ",
                                        "REMOTE_ATOMIC", "MW_BIND"};

    return names[__builtin_ctz(access)];
}

soft_reason fvi_soft_explain_claim(const soft_nic *nic, soft_claim claim)
{
    const soft_key *key = soft_key_by_index(nic, claim.number);
    bool is_local = claim.access & SOFT_ACCESS_LOCAL;
    /* Only the trace has its number: a reason reaches errors and logs, a remote key is a password,
     * and a region's local key is the same. */
    const char *name = is_local ? "the lkey" : "the rkey";

    fvi_soft_trace("%s %#x is refused", name, claim.number);
    if (!key || key->number != claim.number)
        return fvi_soft_reason("%s names no region: it is wrong, or was deregistered", name);
    if (is_local && !(key->access & SOFT_ACCESS_LOCAL))
        return fvi_soft_reason("%s is a window's, and only a region's will do", name);
    if (!key->memory)
        return fvi_soft_reason("%s is of a window that is not bound, or was invalidated", name);
    if (key->pd != claim.pd)
        return fvi_soft_reason("%s is of another protection domain", name);
    if (key->only_for && key->only_for != claim.qp)
        return fvi_soft_reason("%s is of a window that another QP bound", name);
    if (claim.access & ~key->access)
        return fvi_soft_reason("%s does not allow %s", name,
                               access_name(claim.access & ~key->access));
    return fvi_soft_reason("%" PRIu64 " bytes at %#" PRIx64 " are out of bounds: %s covers %" PRIu64
                           " bytes at %#" PRIx64,
                           claim.length, claim.address, name, key->length, key->start);
}

bool fvi_soft_check_buffers(const soft_nic *nic, soft_buffers list, soft_reason *why)
{
    for (const fv_sge *entry = list.entries; entry < list.entries + list.count; entry++) {
        if (entry->length && !soft_resolve(nic, soft_claim_entry(&list, entry))) {
            *why = fvi_soft_explain_claim(nic, soft_claim_entry(&list, entry));
            return false;
        }
    }
    return true;
}
