/* The table of keys, and the reasons for refusing one. */
#include <inttypes.h>
#include <stdlib.h>

#include "soft/memory.h"

enum { FIRST_SIZE = 64 };

/* Freed slots queue up, so that a stale key comes back as late as it can. */
static void queue_free_slot(soft_key_table *table, uint32_t index)
{
    table->slots[index].key = NULL;
    table->slots[index].next_free = 0;
    if (table->first_free)
        table->slots[table->last_free].next_free = index;
    else
        table->first_free = index;
    table->last_free = index;
}

static int grow(soft_engine *engine)
{
    soft_key_table *table = &engine->keys;
    uint32_t size = table->size ? 2 * table->size : FIRST_SIZE;
    soft_key_slot *slots;

    if (size > SOFT_MAX_KEYS || !(slots = realloc(table->slots, size * sizeof *slots)))
        return soft_fail(ENOMEM, "there is no room for more than %u regions and windows",
                         table->size);
    table->slots = slots;
    /* Random tags, so that a local key mistaken for the peer's does not work by chance. */
    for (uint32_t index = table->size; index < size; index++) {
        slots[index] = (soft_key_slot){.tag = (uint8_t)soft_random(&engine->random)};
        if (index)
            queue_free_slot(table, index);
    }
    table->size = size;
    return 0;
}

int fvi_soft_add_key(soft_engine *engine, soft_key *key)
{
    soft_key_table *table = &engine->keys;
    soft_key_slot *slot;

    if (!table->first_free && grow(engine))
        return ENOMEM;
    slot = &table->slots[table->first_free];
    key->number = table->first_free << 8 | ++slot->tag;
    slot->key = key;
    table->first_free = slot->next_free;
    return 0;
}

void fvi_soft_remove_key(soft_engine *engine, const soft_key *key)
{
    engine->keys.slots[key->number >> 8].tag = (uint8_t)key->number;
    queue_free_slot(&engine->keys, key->number >> 8);
}

static const char *access_name(uint32_t access)
{
    static const char *const names[] = {"LOCAL_WRITE", "REMOTE_WRITE", "REMOTE_READ",
                                        "REMOTE_ATOMIC", "MW_BIND"};

    return names[__builtin_ctz(access)];
}

soft_reason fvi_soft_explain_claim(const soft_engine *engine, soft_claim claim)
{
    const soft_key *key = soft_key_in_slot(engine, claim.number);
    bool is_local = claim.access & SOFT_ACCESS_LOCAL;
    soft_reason name = fvi_soft_reason("%s %#x", is_local ? "lkey" : "rkey", claim.number);

    if (!key || key->number != claim.number)
        return fvi_soft_reason("%s names no region: it is wrong, or was deregistered", name.text);
    if (is_local && !(key->access & SOFT_ACCESS_LOCAL))
        return fvi_soft_reason("%s is a window's, and only a region's will do", name.text);
    if (!key->memory)
        return fvi_soft_reason("%s is of a window that is not bound, or was invalidated",
                               name.text);
    if (key->pd != claim.pd)
        return fvi_soft_reason("%s is of another protection domain", name.text);
    if (key->only_for && key->only_for != claim.qp)
        return fvi_soft_reason("%s is of a window that another QP bound", name.text);
    if (claim.access & ~key->access)
        return fvi_soft_reason("%s does not allow %s", name.text,
                               access_name(claim.access & ~key->access));
    return fvi_soft_reason("%" PRIu64 " bytes at %#" PRIx64 " are out of bounds: %s covers %" PRIu64
                           " bytes at %#" PRIx64,
                           claim.length, claim.address, name.text, key->length, key->start);
}

bool fvi_soft_check_buffers(const soft_engine *engine, soft_buffers list, soft_reason *why)
{
    for (const fv_sge *entry = list.entries; entry < list.entries + list.count; entry++) {
        if (entry->length && !soft_resolve(engine, soft_claim_entry(&list, entry))) {
            *why = fvi_soft_explain_claim(engine, soft_claim_entry(&list, entry));
            return false;
        }
    }
    return true;
}
