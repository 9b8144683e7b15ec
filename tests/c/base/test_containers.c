/* The heap and the hash table, against plain arrays, under seeded random changes. */
#include <stdbool.h>

#include "check.h"

#include "base/hash.h"
#include "base/heap.h"

#define TEST(name) static void name(void **state __attribute__((unused)))

enum { NODES = 200, STEPS = 20000 };

TEST(the_heap_always_starts_with_its_smallest_key)
{
    static fvi_heap_node nodes[NODES];
    bool is_in[NODES] = {0};
    fvi_heap heap = {0};
    unsigned seed = 1;

    for (int step = 0; step < STEPS; step++) {
        size_t i = heap.first && step % 3 == 0 ? (size_t)(heap.first - nodes)
                                               : (size_t)rand_r(&seed) % NODES;
        int64_t smallest = INT64_MAX;

        fvi_heap_remove(&heap, &nodes[i]);
        is_in[i] = rand_r(&seed) % 4;
        if (is_in[i])
            fvi_heap_add(&heap, &nodes[i], rand_r(&seed) % 1000);
        for (size_t each = 0; each < NODES; each++)
            if (is_in[each] && nodes[each].key < smallest)
                smallest = nodes[each].key;
        assert_int_equal(heap.first ? heap.first->key : INT64_MAX, smallest);
    }
}

TEST(the_table_finds_exactly_what_it_holds)
{
    static fvi_hash_node nodes[NODES];
    bool is_in[NODES] = {0};
    unsigned seed = 1;
    fvi_hash table;

    fvi_hash_init(&table);
    for (int step = 0; step < STEPS; step++) {
        size_t i = (size_t)rand_r(&seed) % NODES, asked = (size_t)rand_r(&seed) % NODES;

        fvi_hash_remove(&table, &nodes[i]);
        is_in[i] = rand_r(&seed) % 4;
        if (is_in[i])
            fvi_hash_add(&table, &nodes[i], i * 4096);
        assert_ptr_equal(fvi_hash_find(&table, asked * 4096), is_in[asked] ? &nodes[asked] : NULL);
        assert_in_range(table.count, 0, table.mask + 1);
    }
    fvi_hash_clear(&table);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_heap_always_starts_with_its_smallest_key),
        cmocka_unit_test(the_table_finds_exactly_what_it_holds),
    };

    return cmocka_run_group_tests(tests, NULL, NULL);
}
